"""Finds a CSV file's header, and with it the separator and the title above."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import SPACES, decode, unguard
from klnp_spark.formats.columns import excerpt, plain_name

BOM = "\ufeff"
HEAD_BYTES = 4 << 20
SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 100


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


def whole_lines(head: bytes) -> bytes:
    """The start of a file without its last line, which may stop in the middle of a character."""
    return head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]


def split_line(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip(SPACES) for cell in cells]


def find_header(head: bytes, source: str) -> CsvHeader:
    """The header is the first line that some separator splits into `id` and other names.

    Every table has an id column, so this needs no guess from counting separators.
    """
    # The default limit of 128 KiB is less than one long vector. This only ever raises it.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    lines: list[str] = []
    size = 0
    for raw in islice(io.StringIO(decode(head, source), newline=""), _MAX_TITLE_LINES + 1):
        size += len(raw.encode())
        lines.append(raw.lstrip(BOM).rstrip("\r\n"))
        declared = re.match(r'"?sep=([^\w"\s]|\t)', lines[0], re.IGNORECASE | re.ASCII)
        separators = declared[1] if declared and declared[1].isascii() else SEPARATORS
        for separator in separators:
            cells = split_line(lines[-1], separator)
            if "id" in map(plain_name, cells) and _filled(cells) > 1:
                names = tuple(unguard(pa.array(cells, pa.string())).to_pylist())
                header = CsvHeader(separator, names, tuple(map(str.encode, lines)), size)
                _check(header, lines[:-1], source)
                return header
    first = next((line for line in lines if line.strip(SPACES + SEPARATORS)), None)
    if first is None:
        raise InputError(f"{source}: the file is empty. Give a table with a header and rows.")
    raise InputError(
        f"{source}: there is no header with an 'id' column and at least one other; the file "
        f"starts with {excerpt(first)}. Name the columns in the first line, separate them with "
        "commas, semicolons, tabs or |, and save as UTF-8."
    )


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _check(header: CsvHeader, title: list[str], source: str) -> None:
    name, times = Counter(header.named).most_common(1)[0]
    if times > 1:
        raise InputError(f"{source}: {times} columns are named {name!r}. Rename or delete some.")
    # Sorting a sheet together with its header leaves data above it, which is no title.
    for number, line in enumerate(title, 1):
        if _filled(split_line(line, header.separator)) == len(header.named):
            raise InputError(
                f"{source}: line {number}, {excerpt(line)}, is above the header and could be a "
                "title or a row of data. Delete it, or move the header to the top."
            )
