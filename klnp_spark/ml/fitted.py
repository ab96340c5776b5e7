"""What a model holds: an archive, and its scores as a table with a row for each shot."""

import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from klnp_spark.archive import Archive
from klnp_spark.errors import InputError
from klnp_spark.formats.columns import listing
from klnp_spark.frames import naming, write_arrow, write_spark
from klnp_spark.ml.folders import Folder, shared_place
from klnp_spark.ml.rows import Shots, wrong_label
from klnp_spark.progress import Progress
from klnp_spark.settings import Settings
from klnp_spark.spark.frames import read_parquet, reader, records
from klnp_spark.spark.ingest import merge_shots
from klnp_spark.spark.job import Job
from klnp_spark.spark.labelling import Labels
from klnp_spark.spark.pipeline import build_graph, choose_labels
from klnp_spark.spark.sorting import Edit
from klnp_spark.spark.sources import Source
from klnp_spark.store.files import LocalLocation, Location
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.manifest import read_manifest
from klnp_spark.store.messages import read_records, to_arrow
from klnp_spark.store.stage import Stage
from klnp_spark.store.writer import writing

_KEY = ["id", "digest"]
_FLAGS = pa.list_(pa.bool_())
# The lists have an entry for each concept that is ranked.
_SCORES = pa.schema(
    {"id": pa.string(), "score": pa.list_(pa.float32()), "labelled": _FLAGS, "reached": _FLAGS}
)
_TABLE = _SCORES.append(pa.field("digest", pa.string()))
_INLINE_BYTES = 16 * 2**20
_GIVEN = "The DataFrame"


class Fitted(NamedTuple):
    """Neither folder changes after fitting, so any number of threads may score at once."""

    archive: Folder
    table: Folder

    def score(self, rows: DataFrame, shots: Shots) -> tuple[DataFrame, list[str]]:
        """A table with the `id` and `digest` of all these rows, and the concepts of its lists."""
        spark, root = rows.sparkSession, self.archive.location
        place, manifest = shared_place(spark), read_manifest(root)
        assert manifest
        fitted = read_parquet(spark, self.table.location, from_arrow_schema(_TABLE)).select(_KEY)
        new = _select(rows, shots).join(fitted, _KEY, "left_anti").dropDuplicates(_KEY)
        with Folder(place).lent() as work, naming(given := work / "new", _GIVEN):
            write_spark(new, given)
            if not any(map(_count_rows, given.files())):
                return _lend(spark, self.table), _ranked(manifest.stages["scores"])
            # The new stages go to an archive of their own, which starts from the model's.
            with writing(work / "archive") as writer:
                writer.manifest, log = manifest, LabelLog(root)
                job = Job(lambda: spark, writer, Settings().updated(manifest.settings), Progress())
                merge_shots(job, Source(given), manifest.stages["shots"], Edit())
                labels = Labels(job, choose_labels(job, log.read(manifest.label_entries)))
                scoring, views = build_graph(job, labels)
                scores = scoring.score(views)
            keys = fitted.union(read_parquet(spark, given, fitted.schema))
            return _lend(spark, _tabulate(scores, keys, place)), _ranked(scores)


def fit(
    rows: DataFrame,
    shots: Shots,
    labels: dict[str, Column],
    has_ids: bool,
    settings: dict[str, Any],
) -> Fitted:
    spark = rows.sparkSession
    place = shared_place(spark)
    named = {f"label{at}": label for at, label in enumerate(labels.values())}
    chosen = _select(rows, shots, **named)
    if not has_ids:
        merged = [sql.first(view).alias(view) for view in shots.views]
        merged += [_majority(sql.col(name)).alias(name) for name in named]
        chosen = chosen.groupBy(_KEY).agg(*merged)
    chosen = chosen.select(*_KEY, *shots.views, sql.array(*named).alias("labels"))
    archive = Folder(place)
    with Folder(place).lent() as given, tempfile.TemporaryDirectory() as local:
        # The caller's plan runs once, so the features and the labels are of the same rows.
        write_spark(chosen, given)
        stored = read_parquet(spark, given, chosen.schema)
        known = LocalLocation(Path(local, "labels.parquet"))
        write_arrow(_long_labels(stored, list(labels)), known)
        with naming(given, _GIVEN), naming(known, _GIVEN):
            job = Archive(str(archive.location), spark)
            notices = job.annotate(str(given), str(known), settings=settings)["notices"]
        for notice in notices:
            if not notice.startswith(str(given)):
                warnings.warn(notice, stacklevel=4)
        manifest = read_manifest(archive.location)
        assert manifest
        return Fitted(archive, _tabulate(manifest.stages["scores"], stored.select(_KEY), place))


