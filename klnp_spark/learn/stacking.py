"""Mixing rankers by how well their held-out scores explain the labels."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.pilot import testable

_OWN = 200.0  # how firmly a concept's own mix is held to that of all concepts
_LIKELY, _SURE = 2.0, 3.0  # standard errors
_STEPS = 5
_MOST_GAIN = 10.0  # log-odds for one standard deviation of score


def informative(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which views are worth mixing: all but those that may be chance, beside one that is not.

    `scores` is (views, shots, concepts). Evidence is summed by shot, as concepts go together.
    """
    known = (labels != UNKNOWN) & testable(labels)

    def standardised(values: np.ndarray) -> np.ndarray:
        count = np.maximum(known.sum(axis=0), 1)
        centred = (values - values.sum(axis=0, where=known) / count) * known
        return centred / np.maximum(np.sqrt(np.square(centred).sum(axis=0) / count), 1e-9)

    truth = standardised(labels)
    agreement = np.array([(standardised(view) * truth).sum(axis=1) for view in scores])
    evidence = agreement.sum(axis=1) / np.maximum(np.linalg.norm(agreement, axis=1), 1e-9)
    return (evidence >= min(_SURE, 0.6 * evidence.max())) | (evidence.max() < _LIKELY)


class Stack:
    """Logistic regression with no negative weights, and an intercept for each concept.

    `scores` is (rankers, shots, concepts). A *mix* has a weight for each ranker, once all are
    scaled to the same spread. The greater `firmness`, the more evidence a mix needs to move.
    """

    def __init__(self, scores: np.ndarray, labels: np.ndarray, firmness: float) -> None:
        self._firmness = firmness
        self._concepts, self._columns = labels.shape[1], np.flatnonzero(testable(labels))
        self._given, self._truth = list[np.ndarray](), list[np.ndarray]()
        for column in self._columns:
            rows = np.flatnonzero(labels[:, column] != UNKNOWN)
            given = scores[:, rows, column].astype(np.float64)
            given -= given.mean(axis=1, keepdims=True)
            self._given.append(given / max(given.std(), 1e-9))
            self._truth.append(labels[rows, column])
        spreads = [np.square(given).mean(axis=1) for given in self._given]
        spread = np.sqrt(np.mean(spreads, axis=0)) if spreads else np.ones(len(scores))
        self._spread = np.where(spread > 1e-6, spread, 1.0)
        for given in self._given:
            given /= self._spread[:, None]
        self._intercept = np.array([np.log(t.mean() / (1 - t.mean())) for t in self._truth])

    def pooled(self, default: np.ndarray) -> np.ndarray:
        """The mix for all concepts together. A ranker whose `default` is zero is left out."""
        default, gain = default / default.sum(), 1.0
        if not self._given:
            return default
        for _ in range(_STEPS):
            curve, slope = self._summed(gain * default)
            step = default @ slope / (default @ curve @ default + 1)
            gain = float(np.clip(gain + step, max(gain / 2, 0.3), min(2 * gain, _MOST_GAIN)))
        mix = start = gain * default
        for _ in range(_STEPS):
            mix = (mix + 2 * _step(*self._summed(mix), mix, start, self._firmness / gain**2)) / 3
        mix = _step(*self._summed(mix), mix, start, self._firmness / gain**2)
        return mix if mix.any() else start

    def weights(self, mix: np.ndarray) -> np.ndarray:
        """(rankers, concepts) for the scores as they were given, leaning to each concept's own."""
        weights = np.repeat(mix[:, None], self._concepts, axis=1)
        for column, (curve, slope) in zip(self._columns, self._newton(mix), strict=True):
            if (own := _step(curve, slope, mix, mix, _OWN / mix.sum() ** 2)).any():
                weights[:, column] = own
        return weights / self._spread[:, None]

    def _summed(self, mix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        curves, slopes = zip(*self._newton(mix), strict=True)
        return np.sum(curves, axis=0), np.sum(slopes, axis=0)

    def _newton(self, mix: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each concept's curvature and slope of the log-likelihood, at its best intercept."""
        for at, (given, truth) in enumerate(zip(self._given, self._truth, strict=True)):
            score = mix @ given
            for _ in range(3):
                chance = 1 / (1 + np.exp(np.clip(-score - self._intercept[at], -14, 14)))
                doubt = chance * (1 - chance)
                self._intercept[at] += np.clip((truth - chance).sum() / doubt.sum(), -1.5, 1.5)
            centred = given - (given @ doubt / doubt.sum())[:, None]
            yield (centred * doubt) @ centred.T, centred @ (truth - chance)


def _step(
    curve: np.ndarray, slope: np.ndarray, mix: np.ndarray, start: np.ndarray, strength: float
) -> np.ndarray:
    """Newton's step from `mix`, drawn towards `start`, among the rankers that `start` uses."""
    from scipy.optimize import nnls  # slow to import, and one view of KLNP has no need of it

    used, moved = start > 0, np.zeros(len(start))
    root = cholesky(curve[np.ix_(used, used)] + strength * np.eye(used.sum()))
    side = (slope + curve @ mix + strength * start)[used]
    moved[used] = nnls(root, solve_triangular(root, side, trans="T"))[0]
    return moved
