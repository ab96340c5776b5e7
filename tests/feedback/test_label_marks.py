import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klnp_spark.errors import ArchiveError
from klnp_spark.feedback.ledger import Ledger
from klnp_spark.labels import LabelTable
from klnp_spark.store.files import LocalLocation
from klnp_spark.store.label_files import has_news
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.manifest import Manifest

small_packs = patch("klnp_spark.store.label_log.PACK_SIZE", 4)


@pytest.fixture
def root(tmp_path):
    return LocalLocation(tmp_path)


def table(id_, concept, label):
    return pa.table({"id": [id_], "concept": [concept], "label": pa.array([label], pa.int8())})


def standing(root):
    log = LabelLog(root)
    rows = log.read(log.entries()).to_long().to_pylist()
    return {(row["id"], row["concept"]): bool(row["label"]) for row in rows}


steps = st.tuples(*map(st.sampled_from, ([0, 1, 0, 1, "run"], "abc", "xy", [True, False, None])))


@small_packs
@settings(max_examples=25)
@given(st.lists(steps, min_size=8, max_size=30))
def test_the_last_word_stands_whoever_writes(steps):
    with tempfile.TemporaryDirectory() as folder:
        root, expected = LocalLocation(Path(folder)), {}
        tabs = [Ledger(root, Manifest()) for _ in range(2)]
        for writer, id_, concept, label in steps:
            if writer == "run":
                log, label = LabelLog(root), bool(label)
                log.append(LabelTable.from_long(table(id_, concept, int(label)), ""), log.entries())
            else:
                tabs[writer].record(concept, {id_: label})
            expected[id_, concept] = label
        expected = {pair: label for pair, label in expected.items() if label is not None}
        assert standing(root) == expected
        for tab in tabs:
            assert {(i, c): y for c in "xy" for i, y in tab.labels(c).items()} == expected
            assert set(tab.counts()) == {concept for _, concept in expected}


@small_packs
def test_writers_at_once_lose_nothing_and_leave_few_files(root):
    def click(name):
        ledger = Ledger(root, Manifest())
        for number in range(30):
            ledger.record("c", {f"{name}{number}": True})

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(click, "abc"))
    assert len(standing(root)) == 90
    assert len(list(root.path.glob("labels/*.parquet"))) < 12


@small_packs
def test_a_mark_made_during_a_run_prevails_and_is_news(root):
    (root.path / "labels").mkdir()
    pq.write_table(table("old", "c", 1), root.path / "labels" / "00000001-0a1b2c3d.parquet")
    (root.path / "labels" / "00000001-0a1b2c3d.done").touch()
    run, tab = LabelLog(root), Ledger(root, Manifest())
    entries = run.entries()
    assert not has_news(root, entries)
    for id_ in "abcdef":
        tab.record("c", {id_: True})
    entries.append(run.append(LabelTable.from_long(table("a", "c", 0), ""), entries))
    assert tab.labels("c") == dict.fromkeys(["old", *"abcdef"], True)
    assert has_news(root, entries)
    assert not has_news(root, run.entries())


@small_packs
def test_a_reader_follows_marks_into_their_pack_and_reports_a_lost_pack(root):
    tab, reader = Ledger(root, Manifest()), LabelLog(root)
    for id_ in "abcd":
        tab.record("c", {id_: True})
    entries = reader.entries()
    tab.record("c", {"e": True})
    assert reader.read(entries).ids.to_pylist() == list("abcd")
    (root / "labels" / "packed").delete()
    with pytest.raises(ArchiveError, match="label log is damaged"):
        (log := LabelLog(root)).read(log.entries(entries))


def test_a_concept_goes_with_its_last_label(root):
    log = LabelLog(root)
    for label in True, None:
        log.mark("typo", {"a": label}, log.entries())
    assert log.read(log.entries()) == LabelTable.empty()
