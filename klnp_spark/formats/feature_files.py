"""A feature file of any format: the driver looks it over, and tasks read its pieces."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from klnp_spark.errors import InputError
from klnp_spark.formats.arff import ArffLayout
from klnp_spark.formats.arff_header import read_header
from klnp_spark.formats.arrays import Arrays
from klnp_spark.formats.columns import id_column
from klnp_spark.formats.csv_header import HEAD_BYTES
from klnp_spark.formats.feature_csv import csv_layout
from klnp_spark.formats.files import File, Kind, kind_of, read_start, reading
from klnp_spark.formats.json_lines import JsonLayout, json_layout
from klnp_spark.formats.libsvm import LibsvmLayout
from klnp_spark.formats.lines import CHUNK_BYTES, LineLayout, chunks, first_rows, split_lines
from klnp_spark.formats.numbering import KEY_ROWS, row_ids
from klnp_spark.formats.sheets import sheet_as_csv

STREAMING = {"buffer_size": 2**18, "pre_buffer": False, "page_checksum_verification": True}


class Piece(NamedTuple):
    start: int  # in bytes of text, rows of arrays or row groups of Parquet
    stop: int
    rows: int
    size: int  # bytes
    first: int | None = None  # the first row's number, if the file has no ids


@dataclass(frozen=True)
class FeatureFile:
    kind: Kind
    sample: pa.Table  # the first rows
    layout: LineLayout | None
    rows: int = 0  # an estimate where there are no pieces
    pieces: tuple[Piece, ...] = ()  # none for long text with ids, which Spark can split anywhere


def look_over(file: File, whole: bool = True) -> FeatureFile:
    """A file's first rows and layout and, with `whole`, its size and pieces."""
    source = str(file)
    with reading(file), file.open() as stream:
        kind = kind_of(stream)
        if kind == "parquet":
            return _parquet(stream)
        if kind in ("npy", "npz"):
            return _arrays(Arrays(stream, source), kind)
        if kind == "json":
            raise InputError(
                f"{source}: this is one JSON array. Save features with an object a line, as "
                "to_json(orient='records', lines=True) does."
            )
        text = sheet_as_csv(stream, source) if kind == "sheet" else stream
        size = text.seek(0, io.SEEK_END)
        if not size:  # Spark leaves empty files for empty partitions
            return FeatureFile(kind, pa.table({}), None)
        sample, layout = _text_layout(kind, text, size, file)
        if not whole or not sample.num_rows:
            return FeatureFile(kind, sample, layout)
        # Spark spends longer on listing and opening a short file than a task does on reading it.
        if kind != "sheet" and size > CHUNK_BYTES and id_column(sample.column_names, source):
            _, stop, lines = next(chunks(text))
            if read_start(text, stop).count(b"\n") <= len(lines):  # or Spark would split rows
                rows = max(len(layout.rows(lines)) * size // stop, sample.num_rows)
                return FeatureFile(kind, sample, layout, rows)
        pieces = []
        for start, stop, lines in chunks(text):
            pieces.append(Piece(start, stop, len(layout.rows(lines)), stop - start))
            if isinstance(layout, LibsvmLayout):
                layout = layout.widened(lines, source)
        return FeatureFile(kind, sample, layout, sum(p.rows for p in pieces), tuple(pieces))


def number_pieces(pieces: Sequence[Piece], first: int) -> list[Piece]:
    numbered = []
    for piece in pieces:
        numbered.append(piece._replace(first=first))
        first += piece.rows
    return numbered


def read_pieces(
    stream: BinaryIO,
    source: str,
    kind: Kind,
    layout: LineLayout | None,
    pieces: Sequence[Piece],
    names: list[str],
    rows: int,
) -> Iterator[pa.Table]:
    """Tables of at most `rows` rows with at least the columns `names`, of which the id is first."""
    with reading(source):
        if kind == "sheet":
            stream = sheet_as_csv(stream, source)
        parquet = pq.ParquetFile(stream, **STREAMING) if kind == "parquet" else None
        tables: Iterator[pa.Table]
        for piece in pieces:
            if parquet:
                stored = names if piece.first is None else names[1:]
                batches = parquet.iter_batches(rows, [piece.start], stored, use_threads=False)
                tables = map(pa.table, batches)
            else:
                tables = _tables(stream, source, layout, piece, rows)
            done = 0
            for table in tables:
                if piece.first is not None:
                    table = table.append_column(names[0], row_ids(piece.first + done, len(table)))
                done += len(table)
                yield table
            if piece.first is not None and done != piece.rows:
                raise InputError(
                    f"{source}: the rows cannot be numbered, because the file has changed or "
                    "repeats its header. Give it an 'id' column, or one header."
                )


def parse_lines(layout: LineLayout, lines: pa.Array, source: str, rows: int) -> Iterator[pa.Table]:
    """A few lines at a time, since sparse rows grow as they are parsed."""
    for start in range(0, len(lines), rows):
        if len(table := layout.parse(lines[start : start + rows], source)):
            yield table


def _tables(
    stream: BinaryIO, source: str, layout: LineLayout | None, piece: Piece, rows: int
) -> Iterator[pa.Table]:
    if layout:
        stream.seek(piece.start)
        return parse_lines(layout, split_lines(stream.read(piece.size)), source, rows)
    table = Arrays(stream, source).table(piece.start, piece.stop)
    return map(pa.table, table.to_batches(rows))


def _parquet(stream: BinaryIO) -> FeatureFile:
    parquet = pq.ParquetFile(stream, **STREAMING)
    first = next(parquet.iter_batches(KEY_ROWS, use_threads=False), None)
    sample = pa.Table.from_batches([] if first is None else [first], parquet.schema_arrow)
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    pieces = (Piece(at, at + 1, g.num_rows, g.total_byte_size) for at, g in enumerate(groups))
    return FeatureFile("parquet", sample, None, parquet.metadata.num_rows, tuple(pieces))


def _arrays(arrays: Arrays, kind: Kind) -> FeatureFile:
    sample = arrays.table(0, KEY_ROWS)
    step = max(1, arrays.rows if arrays.packed else 4 * CHUNK_BYTES // max(1, arrays.row_bytes))
    spans = ((start, min(start + step, arrays.rows)) for start in range(0, arrays.rows, step))
    pieces = (Piece(a, b, b - a, (b - a) * arrays.row_bytes) for a, b in spans)
    return FeatureFile(kind, sample, None, arrays.rows, tuple(pieces))


def _text_layout(kind: Kind, text: BinaryIO, size: int, file: File) -> tuple[pa.Table, LineLayout]:
    source = str(file)
    layout: LineLayout
    if kind == "arff":
        layout = ArffLayout(read_header(text, file))
        rows = first_rows(text, layout.rows)
    elif kind == "libsvm":
        rows = first_rows(text, LibsvmLayout.rows)
        layout = LibsvmLayout().widened(rows, source)
    elif kind == "json lines":
        rows = first_rows(text, JsonLayout.rows)
        layout = json_layout(rows, source)
    else:
        return csv_layout(read_start(text, HEAD_BYTES), source, size <= HEAD_BYTES)
    return layout.parse(rows[:KEY_ROWS], source), layout
