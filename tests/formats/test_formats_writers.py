import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klnp_spark.errors import InputError
from klnp_spark.formats.feature_csv import csv_layout
from klnp_spark.formats.features import feature_columns, read_features
from klnp_spark.formats.labels import load_labels
from klnp_spark.formats.writers import write_table
from klnp_spark.labels import LabelTable
from klnp_spark.store.files import LocalLocation

TABLE = pa.table({"id": ["007", "é"], "x": [[0.5, -2.0], [1e-7, 3.0]]})
AWKWARD = "'\"=+-@,;| \t\u00a0é01.e\\"
NAMES = st.text(AWKWARD + "\r\n", min_size=1, max_size=4)
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def write(table, out, format=None):
    return write_table(table.to_batches(2), table.schema, out, format)


def test_parquet_opens_in_pandas(tmp_path):
    out = tmp_path / "new" / "folder" / "t.PARQUET"
    assert write(TABLE, out) == 2
    frame = pd.read_parquet(out)
    assert (list(frame["id"]), list(frame["x"][0])) == (["007", "é"], [0.5, -2.0])
    assert list(out.parent.iterdir()) == [out]


def test_format_beats_the_extension_and_no_rows_leave_a_header(tmp_path):
    assert write_table([], TABLE.schema, tmp_path / "t.csv", "TSV") == 0
    assert (tmp_path / "t.csv").read_text() == '"id"\t"x"\n'


def test_formulas_are_guarded_and_numbers_are_not(tmp_path):
    texts = ["=1+1", "@a", "-a", "+a", "\ta", "'=a", "-1.5", "<b>=1+1", "it's"]
    write(pa.table({"=name": texts}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open() as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=name", *(f"'{text}" for text in texts[:6]), *texts[6:]]


def failing(error):
    yield from TABLE.to_batches()
    raise error


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("error", [ValueError, ConnectionError, KeyboardInterrupt])
def test_a_failing_producer_leaves_the_old_file(tmp_path, name, error):
    out = tmp_path / name
    out.write_text("old")
    with pytest.raises(error):
        write_table(failing(error), TABLE.schema, out)
    assert (out.read_text(), list(tmp_path.iterdir())) == ("old", [out])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.xlsx", "parquet, csv, tsv"),
        ("t", "no extension"),
        ("file/t.csv", "t.csv: the file cannot be written"),
        ("folder.csv", "a folder"),
    ],
)
def test_a_bad_destination_is_refused_before_any_work(tmp_path, name, message):
    (tmp_path / "file").touch()
    (tmp_path / "folder.csv").mkdir()
    batches = iter(TABLE.to_batches())
    with pytest.raises(InputError, match=message):
        write_table(batches, TABLE.schema, tmp_path / name)
    assert len(list(batches)) == 1


@seeded
@given(
    labels=st.dictionaries(NAMES, st.integers(0, 1), min_size=1),
    concept=NAMES,  # only one, because look-alike concepts are refused
    format=st.sampled_from(["csv", "tsv", "parquet"]),
)
def test_labels_round_trip(tmp_path_factory, labels, concept, format):
    ids, concepts = list(labels), [concept] * len(labels)
    table = pa.table({"id": ids, "concept": concepts, "label": list(labels.values())})
    out = tmp_path_factory.getbasetemp() / "labels"
    write(table, out, format)
    assert load_labels(LocalLocation(out)) == LabelTable.from_long(table, "labels")


@seeded
@given(
    data=st.data(),
    width=st.integers(1, 3),
    bits=st.sampled_from([32, 64]),
    format=st.sampled_from(["csv", "tsv"]),
)
def test_features_round_trip(tmp_path_factory, data, width, bits, format):
    vector = st.lists(st.floats(-(2.0**49), 2.0**49, width=bits), min_size=width, max_size=width)
    rows = data.draw(st.dictionaries(st.text(AWKWARD, min_size=1, max_size=4), vector, min_size=1))
    matrix = np.array(list(rows.values()), f"float{bits}")
    vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), width)
    out = tmp_path_factory.getbasetemp() / "features"
    write(pa.table({"id": list(rows), "-x": vectors}), out, format)

    _, layout = csv_layout(out.read_bytes(), "f", True)
    table = layout.parse(pa.array(out.read_bytes().splitlines()), "f")
    ids, views = read_features(table, feature_columns(layout.schema, "f"), "f")
    assert ids.to_pylist() == list(rows)
    np.testing.assert_array_equal(views["-x"].astype(matrix.dtype), matrix)
