import gc
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import reference
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.functions import array_to_vector
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as sql
from samples import blobs, hadoop_uri, hide, names

from klnp_spark import Archive
from klnp_spark.errors import InputError, PlatformError, SettingsError
from klnp_spark.ml import KLNP, AveragePrecisionEvaluator, KLNPModel, fitted
from klnp_spark.spark.frames import spark_table
from klnp_spark.store.manifest import read_manifest

POINTS, CLUSTER = blobs(160)
OTHER = blobs(160, width=5, seed=1)[0]
LABELS, OLD = hide(CLUSTER, 60), 140
FIXED = {"method": "klnp", "k": 8, "gamma": 0.1, "scale": "none"}
CONCEPTS = ["sky", "a.b `${env:HOME}", "car"]  # not in the archive's order, and one needs quoting


def expected(count, *views):
    weights = (reference.weights(view[:count], 8, 0.1) for view in views)
    return np.mean([reference.harmonic(w, LABELS[:count]) for w in weights], axis=0)


def leftovers(spark):
    return sorted(path.name for path in Path(spark.sparkContext._temp_dir).glob("klnp-*"))


@pytest.fixture(scope="module")
def rows(spark):
    known = {c: pd.Series(LABELS[:, at]).where(lambda y: y >= 0) for at, c in enumerate(CONCEPTS)}
    table = {"n": range(160), "shot": names(160), "v": list(POINTS), "tags": list(OTHER)} | known
    frame = spark.createDataFrame(pd.DataFrame(table)).withColumn("none", sql.lit(False))
    return frame.withColumn("tags", array_to_vector("tags")).coalesce(2)


@pytest.fixture(scope="module")
def many(rows):
    """Two views, one of them Vectors, four concepts, ids, and several blocks."""
    columns = {"featuresCols": ["v", "tags"], "labelCols": [*CONCEPTS, "none"], "idCol": "shot"}
    settings = {"fusion": "equal", "memory.block_mb": 0.03}
    old = rows.where(f"n < {OLD}")
    with pytest.warns(UserWarning, match="No shot is labelled positive for 'none'"):
        pipeline = Pipeline(stages=[KLNP(**columns, **FIXED, settings=settings)]).fit(old)
    return SimpleNamespace(pipeline=pipeline, model=pipeline.stages[0], old=old)


def field(scored, name):
    ordered = sorted(scored, key=lambda row: row.n)
    return np.array([[row[name][concept] for concept in CONCEPTS] for row in ordered])


def test_fitted_rows_get_the_published_scores_and_keep_their_columns(many):
    result = many.model.transform(many.old)
    assert result.columns == [*many.old.columns, "prediction", "labelled", "reached"]
    scored = result.collect()
    assert field(scored, "prediction") == pytest.approx(expected(OLD, POINTS, OTHER), abs=1e-3)
    assert (field(scored, "labelled") == (LABELS[:OLD] >= 0)).all()
    assert field(scored, "reached").all()
    assert {row.prediction.none for row in scored} == {None}
    assert sorted(row[:-3] for row in scored) == sorted(map(tuple, many.old.collect()))


@pytest.mark.parametrize("name", ["scores", "features"])
def test_the_executors_read_a_table_of_many_blocks(many, spark, name):
    root = many.model._fitted.archive.location
    manifest = read_manifest(root)
    assert len(manifest.stages["shots"].info["sizes"]) > 1
    found = spark_table(spark, root, manifest, name, None).toArrow().to_pylist()
    assert sorted(found, key=str) == sorted(Archive(str(root)).table(name).to_pylist(), key=str)


