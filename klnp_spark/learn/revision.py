"""Weighing the walks again, by what the audit found."""

from dataclasses import replace
from itertools import compress

import numpy as np

from klnp_spark.learn.audit import Audit
from klnp_spark.learn.pilot import average_precisions
from klnp_spark.learn.recipe import Recipe, Walk
from klnp_spark.learn.stacking import Stack
from klnp_spark.learn.walks import KINDS, LONG, allowed, settle, worth_walking

_FIRMNESS = 300.0, 40.0, 3.0  # from mixes that stay near the pilot's to those that need not
_OUTSIDER = 0.03  # added to each ranker's default share, so that any can come in
_PRICE, _SLOW = 3e-4, 3  # the AP that a walk must add, and how many times that if α = 1


def candidates(views: list[str], shots: int) -> list[Walk]:
    """The pilot's, and a long walk on W, which needs a dense graph to be worth anything."""
    walks = (Walk(view, np.empty(0), *kind) for view in views for kind in (*KINDS, (LONG, False)))
    return [walk for walk in walks if allowed(walk, shots)]


def revise(
    recipe: Recipe, audit: Audit, walks: list[Walk], found: np.ndarray, labels: np.ndarray
) -> Recipe:
    """`found` is (walks, 2, judged shots, lanes). Only a clear gain in AP changes the recipe."""
    # A walk that meets no label is taken to end at the prior of the shot that it set out from.
    scores = np.array([audit.prior, *(found[:, 0] + (1 - found[:, 1]) * audit.prior)])
    price = _PRICE * np.array([0, *(_SLOW if walk.slow else 1 for walk in walks)])

    def worth(weights: np.ndarray) -> np.ndarray:
        """By lane. A lane's own weights were fitted to it, so it is judged by the mean of all."""
        mixed = np.tensordot(weights.mean(axis=1), scores, 1)
        return average_precisions(audit.truth, mixed) - price @ weights.any(axis=1)

    best = before = _weights_of(recipe, walks)[:, audit.concept]
    for firmness in _FIRMNESS:
        offered = _restack(Stack(scores, audit.truth, firmness), before, len(audit.views))
        gain = worth(offered) - worth(best)
        best = offered if gain.mean() > gain.std() / np.sqrt(len(gain)) else best
    if best is before:
        return recipe
    kept = best.sum(axis=1) > 0
    weights = np.repeat(best.mean(axis=1, keepdims=True), labels.shape[1], axis=1)
    for concept in np.unique(audit.concept):
        weights[:, concept] = best[:, audit.concept == concept].mean(axis=1)
    walks, prior_weight = settle(list(compress(walks, kept[1:])), weights[kept], labels)
    return replace(recipe, walks=walks, prior_weight=prior_weight)


def _weights_of(recipe: Recipe, walks: list[Walk]) -> np.ndarray:
    """(rankers, concepts) for the prior and these walks."""
    chosen, none = {walk.kind: walk.weight for walk in recipe.walks}, np.zeros(len(recipe.ap))
    return np.array([recipe.prior_weight, *(chosen.get(walk.kind, none) for walk in walks)])


def _restack(stack: Stack, before: np.ndarray, views: int) -> np.ndarray:
    """(rankers, lanes) weights, with none for the walks that are dropped."""
    default = stack.mix_of(before.mean(axis=1))
    default = default / default.sum() + _OUTSIDER
    kept = np.r_[True, worth_walking(stack.pooled(default), default, views)]
    mix = np.maximum(stack.pooled(default * kept), 1e-3) * kept
    # No weight is quite zero, so that every concept has a prior and a walk to fall back on.
    weights = np.maximum(stack.weights(mix), 1e-6) * kept[:, None]
    return weights / weights.sum(axis=0)
