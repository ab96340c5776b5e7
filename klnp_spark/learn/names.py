"""Concepts by name: in a view that embeds both text and pictures, a name is a point too."""

from typing import Protocol

import numpy as np

from klnp_spark.learn.metrics import Metric
from klnp_spark.learn.prior import Term

_ANYTHING = (
    "an object", "a person", "an animal", "a place", "a plant", "a building", "a vehicle",
    "a landscape", "a room", "food", "a machine", "a crowd", "a city", "nature", "a sign",
    "an event",
)  # fmt: skip


class Namer(Protocol):
    @property
    def view(self) -> str:
        """The text-image view."""

    @property
    def key(self) -> str:
        """Changes whenever `vectors` would."""

    def vectors(self, concepts: list[str]) -> np.ndarray:
        """(concepts, d), in that view."""


def name_vectors(namer: Namer, concepts: list[str]) -> np.ndarray:
    """Some pictures are like any caption at all, so most of what all captions share is removed."""
    vectors = namer.vectors([*concepts, *_ANYTHING])
    return vectors[: len(concepts)] - 0.7 * vectors[len(concepts) :].mean(axis=0)


def name_term(view: str, points: np.ndarray, vectors: np.ndarray) -> Term:
    """How well each shot fits each name, with mean 0 and spread 1 over the sample `points`.

    It grows exponentially with similarity, so that the few good matches speak for their neighbours.
    """
    mean, none = points.mean(axis=0, dtype=np.float64), np.empty((points.shape[1], 0), np.float32)
    centred = Metric(view, "none", mean, np.ones(len(mean)), none, none[0])
    similarity = centred.embed(points) @ vectors.T.astype(np.float32)
    factor = 0.5 * _inverse(similarity.std(axis=0))
    fit = np.exp(np.minimum(similarity * factor, 8))
    scale, exponents = _inverse(fit.std(axis=0)), (vectors.T * factor).astype(np.float32)
    return Term((centred,), None, np.diag(scale), -fit.mean(axis=0) * scale, exponents)


def _inverse(spread: np.ndarray) -> np.ndarray:
    return 1 / np.where(spread > 1e-9, spread, np.float32(np.inf))
