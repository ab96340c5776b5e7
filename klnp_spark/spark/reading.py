"""Reading a user's feature files on the executors, as Arrow tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import itemgetter
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from klnp_spark.formats.columns import is_list
from klnp_spark.formats.feature_files import Piece, parse_lines, read_pieces
from klnp_spark.formats.features import FeatureColumns
from klnp_spark.formats.files import Kind, reading, uri_path
from klnp_spark.formats.lines import LineLayout
from klnp_spark.formats.numbering import row_ids
from klnp_spark.spark.blocks import Blocks
from klnp_spark.store.files import LocalLocation, Location

_FILE = "_klnp_file"
_ROW = "_klnp_row"
_BATCH_VALUES = 2**23  # parsed from text at once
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
ReadPieces = Callable[..., Iterator[pa.Table]]
Share = list[tuple[str, Piece]]  # one task's pieces, each with its file


@dataclass(frozen=True)
class Shape:
    """What some files have in common, and all that a task needs to read them."""

    columns: FeatureColumns
    schema: pa.Schema
    layout: LineLayout | None
    kind: Kind
    numbered: bool  # whether row numbers stand in for ids
    in_pieces: bool  # or else Spark splits the lines
    width: int  # of all views together
    pieces: dict[str, list[Piece]] = field(default_factory=dict, compare=False)  # by file's URI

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
        rows = min(batch_rows, _BATCH_VALUES // self.width + 1) if self.layout else batch_rows
        read = partial(read_pieces, kind=self.kind, layout=self.layout, names=names, rows=rows)
        file = sql.col("_metadata.file_path").alias(_FILE)
        if not self.in_pieces:
            assert self.layout
            frame = blocks.reader().text(uris).select(sql.col("value").cast("binary"), file)
            return frame, partial(_read_lines, self.layout, rows)
        numbers_only = ids_only and self.numbered
        if numbers_only or isinstance(files[0], LocalLocation):
            # pyarrow reads arrays several times as fast as the JVM can turn them into Arrow.
            shares = _share(files, self.pieces, size, ids_only)
            frame = blocks.spark.range(len(shares), numPartitions=len(shares))
            return frame, partial(_read_shares, shares, None if numbers_only else read)
        pieces = {uri_path(uri): self.pieces[uri] for uri in uris}
        if self.kind != "parquet":
            frame = blocks.reader().format("binaryFile").load(uris).select("content", file)
            return frame, partial(_read_whole, pieces, read)
        stored = pa.schema(self.schema.field(name) for name in names[self.numbered :])
        schema = pa.schema([(column.name, _for_spark(column.type)) for column in stored])
        frame = blocks.reader().schema(from_arrow_schema(schema)).parquet(*uris)
        frame = frame.select("*", sql.col("_metadata.row_index").alias(_ROW), file)
        return frame, partial(_read_columns, stored, {p: v[0].first for p, v in pieces.items()})


def _share(
    files: list[Location], pieces: dict[str, list[Piece]], size: int, ids_only: bool
) -> list[Share]:
    shares: list[Share] = []
    held = size
    for file in files:
        for piece in pieces[file.uri]:
            if held >= size:
                shares.append([])
                held = 0
            shares[-1].append((str(file), piece))
            held += 64 * piece.rows if ids_only else piece.size
    return shares


def _read_shares(
    shares: list[Share], read: ReadPieces | None, batches: Iterator[pa.RecordBatch]
) -> Tables:
    chosen = (item for batch in batches for share in batch[0].to_pylist() for item in shares[share])
    for path, items in groupby(chosen, key=itemgetter(0)):
        pieces = [piece for _, piece in items]
        if read is None:
            yield from ((pa.table({"id": row_ids(p.first or 0, p.rows)}), path) for p in pieces)
            continue
        with reading(path), pa.OSFile(path) as stream:
            yield from ((table, path) for table in read(stream, path, pieces=pieces))


def _read_whole(
    pieces: dict[str, list[Piece]], read: ReadPieces, batches: Iterator[pa.RecordBatch]
) -> Tables:
    for rows, name in _by_file(batches):
        stream = pa.BufferReader(rows[0][0].as_buffer())
        yield from ((table, name) for table in read(stream, name, pieces=pieces[uri_path(name)]))


def _read_lines(layout: LineLayout, count: int, batches: Iterator[pa.RecordBatch]) -> Tables:
    for rows, name in _by_file(batches):
        yield from ((table, name) for table in parse_lines(layout, rows[0], name, count))


def _read_columns(
    schema: pa.Schema, firsts: dict[str, int | None], batches: Iterator[pa.RecordBatch]
) -> Tables:
    for rows, name in _by_file(batches):
        columns = {column.name: _restore(rows[column.name], column.type) for column in schema}
        if (first := firsts.get(uri_path(name))) is not None:
            columns["id"] = pc.add(rows[_ROW], first)
        yield pa.table(columns), name


def _by_file(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, str]]:
    for batch in batches:
        files, start = pc.run_end_encode(batch.column(_FILE)), 0
        for stop, uri in zip(files.run_ends.to_pylist(), files.values.to_pylist(), strict=True):
            yield batch.slice(start, stop - start), _readable(uri)
            start = stop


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
