"""The prior: a supervised guess at every shot's score, as a sum of ridge regressions.

The kernel is exp(−‖x − y‖). It is a mixture of RBF kernels of all widths, so it has none to tune.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from klnp_spark.core.arrays import spans
from klnp_spark.core.space import squared_distances
from klnp_spark.learn.metrics import Placement, place
from klnp_spark.learn.pilot import Points
from klnp_spark.learn.sample import masks

KERNEL_RIDGE, LINEAR_RIDGE = 0.1, 1.0
_TILE = 2**19  # kernel values at a time

Design = Callable[[np.ndarray], np.ndarray]  # some rows' regressors


class Expert(NamedTuple):
    placement: Placement
    linear: bool

    def describe(self) -> dict[str, object]:
        scalings = {metric.view: metric.name for metric in self.placement}
        return {"kind": "linear" if self.linear else "kernel", "scaling": scalings}


@dataclass(frozen=True)
class Term:
    """A fitted expert."""

    placement: Placement
    landmarks: np.ndarray | None  # placed; None if linear
    coefficients: np.ndarray  # (landmarks or dimensions, columns)
    intercept: np.ndarray
    exponents: np.ndarray | None = None  # if given, the regressors are exp(placed @ exponents)

    def predict(self, points: Points, rows: slice) -> np.ndarray:
        placed = place(self.placement, points, rows)
        if self.exponents is not None:
            placed = np.exp(np.minimum(placed @ self.exponents, 8))
        if self.landmarks is None:
            return placed @ self.coefficients + self.intercept
        tiles = spans(len(placed), max(_TILE // len(self.landmarks), 128))
        parts = [kernel(placed[tile], self.landmarks) @ self.coefficients for tile in tiles]
        return np.concatenate(parts) + self.intercept

    def weighted(self, weight: np.ndarray) -> "Term":
        factor = weight.astype(np.float32)
        return replace(
            self, coefficients=self.coefficients * factor, intercept=self.intercept * factor
        )

    def mixed(self, matrix: np.ndarray) -> "Term":
        return replace(
            self, coefficients=self.coefficients @ matrix, intercept=self.intercept @ matrix
        )


def predict(terms: list[Term], points: Points, rows: slice = slice(None)) -> np.ndarray:
    return np.sum([term.predict(points, rows) for term in terms], axis=0)


def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    values = squared_distances(first, second)
    # The small offset keeps float32's rounding of a zero distance out of the square root.
    np.sqrt(np.add(np.abs(values, out=values), 1e-5, out=values), out=values)
    return np.exp(np.negative(values, out=values), out=values)


def fit(
    expert: Expert, points: Points, labels: np.ndarray, targets: np.ndarray, landmarks: np.ndarray
) -> Term:
    """Regress each column of `targets` on the rows that have `labels` in that column.

    A kernel expert is exact for a column whose rows are all among the ascending `landmarks`, and
    is otherwise the best that the landmarks can do.
    """
    placement, parts = expert.placement, list(masks(labels))
    anchors = None if expert.linear else place(placement, points, landmarks)
    width = sum(len(metric.mean) for metric in placement) if anchors is None else len(anchors)
    coefficients = np.zeros((width, labels.shape[1]), np.float32)
    intercept = np.zeros(labels.shape[1], np.float32)

    def design(rows: np.ndarray) -> np.ndarray:
        placed = place(placement, points, rows)
        return placed if anchors is None else kernel(placed, anchors)

    penalty = np.eye(width) * LINEAR_RIDGE if anchors is None else None
    among = None if anchors is None else kernel(anchors, anchors)
    primal = None
    for rows, columns in parts:
        wanted = targets[np.ix_(rows, columns)]
        if among is None and len(rows) <= width:
            placed = design(rows)
            dual, intercept[columns] = _dual(placed @ placed.T, wanted, LINEAR_RIDGE)
            coefficients[:, columns] = placed.T @ dual
        elif among is not None and np.isin(rows, landmarks).all():
            at = np.searchsorted(landmarks, rows)
            found = _dual(among[at][:, at], wanted, KERNEL_RIDGE)
            coefficients[np.ix_(at, columns)], intercept[columns] = found
        else:
            if primal is None:
                everyone = np.unique(np.concatenate([part[0] for part in parts]))
                penalty = penalty if among is None else KERNEL_RIDGE * among
                primal = _Primal(design, everyone, targets * (labels >= 0), np.asarray(penalty))
            coefficients[:, columns], intercept[columns] = primal.solve(rows, columns)
    return Term(placement, anchors, coefficients, intercept)


def _dual(gram: np.ndarray, targets: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients by row, and an intercept that is not shrunk. `gram` is overwritten."""
    gram[np.diag_indices(len(gram))] += ridge + 1e-5 * gram.diagonal().max()
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    sides = np.column_stack([targets, np.ones(len(gram))]).astype(gram.dtype)
    solved = cho_solve(factor, sides, check_finite=False)
    intercept = solved[:, :-1].sum(axis=0) / solved[:, -1].sum()
    return solved[:, :-1] - np.outer(solved[:, -1], intercept), intercept


class _Primal:
    """The normal equations of all labelled rows, from which those of most of them are quick."""

    def __init__(
        self, design: Design, rows: np.ndarray, targets: np.ndarray, penalty: np.ndarray
    ) -> None:
        self._design, self._rows, self._targets, self._penalty = design, rows, targets, penalty
        # Centring takes out the largest eigenvalue, which lets the products be float32.
        self._centre = design(rows[:: -(-len(rows) // 256)]).mean(axis=0)
        self._gram, self._sum, self._moment = self._sums(rows)

    def solve(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        missing = np.setdiff1d(self._rows, rows, assume_unique=True)
        gram, total, _ = self._sums(min(rows, missing, key=len))
        if len(missing) < len(rows):
            gram, total = self._gram - gram, self._sum - total
        mean, base = total / len(rows), self._targets[np.ix_(rows, columns)].mean(axis=0)
        gram += self._penalty - np.outer(total, mean)
        gram[np.diag_indices(len(gram))] += 1e-6 * np.abs(self._gram).sum(axis=0).max()
        factor = cho_factor(gram, overwrite_a=True, check_finite=False)
        solved = cho_solve(factor, self._moment[:, columns] - np.outer(total, base))
        return solved, base - (mean + self._centre) @ solved

    def _sums(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        width = len(self._centre)
        gram, total = np.zeros((width, width)), np.zeros(width)
        moment = np.zeros((width, self._targets.shape[1]))
        for batch in spans(len(rows), 4096):
            regressors = self._design(rows[batch])
            regressors -= self._centre
            gram += regressors.T @ regressors
            total += regressors.sum(axis=0, dtype=np.float64)
            moment += regressors.T @ self._targets[rows[batch]]
        return gram, total, moment
