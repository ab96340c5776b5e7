"""Sketches: frames shrunk to 48 by 32, read straight from the decoder's planes."""

from functools import cache

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from klnp_spark.core.jit import bare_kernel
from klnp_spark.media.tones import colour_matrix

WIDTH, HEIGHT = 48, 32
# Luma, and below it the two chroma planes side by side at half the size.
SHAPE = (HEIGHT + HEIGHT // 2, WIDTH)
_LINES = 4  # read in each row of cells; more would cost memory traffic and change little


class Sketcher:
    """Sketches the frames of one file, whose size and format may change on the way."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()
        self._layout: tuple[str, int, int] | None = None

    def __call__(self, frame: av.VideoFrame, sketches: np.ndarray, at: int) -> float:
        """Fill in sketches[at], and return its mean difference from the one before."""
        name = frame.format.name
        planes = frame.planes
        if not _planar_depth(name) or planes[0].line_size < 0:
            # Packed, RGB, grey, with a palette or bottom up: rare enough to leave to FFmpeg.
            name = "yuv420p"
            frame = self._scaler.reformat(
                frame,
                _LINES * WIDTH,
                _LINES * HEIGHT,
                name,
                colour_matrix(frame),
                Colorspace.ITU601,
                interpolation="POINT",
                threads=1,
            )
            planes = frame.planes
        if (layout := (name, frame.width, frame.height)) != self._layout:
            self._layout, depth = layout, _planar_depth(name)
            self._kind = np.dtype(np.uint8 if depth == 8 else np.uint16)
            self._sizes = np.array([(plane.height, plane.width, depth) for plane in planes])
            self._sums = np.empty(frame.width, np.float32)
        y, u, v = (np.frombuffer(plane, self._kind) for plane in planes[:3])
        return _sketch(y, u, v, self._sizes, self._sums, sketches, at)


@cache
def _planar_depth(name: str) -> int:
    """Bits a sample, if Y, U and V have a plane each of plain little-endian numbers, or 0."""
    layout = av.VideoFormat(name)
    readable = name.startswith("yuv") and layout.is_planar and not layout.is_big_endian
    return layout.components[0].bits if readable and "msb" not in name else 0


@bare_kernel
def _sketch(
    y: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    sizes: np.ndarray,
    sums: np.ndarray,
    sketches: np.ndarray,
    at: int,
) -> float:
    sketch = sketches[at]
    _shrink(y, sizes[0], sums, sketch[:HEIGHT, :])
    _shrink(u, sizes[1], sums, sketch[HEIGHT:, : WIDTH // 2])
    _shrink(v, sizes[2], sums, sketch[HEIGHT:, WIDTH // 2 :])
    now, before, step = sketch.flat, sketches[at - 1].flat, np.float32(0)
    for cell in range(sketch.size):
        step += abs(now[cell] - before[cell])
    return step / sketch.size


@bare_kernel
def _shrink(plane: np.ndarray, size: np.ndarray, sums: np.ndarray, cells: np.ndarray) -> None:
    """The mean of each cell, over a few evenly spread lines. `plane` is flat, with padded lines."""
    (rows, columns), height, width, depth = cells.shape, size[0], size[1], size[2]
    stride, pitch = len(plane) // height, height / (_LINES * rows)
    # Cells are equally wide, and may skip or share a pixel, so that the inner loop never varies.
    count = max(1, round(width / columns))
    spacing = ((width - count) << 16) // (columns - 1)
    scale = np.float32(1 / (_LINES * count << (depth - 8)))
    for row in range(rows):
        a = plane[int((_LINES * row + 0.5) * pitch) * stride :]
        b = plane[int((_LINES * row + 1.5) * pitch) * stride :]
        c = plane[int((_LINES * row + 2.5) * pitch) * stride :]
        d = plane[int((_LINES * row + 3.5) * pitch) * stride :]
        for x in range(width):
            sums[x] = np.int32(a[x] + b[x] + c[x] + d[x])
        for column in range(columns):
            left, total = (column * spacing + 0x8000) >> 16, np.float32(0)
            for x in range(count):
                total += sums[np.uint64(left + x)]
            cells[row, column] = total * scale
