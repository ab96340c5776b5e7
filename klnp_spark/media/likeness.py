"""How unlike two sketches are, once motion and light are allowed for.

Sketches are compared by their *detail* (luma less its local mean) in 3 by 4 blocks, each of
which may move by an eighth of the picture.
"""

import numpy as np

from klnp_spark.core.jit import bare_kernel, kernel
from klnp_spark.media.sketches import HEIGHT, WIDTH

_ACROSS, _DOWN = 16, 8  # a block's size
_REACH_X, _REACH_Y = 6, 4
_BLOCKS = HEIGHT * WIDTH // (_ACROSS * _DOWN)
_PATCH = 8
PATCHES = HEIGHT * WIDTH // _PATCH**2
DETAIL_SHAPE = (HEIGHT + 2 * _REACH_Y, WIDTH + 2 * _REACH_X)  # with a margin of zeros

NOISE = 0.5  # the power of detail, in grey levels squared, that grain and compression make
_EDGE = np.float32(4)  # stronger detail counts little more, so a caption cannot rule a block
_OTHER_COLOUR = 30.0  # in levels of Y, U and V together


@kernel
def find_detail(sketch: np.ndarray, detail: np.ndarray, power: np.ndarray) -> None:
    """Fill in the detail, softened, and its mean square in each patch before softening.

    Bars are left out, as their edges are the same in every shot.
    """
    top, left = _bars(sketch)
    low, width = HEIGHT - top - 1, WIDTH - 2 * left
    line, squares = np.empty(WIDTH + 4, np.float32), np.empty(WIDTH, np.float32)
    for y in range(HEIGHT):
        a, b, c = sketch[max(y - 2, top)], sketch[max(y - 1, top)], sketch[y]
        d, e, out = sketch[min(y + 1, low)], sketch[min(y + 2, low)], detail[y + _REACH_Y]
        for x in range(len(c)):
            line[x + 2] = a[x] + b[x] + c[x] + d[x] + e[x]
        line[left] = line[left + 1] = line[left + 2]
        line[left + width + 2] = line[left + width + 3] = line[left + width + 1]
        shown = width if top <= y <= low else 0
        for x in range(len(c)):
            around = line[x] + line[x + 1] + line[x + 2] + line[x + 3] + line[x + 4]
            value = (c[x] - around * np.float32(1 / 25)) * np.float32(0 <= x - left < shown)
            squares[x] = value * value + (squares[x] if y % _PATCH else np.float32(0))
            out[x + _REACH_X] = value * _EDGE / (abs(value) + _EDGE)
        if y % _PATCH == _PATCH - 1:
            for patch in range(WIDTH // _PATCH):
                total = 0.0
                for x in range(_PATCH):
                    total += squares[patch * _PATCH + x]
                power[y // _PATCH * (WIDTH // _PATCH) + patch] = total / _PATCH**2


@bare_kernel
def _bars(sketch: np.ndarray) -> tuple[int, int]:
    """How many rows, and how many columns, on each side are all or partly bar."""
    level, contrast = sketch[0, 0], 0.0
    for x in range(WIDTH):
        contrast = max(contrast, abs(sketch[HEIGHT // 2, x] - level))
    flat = 0.3 + contrast / 50  # in proportion, so that a fade or a flash moves no bar
    top, left = HEIGHT // 4, WIDTH // 3
    for y in range(HEIGHT // 2):
        x = 0
        while x < WIDTH // 2 and (x < left or y < top):
            under, beside = HEIGHT - 1 - y, WIDTH - 1 - x
            upper = max(abs(sketch[y, x] - level), abs(sketch[y, beside] - level))
            lower = max(abs(sketch[under, x] - level), abs(sketch[under, beside] - level))
            if max(upper, lower) > flat:
                top, left = min(top, y), min(left, x)
            x += 1
    return top + (top > 0), left + (left > 0)


@kernel
def unlikeness(sketches: np.ndarray, details: np.ndarray, i: int, j: int, least: float) -> float:
    """Near 0 for one scene, moved or relit, and about 0.6 for two: one less their correlation.

    A result under `least` is only an upper bound, for which no motion had to be searched.
    """
    own = np.empty((WIDTH // _ACROSS, DETAIL_SHAPE[0] * _ACROSS), np.float32)
    other = np.empty(DETAIL_SHAPE[0] * _ACROSS, np.float32)
    noise, size = _ACROSS * _DOWN * NOISE, _ACROSS * _DOWN
    total = weights = plain = 0.0
    weight, power, best = np.empty(_BLOCKS), np.empty(_BLOCKS), np.empty(_BLOCKS)
    for block in range(_BLOCKS):
        column, band = divmod(block, HEIGHT // _DOWN)
        if band == 0:
            _strip(details[i], column * _ACROSS + _REACH_X, own[column])
            _strip(details[j], column * _ACROSS + _REACH_X, other)
        at = (band * _DOWN + _REACH_Y) * _ACROSS
        p, q = own[column, at : at + size], other[at : at + size]
        power[block], theirs = _dot(p, p), _dot(q, q)
        weight[block] = 1 - noise / (max(power[block], theirs) + noise)
        best[block] = (_dot(p, q) + noise / 8) / np.sqrt(
            (power[block] + noise / 8) * (theirs + noise / 8)
        )
        total, weights = total + weight[block] * (1 - best[block]), weights + weight[block]
        recoloured = _recolouring(sketches[i], sketches[j], band * _DOWN, column * _ACROSS)
        plain += (1 - weight[block]) ** 4 * recoloured
    # Colour changes with the light, so it has a say only where there is little detail.
    plain *= (1 - weights / _BLOCKS) ** 3
    if total + plain >= least * (weights + plain + 1):
        _search(own, details[j], other, power, best)
        total = 0.0
        for block in range(_BLOCKS):
            total += weight[block] * (1 - best[block])
    return (total + plain) / (weights + plain + 1)


@bare_kernel
def _search(
    own: np.ndarray, detail: np.ndarray, strip: np.ndarray, power: np.ndarray, best: np.ndarray
) -> None:
    """Raise each block's correlation to that with its best match in `detail`."""
    size, floor = _ACROSS * _DOWN, _ACROSS * _DOWN * NOISE / 8
    for column in range(len(own)):
        for across in range(2 * _REACH_X + 1):
            _strip(detail, column * _ACROSS + across, strip)
            for band in range(HEIGHT // _DOWN):
                block, at = column * (HEIGHT // _DOWN) + band, (band * _DOWN + _REACH_Y) * _ACROSS
                most, where = np.float32(0), at
                for start in range(at - _REACH_Y * _ACROSS, at + (_REACH_Y + 1) * _ACROSS, _ACROSS):
                    agreement = _dot(own[column, at : at + size], strip[start:])
                    if agreement > most:
                        most, where = agreement, start
                match = strip[where : where + size]
                scale = np.sqrt((power[block] + floor) * (_dot(match, match) + floor))
                best[block] = max(best[block], most / scale)


@bare_kernel
def _strip(detail: np.ndarray, left: int, strip: np.ndarray) -> None:
    """Copy a column of blocks, so that a block at any height is one run of memory."""
    for y in range(len(detail)):
        for x in range(_ACROSS):
            strip[np.uint64(y * _ACROSS + x)] = detail[y, np.uint64(left + x)]


@bare_kernel
def _dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@bare_kernel
def _recolouring(a: np.ndarray, b: np.ndarray, top: int, left: int) -> float:
    """From 0 to 1, how far a block's mean colour has moved."""
    y = u = v = np.float32(0)
    for row in range(top // 2, (top + _DOWN) // 2):
        for x in range(left // 2, (left + _ACROSS) // 2):
            y += a[2 * row, 2 * x] - b[2 * row, 2 * x]
            u += a[HEIGHT + row, x] - b[HEIGHT + row, x]
            v += a[HEIGHT + row, WIDTH // 2 + x] - b[HEIGHT + row, WIDTH // 2 + x]
    return min(1.0, float(y * y + u * u + v * v) / (_OTHER_COLOUR * _ACROSS * _DOWN / 4) ** 2)
