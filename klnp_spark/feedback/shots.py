"""Reading an archive a block at a time, for the bounded pool of shots that a session works on.

Each reading is a function of one block. A `Scan` applies it to them all, here or on the executors.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from klnp_spark.core.keys import shot_of
from klnp_spark.core.links import both_ways
from klnp_spark.core.ranking import best_rows
from klnp_spark.errors import ArchiveError
from klnp_spark.feedback.ranker import Regression
from klnp_spark.store.files import Location
from klnp_spark.store.manifest import Manifest, manifest_numbers
from klnp_spark.store.messages import Record, Rows, join, take, unpack
from klnp_spark.store.stage import Stage

Reading = Callable[[int, dict[str, Rows]], Rows]  # of a block's number, and its rows by kind
Scan = Callable[[Stage, list[str], Reading], Iterator[Rows]]  # in the order of the blocks

THREADS = min(os.process_cpu_count() or 1, 4)  # each holds a block


def scan_here(
    stage: Stage, kinds: list[str], reading: Reading, threads: int = THREADS
) -> Iterator[Rows]:
    """This thread loads the blocks, and others work on them.

    An executor takes no more work once the program ends, which stops a search in the background.
    """

    def work(records: list[Record]) -> Rows:
        held = {kind: unpack(r for r in records if r.kind == kind) for kind in kinds}
        return reading(records[0].block, held)

    begun = deque[Future[Rows]]()
    with ThreadPoolExecutor(threads) as workers:
        for records in stage.parts(*kinds):
            if len(begun) == threads:
                yield begun.popleft().result()
            begun.append(workers.submit(work, records))
        yield from (future.result() for future in begun)


@dataclass(frozen=True)
class Pool:
    """Some shots, in order of id."""

    number: np.ndarray
    ids: list[str]
    points: Rows  # by view
    edges: dict[str, sparse.csr_array] = field(default_factory=dict)

    @cached_property
    def row(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids)}

    @cached_property
    def graphs(self) -> list[sparse.csr_array]:
        """By view. Without edges, a shot is its own neighbour."""
        alone = sparse.eye_array(len(self.ids), dtype=np.float32, format="csr")
        return [self.edges.get(view, alone) for view in self.points]


class Shots:
    def __init__(
        self, root: Location, manifest: Manifest, views: Sequence[str], scan: Scan
    ) -> None:
        self._root, self._manifest, self._views, self._scan = root, manifest, list(views), scan
        self.count: int = manifest.stages["shots"].info["count"]
        self._first = np.cumsum([0, *manifest.stages["shots"].info["sizes"]])
        self._kinds = [f"view:{view}" for view in views]

    def numbers(self, ids: Sequence[str]) -> dict[str, int]:
        """The numbers of those of `ids` that the archive has."""
        reading = partial(_find, self._first, pa.array(ids, pa.string()))
        found = join(self._read("shots", ["ids"], reading))
        return dict(zip(found["id"].to_pylist(), found["number"].tolist(), strict=True))

    def containing(self, text: str, most: int) -> list[str]:
        """The first ids that have this text in them, in any letter case."""
        found = join(self._read("shots", ["ids"], partial(_match, text, most)))
        return found["id"][:most].to_pylist()

    def best(self, regression: Regression, count: int, labelled: np.ndarray) -> np.ndarray:
        """The numbers of the unlabelled shots that score highest."""
        reading = partial(_shortlist, self._first, regression, count, labelled)
        found = join(self._read("shots", self._kinds, reading))
        return _highest(found, count)["number"]

    def fetch(self, numbers: np.ndarray, linked: bool) -> Pool:
        """The shots with these ascending numbers, and if `linked` the graph among them."""
        rows = join(
            self._read("shots", ["ids", *self._kinds], partial(_pick, self._first, numbers))
        )
        ids = rows.pop("id").to_pylist()
        return Pool(numbers, ids, rows, dict(self._graphs(numbers)) if linked else {})

    def _graphs(self, numbers: np.ndarray) -> Iterator[tuple[str, sparse.csr_array]]:
        sizes = self._manifest.stages["nodes"].info["sizes"]
        copies = self._read("nodes", ["copies"], partial(_copies_among, numbers))
        keys = np.concatenate([part["key"] for part in copies])
        edges = self._read("weights", ["weights"], partial(_edges, np.r_[numbers, shot_of(keys)]))
        ends = np.cumsum([len(blocks) for blocks in sizes.values()])
        for (view, blocks), end in zip(sizes.items(), ends, strict=True):
            if view in self._views:
                mine = np.arange(end - len(blocks), end)
                own = (take(t, np.isin(t["block"], mine)) for t in map(join, (copies, edges)))
                yield view, _link(numbers, *own)

    def _read(self, stage: str, kinds: list[str], reading: Reading) -> list[Rows]:
        try:
            return list(self._scan(self._manifest.stages[stage], kinds, reading))
        except ArchiveError:
            if self._manifest.version in manifest_numbers(self._root):
                raise
            raise ArchiveError(
                f"A run has changed the shots or the graph of {self._root} while they were being "
                "read. Start again: stored labels are safe."
            ) from None


def _points(held: dict[str, Rows]) -> Rows:
    return {kind[5:]: rows["point"] for kind, rows in held.items() if kind.startswith("view:")}


def _highest(rows: Rows, count: int) -> Rows:
    return take(rows, np.sort(best_rows(rows["score"], np.ones(len(rows["score"]), bool), count)))


def _find(first: np.ndarray, ids: pa.Array, block: int, held: dict[str, Rows]) -> Rows:
    rows = pc.indices_nonzero(pc.is_in(held["ids"]["id"], ids)).to_numpy().astype(np.int64)
    return {"id": held["ids"]["id"].take(rows), "number": first[block] + rows}


def _match(text: str, most: int, block: int, held: dict[str, Rows]) -> Rows:
    ids = held["ids"]["id"]
    return {"id": ids.filter(pc.match_substring(ids, text, ignore_case=True))[:most]}


def _shortlist(
    first: np.ndarray,
    regression: Regression,
    count: int,
    labelled: np.ndarray,
    block: int,
    held: dict[str, Rows],
) -> Rows:
    score = regression.predict(_points(held))
    rows = {"number": first[block] + np.arange(len(score)), "score": score}
    return _highest(take(rows, ~np.isin(rows["number"], labelled)), count)


def _pick(first: np.ndarray, numbers: np.ndarray, block: int, held: dict[str, Rows]) -> Rows:
    inside = numbers[(numbers >= first[block]) & (numbers < first[block + 1])]
    return take(held["ids"] | _points(held), inside - first[block])


def _copies_among(numbers: np.ndarray, block: int, held: dict[str, Rows]) -> Rows:
    copies = take(held["copies"], np.isin(held["copies"]["shot"], numbers))
    return copies | {"block": np.full(len(copies["shot"]), block)}


def _edges(nodes: np.ndarray, block: int, held: dict[str, Rows]) -> Rows:
    """The edges among `nodes`, each with its share of all that its first node reads."""
    rows = take(held["weights"], np.flatnonzero(np.isin(shot_of(held["weights"]["key"]), nodes)))
    reader = pc.list_parent_indices(rows["weight"]).to_numpy()
    weight, read = (rows[name].flatten().to_numpy() for name in ("weight", "neighbour"))
    edges = {
        "from": shot_of(rows["key"])[reader],
        "to": shot_of(read),
        "weight": weight / np.maximum(np.bincount(reader, weight)[reader], 1e-30),
        "block": np.full(len(reader), block),
    }
    return take(edges, np.isin(edges["to"], nodes))


def _link(numbers: np.ndarray, copies: Rows, edges: Rows) -> sparse.csr_array:
    """W + Wᵀ among these shots, with rows that sum to 1. Copies have their node's edges."""
    node = numbers.copy()
    node[np.searchsorted(numbers, copies["shot"])] = shot_of(copies["key"])
    nodes, shown, place = np.unique(node, return_index=True, return_inverse=True)
    edges = take(edges, np.isin(edges["from"], nodes) & np.isin(edges["to"], nodes))
    ends = tuple(np.searchsorted(nodes, edges[end]) for end in ("from", "to"))
    matrix = sparse.csr_array((edges["weight"], ends), (len(nodes), len(nodes)))
    # A node reads itself in place of its neighbours outside the pool.
    matrix += sparse.diags_array(np.maximum(1 - matrix.sum(axis=1), 0))
    rows = both_ways(matrix, matrix.T.tocsr())[place]
    parts = rows.data.astype(np.float32), shown[rows.indices], rows.indptr
    return sparse.csr_array(parts, (len(numbers), len(numbers)))
