"""Choosing the regressions that make up the prior.

Every candidate is tried on a few hundred labelled shots, and only the best on the whole pilot.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from klnp_spark.learn.metrics import Placement, metrics_of
from klnp_spark.learn.pilot import FOLDS, Pilot, base_rates
from klnp_spark.learn.prior import KERNEL_RIDGE, LINEAR_RIDGE, Expert, Term, fit, predict
from klnp_spark.learn.sample import thinned
from klnp_spark.learn.stacking import Stack, informative

_SHOT_WORK = 2.5e6  # multiplications, for all kernel experts to score one shot
_LEAST_WORK = 4e10  # or to score all, if that is more
_PAIRS, _LEAST_PATCH = 10**9, 2000  # shots times a patch's size, which is what scoring takes
_HELD_VALUES = 2**25  # folded predictions of all the finalists
_WORTH_KEEPING = 0.03  # of the mix
_FIRMNESS, _NAME_FIRMNESS = 15.0, 40.0
_LINEAR, _WHITENED = 0.4, 0.7  # default weights, beside 1 for a kernel on plain columns
# The best of each kind is tried again: a kernel for noisy labels, and a plane for clean ones.
_OTHER_RIDGES, _OTHER = {False: 3.0, True: 0.1}, 0.12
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


def choose_experts(
    pilot: Pilot, scaling: str, labelled: int, shots: int, names: Term | None
) -> Panel:
    """The chosen experts will be fitted to `labelled` shots, and score `shots`."""
    room = max(_SHOT_WORK, _LEAST_WORK / shots) / max(labelled, 1)
    experts, default, mix, shares = _screen(pilot, scaling)
    most = max(_HELD_VALUES // (pilot.training.size * (1 + bool(names))), 2)
    finalists = _affordable(experts, mix, room, 2)[:most]
    experts, default = [experts[at] for at in finalists], default[finalists]
    named = names.predict(pilot.points, slice(None)) if names else None
    folded = [_folded(expert, pilot, named) for expert in experts]
    concepts = pilot.labels.shape[1]
    held_out = np.array([pilot.held_out(values)[:, :concepts] for values in folded])
    stack = Stack(held_out, pilot.labels, _FIRMNESS)
    kept = _affordable(experts, stack.pooled(default), room, 1)
    weights = stack.weights(stack.pooled(default * np.isin(range(len(experts)), kept)))[kept]
    weights /= weights.sum(axis=0)
    prior = np.zeros_like(folded[0])
    for at, weight in zip(kept, weights.astype(np.float32), strict=True):
        prior += folded[at] * np.resize(weight, prior.shape[2])
    name_weight = np.zeros(concepts)
    if named is not None:
        prior, missed = prior[:, :, :concepts], named[:, None] - prior[:, :, concepts:]
        held_out = np.array([pilot.held_out(prior), pilot.held_out(missed)])
        both = Stack(held_out, pilot.labels, _NAME_FIRMNESS)
        ratio = both.weights(both.pooled(np.ones(2)))
        name_weight = np.clip(ratio[1] / np.maximum(ratio[0], 1e-9), _NAME / 10, _NAME * 3)
        prior = prior + missed * name_weight.astype(np.float32)
    chosen = [experts[at]._replace(patch=max(_PAIRS // shots, _LEAST_PATCH)) for at in kept]
    return Panel(chosen, weights, name_weight, shares, prior)


def _screen(
    pilot: Pilot, scaling: str
) -> tuple[list[Expert], np.ndarray, np.ndarray, dict[str, float]]:
    """The candidates, their weights by default and after a quick trial, and the views' shares."""
    rows, columns, labels = thinned(pilot.labels)
    points = {view: values[rows] for view, values in pilot.points.items()}
    chance = pilot.chance[np.ix_(rows, columns)]
    quick = replace(pilot, points=points, labels=labels, chance=chance, fold=pilot.fold[rows])
    experts, default, scores = list[Expert](), list[float](), list[np.ndarray]()

    def enter(expert: Expert, weight: float) -> None:
        experts.append(expert)
        default.append(weight)
        scores.append(quick.held_out(_folded(expert, quick, None)))

    def add(placement: Placement, weight: float) -> None:
        enter(Expert(placement, False, KERNEL_RIDGE), weight)
        enter(Expert(placement, True, LINEAR_RIDGE), weight * _LINEAR)

    def mixed() -> np.ndarray:
        return Stack(np.array(scores), labels, _FIRMNESS).pooled(np.array(default))

    for view, values in pilot.points.items():
        metrics = list(metrics_of(view, values, scaling))
        for metric in metrics:
            add((metric,), (_WHITENED if len(metric.shrink) else 1) / len(metrics))
    views = np.array(list(points))
    of_view = views[:, None] == [expert.placement[0].view for expert in experts]
    telling = informative(np.tensordot(of_view * default, scores, 1), labels)
    default[:] = (telling @ of_view * default).tolist()
    mix = mixed()
    shares = of_view @ mix / mix.sum()
    if len(useful := np.flatnonzero(shares > _WORTH_KEEPING)) > 1:
        # Side by side, the views are tried as first scaled and as each does best.
        orders = {tuple((of_view[useful] * m).argmax(axis=1)) for m in (np.ones(1), mix)}
        for order in sorted(orders):
            sizes = zip(order, np.sqrt(shares[useful]), strict=True)
            joined = tuple(experts[at].placement[0].sized(size) for at, size in sizes)
            add(joined, len(useful) / len(orders))
        mix = mixed()
    for linear, ridge in _OTHER_RIDGES.items():
        best = max((at for at in range(len(mix)) if experts[at].linear == linear), key=mix.item)
        enter(experts[best]._replace(ridge=ridge), _OTHER)
    return experts, np.array(default), mixed(), dict(zip(points, shares.tolist(), strict=True))


def _affordable(experts: list[Expert], mix: np.ndarray, room: float, least: int) -> list[int]:
    """The experts worth keeping, best first. Past the `least` kernels, they need `room`."""
    kept, costs = list[int](), list[int]()
    for at in np.argsort(-mix, kind="stable").tolist():
        if kept and mix[at] < _WORTH_KEEPING * mix.sum():
            break
        if not experts[at].linear:
            # The exponential and the fit cost as much as 400 more dimensions.
            cost = sum(len(metric.mean) for metric in experts[at].placement) + 400
            if len(costs) >= least and sum(costs) + cost > room:
                continue
            costs.append(cost)
        kept.append(at)
    return kept


def _folded(expert: Expert, pilot: Pilot, named: np.ndarray | None) -> np.ndarray:
    """The expert's folded predictions of the labels and, after them, of the names' scores."""
    labels = pilot.training
    targets = labels - base_rates(labels)
    if named is not None:
        scores = np.broadcast_to(named[:, None], labels.shape)
        labels, targets = np.tile(labels, 2), np.concatenate([targets, scores], axis=2)
    flat = len(labels), FOLDS * labels.shape[2]
    if terms := fit(expert, pilot.points, labels.reshape(flat), targets.reshape(flat)):
        return predict(terms, pilot.points).reshape(labels.shape)
    return np.zeros(labels.shape, np.float32)
