"""Label and tag tables, from one Parquet or CSV file or from a folder's parts."""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import unguard
from klnp_spark.formats.columns import (
    as_text,
    find_column,
    first_missing,
    is_index,
    listing,
    one_chunk,
    plain_name,
    read_ids,
    require_column,
)
from klnp_spark.formats.csv_header import HEAD_BYTES, find_header, whole_lines
from klnp_spark.formats.csv_rows import read_rows
from klnp_spark.formats.label_values import label_codes, looks_like_labels, settle_minus_one
from klnp_spark.labels import UNKNOWN, LabelTable

MAX_ROWS = 100_000_000
_LABEL_LIKE_NAMES = ("label", "value", "target", "truth", "relevance", "judgement", "score", "y")


@dataclass(frozen=True)
class _Part:
    name: str
    rows: pa.Table  # id, concept, and label as `label_codes` gives it
    tags: bool
    unused: list[str]


def read_labels(files: Sequence[tuple[str, BinaryIO]], source: str) -> LabelTable:
    """The labels in `files`, pairs of name and seekable file, which together are `source`."""
    parts: list[_Part] = []
    room = MAX_ROWS
    for name, file in files:
        table = _read_file(name, file, room, alone=len(files) == 1)
        if table is not None and table.num_rows:
            room -= table.num_rows
            parts.append(_read_part(table, name))
    if not parts:
        raise InputError(f"{source}: the table is empty. Add rows of id, concept and label.")
    if len(forms := {part.tags: part.name for part in parts}) > 1:
        raise InputError(
            f"{source}: {forms[False]} has a 'label' column and {forms[True]} has none. "
            "Give every part the same columns."
        )

    rows = settle_minus_one(pa.concat_tables(part.rows for part in parts), source)
    labels = LabelTable.from_long(rows, source)
    _check_look_alikes(labels.concepts, source)
    notices = []
    if parts[0].tags:
        np.maximum(labels.matrix, 0, out=labels.matrix)
        notices.append(
            f"{source} has no 'label' column, so it is read as tags: each listed shot is "
            "negative for the file's other concepts."
        )
        if unused := list(dict.fromkeys(name for part in parts for name in part.unused)):
            notices.append(f"{source}: these columns are ignored: {listing(unused)}.")
    elif labels.matrix.max() == UNKNOWN:
        notices.append(f"{source}: every label is empty, so all of them are unknown.")
    return replace(labels, notices=tuple(notices))


def _read_file(name: str, file: BinaryIO, room: int, alone: bool) -> pa.Table | None:
    try:
        file.seek(0)
        magic = file.read(4)
        file.seek(0)
        if magic == b"PAR1":
            return _read_parquet(name, file, room)
        # Spark leaves empty files for empty partitions.
        return _read_csv(name, file.read(), room) if magic or alone else None
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{name}: the file is damaged or cannot be read ({error}). Copy or save it again."
        ) from error


def _read_parquet(name: str, file: BinaryIO, room: int) -> pa.Table:
    parquet = pq.ParquetFile(file)
    _check_size(parquet.metadata.num_rows, room, name)
    names = parquet.schema_arrow.names
    wanted = [require_column(names, "id", name), require_column(names, "concept", name)]
    label = find_column(names, "label", name)
    # Without a label column, the others are needed to see whether one holds the labels.
    return parquet.read([*wanted, label] if label else None, use_threads=False)


def _read_csv(name: str, data: bytes, room: int) -> pa.Table:
    header = find_header(data if len(data) <= HEAD_BYTES else whole_lines(data[:HEAD_BYTES]), name)
    require_column(header.named, "concept", name)
    table = read_rows(data[header.size :], header, name, line_breaks=True)
    _check_size(table.num_rows, room, name)
    columns = [
        unguard(cells) if plain_name(column) in ("id", "concept") else cells
        for column, cells in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.table(columns, table.column_names)


def _check_size(rows: int, room: int, name: str) -> None:
    if rows > room:
        raise InputError(
            f"{name}: the table is over the limit of {MAX_ROWS:,} rows. Split it by concept."
        )


def _read_part(table: pa.Table, name: str) -> _Part:
    names = table.column_names
    id_name, concept_name = (require_column(names, column, name) for column in ("id", "concept"))
    ids = read_ids(table[id_name], name)
    concepts = as_text(table[concept_name], "concept", name)
    if (row := first_missing(concepts)) is not None:
        raise InputError(
            f"{name}: id {ids[row].as_py()!r} has no concept. Name one, or delete the row."
        )
    pairs = pa.table({"id": ids, "concept": concepts})
    if label := find_column(names, "label", name):
        codes = label_codes(one_chunk(table[label]), pairs, name)
        return _Part(name, pairs.append_column("label", [codes]), tags=False, unused=[])

    unused = []
    for other, cells in zip(names, table.columns, strict=True):
        if other in (id_name, concept_name) or is_index(other):
            continue
        # Read as tags, every no in such a column would become a yes.
        close = difflib.get_close_matches(plain_name(other), _LABEL_LIKE_NAMES, cutoff=0.75)
        if close or "label" in plain_name(other) or looks_like_labels(cells):
            raise InputError(
                f"{name}: there is no 'label' column, but {other!r} looks like one. Rename it "
                "to 'label', or delete it to have every row read as a tag."
            )
        unused.append(other)
    positive = np.ones(len(ids), np.int8)
    return _Part(name, pairs.append_column("label", [positive]), tags=True, unused=unused)


def _check_look_alikes(concepts: Sequence[str], source: str) -> None:
    seen: dict[str, str] = {}
    for concept in concepts:
        look = unicodedata.normalize("NFKC", concept).casefold().strip()
        if (other := seen.setdefault(look, concept)) != concept:
            case = other.casefold() == concept.casefold()
            difference = "letter case" if case else "spaces or the way a character is encoded"
            raise InputError(
                f"{source}: the concepts {other!r} and {concept!r} differ only in {difference}. "
                "Spell them the same way, or rename one."
            )
