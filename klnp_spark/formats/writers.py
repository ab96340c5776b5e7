"""Streams a table to a Parquet, CSV or TSV file, which appears whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.formats.cells import guard
from klnp_spark.formats.columns import is_list, is_text

FORMATS = ("parquet", "csv", "tsv")
_TEXT_BATCH_BYTES = 32 << 20  # numbers grow as text, and a string array stops at 2 GiB


def output_format(out: Path, format: str | None = None) -> str:
    """One of FORMATS: `format` if it is given, or else the file's extension."""
    chosen = (format or out.suffix).lower().removeprefix(".")
    if chosen not in FORMATS:
        cause = f"{chosen!r} is not an output format" if chosen else "the name has no extension"
        raise InputError(
            f"{out}: {cause}.{did_you_mean(chosen, FORMATS)} "
            f"Use one of {', '.join(FORMATS)}, as the extension or with --format."
        )
    return chosen


def write_table(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, out: Path, format: str | None = None
) -> int:
    """Writes the batches to `out` and returns the number of rows."""
    chosen = output_format(out, format)
    with _writing(out):
        target = Path(os.path.realpath(out))  # write through a link, and leave it a link
        if out.exists() and not out.is_file():
            raise InputError(f"{out}: this is a folder or a device. Give the name of a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".klnp-{uuid.uuid4().hex}.tmp")
    writer, rows = None, 0
    try:
        with _writing(out):
            writer = (
                pq.ParquetWriter(temporary, schema)
                if chosen == "parquet"
                else _TextWriter(temporary, schema, "," if chosen == "csv" else "\t")
            )
        # The loop is outside `_writing`: an OSError from the producer is no fault of this file.
        for batch in batches:
            with _writing(out):
                writer.write_batch(batch.select(schema.names).cast(schema))
            rows += batch.num_rows
        with _writing(out):
            writer.close()
            temporary.replace(target)
    except BaseException:
        with suppress(OSError):
            if writer is not None:
                writer.close()
        with suppress(OSError):
            temporary.unlink()
        raise
    return rows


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


class _TextWriter:
    def __init__(self, path: Path, schema: pa.Schema, separator: str) -> None:
        self._names = guard(pa.array(schema.names, pa.string())).to_pylist()
        cells = self._cells(pa.RecordBatch.from_pylist([], schema))
        options = arrow_csv.WriteOptions(delimiter=separator)
        self._file = pa.OSFile(str(path), "wb")
        self._writer = arrow_csv.CSVWriter(self._file, cells.schema, write_options=options)

    def write_batch(self, batch: pa.RecordBatch) -> None:
        step = max(1, batch.num_rows * _TEXT_BATCH_BYTES // max(1, batch.nbytes))
        for start in range(0, batch.num_rows, step):
            self._writer.write_batch(self._cells(batch.slice(start, step)))

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            self._file.close()

    def _cells(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch([_as_cells(column) for column in batch.columns], self._names)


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
