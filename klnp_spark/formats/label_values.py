"""The ways that people spell a label."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import excerpt, is_text, plain_name
from klnp_spark.labels import UNKNOWN

# -1 is a no in SVM tools and an unknown in scikit-learn, so it waits for the rest of the file.
MINUS_ONE = -2
_SPELLINGS = {
    **dict.fromkeys(("1", "+1", "true", "yes", "y"), 1),
    **dict.fromkeys(("0", "-0", "false", "no", "n"), 0),
    **dict.fromkeys(("", "null", "nan"), UNKNOWN),
    "-1": MINUS_ONE,
}
# Not read as labels, but a column of them is plainly meant as labels.
_VERDICTS = re.compile(r"[-+tfpx]|pos|neg|positive|negative|present|absent|(ir|not )?relevant")


def label_codes(column: pa.Array, pairs: pa.Table, source: str) -> np.ndarray:
    """1, 0, UNKNOWN or MINUS_ONE for each row. `pairs` has the rows' `id` and `concept`."""
    if pa.types.is_nested(column.type):
        raise InputError(f"{source}: the 'label' column holds {column.type} values. Use 1 or 0.")
    encoded = _encode(column)
    positions = encoded.indices.to_numpy()
    codes = np.empty(len(encoded.dictionary), np.int8)
    for at, value in enumerate(encoded.dictionary):
        code = _SPELLINGS.get(_spelling(value))
        if code is None:
            row = int((positions == at).argmax())
            raise InputError(
                f"{source}: the label for {_pair(pairs, row)} is {excerpt(str(value.as_py()))}. "
                "Use 1 or 0, true or false, yes or no, or leave it empty for unknown."
            )
        codes[at] = code
    return codes[positions]


def settle_minus_one(table: pa.Table, source: str) -> pa.Table:
    """`id`, `concept`, `label` with MINUS_ONE read as no, if the table has no other no."""
    codes = table["label"].to_numpy()
    if not (minus := codes == MINUS_ONE).any():
        return table
    if (zero := codes == 0).any():
        raise InputError(
            f"{source}: the label -1 for {_pair(table, int(minus.argmax()))} is ambiguous, "
            f"because the label for {_pair(table, int(zero.argmax()))} is 0 or no: either could "
            "mean unknown. Write 0 for no, and leave unknown labels empty."
        )
    return table.drop_columns("label").append_column("label", [np.where(minus, np.int8(0), codes)])


def looks_like_labels(column: pa.Array) -> bool:
    """Whether at least half of the filled cells among the first thousand are verdicts."""
    if pa.types.is_nested(column.type):
        return False
    words = [word for word in map(_spelling, column[:1000]) if _SPELLINGS.get(word) != UNKNOWN]
    verdicts = sum(word in _SPELLINGS or bool(_VERDICTS.fullmatch(word)) for word in words)
    return 0 < len(words) <= 2 * verdicts


def _encode(column: pa.Array) -> pa.DictionaryArray:
    """Distinct values, null among them, so that each spelling is looked at once."""
    if is_text(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.string())
    elif pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    elif pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    return pc.dictionary_encode(column, null_encoding="encode")


def _spelling(value: pa.Scalar) -> str:
    word = plain_name(str(value.as_py())).replace("−", "-") if value.is_valid else ""
    return re.sub(r"(?<=\d)([.,]0*)?(e[-+]?0+)?$", "", word)  # 1.0, 1,0 and 1.0e+00 are 1


def _pair(table: pa.Table, row: int) -> str:
    return f"id {table['id'][row].as_py()!r} and concept {table['concept'][row].as_py()!r}"
