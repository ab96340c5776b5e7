"""Rankings to measure: TREC runs, and `ranking` or `scores` tables in Parquet or CSV."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import trim, unguard
from klnp_spark.formats.columns import (
    as_text,
    find_column,
    first_missing,
    first_true,
    one_chunk,
    read_ids,
    require_column,
)
from klnp_spark.formats.csv_header import HEAD_BYTES, find_header, whole_lines
from klnp_spark.formats.csv_numbers import decimal_mark, to_numbers
from klnp_spark.formats.csv_rows import read_rows
from klnp_spark.formats.label_values import label_codes
from klnp_spark.formats.trec import looks_like_qrels, looks_like_run, read_trec_run

MAX_ROWS = 100_000_000
_NEEDED = ("id", "concept", "score")


def read_run(files: Sequence[tuple[str, BinaryIO]], source: str) -> pa.Table:
    """`id`, `concept`, `score` and `labelled` from `files`, pairs of name and seekable file.

    Scores are rounded to float32, as an archive and pytrec_eval hold them, so the same ones tie.
    """
    parts, rows = [], 0
    for name, file in files:
        try:
            for block in _blocks(name, file):
                if (rows := rows + block.num_rows) > MAX_ROWS:
                    raise InputError(
                        f"{source}: the run is over the limit of {MAX_ROWS:,} rows. "
                        "Split it by concept."
                    )
                if block.num_rows:
                    parts.append(_checked(block, name))
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{name}: the file is damaged or cannot be read ({error}). Copy or save it again."
            ) from error
    if not parts:
        raise InputError(f"{source}: the run is empty. Give one that ranks some shots.")
    return pa.concat_tables(parts)


def _blocks(name: str, file: BinaryIO) -> Iterator[pa.Table]:
    file.seek(0)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    if head.startswith(b"PAR1"):
        parquet = pq.ParquetFile(file)
        columns = _columns(parquet.schema_arrow.names, name)
        for batch in parquet.iter_batches(columns=list(columns.values())):
            yield pa.table({column: batch[spelled] for column, spelled in columns.items()})
    elif looks_like_run(head):
        yield from read_trec_run(file, name)
    elif looks_like_qrels(head):
        raise InputError(f"{name}: these are qrels, not a run. Give them as the truth.")
    elif head:  # Spark leaves empty files for empty partitions
        header = find_header(head if len(head) < HEAD_BYTES else whole_lines(head), name)
        columns = _columns(header.named, name)
        file.seek(header.size)
        table = read_rows(file.read(), header, name, line_breaks=True)
        cells = {column: table[spelled] for column, spelled in columns.items()}
        block = pa.table(cells | {column: unguard(cells[column]) for column in ("id", "concept")})
        scores = trim(block["score"])
        decimal = decimal_mark(scores.chunks, header.separator, name)
        numbers = to_numbers(scores, decimal, lambda row, cause: _refuse(block, row, name, cause))
        yield block.drop_columns("score").append_column("score", numbers)


def _columns(names: Sequence[str], name: str) -> dict[str, str]:
    """The columns to read, and how the table spells each."""
    columns = {column: require_column(names, column, name) for column in _NEEDED}
    flag = find_column(names, "labelled", name) or find_column(names, "labeled", name)
    return columns | ({"labelled": flag} if flag else {})


def _checked(block: pa.Table, name: str) -> pa.Table:
    ids, concepts = read_ids(block["id"], name), as_text(block["concept"], "concept", name)
    if (row := first_missing(concepts)) is not None:
        raise InputError(
            f"{name}: id {ids[row].as_py()!r} has no concept. Name one, or delete the row."
        )
    kind = block["score"].type
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
        raise InputError(f"{name}: the 'score' column holds {kind} values. Save it as numbers.")
    scores = block["score"].cast(pa.float32(), safe=False)
    if (row := first_true(pc.is_null(scores, nan_is_null=True))) is not None:
        raise _refuse(block, row, name, "no number. Give one, or delete the row")
    labelled = np.zeros(len(ids), bool)
    if "labelled" in block.column_names:
        labelled = label_codes(one_chunk(block["labelled"]), block, name) == 1
    columns = [ids, concepts.dictionary_encode(), scores, labelled]
    return pa.table(columns, [*_NEEDED, "labelled"])


def _refuse(block: pa.Table, row: int, name: str, cause: str) -> InputError:
    shot, concept = (block[column][row].as_py() for column in ("id", "concept"))
    return InputError(f"{name}: the score for id {shot!r} and concept {concept!r} is {cause}.")
