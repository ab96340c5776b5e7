"""`KLNP` and its model."""

import uuid
from typing import Any, Self

from pyspark.ml import Estimator, Model
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
)
from pyspark.sql import Column, DataFrame, SparkSession, types
from pyspark.sql import functions as sql

from klnp_spark.errors import ArchiveError, InputError, SettingsError
from klnp_spark.ml.fitted import Fitted, fit
from klnp_spark.ml.folders import Folder, shared_place
from klnp_spark.ml.params import KLNPParams, setter
from klnp_spark.ml.rows import in_callers_words, shots_of

_CHANGED = (
    "KLNP has no score for a row, because the DataFrame has changed since transform() read it. "
    "Store or checkpoint it first."
)
# Each output's column of the model's table, its type, and its value for a concept with no ranking.
_PARTS = (
    ("score", types.DoubleType(), "null"),
    ("labelled", types.BooleanType(), "null"),
    ("reached", types.BooleanType(), "false"),
)


class KLNP(Estimator["KLNPModel"], KLNPParams, DefaultParamsReadable, DefaultParamsWritable):
    """Ranks every row by concept, from the few whose label is not null.

    Any Param is a keyword: `KLNP(featuresCol="embedding", labelCols=["car", "sky"], k=20)`.
    `explainParams()` lists them.
    """

    setLabelCol, setLabelCols, setIdCol = setter("labelCol"), setter("labelCols"), setter("idCol")
    setMethod, setK, setGamma = setter("method"), setter("k"), setter("gamma")
    setRidge, setSearch, setScale = setter("ridge"), setter("search"), setter("scale")
    setSettings = setter("settings")

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        return self._set_named(params)

    def _fit(self, dataset: DataFrame) -> KLNPModel:
        views, has_ids, settings = self._columns("featuresCol"), self.getIdCol(), self._changes()
        shots = shots_of(dataset, views, self.getIdCol())
        _outputs(self, dataset)
        with in_callers_words(views, bool(has_ids)):
            fitted = fit(dataset, shots, self._columns("labelCol"), bool(has_ids), settings)
        # With the estimator's uid, as Spark's own models have, its Params apply in transform().
        return self._copyValues(KLNPModel(fitted)._resetUid(self.uid))


class KLNPModel(Model, KLNPParams, DefaultParamsReadable["KLNPModel"], DefaultParamsWritable):
    """Adds each row's score and flags: plain values, or with labelCols a field for each concept.

    New rows get the scores that they would have if they all joined the fitted ones.
    """

    def __init__(self, fitted: Fitted | None = None) -> None:
        super().__init__()
        self._fitted = fitted

    def write(self) -> _Writer:
        return _Writer(self)

    @classmethod
    def read(cls) -> _Reader:
        return _Reader(cls)

    @property
    def _held(self) -> Fitted:
        if self._fitted is None:
            raise ArchiveError("This model is empty. Get one from KLNP.fit or KLNPModel.load.")
        return self._fitted

    def _transform(self, dataset: DataFrame) -> DataFrame:
        views, outputs = self._columns("featuresCol"), _outputs(self, dataset)
        shots = shots_of(dataset, views, self.getIdCol())
        with in_callers_words(views, bool(self.getIdCol())):
            table, ranked = self._held.score(dataset, shots)
        own = {name: f"{name}_{uuid.uuid4().hex}" for name in table.columns}
        same = (shots.id == sql.col(own["id"])) & (shots.digest == sql.col(own["digest"]))
        joined = dataset.join(table.toDF(*own.values()), same, "left")
        concepts = self._columns("labelCol")
        lanes = list(map({concept: at for at, concept in enumerate(ranked)}.get, concepts))

        def output(part: str, kind: types.DataType, unranked: str) -> Column:
            # As SQL, for speed with many concepts. Their names come with the cast, never as SQL.
            values = (unranked if lane is None else f"{own[part]}[{lane}]" for lane in lanes)
            if self.getLabelCols():
                fields = types.StructType([types.StructField(name, kind) for name in concepts])
                value = sql.expr(f"struct({','.join(values)})").cast(fields)
            else:
                value = sql.expr(next(values)).cast(kind)
            return sql.when(sql.col(own["id"]).isNull(), sql.raise_error(_CHANGED)).otherwise(value)

        added = (output(*part).alias(name) for part, name in zip(_PARTS, outputs, strict=True))
        return joined.select("*", *added).drop(*own.values())


def _outputs(params: KLNPParams, dataset: DataFrame) -> list[str]:
    taken, names = {name.lower() for name in dataset.columns}, []
    for param in "predictionCol", "labelledCol", "reachedCol":
        names.append(name := params.getOrDefault(param))
        if name.lower() in taken:
            raise SettingsError(f"There is a column {name!r} already. Give {param} another name.")
        taken.add(name.lower())
    return names


class _Writer(DefaultParamsWriter):
    instance: KLNPModel

    def saveImpl(self, path: str) -> None:
        fitted, (system, folder) = self.instance._held, _hadoop(self.sparkSession, path)
        if system.exists(folder):
            raise InputError(f"{path} exists. To replace it, use write().overwrite().save(path).")
        for name, held in fitted._asdict().items():
            _copy(self.sparkSession, held.location.uri, f"{path}/{name}")
        super().saveImpl(path)  # last, so that half a model never loads


class _Reader(DefaultParamsReader[KLNPModel]):
    def load(self, path: str) -> KLNPModel:
        """The model gets a copy of the files, so that it can be saved over its own path."""
        model, place = super().load(path), shared_place(self.sparkSession)
        if not isinstance(model, KLNPModel):
            raise InputError(f"{path} holds a {type(model).__name__}. Load it with that class.")
        model._fitted = Fitted(Folder(place), Folder(place))
        for name, held in model._fitted._asdict().items():
            _copy(self.sparkSession, f"{path}/{name}", held.location.uri)
        return model


def _hadoop(spark: Any, path: str) -> tuple[Any, Any]:
    """A file system and a path. As in the rest of pyspark.ml, a bare path is on the default one."""
    found = spark._jvm.org.apache.hadoop.fs.Path(path)
    return found.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf()), found


def _copy(spark: SparkSession, source: str, target: str) -> None:
    origin, util = _hadoop(spark, source), spark._jvm.org.apache.hadoop.fs.FileUtil  # type: ignore[union-attr]
    if not origin[0].exists(origin[1]):
        raise ArchiveError(f"The model is damaged: {source} is missing. Fit it again.")
    util.copy(*origin, *_hadoop(spark, target), False, origin[0].getConf())
