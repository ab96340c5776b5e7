"""Each format, written by another library where there is one, and read as the job reads it."""

import pickle

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.io.arff import loadarff
from sklearn.datasets import dump_svmlight_file

from klnp_spark.errors import InputError
from klnp_spark.formats import feature_files, lines
from klnp_spark.formats.feature_files import parse_lines, read_pieces
from klnp_spark.formats.features import read_features
from klnp_spark.formats.labels import check_not_features, load_labels
from klnp_spark.formats.vectors import SPARK_VECTOR
from klnp_spark.spark.sources import Source
from klnp_spark.store.files import LocalLocation

X = np.array([[0.5, 0, -2.25], [0, 1.5, 0], [3.5, 0.25, 0.75]])
Y = np.array([[1, 0], [0, 0], [1, 1]])
XML = """<labels xmlns="http://mulan.sourceforge.net/labels">
<label name="0"><label name="1"/></label></labels>"""


def features(path, concepts=(), held=None):
    survey, found = Source(LocalLocation(path)).survey(concepts, held), {}
    for shape, files in survey.groups:
        shape = pickle.loads(pickle.dumps(shape))
        for file in files:
            with file.open() as stream:
                if pieces := shape.pieces[file.uri]:
                    needed = shape.columns.needed
                    tables = read_pieces(
                        stream, str(file), shape.kind, shape.layout, pieces, needed, 2
                    )
                else:
                    tables = parse_lines(
                        shape.layout, lines.split_lines(stream.read()), str(file), 2
                    )
                for table in tables:
                    ids, views = read_features(table, shape.columns, str(file))
                    found |= zip(
                        ids.to_pylist(), np.hstack([*views.values()]).tolist(), strict=True
                    )
    return found, survey


def labels(path, **options):
    table = load_labels(LocalLocation(path), **options)
    return table.concepts, dict(zip(table.ids.to_pylist(), table.matrix.tolist(), strict=True))


def numbered(matrix, first=0):
    return {str(first + at): row for at, row in enumerate(matrix.tolist())}


def frame(x, y):
    return pd.DataFrame(x).add_prefix("x").join(pd.DataFrame(y).rename(columns=str))


def arff(path, x, y, sparse=False):
    head = [f"@attribute 'x {at}' numeric" for at in range(x.shape[1])]
    head += [f"@ATTRIBUTE {at} {{0, 1}}" for at in range(y.shape[1])]
    rows = [[*a, *b] for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    if sparse:
        body = ["{" + ", ".join(f"{at} {v}" for at, v in enumerate(r) if v) + "}" for r in rows]
    else:
        body = [",".join(map(str, row)) for row in rows]
    path.write_text("\n".join(["% note", "@relation r", *head, "", "@data", *body, "% end"]))
    path.with_suffix(".xml").write_text(XML)


def npz(path, x, y):
    with path.open("wb") as file:
        np.savez_compressed(file, X=np.asfortranarray(x), Y=y)


def vectors(path, x, y):
    rows = [
        {"type": 0, "size": len(row), "indices": np.flatnonzero(row), "values": row[row != 0]}
        if at % 2
        else {"type": 1, "values": row}
        for at, row in enumerate(x)
    ]
    table = pa.table({"v": pa.array(rows, SPARK_VECTOR), "labels": y.tolist()})
    pq.write_table(table, path, row_group_size=2)


def sheet(path, x, y):
    book = openpyxl.Workbook()
    for row in [["Title"], [], list(frame(x, y)), *frame(x, y).to_numpy().tolist()]:
        book.active.append(row)
    book.save(path)


WRITERS = {
    "arff": arff,
    "sparse.arff": lambda path, x, y: arff(path, x, y, True),
    "txt": lambda path, x, y: dump_svmlight_file(x, y, str(path), multilabel=True),
    "npz": npz,
    "parquet": vectors,
    "xlsx": sheet,
    "jsonl": lambda path, x, y: frame(x, y).to_json(path, orient="records", lines=True),
    "csv": lambda path, x, y: frame(x, y).to_csv(path, index=False, sep=";", decimal=","),
    "index.csv": lambda path, x, y: frame(x, y).to_csv(path),
}


@pytest.mark.parametrize("kind", WRITERS)
@settings(max_examples=8)
@given(data=st.data(), count=st.integers(0, 9))
def test_one_file_gives_back_its_features_and_labels(tmp_path_factory, kind, data, count):
    quarters = data.draw(arrays(int, (count, 2), elements=st.integers(-9, 9))) / 4
    more = np.column_stack([quarters, np.arange(count) + 0.0625])
    x = np.vstack([X, np.arange(9).reshape(3, 3) + 0.3125, more])
    y = np.vstack([Y, Y, data.draw(arrays(int, (count, 2), elements=st.integers(0, 1)))])
    path = tmp_path_factory.mktemp("round") / f"t.{kind}"
    WRITERS[kind](path, x, y)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "CHUNK_BYTES", 4096 if kind == "jsonl" else 200)
        patch.setattr(feature_files, "CHUNK_BYTES", 200)
        assert features(path, ["0", "1"])[0] == numbered(x)
        assert labels(path) == (("0", "1"), numbered(y))


