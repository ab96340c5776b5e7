"""Many-block propagation beside the paper's iteration written as a join and a group-by.

python benchmarks/propagation.py WORK_FOLDER
"""

import shutil
import sys
import time
from pathlib import Path

import data
import numpy as np
import pandas as pd
from measure import verdict
from pyspark.sql import functions as sql
from scipy import sparse

from klnp_spark import Archive
from klnp_spark.spark.session import start_spark

SHOTS, BLOCK_MB, TOLERANCE = 61_901, 1.2, 5e-4


def steps_needed(
    edges: pd.DataFrame, start: np.ndarray, free: np.ndarray, answer: np.ndarray
) -> int:
    """How often the paper's iteration must run to come within the same tolerance."""
    graph = sparse.csr_array((edges["weight"], (edges["id"], edges["neighbour"])), (SHOTS, SHOTS))
    scores, graph, steps = start.copy(), graph[free], 0
    while np.abs(scores - answer).max() > TOLERANCE:
        scores[free], steps = graph @ scores, steps + 1
    return steps


def seconds_a_step(spark, edges: pd.DataFrame, start: np.ndarray, free: np.ndarray) -> float:
    """The quickest of six steps, with W cached, the scores broadcast and all concepts in a row."""
    spark.conf.set("spark.sql.shuffle.partitions", spark.sparkContext.defaultParallelism)
    graph = spark.createDataFrame(edges[free[edges["id"]]]).repartition("id").cache()
    table = pd.DataFrame(start, columns=data.CONCEPTS).rename_axis("neighbour").reset_index()
    scores, fixed = spark.createDataFrame(table), spark.createDataFrame(table[~free]).cache()
    sums = [sql.sum(sql.col("weight") * sql.col(name)).alias(name) for name in data.CONCEPTS]
    times = []
    for _ in range(6):
        began = time.perf_counter()
        moved = graph.join(sql.broadcast(scores), "neighbour").groupBy("id").agg(*sums)
        scores = moved.withColumnRenamed("id", "neighbour").union(fixed).localCheckpoint()
        times.append(time.perf_counter() - began)
    return min(times)


def matrix(archive: Archive, column: str) -> np.ndarray:
    scores = archive.table("scores").to_pandas()
    return scores.pivot(index="id", columns="concept", values=column).to_numpy()


def main(work: Path) -> None:
    job = data.job(work, SHOTS, (225,), SHOTS // 100)
    # The JVM's usual options, which suit the join better than the ones that `klnp` picks.
    spark = start_spark(
        properties={"spark.driver.extraJavaOptions": "", "spark.driver.memory": "4g"}
    )
    runs = {}
    for block_mb in None, BLOCK_MB:
        shutil.rmtree(job / "archive", ignore_errors=True)
        archive = Archive(job / "archive", spark)
        settings = {"memory.block_mb": block_mb, "method": "klnp"}
        result = archive.annotate(job / "features", job / "labels.parquet", settings=settings)
        runs[block_mb] = matrix(archive, "score").astype(np.float64)
        seconds, blocks = result["seconds"]["scores"], result["views"]["v225"]["propagation_blocks"]
        print(f"W in {blocks} blocks: {result['rounds']} rounds, {seconds:.1f} s")
    print(f"Largest difference between them: {np.abs(runs[None] - runs[BLOCK_MB]).max():.1e}")
    edges = archive.table("graph").drop_columns("view").to_pandas()
    for end in "id", "neighbour":
        edges[end] = edges[end].str[1:].astype(np.int32)
    free = ~matrix(archive, "labelled")[:, 0]
    start = np.where(free[:, None], 0, runs[None])
    steps, each = (
        steps_needed(edges, start, free, runs[None]),
        seconds_a_step(spark, edges, start, free),
    )
    print(f"Join and group-by: {steps} steps of {each:.2f} s")
    verdict("Rounds", result["rounds"], 59, at_most=True)
    verdict("Speed-up", steps * each / seconds, 30)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
