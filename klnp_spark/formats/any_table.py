"""A table file of any format as an Arrow table, without its vectors: labels, runs, shot lists."""

from collections.abc import Collection
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from klnp_spark.errors import InputError
from klnp_spark.formats.arff import ArffLayout
from klnp_spark.formats.arff_header import read_header
from klnp_spark.formats.arrays import Arrays
from klnp_spark.formats.breaks import unwrapped, whole_lines
from klnp_spark.formats.cells import unguard
from klnp_spark.formats.columns import find_column, plain_name
from klnp_spark.formats.csv_header import HEAD_BYTES, find_header
from klnp_spark.formats.csv_rows import read_rows
from klnp_spark.formats.features import TAG_COLUMNS, is_vector, may_be_feature
from klnp_spark.formats.files import File, kind_of, read_start, reading
from klnp_spark.formats.json_lines import array_records, line_records, text_columns
from klnp_spark.formats.label_studio import annotation_rows
from klnp_spark.formats.libsvm import libsvm_labels
from klnp_spark.formats.sheets import sheet_as_csv
from klnp_spark.formats.trec import SNIFF_BYTES, looks_like_qrels, read_qrels

MAX_ROWS = 100_000_000


class Loaded(NamedTuple):
    table: pa.Table
    concepts: tuple[str, ...] = ()  # the columns that the file itself declares to be labels
    all_labels: bool = False  # whether a format rules out that any of it is features
    separator: str = ","  # of CSV, which bears on the decimal mark


def read_table(file: File, keys: Collection[str], room: int) -> Loaded:
    """As `read_stream`, and also ARFF, whose labels may be listed in a file beside it."""
    with reading(file), file.open() as stream:
        if kind_of(stream) != "arff":
            return read_stream(stream, str(file), keys, room)
        header = read_header(stream, file)
        return Loaded(ArffLayout(header).texts(stream, str(file)), header.labels)


def read_stream(
    stream: BinaryIO, source: str, keys: Collection[str] = ("id",), room: int = MAX_ROWS
) -> Loaded:
    """Columns as the file names and types them. A text header is the line with one of `keys`."""
    kind = kind_of(stream)
    if kind == "parquet":
        return Loaded(_read_parquet(stream, source, room))
    if kind in ("npy", "npz"):
        return Loaded(Arrays(stream, source, "labels").labels(), all_labels=kind == "npy")
    if kind == "libsvm":
        return Loaded(libsvm_labels(stream, source))
    if kind in ("json", "json lines"):
        records = (array_records if kind == "json" else line_records)(stream, source)
        return Loaded(text_columns(annotation_rows(records, source), source), (), kind == "json")
    if kind == "sheet":
        stream = sheet_as_csv(stream, source, keys)
    elif looks_like_qrels(read_start(stream, SNIFF_BYTES)):
        return Loaded(read_qrels(stream, source))
    return _read_csv(stream, source, keys)


def with_partitions(table: pa.Table, path: str) -> pa.Table:
    """Spark's partitionBy moves a column into the folders' names, as in `concept=sky/`."""
    for folder in path.split("/")[:-1]:
        name, named, value = map(unquote, folder.partition("="))
        wanted = named and plain_name(name) in ("id", "concept", "labelled", *TAG_COLUMNS)
        if wanted and not find_column(table.column_names, name, path):
            cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
            table = table.append_column(name, pa.repeat(cell, len(table)))
    return table


def check_size(rows: int, room: int, source: str) -> None:
    if rows > room:
        raise InputError(
            f"{source}: the table is over the limit of {MAX_ROWS:,} rows, counting each cell of a "
            "wide table as one. Split it by concept."
        )


def _read_parquet(stream: BinaryIO, source: str, room: int) -> pa.Table:
    parquet = pq.ParquetFile(stream)
    check_size(parquet.metadata.num_rows, room, source)
    names = [
        field.name
        for field in parquet.schema_arrow
        if not (is_vector(field.type) and may_be_feature(field.name))
    ]
    return parquet.read(names, use_threads=False)


def _read_csv(stream: BinaryIO, source: str, keys: Collection[str]) -> Loaded:
    if not (head := read_start(stream, HEAD_BYTES)):  # Spark leaves such files for empty partitions
        return Loaded(pa.table({}))
    head = unwrapped(head if len(head) < HEAD_BYTES else whole_lines(head))
    header = find_header(head, source, keys)
    stream.seek(header.size)
    table = read_rows(stream.read(), header, source, line_breaks=True)
    table = pa.table(list(map(unguard, table.columns)), table.column_names)
    return Loaded(table, separator=header.separator)
