"""From a video file to shots and keyframes, whole or in parts that tasks can share.

parts = split(probe(path), sharing)
scan = stitch([scan_part(path, keep, part) for part in parts]) or scan_video(path, keep)
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import chain, pairwise
from typing import Any, NamedTuple

import av
import numpy as np

from klnp_spark.media.boundaries import MEMORY, UNLISTED, Detector, Follower, ShotList
from klnp_spark.media.decoding import Source, Stamp, Unreadable, Video, open_video
from klnp_spark.media.shots import WHOLE, Entry, Part, PartScan, Scan, Sharing, Subshot, stitch
from klnp_spark.media.subshots import SPLIT_S, Piece, Splitter

Keep = Callable[[np.ndarray], Any]
Frames = Iterator[tuple[av.VideoFrame, Stamp]]


class VideoInfo(NamedTuple):
    duration_s: float | None  # as the file states it
    origin: int | None  # the first frame's timestamp, if the file has timestamps


class TooLong(Exception):
    """The file is to be split."""


class _TooLate(Exception):
    """A seek landed too near a part's start for its first boundaries to be judged."""


def probe(source: Source) -> VideoInfo:
    """Decodes the first frames. Raises Unreadable."""
    with open_video(source) as video:
        _, stamp = _first(video.frames())
        return VideoInfo(video.duration_s, stamp.written if video.has_timestamps else None)


def split(info: VideoInfo, sharing: Sharing) -> list[Part]:
    if info.origin is None or not info.duration_s:
        return [WHOLE]
    count = sharing.count(info.duration_s)
    edges = [info.duration_s * i / count for i in range(count)]
    return [Part(start, end, info.origin) for start, end in pairwise([*edges, math.inf])]


def scan_video(source: Source, keep: Keep, listed: ShotList | None = None) -> Scan:
    """One pass over a whole file. `keep` turns each keyframe into its subshot's `kept`."""
    scan = stitch([scan_part(source, keep, WHOLE, listed)])
    assert scan, "one part has no seam"
    return scan


def scan_part(
    source: Source,
    keep: Keep,
    part: Part,
    listed: ShotList | None = None,
    sharing: Sharing | None = None,
) -> PartScan:
    """A bad file gives a result that says so. Errors in `keep` are the caller's.

    With `sharing`, a file that is worth splitting raises TooLong, so a clip is opened only once.
    """
    if part.start_s and listed and listed.unit == "frames":
        raise ValueError("frames can be counted only from the start: scan the file in one part")
    margin = 1
    while True:
        try:
            with open_video(source) as video:
                if sharing and video.has_timestamps and sharing.count(video.duration_s or 0) > 1:
                    raise TooLong
                return _scan(video, keep, part, listed, margin)
        except Unreadable as error:
            return PartScan(lost=str(error))
        except av.FFmpegError as error:
            return PartScan(lost=f"its pictures cannot be converted ({error.strerror})")
        except _TooLate:
            margin *= 4


def _scan(video: Video, keep: Keep, part: Part, listed: ShotList | None, margin: int) -> PartScan:
    frames, origin = _start(video, part, margin)
    if frames is None:
        return PartScan()

    def seconds(tick: int) -> float:
        return float((tick - origin) * video.time_base)

    finder = Follower(listed, origin, video.time_base, video.period) if listed else Detector()
    splitter = Splitter(video, origin, finder)
    entries, first, end, after = [], None, None, None
    for piece in splitter.pieces(frames):
        start_s = seconds(piece.start.stamp.tick)
        if start_s < part.start_s:
            continue
        first = first or piece.start
        if start_s >= part.end_s:
            end, after = piece.start, piece.start.stamp
            break
        end = piece.end
        if piece.shot != UNLISTED:
            kept = keep(splitter.develop(piece.picture))
            entries.append(_entry(piece, first.frame, seconds, video.rate, kept))
    if not first or not end:
        return PartScan()
    since = first.stamp.tick if part.start_s else -math.inf
    damaged = [tick for tick in video.damage if since <= tick < end.stamp.tick]
    faults = (
        [f"it has damaged frames, first at {max(0, seconds(damaged[0])):.3f} s"] if damaged else []
    )
    if not after and (shortfall := video.shortfall(seconds(video.end))):
        faults.append(shortfall)
    return PartScan(
        entries=entries,
        frames=end.frame - first.frame,
        start_s=seconds(first.stamp.tick),
        first=first.stamp,
        after=after,
        faults=tuple(faults),
        listed=len(listed.rows) if listed else 0,
    )


def _start(video: Video, part: Part, margin: int) -> tuple[Frames | None, int]:
    """Frames from far enough before the part, or None if it is past the end; and time zero."""
    lead_s = margin * (1.1 * MEMORY / video.rate + 2 * SPLIT_S)
    target = part.origin + int((part.start_s - lead_s) / video.time_base)
    sought = part.start_s > lead_s and video.seek(target)
    frames = video.frames()
    if not sought:
        first = _first(frames)
        return chain([first], frames), first[1].tick
    if head := next(frames, None):
        start = part.origin + part.start_s / video.time_base
        if head[1].tick > start - 2 * SPLIT_S / video.time_base:
            raise _TooLate
        return _checked(chain([head], frames), start), part.origin
    return None, part.origin


def _checked(frames: Frames, start: float) -> Frames:
    """The same frames, provided that enough of them come before the start."""
    for _, (frame, stamp) in zip(range(MEMORY), frames, strict=False):
        if stamp.tick >= start:
            raise _TooLate
        yield frame, stamp
    yield from frames


def _first(frames: Frames) -> tuple[av.VideoFrame, Stamp]:
    if first := next(frames, None):
        return first
    raise Unreadable("none of its frames can be decoded")


def _entry(piece: Piece, zero: int, seconds: Callable, rate: Fraction, kept: Any) -> Entry:
    start, end, key = (mark.frame - zero for mark in (piece.start, piece.end, piece.key))
    start_s, end_s = (seconds(mark.stamp.tick) for mark in (piece.start, piece.end))
    subshot = Subshot(start, end, start_s, end_s, rate, key, kept)
    return Entry(subshot, piece.opens, piece.shot if piece.shot >= 0 else None)
