"""Choosing how many cells a row probes, from the true neighbours of a sample of rows."""

import numpy as np

from klnp_spark.core.cells import NEARBY, Cells

_HEADROOM = 0.7  # aim to miss this share of what the target allows, so that one pass is enough
# A pair is also found when the other row does the probing, which about halves the probes needed.
_BOTH_WAYS = 0.55


def first_probes(
    cells: Cells, points: np.ndarray, cell: np.ndarray, true_cells: np.ndarray, target: float
) -> int:
    """The probes likely to reach `target`, given the (n, k) cells of the sample's neighbours."""
    order = np.column_stack([cell, cells.probes(points, cell, NEARBY)])
    probed = order[:, None, :] == true_cells[:, :, None]
    rank = np.where(probed.any(axis=2), probed.argmax(axis=2), len(cells))
    one_way = np.quantile(rank, 1 - _HEADROOM * (1 - target), method="higher")
    return max(2, int(np.ceil(_BOTH_WAYS * one_way)))


def measure_recall(found: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The share of (n, k) true neighbours that were found, and its standard error."""
    share = (truth[:, :, None] == found[:, None, :]).any(axis=2).mean(axis=1)
    return float(share.mean()), float(share.std() / np.sqrt(len(share)))


def wider(probes: int, recall: float, target: float) -> int:
    """The next width to try. Misses fall roughly in inverse proportion to the probes."""
    shortfall = (1 - recall) / max(_HEADROOM * (1 - target), 1e-9)
    return int(np.ceil(probes * np.clip(shortfall, 1.3, 4)))
