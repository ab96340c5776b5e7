"""Where shots begin: as detected, or as a user lists them."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Literal, NamedTuple

import av

from klnp_spark.errors import InputError
from klnp_spark.media.blends import FAINT
from klnp_spark.media.transitions import BATCH, FLASH, LONGEST, Change, History

DETECTED, UNLISTED = -1, -2
_HOLD = 60  # a fade may rest on black or white for this many frames
_BLINK = 12  # and so may a pair of cuts
_SPAN = 2 * LONGEST  # a run of changes that goes on longer is more than one boundary
MEMORY = _SPAN + LONGEST + FLASH  # earlier frames have no say in a boundary, bar endless runs


class Boundary(NamedTuple):
    frame: int  # the new shot's first
    shot: int = DETECTED  # or its row in the user's list, or UNLISTED


@dataclass
class _Run:
    """Overlapping windows that hold one transition."""

    first: int
    last: int
    middle: int  # of the strongest window, which is where the boundary goes
    strength: float
    gradual: bool


class Detector:
    """Takes frames one by one. All boundaries before frame `settled` are in `found`."""

    def __init__(self) -> None:
        self.found: list[Boundary] = [Boundary(0)]
        self.settled = 0
        self._past = History()
        self._steps = 0.0, 0.0
        self._run: _Run | None = _Run(0, 0, 0, math.inf, False)  # takes in an opening fade

    def push(self, frame: av.VideoFrame, tick: int) -> bool:
        """Whether the frame may well begin a shot."""
        step, before = self._past.push(frame), self._steps
        self._steps = before[1], step
        if self._past.count % BATCH == 0:
            self._test(self._past.count - FLASH)
        return step > FAINT and step > 1.5 * max(before)

    def finish(self) -> None:
        self._test(self._past.count)
        if self._run and self._rests_blank(self._run, self._past.count - 1, False):
            self._run = None  # a closing fade is the end of the last shot
        self._close()

    def _test(self, stop: int) -> None:
        for change in self._past.changes(stop):
            self._add(change)
        if self._run and stop > self._run.last + _HOLD + LONGEST:
            self._close()
        self.settled = max(0, min(stop - LONGEST, self._run.middle if self._run else stop))

    def _add(self, change: Change) -> None:
        first, last, strength = change
        run, middle, gradual = self._run, (first + last + 1) // 2, last - first > 1
        if run and middle - run.first < _SPAN:
            rested = self._rests_blank(run, first, gradual)
            joined = rested or first < run.last or middle <= run.last + 2
            # One end of a dissolve can show in one part of the picture, and one in another.
            if joined or (gradual and run.gradual and self._past.is_one_blend(run.first, last)):
                if rested and run.middle:
                    centre = first - self._past.blank_spell(first) // 2
                    run.middle, run.strength = max(run.middle, centre), math.inf
                elif strength > run.strength:
                    run.middle, run.strength = middle, strength
                run.last, run.gradual = last, run.gradual or gradual
                return
        self._close()
        self._run = _Run(first, last, middle, strength, gradual)

    def _rests_blank(self, run: _Run, until: int, gradual: bool) -> bool:
        """Whether there is only a short spell of black or white from the run to this frame."""
        spell, gap = self._past.blank_spell(until), until - run.last
        return spell > 0 and gap <= min(spell + 2, _HOLD if gradual or run.gradual else _BLINK)

    def _close(self) -> None:
        if self._run and self._run.middle:
            self.found.append(Boundary(self._run.middle))
        self._run = None


class ShotList:
    """A user's shots, as (start, end) with the end exclusive. Gaps are left out of the scan."""

    def __init__(self, spans: Iterable[tuple[float, float]], unit: Literal["frames", "seconds"]):
        self.unit = unit
        self.rows = sorted((start, end, row) for row, (start, end) in enumerate(spans))
        for start, end, _ in self.rows:
            if not (0 <= start < end and math.isfinite(start)):
                raise InputError(
                    f"A listed shot runs from {start} to {end} {unit}. "
                    "It must start at 0 or later, and end after it starts."
                )
        for (start, end, _), (later, _, _) in pairwise(self.rows):
            # Times that were rounded for print may overlap by a hair.
            if later < end - 0.002:
                raise InputError(
                    f"The listed shot from {start} to {end} {unit} overlaps the one that starts "
                    f"at {later}. End each shot where the next starts, or before."
                )


class Follower:
    """Stands in for the detector, and follows a list. A time goes to the nearest frame."""

    def __init__(self, listed: ShotList, origin: int, time_base: Fraction, period: Fraction):
        self.found: list[Boundary] = []
        self.settled = 0
        self._by_frame = listed.unit == "frames"
        self._rows = listed.rows
        if not self._by_frame:
            second, zero = float(1 / time_base), float(origin - period / 2)
            self._rows = [(zero + a * second, zero + b * second, row) for a, b, row in listed.rows]
        self._starts = [start for start, _, _ in self._rows]
        self._shot: int | None = None

    def push(self, frame: av.VideoFrame, tick: int) -> bool:
        place = self.settled if self._by_frame else tick
        at = bisect_right(self._starts, place) - 1
        shot = self._rows[at][2] if at >= 0 and place < self._rows[at][1] else UNLISTED
        changed, self._shot = shot != self._shot, shot
        if changed:
            self.found.append(Boundary(self.settled, shot))
        self.settled += 1
        return changed

    def finish(self) -> None:
        """Nothing waits on later frames."""
