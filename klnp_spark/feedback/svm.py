"""Co-SVM and its two baselines, as published. Each says how to rank a pool, and what to ask."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

from klnp_spark.feedback.lens import Examples, Field, distances

GAMMAS = (1.0, 0.5, 2.0, 0.25, 4.0)  # the mean squared distance is 2; the first wins a tie
FOLDS = 3
COST = 100.0


class Machines:
    """RBF SVMs on the joined views and on each view, with widths from cross-validation."""

    def __init__(self, field: Field, examples: Examples) -> None:
        self._positive = examples.positive
        self._among = np.square(distances(examples.placed, examples.placed), dtype=np.float64)
        self._across = field.distances(examples.keys, examples.placed)
        self.two_sided = bool(examples.positive.any() and not examples.positive.all())

    @cached_property
    def score(self) -> np.ndarray:
        """The joined SVM's decision values. Until there is a negative, nearness to a positive."""
        if self.two_sided:
            return self._decide(slice(None))
        return -self._squared(np.arange(len(self._across)), slice(None)).min(axis=0)

    @cached_property
    def by_view(self) -> np.ndarray:
        return np.array([self._decide(slice(at, at + 1)) for at in range(len(self._among))])

    def _decide(self, views: slice) -> np.ndarray:
        among = self._among[views].mean(axis=0)
        gamma = choose_gamma(among, self._positive)
        support, weights, bias = _fit(np.exp(-gamma * among), self._positive)
        kernel = np.exp(np.float32(-gamma) * self._squared(support, views))
        return weights.astype(np.float32) @ kernel + bias

    def _squared(self, examples: np.ndarray, views: slice) -> np.ndarray:
        return np.array([np.square(self._across[at][views]).mean(axis=0) for at in examples])


def choose_gamma(squared: np.ndarray, positive: np.ndarray) -> float:
    """The γ whose held-out decision values most often put a positive above a negative.

    Accuracy would not do: with few positives, every width is right to say no to all.
    """
    folds = min(FOLDS, int(positive.sum()), int((~positive).sum()))
    if folds < 2:
        return GAMMAS[0]
    fold = np.argsort(np.argsort(positive, kind="stable")) % folds

    def ordered(gamma: float) -> int:
        kernel, pairs = np.exp(-gamma * squared), 0
        for held in (fold == at for at in range(folds)):
            kept = np.flatnonzero(~held)
            support, weights, _ = _fit(kernel[kept][:, kept], positive[kept])
            values = kernel[held][:, kept[support]] @ weights
            pairs += int((values[positive[held], None] > values[~positive[held]]).sum())
        return pairs

    return max(GAMMAS, key=ordered)


def _fit(kernel: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    # A round has dozens of tiny fits, on which the checks would cost more than the solver.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        machine = SVC(C=COST, kernel="precomputed").fit(kernel, positive)
    return machine.support_, machine.dual_coef_[0], float(machine.intercept_[0])


def contention(by_view: np.ndarray) -> np.ndarray:
    """Highest where the views' votes are most evenly split, then nearest to their hyperplanes."""
    margins = np.abs(by_view).sum(axis=0, dtype=np.float64)
    return -(np.abs(np.sign(by_view).sum(axis=0)) + margins / (1 + margins))


WISHES: dict[str, Callable[[Machines], list[np.ndarray]]] = {
    "svm": lambda machines: [machines.score],
    "svm-active": lambda machines: [-np.abs(machines.score)],
    "co-svm": lambda machines: [machines.score, contention(machines.by_view)],
}
