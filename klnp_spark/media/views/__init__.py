"""The five views of the two papers. Each is balanced so that Euclidean distance suits it."""

from collections.abc import Callable, Iterable

import numpy as np

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.media.views.canvas import Canvas
from klnp_spark.media.views.colour import colour_histogram, colour_moments
from klnp_spark.media.views.correlogram import correlogram
from klnp_spark.media.views.texture import edge_layout, wavelet_texture

_VIEWS: dict[str, tuple[Callable[[Canvas], np.ndarray], int]] = {
    "colour_moments": (colour_moments, 225),
    "edge_layout": (edge_layout, 75),
    "correlogram": (correlogram, 144),
    "colour_histogram": (colour_histogram, 131),
    "wavelet_texture": (wavelet_texture, 20),
}
WIDTHS = {name: width for name, (_, width) in _VIEWS.items()}
KLNP_VIEWS = ("colour_moments", "edge_layout", "correlogram")


def describe(picture: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
    """A float32 vector for each named view of an (h, w, 3) uint8 RGB picture, less its bars."""
    canvas, vectors = Canvas(picture), {}
    for name in names:
        if name not in _VIEWS:
            raise InputError(
                f"There is no view {name!r}.{did_you_mean(name, _VIEWS)} "
                f"The papers' views are {', '.join(_VIEWS)}."
            )
        vectors[name] = _VIEWS[name][0](canvas).astype(np.float32).ravel()
    return vectors
