import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klnp_spark.errors import InputError
from klnp_spark.labels import LabelTable

PAIRS = st.tuples(st.sampled_from(["007", "7", "é", "Z"]), st.sampled_from(["sky", "car", "été"]))
LABELS = st.dictionaries(PAIRS, st.sampled_from([0, 1, None]))


def table_of(labels):
    rows = [{"id": shot, "concept": concept, "label": v} for (shot, concept), v in labels.items()]
    schema = LabelTable.empty().to_long().schema
    return LabelTable.from_long(pa.Table.from_pylist(rows, schema), "test")


def known(labels):
    return {pair: label for pair, label in labels.items() if label is not None}


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(LABELS, LABELS)
def test_overlay_and_changes_agree_with_dictionaries(old, new):
    merged = table_of(old).overlay(table_of(new))
    assert merged == table_of(dict.fromkeys(old | new) | known(old) | known(new))
    assert merged.count == len(known(old) | known(new))
    assert LabelTable.from_long(merged.to_long(), "test") == table_of(known(old) | known(new))

    different = {pair: label for pair, label in known(new).items() if old.get(pair) != label}
    flips = len(different.keys() & known(old).keys())
    assert table_of(old).changes(table_of(new)) == (table_of(different), flips)


def test_long_form():
    long = table_of({("b", "sky"): 0, ("a", "sky"): 1, ("a", "car"): None}).to_long()
    assert long.to_pydict() == {"id": ["a", "b"], "concept": ["sky", "sky"], "label": [1, 0]}
    assert long.schema.types == [pa.string(), pa.string(), pa.int8()]


def test_select():
    labels = table_of({("a", "sky"): 1, ("b", "car"): 0, ("b", "sea"): 1})
    chosen = labels.select(["sky", "car"])
    assert (chosen.concepts, chosen.matrix.tolist()) == (("car", "sky"), [[-1, 1], [0, -1]])
    with pytest.raises(InputError, match="Did you mean 'sky'"):
        labels.select(["skye"])


def test_too_many_pairs_are_refused_before_allocating():
    names = pa.array(np.arange(50_000)).cast(pa.string())
    table = pa.table({"id": names, "concept": names, "label": np.ones(50_000, np.int8)})
    with pytest.raises(InputError, match="50,000 shots by 50,000 concepts"):
        LabelTable.from_long(table, "test")
