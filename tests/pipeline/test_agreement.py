"""The job against the formulas, and against itself under other blockings."""

import numpy as np
import pandas as pd
import pytest
import reference
from samples import blobs, graph_of, hide, names, scores_of, write_labels
from sklearn.datasets import load_digits

from klnp_spark import Archive
from klnp_spark.core.recall import measure_recall


@pytest.mark.parametrize("block_mb", [None, 0.012])
def test_two_views_equal_the_formulas(rank, block_mb):
    first, cluster = blobs(300)
    second = blobs(300, 5, seed=1)[0].astype(np.float32)
    labels = hide(cluster, 70)
    labels[10:25, 1] = -1  # each concept has its own clamped rows
    archive = rank(
        {"v": first, "w": second}, labels, graph__k=12, graph__gamma=0.1, memory__block_mb=block_mb
    )
    graphs = [reference.weights(points, 12, 0.1) for points in (first, second)]
    assert graph_of(archive, "v") == pytest.approx(graphs[0], abs=1e-4)
    assert graph_of(archive, "w") == pytest.approx(graphs[1], abs=1e-4)
    expected = np.mean([reference.harmonic(graph, labels) for graph in graphs], axis=0)
    assert scores_of(archive) == pytest.approx(expected, abs=5e-4)
    assert np.array_equal(scores_of(archive, "labelled"), labels >= 0)
    view = archive.result["views"]["v"]
    assert (view["blocks"] > 8, view["propagation_blocks"] > 1) == (bool(block_mb),) * 2


def test_standardising_and_the_default_gamma(rank):
    points, cluster = blobs(150, 4)
    raw = np.column_stack([points * [1, 5, 0.1, 30] + 10_000, np.full(150, 3.0)])
    archive = rank(raw, hide(cluster, 75), features__scale="standard")
    expected = reference.weights((points - points.mean(0)) / points.std(0), 30)
    assert graph_of(archive) == pytest.approx(expected, abs=1e-4)


def test_order_partitions_and_adaptive_execution_change_nothing(rank, spark, tmp_path):
    points, cluster = blobs(400)
    labels = hide(cluster, 90)
    expected = scores_of(rank(points, labels))
    shuffled = pd.DataFrame({"id": names(400), "v": list(points)}).sample(frac=1, random_state=0)
    (tmp_path / "parts").mkdir()
    for part, rows in enumerate(np.split(np.arange(400), [0, 3, 100, 100, 250, 399])):
        shuffled.iloc[rows].to_parquet(tmp_path / "parts" / f"{part}.parquet", index=False)
    archive = Archive(tmp_path / "archive", spark)
    spark.conf.set("spark.sql.adaptive.enabled", "false")
    try:
        archive.annotate(tmp_path / "parts", write_labels(tmp_path / "l", labels), method="klnp")
    finally:
        spark.conf.unset("spark.sql.adaptive.enabled")
    assert np.array_equal(scores_of(archive), expected)


def test_more_concepts_than_one_group(rank):
    points = blobs(200)[0]
    labels = (points @ np.random.default_rng(0).normal(size=(8, 70)) > 0).astype(int)
    labels[100:] = -1
    archive = rank(points, labels)
    assert scores_of(archive) == pytest.approx(
        reference.harmonic(graph_of(archive), labels), abs=5e-4
    )


def test_approximate_search_reports_its_recall_and_ignores_the_blocking(rank):
    points, digit = load_digits(return_X_y=True)
    settings = {"graph__search": "approximate", "graph__k": 10, "graph__ridge": 1e3}
    one = rank(points, hide(digit, 400), **settings)
    many = rank(points, hide(digit, 400), memory__block_mb=0.2, **settings)
    # So large a ridge leaves every neighbour a weight.
    found = np.argsort(-graph_of(one), axis=1)[:, :10]
    recall = measure_recall(found, reference.neighbours(points, 10))[0]
    view = many.result["views"]["v"]
    assert (view["search"], view["blocks"] > 3) == ("approximate", True)
    assert 0.98 <= recall < 1
    assert view["recall"] == pytest.approx(recall, abs=0.005)
    assert np.array_equal(graph_of(one), graph_of(many))


def test_approximate_search_widens_until_it_meets_the_target(rank, monkeypatch):
    monkeypatch.setattr("klnp_spark.core.recall.Pairs.probes", lambda *_: 1)
    points, cluster = blobs(6000, 10)
    view = rank(points, hide(cluster, 300), graph__search="approximate").result["views"]["v"]
    assert view["probes"] > 4
    assert 0.98 <= view["recall"] < 1


def test_the_torch_engine_gives_the_same_graph(rank):
    pytest.importorskip("torch")
    points, cluster = blobs(2500, 6)
    settings = {"graph__search": "approximate", "graph__engine": "torch", "memory__block_mb": 0.5}
    view = rank(points, hide(cluster, 300), **settings).result["views"]["v"]
    assert (view["search"], view["blocks"]) == ("approximate", 3)
    assert view["recall"] > 0.995


def test_a_halo_larger_than_its_block_comes_in_turns(rank):
    points, cluster = blobs(6000, 64)  # so like noise that neighbours are in every block
    one, many = (rank(points, hide(cluster, 3000), memory__block_mb=mb) for mb in (None, 0.8))
    first, second = (
        archive.table("graph").sort_by([("id", "ascending"), ("neighbour", "ascending")])
        for archive in (one, many)
    )
    assert first.equals(second)
