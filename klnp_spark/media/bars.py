"""Letterbox and pillarbox bars, told apart from the darkness of a night scene.

Bars are black, come in a centred pair, and end in a straight edge. A dark sky has no such edge.
"""

import numpy as np

from klnp_spark.core.jit import kernel

_BLACK = 24  # the brightest luma in a bar: above video black (16) and a codec's noise
_SAMPLES = 64  # about how many pixels are read along each line
_THICKEST = 0.36  # of the picture's size; upright 9:16 footage in a 16:9 frame has bars of 0.342

# Shares of a line's pixels that are lit.
_BLANK = 0.03
_LETTERED = 0.25  # at most, over a bar that carries subtitles or a logo
_PICTURE = 0.4


def crop_bars(picture: np.ndarray) -> np.ndarray:
    """The part of an (h, w, 3) uint8 picture that lies inside its bars. Nothing is copied."""
    picture = _crop_rows(picture)
    inner = _crop_rows(picture.swapaxes(0, 1)).swapaxes(0, 1)
    # Wide side bars hide the edges of top and bottom bars, so those get a second look.
    return picture if inner.shape == picture.shape else _crop_rows(inner)


def _crop_rows(picture: np.ndarray) -> np.ndarray:
    height, width = picture.shape[:2]
    lines = picture[:, :: max(1, width // _SAMPLES)]
    lines.flags.writeable = False  # one compiled signature for every caller
    top, bottom = _bars(lines, int(height * _THICKEST), 2 + height // 100)
    return picture[top : height - bottom]


@kernel
def _bars(lines: np.ndarray, reach: int, blur: int) -> tuple[int, int]:
    """The thickness of the top and bottom bars, whose edges may spread over `blur` lines."""
    top, top_fill = _bar(lines, reach, blur)
    bottom, bottom_fill = _bar(lines[::-1], reach, blur)
    if top and bottom:
        centred = abs(top - bottom) <= 2 * blur
        return (top, bottom) if centred and min(top_fill, bottom_fill) <= _BLANK else (0, 0)
    # Where a dark sky runs into one bar, the other bar tells how thick both are.
    depth = max(top, bottom)
    for line in range(max(1, depth - blur)):
        if max(_lit(lines[line]), _lit(lines[-1 - line])) > _BLANK:
            return 0, 0
    return depth, depth


@kernel
def _bar(lines: np.ndarray, reach: int, blur: int) -> tuple[int, float]:
    """How many lines come before the picture starts abruptly (or 0), and their lit share."""
    depth, fill = 0, 0.0
    while depth <= reach:
        lit = _lit(lines[depth])
        if lit >= _PICTURE:
            break
        depth, fill = depth + 1, fill + lit
    if not 0 < depth <= reach or fill > _LETTERED * depth:
        return 0, 0.0
    if _lit(lines[max(0, depth - blur - 1)]) > _BLANK:
        return 0, 0.0
    # Scaling leaves a line that is part bar, which would count as a strong edge.
    blended = lines[depth].sum() < 0.8 * lines[depth + 1].sum()
    return depth + int(blended), fill / depth


@kernel
def _lit(line: np.ndarray) -> float:
    """The share of a line's pixels that are brighter than a bar."""
    count = 0
    for x in range(len(line)):
        count += 0.299 * line[x, 0] + 0.587 * line[x, 1] + 0.114 * line[x, 2] > _BLACK
    return count / len(line)
