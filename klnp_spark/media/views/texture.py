"""KLNP's edge layout and Co-SVM's wavelet texture, both of the picture's lightness."""

import numpy as np

from klnp_spark.core.jit import kernel
from klnp_spark.media.views.canvas import CELL, GRID, SIDE, Canvas, stress_mean

_STEEP = np.float32(np.tan(np.radians(67.5)))  # within 22.5° of an axis is along it
_WAVELET_LEVELS = 3
# Pixels left out all round, where a scan's border or a tape's blanking makes strong false edges.
_MARGIN = 4


def edge_layout(canvas: Canvas) -> np.ndarray:
    """(row, column, horizontal vertical diagonal) the root of the edges' mean strength."""
    edges = np.sqrt(_cell_edges(canvas.lab[0]))
    # A cell's three strengths rise and fall together with contrast, which would swamp direction.
    # What all cells share holds up when the subject moves.
    return stress_mean(stress_mean(edges, axis=2, gain=0.5), axis=(0, 1), gain=1.7)


def wavelet_texture(canvas: Canvas) -> np.ndarray:
    """(band, mean spread) of the sizes of Haar coefficients, from fine to coarse.

    Each level has a horizontal, a vertical and a diagonal band. The last band is what remains.
    """
    smooth, bands = canvas.lab[0, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN], []
    for _ in range(_WAVELET_LEVELS):
        low, high = smooth[:, ::2] + smooth[:, 1::2], smooth[:, ::2] - smooth[:, 1::2]
        bands += [low[::2] - low[1::2], high[::2] + high[1::2], high[::2] - high[1::2]]
        smooth = (low[::2] + low[1::2]) / 4
    moments = np.array([_size_moments(band) for band in (*(band / 4 for band in bands), smooth)])
    # In logarithms contrast adds the same to every band, so it is easily played down.
    detail = stress_mean(np.log1p(10 * moments[:-1]), axis=(0, 1), gain=0.3)
    return np.vstack([detail, 0.3 * np.sqrt(moments[-1])])


@kernel
def _size_moments(band: np.ndarray) -> tuple[float, float]:
    first = second = 0.0
    for coefficient in band.flat:
        first, second = first + abs(coefficient), second + np.float64(coefficient) ** 2
    mean = first / band.size
    return mean, np.sqrt(max(second / band.size - mean**2, 0.0))


@kernel
def _cell_edges(lightness: np.ndarray) -> np.ndarray:
    """Each pixel's gradient goes to one of three directions."""
    zero = np.float32(0)
    columns = np.zeros((GRID, 3, SIDE), np.float32)  # summed down each row of cells
    for y in range(_MARGIN, SIDE - _MARGIN):
        sums = columns[y // CELL]
        for x in range(_MARGIN, SIDE - _MARGIN):
            across = abs(lightness[y, x + 1] - lightness[y, x - 1])
            down = abs(lightness[y + 1, x] - lightness[y - 1, x])
            strength = np.sqrt(across * across + down * down)
            horizontal, vertical = down > _STEEP * across, across > _STEEP * down
            sums[0, x] += strength if horizontal else zero
            sums[1, x] += strength if vertical else zero
            sums[2, x] += zero if horizontal or vertical else strength
    edges = np.zeros((GRID, GRID, 3))
    for row, direction, x in np.ndindex(columns.shape):
        edges[row, x // CELL, direction] += columns[row, direction, x] / CELL**2
    return edges
