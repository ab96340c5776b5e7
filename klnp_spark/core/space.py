"""How a view's raw vectors are scaled before distances are taken."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A column this many times wider than the median one is taken to be in other units.
MIXED_UNITS = 100.0


@dataclass(frozen=True)
class Space:
    """A point x sits at (x − mean)·scale.

    `scale` includes `unit`, a power of two that brings distances near 1, so that float32 neither
    overflows nor underflows and equal distances stay equal.
    """

    mean: np.ndarray
    scale: np.ndarray
    unit: float
    standardised: bool

    @classmethod
    def plain(cls, width: int) -> Space:
        """For points that are already in place."""
        return cls(np.zeros(width), np.ones(width), 1.0, False)

    def embed(self, points: np.ndarray) -> np.ndarray:
        placed = points - self.mean
        placed *= self.scale
        return placed


def moments(points: np.ndarray) -> dict[str, np.ndarray]:
    """One row of per-column statistics of (n, d) points."""
    return {
        "count": np.array([len(points)]),
        "mean": points.mean(axis=0, dtype=np.float64)[None],
        "variance": points.var(axis=0, dtype=np.float64)[None],
        "low": points.min(axis=0).astype(np.float64)[None],
        "high": points.max(axis=0).astype(np.float64)[None],
    }


def pool(parts: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The one row of statistics for all the points that `parts` describe."""
    count, mean, variance, low, high = (
        np.concatenate([part[name] for part in parts])
        for name in ("count", "mean", "variance", "low", "high")
    )
    centre = np.average(mean, axis=0, weights=count)
    return {
        "count": count.sum(keepdims=True),
        "mean": centre[None],
        "variance": np.average(variance + (mean - centre) ** 2, axis=0, weights=count)[None],
        "low": low.min(axis=0, keepdims=True),
        "high": high.max(axis=0, keepdims=True),
    }


def fit_space(pooled: dict[str, np.ndarray], scaling: str) -> Space:
    """The space for `features.scale` = auto, none or standard. Constant columns are left out."""
    varies = pooled["high"][0] > pooled["low"][0]
    spread = np.sqrt(pooled["variance"][0])
    varies &= spread > 0
    if not varies.any():
        return Space(pooled["mean"][0], np.zeros_like(spread), 1.0, scaling == "standard")
    mixed = spread[varies].max() > MIXED_UNITS * np.median(spread[varies])
    standardised = scaling == "standard" or (scaling == "auto" and bool(mixed))
    scale = varies.astype(np.float64)
    if standardised:
        # Rounding hides the order in which blocks were summed, so any blocking gives one scale.
        fraction, exponent = np.frexp(1 / spread[varies])
        scale[varies] = np.ldexp(np.round(fraction * 2.0**32), exponent - 32)
    unit = 2.0 ** -np.round(np.log2(np.linalg.norm(spread * scale)) + 0.123)
    return Space(pooled["mean"][0], scale * unit, float(unit), standardised)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(m, n) squared distances by one matrix product, for rough work such as choosing cells."""
    distances = first @ (-2 * second).T
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    distances += np.einsum("ij,ij->i", second, second)
    return distances
