"""What feature and label tables share: finding a column, and reading ids as text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError, did_you_mean

# The row numbers that pandas, R and spreadsheets save beside the data.
_INDEX = re.compile(r"|index|level_\d+|unnamed: ?\d+(\.\d+)?|__index_level_\d+__")


def plain_name(name: str) -> str:
    """A column name without the differences that people do not mean."""
    return name.strip().casefold()


def is_index(name: str) -> bool:
    return _INDEX.fullmatch(plain_name(name)) is not None


def names_ids(name: str) -> bool:
    """Whether a column is named like `id`, `shot_id` or `imageID`."""
    return re.search(r"(?i:(^|[-_ .])ids?)$|[a-z]I[dD]s?$", name.strip()) is not None


def listing(names: Sequence[str], most: int = 8, show: Callable[[str], str] = repr) -> str:
    """Names for a message, cut short when there are many."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(show, names[:most])) + more


def excerpt(text: str, most: int = 60) -> str:
    """A cell or a line for a message, cut short when it is long."""
    return repr(text if len(text) <= most else text[:most] + "…")


def find_column(names: Sequence[str], wanted: str, source: str) -> str | None:
    """The column called `wanted` in any letter case, as the table spells it."""
    plain = plain_name(wanted)
    found = [name for name in names if plain_name(name) == plain]
    if len(found) > 1:
        raise InputError(
            f"{source}: there is more than one {wanted!r} column: {listing(found)}. Keep one."
        )
    return found[0] if found else None


def id_column(names: Sequence[str], source: str) -> str | None:
    """The `id` column, or else a saved index, whose values are the rows' names."""
    return find_column(names, "id", source) or next(filter(is_index, filter(None, names)), None)


def require_column(names: Sequence[str], wanted: str, source: str) -> str:
    found = find_column(names, wanted, source)
    if found is None:
        raise InputError(
            f"{source}: there is no {wanted!r} column among {listing(names)}."
            f"{did_you_mean(wanted, map(plain_name, names))} Add it, or rename a column."
        )
    return found


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def one_chunk(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column as one array, copied only if it is in several pieces."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def first_true(mask: pa.Array) -> int | None:
    position = pc.index(mask, True).as_py()
    return position if position >= 0 else None


def as_text(column: pa.Array, name: str, source: str) -> pa.Array:
    """Names as strings. Floats are refused: `7.0` may once have been `7` or `007`."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    whole = pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)
    if not (is_text(kind) or whole or pa.types.is_null(kind) or len(column) == 0):
        raise InputError(
            f"{source}: the {name!r} column holds {kind} values. Save it as text or as integers."
        )
    return column.cast(pa.string())


def first_missing(text: pa.Array) -> int | None:
    """The position of the first null or empty string."""
    return first_true(pc.equal(text, "").fill_null(True))


def read_ids(column: pa.Array, source: str) -> pa.Array:
    """The ids as strings, none of them null or empty."""
    ids = as_text(column, "id", source)
    if (at := first_missing(ids)) is not None:
        # A batch does not know its place in the file, so a neighbour is what locates the row.
        place = "a row"
        if at > 0:
            place = f"the row after id {ids[at - 1].as_py()!r}"
        elif len(ids) > 1 and ids[1].as_py():
            place = f"the row before id {ids[1].as_py()!r}"
        raise InputError(f"{source}: {place} has no id. Give it one, or delete the row.")
    return ids


def read_concepts(column: pa.Array, ids: pa.Array, source: str) -> pa.Array:
    concepts = as_text(column, "concept", source)
    if (row := first_missing(concepts)) is not None:
        raise InputError(
            f"{source}: id {ids[row].as_py()!r} has no concept. Name one, or delete the row."
        )
    return concepts


def name_pair(table: pa.Table, row: int) -> str:
    return f"id {table['id'][row].as_py()!r} and concept {table['concept'][row].as_py()!r}"


def check_distinct(names: Iterable[str], source: str) -> None:
    for name, times in Counter(names).most_common(1):
        if times > 1:
            raise InputError(
                f"{source}: {times} columns are named {name!r}. Rename or delete some."
            )
