import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as sql
from sklearn.metrics import average_precision_score

from klnp_spark.errors import InputError
from klnp_spark.ml import AveragePrecisionEvaluator


def scored(spark, *rows):
    table = pd.DataFrame(rows, columns=["prediction", "labelled", "label"])
    return spark.createDataFrame(table)


def test_map_is_scikit_learns_over_the_judged_unlabelled_rows(spark):
    rng = np.random.default_rng(0)
    truth = rng.choice([0, 1, np.nan], (400, 3), p=[0.6, 0.2, 0.2])
    truth[:, 2] = 0  # a concept with nothing to find is left out
    score, used = rng.random((400, 3)) + np.nan_to_num(truth) / 3, rng.random((400, 3)) < 0.3
    parts = {"": truth, "s": score, "u": used}
    table = {f"{p}{c}": part[:, at] for p, part in parts.items() for at, c in enumerate("abc")}
    rows = spark.createDataFrame(pd.DataFrame(table)).coalesce(2)
    for name, p in ("prediction", "s"), ("labelled", "u"):
        rows = rows.withColumn(name, sql.struct(*(sql.col(p + c).alias(c) for c in "cab")))
    counted = ~used & ~np.isnan(truth)
    ap = [average_precision_score(truth[counted[:, c], c], score[counted[:, c], c]) for c in (0, 1)]
    evaluator = AveragePrecisionEvaluator(labelCols=list("abc"), cutoff=0)
    assert evaluator.evaluate(rows) == pytest.approx(np.mean(ap))
    assert evaluator.isLargerBetter()
    with pytest.raises(InputError, match="and not for 'sa'"):
        evaluator.setLabelCols(["sa"]).evaluate(rows)


def test_the_cutoff_the_denominator_and_ties(spark):
    unlabelled = (0.9, 1), (0.5, 1), (0.5, 0), (0.1, 1), (0.0, 1)
    rows = scored(spark, (1.0, True, 1), *((s, False, y) for s, y in unlabelled))
    evaluator = AveragePrecisionEvaluator(cutoff=3)
    assert evaluator.evaluate(rows) == pytest.approx((1 + 2 / 3) / 3)
    assert evaluator.setDenominator("relevant").evaluate(rows) == pytest.approx((1 + 2 / 3) / 4)


@pytest.mark.parametrize(
    ("row", "words"), [((0.5, False, 0), "No row is left to find"), ((0.5, False, -1), "holds -1")]
)
def test_a_truth_that_cannot_be_measured_is_refused(spark, row, words):
    with pytest.raises(InputError, match=words):
        AveragePrecisionEvaluator().evaluate(scored(spark, (1.0, True, 1), row))
