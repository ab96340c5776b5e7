"""The forms of a label table (long, tags and wide), each read as rows of id, concept and code."""

import difflib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import SPACES
from klnp_spark.formats.columns import (
    as_text,
    check_distinct,
    find_column,
    is_index,
    is_list,
    listing,
    names_ids,
    one_chunk,
    plain_name,
    read_concepts,
)
from klnp_spark.formats.features import TAG_COLUMNS, TAG_LISTS
from klnp_spark.formats.label_values import (
    MINUS_ONE,
    holds_labels,
    label_codes,
    looks_like_labels,
)
from klnp_spark.labels import UNKNOWN

_LABEL_LIKE_NAMES = ("label", "value", "target", "truth", "relevance", "judgement", "score", "y")


class Part(NamedTuple):
    rows: pa.Table  # id and concept as dictionaries, and label as `label_codes` gives it
    tags: bool = False  # whether each shot in `rows` is negative for all else
    unused: tuple[str, ...] = ()


def read_form(ids: pa.Array, table: pa.Table, declared: tuple[str, ...], source: str) -> Part:
    """`table` has the columns beside the ids."""
    names = [name for name in table.column_names if not is_index(name)]
    check_distinct(names, source)
    if declared:
        return Part(_wide(ids, {name: table[name] for name in declared}, source))
    if concept := find_column(names, "concept", source):
        return _long(ids, table.select(names), concept, source)
    wide = [n for n in names if _is_concept(n, one_chunk(table[n]))]
    tagged = [n for n in names if plain_name(n) in TAG_COLUMNS and n not in wide]
    # Beside a column of classes, columns of nothing but zeros are features, such as edge pixels.
    rivals = tagged + [n for n in wide if len(pc.unique(table[n])) > 1]
    if tagged and len(rivals) > 1:
        raise InputError(
            f"{source}: {rivals[0]!r} and {rivals[1]!r} could each hold the labels. Delete or "
            "rename the one that does not."
        )
    unused = tuple(sorted(set(names) - set(tagged or wide), key=table.schema.get_field_index))
    if tagged:
        return _tag_column(ids, one_chunk(table[tagged[0]]), tagged[0], source)._replace(
            unused=unused
        )
    # A lone `label` beside some text is a long table whose concepts go by another name.
    if not wide or (find_column(wide, "label", source) and _has_words(table.select(unused))):
        close = difflib.get_close_matches("concept", map(plain_name, names), 1)
        raise InputError(
            f"{source}: there is no 'concept' column among {listing(names)}."
            + (f" Did you mean {close[0]!r}?" if close else "")
            + " Give id, concept and label, or a column of yes and no for each concept."
        )
    return Part(_wide(ids, {name: table[name] for name in wide}, source), False, unused)


def _is_concept(name: str, cells: pa.Array) -> bool:
    # Under a name such as `class`, 0, 1 and 2 are three concepts, and not one with a wrong cell.
    return not names_ids(name) and holds_labels(cells, strict=plain_name(name) in TAG_COLUMNS)


def _rows(ids: pa.Array, concepts: pa.Array, codes: np.ndarray) -> pa.Table:
    encoded = [
        c if pa.types.is_dictionary(c.type) else c.dictionary_encode() for c in (ids, concepts)
    ]
    return pa.table([*encoded, pa.array(codes, pa.int8())], ["id", "concept", "label"])


def _wide(ids: pa.Array, columns: dict[str, pa.Array], source: str) -> pa.Table:
    names = pa.array(list(columns), pa.string())
    shot = np.tile(np.arange(len(ids), dtype=np.int32), len(names))
    concept = np.repeat(np.arange(len(names), dtype=np.int32), len(ids))
    pairs = pa.table(
        {
            "id": pa.DictionaryArray.from_arrays(shot, ids),
            "concept": pa.DictionaryArray.from_arrays(concept, names),
        }
    )
    codes = [
        label_codes(one_chunk(cells), pairs.slice(at * len(ids)), source)
        for at, cells in enumerate(columns.values())
    ]
    return pairs.append_column("label", [np.concatenate(codes)])


