"""Choosing the walks over the prior, and how much each counts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from klnp_spark.core.links import both_ways
from klnp_spark.core.weights import NEAREST, Rule
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.pilot import Pilot, rarer, testable, two_sided
from klnp_spark.learn.recipe import Walk
from klnp_spark.learn.sample import Draw
from klnp_spark.learn.stacking import Stack

_SHORT, LONG = 0.6, 0.95  # α
KINDS = (_SHORT, True), (LONG, True), (1.0, True), (1.0, False)  # α, and whether on the links
_TRIAL_CONCEPTS = 64
_FIRMNESS = 3.0
_FAR = 0.4  # the default weight of a walk that goes far, beside 1 for the prior and a short walk
_FEW = 40  # labelled shots; with these, the longest walks count twice as much, and with fewer, more
_THIN = 3.0  # neighbours that share a typical row's weight, on a curve or a surface
_ON_THIN = 6.0  # how much more the longest walks count there
# In many blocks, a walk on W is slow to leave near-copies that lie on both sides of an edge.
_MOST_FOR_PLAIN = 1_500_000  # shots
_WORTH_A_WALK = 0.2  # of the whole mix, shared among the views


class Graphs(NamedTuple):
    """One view's, on the pilot."""

    weights: sparse.csr_array
    links: sparse.csr_array

    @classmethod
    def of(cls, pilot: Pilot, view: str, rule: Rule) -> Graphs:
        neighbours = pilot.neighbours(view, rule)
        nearest = pilot.graph(view, NEAREST, neighbours)
        return cls(pilot.graph(view, rule, neighbours), both_ways(nearest, nearest.T.tocsr()))


class _Trial(NamedTuple):
    walk: Walk
    matrix: sparse.csr_array
    scores: np.ndarray  # held out
    default: float  # its weight before any evidence, where the prior has 1


def choose_walks(
    pilot: Pilot,
    graphs: dict[str, Graphs],
    shares: dict[str, float],
    prior: np.ndarray,
    named: bool,
    drawn: Draw,
) -> tuple[list[Walk], np.ndarray, np.ndarray]:
    """The walks, the weight of the folded `prior` beside them, and their mix's held-out scores.

    A prior is weak with few labels, unless the concepts are also `named` to it.
    """
    labels, shares = pilot.labels, {view: share for view, share in shares.items() if share}
    scarcity = 0 if named else (_FEW / max((labels != UNKNOWN).any(axis=1).sum(), 1)) ** 2
    if graphs:
        trials = _shortlist(pilot, graphs, shares, prior, _FAR * (1 + scarcity), drawn.among)
        walks, scores, weights = _weigh(pilot, trials, prior)
    else:
        # No concept has labels of both kinds, so there is nothing to choose by.
        walks = [Walk(view, np.empty(0), _SHORT, symmetric=True, guided=True) for view in shares]
        scores = np.array([pilot.held_out(prior)] * (1 + len(walks)))
        weights = np.outer([1, *shares.values()], np.ones(labels.shape[1]))
    # A name's score is noisier than a regression's, so alone it is worth less than when smoothed.
    weights[0, (labels != 1).all(axis=0)] /= 10
    # With no negatives, the longest walks score everything alike, and the prior stands in for them.
    longest, one_sided = [False, *(w.slow for w in walks)], (labels != 0).all(axis=0)
    weights[0, one_sided] += weights[longest][:, one_sided].sum(axis=0)
    weights[np.ix_(longest, one_sided)] = 0
    held_out = np.einsum("rc,rsc->sc", weights / weights.sum(axis=0), scores)
    # A few labels lie thinner in the archive than in the pilot, which flattens the longest walks.
    weights[longest] *= (drawn.among / len(drawn.pilot)) ** (scarcity / (1 + scarcity))
    weights /= weights.sum(axis=0)
    walks = [replace(walk, weight=weight) for walk, weight in zip(walks, weights[1:], strict=True)]
    return walks, weights[0], held_out


def allowed(walk: Walk, shots: int) -> bool:
    return walk.symmetric or not walk.slow or shots <= _MOST_FOR_PLAIN


def worth_walking(mix: np.ndarray, default: np.ndarray, views: int) -> np.ndarray:
    """Which walks earn their cost, from a mix in which the prior comes first."""
    kept = mix[1:] >= _WORTH_A_WALK * mix.sum() / views
    # One walk always stays, since it also finds which shots the labels reach.
    kept[np.argmax(mix[1:] + 1e-9 * default[1:])] = True
    return kept


def _shortlist(
    pilot: Pilot,
    graphs: dict[str, Graphs],
    shares: dict[str, float],
    prior: np.ndarray,
    far: float,
    shots: int,
) -> list[_Trial]:
    """The walks that earn their cost, by the concepts that have the most labels of both kinds."""
    some = np.sort(np.argsort(-rarer(pilot.labels), kind="stable")[:_TRIAL_CONCEPTS])
    pilot = replace(pilot, labels=pilot.labels[:, some], chance=pilot.chance[:, some])
    prior = prior[:, :, some]
    trials = [t for v in shares for t in _try(pilot, v, graphs[v], shares[v], prior, far)]
    trials = [trial for trial in trials if allowed(trial.walk, shots)]
    scores = np.array([pilot.held_out(prior), *(trial.scores for trial in trials)])
    default = np.array([1, *(trial.default for trial in trials)])
    mix = Stack(scores, pilot.labels, _FIRMNESS).pooled(default)
    return list(compress(trials, worth_walking(mix, default, len(shares))))


def _weigh(
    pilot: Pilot, trials: list[_Trial], prior: np.ndarray
) -> tuple[list[Walk], np.ndarray, np.ndarray]:
    """The walks, and the held-out scores and (rankers, concepts) weights of the prior and them."""
    found = [trial.scores for trial in trials]
    if pilot.labels.shape[1] > _TRIAL_CONCEPTS:
        found = [pilot.propagate(trial.matrix, trial.walk.alpha, prior) for trial in trials]
    scores = np.array([pilot.held_out(prior), *found])
    stack = Stack(scores, pilot.labels, _FIRMNESS)
    mix = stack.pooled(np.array([1, *(trial.default for trial in trials)]))
    weights = stack.weights(np.maximum(mix, 1e-3))
    if not testable(pilot.labels).any():
        # The stack had no labels by which to bring the scores to one spread.
        spread = scores[:, :, two_sided(pilot.labels)].std(axis=1).mean(axis=1)
        weights /= spread[:, None] if spread.min() > 1e-6 else 1
    return [trial.walk for trial in trials], scores, weights


def _try(
    pilot: Pilot, view: str, graphs: Graphs, share: float, prior: np.ndarray, far: float
) -> Iterator[_Trial]:
    thin = np.median(graphs.weights.power(2).sum(axis=1)) >= 1 / _THIN
    longest = far * (_ON_THIN if thin else 1)
    for (alpha, linked), default in zip(KINDS, (1, _FAR, longest, longest / 2), strict=True):
        walk = Walk(view, np.empty(0), alpha, linked, guided=alpha < 1)
        matrix = graphs.links if linked else graphs.weights
        yield _Trial(walk, matrix, pilot.propagate(matrix, alpha, prior), share * default)
