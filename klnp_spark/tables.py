"""An archive's tables, streamed a block at a time on the driver. A local archive needs no JVM."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.core.arrays import spans, unpack_bits
from klnp_spark.core.keys import members, shot_of
from klnp_spark.core.ranking import best_rows
from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.footage import tables as footage_tables
from klnp_spark.footage.label_spans import in_use
from klnp_spark.store.catalogue import Catalogue
from klnp_spark.store.files import Location
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.manifest import Manifest
from klnp_spark.store.messages import to_arrow, unpack
from klnp_spark.store.stage import Stage
from klnp_spark.terms import CUTOFF

_TEXT, _FLAG = pa.string(), pa.bool_()
Stream = tuple[pa.Schema, Iterator[pa.RecordBatch]]


class Column(NamedTuple):
    """One concept's scores for one block of shots, in ascending order of id."""

    concept: str
    id: pa.Array
    score: np.ndarray
    labelled: np.ndarray
    reached: np.ndarray


class Selection(NamedTuple):
    """The part of `ranking` that is wanted."""

    concepts: Sequence[str] = ()
    source: str | None = None


_EVERYTHING = Selection()


class Tables:
    def __init__(
        self,
        root: Location,
        manifest: Manifest,
        top: int | None = CUTOFF,
        selection: Selection = _EVERYTHING,
    ) -> None:
        self._root, self._manifest, self._top, self._selection = root, manifest, top, selection
        self.catalogue = Catalogue(root, manifest)

    def stream(self, name: str) -> Stream:
        tables: dict[str, Callable[[], Stream]] = {
            "scores": self._scores,
            "ranking": self._ranking,
            "graph": self._graph,
            "labels": self._labels,
            "features": self._features,
            "shots": self._shots,
        }
        for table in (footage_tables.shots, footage_tables.subshots, footage_tables.files):
            if self.catalogue.stage:
                tables[table.__name__] = partial(_whole, table, self.catalogue)
        if self.catalogue.stage:
            tables |= {"scores": self._shot_scores, "subshot_scores": self._scores}
        if name not in tables:
            raise InputError(
                f"There is no table {name!r}.{did_you_mean(name, tables)} "
                f"The tables are {', '.join(tables)}."
            )
        if name != "ranking" and any(self._selection):
            raise InputError(
                f"Only 'ranking' can be cut down to concepts or a source, not {name!r}."
            )
        return tables[name]()

    def columns(self) -> Iterator[Column]:
        """Every score. For any one concept, blocks come in ascending order of id."""
        stage = self._manifest.stages.get("scores")
        if stage is None or not stage.info["groups"]:
            raise InputError(
                f"{self._root} has no scores, as it has no positive labels. Give some to "
                "`klnp annotate` with --labels."
            )
        for records in stage.parts("scores"):
            rows, concepts = (
                unpack(records),
                stage.info["groups"][records[0].block % len(stage.info["groups"])],
            )
            flags = [unpack_bits(rows[name], len(concepts)) for name in ("labelled", "reached")]
            for lane, concept in enumerate(concepts):
                lanes = (np.ascontiguousarray(array[:, lane]) for array in (rows["score"], *flags))
                yield Column(concept, rows["id"], *lanes)

    def _scores(self) -> Stream:
        schema = _schema(id=_TEXT, concept=_TEXT, score=pa.float32(), labelled=_FLAG, reached=_FLAG)
        return schema, (
            pa.record_batch([ids, pa.repeat(concept, len(ids)), *rest], schema)
            for concept, ids, *rest in self.columns()
        )

    def _shot_scores(self) -> Stream:
        schema, batches = self._scores()
        return schema, footage_tables.by_shot(self.catalogue, batches)

    def _ranking(self) -> Stream:
        schema = _schema(concept=_TEXT, rank=pa.int64(), id=_TEXT, score=pa.float32())
        concepts, source = self._selection
        ranked = (
            self._manifest.stages["scores"].info["concepts"]
            if "scores" in self._manifest.stages
            else concepts
        )
        if unknown := next((concept for concept in concepts if concept not in ranked), None):
            raise InputError(f"There is no ranking for {unknown!r}.{did_you_mean(unknown, ranked)}")
        inside = None if source is None else footage_tables.ids_in(self.catalogue, source)

        def batches() -> Iterator[pa.RecordBatch]:
            best: dict[str, tuple[pa.Array, np.ndarray]] = {}
            for column in self.columns():
                if concepts and column.concept not in concepts:
                    continue
                ids, score = best.get(column.concept, (column.id[:0], column.score[:0]))
                wanted = inside is None or pc.is_in(column.id, inside).to_numpy(False)
                eligible = np.r_[np.ones(len(score), bool), ~column.labelled & wanted]
                ids, score = pa.concat_arrays([ids, column.id]), np.r_[score, column.score]
                kept = np.sort(best_rows(score, eligible, self._top))
                best[column.concept] = ids.take(kept), score[kept]
            for concept, (ids, score) in sorted(best.items()):
                order = best_rows(score, np.ones(len(score), bool), None)
                rank, name = np.arange(1, len(order) + 1), pa.repeat(concept, len(order))
                yield pa.record_batch([name, rank, ids.take(order), score[order]], schema)

        if not self.catalogue.stage:
            return schema, batches()
        place = partial(footage_tables.with_places, self.catalogue)
        return place(schema.empty_table()).schema, (
            part for batch in batches() for part in place(pa.table(batch)).to_batches()
        )

    def _labels(self) -> Stream:
        table = in_use(LabelLog(self._root).current(self._manifest), self.catalogue).to_long()
        return table.schema, iter(table.to_batches())

    def _features(self) -> Stream:
        shots = self._manifest.stages["shots"]
        views = shots.info["views"]
        kinds = {name: pa.list_(pa.from_numpy_dtype(f"f{v['bytes']}")) for name, v in views.items()}
        schema = pa.schema({"id": _TEXT} | kinds)

        def batches() -> Iterator[pa.RecordBatch]:
            for records in shots.parts("ids", *(f"view:{name}" for name in views)):
                columns = [unpack(r for r in records if r.kind == "ids")["id"]]
                for name, kind in kinds.items():
                    points = unpack(r for r in records if r.kind == f"view:{name}")["point"]
                    columns.append(to_arrow(points).cast(kind))
                yield pa.record_batch(columns, schema)

        return schema, batches()

    def _shots(self) -> Stream:
        """A feature table says nothing of sources or times, so those columns are null."""
        seconds, frame = pa.float64(), pa.int64()
        schema = _schema(
            id=_TEXT,
            source=_TEXT,
            start_s=seconds,
            end_s=seconds,
            start_frame=frame,
            end_frame=frame,
        )
        return schema, (
            pa.record_batch([ids, *(pa.nulls(len(ids), kind) for kind in schema.types[1:])], schema)
            for ids in _ids(self._manifest.stages["shots"])
        )

    def _graph(self) -> Stream:
        """Every copy has its node's edges, and an edge to a node names that node's first shot."""
        schema = _schema(view=_TEXT, id=_TEXT, neighbour=_TEXT, weight=pa.float64())
        stages, stochastic = (
            self._manifest.stages,
            self._manifest.settings["method"] != "consistency",
        )
        shots, nodes, weights = stages["shots"], stages["nodes"], stages["weights"]
        views = [name for name, sizes in nodes.info["sizes"].items() for _ in sizes]

        def batches() -> Iterator[pa.RecordBatch]:
            with _all_ids(shots) as ids:
                for records, copies in zip(
                    weights.parts("weights"), nodes.parts("copies"), strict=True
                ):
                    rows = unpack(records)
                    shot, row = members(rows["key"], unpack(copies))
                    for part in spans(len(shot), 2**15):
                        lists = rows["weight"].take(row[part])
                        reader = pc.list_parent_indices(lists).to_numpy()
                        weight = lists.flatten().to_numpy().astype(np.float64)
                        read = shot_of(rows["neighbour"].take(row[part]).flatten().to_numpy())
                        ends = (ids.take(end).cast(_TEXT) for end in (shot[part][reader], read))
                        view = pa.repeat(views[records[0].block], len(read))
                        if stochastic:
                            weight /= np.bincount(reader, weight)[reader]
                        yield pa.record_batch([view, *ends, weight], schema)

        return schema, batches()


def _schema(**fields: pa.DataType) -> pa.Schema:
    return pa.schema(fields)


def _whole(make: Callable[[Catalogue], pa.Table], catalogue: Catalogue) -> Stream:
    table = make(catalogue)
    return table.schema, iter(table.to_batches(2**16))


def _ids(shots: Stage) -> Iterator[pa.Array]:
    return (unpack(records)["id"] for records in shots.parts("ids"))


@contextmanager
def _all_ids(shots: Stage) -> Iterator[pa.Array]:
    """Every id by shot number, mapped from a temporary file so that it need not fit in memory."""
    with tempfile.TemporaryFile() as text, tempfile.TemporaryFile() as ends:
        ends.write(bytes(8))
        for ids in _ids(shots):
            lengths = pc.binary_length(ids).to_numpy()
            ends.write((text.tell() + np.cumsum(lengths, dtype=np.int64)).data)
            text.write(ids.buffers()[2][: lengths.sum()])
        text.flush()
        ends.flush()
        buffers = [None, *(pa.py_buffer(np.memmap(file, mode="r")) for file in (ends, text))]
        yield pa.Array.from_buffers(pa.large_string(), shots.info["count"], buffers)
