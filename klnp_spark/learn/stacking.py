"""Mixing rankers by how well their held-out scores explain the labels."""

import numpy as np

from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.pilot import testable

_OWN = 200.0  # how firmly a concept's own mix is held to that of all concepts
_LIKELY, _SURE = 2.0, 3.0  # standard errors
_STEPS, _PIVOTS = 5, 30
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
        # Each concept's labelled rows come first, and unknown ones pad them to one length.
        unknown = labels.T[self._columns] == UNKNOWN
        count = (~unknown).sum(axis=1, dtype=np.float32)[:, None]
        rows = np.argsort(unknown, axis=1, kind="stable")[:, : int(count.max(initial=0))]
        truth = labels[rows, self._columns[:, None]]
        self._known, self._truth = (np.float32(1) * flag for flag in (truth != UNKNOWN, truth == 1))
        given = np.stack([s[rows, self._columns[:, None]] * self._known for s in scores], axis=1)
        given -= given.sum(axis=2, keepdims=True) / count[:, None] * self._known[:, None]
        variance = np.einsum("crl,crl->cr", given, given) / count
        overall = np.maximum(variance.mean(axis=1, keepdims=True), 1e-18)
        spread = np.sqrt((variance / overall).sum(axis=0) / max(len(given), 1))
        self._spread = np.where(spread > 1e-6, spread, np.float32(1))
        given /= (np.sqrt(overall) * self._spread)[:, :, None]
        self._given = given.astype(np.float32, copy=False)  # (concepts, rankers, labels)
        rate = self._truth.sum(axis=1, keepdims=True) / count
        self._intercept = np.log(rate / (1 - rate))

    def pooled(self, default: np.ndarray) -> np.ndarray:
        """The mix for all concepts together. A ranker whose `default` is zero is left out."""
        default, gain = default / default.sum(), np.ones(1)
        if not len(self._columns):
            return default
        blend = default.astype(np.float32)[None] @ self._given
        for _ in range(_STEPS):
            curve, slope = (terms.sum() for terms in self._newton(blend, gain))
            limits = np.maximum(gain / 2, 0.3), np.minimum(2 * gain, _MOST_GAIN)
            gain = np.clip(gain + slope / (curve + 1), *limits)
        mix = start = gain * default
        for damping in [1 / 3] * _STEPS + [0]:
            curve, slope = (t.sum(axis=0, keepdims=True) for t in self._newton(self._given, mix))
            moved = _step(curve, slope, mix, start, self._firmness / gain[0] ** 2)[0]
            mix = damping * mix + (1 - damping) * moved
        return mix if mix.any() else start

    def weights(self, mix: np.ndarray) -> np.ndarray:
        """(rankers, concepts) for the scores as they were given, leaning to each concept's own."""
        weights = np.repeat(mix[:, None], self._concepts, axis=1)
        own = _step(*self._newton(self._given, mix), mix, mix, _OWN / mix.sum() ** 2)
        weights[:, self._columns] = np.where(own.any(axis=1, keepdims=True), own, mix).T
        return weights / self._spread[:, None]

    def mix_of(self, weights: np.ndarray) -> np.ndarray:
        """The mix that these weights, of the scores as they were given, amount to."""
        return weights * self._spread

    def _newton(self, given: np.ndarray, mix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each concept's curvature and slope of the log-likelihood, at its best intercept."""
        score = mix.astype(np.float32) @ given
        for _ in range(3):
            chance = self._known / (1 + np.exp((-self._intercept - score).clip(-14, 14)))
            doubt, miss = chance * (1 - chance), self._truth - chance
            total = doubt.sum(axis=1, keepdims=True)
            self._intercept += (miss.sum(axis=1, keepdims=True) / total).clip(-1.5, 1.5)
        centred = given - given @ (doubt / total)[:, :, None]
        curve, slope = (centred * doubt[:, None]) @ centred.mT, centred @ miss[:, :, None]
        return curve.astype(float), slope[:, :, 0].astype(float)


def _step(
    curve: np.ndarray, slope: np.ndarray, mix: np.ndarray, start: np.ndarray, strength: float
) -> np.ndarray:
    """Newton's steps from `mix`, drawn towards `start`, among the rankers that `start` uses.

    All are solved at once, by block pivoting: guess which weights are positive, and swap the
    wrong guesses. SciPy's NNLS takes longer to import than all of this takes to run.
    """
    unit = np.eye(len(mix))
    matrix, side = curve + strength * unit, slope + curve @ mix + strength * start
    positive = np.broadcast_to(start > 0, side.shape).copy()
    for pivot in range(_PIVOTS):
        among = np.where(positive[:, None] & positive[:, :, None], matrix, unit)
        moved = np.linalg.solve(among, (side * positive)[:, :, None])
        rising = (side > (matrix @ moved)[:, :, 0]) & (start > 0)
        wrong = np.where(positive, moved[:, :, 0] < 0, rising)
        if not wrong.any():
            break
        # Swapping them all can cycle, and swapping only the first cannot.
        positive ^= wrong & ((pivot < _PIVOTS // 3) | (wrong.cumsum(axis=1) == 1))
    return np.maximum(moved[:, :, 0], 0)
