"""Concepts by name: in a view that embeds both text and pictures, a name is a point too."""

from typing import Protocol

import numpy as np

from klnp_spark.learn.metrics import Metric
from klnp_spark.learn.prior import Term


class Namer(Protocol):
    @property
    def view(self) -> str:
        """The text-image view."""

    @property
    def key(self) -> str:
        """Changes whenever `vectors` would."""

    def vectors(self, concepts: list[str]) -> np.ndarray:
        """(concepts, d), in that view."""


def name_term(view: str, points: np.ndarray, vectors: np.ndarray) -> Term:
    """Each shot's similarity to each name, with mean 0 and spread 1 over the sample `points`."""
    mean, none = points.mean(axis=0, dtype=np.float64), np.empty((points.shape[1], 0), np.float32)
    centred = Metric(view, "none", mean, np.ones(len(mean)), none, none[0])
    spread = (centred.embed(points) @ vectors.T).std(axis=0)
    coefficients = vectors.T / np.where(spread > 0, spread, np.inf)
    return Term((centred,), None, coefficients.astype(np.float32), np.zeros(len(vectors), "f4"))
