"""Splits the lines below a CSV header into cells.

Arrow reads regular rows. Whatever it refuses or could misread goes through the standard
library's reader, which evens out harmless irregularities and names the row that is wrong.
"""

import csv
import io
from collections.abc import Collection, Iterator
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import SPACES, decode, trim
from klnp_spark.formats.columns import excerpt, id_column, plain_name
from klnp_spark.formats.csv_header import BOM, CsvHeader

_BLOCK_BYTES = 16 << 20  # Arrow needs a block to hold the longest row


def read_rows(
    body: bytes,
    header: CsvHeader,
    source: str,
    *,
    line_breaks: bool,
    numbers: Collection[str] = (),
    decimal: str = ".",
) -> pa.Table:
    """The named columns, without blank rows. `line_breaks` allows them inside quoted cells.

    Cells are untrimmed strings. The columns in `numbers` come as float64 instead when Arrow can
    read every one of their cells, and are otherwise left for the caller to convert.
    """
    if not header.lines:
        body = body.removeprefix(BOM.encode())
    if not body.endswith(b"\n"):
        body += b"\n"  # so that a quote left open in the last row shows as a line break
    table = _read_regular(body, header, numbers, decimal)
    if table is None:
        rows = list(_checked_rows(decode(body, source), header, source, line_breaks))
        columns = zip(*rows, strict=True) if rows else [()] * len(header.named)
        table = pa.table([pa.array(cells, pa.string()) for cells in columns], header.named)
    return _without_filler(table, header, source)


def _read_regular(
    body: bytes, header: CsvHeader, numbers: Collection[str], decimal: str
) -> pa.Table | None:
    quoted = b'"' in body
    types = {
        str(at): pa.float64() if name in numbers else pa.string()
        for at, name in enumerate(header.names)
    }
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, column_names=list(types)
            ),
            arrow_csv.ParseOptions(delimiter=header.separator, newlines_in_values=quoted),
            arrow_csv.ConvertOptions(column_types=types, null_values=[""], decimal_point=decimal),
        )
    except pa.ArrowInvalid:
        return None
    if quoted and any(map(_has_doubtful_quotes, table.columns)):
        return None
    if not all(pc.all(_blank(table[at]), min_count=0).as_py() for at in header.must_be_empty):
        return None
    named = [at for at, name in enumerate(header.names) if name]
    return table.select(named).rename_columns(header.named)


def _has_doubtful_quotes(column: pa.ChunkedArray) -> bool:
    """Arrow keeps quotes that follow a space, and lets an open quote swallow later rows."""
    if column.type != pa.string():
        return False
    # Copying the bytes and searching them once is many times faster than a search per cell.
    buffers = (chunk.buffers()[2] for chunk in column.chunks)
    texts = (buffer.to_pybytes() for buffer in buffers if buffer is not None)
    if not any(b'"' in text or b"\n" in text or b"\r" in text for text in texts):
        return False
    return pc.any(pc.match_substring_regex(column, '^ +"|[\r\n]')).as_py()


def _checked_rows(
    text: str, header: CsvHeader, source: str, line_breaks: bool
) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    named = [at for at, name in enumerate(header.names) if name]
    unnamed, width = header.must_be_empty, len(header.names)

    def refuse(line: str, fault: str) -> InputError:
        return InputError(f"{source}: the line {excerpt(line.rstrip())} {fault}.")

    start = 0
    for cells in reader:
        record, start = lines[start : reader.line_num], reader.line_num
        if not "".join(cells).strip(SPACES):
            continue
        if len(record) > 1 or cells[-1].endswith(("\r", "\n")):
            if not line_breaks:
                raise refuse(
                    record[0],
                    "has a line break inside quotes, or a quote that is not closed. "
                    "Keep each row on one line, or save the table as Parquet",
                )
            if not _well_quoted(record, header.separator):
                raise refuse(record[0], "has a quote that is not closed. Close or delete it")
        if len(cells) <= named[-1]:
            raise refuse(
                record[0],
                f"has {len(cells)} of the header's {named[-1] + 1} cells. Complete or delete it",
            )
        beyond = [cells[at] for at in unnamed if at < len(cells)] + cells[width:]
        if stray := next((cell for cell in beyond if cell.strip(SPACES)), None):
            raise refuse(
                record[0],
                f"has {excerpt(stray)} in a column that the header does not name. Name the "
                f"column, or quote cells that contain {header.separator!r}; "
                "decimal commas need another separator, such as ';'",
            )
        yield [cells[at] for at in named]


def _well_quoted(record: list[str], separator: str) -> bool:
    try:
        next(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(trim(column), "") if column.type == pa.string() else column.is_null()


def _without_filler(table: pa.Table, header: CsvHeader, source: str) -> pa.Table:
    """Drops blank rows, and the repeats of the header that joining files leaves."""
    id_name = id_column(header.named, source) or header.named[0]
    ids = pc.utf8_trim(table[id_name].cast(pa.string()).fill_null(""), SPACES + BOM + '"')
    # Both kinds of row show in any one column, so clean files cost one column's scan.
    if pc.any(pc.equal(ids, "")).as_py():
        keep = pc.invert(reduce(pc.and_, map(_blank, table.columns)))
        table, ids = table.filter(keep), ids.filter(keep)
    if pc.any(repeat := pc.equal(ids, id_name)).as_py():
        for name in set(header.named) - {id_name}:
            cells = pc.utf8_lower(trim(table[name].cast(pa.string())))
            repeat = pc.and_(repeat, pc.equal(cells, plain_name(name)).fill_null(False))
        table = table.filter(pc.invert(repeat))
    return table
