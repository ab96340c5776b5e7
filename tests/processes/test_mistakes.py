"""What users get wrong, on a copy of a small archive. Nothing here starts Spark."""

import os
import shutil
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from samples import ROOT
from typer.testing import CliRunner

from klnp_spark import Archive, KlnpError
from klnp_spark.cli import app, report
from klnp_spark.cli.printing import in_order


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """60 shots, of which 27 are labelled for each of c000, c001 and c002."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("klnp_spark.archive.files.Files._session", None)
    shutil.unpack_archive(ROOT / "tests/archives/format-1.zip", "a")
    return Archive.open("a")


def klnp(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def test_a_filled_in_batch_is_not_written_over(archive, tmp_path):
    klnp("suggest a c000 --count 3 --out batch.csv")
    klnp("suggest a c000 --count 4 --out batch.csv")
    batch = pd.read_csv("batch.csv").assign(label=["yes", "no", "", ""])
    batch.to_csv("batch.csv", index=False)
    typed = (tmp_path / "batch.csv").read_bytes()
    with pytest.raises(KlnpError, match="labels that the archive lacks"):
        klnp("suggest a c001 --out batch.csv")
    assert (tmp_path / "batch.csv").read_bytes() == typed
    (tmp_path / "typo.csv").write_bytes(typed.replace(b"yes", b"yse"))
    with pytest.raises(KlnpError, match=r"'yse'.*not replaced"):
        klnp("suggest a c001 --out typo.csv")
    archive.feedback(concept="c000").mark(dict.fromkeys(batch["id"][:2], True))
    klnp("suggest a c001 --count 5 --out batch.csv")
    assert pd.read_csv("batch.csv")["concept"].tolist() == ["c001"] * 5


def test_a_concept_is_forgotten(archive):
    others = archive.to_pandas("labels").query("concept != 'c001'")
    assert "27" in klnp("forget a c001").stderr
    assert archive.to_pandas("labels").values.tolist() == others.values.tolist()
    assert archive.status()["new_labels"]
    with pytest.raises(KlnpError, match="no labels for concept 'c001'"):
        archive.forget("c001")


def test_another_letter_case_is_no_new_concept(archive, tmp_path):
    (tmp_path / "more.csv").write_text("id,concept,label\nx,c000,1\nx,C001,1\n")
    for command in "annotate a --labels more.csv", "evaluate a --truth more.csv":
        with pytest.raises(KlnpError, match="'C001' differs from the archive's 'c001'"):
            klnp(command)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export a scores --out s.csv --top 3", "Only 'ranking'"),
        ("suggest a c000 --out b.qrels", "parquet, csv, tsv, as the extension.$"),
        ("score a new.parquet --out s.xlsx", "not an output format"),
        ("annotate a --set k=3", "Did you mean 'graph.k'"),
        ("status a --set sprak.local.dir=x", "no setting 'sprak.local.dir'"),
    ],
)
def test_it_is_refused_at_once(archive, command, message):
    with pytest.raises(KlnpError, match=message):
        klnp(command)


def test_a_setting_that_does_nothing_is_pointed_out(archive):
    said = klnp("export a ranking --out r.csv --set method=grf --set spark.a=b").stderr
    assert said.startswith("Note: method has no effect")


def test_python_arguments(archive):
    assert archive.export("ranking", "r.csv", top=0, concepts="c001") == 33
    assert len(archive.table("ranking", 0)) == 99
    with pytest.raises(KlnpError, match="cannot be -1"):
        archive.table("ranking", -1)
    with pytest.raises(KlnpError, match=r"ndarray.*DataFrame"):
        archive.annotate(np.ones((3, 2)))


def test_a_killed_runs_frame_goes_and_a_running_ones_stays(archive, tmp_path):
    for name in "old", "new":
        (tmp_path / "a" / f".given-{name}" / "DataFrame.parquet").mkdir(parents=True)
    os.utime("a/.given-old", (0, 0))
    with archive._job({}):
        assert [path.name for path in tmp_path.glob("a/.given-*")] == [".given-new"]


def test_concepts_are_in_the_order_that_people_expect():
    names = ["2", "10", "boat", "Class2", "class10", "Class10b", "Snow"]
    assert in_order(sorted(names)) == names


def test_long_tables_are_cut_unless_all_is_asked_for(archive, capsys):
    names = [f"Class{number}" for number in range(1, 501)]
    run = pd.DataFrame({"id": "x", "concept": names, "score": 1.0})
    run.to_csv("run.csv", index=False)
    run[["id", "concept"]].to_csv("truth.csv", index=False)
    assert Archive.evaluate_run(run, "truth.csv").map == 1

    def rows(text):
        return [word for word in text.split() if word.startswith("Class")]

    cut = klnp("evaluate --run run.csv --truth truth.csv").stdout
    assert (rows(cut), "50 of 500 concepts. --all" in cut) == (names[:50], True)
    assert rows(klnp("evaluate --run run.csv --truth truth.csv --all").stdout) == names
    status = archive.status()
    status["concepts"] = dict.fromkeys(sorted(names), status["concepts"]["c000"])
    for everything, shown in (False, 50), (True, 500):
        report.status(status, everything)
        assert rows(capsys.readouterr().out) == names[:shown]


def test_the_version():
    assert klnp("--version").stdout == f"klnp-spark {version('klnp-spark')}\n"
