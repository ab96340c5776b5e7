"""Labels from a table file of any format and form, or from a folder's parts."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from klnp_spark.errors import InputError
from klnp_spark.formats import any_table
from klnp_spark.formats.any_table import Loaded, check_size, read_table, with_partitions
from klnp_spark.formats.cells import SHEET_ERROR
from klnp_spark.formats.columns import (
    find_column,
    id_column,
    listing,
    one_chunk,
    plain_name,
    read_ids,
    require_column,
)
from klnp_spark.formats.feature_files import look_over
from klnp_spark.formats.files import File, is_table
from klnp_spark.formats.label_forms import Part, read_form
from klnp_spark.formats.label_studio import is_annotations, read_annotations
from klnp_spark.formats.label_times import SOURCE, check_no_contradictions, span_ids
from klnp_spark.formats.label_values import MinusOne, settle_minus_one
from klnp_spark.formats.numbering import (
    KEY_ROWS,
    Numbering,
    check_no_ids,
    first_number,
    row_ids,
    table_key,
)
from klnp_spark.labels import UNKNOWN, LabelTable, look_of


def load_labels(
    location: File,
    minus_one: MinusOne | None = None,
    numbering: Callable[[], Numbering] | None = None,
    footage: bool = False,
) -> LabelTable:
    """The labels in a file or folder.

    `numbering` gives the archive's row numbers, and is called only for a table with no ids.
    Without it, such rows count from 0. For `footage`, a source and a time can stand for an id.
    """
    source, files = str(location), location.files()
    keys = ("id", *SOURCE) if footage else ("id",)
    parts: dict[str, Part] = {}
    notices: list[str] = []
    room, numbered = any_table.MAX_ROWS, 0
    for file in list(filter(is_table, files)) or files:
        name, loaded = str(file), read_table(file, keys, room)
        if not loaded.table.num_rows:
            continue
        table = with_partitions(loaded.table, name.removeprefix(source))
        if is_annotations(table):
            table, conflicts = read_annotations(table, name)
            notices += conflicts
        others = [column for column in table.column_names if column not in loaded.concepts]
        if footage and not find_column(others, "id", name) and (timed := span_ids(table, name)):
            ids, table = timed
        elif id_name := id_column(others, name):
            ids, table = read_ids(one_chunk(table[id_name]), name), table.drop_columns(id_name)
        elif footage:
            raise InputError(
                f"{name}: there is no 'id' or 'source' column among {listing(others)}. Give each "
                "label a shot's id, or a file's name and a time."
            )
        else:
            _check_rows_are_shots(table.select(others), name)
            first = _first(file, loaded, numbering()) if numbering else numbered
            ids, numbered = row_ids(first, len(table)), numbered + len(table)
        parts[name] = read_form(ids, table, loaded.concepts, name)
        check_size(len(parts[name].rows), room, name)
        room -= len(parts[name].rows)
    if not parts:
        raise InputError(f"{source}: the table is empty. Add rows of id, concept and label.")
    if len(forms := {part.tags: name for name, part in parts.items()}) > 1:
        raise InputError(
            f"{source}: {forms[False]} has a 'label' column and {forms[True]} has none. "
            "Give every part the same columns."
        )
    tags = True in forms
    rows = pa.concat_tables(part.rows for part in parts.values())
    rows, assumed = settle_minus_one(rows, minus_one, tags, source)
    labels = LabelTable.from_long(rows, source)
    _check_concepts(labels.concepts, source)
    if footage and not tags:
        check_no_contradictions(labels, source)
    if tags:
        np.maximum(labels.matrix, 0, out=labels.matrix)
        notices.append(
            f"{source} is read as tags: each listed shot is negative for the file's other concepts."
        )
    elif labels.matrix.max() == UNKNOWN:
        notices.append(f"{source}: every label is empty, so all of them are unknown.")
    if unused := list(dict.fromkeys(name for part in parts.values() for name in part.unused)):
        notices.append(f"{source}: these columns are not labels: {listing(unused)}.")
    return replace(labels, notices=(*notices, *assumed))


def check_not_features(concepts: Collection[str], views: Mapping[str, Any], source: str) -> None:
    """Refuses labels that an archive with these views has taken in as features."""
    columns = {plain_name(name) for view in views.values() for name in view.get("columns", ())}
    if leaked := [concept for concept in concepts if plain_name(concept) in columns - set(views)]:
        raise InputError(
            f"{source}: the concepts {listing(leaked)} are among the archive's feature columns, "
            "so the scores would mean nothing. Make a new archive, with --input and --labels in "
            "one command."
        )


def _check_rows_are_shots(table: pa.Table, source: str) -> None:
    if find_column(table.column_names, "concept", source):
        require_column(table.column_names, "id", source)
    check_no_ids(table[:KEY_ROWS], source)


def _first(file: File, loaded: Loaded, numbering: Numbering) -> int:
    key = None if loaded.all_labels else table_key(look_over(file, whole=False).sample)
    return first_number(numbering, key, len(loaded.table), str(file))


def _check_concepts(concepts: Sequence[str], source: str) -> None:
    seen: dict[str, str] = {}
    for concept in concepts:
        if re.fullmatch(SHEET_ERROR, concept):
            raise InputError(f"{source}: the concept {concept!r} is a formula's error. Correct it.")
        if (other := seen.setdefault(look_of(concept), concept)) != concept:
            case = other.casefold() == concept.casefold()
            difference = "letter case" if case else "spaces or the way a character is encoded"
            raise InputError(
                f"{source}: the concepts {other!r} and {concept!r} differ only in {difference}. "
                "Spell them the same way, or rename one."
            )