def _select(rows: DataFrame, shots: Shots, **more: Column) -> DataFrame:
    columns = {"id": shots.id, "digest": shots.digest} | shots.views | more
    return rows.select(*(column.alias(name) for name, column in columns.items()))


def _majority(label: Column) -> Column:
    """The label of rows with equal features. A value that is no label is kept, to be refused."""
    wrong = sql.max(sql.when(~label.isin(0, 1), label))
    return sql.coalesce(wrong, sql.round(sql.avg(label)))


def _long_labels(stored: DataFrame, concepts: list[str]) -> pa.Table:
    known = stored.where(sql.exists("labels", sql.isnotnull)).select("id", "labels").toArrow()
    values = known["labels"].combine_chunks().flatten().to_numpy(zero_copy_only=False)
    matrix = values.reshape(-1, len(concepts))
    row, column = np.nonzero(~np.isnan(matrix))
    label = matrix[row, column]
    if len(wrong := np.flatnonzero(~np.isin(label, (0, 1)))):
        raise wrong_label(concepts[column[wrong[0]]], label[wrong[0]])
    if not label.any():
        raise InputError(f"No row is labelled 1 in {listing(concepts)}. Label some positives.")
    long = {"id": known["id"].take(row), "concept": pa.array(concepts).take(column)}
    return pa.table(long | {"label": label.astype(np.int8)})


def _ranked(scores: Stage) -> list[str]:
    return [concept for group in scores.info["groups"] for concept in group]


def _tabulate(scores: Stage, keys: DataFrame, place: Location) -> Folder:
    groups, tables = len(scores.info["groups"]), reader("scores", scores)

    def by_shot(block: pa.Table) -> pa.Table:
        held = list(read_records(block))
        numbers = sorted({record.block for record in held})
        columns = list(tables([r for r in held if r.block == n] for n in numbers).columns())
        lists = (np.column_stack([getattr(c, name) for c in columns]) for name in _SCORES.names[1:])
        return pa.table([columns[0].id, *map(to_arrow, lists)], _SCORES.names).cast(_SCORES)

    stored = records(keys.sparkSession, scores, "scores")
    blocks = stored.withColumn("shots", sql.expr(f"block div {groups}")).groupBy("shots")
    table = Folder(place)
    wide = blocks.applyInArrow(by_shot, from_arrow_schema(_SCORES))
    write_spark(wide.join(keys, "id"), table.location)
    return table


def _count_rows(file: Location) -> int:
    with file.open() as stream:
        return pq.read_metadata(stream).num_rows


def _lend(spark: SparkSession, table: Folder) -> DataFrame:
    """The table as a DataFrame that outlives the model, as in `fit(rows).transform(rows).show()`.

    Nothing tells when the last DataFrame made from it has gone. So a small table goes into the
    plan itself, and a large one's files stay.
    """
    if sum(entry.size for entry in table.location.entries()) > _INLINE_BYTES:
        table.keep_until_exit()
        return read_parquet(spark, table.location, from_arrow_schema(_TABLE))
    parts = []
    for file in table.location.files():
        with file.open() as stream:
            parts.append(pq.ParquetFile(stream).read(use_threads=False).cast(_TABLE))
    return spark.createDataFrame(pa.concat_tables(parts))
