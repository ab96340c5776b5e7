"""The published methods' free parameters, and the weights of their views, by cross-validation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from klnp_spark.core.links import half_normalised, normalised
from klnp_spark.core.weights import Rule
from klnp_spark.learn.pilot import Pilot, testable
from klnp_spark.learn.recipe import Recipe, Walk
from klnp_spark.learn.stacking import Stack, informative

_FIRMNESS = 5.0
_NARROWINGS, _RIDGES, _ALPHAS = (0.25, 1, 4, 16), (1e-3, 0.03, 1.0), (0.5, 0.9, 0.99)


class Setup(NamedTuple):
    """How one view's graph is weighted and walked."""

    rule: Rule
    alpha: float  # below 1 for the consistency method alone

    def walk(self, view: str, weight: np.ndarray) -> Walk:
        return Walk(view, weight, self.alpha, symmetric=self.alpha < 1, clamped=self.alpha == 1)


def tune(pilot: Pilot, view: str, setup: Setup) -> Setup:
    """Vary each parameter in turn, on one neighbour search, and keep what raises the MAP."""
    if not testable(pilot.labels).any():
        return setup
    neighbours = pilot.neighbours(view, setup.rule)
    seen: dict[Setup, float] = {}

    def merit(tried: Setup) -> float:
        if tried not in seen:
            scores = _held_out(pilot, view, tried, neighbours)
            seen[tried] = float(np.nanmean(pilot.average_precisions(scores)))
        return seen[tried]

    for parameter in "alpha", "narrowing", "ridge", "k":
        setup = max([setup, *_varied(setup, parameter)], key=merit)
    return setup


def equal_fusion(setups: dict[str, Setup], concepts: int) -> Recipe:
    weight = np.full(concepts, 1 / len(setups))
    walks = [setup.walk(view, weight) for view, setup in setups.items()]
    return Recipe(walks, np.full(concepts, np.nan))


def learnt_fusion(pilot: Pilot, setups: dict[str, Setup]) -> Recipe:
    """Each concept's views are mixed with weights that sum to 1."""
    scores = np.array(
        [_held_out(pilot, v, s, pilot.neighbours(v, s.rule)) for v, s in setups.items()]
    )
    stack = Stack(scores, pilot.labels, _FIRMNESS)
    weights = stack.weights(stack.pooled(informative(scores, pilot.labels) * 1.0))
    weights /= weights.sum(axis=0)
    walks = [s.walk(v, w) for (v, s), w in zip(setups.items(), weights, strict=True) if w.any()]
    return Recipe(walks, pilot.average_precisions(np.einsum("vc,vsc->sc", weights, scores)))


def _held_out(pilot: Pilot, view: str, setup: Setup, neighbours: np.ndarray) -> np.ndarray:
    matrix = pilot.graph(view, setup.rule, neighbours)
    if setup.alpha < 1:
        for step in half_normalised, normalised:
            matrix = step(matrix, matrix.T.tocsr())
    return pilot.propagate(matrix, setup.alpha, clamped=setup.alpha == 1)


def _varied(setup: Setup, parameter: str) -> Iterator[Setup]:
    rule = setup.rule
    if parameter == "alpha":
        yield from (Setup(rule, alpha) for alpha in _ALPHAS if setup.alpha < 1)
        return
    gaussian = rule.kind.endswith("gaussian")
    values: dict[str, tuple] = {
        # A dot kernel's γ changes who the neighbours are, and the linear kernel has none.
        "narrowing": _NARROWINGS if gaussian or rule.kind == "rbf" else (),
        "ridge": () if gaussian else _RIDGES,
        "k": (-(-rule.k // 6), -(-rule.k // 3), -(-2 * rule.k // 3)),
    }
    yield from (Setup(replace(rule, **{parameter: v}), setup.alpha) for v in values[parameter])
