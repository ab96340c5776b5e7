"""Each method and kernel against its formula, and `auto` against its own recipe."""

import numpy as np
import pytest
import reference
from samples import blobs, graph_of, hide, scores_of
from sklearn.decomposition import KernelPCA
from sklearn.metrics import average_precision_score

from klnp_spark.learn import auto, walks
from klnp_spark.learn.prior import predict
from klnp_spark.learn.recipe import squash

POINTS, CLUSTER = blobs(200, 6)
POINTS += 0.5  # a dot product depends on the origin
LABELS = hide(CLUSTER, 70)
LABELS[10:25, 1] = -1
SETTINGS = {"graph__k": 8, "graph__gamma": 0.1}


def test_the_published_methods_share_one_search(rank):
    archive = rank(POINTS, LABELS, method="lnp", **SETTINGS)
    linear = reference.kernel_weights(reference.kernel_matrix(POINTS, "linear", None), 8)
    assert graph_of(archive) == pytest.approx(linear, abs=1e-4)
    assert scores_of(archive) == pytest.approx(reference.harmonic(linear, LABELS), abs=5e-4)
    gaussian = reference.gaussian_weights(POINTS, 8, 0.1)
    assert "neighbours" in archive.annotate(method="grf")["reused"]
    field = reference.harmonic(gaussian / gaussian.sum(axis=1, keepdims=True), LABELS)
    assert scores_of(archive) == pytest.approx(field, abs=5e-4)
    archive.annotate(method="consistency")
    assert graph_of(archive) == pytest.approx(gaussian, abs=1e-6)
    assert scores_of(archive) == pytest.approx(reference.consistency(gaussian, LABELS), abs=5e-4)


def test_consistency_in_many_blocks(rank):
    archive = rank(POINTS, LABELS, method="consistency", memory__block_mb=0.012, **SETTINGS)
    expected = reference.consistency(reference.gaussian_weights(POINTS, 8, 0.1), LABELS)
    assert scores_of(archive) == pytest.approx(expected, abs=5e-4)
    assert archive.result["views"]["v"]["propagation_blocks"] > 1


@pytest.mark.parametrize(("kernel", "block_mb"), [("polynomial", 0.04), ("sigmoid", None)])
def test_a_dot_kernel_has_its_own_neighbours(rank, kernel, block_mb):
    archive = rank(POINTS, LABELS, graph__kernel=kernel, memory__block_mb=block_mb, **SETTINGS)
    expected = reference.kernel_weights(reference.kernel_matrix(POINTS, kernel, 0.1), 8)
    assert graph_of(archive) == pytest.approx(expected, abs=1e-4)
    euclidean = reference.gaussian_weights(POINTS, 8, 0.1) > 0
    assert (expected[~euclidean] > 0.01).any()


def test_the_sigmoids_default_gamma_keeps_to_near_neighbours_far_from_the_origin(rank):
    points = POINTS - POINTS.min()
    graph = graph_of(rank(points, LABELS, graph__kernel="sigmoid", graph__k=8))
    near = reference.gaussian_weights(points, 16, 0.1) > 0
    assert graph[near].sum() > 0.99 * len(points)


def test_klnp_is_kernel_pca_followed_by_lnp(rank):
    components = KernelPCA(kernel="rbf", gamma=0.1).fit_transform(POINTS)
    klnp = rank(POINTS, LABELS, **SETTINGS)
    lnp = rank(components, LABELS, method="lnp", graph__k=8, features__scale="none")
    assert graph_of(lnp) == pytest.approx(graph_of(klnp), abs=1e-4)
    assert scores_of(lnp) == pytest.approx(scores_of(klnp), abs=1e-3)


def test_tuned_parameters_and_fusion_weights_are_the_ones_used(rank):
    views = {"v": POINTS, "w": blobs(200, 5, seed=1)[0]}
    archive = rank(views, LABELS, graph__tune=True, fusion="validated", **SETTINGS)
    status, expected = archive.status(), 0
    for at, walk in enumerate(status["chosen"]["walks"]):
        found = status["tuned"][walk["view"]]
        gamma = 0.1 * found["narrowing"]
        graph = reference.weights(views[walk["view"]], found["k"], gamma, found["ridge"])
        weight = [concept["walk_weights"][at] for concept in status["concepts"].values()]
        expected += reference.harmonic(graph, LABELS) * weight
    assert scores_of(archive) == pytest.approx(expected, abs=1e-3)
    assert archive.annotate()["seconds"] == {}


@pytest.mark.parametrize("block_mb", [None, 0.012])
def test_auto_follows_its_recipe(rank, monkeypatch, block_mb):
    recipes, choose = [], auto.choose
    monkeypatch.setattr(auto, "choose", lambda *given: recipes.append(choose(*given)) or recipes[0])
    monkeypatch.setattr(walks, "_WORTH_A_WALK", 0 if block_mb is None else 0.3)
    views = {"v": POINTS, "w": blobs(200, 5, seed=1)[0]}
    archive = rank(views, LABELS, method="auto", memory__block_mb=block_mb, **SETTINGS)
    (recipe,) = recipes
    prior = predict(recipe.prior, views)
    total = recipe.base + recipe.prior_weight * prior
    for walk in recipe.walks:
        points = views[walk.view]
        graph = reference.links(points, 8) if walk.symmetric else reference.weights(points, 8, 0.1)
        graph *= walk.alpha / graph.sum(axis=1, keepdims=True)
        for column, free in enumerate((LABELS < 0).T):
            given = LABELS[:, column] - recipe.base[column]
            source = np.where(free, (1 - walk.alpha) * prior[:, column], given)
            solved = np.linalg.solve(np.eye(200) - free[:, None] * graph, source)
            total[:, column] += walk.weight[column] * solved
    scores = scores_of(archive)
    assert scores == pytest.approx(np.where(LABELS < 0, squash(total), LABELS), abs=5e-4)
    truth = hide(CLUSTER, 200)
    for column, concept in enumerate(archive.status()["concepts"].values()):
        found = average_precision_score(truth[70:, column], scores[70:, column])
        assert concept["validated_ap"] == pytest.approx(found, abs=0.1)


def test_auto_on_hard_labels(rank):
    """Positives only, one positive, no positives, and a group that no label reaches."""
    points, cluster = blobs(300, 6)
    points += 3 * np.eye(6)[cluster]
    points[240:] += 1000
    labels = np.full((300, 4), -1)
    labels[[0, 3, 6], 0], labels[1, 1], labels[:9, 2] = 1, 1, 0
    labels[:30, 3] = cluster[:30] == 2
    archive = rank(points, labels, method="auto")
    scores = scores_of(archive)
    assert scores.shape[1] == 3
    assert ((scores >= 0) & (scores <= 1)).all()
    for column in range(3):
        assert average_precision_score(cluster[30:240] == column, scores[30:240, column]) > 0.85
    assert np.array_equal(scores_of(archive, "reached")[:, 2], np.arange(300) < 240)


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.eye(3), np.ones((40, 2))])
def test_auto_on_next_to_nothing(rank, points):
    labels = np.full((len(points), 1), -1)
    labels[0] = 1
    scores = scores_of(rank(points, labels, method="auto"))
    assert scores[0] == 1
    assert np.isfinite(scores).all()


def test_tuning_with_no_positives_and_a_chosen_concept_that_is_forgotten(rank):
    labels = np.minimum(LABELS, 0)
    archive = rank(POINTS, labels, graph__tune=True, concepts="c000,c001")
    assert "No shot is labelled positive" in archive.result["notices"][-1]
    archive.forget("c001")
    assert archive.annotate()["settings"]["concepts"] == ["c000"]