def test_a_saved_pipeline_scores_new_rows_as_if_they_were_added(many, rows, spark, tmp_path):
    path = f"{hadoop_uri(spark, tmp_path)}/model"
    many.pipeline.save(path)
    loaded = PipelineModel.load(path)
    loaded.write().overwrite().save(path)
    model = loaded.stages[0]
    assert model.extractParamMap() == many.model.extractParamMap()
    before = leftovers(spark)
    scored = model.transform(rows.where("n >= 50").union(rows.where("n = 150"))).collect()
    wanted = expected(160, POINTS, OTHER)[sorted([*range(50, 160), 150])]
    assert field(scored, "prediction") == pytest.approx(wanted, abs=1e-3)
    assert field(scored, "labelled").sum() == 10 * 3
    assert leftovers(spark) == before
    with pytest.raises(InputError, match=r"use write\(\).overwrite"):
        model.save(path)


def test_a_fitted_id_with_other_features_is_refused(many):
    moved = many.old.where("n = 3").withColumn("v", sql.reverse("v"))
    words = "The DataFrame: id 's000003' was fitted with other values in view 'v'. Give new rows"
    with pytest.raises(InputError, match=words):
        many.model.transform(moved)


def test_rows_that_change_after_transform_get_no_score_of_others(many, tmp_path):
    flag = tmp_path / "changed"
    shift = sql.udf(lambda: float(flag.exists()), "double").asNondeterministic()
    moving = many.old.where("n = 3").withColumn("by", shift()).coalesce(1)
    result = many.model.transform(moving.withColumn("v", sql.expr("transform(v, x -> x + by)")))
    flag.touch()
    with pytest.raises(Exception, match="has changed since transform"):
        result.collect()


def test_rows_with_no_ids_get_their_own_scores_and_nothing_is_left(rows, spark):
    context = spark.sparkContext
    before = leftovers(spark), spark.conf.getAll, len(context._jsc.getPersistentRDDs())
    given = rows.select("n", sql.col("v").alias("features"), sql.expr("nanvl(sky, null) = 1"))
    given = given.toDF("n", "features", "label")
    copies = given.where("n in (0, 100)").withColumn("label", sql.lit(None))
    shuffled = given.union(copies).repartition(3)
    result = KLNP(**FIXED).fit(shuffled).transform(shuffled.drop("label").repartition(2))
    gc.collect()
    assert (leftovers(spark), spark.conf.getAll, len(context._jsc.getPersistentRDDs())) == before
    scored = result.where("prediction >= 0").toPandas()
    assert sorted(scored.n) == sorted([0, 100, *range(160)])
    assert list(scored.prediction) == pytest.approx(expected(160, POINTS)[scored.n, 0], abs=1e-3)
    assert list(scored.labelled) == list(scored.n < 60)


@pytest.mark.filterwarnings("ignore:Up to")  # k = 1 leaves shots unreached
def test_cross_validation_in_parallel(rows):
    given = rows.select("v", "car", (sql.col("n") % 2).cast("int").alias("fold"))
    klnp = KLNP(featuresCol="v", labelCol="car", **FIXED)
    grid = ParamGridBuilder().addGrid(klnp.k, [1, 8]).build()
    evaluator = AveragePrecisionEvaluator(labelCol="car")
    search = CrossValidator(
        estimator=klnp, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, foldCol="fold"
    )
    found = search.setParallelism(2).fit(given)
    precisions = []
    for fold in 0, 1:
        held = np.arange(160) % 2 == fold
        labels = np.where(held[:, None], -1, LABELS)
        score = reference.harmonic(reference.weights(POINTS, 8, 0.1), labels)[:60, 2][held[:60]]
        ranks = np.flatnonzero(LABELS[:60, 2][held[:60]][np.argsort(-score)]) + 1
        precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    assert found.avgMetrics[1] == pytest.approx(np.mean(precisions), abs=1e-6)
    assert found.avgMetrics[0] < found.avgMetrics[1]
    assert found.bestModel.getK() == 8


