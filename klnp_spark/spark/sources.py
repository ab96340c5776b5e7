"""A user's feature table: its files, looked over on the driver."""

from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import listing
from klnp_spark.formats.csv_header import HEAD_BYTES
from klnp_spark.formats.feature_csv import CsvLayout, csv_layout
from klnp_spark.formats.features import feature_columns, read_features
from klnp_spark.spark.reading import STREAMING, Shape, reading
from klnp_spark.store.files import Entry, Location, user_files
from klnp_spark.store.stage import digest


class Survey(NamedTuple):
    groups: list[tuple[Shape, list[Location]]]  # the files of each shape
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
        groups: list[tuple[Shape, list[Location]]] = []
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
            alike = next((files for known, files in groups if known == shape), None)
            if alike is None:
                groups.append((shape, alike := []))
            alike.append(file)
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
    with reading(file), file.open() as stream:
        if stream.read(4) == b"PAR1":
            parquet = pq.ParquetFile(stream, **STREAMING)
            first = next(parquet.iter_batches(64, use_threads=False), None)
            sample = pa.Table.from_batches([] if first is None else [first], parquet.schema_arrow)
            return sample, parquet.metadata.num_rows, None
        stream.seek(0)
        head = stream.read(HEAD_BYTES)
    layout = csv_layout(head, str(file), len(head) == entry.size)
    lines = len(head.splitlines()) * entry.size // len(head) if len(layout.sample) else 0
    return layout.sample, lines, replace(layout, sample=layout.schema.empty_table())
