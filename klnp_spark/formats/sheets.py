"""Spreadsheets. A sheet becomes CSV, so that titles, headers and empty rows mean the same."""

import csv
import io
from collections.abc import Collection
from functools import partial
from typing import Any, BinaryIO

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import listing, plain_name
from klnp_spark.formats.csv_header import MAX_TITLE_LINES


def sheet_as_csv(stream: BinaryIO, source: str, keys: Collection[str] = ("id",)) -> BinaryIO:
    """The one sheet with any of `keys` in its header, or else the only one that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(stream)
        sheet = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = {name: sheet(name).to_python(preserve_errors=True) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(
            f"{source}: this is no spreadsheet, or it is damaged or has a password ({error}). "
            "Unpack a zip file; save a spreadsheet again as .xlsx."
        ) from None
    filled = [name for name, rows in sheets.items() if rows]
    tables = [name for name in filled if _has_key(sheets[name], keys)] or filled
    if len(tables) > 1:
        raise InputError(
            f"{source}: each of the sheets {listing(tables)} could be the table. Save the right "
            "one as a file of its own."
        )
    text = io.StringIO()
    csv.writer(text).writerows(map(_text, row) for name in tables for row in sheets[name])
    return io.BytesIO(text.getvalue().encode())


def _has_key(rows: list[list[Any]], keys: Collection[str]) -> bool:
    return any(plain_name(str(cell)) in keys for row in rows[: MAX_TITLE_LINES + 1] for cell in row)


def _text(cell: Any) -> str:
    # A sheet stores every number as a float, and shows 7.0 as 7.
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return " ".join(str(getattr(cell, "value", cell)).splitlines())  # an error's is such as #N/A
