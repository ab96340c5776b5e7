"""The prior: a supervised guess at every shot's score, as a sum of ridge regressions.

The kernel is exp(−‖x − y‖). It is a mixture of RBF kernels of all widths, so it has none to tune.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from klnp_spark.core.arrays import groups, spans
from klnp_spark.core.cells import train_cells
from klnp_spark.core.jit import bare_kernel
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
_SERIES = np.array([1 / (4**n * math.factorial(n)) for n in range(8, -1, -1)], np.float32)
_OVERLAP = 0.3  # the share of labelled shots, nearest a seam, that the patch across it has too


class Expert(NamedTuple):
    placement: Placement
    linear: bool
    ridge: float
    patch: int = _PATCH[1]  # the most labelled shots in each, if there must be several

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
        """Each shot is scored by the nearest patch."""
        out = np.zeros((len(placed), coefficients.shape[1]), np.float32)
        for patch, rows in groups(squared_distances(placed, self.centres).argmin(axis=1)):
            run = self.runs[patch]
            shots = self.shots[run].astype(np.float32, copy=False)
            for tile in spans(len(rows), max(_TILE // len(shots), 512)):
                out[rows[tile]] = kernel(placed[rows[tile]], shots) @ coefficients[run]
        return out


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

    def weighted(self, weight: np.ndarray) -> Term:
        factor = weight.astype(np.float32)
        return replace(
            self, coefficients=self.coefficients * factor, intercept=self.intercept * factor
        )

    def mixed(self, matrix: np.ndarray) -> Term:
        return replace(
            self, coefficients=self.coefficients @ matrix, intercept=self.intercept @ matrix
        )


def predict(
    terms: list[Term], points: Points, rows: slice | np.ndarray = slice(None)
) -> np.ndarray:
    return reduce(np.add, (term.predict(points, rows) for term in terms))


def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For float32 points. It is quickest if both are the same array."""
    values = first @ second.T
    _decay(values, np.vecdot(first, first), np.vecdot(second, second))
    return values


@bare_kernel
def _decay(products: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Turn dot products into exp(−‖x − y‖), to within 1e-6, given the squared norms.

    It is the series for exp(d/4), raised to the power −4, which takes a third of NumPy's time.
    """
    for row in range(len(first)):
        line, norm = products[row], first[row]
        for at in range(len(second)):
            # The small offset keeps float32's rounding of a zero distance out of the square root.
            d = np.sqrt(abs(norm + second[at] - (line[at] + line[at])) + np.float32(1e-5))
            root = np.float32(0)
            for power in range(len(_SERIES)):
                root = root * d + _SERIES[power]
            line[at] = np.float32(1) / ((root * root) * (root * root))


def fit(expert: Expert, points: Points, labels: np.ndarray, targets: np.ndarray) -> list[Term]:
    """Regress each column of `targets` on the rows that have `labels` in that column.

    If they are too many for one kernel regression, patches fit what a linear one gets wrong.
    """
    placement, rows = expert.placement, np.flatnonzero((labels != UNKNOWN).any(axis=1))
    if not len(rows):
        return []
    placed, labels, targets = place(placement, points, rows), labels[rows], targets[rows]
    count, terms = 1 if expert.linear else _patch_count(labels, placed.shape[1], expert.patch), []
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
    centres, members = _divide(placed, count)
    coefficients = []
    for rows in members:
        shots = placed[rows]
        coefficients.append(dual(kernel(shots, shots), labels[rows], targets[rows], ridge))
    runs = list(starmap(slice, pairwise(accumulate(map(len, members), initial=0))))
    if count > 1:
        # Every executor is sent these shots, so many of them travel at half the size.
        placed = placed.clip(-6e4, 6e4, out=placed).astype(np.float16)[np.concatenate(members)]
    return Patches(placed, runs, centres), np.concatenate(coefficients)


def _patch_count(labels: np.ndarray, width: int, patch: int) -> int:
    """The fewest patches that the work allows. A kernel value costs as much as 150 dimensions."""
    share = np.array([len(rows) for rows, _ in masks(labels)]) / len(labels)
    solves = min((share**3).sum(), 7 + (np.minimum(share, 1 - share) ** 3).sum())
    size = np.arange(_PATCH[0], _PATCH[1] + 1)
    work = len(labels) * size * (2 * (width + 150) + solves * size / 3)
    most = size[work <= _WORK].max(initial=_PATCH[0])
    return 1 if len(labels) <= most else math.ceil(len(labels) * (1 + _OVERLAP) / min(most, patch))


def _divide(placed: np.ndarray, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The centres and rows of about `count` k-means clusters, which overlap at their seams.

    One of over twice the usual size is thinned.
    """
    centres = placed[:1]
    if count > 1:
        sample = placed[:: -(-len(placed) // (48 * count))]
        centres = train_cells(sample, Space.plain(placed.shape[1]), count).centres
    distance, row = squared_distances(placed, centres), np.arange(len(placed))
    patch = distance.argmin(axis=1)
    if len(centres) > 1:
        distance -= distance[row, patch, None]
        distance[row, patch] = np.inf
        near_seam = np.argsort(distance.min(axis=1), kind="stable")[: int(_OVERLAP * len(row))]
        row, patch = np.r_[row, near_seam], np.r_[patch, distance[near_seam].argmin(axis=1)]
    filled = {at: row[of][:: -(-len(of) * count // (2 * len(row)))] for at, of in groups(patch)}
    return centres[list(filled)], list(filled.values())
