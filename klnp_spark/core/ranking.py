"""Rankings and their measures. Equal scores are ordered by id, descending, as trec_eval does."""

import numpy as np


def best_rows(score: np.ndarray, eligible: np.ndarray, count: int | None) -> np.ndarray:
    """The `count` best eligible rows, best first, where rows are in ascending order of id."""
    rows = np.flatnonzero(eligible)
    if count is not None and count < len(rows):
        rows = rows[score[rows] >= np.partition(score[rows], -count)[-count]]
    return rows[np.argsort(score[rows], kind="stable")[::-1][:count]]


def average_precision(
    ranks: np.ndarray, relevant: int, cutoff: int | None = None, capped: bool = True
) -> float:
    """Non-interpolated AP, from the ranks (from 1) of the relevant items that were retrieved.

    TRECVID divides by min(relevant, cutoff), which is `capped`; trec_eval divides by `relevant`.

    >>> average_precision(np.array([1, 2]), relevant=3, cutoff=2)
    1.0
    """
    ranks = np.sort(ranks if cutoff is None else ranks[ranks <= cutoff])
    denominator = min(relevant, cutoff) if capped and cutoff else relevant
    return float((np.arange(1, len(ranks) + 1) / ranks).sum() / max(denominator, 1))
