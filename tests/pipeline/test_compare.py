import json

import numpy as np
import pytest
import reference
from samples import ROOT, blobs, hide, snapshot, write_labels
from sklearn.metrics import average_precision_score
from typer.testing import CliRunner

from klnp_spark.cli.commands import app
from klnp_spark.settings import Settings, read_config


def test_the_tables_are_the_formulas_and_the_archive_is_unchanged(rank, tmp_path):
    points, cluster = blobs(200, 6)
    views = {"v": points, "w": blobs(200, 5, seed=1)[0]}
    labels, truth = hide(cluster, 70), hide(cluster, 200)
    archive = rank(views, labels, graph__k=8, graph__gamma=0.1)
    before = snapshot(f"{archive.path}/stages")
    options = ["--truth", write_labels(tmp_path / "t.parquet", truth), "--methods", "klnp,GRF"]
    options += ["--json", "--plot", tmp_path / "tables.svg"]
    run = CliRunner().invoke(app, ["compare", archive.path, *map(str, options)])
    tables = json.loads(run.stdout)["views"]

    def field(points):
        weights = reference.gaussian_weights(points, 8, 0.1)
        return weights / weights.sum(axis=1, keepdims=True)

    for method, graph in ("klnp", lambda p: reference.weights(p, 8, 0.1)), ("grf", field):
        scores = {name: reference.harmonic(graph(view), labels) for name, view in views.items()}
        for view, found in (scores | {"fusion": np.mean(list(scores.values()), axis=0)}).items():
            expected = average_precision_score(truth[70:], found[70:])
            assert tables[view]["map"][method] == pytest.approx(expected, abs=2e-3)
    assert "c001" in (tmp_path / "tables.svg").read_text()
    assert snapshot(f"{archive.path}/stages") == before


def test_the_papers_experiment_is_valid_settings():
    assert Settings().updated(read_config(ROOT / "conf" / "paper.toml")).graph.tune
