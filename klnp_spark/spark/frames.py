"""An archive's tables as DataFrames on the caller's session. The executors read the large ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from klnp_spark.spark.sorting import view_kind
from klnp_spark.store.files import Location
from klnp_spark.store.manifest import Manifest
from klnp_spark.store.messages import ARROW_SCHEMA, Record, read_records
from klnp_spark.store.stage import Stage
from klnp_spark.tables import Tables

# Whatever the session says, a stage that a later run has replaced is an error and not empty.
_STRICT = dict.fromkeys(["__globPaths__", "ignoreMissingFiles", "ignoreCorruptFiles"], "false")


def spark_table(
    spark: SparkSession, root: Location, manifest: Manifest, name: str, top: int | None
) -> DataFrame:
    tables = Tables(root, manifest, top)
    schema, batches = tables.stream(name)
    if name == ("subshot_scores" if tables.catalogue.stage else "scores"):
        next(tables.columns())  # this refuses an archive with no scores
        stage = manifest.stages["scores"]
        scores = reader("scores", stage)

        def unpack_scores(arriving: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in arriving:
                yield from scores([r] for r in read_records(batch)).stream("scores")[1]

        return records(spark, stage, "scores").mapInArrow(unpack_scores, from_arrow_schema(schema))
    if name == "features":
        stage = manifest.stages["shots"]
        shots = reader("shots", stage)

        def unpack_features(block: pa.Table) -> pa.Table:
            found = shots([list(read_records(block))]).stream("features")[1]
            return pa.Table.from_batches(found, schema)

        blocks = records(spark, stage, "ids", *map(view_kind, stage.info["views"])).groupBy("block")
        return blocks.applyInArrow(unpack_features, from_arrow_schema(schema))
    return spark.createDataFrame(pa.Table.from_batches(batches, schema))


def read_parquet(spark: SparkSession, folder: Location, schema: Any) -> DataFrame:
    return spark.read.options(**_STRICT).schema(schema).parquet(folder.uri)


def records(spark: SparkSession, stage: Stage, *kinds: str) -> DataFrame:
    stage.check()
    stored = read_parquet(spark, stage.folder, from_arrow_schema(ARROW_SCHEMA))
    return stored.where(sql.col("kind").isin(*kinds))


def reader(name: str, stage: Stage) -> Callable[[Iterable[list[Record]]], Tables]:
    """What lets a task read its share of a stage's records as the driver reads them all."""
    info, nowhere = stage.info, cast(Location, None)

    def tables(share: Iterable[list[Record]]) -> Tables:
        return Tables(nowhere, Manifest(stages={name: _Share(nowhere, "", {}, info, share)}))

    return tables


@dataclass(frozen=True)
class _Share(Stage):
    held: Iterable[list[Record]]

    def parts(self, *kinds: str, block: int | None = None) -> Iterator[list[Record]]:
        return iter(self.held)
