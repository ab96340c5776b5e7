"""The one small square picture from which all of the papers' views are taken."""

from functools import cached_property

import numpy as np
from PIL import Image

from klnp_spark.core.jit import kernel
from klnp_spark.media.bars import crop_bars

# A fixed size makes features blind to resolution and pixel shape. 120 divides into the grid's
# cells, and halves three times for the wavelet.
SIDE = 120
GRID = 5
CELL = SIDE // GRID

_levels = np.arange(256) / 255
_LINEAR = np.where(_levels <= 0.04045, _levels / 12.92, ((_levels + 0.055) / 1.055) ** 2.4)
# Linear sRGB to XYZ, each row divided by the white point's.
_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
_TO_XYZ /= _TO_XYZ.sum(axis=1, keepdims=True)
# CIE's cube root as a table, since 43,200 real ones would cost more than all the rest.
_STEPS = 2**15
_ratios = np.arange(_STEPS + 1) / _STEPS
_ROOT = np.where(_ratios > (6 / 29) ** 3, np.cbrt(_ratios), _ratios * 841 / 108 + 4 / 29)
_TABLES = tuple(table.astype(np.float32) for table in (_LINEAR, _TO_XYZ * _STEPS, _ROOT))


class Canvas:
    """`rgb` is (SIDE, SIDE, 3) uint8, and `lab` is (3, SIDE, SIDE) float32 CIE L*a*b*."""

    def __init__(self, picture: np.ndarray) -> None:
        image = Image.fromarray(crop_bars(picture))
        self.rgb = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=2))

    @cached_property
    def lab(self) -> np.ndarray:
        return _to_lab(self.rgb, *_TABLES)


def stress_mean(values: np.ndarray, axis: int | tuple[int, ...], gain: float) -> np.ndarray:
    """Multiply the mean along an axis by `gain`, and keep the departures from it.

    Nothing is lost: this only sets how much the mean counts in a distance.
    """
    return values + (gain - 1) * values.mean(axis=axis, keepdims=True)


@kernel
def _to_lab(
    rgb: np.ndarray, linear: np.ndarray, to_xyz: np.ndarray, root: np.ndarray
) -> np.ndarray:
    lab = np.empty((3, SIDE, SIDE), np.float32)
    for y in range(SIDE):
        for x in range(SIDE):
            r, g, b = linear[rgb[y, x, 0]], linear[rgb[y, x, 1]], linear[rgb[y, x, 2]]
            fx = root[np.uint32(to_xyz[0, 0] * r + to_xyz[0, 1] * g + to_xyz[0, 2] * b + 0.5)]
            fy = root[np.uint32(to_xyz[1, 0] * r + to_xyz[1, 1] * g + to_xyz[1, 2] * b + 0.5)]
            fz = root[np.uint32(to_xyz[2, 0] * r + to_xyz[2, 1] * g + to_xyz[2, 2] * b + 0.5)]
            lab[0, y, x] = 116 * fy - 16
            lab[1, y, x] = 500 * (fx - fy)
            lab[2, y, x] = 200 * (fy - fz)
    return lab
