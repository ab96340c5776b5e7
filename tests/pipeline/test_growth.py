"""Adding and removing shots gives what a rebuild gives, for a fraction of the work."""

import numpy as np
import pytest
import reference
from samples import blobs, graph_of, hide, names, scores_of, snapshot, write_features
from sklearn.datasets import load_digits

from klnp_spark.core.recall import measure_recall
from klnp_spark.errors import InputError

FIXED = {"graph__k": 8, "graph__gamma": 0.1, "features__scale": "none", "graph__search": "exact"}
POINTS, CLUSTER = blobs(400)
LABELS, IDS = hide(CLUSTER, 90), np.array(names(400))
NEW = np.arange(100, 400, 25)  # their ids fall among the others'
OLD = np.delete(np.arange(400), NEW)


def info(archive, stage):
    return archive._manifest().stages[stage].info


def by_the_book(points, labels):
    return pytest.approx(reference.harmonic(reference.weights(points, 8, 0.1), labels), abs=1e-3)


@pytest.mark.parametrize("block_mb", [None, 0.025])
def test_add_then_remove(rank, tmp_path, block_mb):
    archive = rank(POINTS[OLD], LABELS[OLD], list(IDS[OLD]), memory__block_mb=block_mb, **FIXED)
    before = graph_of(archive)
    archive.add(write_features(tmp_path / "new.parquet", IDS[NEW], v=POINTS[NEW]))
    assert scores_of(archive) == by_the_book(POINTS, LABELS)
    near = reference.neighbours(POINTS, 8)
    touched = np.isin(near, NEW).any(axis=1) | np.isin(np.arange(400), NEW)
    assert info(archive, "neighbours")["mended"]["searched"] == len(NEW)
    assert info(archive, "weights")["solved_rows"] == touched.sum()
    assert info(archive, "scores")["warm"]
    archive.remove(list(IDS[NEW]))
    assert info(archive, "neighbours")["mended"]["searched"] == touched.sum() - len(NEW)
    assert graph_of(archive) == pytest.approx(before, abs=1e-6)
    assert scores_of(archive) == by_the_book(POINTS[OLD], LABELS[OLD])


