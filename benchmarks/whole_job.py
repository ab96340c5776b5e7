"""Whole processes, side by side: `klnp annotate` and the baseline script.

python benchmarks/whole_job.py WORK_FOLDER paper|half-million|add|growth|large
"""

import json
import shutil
import sys
from pathlib import Path

import data
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from measure import KLNP, Run, measure, verdict
from sklearn.metrics import average_precision_score

from klnp_spark import Archive

HERE = Path(__file__).parent


def ours(job: Path, method: str, *settings: str) -> tuple[Run, float]:
    archive, settings = job / "archive", (f"method={method}", *settings)
    shutil.rmtree(archive, ignore_errors=True)
    options = [word for setting in settings for word in ("--set", setting)]
    files = ["--input", job / "features", "--labels", job / "labels.parquet"]
    run = measure(*KLNP, "annotate", archive, *files, "--json", *options)
    score = Archive(archive).evaluate(job / "truth.parquet", None, judged_only=True).map
    report = json.loads(run.output)
    stages = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in report["seconds"].items())
    print(f"klnp {job.name} {' '.join(settings)}: {_figures(run, score)}\n  {stages}")
    print(f"  walks: {[(w['alpha'], round(w['weight'], 2)) for w in report['chosen']['walks']]}")
    for name, view in report["views"].items():
        print(
            f"  {name}: {view['search']}, {view['probes']} probes, recall {view['recall']:.3f}, "
            f"{view['blocks']} blocks, W in {view['propagation_blocks']}, {report['rounds']} rounds"
        )
    return run, score


def script(job: Path, search: str, k: int = 30) -> tuple[Run, float]:
    run = measure(sys.executable, HERE / "baseline.py", search, job, job / "script.parquet", str(k))
    score = _map(job, "script.parquet")
    print(f"{search} script {job.name}: {_figures(run, score)}")
    return run, score


def _map(job: Path, file: str) -> float:
    truth = pd.read_parquet(job / "truth.parquet").pivot(index="id", columns="concept")["label"]
    scores = pd.read_parquet(job / file).loc[truth.index]
    return np.mean([average_precision_score(truth[name], scores[name]) for name in scores])


def _figures(run: Run, score: float) -> str:
    return f"{run.seconds:.1f} s, {run.peak_gb:.2f} GB, MAP {score:.4f}"


def warm_up(work: Path) -> None:
    """Both sides compile on first use."""
    job = data.job(work, 21_000, (32,), 500)
    ours(job, "auto", "memory.block_mb=2", "graph.search=approximate")
    ours(job, "auto")
    script(job, "approximate")


def paper(work: Path) -> None:
    job = data.job(work, 61_901, (225, 75, 144), 50_000)
    runs = {method: ours(job, method) for method in ("klnp", "auto")}
    ours(job, "klnp", "graph.search=exact")
    (exact, exact_score), (approximate, _) = script(job, "exact"), script(job, "approximate")
    for method, (run, score) in runs.items():
        verdict(f"{method}, over the exact script", exact.seconds / run.seconds, 2)
        verdict("Over the approximate script", approximate.seconds / run.seconds, 1)
        verdict("Share of the exact MAP", score / exact_score, 0.995)
        verdict("Peak GB", run.peak_gb, 4, at_most=True)
    verdict("Time of auto over klnp", runs["auto"][0].seconds / runs["klnp"][0].seconds, 2, True)


def half_million(work: Path) -> None:
    job = data.job(work, 500_000, (225,), 5_000)
    runs = {method: ours(job, method) for method in ("klnp", "auto")}
    rival, rival_score = script(job, "approximate")
    laplace = measure(sys.executable, HERE / "laplace.py", job, job / "laplace.parquet")
    print(f"GraphLearning, on ten concepts: {_figures(laplace, _map(job, 'laplace.parquet'))}")
    for method, (run, score) in runs.items():
        verdict(f"{method}, over the approximate script", rival.seconds / run.seconds, 2)
        verdict("Share of its MAP", score / rival_score, 0.99)
        verdict("Over GraphLearning", laplace.seconds / run.seconds, 2.5)
    verdict("Time of auto over klnp", runs["auto"][0].seconds / runs["klnp"][0].seconds, 2, True)


def add(work: Path) -> None:
    """The graph alone, as an archive with no labels has. Every 101st shot is held back."""
    job = work / "add"
    if not job.exists():
        job.mkdir()
        table = pq.read_table(data.job(work, 505_000, (225,), 10) / "features")
        new = np.arange(len(table)) % 101 == 0
        for name, rows in ("old.parquet", ~new), ("new.parquet", new):
            pq.write_table(table.filter(rows), job / name, 16_384, use_dictionary=False)
    shutil.rmtree(job / "archive", ignore_errors=True)
    spent = []
    for source in job / "old.parquet", job / "new.parquet":
        report = json.loads(measure(*KLNP, "add", job / "archive", source, "--json").output)
        print(source.name, {stage: round(time, 1) for stage, time in report["seconds"].items()})
        spent.append(sum(report["seconds"].values()) - report["seconds"]["spark"])
    verdict("Adding 1%, as a share of a build", spent[1] / spent[0], 0.1, at_most=True)


def growth(work: Path) -> None:
    small, large = (
        ours(data.job(work, shots, (225,), shots // 100), "klnp", "memory.block_mb=128")[0]
        for shots in (100_000, 1_000_000)
    )
    verdict("Time, for ten times the shots", large.seconds / small.seconds, 15, at_most=True)
    verdict("Peak memory", large.peak_gb / small.peak_gb, 1.5, at_most=True)


def large(work: Path) -> None:
    shots, width = 4_000_000, 444
    job = data.job(work, shots, (width,), shots // 10, concepts=7)
    run, _ = ours(job, "auto", "memory.block_mb=64")
    verdict("Features over peak memory", shots * width * 4 / 1e9 / run.peak_gb, 2)


if __name__ == "__main__":
    cases = {
        "paper": paper,
        "half-million": half_million,
        "add": add,
        "growth": growth,
        "large": large,
    }
    warm_up(Path(sys.argv[1]))
    for case in sys.argv[2:]:
        cases[case](Path(sys.argv[1]))
