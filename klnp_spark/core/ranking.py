"""Rankings and their measures. Equal scores are ordered by id, descending, as trec_eval does."""

import numpy as np

from klnp_spark.core.arrays import spans

_SMOOTHING = 1e-5  # trec_eval's, which makes a share of no judged items one half
_RESAMPLES = 10_000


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


def precision_at(ranks: np.ndarray, depth: int) -> float:
    """The relevant share of the top `depth`. Places that the ranking leaves empty are misses."""
    return int(np.count_nonzero(ranks <= depth)) / depth


def inferred_precisions(ranks: np.ndarray, pooled: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """The expected precision at each relevant item, when a random part of a pool is judged.

    `ranks` ascend. `pooled` and `judged` count such items above each relevant one. Pooled items
    are as often relevant as the judged ones among them, and others never (Yilmaz and Aslam, 2006).

    >>> inferred_precisions(np.array([5]), pooled=np.array([2]), judged=np.array([0]))
    array([0.4])
    """
    relevant_share = (np.arange(len(ranks)) + _SMOOTHING) / (judged + 2 * _SMOOTHING)
    return (1 + pooled * relevant_share) / ranks


def resampled_means(values: np.ndarray) -> np.ndarray:
    """Column means of (rows, columns) `values` for each bootstrap draw of rows, always the same."""
    random, rows = np.random.default_rng(0), len(values)
    sizes = (part.stop - part.start for part in spans(_RESAMPLES, 2**21 // values.size))
    return np.concatenate(
        [values[random.integers(rows, size=(size, rows))].mean(axis=1) for size in sizes]
    )


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The middle 95% of bootstrap draws."""
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)
