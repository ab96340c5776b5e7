"""Streams a table to a Parquet, CSV, TSV or TREC file, which appears whole or not at all."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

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
FORMATS = ("parquet", "csv", "tsv", *_TREC)
_TEXT_BATCH_BYTES = 32 << 20  # numbers grow as text, and a string array stops at 2 GiB


def output_format(out: Path, format: str | None = None, formats: Sequence[str] = FORMATS) -> str:
    """One of `formats`: `format` if it is given, or else the file's extension."""
    chosen = (format or out.suffix).lower().removeprefix(".")
    if chosen not in formats:
        cause = f"{chosen!r} is not an output format" if chosen else "the name has no extension"
        raise InputError(
            f"{out}: {cause}.{did_you_mean(chosen, formats)} Use one of {', '.join(formats)}, as "
            f"the extension{' or with --format' if FORMATS[0] in formats else ''}."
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
    with _replacing(out) as temporary:
        with _writing(out):
            writer = _writer(temporary, schema, chosen)
        try:
            # The loop is outside `_writing`: an OSError from the producer is no fault of this file.
            for batch in batches:
                with _writing(out):
                    writer.write_batch(batch.select(schema.names).cast(schema))
                rows += batch.num_rows
        except BaseException:
            with suppress(OSError):
                writer.close()
            raise
        with _writing(out):
            writer.close()
    return rows


def write_bytes(data: bytes, out: Path) -> None:
    with _replacing(out) as temporary, _writing(out):
        temporary.write_bytes(data)


@contextmanager
def _replacing(out: Path) -> Iterator[Path]:
    """A temporary name for the file, which becomes `out` unless there is an error."""
    with _writing(out):
        target = Path(os.path.realpath(out))  # write through a link, and leave it a link
        if out.exists() and not out.is_file():
            raise InputError(f"{out}: this is a folder or a device. Give the name of a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".klnp-{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with _writing(out):
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(
            f"{out}: the file cannot be written ({cause}). "
            "Check the path, its permissions and the free space."
        ) from error


def _writer(
    path: Path, schema: pa.Schema, format: str
) -> "pq.ParquetWriter | _LineWriter | _TextWriter":
    if format == "parquet":
        return pq.ParquetWriter(path, schema)
    if format in _TREC:
        return _LineWriter(path, _TREC[format][2])
    return _TextWriter(path, schema, "," if format == "csv" else "\t")


class _LineWriter:
    def __init__(self, path: Path, lines: Callable[[pa.RecordBatch], pa.Buffer]) -> None:
        self._file, self._lines = pa.OSFile(str(path), "wb"), lines

    def write_batch(self, batch: pa.RecordBatch) -> None:
        for part in _text_sized(batch):
            self._file.write(self._lines(part))

    def close(self) -> None:
        self._file.close()


class _TextWriter:
    def __init__(self, path: Path, schema: pa.Schema, separator: str) -> None:
        self._names = guard(pa.array(schema.names, pa.string())).to_pylist()
        cells = self._cells(pa.RecordBatch.from_pylist([], schema))
        options = arrow_csv.WriteOptions(delimiter=separator)
        self._file = pa.OSFile(str(path), "wb")
        self._writer = arrow_csv.CSVWriter(self._file, cells.schema, write_options=options)

    def write_batch(self, batch: pa.RecordBatch) -> None:
        for part in _text_sized(batch):
            self._writer.write_batch(self._cells(part))

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            self._file.close()

    def _cells(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch([_as_cells(column) for column in batch.columns], self._names)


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
