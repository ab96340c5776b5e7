"""Weighing the walks again, by what the audit found.

The audit has a prior only for the shots that it judges, so its walks spread the labels alone. Those
are the walks that it can vouch for, and so those that it offers.
"""

from dataclasses import replace

import numpy as np

from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.audit import Audit
from klnp_spark.learn.pilot import average_precisions, two_sided
from klnp_spark.learn.recipe import Recipe, Walk
from klnp_spark.learn.stacking import Stack
from klnp_spark.learn.walks import KINDS, LONG, allowed, worth_walking

_FIRMNESS = 300.0, 40.0, 3.0  # from mixes that stay near the pilot's to those that need not
_OUTSIDER = 0.03  # added to each ranker's default share, so that any can come in
# The AP that a walk must add. With α = 1 it takes far longer, which tells in a large archive.
_PRICE, _SLOW_PRICE, _LARGE = 3e-4, 5e-3, 200_000
_CLEAR = 1e-3  # the gain in AP, beyond two standard errors, that changes a recipe
_AMPLE = 1000  # hidden shots; with fewer, that gain must be larger in proportion
_ALIKE = 4  # a concept with so many times fewer labels than those audited keeps the pilot's mix


def candidates(audit: Audit) -> list[Walk]:
    """The pilot's kinds, and a long walk on W, which needs a dense graph to be worth anything."""
    kinds = *KINDS, (LONG, False)
    walks = (Walk(view, np.empty(0), *kind) for view in audit.views for kind in kinds)
    return [walk for walk in walks if allowed(walk, audit.shots)]


def revise(
    recipe: Recipe, audit: Audit, walks: list[Walk], found: np.ndarray, labels: np.ndarray
) -> Recipe:
    """`found` is (walks, judged shots, lanes). Only a clear gain in AP changes the recipe."""
    slow = np.array([False, *(walk.slow for walk in walks)])
    scores = np.concatenate([audit.prior[None], found * _muffling(audit, found, slow[1:])])
    price = _PRICE + slow * _SLOW_PRICE * min(audit.shots / _LARGE, 1)

    def worth(weights: np.ndarray) -> np.ndarray:
        """By lane. A lane's own weights were fitted to it, so it is judged by the mean of all."""
        mixed = np.tensordot(weights.mean(axis=1), scores, 1)
        return average_precisions(audit.truth, mixed) - price @ weights.any(axis=1)

    before = _nearest_mix(recipe, audit, walks)
    stacks = [Stack(scores, audit.truth, firmness) for firmness in _FIRMNESS]
    offers = [_restack(stack, before, np.ones_like(slow), len(audit.views)) for stack in stacks]
    offers.append(_restack(stacks[1], before, ~slow, len(audit.views)))
    gains = np.array([worth(offer) for offer in offers]) - worth(before)
    gain, error = gains.mean(axis=1), gains.std(axis=1) / np.sqrt(gains.shape[1])
    # A few hidden shots are often ranked perfectly by every offer, which shows no error, and yet
    # does not show that the cheapest is as good.
    hidden = np.count_nonzero((audit.truth != UNKNOWN).any(axis=1))
    if not (gain > _CLEAR * max(_AMPLE / hidden, 1) + 2 * error).any():
        return recipe
    weights = _by_concept(offers[np.argmax(gain)], audit.concept, recipe)
    count = (labels != UNKNOWN).sum(axis=0)
    alike = two_sided(labels) & (_ALIKE * count >= count[audit.concept].min())
    return _merged(recipe, walks, weights, alike)


def _nearest_mix(recipe: Recipe, audit: Audit, walks: list[Walk]) -> np.ndarray:
    """(rankers, lanes) the recipe, if a walk that meets no label ended at its own shot's prior."""
    assert recipe.prior_weight is not None
    mix = np.zeros((1 + len(walks), len(audit.concept)))
    mix[0], kinds = recipe.prior_weight[audit.concept], [walk.kind for walk in walks]
    density = (audit.given != UNKNOWN).sum(axis=0) / audit.shots
    for walk in recipe.walks:
        mix[1 + kinds.index(walk.kind)] = weight = walk.weight[audit.concept]
        mix[0] += weight * (1 - walk.alpha) / (1 - walk.alpha * (1 - density))
    return mix


def _muffling(audit: Audit, found: np.ndarray, slow: np.ndarray) -> np.ndarray:
    """How much louder each walk is at unlabelled shots than at hidden ones.

    A short walk from a hidden shot lingers among the shots that were hidden with it.
    """
    hidden = audit.truth != UNKNOWN
    unlabelled = ~hidden.any(axis=1)
    if not unlabelled.any():
        return np.ones((len(found), 1, 1), np.float32)
    loud, soft = np.square(found[:, unlabelled]).mean(axis=(1, 2)), np.square(found[:, hidden])
    ratio = np.sqrt(loud / np.maximum(soft.mean(axis=1), 1e-12))
    return np.where(slow, 1, np.maximum(ratio, 1))[:, None, None]


def _restack(stack: Stack, before: np.ndarray, open_: np.ndarray, views: int) -> np.ndarray:
    """(rankers, lanes) weights for those that are `open_`, and none for walks that are dropped."""
    default = stack.mix_of(before.mean(axis=1))
    default = (default / default.sum() + _OUTSIDER) * open_
    kept = np.r_[True, worth_walking(stack.pooled(default), default, views)]
    mix = np.maximum(stack.pooled(default * kept), 1e-3) * kept
    weights = stack.weights(mix)
    # Each keeps some: the prior orders the shots far from every label, and a walk finds which are.
    weights = np.maximum(weights, 1e-3 * weights.sum(axis=0)) * kept[:, None]
    return weights / weights.sum(axis=0)


def _by_concept(by_lane: np.ndarray, audited: np.ndarray, recipe: Recipe) -> np.ndarray:
    """A concept with no lane takes the mean, but leans to the prior if it did in the pilot."""
    weights = np.repeat(by_lane.mean(axis=1, keepdims=True), len(recipe.ap), axis=1)
    walked = sum((walk.weight for walk in recipe.walks), np.full(len(recipe.ap), _OUTSIDER))
    weights[1:] *= np.minimum(walked / walked[audited].mean(), 1) ** 2
    for concept in np.unique(audited):
        weights[:, concept] = by_lane[:, audited == concept].mean(axis=1)
    weights[0] = 1 - weights[1:].sum(axis=0)
    return weights


def _merged(recipe: Recipe, walks: list[Walk], weights: np.ndarray, alike: np.ndarray) -> Recipe:
    """The new `weights` for the concepts that are `alike`, and the recipe's for the rest."""
    merged = {
        (walk.kind, walk.guided): replace(walk, weight=weight * alike)
        for walk, weight in zip(walks, weights[1:], strict=True)
    }
    for walk in recipe.walks:
        same = merged.get((walk.kind, walk.guided))
        weight = np.where(alike, same.weight if same else 0, walk.weight)
        merged[walk.kind, walk.guided] = replace(walk, weight=weight)
    assert recipe.prior_weight is not None
    prior_weight = np.where(alike, weights[0], recipe.prior_weight)
    kept = [walk for walk in merged.values() if walk.weight.any()]
    return replace(recipe, walks=kept, prior_weight=prior_weight)
