"""Choosing the regressions that make up the prior."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from klnp_spark.core.arrays import uniform
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.metrics import Placement, metrics_of
from klnp_spark.learn.pilot import FOLDS, Pilot, base_rates
from klnp_spark.learn.prior import Expert, Term, fit
from klnp_spark.learn.sample import chances, masks
from klnp_spark.learn.stacking import Stack, informative

_EXACT = 4096  # labelled shots; with more, a sample of them are landmarks
_FIT_WORK = 1.5e11  # multiplications, to fit one kernel expert
_SHOT_WORK = 2.5e6  # multiplications, for all kernel experts to score one shot
_WORTH_KEEPING = 0.03  # of the mix
_FIRMNESS = 40.0
_LINEAR, _WHITENED = 0.4, 0.7  # default weights, beside 1 for a kernel on plain columns
_NAME = 0.1  # default weight of a name's score, which has unit spread


@dataclass(frozen=True)
class Panel:
    experts: list[Expert]
    weights: np.ndarray  # (experts, concepts)
    name_weight: np.ndarray  # by concept; the experts fit what the name gets wrong
    shares: dict[str, float]  # how much each view is worth
    folded: np.ndarray  # the pilot's prior

    def describe(self) -> list[dict[str, Any]]:
        shares = (self.weights / self.weights.sum(axis=0)).mean(axis=1).tolist()
        listed = [e.describe() | {"weight": s} for e, s in zip(self.experts, shares, strict=True)]
        return sorted(listed, key=lambda entry: -entry["weight"])


def landmarks_for(labels: np.ndarray) -> np.ndarray:
    """The labelled rows, or as many of them as the work of fitting allows."""
    rows = np.flatnonzero((labels != UNKNOWN).any(axis=1))
    sizes = np.array([len(part) for part, _ in masks(labels)], float)
    if len(rows) <= _EXACT and (sizes**3).sum() / 3 <= _FIT_WORK:
        return rows
    summed = len(rows) + np.minimum(sizes, len(rows) - sizes).sum()
    most = min(_EXACT, np.sqrt(_FIT_WORK / summed), np.cbrt(_FIT_WORK / len(sizes)))
    return rows[uniform(rows) < chances(labels[rows], max(most, 512))]


def choose_experts(pilot: Pilot, scaling: str, landmarks: int, names: Term | None) -> Panel:
    trials = _Trials(pilot, names)
    for view, points in pilot.points.items():
        metrics = list(metrics_of(view, points, scaling))
        for metric in metrics:
            trials.add((metric,), (_WHITENED if len(metric.shrink) else 1) / len(metrics))
    views = np.array([expert.placement[0].view for expert in trials.experts])
    trials.drop_noise(views)
    mix = trials.stack().pooled(np.array(trials.default))
    shares = {view: float(mix[views == view].sum() / mix.sum()) for view in pilot.points}
    if len(useful := [view for view, share in shares.items() if share > _WORTH_KEEPING]) > 1:
        # Side by side, the views are tried as first scaled and as each does best.
        orders = {tuple(np.argmax(m * (views == v)) for v in useful) for m in (np.ones(1), mix)}
        for order in sorted(orders):
            metrics = [trials.experts[at].placement[0] for at in order]
            trials.add(
                tuple(m.sized(np.sqrt(shares[m.view])) for m in metrics), len(useful) / len(orders)
            )
    stack, default = trials.stack(), np.array(trials.default)
    kept = _affordable(trials.experts, stack.pooled(default), landmarks)
    weights = stack.weights(stack.pooled(default * kept))[kept]
    weights /= weights.sum(axis=0)
    chosen = np.flatnonzero(kept).tolist()
    folded = reduce(np.add, map(trials.folded, chosen, weights))
    prior, *fitted_names = np.split(folded, 1 + bool(names), axis=2)
    name_weight = np.zeros(pilot.labels.shape[1])
    if names:
        missed = trials.names[:, None] - fitted_names[0]
        held_out = np.array([pilot.held_out(prior), pilot.held_out(missed)])
        both = Stack(held_out, pilot.labels, _FIRMNESS)
        ratio = both.weights(both.pooled(np.ones(2)))
        name_weight = np.clip(ratio[1] / np.maximum(ratio[0], 1e-9), _NAME / 10, _NAME * 3)
        prior = prior + missed * name_weight.astype(np.float32)
    return Panel([trials.experts[at] for at in chosen], weights, name_weight, shares, prior)


def _affordable(experts: list[Expert], mix: np.ndarray, landmarks: int) -> np.ndarray:
    kept, work = np.zeros(len(mix), bool), 0.0
    for at in np.argsort(-mix, kind="stable"):
        width = sum(len(metric.mean) for metric in experts[at].placement)
        # The exponential, and the fit when labels are many, cost as much as 400 more dimensions.
        cost = 0 if experts[at].linear else landmarks * (width + 400)
        if not kept.any() or (mix[at] >= _WORTH_KEEPING * mix.sum() and work + cost <= _SHOT_WORK):
            kept[at], work = True, work + cost
    return kept


class _Trials:
    """Experts fitted to each fold of the pilot: to its labels and, if any, to the names' scores."""

    def __init__(self, pilot: Pilot, names: Term | None) -> None:
        self._pilot, self._rows = pilot, np.flatnonzero((pilot.labels != UNKNOWN).any(axis=1))
        self._points = {view: points[self._rows] for view, points in pilot.points.items()}
        labels = pilot.training[self._rows]
        targets = labels - base_rates(labels)
        if names:
            self.names = names.predict(pilot.points, slice(None))
            scores = np.broadcast_to(self.names[self._rows, None], labels.shape)
            labels, targets = np.tile(labels, 2), np.concatenate([targets, scores], axis=2)
        self._columns = labels.shape[2]
        shape = len(labels), FOLDS * self._columns
        self._labels, self._targets = labels.reshape(shape), targets.reshape(shape)
        self.experts, self.default = list[Expert](), list[float]()
        self._terms, self._scores = list[Term | None](), list[np.ndarray]()

    def add(self, placement: Placement, default: float) -> None:
        pilot, everyone = self._pilot, np.arange(len(self._rows))
        for linear in False, True:
            expert, term = Expert(placement, linear), None
            scores: np.ndarray = np.zeros(pilot.labels.shape, np.float32)
            if len(everyone):
                term = fit(expert, self._points, self._labels, self._targets, everyone)
                flat = term.predict(self._points, slice(None))
                first = pilot.fold[self._rows, None] * self._columns
                scores[self._rows] = np.take_along_axis(flat, first + range(scores.shape[1]), 1)
            self.experts.append(expert)
            self.default.append(default * (_LINEAR if linear else 1))
            self._terms.append(term)
            self._scores.append(scores)

    def drop_noise(self, views: np.ndarray) -> None:
        """Leave out the experts of views that tell nothing. `views` has each expert's."""
        names, view = np.unique(views, return_inverse=True)
        weights = (view == np.arange(len(names))[:, None]) * self.default
        useful = informative(np.tensordot(weights, self._scores, 1), self._pilot.labels)
        self.default = (useful[view] * self.default).tolist()

    def stack(self) -> Stack:
        return Stack(np.array(self._scores), self._pilot.labels, _FIRMNESS)

    def folded(self, at: int, weight: np.ndarray) -> np.ndarray:
        """One expert's weighted predictions for the whole pilot."""
        shape, term = (len(self._pilot.fold), FOLDS, self._columns), self._terms[at]
        if term is None:
            return np.zeros(shape, np.float32)
        weighted = term.weighted(np.resize(weight, FOLDS * self._columns))
        return weighted.predict(self._pilot.points, slice(None)).reshape(shape)
