"""`auto` where its pilot misleads: on archives of repeats, and far larger than the pilot."""

import numpy as np
import pytest
import reference
from samples import names, repeats, scores_of
from sklearn.datasets import make_classification, make_swiss_roll
from sklearn.metrics import average_precision_score

from klnp_spark.learn import audit as planning
from klnp_spark.learn import revision
from klnp_spark.learn.pilot import average_precisions
from klnp_spark.learn.prior import predict
from klnp_spark.learn.recipe import squash
from klnp_spark.spark import scoring


def first(truth, shown):
    return np.where(np.arange(len(truth))[:, None] < shown, truth, -1)


@pytest.fixture
def audits(monkeypatch):
    """The arguments and the result of each revision."""
    calls, revise = [], scoring.revise
    monkeypatch.setattr(
        scoring, "revise", lambda *given: calls.append((*given, revise(*given))) or calls[-1][-1]
    )
    return calls


def test_auto_keeps_up_with_klnp_on_repeats_that_the_pilot_misses(rank):
    points, truth = repeats(40_000, 4000, 0.15)
    archive = rank(points, first(truth, 12_000))
    plain = average_precision_score(truth[12_000:], scores_of(archive)[12_000:])
    archive.annotate(method="auto")
    assert average_precision_score(truth[12_000:], scores_of(archive)[12_000:]) > plain > 0.9


def roll():
    points, along = make_swiss_roll(40_000, noise=0.3, random_state=0)
    return points, np.digitize(along, np.quantile(along, [1 / 3, 2 / 3]))


def clusters():
    shape = {"n_informative": 10, "n_classes": 3, "class_sep": 1.5}
    return make_classification(40_000, 20, random_state=1, **shape)


@pytest.mark.parametrize(
    ("make", "shown", "share"), [(roll, 20, 0.995), (roll, 40, 0.995), (clusters, 10, 1.01)]
)
def test_a_few_labels_in_a_large_archive_keep_the_longest_walks(rank, make, shown, share):
    points, classes = make()
    truth = np.eye(3, dtype=int)[classes]
    archive = rank(points, first(truth, shown))
    plain = average_precision_score(truth[shown:], scores_of(archive)[shown:])
    archive.annotate(method="auto")
    assert average_precision_score(truth[shown:], scores_of(archive)[shown:]) > share * plain > 0.9


def test_audited_scores_follow_their_formulas_in_one_block_or_many(rank, audits):
    """The last concept has too few labels to be audited, so it keeps the pilot's walks."""
    points, truth = repeats(900, 300, 0.03)
    labels = first(truth, 400)
    labels[12:, 2] = -1
    found = [
        scores_of(rank(points, labels, method="auto", graph__k=10, graph__gamma=0.1, **block))
        for block in ({}, {"memory__block_mb": 0.1})
    ]
    assert found[0] == pytest.approx(found[1], abs=1e-3)
    before, *_, recipe = audits[0]
    assert any(walk.alpha < 1 and not walk.guided for walk in recipe.walks)
    assert recipe.prior_weight[2] == before.prior_weight[2]
    prior = predict(recipe.prior, {"v": points})
    total = recipe.base + recipe.prior_weight * prior
    for walk in recipe.walks:
        graph = reference.links(points) if walk.symmetric else reference.weights(points, 10, 0.1)
        graph *= min(walk.alpha, 1 - 1e-12) / graph.sum(axis=1, keepdims=True)
        for column, free in enumerate((labels < 0).T):
            rest = (1 - walk.alpha) * prior[:, column] * walk.guided
            source = np.where(free, rest, labels[:, column] - recipe.base[column])
            solved = np.linalg.solve(np.eye(900) - free[:, None] * graph, source)
            total[:, column] += walk.weight[column] * solved
    assert found[0] == pytest.approx(np.where(labels < 0, squash(total), labels), abs=1e-3)


