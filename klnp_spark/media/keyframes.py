"""From a decoded frame to the picture that a viewer sees, made small."""

from fractions import Fraction

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter

from klnp_spark.media.pictures import LONGER_SIDE, SHORTER_SIDE
from klnp_spark.media.tones import colour_matrix, standard_range


class Developer:
    """Makes keyframes for one file. It keeps its scaler, which is slow to set up."""

    def __init__(self, pixel_aspect: Fraction) -> None:
        self._pixel_aspect, self._scaler = pixel_aspect, VideoReformatter()

    def __call__(self, frame: av.VideoFrame | np.ndarray) -> np.ndarray:
        """Upright, with square pixels and no combing, as (height, width, 3) 8-bit RGB."""
        if isinstance(frame, np.ndarray):
            return frame
        width, height = float(frame.width * self._pixel_aspect), frame.height
        scale = min(1, SHORTER_SIDE / min(width, height), LONGER_SIDE / max(width, height))
        small = self._scaler.reformat(
            _one_field(frame) if frame.interlaced_frame and height > 1 else frame,
            max(1, round(width * scale)),
            max(1, round(height * scale)),
            "rgb24",
            src_colorspace=colour_matrix(frame),
            interpolation="AREA",
            threads=1,
        )
        return np.array(_upright(standard_range(small.to_ndarray(), frame), small), order="C")


def _one_field(frame: av.VideoFrame) -> av.VideoFrame:
    """A field has about as many lines as a keyframe, or more, and shows a single instant."""
    graph = Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
        f":colorspace={frame.colorspace}:range={frame.color_range}",
    )
    graph.link_nodes(source, graph.add("field"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


def _upright(picture: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Apply the display matrix, which takes (x, y) to (a·x + c·y, b·x + d·y)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return picture
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        picture, a, d = picture.swapaxes(0, 1), c, b
    return picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
