"""A user's feature table: its files, looked over on the driver."""

from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import id_column, listing
from klnp_spark.formats.feature_csv import CsvLayout
from klnp_spark.formats.feature_files import FeatureFile, look_over, number_pieces
from klnp_spark.formats.features import SCALAR_VIEW, feature_columns, read_features
from klnp_spark.formats.files import is_table
from klnp_spark.formats.libsvm import LibsvmLayout
from klnp_spark.formats.numbering import (
    KEY_ROWS,
    Numbering,
    check_no_ids,
    row_ids,
    table_key,
    with_table,
)
from klnp_spark.formats.vectors import padded
from klnp_spark.spark.reading import Shape
from klnp_spark.store.files import Entry, LocalLocation, Location, user_files
from klnp_spark.store.stage import digest

MAX_WHOLE_BYTES = 1 << 30


class Survey(NamedTuple):
    groups: list[tuple[Shape, list[Location]]]  # the files of each shape
    views: dict[str, dict]  # each view's width, bytes a value and source columns
    rows: int  # an estimate for text with ids
    ignored: tuple[str, ...]
    numbering: Numbering = MappingProxyType({})  # the archive's, with these files'
    notices: tuple[str, ...] = ()


class Source:
    """A file, or a folder of files, in any format of features."""

    def __init__(self, location: Location) -> None:
        files = user_files(location)
        self.name, self._files = str(location), [f for f in files if is_table(f[0])] or files
        self.fingerprint = digest([(file.uri, *entry[2:]) for file, entry in files])

    def numbering(self, held: Numbering) -> Numbering:
        """The archive's row numbers as they will be once it has these files."""
        for file, found in self._filled():
            if not id_column(found.sample.column_names, str(file)):
                held = with_table(held, _key(found), found.rows)
        return held

    def survey(
        self, concepts: Collection[str] = (), held: Mapping[str, Any] | None = None
    ) -> Survey:
        """Look every file over, and check that they agree on the views.

        Columns named after `concepts` are not features. `held` has the archive's `views` and
        `numbering`.
        """
        groups: list[tuple[Shape, list[Location]]] = []
        views: dict[str, dict] = {}
        numbering, rows, notices = (held or {}).get("numbering", {}), 0, []
        span = None
        for file, found in self._filled():
            source, sample, layout, pieces = str(file), found.sample, found.layout, found.pieces
            if numbered := not id_column(sample.column_names, source):
                check_no_ids(sample[:KEY_ROWS], source)
                known, numbering = numbering, with_table(numbering, _key(found), found.rows)
                first = numbering[_key(found)][0]
                if _key(found) not in known:
                    last = first + found.rows - 1
                    notices.append(f"{source} has no ids, so its rows are {first} to {last}.")
                sample = sample.append_column("id", row_ids(first, len(sample)))
                pieces = tuple(number_pieces(pieces, first))
            if isinstance(layout, LibsvmLayout):
                layout = span = span or self._span((held or {}).get("views", {}))
                vectors = padded(sample[SCALAR_VIEW], layout.high + 1 - layout.low)
                sample = sample.set_column(0, SCALAR_VIEW, vectors)
            columns = feature_columns(sample.schema, source, concepts)
            if isinstance(layout, CsvLayout):
                layout = layout.only(columns.needed)
            names = {view: list(sources) for view, sources in columns.views.items()}
            if views:
                check_same_views(views, names, source)
            widths = {name: view["width"] for name, view in views.items()}
            for name, matrix in read_features(sample, columns, source, widths)[1].items():
                size = max(matrix.itemsize, views.get(name, {}).get("bytes", 0))
                views[name] = {"width": matrix.shape[1], "bytes": size, "columns": names[name]}
            width = sum(view["width"] for view in views.values())
            schema = sample.schema.remove_metadata()
            shape = Shape(columns, schema, layout, found.kind, numbered, bool(pieces), width)
            if (group := next((group for group in groups if group[0] == shape), None)) is None:
                groups.append(group := (shape, []))
            group[0].pieces[file.uri] = list(pieces)
            group[1].append(file)
            rows += found.rows
        if not rows:
            raise InputError(f"{self.name}: there are no rows. Give a table with a row a shot.")
        if span:
            views[SCALAR_VIEW]["first_index"] = span.low
        shown = tuple(notices if len(notices) < 9 else [*notices[:4], *notices[-4:]])
        return Survey(groups, views, rows, groups[0][0].columns.ignored, numbering, shown)

    def _filled(self) -> Iterator[tuple[Location, FeatureFile]]:
        found = ((file, _look_over(file, entry)) for file, entry in self._files)
        return (item for item in found if item[1].rows)

    def _span(self, views: Mapping[str, dict]) -> LibsvmLayout:
        """One range of indices for all LIBSVM files, since each may leave out its ends."""
        spans = [f.layout for _, f in self._filled() if isinstance(f.layout, LibsvmLayout)]
        if view := views.get(SCALAR_VIEW):
            low = view.get("first_index", min(span.low for span in spans))
            spans.append(LibsvmLayout(low, low + view["width"] - 1))
        return LibsvmLayout(min(span.low for span in spans), max(span.high for span in spans))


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


def _look_over(file: Location, entry: Entry) -> FeatureFile:
    if entry.name.startswith((".", "_")):
        raise InputError(f"{file}: Spark skips files whose names start with . or _. Rename it.")
    found = look_over(file)
    whole = found.pieces and found.kind != "parquet" and not isinstance(file, LocalLocation)
    if whole and entry.size > MAX_WHOLE_BYTES:
        raise InputError(
            f"{file}: at a URI, such a file is read by one task, and this one is over the limit "
            f"of {MAX_WHOLE_BYTES >> 30} GiB. Split it into a folder, or save it as Parquet."
        )
    return found


def _key(found: FeatureFile) -> str:
    return table_key(found.sample) or f"{found.rows} rows"
