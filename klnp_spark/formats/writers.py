"""Streams a table to a Parquet, CSV, TSV or TREC file, which appears whole or not at all."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.formats.cells import guard
from klnp_spark.formats.columns import is_list, is_text
from klnp_spark.formats.trec import qrels_lines, run_lines

_RUN = ("ranking", {"concept", "rank", "id", "score"}, run_lines)
# The one table that each holds, its columns, and what turns its rows into lines.
_TREC = {"run": _RUN, "trec": _RUN, "qrels": ("labels", {"id", "concept", "label"}, qrels_lines)}
TABLE_FORMATS = ("parquet", "csv", "tsv")
FORMATS = (*TABLE_FORMATS, *_TREC)
_TEXT_BATCH_BYTES = 32 << 20  # numbers grow as text, and a string array stops at 2 GiB


def output_format(out: Path, format: str | None = None, formats: Sequence[str] = FORMATS) -> str:
    """One of `formats`: `format` if it is given, or else the file's extension."""
    chosen = (format or out.suffix).lower().removeprefix(".")
    if chosen not in formats:
        cause = f"{chosen!r} is not an output format" if chosen else "the name has no extension"
        raise InputError(
            f"{out}: {cause}.{did_you_mean(chosen, formats)} Use one of {', '.join(formats)}, as "
            f"the extension{' or with --format' if 'qrels' in formats else ''}."
        )
    return chosen


def write_table(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, out: Path, format: str | None = None
) -> int:
    """Writes the batches to `out` and returns the number of rows."""
    chosen = output_format(out, format)
    if chosen in _TREC and not _TREC[chosen][1] <= set(schema.names):
        raise InputError(
            f"{out}: the format {chosen!r} holds only the table {_TREC[chosen][0]!r}. Export "
            "'ranking' as run, 'labels' as qrels, and any table as parquet, csv or tsv."
        )
    rows = 0
    with _replacing(out) as file, _writer(file, schema, chosen) as write:
        for batch in batches:
            write(batch.select(schema.names).cast(schema))
            rows += batch.num_rows
    return rows


def write_bytes(data: bytes, out: Path) -> None:
    with _replacing(out) as file:
        file.write(data)


@contextmanager
def _replacing(out: Path) -> Iterator[BinaryIO]:
    """A temporary file, which becomes `out` unless there is an error."""
    target = Path(os.path.realpath(out))  # write through a link, and leave it a link
    temporary = target.parent / f".klnp-{uuid.uuid4().hex}.tmp"
    try:
        if out.exists() and not out.is_file():
            raise InputError(f"{out}: this is a folder or a device. Give the name of a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
        temporary.replace(target)
    except ConnectionError:
        raise  # from Spark, which makes the rows
    except OSError as error:
        raise InputError(
            f"{out}: the file cannot be written ({error.strerror or error}). "
            "Check the path, its permissions and the free space."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def _writer(
    file: BinaryIO, schema: pa.Schema, format: str
) -> Iterator[Callable[[pa.RecordBatch], object]]:
    if format == "parquet":
        with pq.ParquetWriter(file, schema) as parquet:
            yield parquet.write_batch
    elif format in _TREC:
        yield lambda batch: file.writelines(map(_TREC[format][2], _text_sized(batch)))
    else:
        empty = _as_text(pa.RecordBatch.from_pylist([], schema))
        options = arrow_csv.WriteOptions(delimiter="," if format == "csv" else "\t")
        with arrow_csv.CSVWriter(file, empty.schema, write_options=options) as text:
            yield lambda batch: [text.write_batch(_as_text(part)) for part in _text_sized(batch)]


def _as_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    names = guard(pa.array(batch.schema.names, pa.string())).to_pylist()
    return pa.record_batch(list(map(_as_cells, batch.columns)), names)


def _text_sized(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    step = max(1, batch.num_rows * _TEXT_BATCH_BYTES // max(1, batch.nbytes))
    return (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def _as_cells(column: pa.Array) -> pa.Array:
    if is_text(column.type):
        return guard(column.cast(pa.string()))
    if not is_list(column.type):
        return column
    lengths = pc.list_value_length(column).cast(pa.int32()).fill_null(0)
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    values = column.flatten().cast(pa.string()).fill_null("nan")
    texts = pa.ListArray.from_arrays(offsets, values, mask=column.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(texts, ", "), "]", "")
