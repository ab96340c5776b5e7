"""Splitting shots into subshots as frames stream by, and choosing a keyframe for each.

Boundaries are known only some seconds late, so a few frames a second are held as candidates.
Candidates and splits lie on a grid of the file's own time, so any scan finds the same ones.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av
import numpy as np

from klnp_spark.media.boundaries import Detector, Follower
from klnp_spark.media.decoding import Stamp, Video
from klnp_spark.media.keyframes import Developer

SPLIT_S = 4  # a shot is split at multiples of this, if half as much is left on either side
_CANDIDATES = 2  # a second
_HELD_PIXELS = 32 * 1920 * 1080  # past this, candidates are made small at once


class Mark(NamedTuple):
    """A frame at which a subshot starts or ends."""

    frame: int
    stamp: Stamp


class Piece(NamedTuple):
    start: Mark
    end: Mark
    opens: bool  # whether it is its shot's first
    shot: int  # as in Boundary
    key: Mark
    picture: av.VideoFrame | np.ndarray


class Splitter:
    def __init__(self, video: Video, origin: int, finder: Detector | Follower) -> None:
        self._video, self._origin, self._finder = video, origin, finder
        self.develop = Developer(video.pixel_aspect)
        self._cell = 1 / (_CANDIDATES * video.time_base)
        self._least = math.ceil(SPLIT_S / (2 * video.time_base))
        self._next_candidate = self._next_split = -math.inf
        self._stamps: list[Stamp] = []  # of the frames from `_base` on
        self._base = 0
        self._splits: deque[Mark] = deque()
        self._candidates: deque[tuple[Mark, av.VideoFrame | np.ndarray]] = deque()
        self._open: tuple[Mark, bool, int] | None = None

    def pieces(self, frames: Iterable[tuple[av.VideoFrame, Stamp]]) -> Iterator[Piece]:
        """The subshots of one or more frames. The last candidate is for a short last shot."""
        finder, settled = self._finder, 0
        for frame, stamp in frames:
            self._stamps.append(stamp)
            if finder.push(frame, stamp.tick) or stamp.tick >= self._next_candidate:
                self._hold(frame, stamp)
            if finder.settled != settled:
                settled = finder.settled
                yield from self._follow()
        finder.finish()
        self._hold(frame, stamp)
        yield from self._follow()
        end = Mark(self._base + len(self._stamps), Stamp(self._video.end, None, None))
        yield from self._split(end.stamp.tick)
        yield from self._turn(end, True, 0)

    def _hold(self, frame: av.VideoFrame, stamp: Stamp) -> None:
        mark = Mark(self._base + len(self._stamps) - 1, stamp)
        cell = (stamp.tick - self._origin) // self._cell
        self._next_candidate = self._origin + math.ceil((cell + 1) * self._cell)
        if cell >= self._next_split:
            self._splits.append(mark)
            self._next_split = cell - cell % (SPLIT_S * _CANDIDATES) + SPLIT_S * _CANDIDATES
        crowded = len(self._candidates) * frame.width * frame.height > _HELD_PIXELS
        self._candidates.append((mark, self.develop(frame) if crowded else frame))

    def _follow(self) -> Iterator[Piece]:
        """The subshots that the finder's progress completes."""
        finder = self._finder
        for frame, shot in finder.found:
            mark = Mark(frame, self._stamps[frame - self._base])
            yield from self._split(mark.stamp.tick)
            yield from self._turn(mark, True, shot)
        finder.found.clear()
        known = min(finder.settled - self._base, len(self._stamps) - 1)
        yield from self._split(self._stamps[known].tick)
        del self._stamps[:known]
        self._base += known

    def _split(self, clear_until: int) -> Iterator[Piece]:
        while (
            self._open and self._splits and self._splits[0].stamp.tick + self._least <= clear_until
        ):
            (start, opens, shot), mark = self._open, self._splits.popleft()
            if mark.stamp.tick - start.stamp.tick >= (self._least if opens else 1):
                yield from self._turn(mark, False, shot)

    def _turn(self, mark: Mark, opens: bool, shot: int) -> Iterator[Piece]:
        """End the open subshot at the mark. One too short to have a candidate joins the next."""
        inside = []
        while self._candidates and self._candidates[0][0].frame < mark.frame:
            inside.append(self._candidates.popleft())
        if self._open and inside:
            start = self._open[0]
            twice_middle = start.stamp.tick + mark.stamp.tick
            key = min(inside, key=lambda held: abs(2 * held[0].stamp.tick - twice_middle))
            yield Piece(start, mark, *self._open[1:], *key)
        if inside or not self._open:
            self._open = mark, opens, shot
