"""Mean average precision, for `CrossValidator` and for any scored DataFrame."""

from typing import Any, Self

import numpy as np
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import TypeConverters
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as sql
from pyspark.sql.types import StructType

from klnp_spark.core.ranking import average_precision
from klnp_spark.errors import InputError
from klnp_spark.evaluation.measures import Options, mean
from klnp_spark.formats.columns import listing
from klnp_spark.ml.params import Columns, getter, param, setter
from klnp_spark.ml.rows import find, labels_of, quoted, wrong_label
from klnp_spark.terms import CUTOFF


class AveragePrecisionEvaluator(Evaluator, Columns, DefaultParamsReadable, DefaultParamsWritable):
    """MAP over the rows whose truth is known and whose labels were not used in fitting.

    `labelCol` or `labelCols` holds the truth. Among equal scores, negatives come first.
    """

    cutoff = param("cutoff", "how many top rows count, or 0 for all", TypeConverters.toInt)
    denominator = param("denominator", "capped or relevant", TypeConverters.toString)

    setLabelCol, setLabelCols = setter("labelCol"), setter("labelCols")
    getCutoff, setCutoff = getter("cutoff"), setter("cutoff")
    getDenominator, setDenominator = getter("denominator"), setter("denominator")

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(cutoff=CUTOFF, denominator="capped")
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        return self._set_named(params)

    def _evaluate(self, dataset: DataFrame) -> float:
        options = Options(self.getCutoff() or None, self.getDenominator(), True, ())
        cutoff, concepts = options.cutoff, self._columns("labelCol")
        lanes = sql.arrays_zip(
            labels_of(dataset, concepts).alias("truth"),
            sql.array(*_paths(dataset, self.getPredictionCol(), concepts)).alias("score"),
            sql.array(*_paths(dataset, self.getLabelledCol(), concepts)).alias("labelled"),
        )
        pairs = dataset.select(sql.posexplode(lanes)).select("pos", "col.*")
        judged = pairs.dropna().where(~sql.col("labelled"))
        order = Window.partitionBy("pos").orderBy(sql.desc("score"), "truth")
        ranked = judged.withColumn("rank", sql.row_number().over(order))
        truth, rank = sql.col("truth"), sql.col("rank")
        hit = (truth == 1) & (rank <= cutoff) if cutoff else truth == 1
        found = ranked.groupBy("pos").agg(
            sql.collect_list(sql.when(hit, rank)),
            sql.count_if(truth == 1),
            sql.max(sql.when(~truth.isin(0, 1), truth)),
        )
        ap = {}
        for at, ranks, relevant, wrong in sorted(found.collect()):
            if wrong is not None:
                raise wrong_label(concepts[at], wrong)
            if relevant:
                capped = options.denominator == "capped"
                ap[concepts[at]] = average_precision(np.array(ranks), relevant, cutoff, capped)
        if not ap:
            raise InputError(
                f"No row is left to find for {listing(concepts)}: rows whose labels were used in "
                "fitting never count. Give the truth for other rows, with some positives."
            )
        return mean(ap)


def _paths(dataset: DataFrame, name: str, concepts: list[str]) -> list[str]:
    """Of each concept's scores or flags."""
    path, kind = find(dataset, name)
    if not isinstance(kind, StructType):
        if len(concepts) > 1:
            raise InputError(f"The column {name!r} is for one concept. Set labelCol.")
        return [path]
    if others := [concept for concept in concepts if concept not in kind.names]:
        raise InputError(
            f"The column {name!r} is for the concepts {listing(kind.names)}, and not for "
            f"{listing(others)}. Give labelCols the truth in columns of those names."
        )
    return [f"{path}.{quoted(concept)}" for concept in concepts]
