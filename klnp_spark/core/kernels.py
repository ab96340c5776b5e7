"""The polynomial and sigmoid kernels, whose distances are not in the Euclidean order."""

from dataclasses import dataclass

import numpy as np

from klnp_spark.core.arrays import spans
from klnp_spark.core.space import Space
from klnp_spark.core.topk import Found, Nearest
from klnp_spark.errors import SettingsError

# With each, the mean of γ x·x unless γ is given. Where tanh bends, d² is negative along a row's own
# direction, and its "nearest" are then the rows of the most different length.
DOT_KERNELS = {"polynomial": 1.0, "sigmoid": 0.1}


@dataclass(frozen=True)
class DotKernel:
    """K = (γ x·y + coef0)^degree, or tanh(γ x·y + coef0), on the scaled features."""

    name: str
    gamma: float
    degree: int
    coef0: float
    space: Space

    @staticmethod
    def natural_gamma(name: str, space: Space) -> float:
        offset = 0.0 if space.standardised else float(space.mean @ space.mean)
        return DOT_KERNELS[name] / (offset + space.unit**-2)

    def place(self, points: np.ndarray) -> np.ndarray:
        """Unlike a distance, a dot product depends on the origin, so only scaling moves it."""
        if self.space.standardised:
            return self.space.embed(points) / self.space.unit
        return points.astype(np.float64)

    def of(self, dots: np.ndarray) -> np.ndarray:
        inner = self.gamma * dots + self.coef0
        if self.name == "sigmoid":
            return np.tanh(inner)
        if np.abs(inner).max(initial=0) > 10 ** (150 / self.degree):
            raise SettingsError("The polynomial kernel overflows. Lower graph.gamma or the degree.")
        return inner**self.degree

    def local_grams(self, points: np.ndarray, ridge: float) -> np.ndarray:
        """(n, k, k) from (n, 1 + k, d): a row and then its neighbours. The mean diagonal is 1."""
        placed = self.place(points)
        kernel = self.of(placed @ placed.swapaxes(1, 2))
        gram = kernel[:, :1, :1] - kernel[:, 1:, :1] - kernel[:, :1, 1:] + kernel[:, 1:, 1:]
        identity = np.eye(gram.shape[1])
        if self.name == "sigmoid" or self.coef0 < 0:
            # These are not positive definite, so G is first lifted by its lowest eigenvalue.
            gram -= np.minimum(np.linalg.eigvalsh(gram)[:, :1, None], 0) * identity
        size = np.einsum("npp->n", gram)[:, None, None] / len(identity)
        return gram / np.maximum(size, 1e-300) + ridge * identity


class KernelLists:
    """What `topk.Lists` is for Euclidean distance, for d² = K_ii − 2·K_ij + K_jj in float64."""

    def __init__(
        self, points: np.ndarray, keys: np.ndarray, radius: np.ndarray, kernel: DotKernel, k: int
    ) -> None:
        self.points, self._keys, self._radius, self._kernel = points, keys, radius, kernel
        self._nearest = Nearest(len(points), k)

    @property
    def bound(self) -> np.ndarray:
        return self._bound(slice(None))

    def compare(self, cell: slice, centre: np.ndarray, visitors: np.ndarray, mutual: bool) -> None:
        for part in spans(cell.stop - cell.start, 512):
            hosts = np.arange(cell.start + part.start, cell.start + part.stop, dtype=np.int32)
            for batch in spans(len(visitors), 512):
                distance = self._distances(visitors[batch], hosts)
                self._offer(visitors[batch], hosts, distance)
                if mutual:
                    self._offer(hosts, visitors[batch], distance.T)

    def found(self) -> Found:
        row, place = np.nonzero(self._nearest.key >= 0)
        key, distance = self._nearest.key[row, place], self._nearest.distance[row, place]
        return Found(row.astype(np.int32), key, distance)

    def _bound(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.minimum(self._radius[rows], self._nearest.distance[rows, -1])

    def _distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        kernel = self._kernel
        x, y = kernel.place(self.points[first]), kernel.place(self.points[second])
        own_x, own_y = (kernel.of(np.einsum("ij,ij->i", z, z)) for z in (x, y))
        return own_x[:, None] + own_y - 2 * kernel.of(x @ y.T)

    def _offer(self, rows: np.ndarray, others: np.ndarray, distance: np.ndarray) -> None:
        row, other = np.nonzero(distance <= self._bound(rows)[:, None])
        key = self._keys[others[other]]
        new = key != self._keys[rows[row]]
        self._nearest.offer(Found(rows[row[new]], key[new], distance[row[new], other[new]]))
