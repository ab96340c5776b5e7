import numpy as np
import pandas as pd
import pytest
import reference
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Vectors
from samples import blobs, hadoop_uri, hide, names, scores_of

from klnp_spark import Archive
from klnp_spark.errors import InputError
from klnp_spark.formats.labels import load_labels
from klnp_spark.frames import takes_frames
from klnp_spark.store.files import locate

POINTS, CLUSTER = blobs(120)
LABELS = hide(CLUSTER, 45)
WIDE = pd.DataFrame(LABELS, columns=["c0", "c1", "c2"]).where(LABELS >= 0)
TABLE = WIDE.assign(id=names(120), v=list(POINTS))
SETTINGS = {"method": "klnp", "graph.k": 8, "graph.gamma": 0.1}


def annotate(spark, path, features, labels):
    return Archive(path, spark).annotate(features, labels, settings=SETTINGS)


def test_frames_go_in_and_come_out(spark, tmp_path):
    uri = f"{hadoop_uri(spark, tmp_path)}/a"
    rows = spark.createDataFrame(TABLE).withColumn("v", array_to_vector("v")).coalesce(2)
    annotate(spark, uri, rows, rows)
    archive = Archive(uri, spark)
    expected = reference.harmonic(reference.weights(POINTS, 8, 0.1), LABELS)
    assert scores_of(archive) == pytest.approx(expected, abs=1e-3)
    again = annotate(spark, uri, TABLE[::-1], TABLE)
    assert (again["shots"], again["labels"]) == (120, 45 * 3)
    assert {"neighbours", "weights"} <= set(again["reused"])
    assert not list((tmp_path / "a").glob(".given*"))
    truth = pd.DataFrame({"id": names(120), "concept": [f"c{at}" for at in CLUSTER]})
    found = archive.evaluate(spark.createDataFrame(truth)).map
    assert found > 0.8
    assert archive.evaluate_run(archive.to_pandas("scores"), truth).map == pytest.approx(found)
    assert archive.evaluate_run(archive.table("scores"), truth).map == pytest.approx(found)
    for name in "scores", "features", "ranking":
        frame = archive.to_spark(name)
        assert bool(frame.inputFiles()) == (name != "ranking"), "who reads it"
        wanted = archive.table(name).to_pylist()
        assert sorted(frame.toArrow().to_pylist(), key=str) == sorted(wanted, key=str)


def written(tmp_path, frame):
    return takes_frames(lambda _, input: pd.read_parquet(input))(Archive(tmp_path / "a"), frame)


@pytest.mark.parametrize(
    ("frame", "ids"),
    [
        (TABLE.set_index("id"), names(120)),
        (TABLE.set_index("id", drop=False), names(120)),
        (TABLE.rename(columns={"id": "shot"}).set_index("shot"), names(120)),
        (TABLE.rename_axis("row")[5:], names(120)[5:]),
        (pd.DataFrame(POINTS)[5:8], [5, 6, 7]),
    ],
)
def test_an_index_stands_for_ids_and_is_never_a_feature(tmp_path, frame, ids):
    table = written(tmp_path, frame)
    assert list(table["id"]) == ids
    assert set(table) == {"id", *map(str, frame)}
    assert not list(tmp_path.iterdir())


def test_plain_rows_are_left_to_be_numbered_and_sparks_vectors_are_read(tmp_path):
    table = written(tmp_path, pd.DataFrame({"v": [Vectors.dense(1, 2), Vectors.sparse(2, {1: 3})]}))
    assert list(table) == ["v"]
    assert np.stack(table["v"]).tolist() == [[1, 2], [0, 3]]


def test_labels_may_be_indexed_by_id_and_concept():
    long = pd.DataFrame({"id": ["007", "7"], "concept": "sky", "label": [True, False]})
    read = takes_frames(lambda _, truth: load_labels(locate(truth, None)))
    labels = read(None, truth=long.set_index(["id", "concept"]))
    assert (labels.ids.to_pylist(), labels.matrix.tolist()) == (["007", "7"], [[1], [0]])


def test_labels_on_footage_need_no_ids(spark, tmp_path):
    (tmp_path / "news.mp4").touch()
    spans = pd.DataFrame({"source": "news.mp4", "time": [1.0, 9.0], "concept": "sky"}, [4, 2])
    read = takes_frames(lambda _, input, labels: list(pd.read_parquet(labels)))
    for frame in spans, spark.createDataFrame(spans):
        assert read(Archive(tmp_path / "a"), tmp_path, frame) == ["source", "time", "concept"]


def test_errors_name_the_frame_and_leave_nothing(spark, tmp_path):
    faults = {
        "^The input DataFrame has no 'id' column": spark.createDataFrame(WIDE),
        "^The input DataFrame: the column 'id' cannot": TABLE[:2].assign(id=[1, "b"]),
        "^The input DataFrame: id 's000001' has no vector": TABLE[:2].assign(v=[[1.0], None]),
    }
    for words, frame in faults.items():
        with pytest.raises(InputError, match=words):
            annotate(spark, tmp_path / "a", frame, None)
        assert not list(tmp_path.iterdir())
