"""Labels as the executors need them: by shot number, and grouped into problems to solve."""

import hashlib
import json
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.core.arrays import locate
from klnp_spark.core.keys import members, shot_of
from klnp_spark.errors import InputError
from klnp_spark.labels import UNKNOWN, LabelTable, find_ids
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.ingest import first_numbers
from klnp_spark.spark.job import Job
from klnp_spark.spark.task import Inbox, Note, Output
from klnp_spark.store.messages import Rows, join
from klnp_spark.store.stage import Stage, digest

_FEW = 20  # with more positives than this, some unlabelled shot is all but sure to read one


@dataclass(frozen=True)
class Known:
    """The labels of the archive's shots."""

    shot: np.ndarray  # ascending numbers
    matrix: np.ndarray  # (shots, concepts) of 1, 0 and UNKNOWN
    # Concepts that are ranked by nearness to their positives, with the keys and weights of the
    # nodes that those positives read, by view.
    seeds: dict[int, dict[str, Rows]] = field(default_factory=dict)

    def of_nodes(self, key: np.ndarray, copies: Rows, columns: np.ndarray) -> Rows:
        """The `row` of each node with a label, and its `value`: its shots' mean, or NaN."""
        shot, row = members(key, copies)
        found, at = locate(self.shot, shot)
        labels = self.matrix[at][:, columns]
        order = np.argsort(row[found], kind="stable")
        rows, starts = np.unique(row[found][order], return_index=True)
        if not len(rows):
            return {"row": rows, "value": np.empty((0, len(columns)))}
        known, positive = (
            np.add.reduceat(flags[order], starts, dtype=np.int32)
            for flags in (labels != UNKNOWN, labels == 1)
        )
        return {"row": rows, "value": positive / np.where(known > 0, known, np.nan)}


class Labels:
    """The labels that a run ranks by. Their ids are looked up only if need be: it takes a job."""

    def __init__(self, job: Job, table: LabelTable) -> None:
        self._job, self._table = job, table
        self._known: Known | None = None
        self.ids = table.ids[:0]  # of the shots in `known`, once that has been looked up
        self.concepts = table.concepts if table.count or job.namer else ()
        content = hashlib.sha256(table.matrix.tobytes())
        content.update(json.dumps(table.ids.to_pylist()).encode())
        self.key = digest(table.concepts, content.hexdigest())

    @property
    def known(self) -> Known:
        return self._known or self.check(LabelTable.empty(), "")

    def check(self, news: LabelTable, source: str) -> Known:
        """Refuse `news` unless the archive has all their shots."""
        table = self._table
        ids = pc.unique(pa.concat_arrays([table.ids, news.ids]))
        with self._job.working("labels"):
            numbers = _number_ids(self._job, self._job.stages["shots"], ids)
        absent = ids.filter(numbers < 0)
        if len(unknown := absent.filter(pc.is_in(absent, news.ids))):
            more = f", and so it is with {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
            raise InputError(
                f"{source}: id {unknown[0].as_py()!r} has a label but no shot in the archive"
                f"{more}. Correct the id, or add the shot's features."
            )
        numbers = numbers[: len(table.ids)]
        kept = (numbers >= 0) & (table.matrix != UNKNOWN).any(axis=1)
        self._known, self.ids = Known(numbers[kept], table.matrix[kept]), table.ids.filter(kept)
        return self._known


def _number_ids(job: Job, shots: Stage, ids: pa.Array) -> np.ndarray:
    """Each id's shot number, or −1 if the archive has no such shot."""
    blocks, numbers = job.blocks, np.full(len(ids), -1)
    looked = blocks.step(
        blocks.read(shots, "ids"), _look_up, ids=blocks.share(ids), first=first_numbers(shots)
    )
    for at, number in blocks.run(looked)["found"]:
        numbers[at] = number
    return numbers


def _look_up(inbox: Inbox, ids: pa.Array, first: np.ndarray) -> Output:
    held = inbox.gather()["ids"]["id"]
    inside = pc.and_(pc.greater_equal(ids, held[0]), pc.less_equal(ids, held[-1]))
    at = pc.indices_nonzero(inside).to_numpy()
    place = find_ids(ids.take(at), held)
    yield Note("found", (at[place >= 0], place[place >= 0] + first[inbox.block]))


def find_seeds(job: Job, known: Known) -> dict[int, dict[str, Rows]]:
    """The concepts whose harmonic scores would be constant, with seeds for each.

    With no negatives every score would be 1. And W is directed, so if no unlabelled row reads a
    positive, every score would be 0.
    """
    positives = (known.matrix == 1).sum(axis=0)
    seeds: dict[int, dict[str, Rows]] = {
        int(column): {} for column in np.flatnonzero(~(known.matrix == 0).any(axis=0))
    }
    few = np.flatnonzero(positives <= _FEW)
    if not len(few):
        return seeds
    blocks, view = job.blocks, [view.name for view in job.views for _ in view.blocks]
    stored = beside(blocks.read(job.stages["weights"]), blocks.read(job.stages["nodes"], "copies"))
    arguments = {"known": blocks.share(known), "columns": few}
    notes = blocks.run(blocks.step(blocks.deliver(stored, len(view)), _listen, **arguments))
    for column in set(few.tolist()) - set(notes["heard"]) | set(seeds):
        edges = [(view[block], rows) for block, c, rows in notes["edges"] if c == column]
        seeds[column] = {
            at: join([rows for v, rows in edges if v == at]) for at in {v for v, _ in edges}
        }
    return seeds


def _listen(inbox: Inbox, known: Known, columns: np.ndarray) -> Output:
    held = inbox.gather()
    rows = held["weights"]
    reader = pc.list_parent_indices(rows["neighbour"]).to_numpy()
    key, weight = (rows[name].flatten().to_numpy() for name in ("neighbour", "weight"))
    given = known.of_nodes(rows["key"], held["copies"], columns)
    labelled, at = locate(known.shot, shot_of(key))
    for lane, column in enumerate(columns.tolist()):
        value = np.full(len(rows["key"]), np.nan)
        value[given["row"]] = given["value"][:, lane]
        if np.isnan(value[reader[labelled[known.matrix[at, column] == 1]]]).any():
            yield Note("heard", column)
        if len(edges := np.flatnonzero(value[reader] > 0)):
            yield Note("edges", (inbox.block, column, {"key": key[edges], "weight": weight[edges]}))
