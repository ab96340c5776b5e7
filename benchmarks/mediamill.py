"""Accuracy on real TRECVID shots: the job against OSQP and a direct solve, and its MAP.

python benchmarks/mediamill.py FOLDER_OF_ARFF_FILES
"""

import json
import sys
import tempfile
from pathlib import Path

import data
import numpy as np
from measure import KLNP, measure, verdict

from klnp_spark import Archive

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import reference
from samples import graph_of, scores_of, write_features, write_labels

RUNS = {
    "one block": [],
    "many blocks": ["--set", "memory.block_mb=0.2"],
    "many blocks, local-cluster": [
        "--set",
        "memory.block_mb=0.2",
        "--master",
        "local-cluster[2,1,1024]",
    ],
}


def main(source: Path, work: Path) -> None:
    points, positive = data.mediamill(source)
    shown = np.random.default_rng(0).permutation(len(points)) < 0.81 * len(points)
    labels = np.where(shown[:, None], positive, -1)
    files = [
        *("--input", write_features(work / "features.parquet", v=points)),
        *("--labels", write_labels(work / "labels.parquet", labels)),
    ]
    truth = write_labels(work / "truth.parquet", positive.astype(int))
    weights = reference.weights((points - points.mean(0)) / points.std(0), 30)
    scores = reference.harmonic(weights, labels)
    for name, options in RUNS.items():
        archive = Archive(work / name)
        settings = "--method", "klnp", "--set", "features.scale=standard", "--json"
        report = json.loads(
            measure(*KLNP, "annotate", archive.path, *files, *settings, *options).output
        )
        print(f"{name}: {report['rounds']} rounds, MAP {archive.evaluate(truth).map:.4f}")
        verdict("  Weights, from OSQP's", np.abs(graph_of(archive) - weights).max(), 1e-4, True)
        verdict(
            "  Scores, from a direct solve", np.abs(scores_of(archive) - scores).max(), 1e-3, True
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
