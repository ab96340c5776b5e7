"""Benchmark inputs, made from Fashion-MNIST (Zalando, MIT) and MediaMill (Snoek et al., 2006)."""

import gzip
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.io import arff

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
CONCEPTS = [f"c{number:02}" for number in range(39)]
SHIFTS = sorted(
    ((down, right) for down in range(-4, 5) for right in range(-4, 5)),
    key=lambda shift: shift[0] ** 2 + shift[1] ** 2,
)


@cache
def fashion() -> tuple[np.ndarray, np.ndarray]:
    """The 70,000 images, (n, 28, 28) bytes, and their classes."""

    def read(kind: str, header: int) -> np.ndarray:
        parts = [(FASHION / f"{part}-{kind}-ubyte.gz").read_bytes() for part in ("train", "t10k")]
        return np.concatenate([np.frombuffer(gzip.decompress(p)[header:], np.uint8) for p in parts])

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)


@cache
def _axes() -> np.ndarray:
    pixels = fashion()[0].reshape(-1, 784) / 255
    return np.linalg.eigh(np.cov(pixels.T))[1][:, ::-1].astype(np.float32)


def chunks(shots: int, width: int) -> Iterator[np.ndarray]:
    """Leading principal components of the images, and of shifted copies past 70,000."""
    images = fashion()[0]
    for start, shift in zip(range(0, shots, len(images)), SHIFTS, strict=False):
        moved = np.roll(images[: shots - start], shift, axis=(1, 2)).reshape(-1, 784)
        yield (moved / np.float32(255)) @ _axes()[:, :width]


def features(shots: int, width: int) -> np.ndarray:
    return np.concatenate(list(chunks(shots, width)))


def truth(rows: np.ndarray) -> np.ndarray:
    """39 concepts for the given rows: the ten classes, and 29 unions of two classes."""
    member = np.eye(10, dtype=bool)
    first, second = np.triu_indices(10, 1)
    member = np.hstack([member, (member[:, first] | member[:, second])[:, :29]])
    return member[fashion()[1][rows % 70_000]]


def ids(rows: np.ndarray) -> pa.Array:
    return pa.array([f"s{row:08}" for row in rows])


def label_table(names: pa.Array, concepts: list[str], positive: np.ndarray) -> pa.Table:
    shot, concept = np.indices(positive.shape).reshape(2, -1)
    label = positive.ravel().astype(np.int8)
    return pa.table(
        {"id": names.take(shot), "concept": pa.array(concepts).take(concept), "label": label}
    )


def vectors(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, matrix.ravel())


def job(
    folder: Path, shots: int, widths: tuple[int, ...], labelled: int, concepts: int = 39
) -> Path:
    """Write features, labels and truth (at most 20,000 other shots) once, and say where."""
    folder = folder / f"{shots}-{'-'.join(map(str, widths))}-{labelled}"
    if (folder / "truth.parquet").exists():
        return folder
    (folder / "features").mkdir(parents=True, exist_ok=True)
    start = 0
    for chunk in chunks(shots, max(widths)):
        table = {"id": ids(np.arange(start, start + len(chunk)))}
        table |= {f"v{width}": vectors(chunk[:, :width]) for width in widths}
        path = folder / "features" / f"{start:08}.parquet"
        pq.write_table(pa.table(table), path, row_group_size=16_384, use_dictionary=False)
        start += len(chunk)
    order = np.random.default_rng(0).permutation(shots)
    for name, rows in ("labels", order[:labelled]), ("truth", order[labelled:][:20_000]):
        table = label_table(ids(rows), CONCEPTS[:concepts], truth(rows)[:, :concepts])
        pq.write_table(table, folder / f"{name}.parquet")
    return folder


def mediamill(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of the ARFF files in `folder`, and their 39 most frequent concepts."""
    rows = [row for path in sorted(folder.glob("*.arff")) for row in arff.loadarff(path)[0]]
    table = np.array([[float(cell) for cell in row] for row in rows])
    points, first = np.unique(table[:, :120], axis=0, return_index=True)
    positive = table[first, 120:] > 0
    return points, positive[:, np.argsort(-positive.sum(axis=0), kind="stable")[:39]]
