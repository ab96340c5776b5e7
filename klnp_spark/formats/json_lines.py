"""JSON tables: an object a line, or for labels also one array of objects."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import json as arrow_json

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import decode
from klnp_spark.formats.columns import excerpt, id_column
from klnp_spark.formats.csv_header import BOM
from klnp_spark.formats.features import may_be_feature
from klnp_spark.formats.lines import as_strings, chunks, parse_or_blame, without
from klnp_spark.formats.vectors import SPARK_VECTOR

Record = dict[str, Any]

# Numbers stay as they are written, so that no id is retyped.
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_REMEDY = "Put one object on each line, with the same types as in the first"


@dataclass(frozen=True)
class JsonLayout:
    schema: pa.Schema  # a key that is neither the id nor a feature has the null type

    @staticmethod
    def rows(lines: pa.Array) -> pa.Array:
        return without(lines, "$")

    def parse(self, lines: pa.Array, source: str) -> pa.Table:
        if not len(rows := self.rows(lines)):
            return self.schema.empty_table()
        typed = pa.schema(field for field in self.schema if field.type != pa.null())
        options = arrow_json.ParseOptions(typed, unexpected_field_behavior="ignore")

        def read(text: bytes) -> pa.Table:
            whole = arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1)
            table = arrow_json.read_json(pa.BufferReader(text), whole, options)
            table.validate(full=True)  # the parser lets bytes through that are not UTF-8
            return table

        table = parse_or_blame(rows, read, source, _REMEDY)
        for name in set(self.schema.names) - set(typed.names):
            table = table.append_column(name, pa.nulls(table.num_rows))
        return table.select(self.schema.names)


def json_layout(rows: pa.Array, source: str) -> JsonLayout:
    """The layout that the first rows show. Arrow's own guess would turn some ids into dates."""
    first: Record = {}
    for record in _records(rows, json.JSONDecoder(), source):
        first |= {key: value for key, value in record.items() if first.get(key) in (None, [])}
    types = {key: _type(value) if may_be_feature(key) else None for key, value in first.items()}
    if any(kind not in (None, pa.float64()) for kind in types.values()):
        types = {key: None if kind == pa.float64() else kind for key, kind in types.items()}
    if name := id_column(list(first), source):
        types[name] = pa.int64() if isinstance(first[name], int) else pa.string()
    return JsonLayout(pa.schema((key, kind or pa.null()) for key, kind in types.items()))


def line_records(stream: BinaryIO, source: str) -> Iterator[Record]:
    for _, _, lines in chunks(stream):
        yield from _records(JsonLayout.rows(lines), _AS_WRITTEN, source)


def array_records(stream: BinaryIO, source: str) -> list[Record]:
    try:
        records = _AS_WRITTEN.decode(decode(stream.read(), source).lstrip(BOM))
    except json.JSONDecodeError as error:
        raise InputError(f"{source}: this is not JSON ({error}). Export it again.") from None
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{source}: the array must hold one object for each row.")
    return records


def text_columns(records: Iterable[Record], source: str) -> pa.Table:
    """Each key as a column of text, or for tags of lists of text. Vectors are left out."""
    columns: dict[str, dict[int, Any]] = {}
    count = 0
    for count, record in enumerate(records, 1):
        for key, value in record.items():
            if isinstance(value, list | dict) and may_be_feature(key):
                continue
            columns.setdefault(key, {})[count] = str(value) if isinstance(value, bool) else value
    return pa.table(
        {
            key: _column([cells.get(row) for row in range(1, count + 1)], key, source)
            for key, cells in columns.items()
        }
    )


def _column(cells: list[Any], key: str, source: str) -> pa.Array:
    kind = pa.string()
    if any(isinstance(cell, list) for cell in cells):
        cells, kind = [[cell] if isinstance(cell, str) else cell for cell in cells], pa.list_(kind)
    try:
        return pa.array(cells, kind)
    except pa.ArrowException, UnicodeError:
        raise InputError(
            f"{source}: {key!r} holds something other than text, numbers or lists of them."
        ) from None


def _records(rows: pa.Array, decoder: json.JSONDecoder, source: str) -> Iterator[Record]:
    for line in as_strings(rows, source).to_pylist():
        try:
            record = decoder.decode(line)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{source}: the line {excerpt(line)} is no JSON object. {_REMEDY}.")
        yield record


def _type(value: Any) -> pa.DataType | None:
    if isinstance(value, dict):
        return SPARK_VECTOR if {"type", "values"} <= set(value) else None
    if isinstance(value, list):
        return pa.list_(pa.float64()) if pa.float64() in map(_type, value) else None
    return pa.float64() if type(value) in (int, float) else None
