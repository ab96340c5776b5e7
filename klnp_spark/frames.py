"""DataFrames as input. Each is written to Parquet for one call, and then read like any file."""

from __future__ import annotations

import inspect
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from klnp_spark.errors import InputError, KlnpError
from klnp_spark.store.files import LocalLocation, Location

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import DataFrame

type Table = Any  # to a caller a path or a DataFrame, and within the method a path
_ROLES = ("input", "labels", "truth", "run")
_GROUP_BYTES = 2**26  # a row group is the least that one task reads


def takes_frames[Method: Callable[..., Any]](method: Method) -> Method:
    """Lets a method of `Archive` take a DataFrame for any of its tables, and gives it a path."""
    signature = inspect.signature(method)

    @wraps(method)
    def with_paths(archive: Any, *positional: Any, **named: Any) -> Any:
        call = signature.bind(archive, *positional, **named)
        with ExitStack() as staged:
            for role, table in call.arguments.items():
                if role in _ROLES and _is_frame(table):
                    # The archive is the one place that executors are known to reach. The driver
                    # holds the other tables anyway, so for them the archive may be read-only.
                    place = _hidden_folder(archive._root) if role == "input" else _local_folder()
                    folder = staged.enter_context(place)
                    timed = _is_timed(archive, table, call.arguments.get("input"))
                    call.arguments[role] = staged.enter_context(_staged(table, folder, role, timed))
            return method(*call.args, **call.kwargs)

    return cast(Method, with_paths)


@contextmanager
def naming(place: Location, name: str) -> Iterator[None]:
    """Errors say `name` in place of a temporary file or folder, or of any file in it."""
    try:
        yield
    except KlnpError as error:
        from klnp_spark.formats.files import uri_path

        path = re.escape(uri_path(place.uri))
        error.args = (re.sub(rf"([\w+.-]+:(//[^/]*)?)?{path}(/[\w.-]*\w)?", name, str(error)),)
        raise


def write_arrow(table: pa.Table, file: Location) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    sink, rows = pa.BufferOutputStream(), len(table) * _GROUP_BYTES // max(table.nbytes, 1)
    pq.write_table(table, sink, max(rows, 1), compression="none", use_dictionary=False)
    file.write(sink.getvalue().to_pybytes())


def write_spark(frame: DataFrame, folder: Location) -> None:
    from pyspark.errors import AnalysisException

    try:
        options = {"compression": "none", "parquet.enable.dictionary": "false"}
        frame.write.options(**options).parquet(folder.uri)
    except AnalysisException as error:
        raise InputError(f"The DataFrame cannot be used: {error.getMessage()}") from None


def _is_frame(value: Any) -> bool:
    """Asked without importing any library: no one holds a DataFrame of one not yet loaded."""
    kinds = {"pandas": "DataFrame", "pyspark.sql": "DataFrame", "pyarrow": "Table"}
    return any(isinstance(value, getattr(sys.modules.get(m), k, ())) for m, k in kinds.items())


def _is_timed(archive: Any, frame: Any, input: Any) -> bool:
    """Whether these are labels on footage, where a source and a time stand for an id."""
    from klnp_spark.formats.columns import plain_name
    from klnp_spark.formats.label_times import SOURCE

    titles = frame.column_names if hasattr(type(frame), "column_names") else frame.columns
    if _is_frame(input) or not any(plain_name(str(title)) in SOURCE for title in titles):
        return False
    return archive._has_footage(None if input is None else archive._locate(input))


@contextmanager
def _local_folder() -> Iterator[Location]:
    with tempfile.TemporaryDirectory() as folder:
        yield LocalLocation(Path(folder))


@contextmanager
def _hidden_folder(root: Location) -> Iterator[Location]:
    folder, existed = root / f".given-{uuid.uuid4().hex[:8]}", root.stat()
    try:
        yield folder
    finally:
        with suppress(OSError):  # never hide the failure that led here
            folder.delete()
            # A refused first run leaves no folder behind.
            if not (existed or (root / "stages").entries() or (root / "labels").entries()):
                root.delete()


@contextmanager
def _staged(frame: Any, folder: Location, role: str, timed: bool) -> Iterator[str]:
    place, name = folder / "DataFrame.parquet", f"The {role} DataFrame"
    try:
        if hasattr(type(frame), "to_batches"):
            write_arrow(frame, place)
        elif not hasattr(type(frame), "toArrow"):
            write_arrow(_from_pandas(frame, name, timed), place)
        elif role != "input":
            write_arrow(
                _without_vectors(frame if timed else _with_ids(frame, name)).toArrow(), place
            )
        else:
            write_spark(_with_ids(frame, name), place)
    except OSError as error:
        raise InputError(f"{name} cannot be written to {folder}: {error.strerror}.") from None
    with naming(place, name):
        yield str(place)


def _with_ids(frame: DataFrame, name: str) -> DataFrame:
    from klnp_spark.formats.columns import id_column, listing

    if not id_column(frame.columns, name):
        raise InputError(
            f"{name} has no 'id' column among {listing(frame.columns)}, and Spark's rows have no "
            "fixed order to number them by. Add or rename one, or use klnp_spark.ml.KLNP."
        )
    return frame


def _without_vectors(frame: DataFrame) -> DataFrame:
    from pyspark.sql.pandas.types import to_arrow_schema

    from klnp_spark.formats.features import is_vector, may_be_feature

    fields = to_arrow_schema(frame.schema)
    return frame.drop(*(f.name for f in fields if is_vector(f.type) and may_be_feature(f.name)))


def _from_pandas(frame: pd.DataFrame, name: str, timed: bool) -> pa.Table:
    """With no `id` column, any index but 0, 1, 2 and so on holds the ids."""
    import pandas as pd
    import pyarrow as pa

    from klnp_spark.formats.columns import find_column, plain_name

    columns = [(str(title), cells) for title, cells in frame.items()]
    titles = {plain_name(title) for title, _ in columns}
    for level, title in enumerate(map(str, frame.index.names)):
        if plain_name(title) in {"id", "concept"} - titles:
            columns.append((title, frame.index.get_level_values(level).to_series()))
    numbered = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    if not (timed or numbered or find_column([title for title, _ in columns], "id", name)):
        columns.append(("id", frame.index.to_series()))
    arrays = []
    for title, cells in columns:
        if len(cells) and hasattr(cells.iloc[0], "toArray"):  # Spark's vectors, after toPandas()
            cells = cells.map(lambda vector: vector.toArray(), na_action="ignore")
        try:
            arrays.append(pa.array(cells, from_pandas=True))
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(
                f"{name}: the column {title!r} cannot be read ({error}). Give all its cells one "
                "type, or drop it."
            ) from None
    return pa.table(arrays, [title for title, _ in columns])
