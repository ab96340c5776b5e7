"""Ways to scale a view for the prior. Which one suits the concepts is for the labels to say."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

Points = dict[str, np.ndarray]  # raw (shots, d) vectors by view

_POWERS = {"none": 0.0, "half": 0.5, "standard": 1.0}  # of a column's spread, which divides it
_AXES = 64  # the leading principal axes, which whitening shrinks
_EVEN = 1.3  # with spreads this close, all powers are much the same


@dataclass(frozen=True, eq=False)
class Metric:
    """A linear map of one view, after which the mean squared norm is 1."""

    view: str
    name: str
    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # (d, r)
    shrink: np.ndarray  # (r,) the share of each axis that is taken away

    def embed(self, points: np.ndarray) -> np.ndarray:
        placed = np.subtract(points, self.mean, dtype=np.result_type(points, np.float32))
        placed *= self.scale.astype(placed.dtype)
        placed = placed.astype(np.float32, copy=False)
        if len(self.shrink):
            placed -= (placed @ self.axes * self.shrink) @ self.axes.T
        return placed

    def sized(self, factor: float) -> Metric:
        return replace(self, scale=self.scale * factor)


Placement = tuple[Metric, ...]  # one view, or several side by side


def place(placement: Placement, points: Points, rows: np.ndarray | slice) -> np.ndarray:
    return np.hstack([metric.embed(points[metric.view][rows]) for metric in placement])


def metrics_of(view: str, points: np.ndarray, scaling: str) -> Iterator[Metric]:
    """The candidates that `features.scale` allows, each also partly whitened."""
    mean, spread = points.mean(axis=0, dtype=np.float64), points.std(axis=0, dtype=np.float64)
    varies = points.max(axis=0) > points.min(axis=0)
    names = list(_POWERS) if scaling == "auto" else [scaling]
    if not varies.any() or spread.max() < _EVEN * spread[varies].min():
        names = names[:1]
    for name in names:
        scale = varies / np.where(varies, spread, 1) ** _POWERS[name]
        scale /= np.linalg.norm(scale * spread) or 1
        none = np.empty((len(mean), 0), np.float32)
        yield (plain := Metric(view, name, mean, scale, none, none[0]))
        if varies.sum() > 2:
            yield _whitened(plain, points)


def _whitened(plain: Metric, points: np.ndarray) -> Metric:
    """Halfway to white, for the axes that have more than their share of the variance."""
    placed = plain.embed(points[:: -(-len(points) // 2048)])
    axes = np.random.default_rng(0).standard_normal((placed.shape[1], _AXES), np.float32)
    for _ in range(3):
        axes = np.linalg.qr(placed.T @ (placed @ axes))[0]
    along = placed @ axes
    variance, turn = np.linalg.eigh(along.T @ along / len(along))
    kept = (1 + np.maximum(variance, 0) * np.count_nonzero(plain.scale)) ** -0.25
    kept /= kept.max()
    white = replace(plain, name=f"{plain.name}, whitened", axes=axes @ turn)
    size = np.sqrt(max(np.vdot(placed, placed) / len(placed) - variance @ (1 - kept**2), 0))
    return replace(white, shrink=(1 - kept).astype(np.float32)).sized(1 / (size or 1))
