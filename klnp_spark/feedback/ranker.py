"""The default strategy: a kernel ridge regression, smoothed over the archive's graph.

The kernel is exp(−Σ_v w_v·‖x_v − y_v‖), with a weight for each view. Beside the labels it is told
that the average shot scores 0, so it ranks well from a single positive, or from none and a name.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, softmax

from klnp_spark.core.arrays import spans
from klnp_spark.feedback.lens import Examples, Field, Lens, Placed, distances, scattered
from klnp_spark.learn.prior import Term
from klnp_spark.store.messages import Rows

_RIDGE = 0.03
_CROWD = 64  # shots that stand for the average one
_HEED = 0.6  # how far the labels move the views' weights
_JUDGES = 200  # labels that the views are judged by
_ALPHA = 0.3  # the share of a score that comes from the shot's neighbours
_NAME, _NAME_DOUBT = 0.07, 0.05  # the weight of a name's score before any labels, and its spread
_FITTING = 1.5  # the positives' mean score for a name, at which the name is trusted in full
_EAGER = 20  # positives, after which the questions move from the top towards the margin
_ODDS, _ODDS_FIRMNESS = np.array([-3.5, 6.0]), np.array([2.0, 0.5])  # log odds, linear in a score


class Background(NamedTuple):
    """What is known of an archive before any label."""

    lens: Lens
    crowd: Placed
    richness: np.ndarray  # by view

    @classmethod
    def of(cls, lens: Lens, sample: Rows) -> Background:
        """A view counts by the root of its effective dimension, which favours deep features."""
        rows = scattered(len(sample[lens.views[0]]), 512)
        placed = lens.place({view: sample[view][rows] for view in lens.views})
        grams = [part @ part.T for part in placed]
        richness = [(np.trace(g) + 1e-9) / (np.linalg.norm(g) + 1e-6) for g in grams]
        crowd = scattered(len(rows), _CROWD)
        return cls(lens, [part[crowd] for part in placed], np.array(richness))


@dataclass(frozen=True)
class Regression:
    """Small enough to send to the executors."""

    lens: Lens
    anchors: Placed  # the examples, and then the crowd
    weights: np.ndarray  # by view
    coefficients: np.ndarray  # by anchor
    name: Term | None
    name_weight: float
    held_out: np.ndarray  # each example's score, had its label been left out

    def predict(self, points: Rows) -> np.ndarray:
        scores = []
        for rows in spans(len(points[self.lens.views[0]]), 512):
            part = {view: points[view][rows] for view in self.lens.views}
            apart = distances(self.anchors, self.lens.place(part))
            scores.append(self.coefficients @ _kernel(self.weights, apart))
            if self.name:
                scores[-1] += self.name_weight * self.name.predict(part, slice(None))[:, 0]
        return np.concatenate(scores)


def regress(
    background: Background, examples: Examples, name: Term | None, named: np.ndarray
) -> Regression:
    """`named` is each example's score for the `name`, whose weight the labels correct."""
    count, crowd = len(examples.keys), len(background.crowd[0])
    anchors = [np.vstack(pair) for pair in zip(examples.placed, background.crowd, strict=True)]
    apart = distances(anchors, anchors)
    weights = weigh_views(apart[:, :count, :count], examples.positive, background.richness)
    kernel = _kernel(weights, apart).astype(np.float64)
    # The crowd's mean is one more observation, and a nearly exact one.
    kernel = np.vstack([kernel[:count], kernel[count:].mean(axis=0)])
    kernel = np.column_stack([kernel[:, :count], kernel[:, count:].mean(axis=1)])
    # A name that does not fit the positives, such as "c17", is left out.
    trust = (
        np.clip(named[examples.positive].mean() / _FITTING, 0, 1) if examples.positive.any() else 1
    )
    labels, named = np.r_[examples.positive, 0.0], np.r_[trust * named, 0.0]
    inverse = np.linalg.inv(kernel + _NAME_DOUBT**2 * np.outer(named, named) + _ridge(count + 1))
    dual = inverse @ (labels - _NAME * named)
    return Regression(
        background.lens,
        anchors,
        weights,
        np.r_[dual[:count], np.full(crowd, dual[count] / crowd)].astype(np.float32),
        name,
        float(trust * (_NAME + _NAME_DOUBT**2 * named @ dual)),
        (labels - dual / inverse.diagonal())[:count],
    )


