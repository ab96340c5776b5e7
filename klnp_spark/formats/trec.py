"""TREC runs and qrels: lines of fields between white space, with no header and no quoting.

A topic is a concept, and a document is a shot. White space in a name is written as `%u0020` and
the like. The usual `%20` will not do, as other people's ids hold it and mean it literally.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import NUMBER
from klnp_spark.formats.columns import excerpt, plain_name
from klnp_spark.formats.csv_numbers import to_numbers

SNIFF_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20  # small enough that a block's passes stay in the processor's cache
_QRELS = ("concept", "0", "id", "relevance")
_RUN = ("concept", "Q0", "id", "rank", "score", "tag")

# What C or Python splits a line on, the other control codes, and the byte order mark.
_UNSAFE = "".join(
    map(chr, [*range(0x21), 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029])
) + ("\u202f\u205f\u3000\ufeff")
_CODE = "u(?:" + "|".join(f"{ord(letter):04X}" for letter in _UNSAFE + "#%") + ")"


def looks_like_qrels(head: bytes) -> bool:
    """Whether a file that starts with these bytes is meant as qrels, even if a line is wrong."""
    # The optional field is TRECVID's stratum, so that such a file is refused for what it is.
    return _mostly(rb"\S+\s+Q?[\d.]+\s+\S+(\s+\d+)?\s+[-+]?[\d.]+", head)


def looks_like_run(head: bytes) -> bool:
    """Whether a file that starts with these bytes is meant as a run, even if a line is wrong."""
    return _mostly(rb"\S+\s+\S+\s+\S+\s+[\d.]+\s+\S+(\s.*)?", head)


def read_qrels(stream: BinaryIO, source: str) -> pa.Table:
    """`id`, `concept` and `label`. Any grade from 1 is 1, and a negative one is null: unjudged."""
    schema = pa.schema({"id": pa.string(), "concept": pa.string(), "label": pa.int8()})
    batches = []
    for ids, concepts, grades in _rows(stream, source, _QRELS, "relevance"):
        if (broken := grades != np.floor(grades)).any():
            at = int(broken.argmax())
            raise InputError(
                f"{source}: the relevance for id {ids[at].as_py()!r} and concept "
                f"{concepts[at].as_py()!r} is {grades[at]}. Use 1, 0, or -1 for unjudged."
            )
        labels = pa.array((grades > 0).view(np.int8), mask=grades < 0)
        batches.append(pa.record_batch([ids, concepts, labels], schema))
    return pa.Table.from_batches(batches, schema)


def read_trec_run(stream: BinaryIO, source: str) -> Iterator[pa.Table]:
    """Blocks of `id`, `concept` and `score`. As in trec_eval, the rank is not read."""
    for ids, concepts, scores in _rows(stream, source, _RUN, "score"):
        yield pa.table({"id": ids, "concept": concepts, "score": scores})


def qrels_lines(labels: pa.RecordBatch) -> pa.Buffer:
    return _lines(_escape(labels["concept"]), "0", _escape(labels["id"]), labels["label"])


def run_lines(ranking: pa.RecordBatch) -> pa.Buffer:
    concepts, ids = _escape(ranking["concept"]), _escape(ranking["id"])
    return _lines(concepts, "Q0", ids, ranking["rank"], ranking["score"], "klnp")


def _mostly(pattern: bytes, head: bytes) -> bool:
    lines = [line.strip() for line in head.removeprefix(codecs.BOM_UTF8).splitlines()]
    lines = [line for line in lines if line and not line.startswith(b"#")][:200]
    matches = sum(re.fullmatch(pattern, line) is not None for line in lines)
    return 0 < len(lines) <= 2 * matches and not any(map(_is_header, lines))


def _is_header(line: bytes) -> bool:
    """The rows of a table can look like a TREC file's, but they have names above them."""
    text = line.decode(errors="replace").replace('"', "")
    names = text.count("\t") >= 3 and not any(
        re.fullmatch(NUMBER, cell) for cell in text.split("\t")
    )
    return names or "id" in map(plain_name, re.split(r"[\t,;|]", text))


