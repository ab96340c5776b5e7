"""Feature tables: which columns are views, and their values as checked matrices."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import (
    check_distinct,
    first_true,
    id_column,
    is_index,
    is_list,
    listing,
    names_ids,
    one_chunk,
    plain_name,
    read_ids,
    require_column,
)
from klnp_spark.formats.vectors import densify, is_spark_vector, vector_lengths

MAX_DIMENSIONS = 65_536
MAX_MAGNITUDE = 1e15  # squared and summed over MAX_DIMENSIONS, this still fits float32
SCALAR_VIEW = "features"
# Taking the answer for a feature would give scores that look excellent and mean nothing.
TAG_LISTS = ("labels", "tags", "concepts", "keywords", "classes", "targets", "categories")
TAG_COLUMNS = ("label", "class", "target", "category", "tag", "keyword", *TAG_LISTS)
_LABEL_NAME = re.compile(
    r"(?i:[-_ .](labels?|class)$|^(labels?|class|y)[-_ .]?(true|train|test)$|^labels?([-_ .]|\d))"
    r"|[a-z]Labels?$"
)


@dataclass(frozen=True)
class FeatureColumns:
    id: str
    views: dict[str, tuple[str, ...]]  # a view's one list column, or its scalar columns in order
    ignored: tuple[str, ...]  # the columns that belong to no view, selected or not

    @property
    def needed(self) -> list[str]:
        return [self.id, *(name for names in self.views.values() for name in names)]


@lru_cache(maxsize=MAX_DIMENSIONS)  # every part of a folder has the same names
def may_be_feature(name: str) -> bool:
    label = plain_name(name) in (*TAG_COLUMNS, "concept") or _LABEL_NAME.search(name.strip())
    return not (label or names_ids(name) or is_index(name))


def is_vector(kind: pa.DataType) -> bool:
    return is_spark_vector(kind) or (is_list(kind) and is_number(kind.value_type))


def check_width(width: int, source: str) -> None:
    if width > MAX_DIMENSIONS:
        raise InputError(
            f"{source}: {width:,} values a shot are over the limit of {MAX_DIMENSIONS:,}. "
            "Reduce the dimensions."
        )


def feature_columns(
    schema: pa.Schema, source: str, concepts: Collection[str] = ()
) -> FeatureColumns:
    """Each vector column is a view. With none, the numeric columns together are one, less those
    named after `concepts`."""
    id_name = id_column(schema.names, source) or require_column(schema.names, "id", source)
    fields = [field for field in schema if may_be_feature(field.name)]
    lists = [field.name for field in fields if is_vector(field.type)]
    labels = set(map(plain_name, concepts))
    numbers = [field.name for field in fields if is_number(field.type)]
    used = lists or [name for name in numbers if plain_name(name) not in labels]
    if numbers and not used:
        raise InputError(
            f"{source}: there are no features, because every numeric column is also a concept: "
            f"{listing(numbers)}. Keep features of 0 and 1 in another file than the labels."
        )
    if not used:
        raise InputError(
            f"{source}: there are no features among the columns {listing(schema.names)}. "
            "Add a column of number lists for each view, or one column for each number."
        )
    taken = {id_name, *used}
    check_distinct((name for name in schema.names if name in taken), source)
    found: dict[str, tuple[str, ...]] = {name: (name,) for name in lists}
    found = found or {SCALAR_VIEW: tuple(used)}
    return FeatureColumns(id_name, found, tuple(n for n in schema.names if n not in taken))


def read_features(
    batch: pa.RecordBatch | pa.Table,
    columns: FeatureColumns,
    source: str,
    widths: Mapping[str, int] | None = None,
) -> tuple[pa.Array, dict[str, np.ndarray]]:
    """The ids, and a C-contiguous (rows, d) matrix for each view.

    A matrix may share the batch's memory, and is then read-only. `widths` gives the d that a
    view must have; without it, the batch's most common length is taken to be right.
    """
    ids = read_ids(one_chunk(batch.column(columns.id)), source)
    matrices = {}
    for name, sources in columns.views.items():
        view = _View(name, sources, ids, source, (widths or {}).get(name))
        arrays = [one_chunk(batch.column(column)) for column in sources]
        matrices[name] = view.read(arrays)
    return ids, matrices


@dataclass(frozen=True)
class _View:
    """One view of one batch, with all that an error must name."""

    name: str
    columns: tuple[str, ...]
    ids: pa.Array
    source: str
    width: int | None

    def read(self, arrays: list[pa.Array]) -> np.ndarray:
        matrix = self._from_list(arrays[0]) if is_vector(arrays[0].type) else self._stack(arrays)
        # min and max carry NaN through, and need no temporary of the matrix's size.
        if matrix.size and not (matrix.min() >= -MAX_MAGNITUDE and matrix.max() <= MAX_MAGNITUDE):
            row, at = divmod(int((np.abs(matrix) <= MAX_MAGNITUDE).argmin()), matrix.shape[1])
            value = matrix[row, at]
            if np.isfinite(value):
                fault = f"{value:g} {self._place(at)}, over the limit of {MAX_MAGNITUDE:g}"
                raise self._error(row, fault, "Rescale the view, or delete the row")
            raise self._error(row, f"{'NaN' if np.isnan(value) else 'infinity'} {self._place(at)}")
        return matrix

    def _from_list(self, vectors: pa.Array) -> np.ndarray:
        spark = is_spark_vector(vectors.type)
        if len(vectors) == 0:
            precision = np.float64 if spark else _precision([vectors.type.value_type])
            return np.empty((0, self.width or 0), precision)
        if vectors.null_count:
            raise self._error(_first_null(vectors), f"no vector (null) in view {self.name!r}")
        lengths = vector_lengths(vectors) if spark else pc.list_value_length(vectors).to_numpy()
        if not lengths.all():
            raise self._error(int(lengths.argmin()), f"an empty vector in view {self.name!r}")
        width = self._check_lengths(lengths)
        if spark:
            return densify(vectors, width, self._error)
        values = vectors.flatten()  # unlike .values, this respects a slice
        if values.null_count:
            row, at = divmod(_first_null(values), width)
            raise self._error(row, f"a missing (null) value {self._place(at)}")
        return _numbers(values, _precision([values.type])).reshape(len(vectors), width)

    def _stack(self, arrays: list[pa.Array]) -> np.ndarray:
        if len(self.ids):
            self._check_lengths(np.array([len(arrays)]))
        precision = _precision([array.type for array in arrays])
        # Filling rows and transposing once is kinder to the cache than filling columns.
        transposed = np.empty((len(arrays), len(self.ids)), precision)
        for at, array in enumerate(arrays):
            if array.null_count:
                raise self._error(_first_null(array), f"a missing (null) value {self._place(at)}")
            transposed[at] = _numbers(array, precision)
        return np.ascontiguousarray(transposed.T)

    def _check_lengths(self, lengths: np.ndarray) -> int:
        width = self.width
        if width is None:
            distinct, first, counts = np.unique(lengths, return_index=True, return_counts=True)
            width = int(distinct[np.lexsort((first, -counts))[0]])  # a tie goes to the earlier row
        if (wrong := lengths != width).any():
            row = int(wrong.argmax())
            fault = f"a vector of length {lengths[row]} in view {self.name!r}, not {width}"
            raise self._error(row, fault, "Give every shot the same number of values")
        check_width(width, f"{self.source}, view {self.name!r}")
        return width

    def _place(self, at: int) -> str:
        if self.columns == (self.name,) or (len(self.columns) == 1 and at > 0):
            return f"at position {at} of view {self.name!r}"
        return f"in column {self.columns[at]!r}"

    def _error(self, row: int, fault: str, remedy: str = "Correct or delete the row") -> InputError:
        return InputError(f"{self.source}: id {self.ids[row].as_py()!r} has {fault}. {remedy}.")


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _precision(kinds: list[pa.DataType]) -> type[np.floating]:
    return np.float32 if set(kinds) <= {pa.float16(), pa.float32()} else np.float64


def _numbers(values: pa.Array, precision: type[np.floating]) -> np.ndarray:
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    return values.to_numpy().astype(precision, copy=False)


def _first_null(array: pa.Array) -> int:
    return first_true(array.is_null()) or 0
