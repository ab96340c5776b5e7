"""KLNP's colour moments and Co-SVM's colour histogram."""

import numpy as np

from klnp_spark.core.jit import kernel
from klnp_spark.media.views.canvas import CELL, GRID, SIDE, Canvas, stress_mean

_LEVELS = 5  # of red, of green and of blue in the histogram

# For L, a and b (rows): the weights of the mean, the spread and the skew.
_WEIGHTS = np.array([[0.01, 0.125, 0.05], [0.1, 0.28, 0.11], [0.1, 0.28, 0.11]])
# The same: where the square root's steep start is cut off, so that noise near 0 is not magnified.
_KNEES = np.array([[0.0, 1.0, 1.0], [4.0, 1.0, 1.0], [4.0, 1.0, 1.0]])


def colour_moments(canvas: Canvas) -> np.ndarray:
    """(row, column, L a b, mean spread skew) over a 5 × 5 grid."""
    moments = _cell_moments(canvas.lab)
    # Square roots keep a few vivid or busy cells from deciding the distance.
    tamed = np.sign(moments) * (np.sqrt(np.abs(moments) + _KNEES) - np.sqrt(_KNEES))
    tamed[:, :, 0, 0] = moments[:, :, 0, 0]  # lightness is already evenly spread
    # What a row of cells shares (sky, ground) says more than where along the row a thing stands.
    return stress_mean(tamed * _WEIGHTS, axis=1, gain=2)


def colour_histogram(canvas: Canvas) -> np.ndarray:
    """The cube roots of 5 × 5 × 5 RGB bins' shares, then the means and spreads of R, G and B."""
    shares, moments = _histogram(canvas.rgb)
    return np.concatenate([np.cbrt(shares).ravel(), moments.ravel() / 255])


@kernel
def _cell_moments(lab: np.ndarray) -> np.ndarray:
    """Skew is the third moment over the variance: in the channel's units, and smooth through 0."""
    moments = np.empty((GRID, GRID, 3, 3))
    for channel, row, column in np.ndindex(3, GRID, GRID):
        plane, top, left = lab[channel], row * CELL, column * CELL
        first = second = third = 0.0
        for y in range(top, top + CELL):
            line = plane[y, left : left + CELL]
            for x in range(CELL):
                value = np.float64(line[x])
                first += value
                second += value**2
                third += value**3
        mean, second, third = first / CELL**2, second / CELL**2, third / CELL**2
        variance = max(second - mean**2, 0.0)
        moments[row, column, channel, 0] = mean
        moments[row, column, channel, 1] = np.sqrt(variance)
        moments[row, column, channel, 2] = (third - 3 * mean * variance - mean**3) / (variance + 1)
    return moments


@kernel
def _histogram(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (5, 5, 5) shares of the bins, and the (2, 3) means and standard deviations."""
    counts = np.zeros((_LEVELS, _LEVELS, _LEVELS), np.int64)
    sums = np.zeros((2, 3), np.int64)
    for y in range(SIDE):
        for x in range(SIDE):
            r, g, b = rgb[y, x, 0], rgb[y, x, 1], rgb[y, x, 2]
            counts[r * _LEVELS >> 8, g * _LEVELS >> 8, b * _LEVELS >> 8] += 1
            for channel, value in enumerate((r, g, b)):
                sums[0, channel] += value
                sums[1, channel] += value * value
    moments = sums / SIDE**2
    for channel in range(3):
        moments[1, channel] = np.sqrt(max(moments[1, channel] - moments[0, channel] ** 2, 0.0))
    return counts / SIDE**2, moments
