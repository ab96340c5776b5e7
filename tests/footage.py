"""Footage with known shots, rendered with real codecs. Frames are (h, w, 3) uint8 arrays."""

from fractions import Fraction
from functools import cache

import av
import numpy as np
from PIL import Image

SIZE = (128, 96)


@cache
def scene(seed, size=SIZE):
    """A picture with colour and with detail at several scales. Each seed gives another."""
    rng, (width, height) = np.random.default_rng(seed), size
    picture = np.full((height, width, 3), rng.uniform(90, 160, 3))
    for cell, channels, strength in (40, 3, 60), (14, 1, 45), (6, 1, 25):
        noise = rng.integers(0, 256, (height // cell + 2, width // cell + 2, channels), np.uint8)
        layer = Image.fromarray(noise.squeeze()).resize(size, Image.Resampling.BICUBIC)
        picture += (np.atleast_3d(layer) / 128 - 1) * strength
    return picture.clip(0, 255).astype(np.uint8)


def shot(seed, count, pan=0.0, size=SIZE):
    """A scene, across which the camera moves by `pan` pixels a frame."""
    width, height = size
    wide = scene(seed, (width + int(pan * count), height))
    return [wide[:, int(pan * t) : int(pan * t) + width] for t in range(count)]


def plain(level, count, size=SIZE):
    return [np.full((size[1], size[0], 3), level, np.uint8)] * count


def dissolve(old, new, count):
    """Two shots, overlapping by this many mixed frames."""
    shares = np.arange(1, count + 1) / (count + 1)
    overlap = zip(old[-count:], new, shares, strict=False)
    mixed = [(a * (1 - share) + b * share).astype(np.uint8) for a, b, share in overlap]
    return old[:-count] + mixed + new[count:]


def fade(old, new, count, hold=4, level=0):
    """Out over `count` frames, a rest on black or white, and in over `count` frames."""
    blank = plain(level, 2 * count + hold, old[0].shape[1::-1])
    return dissolve(dissolve(old, blank, count), new, count)


def write_video(
    path,
    frames,
    rate=25,
    *,
    codec="libx264",
    format=None,
    pixels="yuv420p",
    times=None,
    options=None,
    container_options=None,
    prepare=None,
):
    """`times` are seconds, as Fractions. `prepare(container, stream)` may set anything else."""
    rate = Fraction(rate)
    base = Fraction(1, 90_000) if times else 1 / rate
    quick = {"preset": "superfast", "crf": "18"} if codec == "libx264" else {"b": "2M"}
    with av.open(str(path), "w", format, container_options=container_options) as file:
        stream = file.add_stream(codec, rate, quick | {"g": "25", "threads": "1"} | (options or {}))
        stream.cctx.pix_fmt, stream.cctx.time_base = pixels, base
        scaler = av.video.reformatter.VideoReformatter()
        for t, picture in enumerate(frames):
            if t == 0:
                stream.cctx.height, stream.cctx.width = picture.shape[:2]
                if prepare:
                    prepare(file, stream)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame = scaler.reformat(
                frame,
                format=pixels,
                dst_colorspace="ITU709" if frame.height >= 720 else "ITU601",
                dst_color_range="JPEG" if stream.cctx.color_range == 2 else "MPEG",
                threads=1,
            )
            frame.pts, frame.time_base = round(times[t] / base) if times else t, base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def write_audio(path, cover=None):
    """A second of silence as MP3, with a picture as its cover art if one is given."""
    with av.open(str(path), "w", "mp3") as file:
        sound = file.add_stream("libmp3lame", 8000, layout="mono")
        if cover is not None:
            art = file.add_stream("png", 1)
            (art.cctx.height, art.cctx.width), art.cctx.pix_fmt = cover.shape[:2], "rgb24"
            art.disposition = av.stream.Disposition.attached_pic
            file.mux(art.encode(av.VideoFrame.from_ndarray(cover, "rgb24")) + art.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16p", "mono")
        silence.sample_rate = 8000
        file.mux(sound.encode(silence) + sound.encode())
    return path


def damage(path, number):
    """Overwrite the data of one video packet, in a container that stores each in one piece."""
    with av.open(str(path)) as file:
        packet = bytes(list(file.demux(video=0))[number])
    data = path.read_bytes()
    at = data.rindex(packet)
    path.write_bytes(data[:at] + b"\xff" * len(packet) + data[at + len(packet) :])
    return path


def starts(scan):
    return [found.start_frame for found in scan.shots]


def subshots(scan):
    return [subshot for found in scan.shots for subshot in found.subshots]
