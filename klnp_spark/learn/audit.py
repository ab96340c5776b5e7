"""The audit: the walks are tried again on the archive's own graph, with some labels hidden.

A pilot is a thin sample. It has few of the repeats, and little of the fine structure, that a large
archive's graph follows, so it can underrate walks by far. Each *lane* of the audit is one concept
with one fold hidden.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from klnp_spark.core.arrays import groups, locate, uniform
from klnp_spark.core.lanes import MOST_LANES
from klnp_spark.core.solver import Solver
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.hiding import Labelled, deal_like_unlabelled
from klnp_spark.learn.metrics import Points
from klnp_spark.learn.pilot import FOLDS, Pilot, rarer, testable, two_sided
from klnp_spark.learn.prior import Term, predict
from klnp_spark.learn.sample import Draw, chances

_LEAST = 30  # labelled shots; with fewer, what an audit favours is chance, and ranks worse
_ENOUGH = 1500  # hidden shots; further folds are tried until there are so many
_JUDGED = 4000  # of the hidden shots, about the most that are scored
_KIN = 0.05  # the share of unlabelled shots with labelled kin, from which that counts
_VALUES = 2**20  # shots times lanes; a small archive can afford more lanes
_TELLING = 20  # labels of the rarer kind, which a concept should have
_PATIENCE = 5  # a walk with α = 1 ends after so many times the shots that there are to a label
_ERROR = 0.4  # in a score, at worst; nearly all are a hundred times closer


@dataclass(frozen=True)
class Audit:
    concept: np.ndarray  # of each lane
    given: np.ndarray  # (labelled shots, lanes) the labels that are not hidden
    judged: np.ndarray  # ascending numbers of hidden shots, and of some unlabelled ones
    truth: np.ndarray  # (judged, lanes) the labels that are hidden
    prior: np.ndarray  # (judged, lanes) from the labels given
    views: list[str]  # those worth walking
    shots: int  # in the archive


def plan_audit(
    pilot: Pilot,
    drawn: Draw,
    points: Points,
    labelled: Labelled,
    views: list[str],
    refit: Callable[[np.ndarray], list[Term]],
) -> Audit | None:
    """None if the pilot shows all that the archive would, or if too few labels can be hidden.

    `refit` gives the prior with some of the drawn shots hidden.
    """
    if len(labelled.labels) < _LEAST or not testable(labelled.labels).any():
        return None
    folds, kin = deal_like_unlabelled(pilot, drawn, {v: points[v] for v in views}, labelled)
    if kin < _KIN and drawn.among <= 2 * len(drawn.pilot):
        return None
    row, at = locate(labelled.shot, drawn.shot)
    concept, fold = _lanes(labelled.labels, drawn.among)
    labels, hidden = labelled.labels[:, concept], folds[:, None] == fold
    truth = np.where(hidden[at], labels[at], np.int8(UNKNOWN))
    judged = np.flatnonzero((truth != UNKNOWN).any(axis=1))
    judged = judged[uniform(drawn.shot[row[judged]] + 2**42) < chances(truth[judged], _JUDGED)]
    given = np.where(hidden, np.int8(UNKNOWN), labels)
    if not len(lanes := np.flatnonzero(testable(truth[judged]) & two_sided(given))):
        return None
    concept, shape = concept[lanes], (len(drawn.shot), len(lanes))
    prior, answers = np.zeros(shape, np.float32), np.full(shape, UNKNOWN, np.int8)
    answers[row[judged]] = truth[np.ix_(judged, lanes)]
    for number, inside in groups(folds[at[judged]]):
        terms, rows = refit(row[folds[at] == number]), row[judged[inside]]
        prior[rows] = predict(terms, points, rows)[:, concept]
    rows = np.union1d(row[judged], np.delete(np.arange(len(drawn.shot)), row))
    found = drawn.shot[rows], answers[rows], prior[rows]
    return Audit(concept, given[:, lanes], *found, views, drawn.among)


def _lanes(labels: np.ndarray, shots: int) -> tuple[np.ndarray, np.ndarray]:
    """Each lane's concept and fold. The concepts run from common to rare, to stand for the rest."""
    lanes = int(np.clip(_VALUES // shots, MOST_LANES, 4 * MOST_LANES))
    folds = int(np.clip(FOLDS * _ENOUGH // len(labels), 1, FOLDS))
    count = rarer(labels)
    concepts = np.argsort(-count, kind="stable")[: np.sum(count >= min(_TELLING, count.max() / 2))]
    concepts = concepts[np.unique(np.linspace(0, len(concepts) - 1, lanes).round().astype(int))]
    turn, place = np.divmod(np.arange(min(lanes, folds * len(concepts))), len(concepts))
    return concepts[place], (turn + place) % folds


def walk_lanes(
    matrix: sparse.csr_array, row: np.ndarray, value: np.ndarray, alpha: float, wanted: np.ndarray
) -> np.ndarray:
    """(wanted rows, lanes) what a walk gathers from the `row`s that have a `value`, and not NaN."""
    free = np.ones((matrix.shape[0], value.shape[1]), bool)
    free[row] = np.isnan(value)
    density = np.maximum((~free[row]).sum(axis=0), 1) / len(free)
    alpha = min(alpha, 1 - density.min() / _PATIENCE)
    indices, indptr = sparse.safely_cast_index_arrays(matrix)
    solver, source = Solver(indptr, indices, matrix.data * alpha, 0), np.nan_to_num(value)
    no_halo = np.empty((0, value.shape[1]), np.float32)
    return solver.solve(free, (row, source), no_halo, _ERROR * (1 - alpha + density))[wanted]
