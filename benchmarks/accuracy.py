"""`auto` beside the published methods and other tools, on five sets at three shares of labels.

python benchmarks/accuracy.py WORK_FOLDER MEDIAMILL_FOLDER EMOTIONS.arff YEAST.txt [SET...]

Results are kept in the work folder, and only missing ones are measured.
"""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import data
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import rivals
from measure import verdict
from scipy.io import arff
from sklearn.datasets import load_digits, load_svmlight_file
from sklearn.preprocessing import MultiLabelBinarizer, scale

from klnp_spark import Archive

SHARES, SPLITS = (0.03, 0.1, 0.81), 5
PUBLISHED = "klnp", "lnp", "grf", "consistency"
Split = tuple[np.ndarray, np.ndarray]  # the labelled shots, and the concepts with a positive there


def load(name: str, mediamill: Path, emotions: Path, yeast: Path) -> tuple[np.ndarray, np.ndarray]:
    if name == "MediaMill":
        points, truth = data.mediamill(mediamill)
        return scale(points), truth
    if name == "emotions":
        table = np.array([[float(cell) for cell in row] for row in arff.loadarff(emotions)[0]])
        return scale(table[:, :-6]), table[:, -6:] > 0
    if name == "yeast":
        points, labels = load_svmlight_file(yeast, multilabel=True)
        return points.toarray(), MultiLabelBinarizer().fit_transform(labels) > 0
    if name == "digits":
        points, classes = load_digits(return_X_y=True)
    else:
        points, classes = data.features(5000, 100).astype(float), data.fashion()[1][:5000]
    return points, classes[:, None] == np.arange(10)


def splits_of(truth: np.ndarray) -> dict[str, Split]:
    splits = {}
    for share in SHARES:
        for seed in range(SPLITS):
            shown = np.random.default_rng(seed).permutation(len(truth)) < share * len(truth)
            splits[f"{share} {seed}"] = shown, np.flatnonzero(truth[shown].any(axis=0))
    return splits


def write_input(folder: Path, views: dict, truth: np.ndarray, splits: dict[str, Split]) -> Archive:
    """One archive holds every split, each as concepts of its own."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    ids = data.ids(np.arange(len(truth)))
    columns = {name: data.vectors(points) for name, points in views.items()}
    pq.write_table(pa.table({"id": ids} | columns), folder / "features.parquet")
    tables = [
        data.label_table(ids.filter(shown), concepts_of(name, kept), truth[shown][:, kept])
        for name, (shown, kept) in splits.items()
    ]
    pq.write_table(pa.concat_tables(tables), folder / "labels.parquet")
    return Archive(folder / "archive")


def concepts_of(split: str, kept: np.ndarray) -> list[str]:
    return [f"{split} {column:02}" for column in kept]


def rank(archive: Archive, method: str, concepts: list[str]) -> pd.DataFrame:
    files = (Path(archive.path).with_name(f"{name}.parquet") for name in ("features", "labels"))
    archive.annotate(*files, method=method, concepts=concepts)
    return archive.table("scores").to_pandas().pivot(index="id", columns="concept")["score"]


def measure_set(work: Path, name: str, points: np.ndarray, truth: np.ndarray) -> pd.DataFrame:
    splits = splits_of(truth)
    archive = write_input(work / name, {"v": points}, truth, splits)

    def judge(split: str, scores: np.ndarray) -> float:
        shown, kept = splits[split]
        return rivals.mean_ap(scores[~shown], truth[~shown][:, kept])

    def ours(method: str, among: list[str]) -> list[tuple[str, str, float]]:
        concepts = {split: concepts_of(split, splits[split][1]) for split in among}
        scores = rank(archive, method, [name for part in concepts.values() for name in part])
        return [(s, method, judge(s, scores[concepts[s]].to_numpy())) for s in among]

    def theirs(split: str) -> list[tuple[str, str, float]]:
        given = points, truth[:, splits[split][1]], splits[split][0]
        found = rivals.supervised(*given) | rivals.semi_supervised(*given)
        return [(split, rival, judge(split, scores)) for rival, scores in found.items()]

    def kept(part: str, run: Callable, *arguments: object) -> list:
        if not (file := work / f"{name} {part}.json").exists():
            file.write_text(json.dumps(run(*arguments)))
        return json.loads(file.read_text())

    # `auto` pools its choices over the concepts, so it must see one split at a time.
    rows = [row for split in splits for row in kept(f"auto {split}", ours, "auto", [split])]
    rows += [row for method in PUBLISHED for row in kept(method, ours, method, list(splits))]
    rows += [row for split in splits for row in kept(f"rivals {split}", theirs, split)]
    table = pd.DataFrame(rows, columns=["split", "method", "map"])
    table = table.assign(set=name, share=table["split"].str.split().str[0])
    return table.pivot_table("map", ["set", "share"], "method", sort=False)


def main(work: Path, *arguments: str) -> None:
    names = arguments[3:] or ("MediaMill", "Fashion-MNIST", "digits", "emotions", "yeast")
    files = list(map(Path, arguments[:3]))
    table = pd.concat([measure_set(work, name, *load(name, *files)) for name in names])
    ratio = table["auto"] / table.drop(columns="auto").max(axis=1)
    print(table.assign(gain=100 * (ratio - 1)).round(3).to_string())
    verdict("Worst share of the best rival's MAP", ratio.min(), 0.98)
    verdict("Mean share", ratio.mean(), 1.02)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
