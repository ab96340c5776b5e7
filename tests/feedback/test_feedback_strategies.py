import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import graph_of
from sklearn.svm import SVC
from stock import COPIES, IDS, answer, fresh_copy, kind, open_library, views

from klnp_spark import Archive
from klnp_spark.feedback import svm
from klnp_spark.feedback.batch import Spacing, choose
from klnp_spark.feedback.lens import Field, Lens
from klnp_spark.feedback.session import STRATEGIES, Session, newest
from klnp_spark.learn.names import name_term

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


@pytest.fixture
def folder(spark, tmp_path):
    return fresh_copy(spark, tmp_path)


def precision(ids, wanted="0"):
    return np.mean([kind(id_) == wanted for id_ in ids])


@every_strategy
def test_labels_improve_the_ranking_and_are_never_asked_for_again(folder, strategy):
    session = Session(open_library(folder, "a", "b"), ["3/003"], strategy)
    before, asked = precision(session.ranking(60), "3"), ["3/003"]
    for _ in range(4):
        asked += (batch := session.suggest(10))
        session.mark({id_: kind(id_) == "3" for id_ in batch})
    assert len(set(asked)) == 41
    ranking, positives = session.ranking(1000), [id_ for id_ in asked if kind(id_) == "3"]
    assert sorted(ranking) == sorted(IDS)
    assert set(ranking[: len(positives)]) == set(positives)
    assert precision(ranking[:60], "3") > 0.9 > 0.5 > before


@every_strategy
def test_the_first_batch_is_useful_with_no_labels_or_positives_only(folder, strategy):
    library = open_library(folder, "a", "b")
    assert {kind(id_) for id_ in Session(library, (), strategy).suggest(20)} >= set("012345")
    assert precision(Session(library, ["2/002", "2/008"], strategy).suggest(10), "2") >= 0.8


@every_strategy
def test_a_batch_has_one_of_twenty_copies_at_the_margin(folder, strategy):
    session = Session(open_library(folder, "a", "b"), (), strategy)
    session.mark({id_: kind(id_) == "0" for id_ in IDS[:120] if kind(id_) in "01"})
    batch = session.suggest(1000)
    assert len(set(batch) & set(COPIES)) == 1
    assert len(batch) == 360 - 40 + 1
    session.mark({COPIES[0]: True})
    assert not set(session.suggest(100)) & set(COPIES)


@pytest.mark.parametrize("chosen", [("a", "b"), ("a", "b", "c")])
def test_the_published_strategies_equal_plain_scikit_learn(folder, chosen):
    order = np.argsort(IDS)
    ids, centred = np.array(IDS)[order], [(v := views()[n][order]) - v.mean(axis=0) for n in chosen]
    parts = [part / np.sqrt((part**2).sum(axis=1).mean()) for part in centred]
    known = np.flatnonzero(np.isin(ids, [*IDS[:45], *COPIES]))
    positive = np.array([kind(id_) == "0" for id_ in ids[known]])

    def decide(points):
        squared = ((points[known, None] - points[known]) ** 2).sum(axis=2)
        machine = SVC(C=svm.COST, gamma=svm.choose_gamma(squared, positive))
        return machine.fit(points[known], positive).decision_function(points)

    def lowest(values, count, less=()):
        return [i for i in ids[np.argsort(values)] if i not in {*ids[known], *less}][:count]

    def suggested(strategy):
        session = Session(open_library(folder, *chosen), (), strategy)
        session.mark(dict(zip(ids[known], positive, strict=True)))
        return set(session.suggest(20))

    joined, each = decide(np.hstack(parts) / np.sqrt(len(parts))), np.array([*map(decide, parts)])
    assert suggested("svm") == set(lowest(-joined, 20))
    assert suggested("svm-active") == set(lowest(abs(joined), 20))
    agreed = abs(np.sign(each).sum(axis=0)) == len(parts)
    top = lowest(-joined, 10)
    contended = lowest(np.where(agreed, np.inf, abs(each).sum(axis=0)), 10, top)
    assert not agreed[np.isin(ids, contended)].any()
    assert suggested("co-svm") == {*top, *contended}


