"""Text files with a row a line, in chunks that can be parsed apart."""

from collections.abc import Callable, Iterator
from typing import BinaryIO, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.breaks import unwrapped, whole_lines
from klnp_spark.formats.cells import SPACES, decode
from klnp_spark.formats.columns import excerpt, one_chunk
from klnp_spark.formats.csv_header import BOM

CHUNK_BYTES = 4 << 20
SAMPLE_ROWS = 200


class LineLayout(Protocol):
    """What the driver learns from a file's start, and all that a task needs to parse any lines."""

    def rows(self, lines: pa.Array) -> pa.Array:
        """The lines that are rows: no header, comments or blank lines."""

    def parse(self, lines: pa.Array, source: str) -> pa.Table:
        """Whole lines, without terminators, from any part of the file."""


def split_lines(data: bytes) -> pa.Array:
    return pa.array(unwrapped(data).splitlines(), pa.large_binary())


def chunks(stream: BinaryIO) -> Iterator[tuple[int, int, pa.Array]]:
    """A file's lines, some megabytes at a time, with the offsets at which they start and stop."""
    stream.seek(0)
    start, held = 0, b""
    while data := stream.read(max(CHUNK_BYTES, len(held))):
        if whole := whole_lines(held := held + data):
            yield start, start + len(whole), split_lines(whole)
            start, held = start + len(whole), held[len(whole) :]
    if held:
        yield start, start + len(held), split_lines(held)


def first_rows(stream: BinaryIO, rows: Callable[[pa.Array], pa.Array]) -> pa.Array:
    found = (rows(lines) for _, _, lines in chunks(stream))
    return next(filter(len, found), split_lines(b""))[:SAMPLE_ROWS]


def without(lines: pa.Array, start: str) -> pa.Array:
    """The lines but for blank ones and those that match `start` after any spaces."""
    lines = one_chunk(lines).cast(pa.large_binary())
    skipped = pc.match_substring_regex(lines, rf"^(?:\xef\xbb\xbf)?(?:\s|\xc2\xa0)*(?:$|{start})")
    return lines.filter(pc.invert(skipped)) if skipped.true_count or lines.null_count else lines


def joined(lines: pa.Array) -> bytes:
    """The lines, each with a terminator."""
    lines = pa.concat_arrays([lines, pa.array([b""], lines.type)])
    together = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(together, pa.scalar(b"\n", lines.type))[0].as_py()


def as_strings(lines: pa.Array, source: str) -> pa.Array:
    try:
        return pc.utf8_trim(lines.cast(pa.string()), SPACES + BOM)
    except pa.ArrowInvalid:
        decode(joined(lines), source)  # this names the place
        raise


def parse_or_blame[Parsed](
    lines: pa.Array, parse: Callable[[bytes], Parsed], source: str, remedy: str
) -> Parsed:
    """What a library's parser makes of the lines. If it fails, bisects to name the line."""
    try:
        return parse(joined(lines).removeprefix(BOM.encode()))
    except (ValueError, OverflowError) as error:
        if len(lines) > 1:
            for half in lines[: len(lines) // 2], lines[len(lines) // 2 :]:
                parse_or_blame(half, parse, source, remedy)
        line = excerpt(lines[0].as_py().decode(errors="replace"))
        cause = str(error).removesuffix(" in row 0").rstrip(".")
        raise InputError(f"{source}: the line {line} cannot be read ({cause}). {remedy}.") from None
