"""The estimator's `fit` and `transform`, beside `Archive.annotate` on the same data and session.

python benchmarks/estimator.py [SHAPE...]

`annotate` is the floor, as `fit` runs the same stages. Spark is started and warmed beforehand.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from data import ids, label_table, vectors
from pyspark.sql import SparkSession
from shapes import SHAPES, Shape

from klnp_spark import Archive
from klnp_spark.ml import KLNP
from klnp_spark.spark.session import start_spark


def write_job(folder: Path, shape: Shape) -> None:
    """One wide table for the estimator, and the features and long labels for `annotate`."""
    names, labelled = ids(np.arange(shape.shots)), shape.labelled_rows()
    table = {"id": names, "features": vectors(shape.features())}
    pq.write_table(pa.table(table), folder / "features.parquet", row_group_size=8192)
    known = label_table(names.take(labelled), shape.names, shape.truth(labelled))
    pq.write_table(known, folder / "labels.parquet")
    hidden = ~np.isin(np.arange(shape.shots), labelled)
    for name, column in zip(shape.names, shape.truth(np.arange(shape.shots)).T, strict=True):
        table[name] = pa.array(column, mask=hidden)
    pq.write_table(pa.table(table), folder / "wide.parquet", row_group_size=8192)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def race(spark: SparkSession, shape: Shape) -> list[float]:
    """The seconds of `annotate`, of `fit`, and of `transform` with every score computed."""
    with tempfile.TemporaryDirectory() as scratch:
        write_job(folder := Path(scratch), shape)
        archive, rows = Archive(folder / "a", spark), spark.read.parquet(f"{folder}/wide.parquet")
        given = folder / "features.parquet", folder / "labels.parquet"
        floor = timed(lambda: archive.annotate(*given))[1]
        model, fit = timed(lambda: KLNP(idCol="id", labelCols=shape.names).fit(rows))
        scored = timed(lambda: model.transform(rows).write.format("noop").mode("append").save())
        return [floor, fit, scored[1]]


if __name__ == "__main__":
    session = start_spark()
    race(session, Shape(500, 16, 2, 50))
    print("| Input | `annotate` | `fit` | `transform` |\n|---|---|---|---|")
    for name in sys.argv[1:] or SHAPES:
        cells = (f"{seconds:.1f} s" for seconds in race(session, SHAPES[name]))
        print(f"| {SHAPES[name]} | {' | '.join(cells)} |", flush=True)
