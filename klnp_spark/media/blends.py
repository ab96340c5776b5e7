"""How well a frame fits as the half-way point of a gradual transition between two others."""

import numpy as np

from klnp_spark.core.jit import bare_kernel, kernel
from klnp_spark.media.likeness import NOISE
from klnp_spark.media.sketches import HEIGHT, WIDTH

FAINT = 3.0  # a smaller mean change, in grey levels, is no transition
_POWER_WEIGHT = 2.5
_BLEND_SLACK = 0.45
_WIPE_MARGIN = 0.2
_TILE = 4


@kernel
def find_doubts(
    sketches: np.ndarray, powers: np.ndarray, ends: np.ndarray, lengths: np.ndarray, out: np.ndarray
) -> None:
    """For each end and length, how unlike the window's first and last frames must be.

    The worse its middle fits a blend or a wipe, the more. Frame t is in slot t % len(sketches).
    """
    slots = len(sketches)
    cells = sketches.reshape(slots, -1)
    for row, end in enumerate(ends):
        for column, length in enumerate(lengths):
            i, middle, j = (end - length) % slots, (end - length // 2) % slots, end % slots
            apart, bend, either, nearer = _compare(cells[i], cells[middle], cells[j])
            doubt = np.inf
            if apart > FAINT and nearer > apart / 4:
                misfit = _power_misfit(powers[i], powers[middle], powers[j])
                doubt = bend / apart + _POWER_WEIGHT * misfit - _BLEND_SLACK
                if doubt > _WIPE_MARGIN and length > 2 and either < apart / 4:
                    misfit = _wipe_misfit(sketches[i], sketches[middle], sketches[j])
                    doubt = min(doubt, _WIPE_MARGIN + 2 * misfit)
            out[row, column] = doubt


@bare_kernel
def _compare(a: np.ndarray, m: np.ndarray, b: np.ndarray) -> tuple[np.float32, ...]:
    """Mean distances from a to b, and from m to: their mean, the nearer cell, the nearer frame."""
    apart = bend = either = old = new = np.float32(0)
    for cell in range(len(a)):
        before, after = m[cell] - a[cell], m[cell] - b[cell]
        apart += abs(before - after)
        bend += abs(before + after)
        either += abs(before) if abs(before) < abs(after) else abs(after)
        old += abs(before)
        new += abs(after)
    return apart / len(a), bend / 2 / len(a), either / len(a), (old if old < new else new) / len(a)


@bare_kernel
def _power_misfit(a: np.ndarray, m: np.ndarray, b: np.ndarray) -> float:
    """An even mix of unrelated pictures has a quarter of their summed power, however they move.

    One moving picture has half, which gives a misfit of 1/3.
    """
    total, weights, noise = np.float32(0), np.float32(0.3), np.float32(NOISE)
    for patch in range(len(a)):
        expected = (a[patch] + b[patch]) * np.float32(0.25)
        weight = expected / (expected + noise + noise)
        total += weight * abs(expected - m[patch]) / (expected + m[patch] + noise)
        weights += weight
    return float(total / weights)


@bare_kernel
def _wipe_misfit(a: np.ndarray, m: np.ndarray, b: np.ndarray) -> float:
    """Half way through a wipe, each small tile is the old picture's or the new one's."""
    misfit, apart, wiped, waiting = 0.0, 0.0, 0, 0
    for top in range(HEIGHT // _TILE):
        for left in range(WIDTH // _TILE):
            old = new = both = np.float32(0)
            for y in range(_TILE):
                for x in range(_TILE):
                    at = top * _TILE + y, left * _TILE + x
                    old += abs(m[at] - a[at])
                    new += abs(m[at] - b[at])
                    both += abs(a[at] - b[at])
            misfit, apart = misfit + float(min(old, new)), apart + float(both)
            if both > 2 * FAINT * _TILE**2:
                wiped, waiting = wiped + int(new < old), waiting + int(old < new)
    tiles = HEIGHT * WIDTH / _TILE**2
    half_way = min(wiped, waiting) > tiles / 6 and wiped + waiting > 0.6 * tiles
    return misfit / apart if half_way else 1.0
