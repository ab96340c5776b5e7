"""A file's frames, each with a time that can be trusted, and an account of any damage."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from itertools import islice
from typing import BinaryIO, NamedTuple

import av
from av.format import Flags
from av.stream import Discard, Disposition

from klnp_spark.errors import InputError
from klnp_spark.media.clock import Clock
from klnp_spark.media.endings import cut_short
from klnp_spark.media.guard import heartbeat

Source = str | os.PathLike | BinaryIO

MOST_PIXELS = 8192 * 8192
_OPTIONS = {
    # Playlists, concat scripts and the like name other files and URLs. This lets none open.
    "protocol_whitelist": "none",
    "max_pixels": str(MOST_PIXELS),
}
_AFTERMATH = 32  # frames after a damaged packet in which a gap in time means lost frames
_MOST_LOST_S = 600
_REPEAT_BYTES = 8  # a packet this small only says to show the last frame again
_RETRIES = 100  # a demuxer that has met bad bytes often finds its feet again
_RUN, _RUN_PIXELS = 16, 2**21  # the most frames, and their pixels, to work ahead
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails


class Unreadable(InputError):
    """No frame can be had from a file. The message is the reason, without the file's name."""


class Stamp(NamedTuple):
    """Where a frame is. Two scans that give a frame the same stamp are in step."""

    tick: int  # in the stream's time base, always rising
    written: int | None  # what the file says
    byte: int | None