def test_a_cluster_needs_a_shared_folder_and_gets_it_back(rows, spark, tmp_path, monkeypatch):
    context, klnp = spark.sparkContext, KLNP(featuresCol="v", labelCol="sky", **FIXED)
    monkeypatch.setattr(context, "master", "local-cluster[2,1,1024]")  # so, no local shortcuts
    with pytest.raises(PlatformError, match=r"no checkpoint folder.*setCheckpointDir"):
        klnp.fit(rows)
    monkeypatch.setattr(context, "getCheckpointDir", lambda: f"file:{tmp_path}/elsewhere")
    with pytest.raises(PlatformError, match="executors do not see"):
        klnp.fit(rows)
    uri = hadoop_uri(spark, tmp_path)
    monkeypatch.setattr(context, "getCheckpointDir", lambda: uri)
    monkeypatch.setattr(fitted, "_INLINE_BYTES", 0)
    result = klnp.fit(rows).transform(rows)
    deadline = time.monotonic() + 30
    while len(list(tmp_path.iterdir())) > 1 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [file.suffix for file in tmp_path.glob("*/part-*")] == [".parquet"]
    assert len(list(tmp_path.iterdir())) == 1, "only the large result's table outlives the model"
    scores = [row.prediction for row in sorted(result.collect())]
    assert scores == pytest.approx(expected(160, POINTS)[:, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"featuresCol": "tag"}, "no column 'tag'.*Did you mean 'tags'"),
        ({"featuresCol": "n"}, "holds bigint values.*VectorAssembler"),
        ({"labelCol": "shot"}, "'shot' holds string values"),
        ({"labelCol": "n"}, "'n' holds .*null for unknown"),
        ({"labelCol": "none", "idCol": "n"}, "No row is labelled 1 in 'none'"),
        ({"idCol": "sky"}, "'sky' holds double values"),
        ({"labelCols": ["car"]}, "labelCol or labelCols, not both"),
        ({"predictionCol": "N"}, "a column 'N' already"),
        ({"k": 0}, "graph.k cannot be 0"),
        ({"settings": {"graph.kk": 1}}, "Did you mean 'graph.k'"),
        ({"featuresCol": "holes"}, r"^The DataFrame: a row has no vector \(null\) in view 'holes'"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(rows, spark, params, words):
    before, given = leftovers(spark), rows.withColumn("holes", sql.expr("if(n = 7, null, tags)"))
    with pytest.raises((InputError, SettingsError), match=words):
        KLNP(**{"featuresCol": "v", "labelCol": "sky"} | params).fit(given)
    assert leftovers(spark) == before


def test_rows_with_equal_features_vote_and_an_empty_concept_is_reported(spark):
    lists = [("b", [1, 0, None, 0, None, None]), ("a", [0, 1, None, 0, 0, None, 1, 0, None])]
    stored = spark.createDataFrame([*lists, ("c", [])], "id string, labels array<int>")
    labels = fitted._gather_labels(stored.coalesce(1), ["z", "y", "x"])
    assert (labels.ids.to_pylist(), labels.concepts) == (["a", "b"], ("x", "y", "z"))
    assert labels.matrix.tolist() == [[-1, 0, 0], [-1, 0, 1]]
    assert labels.notices == ("No row is labelled in 'x', so there is no ranking.",)


def test_params_behave_as_sparks_do(spark, tmp_path):
    klnp = KLNP(k=5, settings={"graph.tune": True})
    for param in klnp.params:
        name = param.name[0].upper() + param.name[1:]
        assert getattr(klnp, f"get{name}")() == klnp.getOrDefault(param)
        twin = klnp.copy()
        assert getattr(twin, f"set{name}")(None) is twin
        assert twin.getOrDefault(param.name) is None
    assert (KLNP().getK(), klnp.copy({klnp.k: 7}).getK(), klnp.getK()) == (30, 7, 5)
    klnp.save(str(tmp_path / "klnp"))
    assert KLNP.load(str(tmp_path / "klnp")).extractParamMap() == klnp.extractParamMap()
    with pytest.raises(InputError, match="holds a KLNP"):
        KLNPModel.load(str(tmp_path / "klnp"))
    with pytest.raises(SettingsError, match="Did you mean 'featuresCol'"):
        KLNP(features_col="v")
