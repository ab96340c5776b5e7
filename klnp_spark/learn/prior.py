"""The prior: a supervised guess at every shot's score, as a sum of ridge regressions.

The kernel is exp(−‖x − y‖). It is a mixture of RBF kernels of all widths, so it has none to tune.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from klnp_spark.core.arrays import groups, spans
from klnp_spark.core.cells import train_cells
from klnp_spark.core.space import Space, squared_distances
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.metrics import Placement, Points, place
from klnp_spark.learn.ridge import dual, primal
from klnp_spark.learn.sample import masks

KERNEL_RIDGE, LINEAR_RIDGE = 0.1, 1.0
_CONSTANT = 3.0  # the regressor behind a linear intercept, large so that the ridge spares it
_TILE = 2**18  # kernel values at a time
_WORK = 4e10  # operations, to fit one kernel expert
_PATCH = 256, 4096  # the fewest and the most labelled shots that a patch is meant to have


class Expert(NamedTuple):
    placement: Placement
    linear: bool
    ridge: float

    def describe(self) -> dict[str, object]:
        scalings = {metric.view: metric.name for metric in self.placement}
        kind = "linear" if self.linear else "kernel"
        return {"kind": kind, "ridge": self.ridge, "scaling": scalings}


class Patches(NamedTuple):
    """Labelled shots, placed, in runs of neighbours. Each run has its own kernel regression."""

    shots: np.ndarray
    runs: list[slice]
    centres: np.ndarray

    def predict(self, placed: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The mean of what the two nearest patches say, which smooths the seams between them."""
        out = np.zeros((len(placed), coefficients.shape[1]), np.float32)
        asked = min(len(self.runs), 2)
        nearest = np.argpartition(squared_distances(placed, self.centres), asked - 1)[:, :asked]
        for patch, at in groups(nearest.ravel()):
            run, rows = self.runs[patch], at // asked
            shots = self.shots[run].astype(np.float32, copy=False)
            for tile in spans(len(rows), max(_TILE // len(shots), 512)):
                out[rows[tile]] += kernel(placed[rows[tile]], shots) @ coefficients[run]
        return out / np.float32(asked)


@dataclass(frozen=True)
class Term:
    """A fitted regression."""

    placement: Placement
    patches: Patches | None  # None if linear
    coefficients: np.ndarray  # (the patches' shots or dimensions, columns)
    intercept: np.ndarray
    exponents: np.ndarray | None = None  # if given, the regressors are exp(placed @ exponents)

    def predict(self, points: Points, rows: slice | np.ndarray) -> np.ndarray:
        placed = place(self.placement, points, rows)
        if self.exponents is not None:
            placed = np.exp(np.minimum(placed @ self.exponents, 8))
        if self.patches is None:
            return placed @ self.coefficients + self.intercept
        return self.patches.predict(placed, self.coefficients) + self.intercept

    def weighted(self, weight: np.ndarray) -> "Term":
        factor = weight.astype(np.float32)
        return replace(
            self, coefficients=self.coefficients * factor, intercept=self.intercept * factor
        )

    def mixed(self, matrix: np.ndarray) -> "Term":
        return replace(
            self, coefficients=self.coefficients @ matrix, intercept=self.intercept @ matrix
        )


def predict(
    terms: list[Term], points: Points, rows: slice | np.ndarray = slice(None)
) -> np.ndarray:
    return reduce(np.add, (term.predict(points, rows) for term in terms))


def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    values = squared_distances(first, second)
    # The small offset keeps float32's rounding of a zero distance out of the square root.
    np.sqrt(np.add(np.abs(values, out=values), 1e-5, out=values), out=values)
    return np.exp(np.negative(values, out=values), out=values)


def fit(expert: Expert, points: Points, labels: np.ndarray, targets: np.ndarray) -> list[Term]:
    """Regress each column of `targets` on the rows that have `labels` in that column.

    If they are too many for one kernel regression, patches fit what a linear one gets wrong.
    """
    placement, rows = expert.placement, np.flatnonzero((labels != UNKNOWN).any(axis=1))
    if not len(rows):
        return []
    placed, labels, targets = place(placement, points, rows), labels[rows], targets[rows]
    count, terms = 1 if expert.linear else _patch_count(labels, placed.shape[1]), []
    if expert.linear or count > 1:
        design = np.hstack([placed, np.full((len(rows), 1), _CONSTANT, np.float32)])
        found = primal(design, labels, targets, expert.ridge if expert.linear else LINEAR_RIDGE)
        terms.append(Term(placement, None, found[:-1], found[-1] * _CONSTANT))
        if expert.linear:
            return terms
        targets -= design @ found
        del design
    patches, found = _fit_patches(placed, labels, targets, count, expert.ridge)
    return [*terms, Term(placement, patches, found, np.zeros(labels.shape[1], np.float32))]


def _fit_patches(
    placed: np.ndarray, labels: np.ndarray, targets: np.ndarray, count: int, ridge: float
) -> tuple[Patches, np.ndarray]:
    members, coefficients, centres = list(_divide(placed, count)), [], []
    for rows in members:
        shots = placed[rows]
        centres.append(shots.mean(axis=0))
        coefficients.append(dual(kernel(shots, shots), labels[rows], targets[rows], ridge))
    runs = list(starmap(slice, pairwise(accumulate(map(len, members), initial=0))))
    if count > 1:
        # Every executor is sent these shots, so many of them travel at half the size.
        placed = placed.clip(-6e4, 6e4, out=placed).astype(np.float16)[np.concatenate(members)]
    return Patches(placed, runs, np.array(centres)), np.concatenate(coefficients)


def _patch_count(labels: np.ndarray, width: int) -> int:
    """The fewest patches that the work allows. A kernel value costs as much as 150 dimensions."""
    share = np.array([len(rows) for rows, _ in masks(labels)]) / len(labels)
    solves = min((share**3).sum(), 7 + (np.minimum(share, 1 - share) ** 3).sum())
    size = np.arange(_PATCH[0], _PATCH[1] + 1)
    work = len(labels) * size * (2 * (width + 150) + solves * size / 3)
    return -(-len(labels) // int(size[work <= _WORK].max(initial=_PATCH[0])))


def _divide(placed: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """The rows of about `count` k-means clusters. One of twice the usual size is split."""
    if count == 1:
        yield np.arange(len(placed))
        return
    space = Space.plain(placed.shape[1])
    centres = train_cells(placed[:: -(-len(placed) // (48 * count))], space, count).centres
    for _, rows in groups(squared_distances(placed, centres).argmin(axis=1)):
        parts = -(-len(rows) * count // (2 * len(placed)))
        yield from (rows[first::parts] for first in range(parts))
