"""Text in CSV cells: decoding, and the apostrophes that keep it literal.

A spreadsheet runs a cell such as `=1+1`, and our readers drop stray spaces. An apostrophe at the
exposed end guards against both. Text that already looks guarded gets one more, so `unguard`
undoes `guard` exactly.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError

SPACES = " \t\r\n\u00a0"
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
SHEET_ERROR = r"(?i:#n/a|#[a-z/0]+[!?])"  # what a failed formula shows
_EXPOSED_START = f"'*[-=+@{SPACES}]"
_EXPOSED_END = f"[{SPACES}]'*"


def decode(data: bytes, source: str) -> str:
    """UTF-8 text. A byte order mark is left in place."""
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        line = re.split(b"[\r\n]", data[max(0, error.start - 60) : error.start])[-1]
        place = f" after {line.decode('utf-8', 'ignore')!r}" if line else ""
        raise InputError(
            f"{source}: the text is not UTF-8{place}. Save the file in UTF-8."
        ) from None


def guard(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(text, f"({_EXPOSED_END})$", r"\1'")
    return _replace_unless_number(text, f"^({_EXPOSED_START})", r"'\1")


def unguard(cells: pa.Array) -> pa.Array:
    """The text that cells stand for: no stray spaces, and no guarding apostrophes."""
    text = trim(cells)
    # Few files have any apostrophes, and looking is much cheaper than the patterns.
    if pc.any(pc.starts_with(text, "'")).as_py():
        text = _replace_unless_number(text, f"^'({_EXPOSED_START})", r"\1")
    if pc.any(pc.ends_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, f"({_EXPOSED_END})'$", r"\1")
    return text


def trim(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells, SPACES)


def _replace_unless_number(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    number = pc.match_substring_regex(text, f"^'*{NUMBER}$")
    return pc.if_else(number, text, pc.replace_substring_regex(text, pattern, replacement))