def _rows(
    stream: BinaryIO, source: str, layout: tuple[str, ...], number: str
) -> Iterator[tuple[pa.Array, pa.Array, np.ndarray]]:
    """Each block's ids, concepts, and values of the field called `number`."""
    first = 1
    while data := stream.read(_BLOCK_BYTES) + stream.readline():
        block = _Block(data, first, source, layout)
        ids, concepts = block.field("id"), block.field("concept")
        if b"%" in data:
            ids, concepts = _unescape(ids), _unescape(concepts)
        yield ids, concepts, to_numbers(block.field(number), ".", block.refuse).to_numpy()
        first += block.line_count


class _Block:
    """Whole lines, split at any run of white space, which Arrow's CSV reader cannot do."""

    def __init__(self, data: bytes, first: int, source: str, layout: tuple[str, ...]) -> None:
        self._first, self._source, self._layout = first, source, layout
        if not data.isascii():
            data = data.replace(codecs.BOM_UTF8, b"")  # joined files have one each
            try:
                data.decode()
            except UnicodeDecodeError as error:
                line = first + data.count(b"\n", 0, error.start)
                raise InputError(
                    f"{source}: line {line:,} is not UTF-8 text. Save the file so."
                ) from None
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._data = b"".join([b"\n", data, b"" if data.endswith(b"\n") else b"\n"])
        octets = np.frombuffer(self._data, np.uint8)
        blank = octets <= ord(" ")
        edges = np.flatnonzero(blank[1:] != blank[:-1]) + 1  # where each field starts and ends
        self._breaks = np.flatnonzero(octets == ord("\n"))
        self.line_count = len(self._breaks) - 1
        starts = np.searchsorted(edges, self._breaks, side="right")  # each line's first edge
        widths = np.diff(starts) // 2
        filled = np.flatnonzero(widths)
        self._lines = filled[octets[edges[starts[filled]]] != ord("#")]
        if (wrong := widths[self._lines] != len(layout)).any():
            at = int(wrong.argmax())
            raise self.refuse(
                at,
                f"{widths[self._lines[at]]} fields, not the {len(layout)} of {' '.join(layout)!r}. "
                "Correct or delete it. A space in a name is written %u0020",
            )
        self._starts = starts[self._lines]
        # With the edges as offsets, fields and the gaps between them are an array, uncopied.
        offsets = pa.py_buffer(np.append(edges, len(octets)).astype(np.int32))
        self._pieces = pa.StringArray.from_buffers(len(edges), offsets, pa.py_buffer(self._data))

    def field(self, name: str) -> pa.Array:
        return self._pieces.take(self._starts + 2 * self._layout.index(name))

    def refuse(self, row: int, cause: str) -> InputError:
        line = self._lines[row]
        text = self._data[self._breaks[line] : self._breaks[line + 1]].decode().strip()
        return InputError(
            f"{self._source}: line {self._first + line:,}, {excerpt(text)}, has {cause}."
        )


def _lines(*fields: pa.Array | str) -> pa.Buffer:
    kind = pa.large_string()
    texts = [pc.cast(field, kind) for field in fields]
    lines = pc.binary_join_element_wise(*texts, pa.scalar(" ", kind))
    lines = pc.binary_join_element_wise(lines, pa.scalar("", kind), pa.scalar("\n", kind))
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines), min_count=0).as_py()]


def _escape(names: pa.Array) -> pa.Array:
    """A leading # would make the line a comment. A % is escaped only where it would be misread."""
    affected = pc.match_substring_regex(names, f"^#|%u|[{_UNSAFE}]")
    return _rewrite(names, affected, f"^#|%(?={_CODE})|[{_UNSAFE}]", lambda s: f"%u{ord(s):04X}")


def _unescape(names: pa.Array) -> pa.Array:
    return _rewrite(
        names, pc.match_substring(names, "%u"), f"%{_CODE}", lambda s: chr(int(s[2:], 16))
    )


def _rewrite(
    names: pa.Array, affected: pa.Array, pattern: str, replace: Callable[[str], str]
) -> pa.Array:
    distinct, substitute = names.filter(affected).dictionary_encode(), re.compile(pattern).sub
    new = [substitute(lambda hit: replace(hit[0]), old) for old in distinct.dictionary.to_pylist()]
    return pc.replace_with_mask(names, affected, pa.array(new, names.type).take(distinct.indices))
