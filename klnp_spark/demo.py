"""The demo's input: scikit-learn's 1,797 handwritten digits, with most of their labels hidden.

The images are from the UCI "Optical Recognition of Handwritten Digits" set, by Alpaydin and Kaynak.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits

from klnp_spark.store.messages import to_arrow

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
LABELS_PER_DIGIT = 5


def write_demo_input(folder: Path) -> tuple[Path, Path, Path]:
    """Write the features, the few labels and the whole truth. An id ends in the digit it shows."""
    pixels, digit = load_digits(return_X_y=True)
    ids = pa.array([f"{row:04}-is-{shown}" for row, shown in enumerate(digit)])
    rng = np.random.default_rng(0)
    shown = [rng.choice(np.flatnonzero(digit == d), LABELS_PER_DIGIT, False) for d in range(10)]
    shot, concept = np.indices((len(digit), 10)).reshape(2, -1)
    label = (digit[shot] == concept).astype(np.int8)
    truth = pa.table(
        {"id": ids.take(shot), "concept": pa.array(NAMES).take(concept), "label": label}
    )
    paths = folder / "features.parquet", folder / "labels.parquet", folder / "truth.parquet"
    pq.write_table(pa.table({"id": ids, "pixels": to_arrow(pixels.astype(np.float32))}), paths[0])
    pq.write_table(truth.filter(np.isin(shot, shown)), paths[1])
    pq.write_table(truth, paths[2])
    return paths