class _Nameless:
    """Hides a file's name, so that its format is told from its content alone."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int) -> int:
        # Demuxers try places before the start of a short file, and expect a quiet refusal.
        at = offset + (self._file.seek(0, io.SEEK_END) if whence == io.SEEK_END else 0)
        return self._file.seek(at) if at >= 0 else -1


@contextmanager
def open_video(source: Source) -> Iterator[Video]:
    """Raises Unreadable. A stream is read from its start, and left open."""
    with ExitStack() as stack:
        # With a level set, PyAV counts FFmpeg's complaints, and at this one it prints none.
        stack.callback(av.logging.set_level, av.logging.get_level())
        av.logging.set_level(av.logging.PANIC)
        complaints = av.logging.get_last_error()[0]
        try:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(open(source, "rb"))
            source.seek(0)
            if not source.read(1):
                raise Unreadable("the file is empty")
            source.seek(0)
            container = av.open(_Nameless(source), "r", options=_OPTIONS, buffer_size=2**18)
        except av.FFmpegError as error:
            raise Unreadable(
                f"it is cut short, a playlist, or in no known video format ({error.strerror})"
            ) from None
        except OSError as error:
            raise Unreadable(f"it cannot be read ({error.strerror or error})") from None
        yield Video(stack.enter_context(container), source, complaints)


class Video:
    """The main picture stream of an open file."""

    def __init__(
        self, container: av.container.InputContainer, file: BinaryIO, complaints: int
    ) -> None:
        self._container, self._file, self._complaints = container, file, complaints
        self._stream = stream = _main_stream(container)
        for other in container.streams:
            if other is not stream:
                other.discard = Discard.all
        stream.cctx.thread_count = 1
        # Deblocking a frame that no other is predicted from makes no odds at a keyframe's size.
        deblock = "noref" if stream.cctx.name == "h264" else "default"
        stream.cctx.options = {"max_pixels": str(MOST_PIXELS), "skip_loop_filter": deblock}
        self.time_base = Fraction(1) * (stream.time_base or Fraction(1, 90_000))
        self.rate = Fraction(1) * (stream.guessed_rate or stream.average_rate or 25)
        self.pixel_aspect = Fraction(1) * (stream.sample_aspect_ratio or 1)
        self.period = 1 / (self.rate * self.time_base)  # of a frame, in ticks
        self.damage: list[int] = []  # the first tick in each second with a damaged frame
        self._broken_off = ""  # why reading stopped before the end
        self.end = 0  # the tick at which the last frame ends, once it has been read
        self._suspect = 0  # above 0 for some frames after a complaint, which alone means little
        self._tick = self._wary = 0
        self._run = max(1, min(_RUN, _RUN_PIXELS // max(1, stream.cctx.width * stream.cctx.height)))
        self._undecoded: dict[int | None, int | None] = {}  # packets' times, and their places

    @property
    def duration_s(self) -> float | None:
        if self._stream.duration:
            return float(self._stream.duration * self.time_base)
        return self._container.duration / av.time_base if self._container.duration else None

    @property
    def has_timestamps(self) -> bool:
        return Flags.no_timestamps not in Flags(self._container.format.flags)

    def shortfall(self, end_s: float) -> str:
        """Once the last frame has been read: what shows that the file should go on, if anything."""
        if self._broken_off:
            return f"reading stopped at {end_s:.3f} s ({self._broken_off})"
        return cut_short(self._stream, self._file, end_s, float(self.rate), self._suspect > 0)

    def seek(self, tick: int) -> bool:
        try:
            self._container.seek(tick, stream=self._stream)
        except av.FFmpegError, OSError:
            return False
        return True

    def frames(self) -> Iterator[tuple[av.VideoFrame, Stamp]]:
        """In order of display. A lost frame's place is taken by the one before it."""
        return _in_runs(self._frames(), self._run)

    def _frames(self) -> Iterator[tuple[av.VideoFrame, Stamp]]:
        clock = Clock(self.period, self.time_base, self._container.format)
        # AVI stores only the order of decoding, and FFmpeg's first guesses from it can be off.
        is_avi, last, gap = self._container.format.name == "avi", None, 1.5 * self.period
        for frame in self._decode():
            written = frame.dts if is_avi else frame.best_effort_timestamp
            byte = self._undecoded.pop(frame.pts, None)
            before, self._tick = self._tick, clock.tell(written)
            self._heed_complaints()
            if frame.is_corrupt or (self._tick - before > gap and self._dropped(last, frame)):
                self._note_damage()
            if self._wary:
                self._wary -= 1
                if last and (self._tick - before) * self.time_base < _MOST_LOST_S:
                    for lost in range(1, round((self._tick - before) / self.period)):
                        yield last, Stamp(before + round(lost * self.period), None, None)
            last = frame
            yield frame, Stamp(self._tick, written, byte)
        self._heed_complaints()
        if last:
            self.end = self._tick + max(1, last.duration or round(self.period))

    def _heed_complaints(self) -> None:
        before, self._complaints = self._complaints, av.logging.get_last_error()[0]
        self._suspect = _AFTERMATH if self._complaints > before else self._suspect - 1

    def _note_damage(self) -> None:
        self._wary = _AFTERMATH
        if not self.damage or (self._tick - self.damage[-1]) * self.time_base >= 1:
            self.damage.append(self._tick)

    def _dropped(self, last: av.VideoFrame | None, frame: av.VideoFrame) -> bool:
        """Whether a gap in time is from bytes that were skipped, or a packet that gave nothing."""
        if not last or last.pts is None or frame.pts is None:
            return bool(last) and self._suspect > 0
        after, before = last.pts + self.period / 2, frame.pts - self.period / 2
        due = (pts for pts in self._undecoded if pts is not None)
        return self._suspect > 0 or any(after < pts < before for pts in due)

    def _decode(self) -> Iterator[av.VideoFrame]:
        decode, undecoded = self._stream.cctx.decode, self._undecoded
        for packet, byte, after_fault in _in_runs(self._packets(), self._run):
            heartbeat()
            if after_fault:
                self._note_damage()
            if packet is not None:
                if packet.size > _REPEAT_BYTES:
                    undecoded[packet.pts] = byte
                if len(undecoded) > 2 * _AFTERMATH:
                    del undecoded[next(iter(undecoded))]
                if packet.is_corrupt:
                    self._note_damage()
            try:
                yield from decode(packet)
            except av.FFmpegError:
                self._note_damage()

    def _packets(self) -> Iterator[tuple[av.Packet | None, int | None, bool]]:
        """Each, its place, and whether reading failed just before. None drains the decoder."""
        byte, failures = None, 0
        while failures < _RETRIES:
            try:
                for packet in self._container.demux(self._stream):
                    if packet.size:
                        byte = packet.pos or byte
                        yield packet, byte, failures > 0
                        failures = 0
                    elif packet.dts is None and packet.pos is None:
                        break  # PyAV's mark of the end, past which a late new stream trips it
                break
            except (av.FFmpegError, OSError) as error:
                failures += 1
                if failures == _RETRIES or not isinstance(error, av.InvalidDataError):
                    self._broken_off = error.strerror or str(error)
                    break
        yield None, None, failures > 0


def _in_runs[Item](items: Iterator[Item], size: int) -> Iterator[Item]:
    """Taking turns at every frame, the demuxer, the decoder and the detector evict each other
    from the processor's caches, which adds a tenth to the decoding of small pictures."""
    while run := list(islice(items, size)):
        yield from run


def _main_stream(container: av.container.InputContainer) -> av.VideoStream:
    moving = [stream for stream in container.streams.video if not stream.disposition & _STILLS]
    if not moving:
        art = " and cover art" if container.streams.video else ""
        raise Unreadable(
            f"it holds only audio{art}" if container.streams.audio else "it has no video"
        )
    known = [stream for stream in moving if stream.cctx]
    if not known:
        raise Unreadable("FFmpeg has no decoder for its video")
    return max(known, key=lambda stream: stream.cctx.width * stream.cctx.height)
