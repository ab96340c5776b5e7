"""Choosing a batch from a strategy's wishes, with no two near-copies in it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from klnp_spark.core.arrays import spans
from klnp_spark.core.ranking import best_rows
from klnp_spark.core.space import squared_distances
from klnp_spark.feedback.lens import Field, scattered

_CHUNK = 128  # candidates that are compared at a time
_SURVEYED = 512
# Variety comes first among three batches' worth of shots, if they are nearly as wanted.
_LEEWAY, _NEARLY = 3, 0.25


class Spacing(NamedTuple):
    """Distances, in units of a field's gap."""

    copy: float  # closer than this, two shots never share a batch
    alike: float  # closer than this, one gives way to a shot that is nearly as wanted


def choose(
    field: Field,
    wishes: Sequence[np.ndarray],
    eligible: np.ndarray,
    answered: np.ndarray,
    count: int,
    spacing: Spacing,
) -> list[int]:
    """An equal share of `count` eligible rows for each of `wishes`, highest first.

    Copies of the rows already `answered` teach nothing, so they come up only when nothing else is
    left.
    """
    chosen: list[int] = []
    for turn, wish in enumerate(wishes, 1):
        order, goal = best_rows(wish, eligible, None), -(-count * turn // len(wishes))
        front = order[: _LEEWAY * count]
        front = front[wish[front] >= wish[order[:count]].min(initial=np.inf) - _NEARLY]
        attempts = [
            (front, answered, spacing.alike),
            (order, answered, spacing.copy),
            (order, answered[:0], spacing.copy),
        ]
        for rows, avoided, gaps in attempts:
            reach = (gaps * field.gap) ** 2
            fresh = _distinct(field, rows, np.array([*avoided, *chosen], int), reach)
            chosen += [row for _, row in zip(range(goal - len(chosen)), fresh, strict=False)]
    return chosen


def _distinct(field: Field, order: np.ndarray, avoided: np.ndarray, reach: float) -> Iterator[int]:
    taken = field.joined(avoided)
    for span in spans(len(order), _CHUNK):
        points = field.joined(order[span])
        free = squared_distances(points, taken).min(axis=1, initial=np.inf) > reach
        apart = squared_distances(points, points) > reach
        for at in np.flatnonzero(free):
            if free[at]:
                free[at + 1 :] &= apart[at, at + 1 :]
                yield int(order[span][at])
        taken = np.vstack([taken, points[free]])


def survey(field: Field, eligible: np.ndarray, count: int) -> np.ndarray:
    """A wish for when nothing is known to be relevant: one typical shot of each kind.

    Each next shot is the one that brings a sample of the rest nearest to some chosen shot.
    """
    rows = np.flatnonzero(eligible)
    rows, wish = rows[scattered(len(rows), _SURVEYED)], np.zeros(field.size)
    points = field.joined(rows).astype(np.float32)
    apart = np.sqrt(np.abs(squared_distances(points, points)))
    nearest = np.full(len(rows), np.inf, np.float32)
    for place in range(min(count, len(rows))):
        best = int(np.minimum(apart, nearest).sum(axis=1).argmin())
        nearest = np.minimum(nearest, apart[best])
        wish[rows[best]] = max(wish[rows[best]], count - place)
    return wish
