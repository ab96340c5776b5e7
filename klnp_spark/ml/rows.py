"""A caller's rows as shots: their ids, views and labels, as Spark columns."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from klnp_spark.errors import InputError, KlnpError, did_you_mean
from klnp_spark.formats.columns import listing


class Shots(NamedTuple):
    """A row is known by what it holds and never by its place, which a retry may change."""

    id: Column
    digest: Column  # of its features
    views: dict[str, Column]


def shots_of(rows: DataFrame, views: list[str], id_name: str | None) -> Shots:
    if rows.isStreaming:
        raise InputError("KLNP cannot use a streaming DataFrame. Call it in foreachBatch.")
    found = [_view(rows, name) for name in views]
    hashed = [part for _, values in found for part in (sql.size(values), values)]
    # One 64-bit hash would collide somewhere among a billion rows.
    digest = sql.format_string("%016x%016x", *(sql.xxhash64(sql.lit(n), *hashed) for n in (1, 2)))
    id_ = _id(rows, id_name) if id_name else digest
    # Under the caller's name, such as `tags`, a view might not be taken for features.
    return Shots(id_, digest, {f"view{at}": column for at, (column, _) in enumerate(found)})


def labels_of(rows: DataFrame, names: list[str]) -> Column:
    """A list of floats, which are null or NaN where unknown."""
    found = [find(rows, name) for name in names]
    for name, (_, kind) in zip(names, found, strict=True):
        if not isinstance(kind, types.NumericType | types.BooleanType | types.NullType):
            raise InputError(
                f"The label column {name!r} holds {kind.simpleString()} values. Give numbers or "
                "booleans, and for several concepts a column each, in labelCols."
            )
    # An operation on a Column is several calls to the JVM, too slow to make for every concept.
    mixed = len({kind for _, kind in found}) > 1
    columns = (
        sql.col(path).cast("float") if mixed and isinstance(kind, types.BooleanType) else path
        for path, kind in found
    )
    return sql.array(*columns).cast("array<float>")


def wrong_label(name: str, value: float) -> InputError:
    return InputError(
        f"The label column {name!r} holds {value:g}. Use 1 or 0, and null for unknown. For "
        "several classes, give labelCols a column for each."
    )


def find(rows: DataFrame, name: str) -> tuple[str, types.DataType]:
    """A column's path and type."""
    if name not in rows.columns:
        raise InputError(
            f"The DataFrame has no column {name!r} among {listing(rows.columns)}."
            f"{did_you_mean(name, rows.columns)}"
        )
    return quoted(name), rows.schema[name].dataType


def quoted(name: str) -> str:
    return "`{}`".format(name.replace("`", "``"))


@contextmanager
def in_callers_words(views: list[str], has_ids: bool) -> Iterator[None]:
    """Errors name the caller's columns, and no digest or command."""
    try:
        yield
    except KlnpError as error:
        text = re.sub(r"'view(\d+)'", lambda at: repr(views[int(at[1]) % len(views)]), str(error))
        text = text.replace("is in the archive with", "was fitted with")
        text = re.sub(r"To take the new ones.*", "Give new rows new ids, or fit again.", text)
        error.args = (text if has_ids else re.sub(r"id '[0-9a-f]{32}'", "a row", text),)
        raise


def _view(rows: DataFrame, name: str) -> tuple[Column, Column]:
    """The column, and its values as doubles, which are the same however they are stored."""
    path, kind = find(rows, name)
    column = sql.col(path)
    if isinstance(kind, VectorUDT):
        return column, sql.when(column.isNotNull(), vector_to_array(column))
    if isinstance(kind, types.ArrayType) and isinstance(kind.elementType, types.NumericType):
        return column, column.cast("array<double>")
    raise InputError(
        f"The features column {name!r} holds {kind.simpleString()} values. Give arrays of numbers "
        "or Vectors, such as VectorAssembler makes."
    )


def _id(rows: DataFrame, name: str) -> Column:
    path, kind = find(rows, name)
    if not re.fullmatch(r"string.*|\w*char.*|\w*int|decimal\(\d+,0\)", kind.simpleString()):
        raise InputError(
            f"The id column {name!r} holds {kind.simpleString()} values. Give text or integers."
        )
    return sql.col(path).cast("string")
