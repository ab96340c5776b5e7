"""Finds a CSV file's header, and with it the separator and the title above."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, pairwise, product

import pyarrow as pa

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import NUMBER, SPACES, decode, unguard
from klnp_spark.formats.columns import check_distinct, excerpt, plain_name

BOM = "\ufeff"
HEAD_BYTES = 4 << 20
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100


@dataclass(frozen=True)
class CsvHeader:
    separator: str
    names: tuple[str, ...]  # one for each cell of the header line; '' where it has no name
    lines: tuple[bytes, ...]  # the title and the header, without terminators or the BOM
    size: int  # the offset of the first byte below the header

    @property
    def named(self) -> list[str]:
        return [name for name in self.names if name]

    @property
    def must_be_empty(self) -> list[int]:
        """Unnamed columns, except those at the left edge, which hold row numbers."""
        first = self.names.index(self.named[0])
        return [at for at, name in enumerate(self.names) if not name and at > first]


def split_line(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip(SPACES) for cell in cells]


def find_header(head: bytes, source: str, keys: Collection[str] = ("id",)) -> CsvHeader:
    """The header is the first line that some separator splits into one of `keys` and other names.

    That needs no guess from counting separators, which is left for tables with none of the keys.
    """
    # The default limit of 128 KiB is less than one long vector. This only ever raises it.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    raw = list(islice(io.StringIO(decode(head, source), newline=""), MAX_TITLE_LINES + 2))
    lines = [line.lstrip(BOM).rstrip("\r\n") for line in raw]
    filled = [at for at, line in enumerate(lines) if line.strip(SPACES + SEPARATORS)]
    if not filled:
        raise InputError(f"{source}: the file is empty. Give a table with a header and rows.")
    declared = re.match(r'"?sep=([^\w"\s]|\t)', lines[0], re.IGNORECASE | re.ASCII)
    separators = declared[1] if declared and declared[1].isascii() else SEPARATORS

    def header(at: int, separator: str, cells: list[str]) -> CsvHeader:
        names = tuple(unguard(pa.array(cells, pa.string())).to_pylist())
        above, size = tuple(map(str.encode, lines[: at + 1])), len("".join(raw[: at + 1]).encode())
        return _checked(CsvHeader(separator, names, above, size), lines[:at], source)

    for at, separator in product(filled, separators):
        if any(key in lines[at].casefold() for key in keys):
            cells = split_line(lines[at], separator)
            if _filled(cells) > 1 and any(plain_name(cell) in keys for cell in cells):
                return header(at, separator, cells)
    for (at, below), separator in product(pairwise(filled), separators):
        cells, row = (split_line(lines[line], separator) for line in (at, below))
        lone_vector = cells[1:] and not cells[0] and row[0] and row[-1].startswith("[")
        if (_filled(cells) > 1 or lone_vector) and _heads(cells, row):
            # pandas and R save the rows' names under an empty cell.
            return header(at, separator, [cells[0] or ("id" if row[0] else ""), *cells[1:]])
    for separator in separators + " ":
        if width := _measurements([lines[at] for at in filled], separator):
            return CsvHeader(separator, tuple(f"column {n + 1}" for n in range(width)), (), 0)
    raise InputError(
        f"{source}: there is no header that names two or more columns; the file starts with "
        f"{excerpt(lines[filled[0]])}. Name the columns in the first line, with any ids under "
        "'id', separate them with commas, semicolons, tabs or |, and save as UTF-8."
    )


def _heads(cells: list[str], row: list[str]) -> bool:
    """Whether the cells name all of the row's columns. pandas names them 0, 1, 2 and so on."""
    numbers = [cell for cell in cells if re.fullmatch(NUMBER, cell.replace(",", "."))]
    counted = len(numbers) != 1 and numbers == list(map(str, range(len(numbers))))
    unnamed = any(cell and not name for name, cell in zip(cells[1:], row[1:], strict=False))
    return counted and len(row) >= _filled(cells) and not unnamed and not any(row[len(cells) :])


def _measurements(lines: list[str], separator: str) -> int:
    """The width of a table with no header and fractions in every column, or else 0.

    A column of whole numbers could be ids or labels, and only a header can say.
    """
    rows = [[*filter(None, split_line(line, separator))] for line in lines]
    if len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return 0
    for column in zip(*rows, strict=True):
        cells = [cell.replace(",", ".") for cell in column]
        if not re.fullmatch(NUMBER, cells[0]) or not any(
            re.fullmatch(NUMBER, cell) and float(cell) % 1 for cell in cells
        ):
            return 0
    return len(rows[0])


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _checked(header: CsvHeader, title: list[str], source: str) -> CsvHeader:
    check_distinct(header.named, source)
    # Sorting a sheet together with its header leaves data above it, which is no title.
    for number, line in enumerate(title, 1):
        if _filled(split_line(line, header.separator)) == len(header.named):
            raise InputError(
                f"{source}: line {number}, {excerpt(line)}, is above the header and could be a "
                "title or a row of data. Delete it, or move the header to the top."
            )
    return header
