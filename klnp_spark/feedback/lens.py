"""How a strategy sees shots: each view mapped to a space where the mean squared norm is near 1."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from klnp_spark.core.arrays import spans
from klnp_spark.core.space import squared_distances
from klnp_spark.learn.metrics import Metric, metrics_of
from klnp_spark.store.messages import Rows

MOST_EXAMPLES = 600  # labels that a strategy learns from
_REMEMBERED = MOST_EXAMPLES + 100
_SAME = 0.02  # of a typical distance: closer than this, two shots say nothing of the data's scale

Placed = list[np.ndarray]  # (shots, dimensions) for each view


@dataclass(frozen=True)
class Lens:
    metrics: list[Metric]
    refined: bool

    @classmethod
    def fit(cls, sample: Rows, scalings: Mapping[str, str], refined: bool) -> Lens:
        """The published strategies take views as the archive scales them; ours `refined`."""
        metrics = []
        for view, scaling in scalings.items():
            candidates = metrics_of(view, sample[view], scaling)
            plain = next(candidates)
            metrics.append(next(candidates, plain) if refined else plain)
        return cls(metrics, refined)

    @property
    def views(self) -> list[str]:
        return [metric.view for metric in self.metrics]

    def place(self, points: Rows) -> Placed:
        placed = [np.empty(points[view].shape, np.float32) for view in self.views]
        for metric, part in zip(self.metrics, placed, strict=True):
            for rows in spans(len(part), 2**17 // part.shape[1]):  # which stay in the cache
                part[rows] = metric.embed(points[metric.view][rows])
        for part in placed if self.refined else ():
            # Halfway to a sphere, or bland shots near the mean would be everyone's neighbours.
            part /= (np.einsum("ij,ij->i", part, part)[:, None] + 1e-12) ** 0.25
        return placed


class Examples(NamedTuple):
    """What a strategy learns from. An example need not be in the pool, nor in the archive."""

    keys: list[object]  # a shot's id, or something that stands for a picture
    placed: Placed
    positive: np.ndarray
    row: np.ndarray  # in the pool, or −1


class Field:
    """A pool of shots through a lens. It remembers their distances from recent examples."""

    def __init__(self, lens: Lens, points: Rows) -> None:
        self.lens, self.placed = lens, lens.place(points)
        self.size = len(self.placed[0])
        self._known: OrderedDict[object, np.ndarray] = OrderedDict()

    def distances(self, keys: Sequence[object], placed: Placed) -> list[np.ndarray]:
        """A (views, pool) array for each of these examples."""
        if new := [at for at, key in enumerate(keys) if key not in self._known]:
            found = distances([part[new] for part in placed], self.placed)
            self._known.update((keys[at], found[:, i].copy()) for i, at in enumerate(new))
        for key in keys:
            self._known.move_to_end(key)
        while len(self._known) > max(_REMEMBERED, len(keys)):
            self._known.popitem(last=False)
        return [self._known[key] for key in keys]

    def joined(self, rows: np.ndarray) -> np.ndarray:
        """Some rows with their views side by side, in float64, which can tell copies apart."""
        return np.hstack([part[rows] for part in self.placed], dtype=np.float64)

    @cached_property
    def gap(self) -> float:
        """The usual distance to the nearest other shot, in a sample too thin for many copies."""
        points = self.joined(scattered(self.size, 256))
        apart = np.sqrt(np.abs(squared_distances(points, points)))
        if not (distinct := apart[apart > 1e-6]).size:
            return 1.0
        apart[apart <= max(_SAME * np.quantile(distinct, 0.75), 1e-6)] = distinct.max()
        return float(np.median(apart.min(axis=1)))


def distances(first: Placed, second: Placed) -> np.ndarray:
    """(views, first, second)."""
    found = np.empty((len(first), len(first[0]), len(second[0])), np.float32)
    for out, one, other in zip(found, first, second, strict=True):
        np.sqrt(np.abs(squared_distances(one, other), out=out), out=out)
    return found


def scattered(total: int, most: int) -> np.ndarray:
    """Up to `most` of range(total), ascending, and the same each time."""
    return np.sort(np.random.default_rng(0).choice(total, min(most, total), replace=False))
