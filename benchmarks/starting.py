"""What small jobs cost beside Spark's own floor, as whole processes. Each is the best of three.

python benchmarks/starting.py WORK_FOLDER
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import data
import pyarrow.parquet as pq
from measure import KLNP, measure, verdict
from whole_job import ours

FLOOR = """
from pyspark.sql import SparkSession
spark = SparkSession.builder.config("spark.ui.enabled", "false").getOrCreate()
spark.range(2000).mapInPandas(lambda frames: frames, "id long").collect()
"""
TUNED_FLOOR = f"from klnp_spark.spark.session import start_spark; start_spark(){FLOOR}"


def best(name: str, run: Callable[[], float]) -> float:
    seconds = min(run() for _ in range(3))
    print(f"{name}: {seconds:.2f} s")
    return seconds


def command(*words: str | Path) -> Callable[[], float]:
    return lambda: measure(*words).seconds


def first_run(run: Callable[[], float], caches: str) -> float:
    """With no compiled kernels, and no archive of classes, which it then waits for."""
    os.environ |= {"XDG_CACHE_HOME": caches, "NUMBA_CACHE_DIR": caches}
    seconds, end = run(), time.perf_counter()
    while not any(Path(caches).glob("*/*.jsa")) and time.perf_counter() < end + 300:
        time.sleep(1)
    print(f"The classes were archived {time.perf_counter() - end:.0f} s later")
    return seconds


def new_labels(work: Path, method: str) -> Callable[[], float]:
    """A thousand more labelled shots, for all 39 concepts."""
    job, copy = data.job(work, 61_901, (225, 75, 144), 50_000), work / "relabelled"
    pq.write_table(pq.read_table(job / "truth.parquet")[:39_000], more := work / "more.parquet")
    ours(job, method)

    def run() -> float:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(job / "archive", copy)
        return measure(*KLNP, "annotate", copy, "--labels", more).seconds

    return run


def main(work: Path, caches: str) -> None:
    Path(caches, "demo").mkdir()
    job = data.job(work, 2000, (225,), 200)
    demo = command(*KLNP, "demo", "--out", work / "demo.html")
    more = first_run(demo, f"{caches}/demo") - best("The demo", demo)
    verdict("Seconds more for the first demo", more, 10, at_most=True)
    first = first_run(lambda: ours(job, "auto")[0].seconds, caches)
    floor = best("Spark's floor", command(sys.executable, "-c", FLOOR))
    best("The floor, started as klnp starts Spark", command(sys.executable, "-c", TUNED_FLOOR))
    small = best("2,000 shots", lambda: ours(job, "auto")[0].seconds)
    verdict("Seconds over the floor", small - floor, 3, at_most=True)
    verdict("Seconds more for the first run", first - small, 10, at_most=True)
    for method in "klnp", "auto":
        seconds = best(f"New labels, {method}", new_labels(work, method))
        verdict("Seconds over the floor", seconds - floor, 5, at_most=True)
    os.environ["JAVA_HOME"] = caches  # any attempt to start Java now fails
    archive = job / "archive"
    for words in ["--help"], ["status", archive]:
        verdict("Seconds", best(words[0], command(*KLNP, *words)), 1, at_most=True)
    best("export", command(*KLNP, "export", archive, "ranking", "--out", work / "ranking.csv"))
    best("evaluate", command(*KLNP, "evaluate", archive, "--truth", job / "truth.parquet"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        main(Path(sys.argv[1]), empty)
