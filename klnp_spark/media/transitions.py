"""Tests for a cut and for a gradual transition, on the last few seconds of sketches.

Each test reads a bounded run of frames and nothing else, which is what lets a file be shared
among tasks. docs/shots.md gives the reasoning.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np

from klnp_spark.core.jit import kernel
from klnp_spark.media.blends import FAINT, find_doubts
from klnp_spark.media.likeness import DETAIL_SHAPE, NOISE, PATCHES, find_detail, unlikeness
from klnp_spark.media.sketches import HEIGHT, SHAPE, WIDTH, Sketcher

BATCH = 64  # the most frames between calls of `History.changes`
_LENGTHS = np.array([2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96])  # of the windows that are tried
LONGEST = int(_LENGTHS[-1])
FLASH = 8  # a picture that is back within this many frames was only interrupted
_SLOTS = LONGEST + FLASH + BATCH + 1

_CUT = 0.18  # the unlikeness of a cut between still shots is at least this
_TWO_SCENES = 0.33  # and that of a gradual transition's ends
_UNRELATED = 0.7  # chance matches keep it under this, nearly always
_BURST = 20  # in grey levels


class Change(NamedTuple):
    """A window of frames that holds a transition. A cut's is two frames."""

    first: int
    last: int
    strength: float


class History:
    """The recent frames. Frame t is in slot t % _SLOTS."""

    def __init__(self) -> None:
        self.count = self.tested = self._described = self._floor = 0
        self._sketcher = Sketcher()
        self._sketch = np.zeros((_SLOTS, *SHAPE), np.float32)
        self._detail = np.zeros((_SLOTS, *DETAIL_SHAPE), np.float32)
        self._power = np.zeros((_SLOTS, PATCHES), np.float32)
        self._step = np.zeros(_SLOTS)
        self._blank = np.zeros(_SLOTS, np.int64)

    def push(self, frame: av.VideoFrame) -> float:
        """Returns the frame's step: its mean difference from the one before."""
        at = self.count % _SLOTS
        step = self._step[at] = self._sketcher(frame, self._sketch, at) * (self.count > 0)
        self.count += 1
        return step

    def blank_spell(self, t: int) -> int:
        """How many frames in a row, up to this one, are plain black or white."""
        return int(self._blank[t % _SLOTS])

    def changes(self, stop: int) -> Iterator[Change]:
        """The new windows that end before `stop`, leaving out any that holds a shorter one."""
        _describe(self._sketch, self._detail, self._power, self._blank, self._described, self.count)
        ends = np.arange(max(1, self.tested), stop)
        self._described, self.tested = self.count, stop
        doubts = np.empty((len(ends), 1 + len(_LENGTHS)))
        typical = self._typical_neighbours(ends)
        # A cut comes first, as the shortest window.
        steps = self._step[ends % _SLOTS]
        sudden = (steps > FAINT) & (steps > 1.2 * self._step[typical % _SLOTS] * (typical > 0))
        doubts[:, 0], doubts[:, 1:] = ~sudden, self._doubts(ends, _LENGTHS)
        for row, column in np.argwhere(doubts < _UNRELATED).tolist():
            last = int(ends[row])
            first = last - (int(_LENGTHS[column - 1]) if column else 1)
            if first < self._floor:
                continue
            if column:
                strength = self._strength(first, last, float(doubts[row, column]))
            else:
                strength = math.inf if self._is_cut(last, int(typical[row])) else 0
            if strength:
                self._floor = first + 1
                yield Change(first, last, strength)

    def is_one_blend(self, first: int, last: int) -> bool:
        if last - first > LONGEST:
            return False
        doubt = self._doubts(np.array([last]), np.array([last - first]))[0, 0]
        return self._strength(first, last, float(doubt)) > 0

    def _doubts(self, ends: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        doubts = np.empty((len(ends), len(lengths)))
        find_doubts(self._sketch, self._power, ends, lengths, doubts)
        return doubts

    def _typical_neighbours(self, frames: np.ndarray) -> np.ndarray:
        """Each frame's third busiest neighbour: a flash has two steps, and frames can repeat."""
        near = frames[:, None] + [*range(-6, 0), *range(1, 7)]
        near[(near < 0) | (near >= self.count)] = 0
        order = np.argsort(self._step[near % _SLOTS] * (near > 0), kind="stable")
        return near[np.arange(len(near)), order[:, -3]]

    def _unlike(self, i: int, j: int, least: float = 0.0) -> float:
        return unlikeness(self._sketch, self._detail, min(i, j) % _SLOTS, max(i, j) % _SLOTS, least)

    def _is_cut(self, t: int, typical: int) -> bool:
        """Frame t is far more unlike the one before than a typical neighbour is."""
        unlike = self._unlike(t - 1, t, _CUT)
        if unlike <= _CUT:
            return False
        usual = self._unlike(typical - 1, typical) if typical else 0
        # The more the frame's step dwarfs the neighbour's, the less that neighbour matters.
        # A small step must show more, since a starved encoder catching up makes one too.
        neighbour, step = self._step[typical % _SLOTS], self._step[t % _SLOTS]
        if unlike <= _CUT + (1 + 2 * neighbour * usual) / step:
            return False
        return not self._is_flash(t - 1, t, max(_CUT + usual, unlike / 2))

    def _strength(self, i: int, j: int, doubt: float) -> float:
        """By how much the unlikeness of a window's ends outweighs the doubt, or 0."""
        needed = max(doubt, _TWO_SCENES)
        unlike = self._unlike(i, j, needed)
        if unlike <= needed or (j - i <= FLASH and self._is_flash(i, j, unlike / 2)):
            return 0
        return unlike - doubt

    def _is_flash(self, i: int, j: int, alike: float) -> bool:
        """Whether the change from frame i to j is undone soon after, or undoes one just before."""
        for reach in 1, 2, 4, FLASH:
            for inner, outer, other in (j, j + reach, i), (i, i - reach, j):
                if not 0 <= outer < self.count:
                    continue
                across = self._unlike(outer, other, alike)
                if across < alike:
                    return True
                # Across a burst of light, a scene may change as much as it does beside it.
                beside = other + max(-FLASH, min(FLASH, other - outer))
                lit, *around = (
                    self._sketch[t % _SLOTS, :HEIGHT].sum() for t in (inner, outer, other)
                )
                burst = lit - max(around) > _BURST * HEIGHT * WIDTH and 0 <= beside < self.count
                if burst and across < self._unlike(beside, other) + _CUT:
                    return True
        return False


@kernel
def _describe(
    sketches: np.ndarray,
    details: np.ndarray,
    powers: np.ndarray,
    blank: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Find new frames' detail, and which are black or white but for a logo or a caption."""
    for t in range(start, stop):
        at = t % _SLOTS
        find_detail(sketches[at], details[at], powers[at])
        busy, light, colour = 0, 0.0, 0.0
        for power in powers[at]:
            busy += power > 8 * NOISE
        for x in range(WIDTH // 3, 2 * WIDTH // 3):  # inside any bars
            light += sketches[at, HEIGHT // 3, x] / (WIDTH // 3)
        for x in range(WIDTH):
            colour += abs(sketches[at, HEIGHT + HEIGHT // 4, x] - 128) / WIDTH
        is_blank = busy <= PATCHES // 4 and colour < 6 and not 40 < light < 215
        blank[at] = blank[(t - 1) % _SLOTS] + 1 if is_blank else 0
