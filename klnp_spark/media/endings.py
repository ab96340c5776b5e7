"""Telling a video that is cut short from one that is merely short."""

import io
from typing import BinaryIO

import av

_TRAILERS = {"gif": b";", "mjpeg": b"\xff\xd9"}
# Each packet of a transport stream has a G. How far is the last from the end, and from the one
# before: plain, with a camera's timestamps, and with parity.
_SYNC_BYTES = (188, 188), (188, 192), (204, 204)


def cut_short(
    stream: av.VideoStream, file: BinaryIO, end_s: float, rate: float, complained: bool
) -> str:
    """The reason to report, or ''. `complained` says that FFmpeg met something wrong at the end."""
    # Headers are often a few frames out.
    if end_s < (promised_s := _promised_s(stream)) - 1.5 / rate - (0 if complained else 0.5):
        return f"it is cut short at {end_s:.3f} s of {promised_s:.3f} s"
    name, broken = stream.container.format.name, False
    if name == "mpegts":
        broken = all(_tail(file, last + step)[::step] != b"GG" for last, step in _SYNC_BYTES)
    elif name in _TRAILERS and complained:
        broken = not _tail(file, 2).endswith(_TRAILERS[name])
    return f"it is cut short at {end_s:.3f} s" if broken else ""


def _promised_s(stream: av.VideoStream) -> float:
    """The picture's length, where a header states it and it is not FFmpeg's estimate."""
    name, tick = stream.container.format.name, float(stream.time_base or 0)
    if name == "avi":
        return stream.frames * tick
    if name.startswith(("mov", "mxf")):
        return (stream.duration or 0) * tick
    if name.startswith("matroska"):
        try:
            hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        except KeyError, ValueError:
            return 0
        return hours * 3600 + minutes * 60 + seconds - (stream.start_time or 0) * tick
    return 0


def _tail(file: BinaryIO, size: int) -> bytes:
    file.seek(max(0, file.seek(0, io.SEEK_END) - size))
    return file.read(size)
