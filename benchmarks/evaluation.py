"""Measuring runs: trec_eval's published values, and speed beside pytrec_eval.

python benchmarks/evaluation.py [FOLDER]

FOLDER holds results.test, qrels.test and out.test.aq, from the tests of NIST's trec_eval.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytrec_eval
from measure import verdict

from klnp_spark.evaluation import evaluate_run
from klnp_spark.formats.runs import read_run
from klnp_spark.formats.trec import read_qrels
from klnp_spark.formats.writers import write_table
from klnp_spark.labels import LabelTable

DEPTHS = (5, 10, 15, 20, 30, 100, 200, 500, 1000)
# Concepts, shots ranked for each, shots judged for each, and shots in the collection.
SHAPES = {
    "whole rankings of an archive": (39, 61_901, 11_901, 61_901),
    "many topics of a large collection": (2000, 1000, 50, 8_000_000),
}


def ours(run: Path, qrels: Path, cutoff: int | None = None, depths: tuple[int, ...] = (10,)):
    with run.open("rb") as ranked, qrels.open("rb") as judged:
        table, rows = read_run([("run", ranked)], "run"), read_qrels(judged, "qrels")
    truth, pooled = LabelTable.from_long(rows, "qrels"), rows.filter(pc.is_null(rows["label"]))
    return evaluate_run(table, "run", truth, "qrels", cutoff, "relevant", False, depths, pooled)


def theirs(run: Path, qrels: Path) -> dict[str, dict[str, float]]:
    with run.open() as ranked, qrels.open() as judged:
        asked = {"map", "infAP", "P.10"}
        evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(judged), asked)
        return evaluator.evaluate(pytrec_eval.parse_run(ranked))


def published(folder: Path) -> None:
    files = folder / "results.test", folder / "qrels.test"
    whole = ours(*files, depths=DEPTHS)
    values = {"map": whole.ap, "infAP": whole.inferred_ap}
    for depth in DEPTHS:
        values |= {f"P_{depth}": whole.precision[depth], f"map_cut_{depth}": ours(*files, depth).ap}
    same = []
    for name, topic, value in map(str.split, (folder / "out.test.aq").read_text().splitlines()):
        if name in values:
            found = np.mean(list(values[name].values())) if topic == "all" else values[name][topic]
            same.append(f"{found:.4f}" == value)
    verdict(f"Published values matched, of {len(same)}", sum(same), len(same))


def write_job(folder: Path, concepts: int, ranked: int, judged: int, shots: int) -> list[Path]:
    """Scores have four decimals, so many tie. A fifth of the pool is unjudged."""
    random, runs, truths = np.random.default_rng(0), [], []
    for concept in range(concepts):
        numbers = pa.array(random.choice(shots, ranked, replace=False)).cast(pa.string())
        ids = pc.binary_join_element_wise("shot", numbers, "_")
        score = -np.sort(-random.random(ranked)).round(4).astype(np.float32)
        table = pa.record_batch({"concept": pa.repeat(str(concept), ranked), "id": ids})
        runs.append(
            table.append_column("rank", np.arange(ranked) + 1).append_column("score", score)
        )
        pool = random.choice(ranked, judged, replace=False)
        label = np.where(random.random(judged) < 0.2, -1, random.random(judged) < score[pool] / 4)
        truths.append(table.take(pool).append_column("label", label))
    for batches, name in ((runs, "x.run"), (truths, "x.qrels")):
        write_table(batches, batches[0].schema, folder / name)
    return [folder / "x.run", folder / "x.qrels"]


def race(name: str, files: list[Path]) -> None:
    seconds, results = {ours: [], theirs: []}, {}
    for contender in (ours, theirs) * 2:
        start = time.perf_counter()
        results[contender] = contender(*files)
        seconds[contender].append(time.perf_counter() - start)
    result, expected = results[ours], results[theirs]
    pairs = {"map": result.ap, "infAP": result.inferred_ap, "P_10": result.precision[10]}
    gap = max(abs(pairs[key][topic] - expected[topic][key]) for key in pairs for topic in expected)
    print(f"{name}: {min(seconds[ours]):.2f} s, and pytrec_eval {min(seconds[theirs]):.2f} s")
    verdict("  times faster", min(seconds[theirs]) / min(seconds[ours]), 2)
    verdict("  largest difference", gap, 1e-9, at_most=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        published(Path(sys.argv[1]))
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            race(name, write_job(Path(scratch), *shape))
