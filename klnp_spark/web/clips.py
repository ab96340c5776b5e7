"""A shot as a short WebM film, which a browser can play whatever the source's codec."""

import io
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain

import av

from klnp_spark.media.decoding import Unreadable, open_video
from klnp_spark.media.keyframes import Developer
from klnp_spark.media.video import probe

LONGEST_S = 30
_LEADS_S = 0, 5, 30  # a seek in a stream with no index may land after its target
_MILLISECOND = Fraction(1, 1000)
_QUICK = {"deadline": "realtime", "cpu-used": "8", "b": "1500k", "threads": "1"}


def make_clip(path: str, start_s: float, end_s: float) -> bytes:
    """Without sound, at a keyframe's size. Raises Unreadable."""
    film, stream, last = io.BytesIO(), None, -1
    try:
        with av.open(film, "w", "webm") as file:
            for seconds, frame in _frames(path, start_s, min(end_s, start_s + LONGEST_S)):
                if stream is None:
                    stream = file.add_stream("libvpx", 25, _QUICK)
                    stream.cctx.width, stream.cctx.height = frame.width, frame.height
                    stream.cctx.time_base = _MILLISECOND
                frame.pts = last = max(last + 1, round((seconds - start_s) * 1000))
                frame.time_base = _MILLISECOND
                file.mux(stream.encode(frame))
            if stream is None:
                raise Unreadable(f"it has no frame at {start_s:.3f} s")
            file.mux(stream.encode(None))
    except av.FFmpegError as error:
        raise Unreadable(f"its pictures cannot be converted ({error.strerror})") from None
    return film.getvalue()


def _frames(path: str, start_s: float, end_s: float) -> Iterator[tuple[float, av.VideoFrame]]:
    """Frames with their times from the file's first, as a scan of the whole file has them."""
    origin = probe(path).origin
    targets = [start_s - lead for lead in _LEADS_S if origin is not None and start_s > lead]
    for target in *targets, 0:
        with open_video(path) as video:
            if target and not video.seek((origin or 0) + int(target / video.time_base)):
                continue
            frames = video.frames()
            if not (head := next(frames, None)):
                continue
            zero, slack = (origin or 0) if target else head[1].tick, 0.25 / video.rate
            first_s = (head[1].tick - zero) * video.time_base
            if target and not (head[0].key_frame and 0 <= first_s <= start_s + slack):
                continue
            develop = Developer(video.pixel_aspect)
            for frame, stamp in chain([head], frames):
                seconds = float((stamp.tick - zero) * video.time_base)
                if seconds >= end_s - slack:
                    break
                if seconds >= start_s - slack:
                    yield seconds, av.VideoFrame.from_ndarray(develop(frame), "rgb24")
            return
