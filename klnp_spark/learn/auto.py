"""The `auto` method: choose a prior, then the walks over it, from the labels alone."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from klnp_spark.core.links import both_ways
from klnp_spark.core.weights import Rule
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.correlation import couple
from klnp_spark.learn.experts import Panel, choose_experts, landmarks_for
from klnp_spark.learn.pilot import Pilot, Points, base_rates, testable
from klnp_spark.learn.prior import Term, fit
from klnp_spark.learn.recipe import Recipe, Walk
from klnp_spark.learn.sample import Draw
from klnp_spark.learn.stacking import Stack


class _Candidate(NamedTuple):
    alpha: float
    symmetric: bool
    default: float  # its weight before any evidence, where the prior has 1


_CANDIDATES = _Candidate(0.6, True, 1.0), _Candidate(0.95, True, 0.1), _Candidate(1.0, False, 0.2)
_FIRMNESS = 15.0
_CLEAN = 60.0  # how much more plain KLNP counts by default, where it leaves no shot in doubt
_WORTH_A_WALK = 0.12  # of the whole mix, shared among the views
_STAND_INS = 100  # shots taken as negative, for the prior of a concept that has no negatives


def choose(
    pilot: Pilot,
    drawn: Draw,
    points: Points,
    rules: dict[str, Rule],
    scaling: str,
    names: Term | None = None,
) -> Recipe:
    """`points` are those of all the shots `drawn`. `names` scores how well a shot fits a name."""
    labels = _with_stand_ins(drawn)
    landmarks = landmarks_for(labels)
    panel = choose_experts(pilot, scaling, len(landmarks), names)
    if coupled := couple(pilot, panel.folded):
        panel = replace(panel, folded=coupled[0])
    walks, prior_weight, held_out = _choose_walks(pilot, rules, panel)
    base = base_rates(labels)
    targets = labels - base
    terms = []
    if names:
        terms.append(names.weighted(panel.name_weight))
        targets -= terms[0].predict(points, slice(None))
    for expert, weight in zip(panel.experts, panel.weights, strict=True):
        if len(landmarks):
            terms.append(fit(expert, points, labels, targets, landmarks).weighted(weight))
    if coupled:
        terms = [term.mixed(coupled[1]) for term in terms]
    ap, experts = pilot.average_precisions(held_out), panel.describe() if len(landmarks) else []
    return Recipe(walks, ap, terms, prior_weight, base, experts)


def _with_stand_ins(drawn: Draw) -> np.ndarray:
    """Most shots show no given concept, so a few drawn at random will do for its negatives."""
    labels = drawn.labels.copy()
    some = np.random.default_rng(0).permutation(drawn.pilot)
    some = some[: min(_STAND_INS, -(-len(some) // 4))]
    wanting = np.ix_(some, (labels == 1).any(axis=0) & ~(labels == 0).any(axis=0))
    labels[wanting] = np.maximum(labels[wanting], 0)
    return labels


def _choose_walks(
    pilot: Pilot, rules: dict[str, Rule], panel: Panel
) -> tuple[list[Walk], np.ndarray, np.ndarray]:
    """The walks, the prior's weight beside them, and the held-out scores of their mix."""
    views = [view for view, share in panel.shares.items() if share]
    tried = [(view, candidate) for view in views for candidate in _CANDIDATES]
    scores = np.zeros((1 + len(tried), *pilot.labels.shape), np.float32)
    default = np.array([1.0, *(c.default * panel.shares[view] for view, c in tried)])
    if not testable(pilot.labels).any():
        # No label can be spared, so unlabelled shots are scored with none hidden.
        pilot = replace(pilot, fold=(pilot.labels == UNKNOWN).all(axis=1).astype(int))
    scores[0] = pilot.held_out(panel.folded)
    for view in views if _two_sided(pilot.labels).any() else ():
        directed = pilot.graph(view, rules[view], pilot.neighbours(view, rules[view]))
        matrix = {False: directed, True: both_ways(directed, directed.T.tocsr())}
        for at, (name, (alpha, symmetric, _)) in enumerate(tried, 1):
            if name == view:
                scores[at] = pilot.propagate(matrix[symmetric], alpha, panel.folded)
                default[at] *= (
                    1 + (alpha == 1) * _CLEAN * _decisiveness(scores[at], pilot.labels) ** 4
                )
    stack = Stack(scores, pilot.labels, _FIRMNESS)
    mix = stack.pooled(default)
    kept = mix >= _WORTH_A_WALK * mix.sum() / len(views)
    # One walk always stays, since it also finds which shots the labels reach.
    kept[0] = kept[1 + np.argmax(mix[1:] + 1e-9 * default[1:])] = True
    mix = np.maximum(stack.pooled(default * kept), 1e-3 * kept)
    weights = stack.weights(mix)
    # A name's score is noisier than a regression's, so alone it is worth less than when smoothed.
    weights[0, (pilot.labels != 1).all(axis=0)] /= 10
    # With no negatives, plain KLNP scores everything alike, and the prior stands in for it.
    slow, one_sided = [False, *(c.alpha == 1 for _, c in tried)], (pilot.labels != 0).all(axis=0)
    weights[0, one_sided] += weights[slow][:, one_sided].sum(axis=0)
    weights[np.ix_(slow, one_sided)] = 0
    weights /= weights.sum(axis=0)
    walks = [
        Walk(view, weights[at], candidate.alpha, candidate.symmetric)
        for at, (view, candidate) in enumerate(tried, 1)
        if kept[at]
    ]
    return walks, weights[0], np.einsum("rc,rsc->sc", weights, scores)


def _decisiveness(scores: np.ndarray, labels: np.ndarray) -> float:
    """From 0 to 1, how much of the labels' variance the scores of unlabelled shots have.

    On a clean manifold nearly every walk ends at labels of one kind, and thousands of unlabelled
    shots show that long before a few held-out labels can.
    """
    columns = testable(labels) if testable(labels).any() else _two_sided(labels)
    rate = base_rates(labels[:, columns])
    return float(np.minimum(scores[:, columns].var(axis=0) / (rate * (1 - rate)), 1).mean())


def _two_sided(labels: np.ndarray) -> np.ndarray:
    return (labels == 1).any(axis=0) & (labels == 0).any(axis=0)
