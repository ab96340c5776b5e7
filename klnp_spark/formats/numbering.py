"""Ids for tables that have none: row numbers from 0, which run on from one table to the next.

An archive remembers where each such table's numbers start, under a key made from its first
features. So a training file and a test file do not collide, and either one's labels find their
own rows again, even in a copy with another name or with other labels.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import NUMBER
from klnp_spark.formats.columns import names_ids, one_chunk
from klnp_spark.formats.features import is_number, is_vector, may_be_feature
from klnp_spark.formats.label_values import are_label_words
from klnp_spark.formats.vectors import is_spark_vector

Numbering = Mapping[str, Sequence[int]]  # by key, a table's first number and its count of rows

KEY_ROWS = 64


def row_ids(first: int, count: int) -> pa.Array:
    return pa.array(np.arange(first, first + count)).cast(pa.string())


def table_key(sample: pa.Table) -> str | None:
    """A digest of the first rows' features, or None if there are none."""
    columns = [
        one_chunk(column)
        for field, column in zip(sample.schema, sample[:KEY_ROWS].columns, strict=True)
        if may_be_feature(field.name) and (is_vector(field.type) or is_number(field.type))
    ]
    vectors = [column for column in columns if is_vector(column.type)]
    content, used = hashlib.sha256(), False
    for column in vectors or columns:
        if is_spark_vector(column.type):
            column = column.field("values")
        rows = pc.list_parent_indices(column).to_numpy() if vectors else np.arange(len(column))
        numbers = (column.flatten() if vectors else column).to_numpy(zero_copy_only=False)
        with np.errstate(over="ignore"):
            values = np.nan_to_num(numbers.astype(np.float32))
        # Zeros may be padding, and a column of 1, 0 and -1 may be labels.
        kept = values != 0 if vectors else ~np.isin(values, (-1, 0, 1))
        content.update(rows[kept].astype(np.int64).tobytes() + values[kept].tobytes())
        used = used or bool(vectors) or bool(kept.any())
    return content.hexdigest()[:16] if used else None


def with_table(numbering: Numbering, key: str, count: int) -> Numbering:
    """A table that is known keeps its numbers, and any other gets the next ones."""
    first, known = numbering.get(key, (max(map(sum, numbering.values()), default=0), 0))
    return {**numbering, key: [first, max(count, known)]}


def first_number(numbering: Numbering, key: str | None, count: int, source: str) -> int:
    """Where the shots start that a label table with no ids is about."""
    if not numbering:
        raise InputError(
            f"{source}: there is no 'id' column, and the archive's shots are not numbered by "
            "row. Add the column, or give this file as --input too."
        )
    if key is not None:
        if key not in numbering:
            raise InputError(
                f"{source}: there is no 'id' column, and its features are not those of any table "
                "in the archive. Add its shots with --input, or give it an 'id' column."
            )
        return numbering[key][0]
    starts = [first for first, rows in numbering.values() if rows == count]
    if count == sum(rows for _, rows in numbering.values()):
        return 0
    if len(starts) != 1:
        sizes = ", ".join(f"{rows:,}" for _, rows in list(numbering.values())[:8])
        raise InputError(
            f"{source}: there is no 'id' column, and its {count:,} rows do not match just one of "
            f"the archive's tables, which have {sizes}. Give it an 'id' column of row numbers."
        )
    return starts[0]


def check_no_ids(sample: pa.Table, source: str) -> None:
    """Refuses to number rows that seem to have ids under another name."""
    for at, name in enumerate(sample.column_names):
        column = one_chunk(sample.column(at))
        if pa.types.is_nested(column.type) or not (
            names_ids(name) or (at == 0 and may_be_feature(name))
        ):
            continue
        cells = column.to_pylist()
        if len(set(cells)) < len(cells) or None in cells:
            continue
        if names_ids(name) or (len(cells) > 1 and _are_names(cells)):
            raise InputError(
                f"{source}: there is no 'id' column, but {name!r} looks like one. Rename it to "
                "'id', or delete it to have the rows numbered."
            )


def _are_names(cells: list) -> bool:
    """Whether distinct cells are words, or whole numbers that are in order or many."""
    texts = [str(cell).replace(",", ".") for cell in cells]
    if not any(re.match(rf"[\[(]?\s*{NUMBER}(?:$|[.\s])", text) for text in texts):
        return not are_label_words(pa.array(texts))
    if not all(re.fullmatch(r"\d+(\.0)?", text) for text in texts):
        return False
    numbers = list(map(float, texts))
    return len(cells) >= KEY_ROWS or (len(cells) > 3 and numbers == sorted(numbers))
