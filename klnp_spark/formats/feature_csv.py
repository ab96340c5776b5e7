"""Feature tables in CSV. The driver reads the layout once; executors parse any lines with it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.breaks import unwrapped, whole_lines
from klnp_spark.formats.cells import NUMBER, trim, unguard
from klnp_spark.formats.columns import excerpt, id_column, one_chunk
from klnp_spark.formats.csv_header import BOM, CsvHeader, find_header, split_line
from klnp_spark.formats.csv_numbers import (
    VECTOR,
    column_type,
    decimal_mark,
    to_numbers,
    to_vectors,
)
from klnp_spark.formats.csv_rows import read_rows
from klnp_spark.formats.features import may_be_feature
from klnp_spark.formats.label_values import are_label_words
from klnp_spark.formats.lines import SAMPLE_ROWS, joined, without

_TOTALS = r"(?i)^\W*(grand )?(total|sum|gesamt)"


@dataclass(frozen=True)
class CsvLayout:
    """How to read one CSV file. Columns that cannot be features are strings in `schema`."""

    schema: pa.Schema
    header: CsvHeader
    decimal: str

    def rows(self, lines: pa.Array) -> pa.Array:
        separator = f"\\x{ord(self.header.separator):02x}"
        lines = without(lines, rf'(?:""|[\s{separator}]|\xc2\xa0)*$')
        above = [
            start + line + end
            for line in self.header.lines
            for start in (b"", BOM.encode())
            for end in (b"", b"\r")
        ]
        is_above = pc.is_in(lines, value_set=pa.array(above, lines.type))
        return lines.filter(pc.invert(is_above)) if is_above.true_count else lines

    def only(self, names: Collection[str]) -> CsvLayout:
        """A layout that leaves all other columns as text, whatever their cells hold."""
        schema = self.schema
        for name in set(schema.names).difference(names):
            schema = schema.set(schema.get_field_index(name), pa.field(name, pa.string()))
        return replace(self, schema=schema)

    def parse(self, lines: pa.Array, source: str) -> pa.Table:
        body = joined(self.rows(lines))
        numbers = {field.name for field in self.schema if field.type == pa.float64()}
        rows = read_rows(
            body, self.header, source, line_breaks=False, numbers=numbers, decimal=self.decimal
        )
        return self._convert(rows, source)

    def _convert(self, rows: pa.Table, source: str) -> pa.Table:
        id_name = id_column(self.schema.names, source)
        ids = unguard(one_chunk(rows[id_name])) if id_name else None

        def refuse(name: str, row: int, cause: str) -> InputError:
            if ids is None:
                start = self.header.separator.join(str(cells[row]) for cells in rows.columns[:9])
            place = f"the row {excerpt(start)}" if ids is None else f"id {ids[row].as_py()!r}"
            return InputError(f"{source}: in column {name!r}, {place} has {cause}.")

        columns, kinds = rows.columns, zip(self.schema.types, rows.schema.types, strict=True)
        for at, (name, (wanted, found)) in enumerate(zip(self.schema.names, kinds, strict=True)):
            if wanted == pa.string():
                columns[at] = ids if name == id_name else unguard(columns[at].cast(wanted))
            elif wanted == VECTOR:
                columns[at] = to_vectors(one_chunk(columns[at]), partial(refuse, name))
            elif found != wanted:
                columns[at] = to_numbers(columns[at], self.decimal, partial(refuse, name))
        return pa.table(columns, schema=self.schema)


def csv_layout(head: bytes, source: str, complete: bool) -> tuple[pa.Table, CsvLayout]:
    """The rows and layout that a file's first bytes show. With `complete`, they are all of it."""
    lines = head if complete else whole_lines(head)
    too_long = InputError(
        f"{source}: no whole row fits in the first {len(head):,} bytes. Save the table as Parquet."
    )
    if not lines and not complete:
        raise too_long
    header = find_header(lines := unwrapped(lines), source)
    body = lines[header.size :]
    rows = read_rows(body, header, source, line_breaks=False, numbers=_likely(body, header))
    if rows.num_rows == 0 and not complete:
        raise too_long

    types = {field.name: field.type for field in rows.schema if may_be_feature(field.name)}
    cells = {name: trim(one_chunk(rows[name])) for name in types if types[name] == pa.string()}
    # A column that is empty so far may yet hold numbers, unless this is all of it.
    undecided = pa.string() if complete and rows.num_rows else pa.float64()
    for name, column in cells.items():
        types[name] = pa.string() if are_label_words(column) else column_type(column, undecided)
    if VECTOR in types.values():
        # Scalars beside vectors are ignored, so a bad cell among them must not stop the run.
        types = {name: kind for name, kind in types.items() if kind == VECTOR}
    schema = pa.schema([(name, types.get(name, pa.string())) for name in header.named])
    numeric = [column for name, column in cells.items() if types.get(name) == pa.float64()]
    decimal = decimal_mark(numeric, header.separator, source)
    layout = CsvLayout(schema, header, decimal)
    if complete:
        _check_no_totals(rows, layout, source)
    return layout._convert(rows[:SAMPLE_ROWS], source), layout


def _check_no_totals(rows: pa.Table, layout: CsvLayout, source: str) -> None:
    """A last row that is named and filled as a spreadsheet's totals are would pass for a shot."""
    id_name = id_column(rows.column_names, source)
    if not id_name or len(rows) < 3 or not re.search(_TOTALS, name := str(rows[id_name][-1])):
        return
    numbers = [c.to_numpy() for c in layout._convert(rows, source) if c.type == pa.float64()]
    if numbers and all(np.isclose(c[:-1].sum(), c[-1], rtol=0.01, atol=0.01) for c in numbers):
        raise InputError(f"{source}: the last row, {name!r}, holds totals and no shot. Delete it.")


def _likely(body: bytes, header: CsvHeader) -> set[str]:
    """The columns that start with a number. Having Arrow confirm them is quicker than patterns."""
    if header.separator == ";":  # where a point may group thousands
        return set()
    first = re.split(rb"[\r\n]", body.lstrip(b"\r\n"), maxsplit=1)[0].decode()
    cells = zip(header.names, split_line(first, header.separator), strict=False)
    is_number = re.compile(NUMBER).fullmatch
    return {name for name, cell in cells if is_number(cell) and may_be_feature(name)}
