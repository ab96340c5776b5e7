import contextlib
import io
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from klnp_spark.errors import InputError
from klnp_spark.formats import any_table as module
from klnp_spark.formats.labels import load_labels
from klnp_spark.store.files import LocalLocation

CLEAN = "id,concept,label\n7,sky,1\n007,sky,0\n007,car,1\n7,car,\n"


def as_bytes(content):
    if isinstance(content, dict):
        sink = io.BytesIO()
        pq.write_table(pa.table(content), sink)
        return sink.getvalue()
    return content.encode() if isinstance(content, str) else content


def read(*contents):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("labels").mkdir()
        for at, content in enumerate(contents):
            Path("labels", f"part{at}").write_bytes(as_bytes(content))
        return load_labels(LocalLocation(Path("labels")))


def assert_clean(labels):
    assert (labels.ids.to_pylist(), labels.concepts) == (["007", "7"], ("car", "sky"))
    assert labels.matrix.tolist() == [[1, 0], [-1, 1]]
    assert labels.matrix.dtype == "int8"
    assert all("-1 is read as no" in notice for notice in labels.notices)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n", "\n,,,\n", "\n \n")),
        *(
            CLEAN.replace(",1", f",{yes}").replace(",0", f",{no}")
            for yes, no in [("1.0", "0.0"), ("TRUE", "False"), ("Yes", "no"), ("y", "N"), (1, -1)]
        ),
        "\ufeffMarch labels\n\n" + CLEAN.replace("id,concept,label", "ID,Concept,LABEL"),
        "sep=;\nid;concept;label\n7;sky;1,0\n;;;\n007;sky;0,0\n007;car;1\n",
        ',id,concept,label,note\n0,7, "sky",1,"two\nlines"\n1,007,sky,0,\n2,007,car,1,\n',
        CLEAN + "7,sky,yes\n7,sky,\n",
        CLEAN + CLEAN,
        CLEAN.replace(",1", ",1.000e+00").replace(",0", ",0E+00"),
    ],
)
def test_ways_to_save_one_table(text):
    assert_clean(read(text))


@pytest.mark.parametrize(
    "values",
    [
        [1, 0, 1, None],
        [1.0, 0.0, 1.0, float("nan")],
        [True, False, True, None],
        [1, -1, 1, None],
        pa.array(["y", "n", "y", None]).dictionary_encode(),
    ],
)
def test_parquet_label_types(values):
    concepts = pa.array(["sky", "sky", "car", "car"]).dictionary_encode()
    assert_clean(read({"id": ["7", "007", "007", "7"], "Concept": concepts, "label": values}))


def test_parts_of_a_folder():
    parquet = {"id": [7], "concept": ["sky"], "label": [True]}
    assert_clean(read(parquet, "", "id,concept,label\n", "label,concept,id\n0,sky,007\n1,car,007"))


def test_tags_are_negative_for_the_other_concepts():
    labels = read(",id,concept,by\n0,b,sky,Ann\n1,a,car,Bo\n", "id,concept\na,sky\n")
    assert labels.matrix.tolist() == [[1, 1], [0, 1]]
    assert "negative for the file's other concepts" in labels.notices[0]
    assert "'by'" in labels.notices[1]


def test_ids_stay_text_and_sort_by_bytes():
    labels = read(
        "id,concept\n" + "".join(f"{i},c\n" for i in ["é", "a b", "NA", "7", "1e3", "007"])
    )
    assert labels.ids.to_pylist() == ["007", "1e3", "7", "NA", "a b", "é"]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([CLEAN + "7,sky,0\n"], "opposite labels for id '7' and concept 'sky'"),
        ([CLEAN + "8,sky,-1\n"], "-1 for id '8' and concept 'sky' is ambiguous"),
        ([CLEAN, "id,concept,label\n8,sky,-1\n"], "ambiguous"),
        ([CLEAN + "8,sky,0.5\n"], "id '8' and concept 'sky' is '0.5'"),
        ([CLEAN + "8,Sky,1\n"], "'Sky' and 'sky' differ only in letter case"),
        (["id,concept\na,caf\u00e9\nb,cafe\u0301\n"], "the way a character is encoded"),
        ([CLEAN + "8,,1\n"], "id '8' has no concept"),
        ([CLEAN + ",sky,1\n"], "after id '7' has no id"),
        ([CLEAN, "id,concept\n8,sky\n"], "part0 has a 'label' column and .*part1 has none"),
        (["id,concept,lable\na,sky,\n"], "'lable' looks like one"),
        (["id,concept,seen\na,sky,no\n"], "'seen' looks like one"),
        (["id,concept,kind\na,sky,negative\n"], "'kind' looks like one"),
        (["id,concept\na,sky,0\n"], "does not name"),
        (['id,concept\na,"sky\nb,car\n'], "not closed"),
        (['id,concept\na,"sky'], "not closed"),
        (["id,concpet,label\na,sky,1\n"], "Did you mean 'concpet'"),
        (["id,concept,label\n"], "empty"),
        ([""], "empty"),
        ([(CLEAN + "é,sky,1\n").encode("latin-1")], "UTF-8"),
        ([{"id": [1.0], "concept": ["sky"]}], "'id' column holds double"),
        ([{"id": [1], "concept": ["sky"], "label": [[1]]}], "'label' column holds list"),
        ([b"PAR1 cut short"], "part0: the file is damaged"),
    ],
)
def test_faults_are_named(contents, message):
    with pytest.raises(InputError, match=message):
        read(*contents)


def test_the_row_limit_counts_all_parts(monkeypatch):
    monkeypatch.setattr(module, "MAX_ROWS", 4)
    assert_clean(read(CLEAN))
    with pytest.raises(InputError, match="limit of 4 rows"):
        read(CLEAN, {"id": [7], "concept": ["sky"], "label": [1]})
