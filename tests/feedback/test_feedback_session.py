import re
import shlex
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from samples import ROOT, snapshot
from stock import IDS, answer, fresh_copy, kind, open_library

from klnp_spark import Archive
from klnp_spark.cli import main
from klnp_spark.errors import InputError
from klnp_spark.feedback.opening import open_session
from klnp_spark.feedback.session import STRATEGIES, Session
from klnp_spark.progress import Progress
from klnp_spark.spark.suggest import suggest


@pytest.fixture
def folder(spark, tmp_path):
    return fresh_copy(spark, tmp_path)


def stored(folder):
    return {tuple(row.values()) for row in Archive(folder).table("labels").to_pylist()}


def batch_of(folder, concept, spark=None):
    library, progress = open_library(folder), Progress()
    archive = library.root, library.manifest, lambda: spark, progress
    return suggest(*archive, concept, "auto", 20, None), progress.notices


def test_without_a_concept_nothing_is_stored(folder):
    before = snapshot(folder)
    answer(open_session(open_library(folder), ["0/000"], "co-svm", None), 2)
    assert snapshot(folder) == before


def test_a_concepts_labels_are_stored_shared_and_taken_back(folder):
    first = open_session(open_library(folder), ["0/000"], "auto", "Sky")
    second = open_session(open_library(folder), (), "auto", " sky ")
    first.mark({"1/001": False, "2/002": np.True_, "3/003": 0})
    second.mark({"2/002": False, "3/003": None})
    assert stored(folder) == {("0/000", "Sky", 1), ("1/001", "Sky", 0), ("2/002", "Sky", 0)}
    assert first.ranking(50) == second.ranking(50)
    first.mark({"2/002": None}, expected={"2/002": True})
    assert first.labels["2/002"] is False


def test_a_skipped_shot_stays_unknown(folder):
    session = Session(open_library(folder), ["0/000"], concept="c")
    session.skip(batch := session.suggest(5))
    assert not set(batch) & set(session.suggest(1000))
    assert set(batch) < set(session.ranking(50))
    assert stored(folder) == {("0/000", "c", 1)}


def test_bad_input_is_named_and_stores_nothing(folder):
    library = open_library(folder)
    session = Session(library, concept="c")
    faults = {
        "no shot with the id 'nowhere'": lambda: session.mark({"0/000": True, "nowhere": False}),
        "no shot with the id 7": lambda: Session(library, [7], concept="c"),
        "'1/001' is 'no'": lambda: session.mark({"0/000": True, "1/001": "no"}),
        "Did you mean 'co-svm'": lambda: Session(library, strategy="cosvm"),
        "cannot be named": lambda: Session(library, ["0/000"], concept=" "),
        "no number of shots": lambda: session.suggest(-1),
        "no view 'z'": lambda: open_library(folder, "z"),
        "text-image view": lambda: library.understand("a boat"),
    }
    for message, fault in faults.items():
        with pytest.raises(InputError, match=message):
            fault()
    assert not stored(folder)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_large_archive_is_searched_for_a_bounded_pool(folder, monkeypatch, strategy):
    exact = Session(open_library(folder, "a", "b"), ["0/000"]).suggest(10)
    monkeypatch.setattr("klnp_spark.feedback.library.POOL", 60)
    session = Session(open_library(folder, "a", "b"), ["0/000"], strategy)
    assert set(exact) < set(session.standing().pool.ids)
    for _ in range(7):
        answer(session, 1).standing()
        assert len(session.standing().pool.ids) <= 60 + len(session.labels)
        while session.searching:
            time.sleep(0.01)
    far = next(i for i in IDS if i not in {*session.standing().pool.ids, *session.labels})
    session.mark({far: True})
    ranking = session.ranking(60)
    assert far in ranking
    assert np.mean([kind(id_) == "0" for id_ in ranking]) > 0.8


@pytest.mark.parametrize("pool", [60, 1000])
def test_labels_of_shots_that_have_gone_are_passed_over(folder, monkeypatch, pool):
    monkeypatch.setattr("klnp_spark.feedback.library.POOL", pool)
    session = Session(library := open_library(folder), ["0/000"], concept="c")
    library.ledger.record("c", {"gone": True, "1/001": False})
    session.labels.clear()
    assert session.labels == {"0/000": True, "1/001": False}
    assert "gone" not in session.ranking(1000)
    assert library.ledger.counts() == {"c": (2, 1)}


def test_the_executors_suggest_what_the_driver_does(folder, spark, monkeypatch):
    answer(Session(open_library(folder), ["0/000"], concept="c"), 2)
    for module in "feedback.library", "spark.suggest":
        monkeypatch.setattr(f"klnp_spark.{module}.POOL", 100)
    here = batch_of(folder, "c")[0]["id"].to_pylist()
    assert here == Session(open_library(folder), concept="c").suggest(20)
    monkeypatch.setattr("klnp_spark.spark.suggest.DRIVER_BYTES", 0)
    monkeypatch.setattr("klnp_spark.store.stage.Stage.parts", None)
    assert batch_of(folder, "c", spark)[0]["id"].to_pylist() == here


def test_the_manuals_batch_comes_back_and_joins_the_marks(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    folder, name = folder.rename("my-archive").absolute(), "<b>=1+1"
    page = (ROOT / "docs" / "labelling.md").read_text("utf-8").replace("boat", name)
    session = Session(open_library(folder), ["0/000"], concept=name)
    session.mark({"1/001": False, "2/002": True})
    session.mark({"2/002": None})
    assert "Did you mean '<b>=1+1'" in batch_of(folder, "<b>=1+2")[1][0]
    ask, give = (shlex.split(c, comments=True) for c in re.findall(r"^klnp (.*)", page, re.M))
    with suppress(SystemExit):
        main(ask)
    batch = pd.read_csv("batch.csv")
    assert list(batch.concept) == [name] * 20
    batch["label"] = [*("yes" if kind(id_) == "0" else "no" for id_ in batch.id[:19]), None]
    batch.to_csv("batch.csv", index=False)
    with suppress(SystemExit):
        main([*give, "--method", "klnp", "--views", "a"])
    counts = Archive(folder).status()["concepts"][name]
    assert counts["positives"] + counts["negatives"] == len(session.labels) == 21

    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    exec(code.replace("1000/1003.jpeg", "0/000"), made := {})
    assert made["session"].ranking(1000)[-1] == made["batch"][1]
