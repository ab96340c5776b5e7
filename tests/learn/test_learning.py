"""What the labels choose, with no Spark."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import blobs, hide
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score

from klnp_spark.core.space import fit_space, moments, pool
from klnp_spark.core.weights import Rule
from klnp_spark.learn import auto, prior, stacking
from klnp_spark.learn.metrics import metrics_of, place
from klnp_spark.learn.names import name_term
from klnp_spark.learn.pilot import FOLDS, Pilot
from klnp_spark.learn.prior import Expert, fit, predict
from klnp_spark.learn.published import Setup, learnt_fusion, tune
from klnp_spark.learn.sample import draw


def sample_of(views, labels, video=None):
    shot = np.flatnonzero((labels >= 0).any(axis=1))
    drawn = draw(shot, labels[shot].astype(np.int8), len(labels), 10, True)
    spaces = {name: fit_space(pool([moments(v)]), "none") for name, v in views.items()}
    rows = drawn.shot[drawn.pilot]
    video = rows if video is None else video[rows]
    pilot = Pilot.of(
        {n: v[rows] for n, v in views.items()}, spaces, drawn.trial, drawn.chance, video
    )
    return pilot, drawn, {name: view[drawn.shot] for name, view in views.items()}


def recipe_of(views, labels, names=None):
    return auto.choose(*sample_of(views, labels), dict.fromkeys(views, Rule(k=10)), "auto", names)


def mean_ap(truth, scores):
    return average_precision_score(truth, scores)


def expert_of(points, linear, ridge):
    return Expert((next(metrics_of("v", points, "standard")),), linear, ridge)


@pytest.mark.parametrize(("shown", "concepts"), [(5, 3), (60, 3), (60, 12)])
def test_regressions_equal_their_formulas_for_every_mask(shown, concepts):
    """With twelve masks, most are solved from the inverse that they share."""
    points, cluster = blobs(100)
    labels, views = np.tile(hide(cluster, shown), concepts // 3), {"v": points}
    labels[1, 1], labels[shown // 3 :, 2] = -1, -1
    labels[range(3, concepts), range(3, concepts)] = -1
    plane, curved = expert_of(points, True, 1.0), expert_of(points, False, 0.1)
    x = place(plane.placement, views, slice(None)).astype(float)
    design = np.column_stack([x, np.full(100, 3)])
    kernel = np.exp(-np.sqrt(cdist(x, x, "sqeuclidean") + 1e-5))
    found = [predict(fit(e, views, labels, labels.astype("f4")), views) for e in (plane, curved)]
    for column, known in enumerate((labels >= 0).T):
        y = labels[known, column]
        expected = Ridge(1.0, fit_intercept=False).fit(design[known], y).predict(design)
        assert found[0][:, column] == pytest.approx(expected, abs=1e-3)
        model = KernelRidge(0.1, kernel="precomputed").fit(kernel[known][:, known], y)
        assert found[1][:, column] == pytest.approx(model.predict(kernel[:, known]), abs=5e-3)


def test_the_kernel_is_the_exponential_at_any_distance():
    points = np.r_[np.linspace(0, 40, 4001), 1e3, 1e18].astype(np.float32)[:, None]
    expected = np.exp(-np.sqrt(np.square(points.T, dtype=float) + 1e-5))
    assert prior.kernel(points[:1], points) == pytest.approx(expected, abs=1e-6)


def test_a_large_archive_has_smaller_patches_but_no_need_of_them_sooner():
    points = np.random.default_rng(0).normal(size=(5000, 4))
    labels, expert = (points[:, :1] > 0).astype(np.int8), expert_of(points, False, 0.1)

    def patches(count, patch):
        given = {"v": points[:count]}, labels[:count], labels[:count].astype("f4")
        return len(fit(expert._replace(patch=patch), *given)[-1].patches.runs)

    assert [patches(5000, 4096), patches(5000, 2000), patches(2500, 2000)] == [2, 4, 1]


def test_patches_rank_like_one_regression_and_stay_small_among_copies(monkeypatch):
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (2500, 3))
    points[:700] = 0
    truth = (np.sin(6 * points[:, :2]) * np.cos(4 * points[:, 2:]) > 0.3).astype(np.int8)
    labels, views = truth.copy(), {"v": points}
    labels[2000:], labels[::7, 1] = -1, -1

    def fitted():
        terms = fit(expert_of(points, False, 0.1), views, labels, labels - np.float32(0.3))
        return terms[-1].patches.runs, mean_ap(truth[2000:], predict(terms, views)[2000:])

    (whole,), exact = fitted()
    monkeypatch.setattr(prior, "_PATCH", (200, 200))
    runs, patched = fitted()
    assert whole.stop == 2000
    assert max(run.stop - run.start for run in runs) <= 400
    assert patched > 0.9 * exact > 0.8


@settings(max_examples=30)
@given(st.integers(0, 2**16), st.integers(1, 40))
def test_newton_steps_equal_nonnegative_least_squares(seed, rankers):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(3, 1, 200)) + rng.normal(size=(3, rankers, 200)) * 0.1
    curve, slope = scores @ scores.mT, rng.normal(size=(3, rankers)) * 10
    start = rng.random(rankers) * (np.arange(rankers) != 1)
    used, found = start > 0, stacking._step(curve, slope, start, start, 0.5)
    for matrix, own, step in zip(curve + 0.5 * np.eye(rankers), slope, found, strict=True):
        root = np.linalg.cholesky(matrix[used][:, used])
        expected = nnls(root.T, np.linalg.solve(root, (own + matrix @ start)[used]))[0]
        assert step[used] == pytest.approx(expected, abs=1e-6)
    assert not found[:, ~used].any()


def test_held_out_scores_are_those_of_a_solve_without_the_fold():
    points, cluster = blobs(150)
    labels = hide(cluster, 50)
    pilot = sample_of({"v": points}, labels)[0]
    found = pilot.propagate(pilot.graph("v", Rule(k=8), pilot.neighbours("v", Rule(k=8))), 1.0)
    graph = reference.weights(points, 8)
    for fold in range(FOLDS):
        hidden = pilot.fold == fold
        solved = reference.harmonic(graph, np.where(hidden[:, None], -1, labels))
        solved -= solved[hidden | (labels[:, 0] < 0)].mean(axis=0)
        assert found[hidden] == pytest.approx(solved[hidden], abs=2e-3)
    expected = [average_precision_score(labels[:50, c], found[:50, c]) for c in range(3)]
    assert pilot.average_precisions(found) == pytest.approx(expected)


def test_near_copies_and_videos_cannot_flatter_the_validation():
    rng = np.random.default_rng(0)
    scenes, labels = rng.normal(size=(150, 20)), rng.integers(0, 2, (150, 4)).repeat(3, axis=0)
    near_copies = scenes.repeat(3, axis=0) + rng.normal(size=(450, 20)) * 0.01
    assert np.mean(recipe_of({"v": near_copies}, labels).ap) < 0.62
    shots, video = scenes.repeat(3, axis=0) + rng.normal(size=(450, 20)) * 0.3, np.arange(450) // 3
    assert np.mean(recipe_of({"v": shots}, labels).ap) > 0.9
    fold = sample_of({"v": shots}, labels, video)[0].fold
    assert (fold.reshape(-1, 3) == fold[::3, None]).all()
    assert np.bincount(fold).tolist() == [90] * FOLDS


def auto_scores(points, labels):
    """The chosen recipe's formulas, solved directly. The pilot must hold every point."""
    sample, rule = sample_of({"v": points}, labels), Rule()
    recipe, pilot = auto.choose(*sample, {"v": rule}, "auto"), sample[0]
    directed = pilot.graph("v", rule, pilot.neighbours("v", rule)).toarray()
    guess = predict(recipe.prior, {"v": points})
    total, free = recipe.prior_weight * guess, labels[:, :1] < 0
    for walk in recipe.walks:
        graph = reference.links(points) if walk.symmetric else directed.copy()
        graph *= free * min(walk.alpha, 1 - 1e-9) / graph.sum(axis=1, keepdims=True)
        source = np.where(free, (1 - walk.alpha) * guess, labels - recipe.base)
        total += walk.weight * np.linalg.solve(np.eye(len(points)) - graph, source)
    return total