@pytest.mark.parametrize("together", ["near-copies", "videos"])
def test_repeats_among_the_labelled_shots_alone_earn_the_walks_nothing(
    rank, audits, together, monkeypatch
):
    rng = np.random.default_rng(0)
    stories = rng.normal(size=(9000, 20))
    truth = (stories[:, :3] + rng.normal(size=(9000, 3)) > 1).astype(int)
    story = np.r_[np.arange(800).repeat(4), 800:9000]
    noise, ids = 0.01, names(len(story))
    if together == "videos":
        noise, ids = 0.3, [f"{at:04}.mp4#{shot:05}" for shot, at in enumerate(story)]
    points = stories[story] + noise * rng.normal(size=(len(story), 20))
    # In a large archive, short walks are favoured, and those are what hidden repeats muffle.
    monkeypatch.setattr(revision, "_LARGE", 1)
    monkeypatch.setattr(revision, "_CLEAR", -1)
    archive = rank(points, first(truth[story], 3200), ids, method="auto")
    ideal = average_precision_score(truth[800:], points[3200:, :3])
    assert average_precision_score(truth[800:], scores_of(archive)[3200:]) > 0.93 * ideal
    ((before, audit, _, found, _, after),) = audits
    assert after is not before
    hidden = (audit.given < 0).reshape(800, 4, -1)
    assert (hidden == hidden[:, :1]).all()
    prior, *walks = (average_precisions(audit.truth, s).mean() for s in (audit.prior, *found))
    assert max(walks) < prior < 0.7


def test_the_audit_walks_as_the_formula_says(rank, audits):
    points, truth = repeats(900, 300, 0.03)
    rank(points, first(truth, 400), method="auto", graph__k=10)
    _, audit, walks, found, *_ = audits[0]
    assert (audit.given[audit.judged[:400]][audit.truth[:400] >= 0] == -1).all()
    at, walk = next((at, w) for at, w in enumerate(walks) if w.symmetric and w.alpha == 0.6)
    graph = reference.links(points)
    graph *= walk.alpha / graph.sum(axis=1, keepdims=True)
    for lane, given in enumerate(audit.given.T):
        known = np.r_[given >= 0, np.zeros(500, bool)]
        source = np.r_[given - given[given >= 0].mean(), np.zeros(500)] * known
        solved = np.linalg.solve(np.eye(900) - ~known[:, None] * graph, source)
        assert found[at, :, lane] == pytest.approx(solved[audit.judged], abs=0.02)


def test_labels_scattered_within_videos_count_for_their_own_videos(rank):
    rng = np.random.default_rng(2)
    video, scenes = np.arange(6000) // 20, rng.normal(size=(300, 10))
    points = scenes[video] + 0.3 * rng.normal(size=(6000, 10))
    truth = (scenes[:, :3] + 2 * rng.normal(size=(300, 3)) > 1.5)[video].astype(int)
    rest, ids = rng.random(6000) > 0.15, [f"{at:03}.mp4#{n:05}" for n, at in enumerate(video)]
    archive = rank(points, np.where(rest[:, None], -1, truth), ids)
    plain = average_precision_score(truth[rest], scores_of(archive)[rest])
    archive.annotate(method="auto")
    assert average_precision_score(truth[rest], scores_of(archive)[rest]) > plain > 0.9


def test_concepts_of_another_kind_and_with_no_lane_keep_their_prior(rank, audits, monkeypatch):
    monkeypatch.setattr(planning, "_lanes", lambda *_: (np.tile(range(3), 2), np.repeat([0, 1], 3)))
    points, truth = repeats(8000, 1300, 0.1)
    planes = points[:, :3] + np.random.default_rng(1).normal(size=(8000, 3)) > 2
    archive = rank(points, first(np.c_[truth, planes], 3500), method="auto")
    scores = scores_of(archive)[3500:]
    assert average_precision_score(truth[3500:], scores[:, :3]) > 0.95
    ((before, *_, after),) = audits
    assert after.prior_weight[:3].max() < 0.5 < before.prior_weight[:3].min()
    assert after.prior_weight[3:].min() > 0.7
