"""Choosing how many cells a row probes, from the true neighbours of a sample of rows."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from klnp_spark.core.cells import NEARBY, Cells

_HEADROOM = 0.7  # a wider search aims to miss this share of what the target allows
_ERRORS = 1.5  # standard errors by which the sample must pass the target
_FAR = 6  # for each pair that may be missed, this many are also tried from their other end


class Pairs:
    """A sample's points and cells, and the (n, k) cells of its true neighbours.

    A pair is found if either end probes the other's cell. The `far` ones may need the neighbour to.
    """

    def __init__(
        self, cells: Cells, points: np.ndarray, cell: np.ndarray, true: np.ndarray, target: float
    ) -> None:
        self._cells, self._points, self._cell, self._true = cells, points, cell, true
        self._target = target
        enough = max(1 - _FAR * (1 - target), 0.5)
        self.far = ~self._near(_least(lambda probes: self._near(probes).mean() >= enough))

    def probes(self, far_points: np.ndarray) -> int:
        """The fewest probes that reach the target, given the vectors of the `far` neighbours."""
        home = self._cell[np.nonzero(self.far)[0], None]

        def enough(probes: int) -> bool:
            found = self._near(probes)
            back = self._cells.probes(far_points, self._true[self.far], probes)
            found[self.far] |= (back == home).any(axis=1)
            recall, error = _mean_and_error(found)
            return recall - _ERRORS * error >= self._target

        return _least(enough)

    def _near(self, probes: int) -> np.ndarray:
        probed = np.column_stack([self._cell, self._cells.probes(self._points, self._cell, probes)])
        return (probed[:, None, :] == self._true[:, :, None]).any(axis=2)


def _least(enough: Callable[[int], bool]) -> int:
    """The least number of probes that is enough, trying small ones first as they are cheap."""
    most = 4
    while most < NEARBY and not enough(most):
        most *= 2
    return bisect_left(range(most), True, most // 2 + 1 if most > 4 else 2, key=enough)


def _mean_and_error(found: np.ndarray) -> tuple[float, float]:
    share = found.mean(axis=1)
    return float(share.mean()), float(share.std() / np.sqrt(len(share)))


def measure_recall(found: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The share of (n, k) true neighbours that were found, and its standard error."""
    return _mean_and_error((truth[:, :, None] == found[:, None, :]).any(axis=2))


def wider(probes: int, recall: float, target: float) -> int:
    """The next width to try. Misses fall roughly in inverse proportion to the probes."""
    shortfall = (1 - recall) / max(_HEADROOM * (1 - target), 1e-9)
    return int(np.ceil(probes * np.clip(shortfall, 1.3, 4)))