@pytest.mark.parametrize(("kinds", "shown", "noise"), [(2, 2, 0.03)])
def test_auto_follows_rings_from_very_few_labels(kinds, shown, noise):
    rng = np.random.default_rng(0)
    turn, ring = rng.uniform(0, 2 * np.pi, 800), np.arange(800) % kinds
    points = np.column_stack([np.cos(turn), np.sin(turn)]) * (1 + ring)[:, None]
    points += rng.normal(size=(800, 2)) * noise
    truth = (ring[:, None] == np.arange(kinds)).astype(int)
    labels = np.where(np.arange(800)[:, None] < shown, truth, -1)
    assert mean_ap(truth[shown:], auto_scores(points, labels)[shown:]) > 0.95


def test_auto_follows_noisy_loops_in_many_dimensions():
    """As objects on a turntable give. Plain KLNP strays between the loops."""
    rng = np.random.default_rng(3)
    turn, loop = rng.uniform(0, 2 * np.pi, (1500, 1)) * [1, 2, 3], np.arange(1500) % 5
    waves = np.hstack([np.sin(turn), np.cos(turn)])
    points = np.einsum("nk,nkd->nd", waves, rng.normal(size=(5, 6, 40))[loop])
    points += rng.normal(size=points.shape) * 1.3
    found = auto_scores(points, hide(loop, 15))
    assert mean_ap(hide(loop, 1500)[15:], found[15:]) > 0.95


def test_a_very_large_archive_is_walked_only_on_its_links():
    points, cluster = blobs(300)
    pilot, drawn, views = sample_of({"v": points}, hide(cluster, 3))
    for shots, graphs in (300, {"links", "weights"}), (4_000_000, {"links"}):
        recipe = auto.choose(pilot, replace(drawn, among=shots), views, {"v": Rule()}, "auto")
        assert {walk.stage for walk in recipe.walks} == graphs


