"""Measuring rankings against the truth, and comparing the results."""

from klnp_spark.evaluation.comparison import FUSION, Comparison
from klnp_spark.evaluation.measures import DEPTHS, Evaluation
from klnp_spark.evaluation.rankings import evaluate, evaluate_run

__all__ = ["DEPTHS", "FUSION", "Comparison", "Evaluation", "evaluate", "evaluate_run"]
