"""The estimator's `fit` and `transform`, beside `Archive.annotate` on the same data and session.

python benchmarks/estimator.py FOLDER [SHAPE...]

`annotate` is the floor, as `fit` runs the same stages. Spark is started and warmed beforehand.
FOLDER keeps each shape's `archive` and `truth.parquet`, for the other benchmarks.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from data import ids, label_table, vectors
from pyspark.sql import SparkSession
from shapes import SHAPES, Shape, timed

from klnp_spark import Archive
from klnp_spark.ml import KLNP
from klnp_spark.spark.session import start_spark


def write_job(folder: Path, shape: Shape) -> None:
    """One wide table for the estimator, and the features and long labels for `annotate`."""
    names, labelled = ids(np.arange(shape.shots)), shape.labelled_rows()
    table = {"id": names, "features": vectors(shape.features())}
    pq.write_table(pa.table(table), folder / "features.parquet", row_group_size=8192)
    hidden = ~np.isin(np.arange(shape.shots), labelled)
    for name, rows in ("labels", labelled), ("truth", np.flatnonzero(hidden)):
        known = label_table(names.take(rows), shape.names, shape.truth(rows))
        pq.write_table(known, folder / f"{name}.parquet")
    for name, column in zip(shape.names, shape.truth(np.arange(shape.shots)).T, strict=True):
        table[name] = pa.array(column, mask=hidden)
    pq.write_table(pa.table(table), folder / "wide.parquet", row_group_size=8192)


def race(spark: SparkSession, folder: Path, shape: Shape) -> list[float]:
    """The seconds of `annotate`, of `fit`, and of `transform` with every score computed."""
    if not (folder / "wide.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_job(folder, shape)
    shutil.rmtree(folder / "archive", ignore_errors=True)
    archive, rows = Archive(folder / "archive", spark), spark.read.parquet(f"{folder}/wide.parquet")
    floor = timed(lambda: archive.annotate(folder / "features.parquet", folder / "labels.parquet"))
    model, fit = timed(lambda: KLNP(idCol="id", labelCols=shape.names).fit(rows))
    scored = timed(lambda: model.transform(rows).write.format("noop").mode("append").save())
    return [floor[1], fit, scored[1]]


if __name__ == "__main__":
    session, base = start_spark(), Path(sys.argv[1]).absolute()
    race(session, base / "warm", Shape(500, 16, 2, 50))
    print("| Input | `annotate` | `fit` | `transform` |\n|---|---|---|---|")
    for name in sys.argv[2:] or SHAPES:
        cells = (f"{seconds:.1f} s" for seconds in race(session, base / name, SHAPES[name]))
        print(f"| {SHAPES[name]} | {' | '.join(cells)} |", flush=True)
