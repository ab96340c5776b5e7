"""The pilot: a few thousand shots on which choices are tried by five-fold cross-validation.

An array of *folded* values is (shots, FOLDS, concepts): one answer for each fold left out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from klnp_spark.core.copies import find_leaders, typical_distance
from klnp_spark.core.search import make_lists
from klnp_spark.core.solver import Solver
from klnp_spark.core.space import Space
from klnp_spark.core.weights import Rule
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.metrics import Points

FOLDS = 5
_COPY, NEAR_COPY = 1e-3, 0.1  # of a typical gap between shots
_LONGEST_WALK = 1e4  # for α = 1, so that no row needs a path to a label; more if labels are few
_RESIDUAL = 1e-3


@dataclass(frozen=True)
class Pilot:
    points: Points
    spaces: dict[str, Space]
    labels: np.ndarray  # (shots, concepts) of 1, 0 and UNKNOWN
    chance: np.ndarray  # that each label had of being in the pilot
    fold: np.ndarray

    @classmethod
    def of(
        cls,
        points: Points,
        spaces: dict[str, Space],
        labels: np.ndarray,
        chance: np.ndarray,
        video: np.ndarray,
    ) -> Pilot:
        """Merge copies, and keep near-copies, and the shots of one `video`, in one fold."""
        joined = np.hstack([spaces[view].embed(points[view]) for view in points])
        plain = Space.plain(joined.shape[1])
        distinct = np.unique(find_leaders(joined, plain, 0))
        gap = typical_distance(joined[distinct], plain)
        kept, first = np.unique(find_leaders(joined, plain, _COPY * gap), return_inverse=True)
        merged = np.full((len(kept), labels.shape[1]), UNKNOWN, np.int8)
        np.maximum.at(merged, first, labels)
        likeliest = np.zeros(merged.shape, np.float32)
        np.maximum.at(likeliest, first, chance)
        near = find_leaders(joined[kept], plain, NEAR_COPY * gap)
        fold = deal(merged, near, video[kept])
        return cls({v: p[kept] for v, p in points.items()}, spaces, merged, likeliest, fold)

    @cached_property
    def training(self) -> np.ndarray:
        """The folded labels."""
        hidden = self.fold[:, None, None] == np.arange(FOLDS)[:, None]
        return np.where(hidden, np.int8(UNKNOWN), self.labels[:, None])

    def held_out(self, folded: np.ndarray) -> np.ndarray:
        """(shots, concepts) what each shot was given while its own fold was hidden."""
        return folded[np.arange(len(folded)), self.fold]

    def neighbours(self, view: str, rule: Rule) -> np.ndarray:
        """(shots, k) rows, nearest first."""
        points, space = self.points[view], self.spaces[view]
        rows, k = np.arange(len(points), dtype=np.int32), min(rule.k, len(points) - 1)
        if not k:
            return np.empty((len(points), 0), np.int32)
        keys, radius = rows.astype(np.int64), np.full(len(rows), np.inf)
        lists = make_lists(points, keys, radius, space, rule.dot_kernel(space), k)
        lists.compare(slice(0, len(points)), space.mean, rows, mutual=False)
        return lists.found().key.reshape(-1, k).astype(np.int32)

    def graph(self, view: str, rule: Rule, neighbours: np.ndarray) -> sparse.csr_array:
        near, rows = np.ascontiguousarray(neighbours[:, : rule.k]), np.arange(len(neighbours))
        weights = rule.weights(self.points[view], rows, near, self.spaces[view])[0]
        starts = np.arange(len(near) + 1, dtype=np.int32) * np.int32(near.shape[1])
        matrix = sparse.csr_array((weights.ravel(), near.ravel().copy(), starts), (len(near),) * 2)
        matrix.eliminate_zeros()
        return matrix

    def propagate(
        self,
        matrix: sparse.csr_array,
        alpha: float,
        prior: np.ndarray | None = None,
        clamped: bool = True,
    ) -> np.ndarray:
        """Held-out scores, less their mean, of f = α·W f + (1 − α)·prior with the labels clamped.

        Unless `clamped`, they are those of f = α·W f + y, with y = ±1. `prior` is folded.
        """
        known, labels = self.training != UNKNOWN, self.training.astype(np.float32)
        if clamped:
            rest = np.float32(0) if prior is None else np.float32(1 - alpha) * prior
            source, free = np.where(known, labels - base_rates(self.training), rest), ~known
        else:
            source, free = np.where(known, 2 * labels - 1, np.float32(0)), np.ones_like(known)
        if alpha == 1:
            alpha -= np.clip(known.mean() / 0.02, 0.05, 1) / _LONGEST_WALK
        shape = len(known), -1
        indices, indptr = sparse.safely_cast_index_arrays(matrix)
        solver = Solver(indptr, indices, matrix.data * alpha, 0)
        free, source = free.reshape(shape), source.reshape(shape)
        residual = np.full(free.shape[1], min(_RESIDUAL * np.sqrt(1 - alpha), 0.1 * (1 - alpha)))
        values = solver.solve(free, (slice(None), source), source[:0], residual)
        values = values.reshape(known.shape)
        # Hiding a positive lowers every score, which would count against the method that hid it.
        mean = values.sum(axis=0, where=~known) / np.maximum((~known).sum(axis=0), 1)
        return self.held_out(values) - mean[self.fold].astype(np.float32)

    def average_precisions(self, scores: np.ndarray) -> np.ndarray:
        return average_precisions(self.labels, scores, 1 / np.maximum(self.chance, 1e-30))


def average_precisions(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Each concept's AP from held-out scores, or NaN where its labels cannot give one."""
    out = np.full(labels.shape[1], np.nan)
    for column in np.flatnonzero(testable(labels)):
        rows = np.flatnonzero(labels[:, column] != UNKNOWN)
        rows = rows[np.lexsort((labels[rows, column], -scores[rows, column]))]
        weight = np.ones(len(rows)) if weights is None else weights[rows, column]
        hits = weight * labels[rows, column]
        out[column] = hits @ (np.cumsum(hits) / np.cumsum(weight)) / hits.sum()
    return out