def test_cross_validation_narrows_the_kernel_for_finer_stripes():
    line = np.random.default_rng(0).uniform(0, 12, 90)
    squared = (line[:, None] - line) ** 2
    assert svm.choose_gamma(squared, line < 6) <= 1 < svm.choose_gamma(squared, line % 1.2 < 0.6)


def test_a_view_of_noise_loses_its_weight(folder):
    session = Session(open_library(folder, "a", "noise"), ["0/000"])
    assert session.standing().ranker.regression.weights[1] > 0.5
    session.mark({id_: kind(id_) == "0" for id_ in IDS[:120]})
    assert session.standing().ranker.regression.weights[1] < 0.3


def test_a_pools_graph_is_the_archives_made_symmetric(folder):
    pool = open_library(folder, "a", "b").sample
    directed = graph_of(Archive(folder), "b")
    leader = pool.row[COPIES[0]]
    merged = [
        row for row in range(leader + 1, len(IDS)) if (directed[row] == directed[leader]).all()
    ]
    assert len(merged) >= 9
    directed[merged] = 0
    expected = directed + directed.T
    expected[merged] = expected[leader]
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(pool.graphs[1].toarray(), expected, atol=1e-5)


def test_a_name_ranks_alone_and_labels_overrule_a_wrong_one(folder):
    library = open_library(folder, "a", "b")
    points = library.sample.points["a"]
    centre = points[[kind(id_) == "3" for id_ in library.sample.ids]].mean(axis=0)
    session = Session(library)
    session.name = name_term("a", points, (centre - points.mean(axis=0))[None])
    assert precision(session.suggest(20), "3") > 0.7
    session.mark({id_: kind(id_) == "0" for id_ in IDS[:90]})
    assert precision(session.ranking(50)) > 0.8


def test_the_estimate_and_the_reasons_follow_the_labels(folder):
    session = answer(Session(open_library(folder, "a", "b"), ["0/000"]), 5)
    now, top = session.standing(), session.ranking(100)
    assert now.precision(top) == pytest.approx(precision(top), abs=0.15)
    shot = next(id_ for id_ in top if id_ not in now.labels)
    reasons = now.reasons(shot, 3)
    assert [kind(id_) for id_, _ in reasons[:3]] == ["0"] * 3
    session.mark({id_: False for id_, _ in reasons[:3]})
    assert session.standing().score[now.pool.row[shot]] < now.score[now.pool.row[shot]] - 0.1


@settings(max_examples=40)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=300), st.integers(0, 20), st.randoms())
def test_a_batch_has_the_best_row_of_each_distinct_point(places, count, random):
    points = {"v": np.eye(13, dtype=np.float32)[places]}
    field = Field(Lens.fit(points, {"v": "none"}, False), points)
    wish = np.array(random.sample(range(len(places)), len(places)), float)
    rows = choose(
        field, [wish], np.ones(len(wish), bool), np.empty(0, int), count, Spacing(0.3, 0.3)
    )
    best = {places[row]: row for row in np.argsort(wish)}
    assert rows == sorted(best.values(), key=lambda row: -wish[row])[:count]


def test_old_positives_outlast_a_flood_of_negatives():
    labels = {"yes": True} | {str(number): False for number in range(100)}
    assert newest(labels, 4) == ["yes", "97", "98", "99"]


def test_variety_does_not_bring_in_shots_that_are_far_less_wanted():
    points = {"v": np.float32([[0], [0.5], [1], [10], [20], [30], [40]])}
    field = Field(Lens.fit(points, {"v": "none"}, False), points)

    def chosen(fourth):
        wish = np.array([1, 0.99, 0.98, fourth, 0, 0, 0])
        return choose(field, [wish], np.ones(7, bool), np.empty(0, int), 2, Spacing(0.01, 0.8))

    assert (chosen(0.9), chosen(0.1)) == ([0, 3], [0, 1])
