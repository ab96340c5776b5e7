"""Reading a user's Parquet or CSV files on the executors, as Arrow tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import is_list
from klnp_spark.formats.feature_csv import CsvLayout
from klnp_spark.formats.features import FeatureColumns
from klnp_spark.spark.blocks import Blocks
from klnp_spark.store.files import LocalLocation, Location

_FILE = "_klnp_file"
STREAMING = {"buffer_size": 2**18, "pre_buffer": False, "page_checksum_verification": True}
# Spark has no unsigned or half-precision types, but it reads them into these.
_SPARK_TYPES = {
    pa.float16(): pa.binary(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
}


Tables = Iterator[tuple[pa.Table, str]]  # pieces of the input, each with the name of its file
Read = Callable[[Iterator[pa.RecordBatch]], Tables]


@dataclass(frozen=True)
class Shape:
    """What some files have in common, and all that a task needs to read them."""

    columns: FeatureColumns
    schema: pa.Schema
    layout: CsvLayout | None

    def reader(
        self,
        blocks: Blocks,
        files: list[Location],
        size: int,
        batch_rows: int,
        ids_only: bool = False,
    ) -> tuple[DataFrame, Read]:
        """A DataFrame with about `size` bytes of input a task, and what turns it into tables."""
        names, uris = [self.columns.id] if ids_only else self.columns.needed, [f.uri for f in files]
        file = sql.col("_metadata.file_path").alias(_FILE)
        if self.layout:
            frame = blocks.reader().text(uris).select(sql.col("value").cast("binary"), file)
        elif isinstance(files[0], LocalLocation):
            # pyarrow reads arrays several times as fast as the JVM can turn them into Arrow.
            pieces = _split([str(file) for file in files], names, size)
            read = partial(_read_pieces, pieces, names, batch_rows)
            return blocks.spark.range(len(pieces), numPartitions=len(pieces)), read
        else:
            schema = pa.schema([(name, _for_spark(self.schema.field(name).type)) for name in names])
            frame = (
                blocks.reader().schema(from_arrow_schema(schema)).parquet(*uris).select("*", file)
            )
        return frame, self._tables

    def _tables(self, batches: Iterator[pa.RecordBatch]) -> Tables:
        for batch in batches:
            files, start = pc.run_end_encode(batch.column(_FILE)), 0
            for stop, uri in zip(files.run_ends.to_pylist(), files.values.to_pylist(), strict=True):
                rows, name = batch.slice(start, stop - start), _readable(uri)
                start = stop
                if self.layout:
                    yield self.layout.parse(rows.column(0), name), name
                else:
                    columns = {
                        column: _restore(rows.column(column), self.schema.field(column).type)
                        for column in rows.schema.names[:-1]
                    }
                    yield pa.table(columns), name


def _split(paths: list[str], names: list[str], size: int) -> list[list[tuple[str, int]]]:
    """Each task's row groups, by file."""
    pieces: list[list[tuple[str, int]]] = []
    held = size
    for path in paths:
        footer = pq.read_metadata(path)
        for number, group in enumerate(map(footer.row_group, range(footer.num_row_groups))):
            if held >= size:
                pieces.append([])
                held = 0
            pieces[-1].append((path, number))
            held += group.total_byte_size if len(names) > 1 else 64 * group.num_rows
    return pieces


def _read_pieces(
    pieces: list[list[tuple[str, int]]],
    names: list[str],
    rows: int,
    batches: Iterator[pa.RecordBatch],
) -> Tables:
    chosen = (row for batch in batches for piece in batch[0].to_pylist() for row in pieces[piece])
    for path, groups in groupby(chosen, key=itemgetter(0)):
        with reading(path), pq.ParquetFile(path, **STREAMING) as file:
            numbers = [number for _, number in groups]
            for batch in file.iter_batches(rows, numbers, names, use_threads=False):
                yield pa.table(batch), path


@contextmanager
def reading(file: object) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{file} cannot be read: {error}") from None


def _for_spark(kind: pa.DataType) -> pa.DataType:
    return pa.list_(_for_spark(kind.value_type)) if is_list(kind) else _SPARK_TYPES.get(kind, kind)


def _restore(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Undo `_for_spark` where it matters."""
    if is_list(kind) and kind.value_type == pa.float16():
        values = _restore(array.values, kind.value_type)
        offsets = pa.array(np.asarray(array.offsets))
        return pa.ListArray.from_arrays(offsets, values, mask=array.is_null())
    if kind == pa.float16():
        return array.cast(pa.binary(2)).view(kind)
    return array.cast(kind) if kind == pa.uint64() else array


def _readable(uri: str) -> str:
    return "/" + unquote(uri[5:]).lstrip("/") if uri.startswith("file:") else unquote(uri)