@pytest.mark.parametrize("kind", ["arff", "txt", "npz", "csv", "parquet"])
def test_a_second_table_is_numbered_on_and_labels_find_their_rows(tmp_path, kind):
    train, test = tmp_path / f"a.{kind}", tmp_path / f"b.{kind}"
    x = np.vstack([X, X + 0.3125])
    y = np.vstack([Y, Y])
    WRITERS[kind](train, x, y)
    WRITERS[kind](test, x + 7, y[::-1])
    first = features(train, ["0", "1"])[1]
    with pytest.raises(InputError, match="not those of any table"):
        labels(test, numbering=lambda: first.numbering)
    found, second = features(test, ["0", "1"], first._asdict())
    assert found == numbered(x + 7, 6)
    assert Source(LocalLocation(test)).numbering(first.numbering) == second.numbering
    assert labels(test, numbering=lambda: second.numbering)[1] == numbered(y[::-1], 6)
    assert labels(train, numbering=lambda: second.numbering)[1] == numbered(y)
    assert features(tmp_path, ["0", "1"])[0] == numbered(np.vstack([x, x + 7]))


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f4")])
def test_npy_features_and_labels(tmp_path, x):
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", [2, -1, 0])
    found, survey = features(tmp_path / "x.npy")
    assert found == numbered(X)
    options = {"numbering": lambda: survey.numbering, "minus_one": "unknown"}
    assert labels(tmp_path / "y.npy", **options) == (("0", "2"), {"0": [0, 1], "2": [1, 0]})
    with pytest.raises(InputError, match="class -1 for id '1' is ambiguous"):
        labels(tmp_path / "y.npy")
    np.save(tmp_path / "y.npy", Y[:2])
    with pytest.raises(InputError, match="its 2 rows do not match"):
        labels(tmp_path / "y.npy", **options)


def test_arff_agrees_with_scipy_and_meka_names_labels(tmp_path):
    path = tmp_path / "m.arff"
    path.write_text(
        "@relation 'm: -C 1'\n@attribute sky {0,1}\n@attribute a real\n@attribute b {0,1}\n"
        "@data\n1,1e-3,0\n?,2.5,1\n"
    )
    assert features(path)[0] == {
        str(n): [r[1], float(r[2])] for n, r in enumerate(loadarff(path)[0])
    }
    assert labels(path) == (("sky",), {"0": [1], "1": [-1]})


def test_libsvm_files_share_the_archives_indices(tmp_path):
    (tmp_path / "a").write_text("1 0:1 3:2\n")
    (tmp_path / "b").write_text(" 1:5 2:6\n")
    held = features(tmp_path / "a")[1]._asdict()
    assert features(tmp_path / "b", held=held)[0] == {"1": [0, 5, 6, 0]}


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('{"id": "2020-01-01", "v": [1, 2], "n": "x"}\r\n\r\n', {"2020-01-01": [1, 2]}),
        (
            '\ufeff{"id": 7, "v": {"type": 0, "size": 2, "indices": [1], "values": [3]}}',
            {"7": [0, 3]},
        ),
        ("0.5 1.5\n2.5 3.5\n", {"0": [0.5, 1.5], "1": [2.5, 3.5]}),
        ("0,1\n0.5,1.5\n\n2.5,3\n", {"0": [0.5, 1.5], "1": [2.5, 3]}),
        ("id,videoId,a,label_1,sky\nx,1,0.5,1,?\ny,1,2,0,1\n", {"x": [0.5], "y": [2]}),
        (
            "@relation r\n@attribute id string\n@attribute a real\n@data\n'0,7',2 % c\n",
            {"0,7": [2]},
        ),
    ],
)
def test_features_as_people_save_them(tmp_path, text, found):
    (tmp_path / "f").write_text(text)
    assert features(tmp_path / "f")[0] == found


