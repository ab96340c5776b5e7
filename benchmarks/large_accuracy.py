"""`auto` on archives far larger than its pilot, beside the published methods and a linear model.

python benchmarks/large_accuracy.py WORK_FOLDER MEDIAMILL_FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import data
import numpy as np
import rivals
from accuracy import PUBLISHED, concepts_of, rank, write_input
from measure import verdict
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale

SHARES = 0.01, 0.1, 0.5


def sets(mediamill: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng, classes = np.random.default_rng(7), data.fashion()[1][:, None] == np.arange(10)
    yield "Fashion-MNIST", data.features(70_000, 64), classes
    copies = [chunk[:3000] for chunk in data.chunks(49 * 70_000, 64)]
    yield "Shifted", np.concatenate(copies), np.tile(classes[:3000], (49, 1))
    points, truth = data.mediamill(mediamill)
    shot = rng.integers(0, len(points), 60_000)
    noise = 0.2 * rng.standard_normal((len(shot), points.shape[1]))
    yield "MediaMill, repeated", (scale(points)[shot] + noise).astype(np.float32), truth[shot]


def cell(folder: Path, points: np.ndarray, truth: np.ndarray, share: float) -> dict[str, float]:
    shown = np.random.default_rng(0).permutation(len(truth)) < share * len(truth)
    kept = np.flatnonzero(truth[shown].any(axis=0))
    archive = write_input(folder, {"v": points}, truth, {"all": (shown, kept)})
    scores = {
        m: rank(archive, m, concepts_of("all", kept)).to_numpy() for m in ("auto", *PUBLISHED)
    }
    linear = OneVsRestClassifier(LogisticRegression(max_iter=300))
    scores["logistic"] = linear.fit(points[shown], truth[shown][:, kept]).decision_function(points)
    return {name: rivals.mean_ap(s[~shown], truth[~shown][:, kept]) for name, s in scores.items()}


def main(work: Path, mediamill: Path) -> None:
    ratios = []
    for name, points, truth in sets(mediamill):
        for share in SHARES:
            found = cell(work / "large", points, truth, share)
            ours = found.pop("auto")
            ratios.append(ours / max(found.values()))
            others = ", ".join(f"{rival} {value:.3f}" for rival, value in found.items())
            print(f"{name}, {share:.0%}: auto {ours:.3f} ({ratios[-1] - 1:+.1%}), {others}")
    verdict("Worst share of the best rival's MAP", min(ratios), 0.98)
    verdict("Mean share", np.mean(ratios), 1.02)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
