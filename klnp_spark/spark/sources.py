"""A user's feature table: looked over on the driver, and read on the executors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import is_list, listing
from klnp_spark.formats.csv_header import HEAD_BYTES
from klnp_spark.formats.feature_csv import CsvLayout, csv_layout
from klnp_spark.formats.features import FeatureColumns, feature_columns, read_features
from klnp_spark.spark.blocks import Blocks
from klnp_spark.store.files import Entry, Location, user_files
from klnp_spark.store.stage import digest

_FILE = "_klnp_file"
# Spark has no unsigned or half-precision types, but it reads them into these.
_SPARK_TYPES = {
    pa.float16(): pa.binary(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
}


@dataclass(frozen=True)
class Shape:
    """What some files have in common, and all that a task needs to read them."""

    columns: FeatureColumns
    schema: pa.Schema
    layout: CsvLayout | None

    def frame(self, blocks: Blocks, uris: list[str], ids_only: bool = False) -> DataFrame:
        file = sql.col("_metadata.file_path").alias(_FILE)
        if self.layout:
            return blocks.reader().text(uris).select(sql.col("value").cast("binary"), file)
        names = [self.columns.id] if ids_only else self.columns.needed
        schema = pa.schema([(name, _for_spark(self.schema.field(name).type)) for name in names])
        return blocks.reader().schema(from_arrow_schema(schema)).parquet(*uris).select("*", file)

    def tables(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[pa.Table, str]]:
        """The batches of `frame` as tables like the file's own, each with its file's name."""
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


class Survey(NamedTuple):
    groups: list[tuple[Shape, list[str]]]  # the URIs of the files of each shape
    views: dict[str, dict]  # each view's width, bytes a value and source columns
    rows: int  # an estimate for CSV
    ignored: tuple[str, ...]


class Source:
    """A file, or a folder of files, in Parquet or CSV."""

    def __init__(self, location: Location) -> None:
        self.name, self._files = str(location), user_files(location)
        self.fingerprint = digest([(file.uri, *entry[2:]) for file, entry in self._files])

    def survey(self) -> Survey:
        """Read the start of every file, and check that they agree on the views."""
        groups: list[tuple[Shape, list[str]]] = []
        views: dict[str, dict] = {}
        rows = 0
        for file, entry in self._files:
            sample, count, layout = _peek(file, entry)
            if not count:
                continue
            columns = feature_columns(sample.schema, str(file))
            names = {view: list(sources) for view, sources in columns.views.items()}
            if views:
                check_same_views(views, names, str(file))
            widths = {name: view["width"] for name, view in views.items()}
            for name, matrix in read_features(sample, columns, str(file), widths)[1].items():
                size = max(matrix.itemsize, views.get(name, {}).get("bytes", 0))
                views[name] = {"width": matrix.shape[1], "bytes": size, "columns": names[name]}
            shape = Shape(columns, sample.schema.remove_metadata(), layout)
            uris = next((uris for known, uris in groups if known == shape), None)
            if uris is None:
                groups.append((shape, uris := []))
            uris.append(file.uri)
            rows += count
        if not rows:
            raise InputError(f"{self.name}: there are no rows. Give a table with a row a shot.")
        return Survey(groups, views, rows, groups[0][0].columns.ignored)


def check_same_views(views: dict[str, dict], columns: dict[str, list[str]], source: str) -> None:
    """Refuse a file whose views, or whose columns within a view, differ from those before it."""
    if set(columns) != set(views):
        raise InputError(
            f"{source}: the views are {listing(list(columns))}, but the other shots have "
            f"{listing(list(views))}. Every shot needs the same views."
        )
    for name, view in views.items():
        if columns[name] != view["columns"]:
            raise InputError(
                f"{source}: the feature columns are {listing(columns[name])}, but the other "
                f"shots' are {listing(view['columns'])}. Use the same columns in the same order."
            )


def _peek(file: Location, entry: Entry) -> tuple[pa.Table, int, CsvLayout | None]:
    """A file's first rows, about how many it has, and its layout if it is CSV."""
    if entry.name.startswith((".", "_")):
        raise InputError(f"{file}: Spark skips files whose names start with . or _. Rename it.")
    try:
        with file.open() as stream:
            if stream.read(4) == b"PAR1":
                parquet = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
                first = next(parquet.iter_batches(64, use_threads=False), None)
                batches = [] if first is None else [first]
                sample = pa.Table.from_batches(batches, parquet.schema_arrow)
                return sample, parquet.metadata.num_rows, None
            stream.seek(0)
            head = stream.read(HEAD_BYTES)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    layout = csv_layout(head, str(file), len(head) == entry.size)
    lines = len(head.splitlines()) * entry.size // len(head) if len(layout.sample) else 0
    return layout.sample, lines, replace(layout, sample=layout.schema.empty_table())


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