def weigh_views(apart: np.ndarray, positive: np.ndarray, richness: np.ndarray) -> np.ndarray:
    """Raise the views under which the labels are likely, as a Gaussian process has it."""
    evidence = np.zeros(len(apart))
    judges = scattered(len(positive), _JUDGES)
    if len(apart) > 1 and 0 < (labels := positive[judges].astype(float)).sum() < len(judges):
        for view, among in enumerate(apart[:, judges][:, :, judges]):
            factor = cho_factor(np.exp(-among) + 1 + _ridge(len(judges)))
            misfit = len(judges) / 2 * np.log(labels @ cho_solve(factor, labels))
            evidence[view] = -(misfit + np.log(factor[0].diagonal()).sum()) / np.sqrt(len(judges))
    return softmax(np.log(richness) + _HEED * evidence).astype(np.float32)


def _kernel(weights: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """From the distances in each view, which is the first axis."""
    exponent = np.einsum("v,v...->...", -weights, apart)
    return np.exp(exponent, out=exponent)


def _ridge(size: int) -> np.ndarray:
    return _RIDGE * np.eye(size)


class Ranker:
    """A regression's scores for a pool, after one step over each view's graph."""

    def __init__(
        self,
        regression: Regression,
        examples: Examples,
        field: Field,
        graphs: list[sparse.csr_array],
        named: np.ndarray,
    ) -> None:
        self.regression, self._examples, self._graphs = regression, examples, graphs
        keys = [*examples.keys, *range(len(regression.coefficients) - len(examples.keys))]
        self._kernel = np.empty((len(keys), field.size), np.float32)
        for out, apart in zip(self._kernel, field.distances(keys, regression.anchors), strict=True):
            out[:] = _kernel(regression.weights, apart)
        self._own = regression.coefficients @ self._kernel + regression.name_weight * named

    @cached_property
    def score(self) -> np.ndarray:
        clamped, inside = self._own.copy(), self._examples.row >= 0
        clamped[self._examples.row[inside]] = self._examples.positive[inside]
        around = self.regression.weights @ [graph @ clamped for graph in self._graphs]
        return (1 - _ALPHA) * self._own + _ALPHA * around

    def wish(self, positives: int) -> np.ndarray:
        """At first, find positives. Later, a yes that is certain would teach nothing."""
        return -np.abs(self.score - (0.5 + _EAGER / max(positives, 1)))

    @cached_property
    def chances(self) -> np.ndarray:
        """Each shot's chance of being relevant, by a logistic fit to the held-out scores."""
        design = np.vander(self.regression.held_out, 2, increasing=True)
        odds = _ODDS.copy()
        # A quarter bounds the curvature, so these steps cannot overshoot as Newton's can.
        step = np.linalg.inv(design.T @ design / 4 + np.diag(_ODDS_FIRMNESS))
        for _ in range(30):
            misses = self._examples.positive - expit(design @ odds)
            odds += step @ (design.T @ misses - _ODDS_FIRMNESS * (odds - _ODDS))
        return expit(odds[0] + odds[1] * self.score)

    def pulls(self, row: int) -> np.ndarray:
        """How far each example moves this shot's score from that of an average shot."""
        examples, weights = self._examples, self.regression.weights
        count, inside = len(examples.keys), examples.row >= 0
        around = _ALPHA * (weights @ [graph[[row]].toarray()[0] for graph in self._graphs])
        direct = np.where(inside, around[examples.row] * examples.positive, 0)
        around[examples.row[inside]] = 0
        around[row] += 1 - _ALPHA
        kernel = self._kernel[:count]
        beyond = kernel @ around - kernel.mean(axis=1) * around.sum()
        return self.regression.coefficients[:count] * beyond + direct
