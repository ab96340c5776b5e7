"""Whole processes on inputs that nothing was tuned to, beside the approximate baseline script.

python benchmarks/untuned.py WORK_FOLDER [CASE...]

Each case changes one thing about the first. Features are random ReLU projections of the images.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import data
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from whole_job import ours, script, warm_up

SHOTS = 70_000


class Case(NamedTuple):
    width: int = 128
    k: int = 30
    concepts: int = 10
    labelled: int = SHOTS // 20
    distinct: int = SHOTS  # the other shots are copies: half of them exact, and half slightly off
    files: int = 1


CASES = {
    "plain": Case(),
    "16 dimensions": Case(width=16),
    "1,024 dimensions": Case(width=1024),
    "k of 10": Case(k=10),
    "k of 100": Case(k=100),
    "1 concept": Case(concepts=1),
    "500 concepts": Case(concepts=500),
    "ten labels": Case(labelled=10),
    "81% labelled": Case(labelled=SHOTS * 81 // 100),
    "80% copies": Case(distinct=SHOTS // 5),
    "1,000 files": Case(files=1000),
}


def write(work: Path, case: Case) -> Path:
    folder, rng = work / "-".join(map(str, case._replace(k=0))), np.random.default_rng(0)
    if (folder / "truth.parquet").exists():
        return folder
    (folder / "features").mkdir(parents=True, exist_ok=True)
    images, classes = data.fashion()
    image = rng.permutation(np.arange(SHOTS) % case.distinct)
    pixels = images.reshape(SHOTS, -1)[image] / np.float32(255) - np.float32(0.3)
    if case.distinct < SHOTS:
        pixels[::2] += rng.standard_normal(pixels[::2].shape, np.float32) / 100
    points = np.maximum(pixels @ rng.standard_normal((784, case.width), np.float32), 0)
    for number, rows in enumerate(np.array_split(np.arange(SHOTS), case.files)):
        table = pa.table({"id": data.ids(rows), "v": data.vectors(points[rows])})
        pq.write_table(table, folder / "features" / f"{number:04}.parquet")
    # A concept is a set of classes, the single ones first.
    sets = np.array(sorted(range(1, 1023), key=int.bit_count)[: case.concepts])
    positive = (sets >> classes[image, None].astype(int) & 1).astype(bool)
    names = [f"c{number:03}" for number in range(case.concepts)]
    one_of_each = np.unique(classes[image], return_index=True)[1]
    order = np.r_[one_of_each, np.delete(np.arange(SHOTS), one_of_each)]
    for name, rows in ("labels", order[: case.labelled]), ("truth", order[-5000:]):
        table = data.label_table(data.ids(rows), names, positive[rows])
        pq.write_table(table, folder / f"{name}.parquet")
    return folder


def main(work: Path, names: list[str]) -> None:
    warm_up(work)
    lines = []
    for name in names or CASES:
        case = CASES[name]
        job = write(work, case)
        runs = [ours(job, method, f"graph.k={case.k}") for method in ("auto", "klnp")]
        runs.append(script(job, "approximate", case.k))
        cells = (f"{run.seconds:.1f} s, {score:.3f}" for run, score in runs)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
