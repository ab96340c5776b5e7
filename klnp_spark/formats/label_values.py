"""The ways that people spell a label."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import NUMBER, SHEET_ERROR
from klnp_spark.formats.columns import excerpt, is_text, name_pair, plain_name
from klnp_spark.labels import UNKNOWN

MinusOne = Literal["no", "unknown"]

# -1 is a no in SVM tools and an unknown in scikit-learn, so it waits for the rest of the file.
MINUS_ONE = -2
_SPELLINGS = {
    **dict.fromkeys(("1", "+1", "true", "yes", "y", "t", "p", "pos", "positive"), 1),
    **dict.fromkeys(("0", "-0", "false", "no", "n", "f", "neg", "negative"), 0),
    **dict.fromkeys(("", "null", "nan", "na", "n/a", "?", "s", "skip", "unknown"), UNKNOWN),
    "-1": MINUS_ONE,
}
# Not read as labels, but a column of them is plainly meant as labels.
_VERDICTS = re.compile(r"[-+x✓✔]|present|absent|(ir|not )?relevant")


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
                f"{source}: the label for {name_pair(pairs, row)} is {excerpt(str(value))}. "
                "Use 1 or 0, true or false, yes or no, or leave it empty for unknown."
            )
        codes[at] = code
    return codes[positions]


def settle_minus_one(
    table: pa.Table, minus_one: MinusOne | None, tags: bool, source: str
) -> tuple[pa.Table, list[str]]:
    """`id`, `concept`, `label` with no MINUS_ONE left, and a notice if its meaning is assumed."""
    codes = table["label"].to_numpy()
    if not (minus := codes == MINUS_ONE).any():
        return table, []
    choose = "Choose with --minus-one no or --minus-one unknown."
    if minus_one is None and tags:
        raise InputError(
            f"{source}: the class -1 for id {table['id'][int(minus.argmax())].as_py()!r} is "
            f"ambiguous: it could mean none of the classes, or unknown. {choose}"
        )
    if minus_one is None and (zero := codes == 0).any():
        raise InputError(
            f"{source}: the label -1 for {name_pair(table, int(minus.argmax()))} is ambiguous, "
            f"because the label for {name_pair(table, int(zero.argmax()))} is 0 or no: -1 could "
            f"mean no or unknown. {choose}"
        )
    meant = np.int8(UNKNOWN if minus_one == "unknown" or tags else 0)
    table = table.drop_columns("label").append_column("label", [np.where(minus, meant, codes)])
    if tags and minus_one == "unknown":
        table = table.filter(~minus)
    notice = f"{source}: -1 is read as no. If it means unknown, give --minus-one unknown."
    return table, [] if minus_one else [notice]


def holds_labels(column: pa.Array, strict: bool = False) -> bool:
    """Whether a column is meant as one concept's labels, unless `strict` with some wrong."""
    if pa.types.is_nested(column.type) or len(pc.unique(column[:1000])) > 32:
        return False
    encoded = _encode(column)
    if len(encoded.dictionary) > 1000:
        return False
    counts = np.bincount(encoded.indices.to_numpy(), minlength=len(encoded.dictionary))
    words = list(map(_spelling, encoded.dictionary))
    filled = np.array(list(map(_is_filled, words)), bool)
    verdict = np.array([_is_verdict(word) for word in words], bool) & filled
    if strict:
        return bool(verdict.any() and (verdict == filled).all())
    numbers = [
        w for w in words if w not in _SPELLINGS and re.fullmatch(NUMBER, w.replace(",", "."))
    ]
    # Counts and pixels are often mostly 0 or 1, but they take other values too.
    return len(numbers) <= 2 and 0 < counts[filled].sum() <= 2 * counts[verdict].sum()


def are_label_words(cells: pa.Array) -> bool:
    """Whether text cells all spell labels, and not all as numbers: 1, 0 and ? are no feature."""
    distinct = pc.unique(cells)
    if not all(_spelling(cell) in _SPELLINGS for cell in distinct):
        return False
    return not all(re.fullmatch(f"|nan|{NUMBER}", _spelling(cell)) for cell in distinct)


def _is_filled(word: str) -> bool:
    """However many of its formulas have failed, a column of labels is known by the rest."""
    return _SPELLINGS.get(word) != UNKNOWN and not re.fullmatch(SHEET_ERROR, word)


def _is_verdict(word: str) -> bool:
    return word in _SPELLINGS or bool(_VERDICTS.fullmatch(word))


def looks_like_labels(column: pa.Array) -> bool:
    """Whether at least half of the filled cells among the first thousand are verdicts."""
    if pa.types.is_nested(column.type):
        return False
    words = [word for word in map(_spelling, column[:1000]) if _is_filled(word)]
    verdicts = sum(map(_is_verdict, words))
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
