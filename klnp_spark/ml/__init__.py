"""The job as a `pyspark.ml` Estimator, with its Model and an Evaluator for its rankings."""

from klnp_spark.ml.estimator import KLNP, KLNPModel
from klnp_spark.ml.evaluator import AveragePrecisionEvaluator

__all__ = ["KLNP", "AveragePrecisionEvaluator", "KLNPModel"]
