"""Reruns, damage, evaluation, and leaving the caller's session alone."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyspark.sql import SparkSession
from samples import blobs, hadoop_uri, hide, names, scores_of, write_features, write_labels
from sklearn.metrics import average_precision_score

from klnp_spark import Archive
from klnp_spark.errors import ArchiveError, PlatformError

POINTS, CLUSTER = blobs(240)
LABELS = hide(CLUSTER, 75)
GRAPH = ["cells", "nodes", "neighbours", "weights"]


@pytest.fixture(scope="module")
def original(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    write_features(folder / "f.parquet", v=POINTS)
    write_labels(folder / "l.parquet", LABELS)
    settings = {"graph.k": 9, "memory.block_mb": 0.03, "method": "klnp"}
    Archive(folder / "a", spark).annotate(
        folder / "f.parquet", folder / "l.parquet", settings=settings
    )
    return folder


@pytest.fixture
def archive(original, spark, tmp_path):
    """A copy, which also shows that an archive can be moved."""
    return Archive.open(shutil.copytree(original / "a", tmp_path / "a"), spark)


def stages(archive):
    return sorted(path.name.partition("-")[0] for path in Path(archive.path, "stages").iterdir())


def test_new_labels_reuse_the_graph_and_join_the_log(archive, tmp_path):
    newer = np.full_like(LABELS, -1)
    newer[100], newer[0, 0] = [1, 0, 0], 0
    result = archive.annotate(labels=write_labels(tmp_path / "more.parquet", newer))
    assert result["reused"] == GRAPH
    assert result["settings"]["graph.k"] == 9
    assert any("corrects 1 of" in notice for notice in result["notices"])
    assert scores_of(archive)[[0, 3, 100], 0].tolist() == [0, 1, 1]
    assert len(list(Path(archive.path, "labels").glob("*.parquet"))) == 2
    assert stages(archive) == sorted([*GRAPH, "shots", "scores"])


def test_only_what_is_out_of_date_is_done(archive, original):
    assert archive.annotate(original / "f.parquet", original / "l.parquet")["seconds"] == {}
    assert archive.annotate(settings={"graph.gamma": 0.2})["reused"] == GRAPH[:3]
    assert list(archive.annotate(concepts=["c001"])["concepts"]) == ["c001"]
    assert archive.status()["labels"] == 225


def test_a_new_block_size_gives_the_same_scores(archive):
    before = scores_of(archive)
    assert archive.annotate(settings={"memory.block_mb": "auto"})["views"]["v"]["blocks"] == 1
    assert scores_of(archive) == pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize("stage", ["scores", "weights", "shots"])
def test_a_lost_part_is_an_error_until_it_is_computed_again(archive, original, stage):
    before = scores_of(archive)
    part = max(Path(archive.path).glob(f"stages/{stage}-*/part-*"))
    part.unlink() if stage == "weights" else os.truncate(part, 100)
    assert archive.status()["damaged"] == [stage]
    with pytest.raises(ArchiveError, match=f"damaged: .*{part.name}"):
        archive.table("scores" if stage == "scores" else "graph")
    archive.annotate(original / "f.parquet")
    assert archive.status()["damaged"] == []
    assert scores_of(archive) == pytest.approx(before, abs=1e-3)


def test_a_flipped_byte_is_noticed(archive):
    part = max(Path(archive.path).glob("stages/weights-*/part-*"))
    data = bytearray(part.read_bytes())
    data[len(data) // 3] ^= 1
    part.write_bytes(data)
    with pytest.raises(ArchiveError, match="damaged"):
        archive.table("graph")
    with pytest.raises(ArchiveError, match=f"damaged: .*{part.name}"):
        archive.annotate(concepts=["c000"])


def test_ranking_and_evaluation(archive, tmp_path):
    scores, truth = scores_of(archive), hide(CLUSTER, 240)
    expected = sorted(zip(scores[75:, 1], names(240)[75:], strict=True), reverse=True)[:20]
    ranking = archive.table("ranking", top=20).to_pandas().query("concept == 'c001'")
    assert list(zip(ranking["score"], ranking["id"], strict=True)) == expected
    assert ranking["rank"].tolist() == list(range(1, 21))
    assert [s["id"] for s in archive.status()["concepts"]["c001"]["top"]] == list(
        ranking["id"][:10]
    )

    def by_the_book(rows):
        return np.mean([average_precision_score(truth[rows, c], scores[rows, c]) for c in range(3)])

    whole = write_labels(tmp_path / "truth.parquet", truth)
    assert archive.evaluate(whole).map == pytest.approx(by_the_book(slice(75, None)), abs=1e-3)
    hits = np.array([truth[int(id_[1:]), 1] for _, id_ in expected])
    total = (hits * np.cumsum(hits) / np.arange(1, 21)).sum()
    assert archive.evaluate(whole, 20).ap["c001"] == pytest.approx(total / 20)
    assert archive.evaluate(whole, 20, "relevant").ap["c001"] == pytest.approx(total / 55)
    sample = write_labels(tmp_path / "sample.parquet", hide(CLUSTER, 150))
    result = archive.evaluate(sample, judged_only=True)
    assert (result.map, result.unjudged) == (
        pytest.approx(by_the_book(slice(75, 150)), abs=1e-3),
        90,
    )


def test_twenty_fits_leave_the_session_as_it_was(archive, spark):
    context = spark.sparkContext

    def state():
        cached = len(context._jsc.getPersistentRDDs())
        tables = spark._jsparkSession.sharedState().cacheManager().isEmpty()
        sessions = SparkSession.getActiveSession(), SparkSession.builder.getOrCreate()
        return cached, tables, os.listdir(context._temp_dir), spark.conf.getAll, sessions

    before = state()
    for fit in range(20):
        archive.annotate(
            concepts=[f"c00{fit % 3}"], settings={"graph.ridge": 0.01 * (1 + fit // 8)}
        )
    assert state() == before
    assert before[-1] == (spark, spark)
    assert len(stages(archive)) == 6


def test_an_archive_and_its_input_on_a_hadoop_file_system(original, spark, tmp_path):
    inputs = hadoop_uri(spark, original)
    archive = Archive(f"{hadoop_uri(spark, tmp_path)}/a", spark)
    settings = {"graph.k": 9, "method": "klnp"}
    archive.annotate(f"{inputs}/f.parquet", f"{inputs}/l.parquet", settings=settings)
    assert scores_of(archive) == pytest.approx(scores_of(Archive(original / "a")), abs=1e-3)
    assert np.array_equal(scores_of(Archive(tmp_path / "a")), scores_of(archive))
    assert archive.annotate(settings={"graph.ridge": 0.1})["reused"] == GRAPH[:3]
    assert len(stages(Archive(tmp_path / "a"))) == 6


def test_spark_connect_is_refused(original, tmp_path):
    class ConnectSession:
        """Like pyspark.sql.connect's, it has no JVM behind it."""

    with pytest.raises(PlatformError, match="Spark Connect"):
        Archive(tmp_path / "a", ConnectSession()).annotate(original / "f.parquet")