def test_auto_takes_the_prior_on_noisy_planes():
    noise = np.random.default_rng(0).normal(size=(1200, 40))
    recipe = recipe_of({"v": noise}, hide((noise[:, :5].sum(axis=1) > 0).astype(int), 400))
    assert recipe.prior_weight.mean() > 0.7
    assert recipe.experts[0]["kind"] == "linear"


def test_auto_smooths_noisy_labels():
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (700, 2))
    chance = 0.5 + 0.3 * np.cos(3 * points[:, :1])
    recipe = recipe_of({"v": points}, (rng.random((700, 2)) < chance).astype(int))
    assert recipe.experts[0]["ridge"] > 1
    assert np.corrcoef(predict(recipe.prior, {"v": points})[:, 0], chance[:, 0])[0, 1] > 0.85


def test_many_concepts_may_each_have_their_own_labelled_shots():
    points, cluster = blobs(1500, 12)
    truth = np.tile(hide(cluster, 1500), 23)
    labels = np.where(np.arange(1500)[:, None] // 18 == np.arange(69), truth, -1)
    recipe = recipe_of({"v": points}, labels)
    found = mean_ap(truth[1250:], predict(recipe.prior, {"v": points})[1250:])
    assert found > 0.8
    assert np.mean(recipe.ap) == pytest.approx(found, abs=0.1)


def test_auto_finds_the_scaling():
    points, cluster = blobs(600, 12)
    drowned = np.column_stack([points, np.random.default_rng(1).normal(size=(600, 3)) * 30])
    recipe = recipe_of({"v": drowned}, hide(cluster, 200))
    assert recipe.experts[0]["scaling"]["v"].startswith("standard")
    assert mean_ap(hide(cluster, 600)[200:], predict(recipe.prior, {"v": drowned})[200:]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_fusion_is_no_worse_than_the_best_view_beside_noise(seed):
    points, cluster = blobs(600, seed=seed)
    views = {"v": points, "noise": np.random.default_rng(9).normal(size=(600, 8))}
    labels, truth = hide(cluster, 90), hide(cluster, 600)[90:]
    alone = {n: reference.harmonic(reference.weights(v, 6), labels)[90:] for n, v in views.items()}
    walks = learnt_fusion(
        sample_of(views, labels)[0], dict.fromkeys(views, Setup(Rule(k=6), 1))
    ).walks
    fused = sum(walk.weight * alone[walk.view] for walk in walks)
    assert mean_ap(truth, fused) >= 0.995 * mean_ap(truth, alone["v"])
    both, one = (predict(recipe_of(v, labels).prior, v)[90:] for v in (views, {"v": points}))
    assert mean_ap(truth, both) >= 0.995 * mean_ap(truth, one)


def test_tuning_mends_a_useless_width():
    points, cluster = blobs(400)
    pilot = sample_of({"v": points}, hide(cluster, 200))[0]
    assert tune(pilot, "v", Setup(Rule("row gaussian", gamma=4.0), 1.0)).rule.narrowing == 0.25


def test_a_name_ranks_with_no_labels_and_labels_overrule_a_wrong_one():
    points, cluster = blobs(600, 16)
    views, truth = {"v": points}, hide(cluster, 600)
    centres = np.array([points[cluster == c].mean(axis=0) - points.mean(axis=0) for c in range(3)])
    recipe = recipe_of(views, hide(cluster, 0), name_term("v", points, centres))
    assert mean_ap(truth, predict(recipe.prior, views)) > 0.9
    recipe = recipe_of(views, hide(cluster, 150), name_term("v", points, centres[[1, 2, 0]]))
    assert mean_ap(truth[150:], predict(recipe.prior, views)[150:]) > 0.9


@settings(max_examples=20)
@given(st.integers(0, 2**16), st.integers(1, 30_000), st.integers(1, 12), st.floats(0, 0.9))
def test_a_draw_is_bounded_true_to_the_labels_and_keeps_rare_positives(seed, size, concepts, gaps):
    rng = np.random.default_rng(seed)
    shot = np.sort(rng.choice(200_000, size, replace=False))
    labels = (rng.random((size, concepts)) < 0.001).astype(np.int8)
    labels[rng.random(labels.shape) < gaps] = -1
    drawn = draw(shot, labels, 200_000, 2**12, True)
    assert len(drawn.pilot) <= 7500
    assert len(drawn.shot) <= 16_500
    assert np.array_equal(
        drawn.labels[np.isin(drawn.shot, shot)], labels[np.isin(shot, drawn.shot)]
    )
    assert ((drawn.trial == drawn.labels[drawn.pilot]) | (drawn.trial < 0)).all()
    assert ((drawn.trial == 1).sum(axis=0) >= np.minimum((labels == 1).sum(axis=0), 8)).all()