def _long(ids: pa.Array, table: pa.Table, concept: str, source: str) -> Part:
    label = find_column(table.column_names, "label", source)
    if is_list(table[concept].type) and not label:
        return _tag_column(ids, one_chunk(table[concept]), concept, source)
    concepts = read_concepts(one_chunk(table[concept]), ids, source)
    if label:
        pairs = pa.table({"id": ids, "concept": concepts})
        return Part(_rows(ids, concepts, label_codes(one_chunk(table[label]), pairs, source)))
    unused = tuple(name for name in table.column_names if name != concept)
    for other in unused:
        # Read as tags, every no in such a column would become a yes.
        close = difflib.get_close_matches(plain_name(other), _LABEL_LIKE_NAMES, cutoff=0.75)
        if close or "label" in plain_name(other) or looks_like_labels(table[other]):
            raise InputError(
                f"{source}: there is no 'label' column, but {other!r} looks like one. Rename it "
                "to 'label', or delete it to have every row read as a tag."
            )
    return Part(_rows(ids, concepts, np.ones(len(ids), np.int8)), True, unused)


def _tag_column(ids: pa.Array, cells: pa.Array, name: str, source: str) -> Part:
    """A class or a list of concepts for each shot. An empty cell is unknown, and [] is none."""
    if pa.types.is_nested(cells.type) and not is_list(cells.type):
        raise InputError(f"{source}: the {name!r} column holds {cells.type} values. Use lists.")
    lists = cells if is_list(cells.type) else _split(_names(cells, name, source), name)
    if (matrix := _indicators(lists)) is not None:
        places = np.arange(len(matrix)).reshape(len(lists), -1).T
        columns = {str(at): matrix.take(column) for at, column in enumerate(places)}
        return Part(_wide(ids, columns, source))
    concepts = pc.utf8_trim(_names(lists.flatten(), name, source), SPACES + "'\"")
    named = pc.not_equal(concepts, "").fill_null(False)
    shots, concepts = pc.list_parent_indices(lists).filter(named), concepts.filter(named)
    minus = pc.equal(concepts, "-1").to_numpy(zero_copy_only=False)
    if minus.all():
        raise InputError(f"{source}: the {name!r} column names no concept. Fill it in.")
    # A shot with no tags, or of class -1, stays in the table through a row for any concept.
    bare = np.flatnonzero(pc.equal(pc.list_value_length(lists), 0).fill_null(False))
    anything = concepts[int(minus.argmin())]
    concepts = pa.concat_arrays(
        [pc.if_else(minus, anything, concepts), pa.repeat(anything, len(bare))]
    )
    codes = np.concatenate([np.where(minus, MINUS_ONE, 1), np.full(len(bare), UNKNOWN)])
    return Part(_rows(ids.take(np.concatenate([shots, bare])), concepts, codes), True)


def _names(cells: pa.Array, name: str, source: str) -> pa.Array:
    if pa.types.is_floating(cells.type):  # classes become floats when pandas meets a missing one
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        if pc.all(pc.equal(pc.floor(cells), cells), min_count=0).as_py():
            cells = cells.cast(pa.int64())
    text = as_text(cells, name, source)
    if scores := text.filter(pc.match_substring_regex(text, r"^-?0[.]\d*[1-9]\d*$")):
        raise InputError(
            f"{source}: the {name!r} column holds {scores[0].as_py()!r}, which is neither yes, "
            "no nor a class. Use 1 or 0, or the names of concepts."
        )
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")


def _split(text: pa.Array, name: str) -> pa.Array:
    text = pc.if_else(pc.is_in(text, pa.array(["", "?", "NA", "nan", "NaN"])), None, text)
    if plain_name(name) not in TAG_LISTS:
        return pa.ListArray.from_arrays(np.arange(len(text) + 1), text)
    inner = pc.utf8_trim(text, "[]" + SPACES)
    lists = pc.split_pattern_regex(inner, r"\s*[,;|]\s*")
    return pc.if_else(pc.equal(inner, ""), pa.scalar([], lists.type), lists)


def _indicators(lists: pa.Array) -> pa.Array | None:
    """The values in order, if the lists are rows of a matrix of labels and not tags."""
    lengths = pc.unique(pc.list_value_length(lists)).to_pylist()
    if len(lengths) > 1 or (lengths[0] or 0) < 2 or not holds_labels(values := lists.flatten()):
        return None
    # Tags do not repeat within a row, so [0, 1], [1, 2] are tags.
    repeats = any(len(set(row)) < len(row) for row in lists[:1000].to_pylist())
    return values if repeats or len(pc.unique(values)) == 2 else None


def _has_words(table: pa.Table) -> bool:
    """Whether any column starts with something other than a number."""
    firsts = (str(column[0]).lstrip("-+[.") for column in table.columns)
    return any(first and not first[0].isdigit() for first in firsts)
