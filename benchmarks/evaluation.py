"""Measuring rankings: trec_eval's published values, and speed beside the alternatives.

python benchmarks/evaluation.py [FOLDER] [--job JOB]...

FOLDER holds results.test, qrels.test and out.test.aq, from the tests of NIST's trec_eval. A JOB is
a folder with an `archive` and its `truth.parquet`, as `whole_job.py` and `estimator.py` leave.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytrec_eval
from measure import verdict
from shapes import timed
from sklearn.metrics import average_precision_score

from klnp_spark import Archive
from klnp_spark.formats.writers import write_table

DEPTHS = (5, 10, 15, 20, 30, 100, 200, 500, 1000)
# Concepts, shots ranked for each, shots judged for each, and shots in the collection.
SHAPES = {
    "whole rankings of an archive": (39, 61_901, 11_901, 61_901),
    "many topics of a large collection": (2000, 1000, 50, 8_000_000),
}


def ours(run: Path, qrels: Path, cutoff: int | None = None, depths: tuple[int, ...] = (10,)):
    return Archive(run.parent).evaluate_run(run, qrels, cutoff, "relevant", depths=depths)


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


def race(name: str, *contenders: partial) -> list:
    """Ours and then theirs, each as the better of two tries. Also their results."""
    tries = [[timed(contender) for contender in contenders] for _ in range(2)]
    first, second = (min(run[at][1] for run in tries) for at in (0, 1))
    print(f"{name}: {first:.2f} s, and the alternative {second:.2f} s")
    verdict("  times faster", second / first, 2)
    return [result for result, _ in tries[0]]


def beside_pytrec_eval(name: str, files: list[Path]) -> None:
    result, expected = race(name, partial(ours, *files), partial(theirs, *files))
    pairs = {"map": result.ap, "infAP": result.inferred_ap, "P_10": result.precision[10]}
    gap = max(abs(pairs[key][topic] - expected[topic][key]) for key in pairs for topic in expected)
    verdict("  largest difference", gap, 1e-9, at_most=True)


def by_scikit_learn(scores: Path, truth: Path) -> float:
    rows = pd.read_parquet(
        scores, columns=["id", "concept", "score"], filters=[("labelled", "=", False)]
    )
    concepts = rows.merge(pd.read_parquet(truth)).groupby("concept")
    return np.mean([average_precision_score(each.label, each.score) for _, each in concepts])


def beside_scikit_learn(job: Path, scores: Path) -> None:
    archive, truth = Archive(job / "archive"), job / "truth.parquet"
    archive.export("scores", scores)
    evaluate = partial(archive.evaluate, truth, None, judged_only=True)
    result, expected = race(job.name, evaluate, partial(by_scikit_learn, scores, truth))
    print(f"  MAP {result.map:.4f} and {expected:.4f}, which ranks equal scores together")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--job", type=Path, action="append", default=[])
    given = parser.parse_args()
    if given.folder:
        published(given.folder)
    with tempfile.TemporaryDirectory() as scratch:
        for name, shape in SHAPES.items():
            beside_pytrec_eval(name, write_job(Path(scratch), *shape))
        for job in given.job:
            beside_scikit_learn(job, Path(scratch, "scores.parquet"))
