"""The audit: the walks are tried again on the archive's own graph, with some labels hidden.

A pilot is a thin sample. It has few of the repeats, and little of the fine structure, that a large
archive's graph follows, so it can underrate walks by far. Each *lane* of the audit is one concept
with one fold hidden.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from klnp_spark.core.arrays import groups, locate, uniform
from klnp_spark.core.copies import find_leaders, typical_distance
from klnp_spark.core.lanes import MOST_LANES
from klnp_spark.core.solver import Solver
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.metrics import Points
from klnp_spark.learn.pilot import FOLDS, NEAR_COPY, Pilot, deal, most_telling, testable, two_sided
from klnp_spark.learn.prior import Term, predict
from klnp_spark.learn.sample import Draw, chances

_ENOUGH = 1500  # hidden shots; further folds are tried until there are so many
_JUDGED = 4000  # of the hidden shots, about the most that are scored
_REPEATED = 0.05  # the share of unlabelled shots with a labelled near-copy, from which that counts
_PATIENCE = 5  # a walk with α = 1 ends after so many times the shots that there are to a label
_ERROR = 0.2  # in a score, at worst; nearly all are a hundred times closer


class Labelled(NamedTuple):
    """All of the archive's labelled shots."""

    shot: np.ndarray  # ascending numbers
    labels: np.ndarray
    video: np.ndarray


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
    row, at = locate(labelled.shot, drawn.shot)
    twin, near = _twins(pilot, points), np.arange(len(labelled.shot))
    shared = np.bincount(twin[row], minlength=len(twin))[twin]
    unlabelled = np.delete(shared, row)
    met = np.count_nonzero(unlabelled) / max(len(unlabelled), 1)
    if met < _REPEATED and drawn.among <= 2 * len(drawn.pilot):
        return None
    # Near-copies are hidden together, unless unlabelled shots have labelled ones just as often.
    if 2 * met < np.count_nonzero(shared[row] > 1) / max(len(row), 1):
        _, first, group = np.unique(twin[row], return_index=True, return_inverse=True)
        near[at] = at[first[group]]
    folds = deal(labelled.labels, near, labelled.video)
    count = int(np.clip(FOLDS * _ENOUGH // max(len(folds), 1), 1, FOLDS))
    concepts = most_telling(labelled.labels, MOST_LANES)
    turn, place = np.divmod(np.arange(min(MOST_LANES, count * len(concepts))), len(concepts))
    concept, fold = concepts[place], (turn + place) % count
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


def _twins(pilot: Pilot, points: Points) -> np.ndarray:
    """A number for each of the `points`, shared by those that are near-copies in every view."""
    twin = np.zeros(1, np.int64)
    for view, space in pilot.spaces.items():
        radius = NEAR_COPY * typical_distance(pilot.points[view], space)
        leader = find_leaders(points[view], space, radius)
        twin = np.unique(twin * len(leader) + leader, return_inverse=True)[1]
    return twin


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