def test_copies_come_and_go_and_features_are_replaced_only_on_request(rank, tmp_path):
    ids = [f"tape{row // 4}#{row:03}" for row in range(400)]
    archive = rank(POINTS, LABELS, ids, **FIXED)
    alone = dict(zip(sorted(ids), scores_of(archive), strict=True))
    # One copy takes over its node, as its id is the lower.
    archive.add(write_features(tmp_path / "copies.parquet", ["a/1", "z"], v=POINTS[[200, 300]]))
    expected = [alone[ids[200]], *alone.values(), alone[ids[300]]]
    assert scores_of(archive) == pytest.approx(np.array(expected), abs=1e-3)
    moved = write_features(tmp_path / "moved.parquet", [ids[150]], v=POINTS[[150]] + 1)
    with pytest.raises(InputError, match=r"tape37#150.*--replace"):
        archive.add(moved)
    with pytest.raises(InputError, match="no shot or source 'tape'"):
        archive.remove(["z", "tape"])
    archive.add(moved, replace=True)
    assert archive.remove(["a", "z", "tape1"])["shots"] == 396
    assert "mended" in info(archive, "neighbours")
    points, kept = POINTS.copy(), [row for row in np.argsort(ids) if row // 4 != 1]
    points[150] += 1
    assert scores_of(archive) == by_the_book(points[kept], LABELS[kept])


def test_a_column_that_starts_to_vary_is_not_ignored(rank, tmp_path):
    points = np.column_stack([POINTS, np.isin(np.arange(400), NEW) * 3.0])
    archive = rank(points[OLD], LABELS[OLD], list(IDS[OLD]), **FIXED)
    archive.add(write_features(tmp_path / "new.parquet", IDS[NEW], v=points[NEW]))
    assert scores_of(archive) == by_the_book(points, LABELS)


def test_approximate_search_keeps_its_recall(rank, tmp_path):
    points, digit = load_digits(return_X_y=True)
    settings = {"graph__search": "approximate", "graph__k": 10, "graph__ridge": 1e3}
    archive = rank(points[:1700], hide(digit[:1700], 400), memory__block_mb=0.4, **settings)
    archive.add(write_features(tmp_path / "new.parquet", names(1797)[1700:], v=points[1700:]))
    assert info(archive, "neighbours")["mended"]["searched"] == 97
    found, truth = np.argsort(-graph_of(archive), axis=1)[:, :10], reference.neighbours(points, 10)
    assert measure_recall(found, truth)[0] >= 0.98
    assert measure_recall(found[1700:], truth[1700:])[0] >= 0.98


def test_scoring_other_shots_changes_nothing(rank, tmp_path):
    archive = rank(POINTS[OLD], LABELS[OLD], list(IDS[OLD]), **FIXED)
    before, rows = snapshot(archive.path), np.r_[99, NEW]
    table = archive.score(write_features(tmp_path / "new.parquet", IDS[rows], v=POINTS[rows]))
    scores = table.to_pandas().pivot(index="id", columns="concept", values="score")
    expected = reference.harmonic(reference.weights(POINTS, 8, 0.1), LABELS)[rows]
    assert scores.to_numpy() == pytest.approx(expected, abs=1e-3)
    after = snapshot(archive.path)
    assert [name for name in before | after if before.get(name) != after.get(name)] in (
        [],
        [f"{archive.path}/writer.lock"],
    )


def test_copies_that_arrive_over_time_in_many_blocks_give_a_rebuilds_graph(rank, tmp_path):
    rng = np.random.default_rng(0)
    points = POINTS[rng.integers(0, 300, 400)]
    first, *later = np.split(rng.permutation(400), [340, 370])
    settings = FIXED | {"memory__block_mb": 0.025}
    archive = rank(points[first], LABELS[first], list(IDS[first]), **settings)
    for rows in later:
        archive.add(write_features(tmp_path / f"{rows[0]}.parquet", IDS[rows], v=points[rows]))
        assert info(archive, "nodes")["grown"]
    labels = np.where(np.isin(np.arange(400), first)[:, None], LABELS, -1)
    rebuilt = rank(points, labels, **FIXED)
    assert graph_of(archive) == pytest.approx(graph_of(rebuilt), abs=1e-6)
    assert scores_of(archive) == pytest.approx(scores_of(rebuilt), abs=1e-3)


@pytest.mark.parametrize("method", ["klnp", "auto"])
def test_a_removal_may_empty_a_block(rank, method):
    ids = [f"{'ab'[row // 200]}/{row:03}" for row in range(400)]
    labels = LABELS[::-1] if method == "klnp" else hide(CLUSTER, 6)[::-1]
    archive = rank(POINTS[::-1], labels, ids, method=method, memory__block_mb=0.03, **FIXED)
    assert archive.remove("a")["shots"] == 200
    assert 0 in info(archive, "shots")["sizes"]
    assert info(archive, "scores")["warm"]
    rebuilt = rank(POINTS[::-1][200:], labels[200:], ids[200:], method=method, **FIXED)
    assert scores_of(archive) == pytest.approx(scores_of(rebuilt), abs=1e-3)


def test_a_removal_may_empty_a_block_of_the_graph(rank):
    points, ids = POINTS.copy(), [f"{'ab'[row >= 320]}/{row:03}" for row in range(400)]
    points[320:] += 4
    settings = FIXED | {"method": "auto", "graph__k": 3}
    archive = rank(points, hide(CLUSTER, 30), ids, memory__block_mb=0.022, **settings)
    archive.remove("b")
    assert 0 in info(archive, "nodes")["sizes"]["v"]
    rebuilt = rank(points[:320], hide(CLUSTER[:320], 30), ids[:320], **settings)
    assert scores_of(archive) == pytest.approx(scores_of(rebuilt), abs=1e-3)
