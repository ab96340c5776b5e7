"""What comes in, what is refused, and that a refusal changes nothing."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors
from samples import (
    blobs,
    hadoop_uri,
    hide,
    names,
    scores_of,
    snapshot,
    write_features,
    write_labels,
)
from sklearn.datasets import dump_svmlight_file

from klnp_spark import Archive
from klnp_spark.errors import ArchiveError, InputError, SettingsError
from klnp_spark.store.messages import to_arrow

POINTS, CLUSTER = blobs(100, 3)


@pytest.fixture(scope="module")
def archive(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("input")
    archive = Archive(folder / "odd [name] 100%", spark)
    features = write_features(folder / "f [1]*.parquet", v=POINTS)
    archive.annotate(features, write_labels(folder / "l.parquet", hide(CLUSTER, 70)))
    return archive


@pytest.mark.parametrize(
    ("id_", "vector", "message"),
    [
        ("bad", [1, np.nan, 3], "id 'bad' has NaN"),
        ("bad", [1, np.inf, 3], "id 'bad' has infinity"),
        ("bad", None, "id 'bad' has no vector"),
        ("bad", [1, 2], "id 'bad' has a vector of length 2"),
        ("n7", [1, 2, 3], "id 'n7' is repeated"),
        ("s000004", [1, 2, 3], "id 's000004' is in the archive with other values"),
    ],
)
def test_a_bad_row_is_named_and_the_archive_is_unchanged(archive, tmp_path, id_, vector, message):
    before = snapshot(archive.path)
    table = {"id": [*(f"n{row}" for row in range(100)), id_], "v": [*POINTS.tolist(), vector]}
    pq.write_table(pa.table(table), tmp_path / "new.parquet")
    with pytest.raises(InputError, match=f"^{tmp_path}/new.parquet: {message}"):
        archive.annotate(tmp_path / "new.parquet")
    assert snapshot(archive.path) == before


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("s000090,c000,1\ns000090,c000,0", "opposite labels for id 's000090'"),
        ("s000090,c000,1\nnobody,c000,0", "id 'nobody' has a label but no shot"),
    ],
)
def test_bad_labels_are_named_and_the_archive_is_unchanged(archive, tmp_path, rows, message):
    before = snapshot(archive.path)
    (tmp_path / "labels.csv").write_text(f"id,concept,label\n{rows}\n")
    with pytest.raises(InputError, match=f"labels.csv: .*{message}"):
        archive.annotate(labels=tmp_path / "labels.csv", settings={"graph.k": 5})
    assert snapshot(archive.path) == before


def test_mistakes_get_a_suggestion(archive):
    with pytest.raises(SettingsError, match=r"Did you mean 'graph\.gamma'"):
        archive.annotate(settings={"graph.gama": 1})
    with pytest.raises(SettingsError, match=r"graph\.k cannot be 0"):
        archive.annotate(settings={"graph": {"k": 0}})
    with pytest.raises(InputError, match="Did you mean 'c001'"):
        archive.annotate(concepts=["c0011"])
    with pytest.raises(InputError, match="Did you mean 'scores'"):
        archive.table("score")
    with pytest.raises(InputError, match="no view 'w'"):
        archive.annotate(views=["w"])


def test_a_refused_first_run_leaves_no_folder(spark, tmp_path):
    features = write_features(tmp_path / "f.parquet", ["a", "a"], v=POINTS[:2])
    with pytest.raises(InputError, match="repeated"):
        Archive(tmp_path / "archive", spark).annotate(features)
    assert not (tmp_path / "archive").exists()
    with pytest.raises(ArchiveError, match="not an archive"):
        Archive(tmp_path, spark).annotate(features)


def test_ids_are_text_from_csv_to_export(spark, tmp_path):
    ids = ["007", "7", "NA", "1e3", "é", "a b"]
    rows = "".join(f"{id_};{at},5;{at % 2}\r\n" for at, id_ in enumerate(ids))
    (tmp_path / "f.csv").write_text(f"My shots\r\n\r\nID;x;y\r\n{rows}", "utf-8-sig")
    (tmp_path / "tags.csv").write_text("id,concept\n007,sea\nNA,<b>=1+1\n")
    archive = Archive(tmp_path / "archive", spark)
    result = archive.annotate(tmp_path / "f.csv", tmp_path / "tags.csv")
    assert any("negative" in notice for notice in result["notices"])
    archive.export("scores", tmp_path / "scores.parquet")
    scores = pd.read_parquet(tmp_path / "scores.parquet")
    assert scores.query("concept == 'sea'")["id"].tolist() == sorted(ids)
    assert set(scores.query("labelled")["id"]) == {"007", "NA"}
    features = archive.table("features").to_pydict()
    assert dict(zip(*features.values(), strict=True))["1e3"] == [3.5, 1]


def test_exported_features_come_back_the_same(archive, spark, tmp_path, monkeypatch):
    monkeypatch.setattr("klnp_spark.formats.feature_files.CHUNK_BYTES", 0)  # Spark splits the lines
    archive.export("features", tmp_path / "features.csv")
    archive.export("labels", tmp_path / "labels.csv")
    again = Archive(tmp_path / "again", spark)
    again.annotate(tmp_path / "features.csv", tmp_path / "labels.csv")
    assert np.array_equal(scores_of(again), scores_of(archive))


@pytest.mark.parametrize("hadoop", [False, True])
def test_types_that_spark_lacks(spark, tmp_path, hadoop):
    views = {"half": POINTS.astype(np.float16), "pixels": np.abs(POINTS * 50).astype(np.uint8)}
    table = {"id": np.arange(100, dtype=np.uint64)} | {k: to_arrow(v) for k, v in views.items()}
    pq.write_table(pa.table(table), tmp_path / "f.parquet")
    archive = Archive(tmp_path / "archive", spark)
    archive.annotate(f"{hadoop_uri(spark, tmp_path) if hadoop else tmp_path}/f.parquet")
    stored = archive.table("features").to_pandas().set_index("id").loc[map(str, range(100))]
    for name, view in views.items():
        assert np.array_equal(np.stack(stored[name]), view)


def test_a_second_table_adds_its_new_shots(archive, spark, tmp_path):
    grown = Archive(tmp_path / "grown", spark)
    grown.annotate(write_features(tmp_path / "a.parquet", names(100)[40:], v=POINTS[40:]))
    features = write_features(tmp_path / "b.parquet", v=POINTS[:60])
    result = grown.annotate(features, write_labels(tmp_path / "l.parquet", hide(CLUSTER, 70)))
    assert "40 shots were added to the archive's 60." in result["notices"]
    assert any("keeps its 40 shots" in notice for notice in result["notices"])
    assert scores_of(grown) == pytest.approx(scores_of(archive), abs=1e-3)


@pytest.mark.parametrize("hadoop", [False, True])
def test_a_folder_of_formats_is_read_on_the_executors(spark, tmp_path, hadoop):
    folder = tmp_path / "in put"
    points = POINTS[:9] * (np.arange(27).reshape(9, 3) % 4 > 0)
    rows = [(Vectors.dense(points[0]),), (Vectors.sparse(3, {0: points[1, 0], 2: points[1, 2]}),)]
    spark.createDataFrame(rows, ["features"]).coalesce(1).write.parquet(f"{folder}/a=1")
    np.save(folder / "b.npy", points[2:4])
    dump_svmlight_file(points[4:6], [1, 2], str(folder / "c.txt"), zero_based=False)
    names = "".join(f"@attribute {name} numeric\n" for name in "abcy")
    data = "".join(f"{a},{b},{c},1\n" for a, b, c in points[6:8])
    (folder / "d.arff").write_text(f"@relation d\n{names}@data\n{data}")
    (folder / "d.xml").write_text('<labels><label name="y"/></labels>')
    (folder / "e.json").write_text(json.dumps({"id": 8, "features": points[8].tolist()}))
    archive = Archive(tmp_path / "archive", spark)
    archive.annotate(f"{hadoop_uri(spark, tmp_path) if hadoop else tmp_path}/in put")
    stored = archive.table("features").to_pydict()
    assert stored["id"] == list("012345678")
    assert np.array(stored["features"]) == pytest.approx(points)
