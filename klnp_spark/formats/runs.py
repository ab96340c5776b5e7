"""Rankings to measure: TREC runs, and tables such as `ranking` and `scores`."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats import any_table
from klnp_spark.formats.any_table import check_size, read_stream, with_partitions
from klnp_spark.formats.columns import (
    find_column,
    first_true,
    is_text,
    name_pair,
    one_chunk,
    read_concepts,
    read_ids,
    require_column,
)
from klnp_spark.formats.csv_numbers import decimal_mark, to_numbers
from klnp_spark.formats.features import is_number
from klnp_spark.formats.files import read_start, reading
from klnp_spark.formats.label_values import label_codes
from klnp_spark.formats.trec import SNIFF_BYTES, looks_like_qrels, looks_like_run, read_trec_run

_NEEDED = ("id", "concept", "score")


def read_run(files: Iterable[tuple[str, BinaryIO]], source: str) -> pa.Table:
    """`id`, `concept`, `score` and `labelled` from `files`, pairs of name and seekable file.

    Scores are rounded to float32, as an archive and pytrec_eval hold them, so the same ones tie.
    """
    parts, room = [], any_table.MAX_ROWS
    for name, stream in files:
        with reading(name):
            for block in _blocks(stream, name, source, room):
                check_size(len(block), room, source)
                room -= len(block)
                parts += [_checked(block, name)] if len(block) else []
    if not parts:
        raise InputError(f"{source}: the run is empty. Give one that ranks some shots.")
    return pa.concat_tables(parts)


def _blocks(stream: BinaryIO, name: str, source: str, room: int) -> Iterator[pa.Table]:
    if looks_like_run(head := read_start(stream, SNIFF_BYTES)):
        yield from read_trec_run(stream, name)
    elif looks_like_qrels(head):
        raise InputError(f"{name}: these are qrels, not a run. Give them as the truth.")
    elif len((loaded := read_stream(stream, name, room=room)).table):
        table = with_partitions(loaded.table, name.removeprefix(source))
        names = table.column_names
        spelt = {column: require_column(names, column, name) for column in _NEEDED}
        if flag := find_column(names, "labelled", name) or find_column(names, "labeled", name):
            spelt["labelled"] = flag
        block = table.select(list(spelt.values())).rename_columns(list(spelt))
        if is_text(block["score"].type):
            text = block["score"].cast(pa.string())
            decimal = decimal_mark(text.chunks, loaded.separator, name)
            scores = to_numbers(text, decimal, lambda row, cause: _refuse(block, row, name, cause))
            block = block.set_column(2, "score", scores)
        yield block


def _checked(block: pa.Table, name: str) -> pa.Table:
    ids = read_ids(block["id"], name)
    concepts = read_concepts(block["concept"], ids, name)
    if not is_number(kind := block["score"].type):
        raise InputError(f"{name}: the 'score' column holds {kind} values. Save it as numbers.")
    scores = block["score"].cast(pa.float32(), safe=False)
    if (row := first_true(pc.is_null(scores, nan_is_null=True))) is not None:
        raise _refuse(block, row, name, "no number. Give one, or delete the row")
    labelled = np.zeros(len(ids), bool)
    if "labelled" in block.column_names:
        labelled = label_codes(one_chunk(block["labelled"]), block, name) == 1
    return pa.table([ids, concepts.dictionary_encode(), scores, labelled], [*_NEEDED, "labelled"])


def _refuse(block: pa.Table, row: int, name: str, cause: str) -> InputError:
    return InputError(f"{name}: the score for {name_pair(block, row)} is {cause}.")
