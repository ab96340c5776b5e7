"""Inputs that break label propagation unless it is designed for them."""

import numpy as np
import pytest
import reference
from samples import blobs, graph_of, hide, scores_of
from sklearn.metrics import average_precision_score

from klnp_spark.errors import ConvergenceError


@pytest.mark.parametrize("block_mb", [None, 0.006])
def test_a_distant_group_is_unreached_and_not_negative(rank, block_mb):
    points, cluster = blobs(200)
    points[120:] += 1000
    labels = hide(cluster, 75)
    archive = rank(points, labels, graph__k=10, memory__block_mb=block_mb)
    scores, reached = scores_of(archive), scores_of(archive, "reached")
    assert reached[:120].all()
    assert not reached[120:].any()
    assert scores[120:] == pytest.approx(1 / 3)
    expected = reference.harmonic(reference.weights(points[:120], 10), labels[:120])
    assert scores[:120] == pytest.approx(expected, abs=5e-4)
    assert archive.result["concepts"]["c000"]["unreached"] == 80


@pytest.mark.parametrize(("noise", "block_mb"), [(0, None), (1e-6, None), (1e-6, 0.04)])
def test_black_frames_and_twins_change_nobody_elses_score(rank, noise, block_mb):
    points, cluster = blobs(200)
    labels = hide(cluster, 70)
    original = np.r_[np.arange(200), np.full(500, 150), np.arange(60, 200)]
    jitter = noise * np.random.default_rng(0).normal(size=(len(original), 8))
    copied_labels = np.vstack([labels, np.full((640, 3), -1)])
    archive = rank(points[original] + jitter, copied_labels, memory__block_mb=block_mb)
    expected = reference.harmonic(reference.weights(points, 30), labels)
    assert scores_of(archive) == pytest.approx(expected[original], abs=1e-3)
    assert scores_of(archive, "reached").all()
    assert archive.result["views"]["v"]["nodes"] == 200
    assert graph_of(archive).sum(axis=1) == pytest.approx(1)


def test_copies_with_opposite_labels_keep_their_own(rank):
    points, cluster = blobs(120)
    points[[1, 100]] = points[0]
    scores = scores_of(rank(points, hide(cluster, 90)))
    assert scores[[0, 1, 100]].tolist() == [[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0]]


def test_static_scenes_equal_a_direct_solve(rank):
    """Groups of up to 29 frames, too unlike to be copies, that keep nearly all their weight."""
    rng = np.random.default_rng(0)
    scenes, cluster = blobs(400, 24)
    scene = np.r_[np.arange(400), np.repeat(np.arange(300, 400), rng.integers(1, 29, 100))]
    points = (
        scenes[scene]
        + rng.normal(size=(len(scene), 24)) * rng.uniform(2e-3, 0.05, 400)[scene, None]
    )
    labels = hide(cluster[scene], 75)
    archive = rank(points, labels)
    scores, reached = scores_of(archive), scores_of(archive, "reached")[:, 0]
    labels = np.where(reached[:, None], labels, 1 / 3)
    assert scores == pytest.approx(reference.harmonic(graph_of(archive), labels), abs=5e-4)
    assert reached.mean() > 0.9


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_fewer_rows_than_k(rank, rows):
    points = blobs(rows)[0]
    labels = np.array([[1], [0], *[[-1]] * 5])[:rows]
    archive = rank(points, labels)
    assert archive.result["views"]["v"]["k"] == rows - 1
    expected = reference.harmonic(reference.weights(points, 30), labels) if rows > 2 else labels
    assert scores_of(archive) == pytest.approx(expected, abs=5e-4)


def test_every_row_the_same(rank):
    labels = np.array([[1], [0], [0], [0], [-1]])
    assert scores_of(rank(np.ones((5, 3)), labels))[:, 0].tolist() == [1, 0, 0, 0, 0.25]


@pytest.fixture
def chain():
    labels = np.full((200, 1), -1)
    labels[0], labels[-1] = 1, 0
    return np.arange(200.0)[:, None], labels


@pytest.mark.parametrize("block_mb", [None, 0.002])
def test_a_chain_labelled_at_its_ends(rank, chain, block_mb):
    archive = rank(*chain, graph__k=2, memory__block_mb=block_mb)
    assert scores_of(archive)[:, 0] == pytest.approx(np.linspace(1, 0, 200), abs=5e-4)
    assert (archive.result["rounds"] > 1) == bool(block_mb)


def test_running_out_of_rounds_is_an_error(rank):
    points, cluster = blobs(200)
    with pytest.raises(ConvergenceError, match="did not converge in 3 rounds"):
        rank(points, hide(cluster, 9), memory__block_mb=0.008, propagation__max_rounds=3)


def test_concepts_with_few_or_no_positives(rank):
    points, cluster = blobs(300)
    points += 3 * np.eye(8)[cluster]
    points[3] += 6 * np.eye(8)[0]  # an outlier of cluster 0, which no row reads
    labels = np.full((300, 4), -1)
    labels[[0, 6, 9], 0] = 1  # positives only
    labels[0, 1] = 1  # one positive, and nothing else
    labels[[3, 1, 2], 2] = 1, 0, 0
    labels[:9, 3] = 0
    archive = rank(points, labels, graph__k=10)
    assert graph_of(archive)[:, 3].sum() == 0
    scores = scores_of(archive)
    assert scores.shape == (300, 3)
    for column in range(3):
        assert average_precision_score(cluster[10:] == 0, scores[10:, column]) > 0.9
    assert any("No shot is labelled positive for 'c003'" in n for n in archive.result["notices"])


def test_few_labels_among_many_shots_still_separate(rank):
    points, cluster = blobs(30_000, 6)
    points += 2 * np.eye(6)[cluster]
    archive = rank(points.astype(np.float32), hide(cluster, 9))
    scores = scores_of(archive)[9:, 0]
    assert archive.result["views"]["v"]["search"] == "approximate"
    assert len(np.unique(scores)) > 25_000
    assert average_precision_score(cluster[9:] == 0, scores) > 0.9


def test_one_huge_tight_cluster_is_shared_among_blocks(rank):
    points, cluster = blobs(12_000, 6)
    points[2000:] = 5 + points[2000:] / 50
    settings = {"graph__search": "approximate", "memory__block_mb": 1.5}
    archive = rank(points, hide(cluster, 6000), **settings)
    sizes = archive._manifest().stages["nodes"].info["sizes"]["v"]
    assert max(sizes) < 1.3 * 1.5 * 2**20 / 512
    assert archive.result["views"]["v"]["recall"] >= 0.98
