"""A table file of any format as an Arrow table, without its vectors: what labels are read from."""

import re
from collections.abc import Collection
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from klnp_spark.errors import InputError
from klnp_spark.formats.arff import ArffLayout
from klnp_spark.formats.arff_header import read_header
from klnp_spark.formats.arrays import Arrays
from klnp_spark.formats.cells import NUMBER, unguard
from klnp_spark.formats.columns import find_column, is_list, plain_name
from klnp_spark.formats.csv_header import HEAD_BYTES, MAX_TITLE_LINES, find_header, whole_lines
from klnp_spark.formats.csv_rows import read_rows
from klnp_spark.formats.features import is_vector, may_be_feature
from klnp_spark.formats.files import File, kind_of, read_start, reading
from klnp_spark.formats.json_lines import array_records, line_records, text_columns
from klnp_spark.formats.label_studio import annotation_rows
from klnp_spark.formats.libsvm import libsvm_labels
from klnp_spark.formats.sheets import sheet_as_csv
from klnp_spark.formats.trec import looks_like_qrels, read_qrels

MAX_ROWS = 100_000_000


class Loaded(NamedTuple):
    table: pa.Table
    concepts: tuple[str, ...] = ()  # the columns that the file itself declares to be labels
    all_labels: bool = False  # whether a format rules out that any of it is features


def read_table(file: File, keys: Collection[str] = ("id",), room: int = MAX_ROWS) -> Loaded:
    """Columns as the file names and types them. A text header is the line with one of `keys`."""
    source = str(file)
    with reading(file), file.open() as stream:
        kind = kind_of(stream)
        if kind == "parquet":
            return Loaded(_read_parquet(stream, source, room))
        if kind in ("npy", "npz"):
            return Loaded(Arrays(stream, source, "labels").labels(), all_labels=kind == "npy")
        if kind == "arff":
            header = read_header(stream, file)
            return Loaded(ArffLayout(header).texts(stream, source), header.labels)
        if kind == "libsvm":
            return Loaded(libsvm_labels(stream, source))
        if kind in ("json", "json lines"):
            records = (array_records if kind == "json" else line_records)(stream, source)
            return Loaded(
                text_columns(annotation_rows(records, source), source), (), kind == "json"
            )
        if kind == "sheet":
            stream = sheet_as_csv(stream, source, keys)
        elif looks_like_qrels(head := read_start(stream, 1 << 16)) and not _has_header(head):
            return Loaded(read_qrels(stream, source))
        return Loaded(_read_csv(stream.read(), source, keys))


def text_table(file: File, keys: Collection[str] = ("id",)) -> pa.Table:
    """Every cell as text, '' if it is empty, under names as `plain_name` gives them."""
    table = read_table(file, keys).table
    columns = {}
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if plain_name(name) in columns:
            find_column(table.column_names, name, str(file))  # this refuses the two
        if is_list(cells.type):
            cells = pc.binary_join(cells.cast(pa.list_(pa.string())), ";")
        if not pa.types.is_nested(cells.type):
            columns[plain_name(name)] = cells.cast(pa.string()).fill_null("")
    return pa.table(columns)


def check_size(rows: int, room: int, source: str) -> None:
    if rows > room:
        raise InputError(
            f"{source}: the table is over the limit of {MAX_ROWS:,} rows, counting each cell of a "
            "wide table as one. Split it by concept."
        )


def _has_header(head: bytes) -> bool:
    """The rows of a wide TSV table look like qrels, in which no line is all names."""
    lines = head.decode("utf-8-sig", "replace").splitlines()[: MAX_TITLE_LINES + 1]
    rows = (re.split(r"[\t,;|]", line) for line in lines if not line.startswith("#"))
    names = ([plain_name(cell).strip('"') for cell in row] for row in rows if len(row) > 3)
    return any("id" in row or not any(re.fullmatch(NUMBER, cell) for cell in row) for row in names)


def _read_parquet(stream: BinaryIO, source: str, room: int) -> pa.Table:
    parquet = pq.ParquetFile(stream)
    check_size(parquet.metadata.num_rows, room, source)
    names = [
        field.name
        for field in parquet.schema_arrow
        if not (is_vector(field.type) and may_be_feature(field.name))
    ]
    return parquet.read(names, use_threads=False)


def _read_csv(data: bytes, source: str, keys: Collection[str]) -> pa.Table:
    if not data:  # Spark leaves empty files for empty partitions
        return pa.table({})
    head = data if len(data) <= HEAD_BYTES else whole_lines(data[:HEAD_BYTES])
    header = find_header(head, source, keys)
    table = read_rows(data[header.size :], header, source, line_breaks=True)
    return pa.table(list(map(unguard, table.columns)), table.column_names)
