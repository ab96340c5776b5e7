"""A user's table files: opening one, and telling its format from what it holds."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, Literal, Protocol

import pyarrow as pa

from klnp_spark.errors import InputError

Kind = Literal["parquet", "npy", "npz", "sheet", "arff", "libsvm", "json", "json lines", "csv"]

_SNIFF_BYTES = 1 << 20
_START = rb"(?:\xef\xbb\xbf)?\s*+"
_PAIR = rb"(?:qid|\d+):[-+.\w]+"
_TEXT: dict[Kind, bytes] = {
    "arff": rb"(?:%[^\r\n]*+\s*+)*+(?i:@relation)",
    "json lines": rb'(?:(?://|#)[^\r\n]*+\s*+)*+\{\s*["}]',  # so that a comment is named
    "json": rb"\[\s*[{\]]",
    # Comments, a line of sizes and rows of labels alone may come before the first index:value.
    "libsvm": rb"(?:(?:#[^\r\n]*+|[-+\d., ]++(?=[\r\n]))\s*+)*+(?:[-+\d.,]+[ \t]+)?"
    + rb"%s(?:[ \t]+%s[ \t]|(?:[ \t]+%s)?[ \t]*(?:[\r\n#]|$))" % (_PAIR, _PAIR, _PAIR),
}


class File(Protocol):
    """A file or a folder. `str` gives its name for messages."""

    def open(self) -> BinaryIO: ...

    def files(self) -> Sequence[File]:
        """This file, or those below this folder."""

    def siblings(self, suffix: str) -> Sequence[File]:
        """The files beside this one whose names end so."""


def is_table(file: File) -> bool:
    """Whether a file in a folder of tables is one of them, and not Mulan's list of labels."""
    return not str(file).lower().endswith(".xml")


def uri_path(uri: str) -> str:
    """A file's path alone, since Spark may spell the rest of its URI otherwise."""
    return posixpath.normpath(re.sub(r"^[\w+.-]+:(//[^/]*)?", "", uri))


@contextmanager
def reading(file: object) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{file}: the file is damaged or cannot be read ({cause}). Copy or save it again."
        ) from error


def in_turn(location: File) -> Iterator[tuple[str, BinaryIO]]:
    """Each file's name and stream. A folder may have more parts than can be open at once."""
    for file in location.files():
        with reading(file), file.open() as stream:
            yield str(file), stream


def read_start(stream: BinaryIO, size: int) -> bytes:
    """The first bytes, with the stream left at its start."""
    stream.seek(0)
    start = stream.read(size)
    stream.seek(0)
    return start


def kind_of(stream: BinaryIO) -> Kind:
    """Extensions say little: LIBSVM files end in .txt, and Spark's JSON Lines in .json."""
    magic = read_start(stream, 6)
    if magic.startswith(b"PAR1"):
        return "parquet"
    if magic == b"\x93NUMPY":
        return "npy"
    if magic.startswith(b"PK\x03\x04"):
        arrays = all(name.endswith(".npy") for name in zipfile.ZipFile(stream).namelist())
        stream.seek(0)
        return "npz" if arrays else "sheet"
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        return "sheet"
    head = read_start(stream, _SNIFF_BYTES)
    return next((kind for kind, start in _TEXT.items() if re.match(_START + start, head)), "csv")
