"""A video's colours as an ordinary screen shows them."""

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc

_KNOWN_MATRICES = {0, 1, 4, 5, 6, 7, 9}  # the codes of ITU-T H.273 that FFmpeg's scaler takes
_WHITE_NITS = 203  # where ITU-R BT.2408 puts ordinary white in high dynamic range
_KNEE = 0.8  # brighter light is squeezed into what is left below white
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def colour_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """None if the frame's tag will do. Otherwise what players assume from its size."""
    if frame.colorspace in _KNOWN_MATRICES or frame.format.is_rgb:
        return None
    return Colorspace.ITU709 if frame.height >= 720 else Colorspace.ITU601


def standard_range(picture: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Tone-map 8-bit RGB made from a PQ or HLG frame, which would look pale and flat.

    FFmpeg can too, but takes seconds to set up for each file. The curves are ITU-R BT.2100's.
    """
    code = np.linspace(0, 1, 256, dtype=np.float32)
    if frame.color_trc == ColorTrc.SMPTE2084:
        root = code ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        nits = (10_000 * ratio ** (1 / 0.1593017578125))[picture]
    elif frame.color_trc == ColorTrc.ARIB_STD_B67:
        upper = (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(code <= 0.5, code**2 / 3, upper)[picture]
        nits = 1000 * scene * (scene @ np.array([[0.2627], [0.678], [0.0593]], np.float32)) ** 0.2
    else:
        return picture
    light = nits / _WHITE_NITS
    if frame.color_primaries == ColorPrimaries.BT2020:
        light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    squeezed = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.rint(255 * np.minimum(light, np.maximum(squeezed, _KNEE)) ** (1 / 2.4)).astype(
        np.uint8
    )
