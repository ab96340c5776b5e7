import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from klnp_spark.errors import InputError
from klnp_spark.formats.features import feature_columns, read_features


def read(table, widths=None):
    return read_features(table, feature_columns(table.schema, "f.parquet"), "f.parquet", widths)


def test_lists_are_views_and_scalars_beside_them_are_ignored():
    table = pa.table(
        {"ID": ["a"], "x": [[1.0]], "y": [[1, 2]], "n": [3], "labels": [[1]], "words": [["a"]]}
    )
    columns = feature_columns(table.schema, "f")
    assert columns.views == {"x": ("x",), "y": ("y",)}
    assert columns.ignored == ("n", "labels", "words")
    assert columns.needed == ["ID", "x", "y"]
    assert pickle.loads(pickle.dumps(columns)) == columns


def test_scalars_form_one_view_without_labels_or_row_numbers():
    ignored = {"Unnamed: 0": [0], "Class": [1], "note": ["x"], "__index_level_0__": [0]}
    table = pa.table({"id": [7], "b": [2], "a": [Decimal("0.5")], **ignored})
    assert feature_columns(table.schema, "f").ignored == tuple(ignored)
    ids, views = read(table)
    assert ids.to_pylist() == ["7"]
    assert views["features"].tolist() == [[2.0, 0.5]]


@pytest.mark.parametrize(
    ("columns", "concepts", "message"),
    [
        ({"ids": ["a"], "x": [1]}, None, "no 'id' column.*Did you mean 'ids'"),
        ({"id": ["a"], "ID": ["a"], "x": [1]}, None, "more than one 'id'"),
        ({"id": ["a"], "label": [1]}, None, "no features"),
        ({"id": ["a"], "Sky": [1]}, ["sky"], "every numeric column is also a concept"),
    ],
)
def test_unusable_schemas(columns, concepts, message):
    with pytest.raises(InputError, match=message):
        feature_columns(pa.table(columns).schema, "f", concepts or ())


@pytest.mark.parametrize("container", [pa.list_, pa.large_list, lambda kind: pa.list_(kind, 2)])
@pytest.mark.parametrize(
    ("stored", "precision"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), ("i1", "f8"), ("u8", "f8")]
)
def test_sliced_chunked_and_empty_batches(container, stored, precision):
    values = np.arange(8).astype(stored).reshape(4, 2)
    vectors = pa.array(list(values), container(pa.from_numpy_dtype(values.dtype)))
    table = pa.table({"id": list("abcd"), "x": vectors})
    for batch, rows in [
        (table.to_batches()[0].slice(1, 2), [1, 2]),
        (pa.concat_tables([table.slice(3), table.slice(0, 1)]), [3, 0]),
        (table.slice(0, 0), []),
    ]:
        ids, views = read(batch, {"x": 2})
        assert ids.to_pylist() == ["abcd"[row] for row in rows]
        assert views["x"].flags.c_contiguous
        np.testing.assert_array_equal(views["x"], values[rows].astype(precision), strict=True)


def test_float_vectors_are_not_copied():
    values = np.arange(6, dtype=np.float32)
    table = pa.table({"id": ["a", "b"], "x": pa.FixedSizeListArray.from_arrays(values, 3)})
    assert np.shares_memory(read(table)[1]["x"], values)


@pytest.mark.parametrize(
    ("vector", "cause"),
    [
        ([1, np.nan], "NaN at position 1"),
        ([-np.inf, 1], "infinity at position 0"),
        ([1, -2e15], "-2e\\+15 at position 1 of view 'x', over the limit"),
        (None, "no vector"),
        ([1, None], "a missing"),
        ([], "an empty vector"),
        ([1], "a vector of length 1 in view 'x', not 2"),
    ],
)
@pytest.mark.parametrize("row", [0, 2])
def test_a_bad_vector_is_named(vector, cause, row):
    vectors = [vector if at == row else [1.0, 2.0] for at in range(3)]
    with pytest.raises(InputError, match=f"f.parquet: id '{'abc'[row]}' has {cause}"):
        read(pa.table({"id": list("abc"), "x": vectors}))


@pytest.mark.parametrize(
    ("columns", "widths", "message"),
    [
        ({"id": ["a"], "x": [[1, 2]]}, {"x": 3}, "length 2 in view 'x', not 3"),
        ({"id": ["a"], "p": [1], "q": [2]}, {"features": 3}, "length 2.*not 3"),
        ({"id": ["a"], "x": [np.zeros(65_537)]}, None, "limit of 65,536"),
        ({"id": ["a", "b"], "p": [1, 2], "q": [2, None]}, None, "id 'b'.*column 'q'"),
        ({"id": [1.0], "p": [1]}, None, "'id' column holds double"),
        ({"id": ["a", None], "p": [1, 2]}, None, "after id 'a' has no id"),
        ({"id": ["", "b"], "p": [1, 2]}, None, "before id 'b' has no id"),
    ],
)
def test_other_faults(columns, widths, message):
    with pytest.raises(InputError, match=message):
        read(pa.table(columns), widths)
