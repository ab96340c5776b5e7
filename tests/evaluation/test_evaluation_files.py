"""Runs and qrels, in and out."""

import io

import numpy as np
import pyarrow as pa
import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st

from klnp_spark.errors import InputError
from klnp_spark.formats import any_table, runs, trec
from klnp_spark.formats.writers import write_table

PIECES = [*' \t\n\r\0\x1f\x85\u00a0\u202f\ufeff#%é"a0', "%20", "%u0020", "%u0025", "u0020"]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join)
FLOATS = st.floats(width=32, allow_nan=False)


def read(data):
    return runs.read_run([("x", io.BytesIO(data))], "x").to_pylist()


def row(shot, concept, score):
    return {"id": shot, "concept": concept, "score": score, "labelled": False}


@settings(max_examples=60)
@given(st.dictionaries(st.tuples(NAMES, NAMES), FLOATS, min_size=1))
def test_any_names_come_back_and_stay_apart_for_other_tools(tmp_path_factory, scores):
    ids, concepts = zip(*scores, strict=True)
    pairs = pa.table({"id": ids, "concept": concepts})
    ranking = pairs.append_column("rank", [np.arange(len(ids))])
    ranking = ranking.append_column("score", [np.array(list(scores.values()), np.float32)])
    labels = pairs.append_column("label", [np.arange(len(ids), dtype=np.int8) % 2])
    run, qrels = (tmp_path_factory.getbasetemp() / name for name in ("x.run", "x.qrels"))
    for table, out in ((ranking, run), (labels, qrels)):
        assert write_table(table.to_batches(2), table.schema, out) == len(ids)

    assert read(run.read_bytes()) == [row(*pair, score) for pair, score in scores.items()]
    assert trec.looks_like_qrels(qrels.read_bytes())
    assert trec.read_qrels(io.BytesIO(qrels.read_bytes()), "x") == labels
    theirs = (
        pytrec_eval.parse_run(run.read_text("utf-8").splitlines()),
        pytrec_eval.parse_qrel(qrels.read_text("utf-8").splitlines()),
    )
    in_run, in_qrels = ({(t, s) for t in parsed for s in parsed[t]} for parsed in theirs)
    assert in_run == in_qrels and len(in_run) == len(ids)


def test_what_is_written(tmp_path):
    columns = {"concept": ["red car", "c"], "rank": [1, 1], "id": ["a%20b", "7"]}
    ranking = pa.table(columns | {"score": np.float32([0.1, -2])})
    write_table(ranking.to_batches(), ranking.schema, tmp_path / "x.txt", "trec")
    expected = "red%u0020car Q0 a%20b 1 0.1 klnp\nc Q0 7 1 -2 klnp\n"
    assert (tmp_path / "x.txt").read_text() == expected
    with pytest.raises(InputError, match="holds only the table 'labels'"):
        write_table([], ranking.schema, tmp_path / "x.qrels")
    with pytest.raises(InputError, match="holds only the table 'ranking'"):
        write_table([], ranking.drop_columns("rank").schema, tmp_path / "x.run")


@pytest.mark.parametrize(
    "text",
    [
        "c Q0 007 1 0.5 r\nc Q0 é 2 -2 r\n",
        "\ufeff# a note\r\n\r\n  c\tQ0\t007\t9\t  +5e-1\tr \r\n\ufeffc 0 é 0 −2.0 r",
        "c Q0 007 1 .5 r\rc Q0 é 2 -2 r\r",
        "concept,rank,id,score\nc,1,007,0.5\nc,2,é,-2\n",
        "My run\n\nScore;ID;Concept\n0,5;007;c\n;;\n-2; é ;c\n",
        "n\tid\tconcept\trank\tscore\tnote\n0\t007\tc\t1\t0.5\tx\n1\té\tc\t2\t-2\tx\n",
    ],
)
@pytest.mark.parametrize("block", [3, 1000])
def test_runs_as_people_save_them(monkeypatch, text, block):
    monkeypatch.setattr(trec, "_BLOCK_BYTES", block)
    assert read(text.encode()) == [row("007", "c", 0.5), row("é", "c", -2)]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (b"c Q0 my clip 3 1 r", "line 4, 'c Q0 my clip 3 1 r', has 7 fields.*%u0020"),
        (b"c Q0 x 3", "line 4, .* has 4 fields"),
        (b"c Q0 x 3 0,5 r", "line 4, .* has '0,5', which is not a plain number"),
        (b"c Q0 x 3 nan r", "score for id 'x' and concept 'c' is no number"),
        (b"c Q0 \xe9 3 1 r", "line 4 is not UTF-8"),
    ],
)
def test_a_bad_line_is_named(monkeypatch, last, message):
    monkeypatch.setattr(trec, "_BLOCK_BYTES", 5)
    with pytest.raises(InputError, match=message):
        read(b"c Q0 a 1 1 r\r\n\nc Q0 b 2 1 r\n" + last)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the run is empty"),
        (b"c 0 a 1\n", "qrels, not a run"),
        (b"id,concept,label\na,c,1\n", "no 'score' column"),
        (b"id,concept,score\na,c,\n", "id 'a' and concept 'c' is no number"),
        (b"id,concept,score\na,c,5%\n", "id 'a' and concept 'c' is '5%'"),
        (b"id,concept,score\na,,1\n", "'a' has no concept"),
        (b"PAR1 cut short", "damaged"),
        (b"c Q0 a 1 1 r\n" * 4, "limit of 3 rows"),
    ],
)
def test_other_files_are_refused(monkeypatch, data, message):
    monkeypatch.setattr(any_table, "MAX_ROWS", 3)
    with pytest.raises(InputError, match=message):
        read(data)


def test_grades():
    data = b"c 0 a 2\nc Q0 b 0\nc 4.5 d -1\nc 0 e 1.0\n"
    assert trec.read_qrels(io.BytesIO(data), "x")["label"].to_pylist() == [1, 0, None, 1]
    with pytest.raises(InputError, match=r"id 'a' and concept 'c' is 0\.5"):
        trec.read_qrels(io.BytesIO(b"c 0 a 0.5"), "x")


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (b"301 0 CR93E-1 0\n301 0 CR93E-2 1\n301 0 CR", True),
        (b"concept 0 id 1\n", True),
        (b"1001 0 shot1_2 3 -1\n", True),
        (b"Labels for batch 3\nid,concept\na,c\n", False),
        (b"n\tid\tconcept\tlabel\n0\t17\tcat\t1\n1\t18\tcat\t0\n", False),
        (b"", False),
    ],
)
def test_qrels_are_told_from_tables(head, expected):
    assert trec.looks_like_qrels(head) is expected
