"""KLNP's colour correlogram: how each of 36 HSV colours clings to itself at four distances."""

from functools import cache

import numpy as np

from klnp_spark.core.jit import kernel
from klnp_spark.media.views.canvas import SIDE, Canvas, stress_mean

_COLOURS = 36
_DISTANCES = (1, 3, 9, 27)

# Black, 7 greys, and 7 hues that are each pale or vivid and dark or light. The bounds are low
# because most of what a camera sees is dull.
_BLACK, _GREY = 0.12, 0.1  # the value and the saturation below which hue means nothing
_VIVID, _LIGHT = 0.35, 0.45
_HUE_ENDS = (20, 40, 60, 90, 170, 215, 300)  # in degrees; red wraps round
_GREYS = 7


def correlogram(canvas: Canvas) -> np.ndarray:
    """(distance, colour)."""
    pixels, pairs = _shares(canvas.rgb, _palette())
    # The textbook's pairs / pixels lets a speck count as much as the sky, and is mostly noise for
    # rare colours. These powers give a solid patch the fourth root of its area.
    clinging = pairs**0.75 / np.sqrt(np.maximum(pixels, 1 / SIDE**2))
    # How a colour falls off with distance is its texture; the mean only says how much there is.
    return stress_mean(clinging, axis=0, gain=1 / 3)


@cache
def _palette() -> np.ndarray:
    """(64, 64, 64) the colour of each RGB triple, by its top 6 bits."""
    levels = (np.arange(64) * 4 + 1.5) / 255
    r, g, b = np.meshgrid(levels, levels, levels, indexing="ij", sparse=True)
    value = np.maximum(np.maximum(r, g), b)
    chroma = np.maximum(value - np.minimum(np.minimum(r, g), b), 1e-9)
    sixths = np.select([value == r, value == g], [g - b, b - r + 2 * chroma], r - g + 4 * chroma)
    # Rounding settles the hues that lie exactly on a bound.
    hue = np.searchsorted(_HUE_ENDS, (60 * sixths / chroma).round(6) % 360) % len(_HUE_ENDS)
    saturation = chroma / value
    grey = 1 + ((value - _BLACK) / (1 - _BLACK) * _GREYS).astype(int)
    coloured = 1 + _GREYS + 4 * hue + 2 * (saturation > _VIVID) + (value > _LIGHT)
    return np.select([value < _BLACK, saturation < _GREY], [0, grey], coloured).astype(np.uint8)


@kernel
def _shares(rgb: np.ndarray, palette: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each colour's (36,) share of the pixels, and (4, 36) of the pairs across or down."""
    colour = np.empty((SIDE, SIDE), np.uint8)
    pixels = np.zeros(_COLOURS, np.int64)
    for y in range(SIDE):
        for x in range(SIDE):
            colour[y, x] = palette[rgb[y, x, 0] >> 2, rgb[y, x, 1] >> 2, rgb[y, x, 2] >> 2]
            pixels[colour[y, x]] += 1

    # Matches are found apart from being counted, because only the finding vectorises.
    matches = np.zeros((len(_DISTANCES), SIDE, SIDE), np.uint8)
    for k, distance in enumerate(_DISTANCES):
        for y in range(SIDE):
            line, found, right = colour[y], matches[k, y], colour[y, distance:]
            for x in range(len(right)):
                found[x] = line[x] == right[x]
            if y + distance < SIDE:
                below = colour[y + distance]
                for x in range(len(below)):
                    found[x] += line[x] == below[x]
    counts = np.zeros((len(_DISTANCES), _COLOURS), np.int64)
    for y in range(SIDE):
        for x in range(SIDE):
            own = colour[y, x]
            for k in range(len(_DISTANCES)):
                counts[k, own] += matches[k, y, x]

    pairs = np.empty(counts.shape)
    for k, own in np.ndindex(counts.shape):
        pairs[k, own] = counts[k, own] / (2 * SIDE * (SIDE - _DISTANCES[k]))
    return pixels / SIDE**2, pairs
