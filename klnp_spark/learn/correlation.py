"""Concepts that go together, or exclude each other, lend each other their priors."""

import numpy as np

from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.pilot import FOLDS, Pilot, base_rates, testable
from klnp_spark.learn.stacking import Stack

_MOST_CONCEPTS = 1000
_FIRMNESS = 40.0
_DEFAULT = 0.15  # the weight of what other concepts say, beside 1 for a concept's own prior


def couple(pilot: Pilot, folded: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The better folded prior, and the (concepts, concepts) matrix that turns a prior into it."""
    concepts = pilot.labels.shape[1]
    if concepts > _MOST_CONCEPTS or testable(pilot.labels).sum() < 2:
        return None
    lent = np.stack([folded[:, f] @ _lending(pilot.training[:, f]) for f in range(FOLDS)], axis=1)
    stack = Stack(np.array([pilot.held_out(folded), pilot.held_out(lent)]), pilot.labels, _FIRMNESS)
    own, others = stack.weights(stack.pooled(np.array([1, _DEFAULT])))
    share = (others / (own + others)).astype(np.float32)
    return folded + share * (lent - folded), np.diag(1 - share) + _lending(pilot.labels) * share


def _lending(labels: np.ndarray) -> np.ndarray:
    """Column c sums the other concepts' priors by their correlation with c, on c's own scale."""
    known = labels != UNKNOWN
    centred = (labels - base_rates(labels)) * known
    covariance = centred.T @ centred / np.maximum(known.sum(axis=0), 1).astype(np.float32)
    variance = covariance.diagonal().copy()
    np.fill_diagonal(covariance, 0)
    return covariance / np.where(variance > 0, variance, np.float32(1))[:, None]
