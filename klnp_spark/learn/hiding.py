"""Which labels the audit hides together, so that a hidden shot is placed as an unlabelled one is.

Shots of one video, and near-copies, give each other's labels away. That is a leak if unlabelled
shots have no such kin among the labelled, and is the very thing to measure if they do.
"""

from typing import NamedTuple

import numpy as np

from klnp_spark.core.arrays import locate, uniform
from klnp_spark.core.copies import find_leaders, typical_distance
from klnp_spark.learn.metrics import Points
from klnp_spark.learn.pilot import NEAR_COPY, Pilot, deal
from klnp_spark.learn.sample import Draw


class Labelled(NamedTuple):
    """All of the archive's labelled shots."""

    shot: np.ndarray  # ascending numbers
    labels: np.ndarray
    video: np.ndarray  # a number for each
    drawn_video: np.ndarray  # in the same numbers, for each drawn shot


def deal_like_unlabelled(
    pilot: Pilot, drawn: Draw, points: Points, labelled: Labelled
) -> tuple[np.ndarray, float]:
    """Each labelled shot's fold, and about the share of unlabelled shots that have labelled kin."""
    (row, at), count = locate(labelled.shot, drawn.shot), len(labelled.shot)
    twin, near = _twins(pilot, points), np.arange(count)
    apart, copied = _apart(twin[row], np.delete(twin, row))
    _, first, group = np.unique(twin[row], return_index=True, return_inverse=True)
    near[at] = np.where(apart, at, at[first[group]])
    video = labelled.video
    apart, filmed = _apart(video, np.delete(labelled.drawn_video, row))
    # A run of labelled shots stays whole even so, as no unlabelled shot lies inside one.
    run = np.cumsum((np.diff(labelled.shot, prepend=-2) > 1) | (np.diff(video, prepend=-1) != 0))
    return deal(labelled.labels, near, np.where(apart, -run, video)), max(copied, filmed)


def _apart(labelled: np.ndarray, unlabelled: np.ndarray) -> tuple[np.ndarray, float]:
    """From shots' groups: the labelled ones to deal apart, and the share of others with kin."""
    size = np.bincount(labelled, minlength=unlabelled.max(initial=0) + 1)
    theirs = np.count_nonzero(size[unlabelled]) / max(len(unlabelled), 1)
    own = np.count_nonzero(size[labelled] > 1) / max(len(labelled), 1)
    return uniform(labelled + 2**43) * own < theirs, theirs


def _twins(pilot: Pilot, points: Points) -> np.ndarray:
    """A number for each of the `points`, shared by those that are near-copies in every view."""
    count = len(next(iter(points.values())))
    twin = np.zeros(count, np.int64)
    for view, space in ((view, pilot.spaces[view]) for view in points):
        rows, leader = np.flatnonzero(np.bincount(twin)[twin] > 1), np.zeros(count, np.int64)
        radius = NEAR_COPY * typical_distance(pilot.points[view], space)
        some = points[view] if len(rows) == count else points[view][rows]
        leader[rows] = find_leaders(some, space, radius)
        twin = np.unique(twin * count + leader, return_inverse=True)[1]
    return twin
