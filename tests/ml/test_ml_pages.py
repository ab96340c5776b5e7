import re
import shlex
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from samples import ROOT, blobs, hide, names
from sklearn.metrics import average_precision_score

from klnp_spark.cli import main
from klnp_spark.ml import KLNP, AveragePrecisionEvaluator

POINTS, CLUSTER = blobs(200)
TRUTH = hide(CLUSTER, 200)


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_pyspark_example_runs(spark, tmp_path):
    truth = pd.DataFrame({"shot": names(200), "car": TRUTH[:, 0], "sky": TRUTH[:, 1]})
    truth.to_parquet(tmp_path / "truth.parquet")
    shots = truth.astype({"car": "Int8", "sky": "Int8"}).assign(embedding=list(POINTS))
    shots.loc[60:, ["car", "sky"]] = None
    shots.to_parquet(tmp_path / "shots.parquet")
    printed = []
    made = {"print": lambda *words: printed.extend(words)}
    # The JVM has its own working folder.
    exec(example("docs/pyspark.md", "python").replace('parquet("', f'parquet("{tmp_path}/'), made)
    scores = made["scored"].orderBy("shot").select("prediction.*").toPandas()
    made.clear()
    wanted = average_precision_score(TRUTH[60:, :2], scores[60:])
    assert printed == ["MAP", pytest.approx(wanted)]
    assert wanted > 0.8


def test_the_page_lists_every_param(spark):
    page = (ROOT / "docs" / "pyspark.md").read_text("utf-8")
    params = *KLNP().params, *AveragePrecisionEvaluator().params
    assert [param.name for param in params if f"`{param.name}`" not in page] == []


def test_the_researchers_example_gives_the_published_method(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    concepts = "beach", "field", "urban"
    labels = "".join(f'<label name="{name}"/>' for name in concepts)
    Path("scene.xml").write_text(
        f'<labels xmlns="http://mulan.sourceforge.net/labels">{labels}</labels>'
    )
    header = ["@relation scene", *(f"@attribute x{at} numeric" for at in range(8))]
    header += [*(f"@attribute {name} {{0,1}}" for name in concepts), "@data"]
    rows = [",".join(map(str, [*x, *y])) for x, y in zip(POINTS, TRUTH, strict=True)]
    Path("scene-train.arff").write_text("\n".join(header + rows[:90]))
    Path("scene-test.arff").write_text("\n".join(header + rows[90:]))
    for command in example("docs/research.md", "sh").splitlines():
        with suppress(SystemExit):
            main(shlex.split(command)[1:])
    printed = capsys.readouterr()
    row = re.search(r"^ *MAP((?: +\*?0\.\d+){4}) *$", printed.out, re.MULTILINE)
    assert row, printed.err
    scores = reference.harmonic(reference.weights(POINTS, 30), hide(CLUSTER, 90))
    found = np.array(row[1].replace("*", "").split(), float)
    assert found[0] == pytest.approx(average_precision_score(TRUTH[90:], scores[90:]), abs=1e-3)
    assert found.min() > 0.7
