"""What a model holds: an archive, and its scores as a table with a row for each shot."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import listing
from klnp_spark.frames import naming, write_spark
from klnp_spark.labels import UNKNOWN, LabelTable
from klnp_spark.ml.folders import Folder, shared_place
from klnp_spark.ml.rows import Shots, labels_of, wrong_label
from klnp_spark.progress import Progress
from klnp_spark.settings import Settings
from klnp_spark.spark.frames import read_parquet, reader, records
from klnp_spark.spark.job import Job
from klnp_spark.spark.pipeline import annotate
from klnp_spark.spark.sorting import Edit
from klnp_spark.spark.sources import Source
from klnp_spark.spark.trials import rank_with
from klnp_spark.store.files import Location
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
                scores = rank_with(job, Source(given), Edit(), log.read(manifest.label_entries))
            keys = fitted.union(read_parquet(spark, given, fitted.schema))
            return _lend(spark, _tabulate(scores, keys, place)), _ranked(scores)


def fit(
    rows: DataFrame,
    shots: Shots,
    concepts: list[str],
    has_ids: bool,
    settings: dict[str, Any],
) -> Fitted:
    spark = rows.sparkSession
    place = shared_place(spark)
    judged = sql.expr("if(exists(labels, y -> nanvl(y, null) is not null), labels, null)")
    chosen = _select(rows, shots, labels=labels_of(rows, concepts)).withColumn("labels", judged)
    if not has_ids:
        views = (sql.first(view).alias(view) for view in shots.views)
        votes = sql.flatten(sql.collect_list("labels")).alias("labels")
        chosen = chosen.groupBy(_KEY).agg(*views, votes)
    archive = Folder(place)
    with Folder(place).lent() as given, naming(given, _GIVEN):
        # The caller's plan runs once, so the features and the labels are of the same rows.
        write_spark(chosen, given)
        stored = read_parquet(spark, given, chosen.schema)
        labels = _gather_labels(stored, concepts)
        with writing(archive.location) as writer:
            job = Job(lambda: spark, writer, Settings().updated(settings), Progress())
            scores = annotate(job, Source(given), labels, _GIVEN, Edit()).stages["scores"]
        for notice in (*labels.notices, *job.progress.notices):
            if not notice.startswith(str(given)):
                warnings.warn(notice, stacklevel=4)
        return Fitted(archive, _tabulate(scores, stored.select(_KEY), place))


def _select(rows: DataFrame, shots: Shots, **more: Column) -> DataFrame:
    columns = {"id": shots.id, "digest": shots.digest} | shots.views | more
    return rows.select(*(column.alias(name) for name, column in columns.items()))


def _gather_labels(stored: DataFrame, concepts: list[str]) -> LabelTable:
    """A shot's list has the labels of each of its rows in turn. The majority stands, or else 1."""
    known = stored.where("size(labels) > 0").select("id", "labels").toArrow().sort_by("id")
    lists = known["labels"].combine_chunks()
    votes = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, len(concepts))
    yes, no = votes == 1, votes == 0
    if len(wrong := np.argwhere(~(yes | no | np.isnan(votes)))):
        raise wrong_label(concepts[wrong[0, 1]], votes[tuple(wrong[0])])
    starts = lists.offsets.to_numpy()[:-1] // len(concepts)
    yes, no = (np.add.reduceat(flags, starts, dtype=np.int32) for flags in (yes, no))
    matrix = np.where(yes + no > 0, yes >= no, np.int8(UNKNOWN))
    if not (matrix == 1).any():
        raise InputError(f"No row is labelled 1 in {listing(concepts)}. Label some positives.")
    empty = [concepts[at] for at in np.flatnonzero((matrix == UNKNOWN).all(axis=0))]
    notices = (f"No row is labelled in {listing(empty)}, so there is no ranking.",) if empty else ()
    order = sorted(range(len(concepts)), key=concepts.__getitem__)
    ids = known["id"].combine_chunks()
    return LabelTable(ids, tuple(sorted(concepts)), matrix.take(order, axis=1), notices)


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