def base_rates(labels: np.ndarray) -> np.ndarray:
    """The share of positives among the known labels, along the first axis."""
    known = np.maximum((labels != UNKNOWN).sum(axis=0), 1)
    return ((labels == 1).sum(axis=0) / known).astype(np.float32)


def two_sided(labels: np.ndarray) -> np.ndarray:
    """The concepts that have a label of each kind."""
    return (labels == 1).any(axis=0) & (labels == 0).any(axis=0)


def testable(labels: np.ndarray) -> np.ndarray:
    """The concepts that keep a label of each kind when one is hidden."""
    return rarer(labels) >= 2


def rarer(labels: np.ndarray) -> np.ndarray:
    """How many labels each concept has of its rarer kind."""
    return np.minimum((labels == 1).sum(axis=0), (labels == 0).sum(axis=0))


def deal(labels: np.ndarray, near: np.ndarray, video: np.ndarray) -> np.ndarray:
    """Deal whole groups to the folds in turn, those with the same rarest concept one by one."""
    rows, labelled = np.arange(len(labels)), (labels != UNKNOWN).any(axis=1)
    if len(np.unique(video[labelled])) < FOLDS:
        # Too few videos to fill the folds, so each is cut into stretches. Rows are in time order.
        video = video * FOLDS + _stretches(video, labelled)
    first = np.unique(video, return_index=True)[1][np.unique(video, return_inverse=True)[1]]
    ends = np.r_[rows, rows], np.r_[near, first]
    joins = sparse.coo_array((np.ones(len(ends[0])), ends), (len(rows),) * 2)
    count, group = connected_components(joins, directed=False)
    positive = labels[:, np.argsort((labels == 1).sum(axis=0), kind="stable")] == 1
    rarest = np.where(positive.any(axis=1), positive.argmax(axis=1), labels.shape[1] + ~labelled)
    stratum = np.full(count, labels.shape[1] + 1)
    np.minimum.at(stratum, group, rarest)
    order = np.lexsort((np.random.default_rng(0).random(count), stratum))
    return np.argsort(order)[group] % FOLDS


def _stretches(video: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    stretch = np.zeros(len(video), int)
    for name in np.unique(video[labelled]):
        rows = np.flatnonzero((video == name) & labelled)
        stretch[rows] = np.arange(len(rows)) * FOLDS // len(rows)
    return stretch