ARFF = "@relation r\n@attribute a real\n@attribute b real\n@data\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shot_id,a\n5,0.5\n3,1.5\n", "'shot_id' looks like one"),
        ("key,a\n1,0.5\n2,1.5\n3,2\n4,1\n", "'key' looks like one"),
        ("0.5,1\n1.5,0\n", "no header"),
        (ARFF + "1,?\n", "attribute 'b' a missing value"),
        (ARFF + "1,2,3\n", "3 values for 2 attributes"),
        (ARFF + "{2 1}\n", "not a new index below 2"),
        (ARFF.replace(" r\n", " 'r: -C 1-weka.filters.x.attribute.Remove-R1'\n"), "out of date"),
        ("1 1:1 2:2\n1 2:1 1:2\n", "the line '1 2:1 1:2' cannot be read"),
        ("1 1:1 70000:2\n", "limit of 65,536"),
        ('{"id": "a", "v": [1]}\n{"id": "b", "v": ["x"]}\n', '"id": "b".*cannot be read'),
        ('{"id": "a", "v": {"type": 0, "size": 2, "indices": [2], "values": [1]}}', "index 2"),
    ],
)
def test_bad_features_are_named(tmp_path, text, message):
    (tmp_path / "f").write_text(text)
    with pytest.raises(InputError, match=message):
        features(tmp_path / "f")


@pytest.mark.parametrize(
    ("text", "minus_one", "second"),
    [
        ("ID;car;sky;note\n007;P;N;fine\n7;S;P;good\n", None, [-1, 1]),
        ("id,car,sky\n007,1,0\n7,-1,1\n", "unknown", [-1, 1]),
        ("id,car,sky\n007,1,0\n7,-1,1\n", "no", [0, 1]),
        ("id,tags\n007,car\n7,sky; car\n8,\n", None, [1, 1]),
        ("id\tcar\tyear\tsky\n007\t1\t5\t0\n7\t0\t6\t1\n", None, [0, 1]),
        ("id,class\n007,car\n7,sky\n", None, [0, 1]),
        ('{"id": "007", "car": true, "sky": 0}\n{"id": 7, "sky": "yes", "v": [1]}', None, [-1, 1]),
        ("car 0 007 1\nsky 0 007 0\nsky 0 7 2\n", None, [-1, 1]),
    ],
)
def test_forms_of_labels(tmp_path, text, minus_one, second):
    (tmp_path / "l").write_text(text)
    expected = ("car", "sky"), {"007": [1, 0], "7": second}
    assert labels(tmp_path / "l", minus_one=minus_one) == expected


def test_partition_folders_give_their_column(tmp_path):
    table = pa.table({"id": ["a", "b"], "concept": ["a/b", "sky"], "label": [1, 0]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["concept", "label"])
    assert labels(tmp_path) == (("a/b", "sky"), {"a": [1, -1], "b": [-1, 0]})


def test_labels_that_were_taken_in_as_features_are_refused(tmp_path):
    (tmp_path / "f").write_text("id,a,Sky\nx,0.5,1\ny,2.5,0\n")
    with pytest.raises(InputError, match="'sky' are among the archive's feature columns"):
        check_not_features(["sky"], features(tmp_path / "f")[1].views, "f")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("read", "name", "cells", "message"),
    [
        (labels, "sky", [1, "#N/A", "#N/A"], "id 'b' and concept 'sky' is '#N/A'"),
        (labels, "class", ["sky", "#REF!", "car"], "'#REF!' is a formula's error"),
        (features, "x", [0.5, "#DIV/0!", 2], "id 'b' has '#DIV/0!'"),
    ],
)
def test_a_failed_formula_is_not_an_empty_cell(tmp_path, read, name, cells, message):
    pd.DataFrame({"id": list("abc"), name: cells}).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("chunk", [1500, 1777, 2**22])
def test_arrays_that_numpy_wraps_over_lines(tmp_path, monkeypatch, chunk, end):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(feature_files, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(feature_files, "HEAD_BYTES", chunk)
    x = np.random.default_rng(0).normal(size=(40, 50)) * np.logspace(-4, 0, 40)[:, None]
    table = pd.DataFrame({"id": range(40), "u": list(x[:, :20]), "v": list(x[:, 20:])})
    text = table.assign(label=["cat", "dog"] * 20).set_index("id").rename_axis(None).to_csv()[:-1]
    assert text.count("\n") > 300
    (tmp_path / "t.csv").write_bytes(text.replace("\n", end).encode())
    found = features(tmp_path / "t.csv")[0]
    assert list(found) == list(numbered(x))
    assert np.array(list(found.values())) == pytest.approx(x, abs=1e-8)
    assert labels(tmp_path / "t.csv")[1]["39"] == [0, 1]
    table[["u"]].to_csv(tmp_path / "u.csv")
    assert features(tmp_path / "u.csv")[0]["39"] == pytest.approx(x[39, :20], abs=1e-8)
    x[7, 3] = np.nan
    table.to_csv(tmp_path / "nan.csv", index=False)
    with pytest.raises(InputError, match="id '7' has NaN"):
        features(tmp_path / "nan.csv")
