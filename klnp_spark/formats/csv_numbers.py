"""Numbers and vectors in CSV cells: recognising them, and converting them."""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import SHEET_ERROR, SPACES, trim
from klnp_spark.formats.columns import excerpt, first_true

VECTOR = pa.list_(pa.float64())

# Recognition is looser than conversion on purpose: a column of `12%` or `1,234.5` is meant as
# numbers, so it must end in an error and not be dropped as text.
_LOOSE = r"[-+−]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+−]?\d+)?|nan|inf|infinity)"
_GROUPED = r"[-+−]?[1-9]\d{0,2}(?:[.,'’ \x{a0}\x{202f}]\d{3})+(?:[.,]\d+)?"
_LIKE_NUMBER = rf"(?i)^['(]?[-+]?[$€£]?\s?(?:{_LOOSE}|{_GROUPED})[\s\x{{a0}}]?[-%$€£)]?$"
_LIKE_VECTOR = (
    rf"(?i)^(?:\w*[\[({{]+\s*(?:{_LOOSE}(?:[\s,;\])}}]|$)|np\.)|\[\s*\]$"
    rf"|{_LOOSE}(?:[\s,;|]+{_LOOSE})+$)"
)
_LIKE_MISSING = rf"(?i)^(?:|-|\?|na|n/a|null|none|{SHEET_ERROR})$"

Refusal = Callable[[int, str], InputError]  # from a row and a cause, the error to raise


def column_type(cells: pa.Array, if_all_missing: pa.DataType) -> pa.DataType:
    """What most of the trimmed cells hold: float64, VECTOR or string."""
    cells = cells.filter(pc.invert(pc.match_substring_regex(cells, _LIKE_MISSING)))
    if len(cells) == 0:
        return if_all_missing
    others = cells.filter(pc.invert(pc.match_substring_regex(cells, _LIKE_NUMBER)))
    numbers, vectors = len(cells) - len(others), _count(others, _LIKE_VECTOR)
    if 2 * (numbers + vectors) < len(cells):
        return pa.string()
    return VECTOR if vectors >= numbers else pa.float64()


def decimal_mark(columns: Iterable[pa.Array], separator: str, source: str) -> str:
    """The mark, '.' or ',', that most of these columns' trimmed cells use."""
    cells = pa.chunked_array(columns, pa.string())
    if separator == ",":
        return "."
    marked = {mark: cells.filter(pc.match_substring(cells, mark)) for mark in ".,"}
    mark = "," if len(marked[","]) > len(marked["."]) else "."
    # Semicolons come from the countries where a point groups thousands.
    may_group = mark == "," or separator == ";"
    thousands = rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"
    if may_group and 0 < len(marked[mark]) == _count(marked[mark], thousands):
        raise InputError(
            f"{source}: the {mark!r} in {marked[mark][0].as_py()!r} is ambiguous: it could mark "
            "decimals or group thousands. Save the table with commas between cells, decimal "
            "points and no thousands separators."
        )
    return mark


def to_numbers(cells: pa.Array, decimal: str, refuse: Refusal) -> pa.Array:
    """float64, with null for an empty cell."""
    cells = trim(cells)
    text = _null_if_empty(cells)
    try:
        if decimal == ".":
            return text.cast(pa.float64())
    except pa.ArrowInvalid:
        pass
    text = pc.replace_substring(text, "−", "-")
    if decimal == ",":
        # Swapped, not just replaced: a point among decimal commas may group thousands.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        at = _first_unreadable(text)
        mark = "comma" if decimal == "," else "point"
        raise refuse(
            at,
            f"{excerpt(cells[at].as_py())}, which is not a plain number. Write it with a decimal "
            f"{mark}, and with no thousands separator or unit",
        ) from None


def to_vectors(cells: pa.Array, refuse: Refusal) -> pa.Array:
    """`[0.1, 0.2]`, `(0.1, 0.2)` or `0.1 0.2` as a list, with null for an empty cell."""
    cells = _null_if_empty(trim(cells))
    for opening, closing in ("[]", "()", "{}"):
        unpaired = pc.xor(pc.starts_with(cells, opening), pc.ends_with(cells, closing))
        if (row := first_true(unpaired)) is not None:
            raise refuse(
                row, f"{excerpt(cells[row].as_py())}, with unpaired brackets. Write [0.1, 0.2]"
            )
    inner = pc.utf8_trim(cells, "[](){}" + SPACES)
    # `[0,5, 1,5]` would otherwise pass for four whole numbers.
    spaced = pc.match_substring(inner, ", ")
    mixed = pc.and_(spaced, pc.match_substring_regex(inner, r"^[^.]*\d,\d[^.]*$"))
    if (row := first_true(mixed)) is not None:
        raise refuse(
            row, f"{excerpt(cells[row].as_py())}, whose commas are ambiguous. Write [0.1, 0.2]"
        )
    parts = pc.split_pattern(inner, ",")
    if not pc.all(commas := pc.match_substring(inner, ",")).as_py():
        parts = pc.if_else(commas, parts, pc.ascii_split_whitespace(inner))
    parts = pc.if_else(pc.equal(inner, ""), pa.scalar([], parts.type), parts)

    def refuse_value(at: int, cause: str) -> InputError:
        if cause.startswith("'...'"):
            cause = "'...', where NumPy left numbers out. Save the table as Parquet, or as lists"
        return refuse(pc.list_parent_indices(parts)[at].as_py(), cause)

    values = to_numbers(parts.flatten(), ".", refuse_value)
    return pa.ListArray.from_arrays(parts.offsets, values, mask=parts.is_null())


def _count(cells: pa.Array, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(cells, pattern), min_count=0).as_py()


def _null_if_empty(cells: pa.Array) -> pa.Array:
    empty = pc.equal(cells, "")
    return pc.if_else(empty, None, cells) if pc.any(empty).as_py() else cells


def _first_unreadable(text: pa.Array) -> int:
    """Bisects, because a failed cast does not say where it failed."""
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            text[low:middle].cast(pa.float64())
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low
