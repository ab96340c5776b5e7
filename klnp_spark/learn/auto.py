"""The `auto` method: choose a prior, then the walks over it, from the labels alone."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from klnp_spark.core.weights import Rule
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.audit import plan_audit
from klnp_spark.learn.correlation import couple
from klnp_spark.learn.experts import Panel, choose_experts
from klnp_spark.learn.hiding import Labelled
from klnp_spark.learn.metrics import Points
from klnp_spark.learn.pilot import Pilot, base_rates, testable, two_sided
from klnp_spark.learn.prior import Term, fit
from klnp_spark.learn.recipe import Recipe
from klnp_spark.learn.sample import Draw
from klnp_spark.learn.walks import Graphs, choose_walks

_STAND_INS = 100  # shots taken as negative, for the prior of a concept that has no negatives


def choose(
    pilot: Pilot,
    drawn: Draw,
    points: Points,
    rules: dict[str, Rule],
    scaling: str,
    names: Term | None = None,
    everything: Labelled | None = None,
) -> Recipe:
    """`points` are those of all the shots `drawn`. `names` scores how well a shot fits a name.

    Given `everything` that is labelled, the recipe asks for an audit where one would help.
    """
    labels = _with_stand_ins(drawn)
    labelled = int((labels != UNKNOWN).any(axis=1).sum())
    if not testable(pilot.labels).any():
        # No label can be spared, so unlabelled shots are scored with none hidden.
        pilot = replace(pilot, fold=(pilot.labels == UNKNOWN).all(axis=1).astype(int))
    # NumPy and SciPy each keep BLAS threads, which spin in each other's way. A thread of our own
    # does better: it builds the pilot's graphs, and then fits the prior while they are walked.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as pool:
        graphs = pool.submit(_graphs, pilot, rules)
        panel = choose_experts(pilot, scaling, labelled, drawn.among, names)
        fitted = pool.submit(_fit_panel, panel, points, labels, names)
        coupled = couple(pilot, panel.folded)
        prior = coupled[0] if coupled else panel.folded
        walks, prior_weight, held_out = choose_walks(
            pilot, graphs.result(), panel.shares, prior, bool(names), drawn
        )

        def lend(terms: list[Term]) -> list[Term]:
            return [term.mixed(coupled[1]) if coupled else term for term in terms]

        def refit(hidden: np.ndarray) -> list[Term]:
            shown = labels.copy()
            shown[hidden] = UNKNOWN
            return lend(_fit_panel(panel, points, shown, names))

        terms, views = lend(fitted.result()), [view for view in rules if panel.shares[view]]
        audit = plan_audit(pilot, drawn, points, everything, views, refit) if everything else None
    ap, experts = pilot.average_precisions(held_out), panel.describe() if labelled else []
    return Recipe(walks, ap, terms, prior_weight, base_rates(labels), experts, audit)


def _graphs(pilot: Pilot, rules: dict[str, Rule]) -> dict[str, Graphs]:
    """None is needed unless some concept has labels of both kinds."""
    wanted = rules.items() if two_sided(pilot.labels).any() else ()
    return {view: Graphs.of(pilot, view, rule) for view, rule in wanted}


def _fit_panel(panel: Panel, points: Points, labels: np.ndarray, names: Term | None) -> list[Term]:
    targets, terms = labels - base_rates(labels), []
    if names:
        terms.append(names.weighted(panel.name_weight))
        targets -= terms[0].predict(points, slice(None))
    for expert, weight in zip(panel.experts, panel.weights, strict=True):
        terms += [term.weighted(weight) for term in fit(expert, points, labels, targets)]
    return terms


def _with_stand_ins(drawn: Draw) -> np.ndarray:
    """Most shots show no given concept, so a few drawn at random will do for its negatives."""
    labels = drawn.labels.copy()
    some = np.random.default_rng(0).permutation(drawn.pilot)
    some = some[: min(_STAND_INS, -(-len(some) // 4))]
    wanting = np.ix_(some, (labels == 1).any(axis=0) & ~(labels == 0).any(axis=0))
    labels[wanting] = np.maximum(labels[wanting], 0)
    return labels
