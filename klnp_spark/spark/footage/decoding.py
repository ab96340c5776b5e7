"""The step of a `scan` stage, as it runs in a task. `scanning.py` orders it."""

import math
import posixpath
import re
import tempfile
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from klnp_spark.media.extraction import extract, fingerprint, read_spool
from klnp_spark.media.guard import Guard, Stopped
from klnp_spark.media.shots import PartScan
from klnp_spark.media.video import Part
from klnp_spark.spark.sorting import view_kind
from klnp_spark.spark.task import Note, Output
from klnp_spark.store.catalogue import KEYFRAMES_A_MESSAGE, File
from klnp_spark.store.messages import Message

# Spark has no reader that streams bytes, but its reader of lines will, if told that these end one.
SEPARATOR = "\x1e\x1f"


class Unit(NamedTuple):
    file: File
    part: Part | None = None  # None until the file has been looked at


class Outcome(NamedTuple):
    unit: int
    digest: str
    result: PartScan | list[Part]  # a subshot's `kept` is its block and row


def decode_paths(
    batches: Iterator[pa.RecordBatch], shares: list[list[tuple[int, Unit]]], part_s: float
) -> Output:
    """Each row is the number of a share, whose files this machine can open."""
    units = (unit for batch in batches for share in batch[0].to_pylist() for unit in shares[share])
    return _decode(((at, unit, unit.file.path) for at, unit in units), part_s)


def decode_streams(batches: Iterator[pa.RecordBatch], units: list[Unit]) -> Output:
    """Rows are pieces of files, and their URIs. Decoders seek, so a file goes to the local disk."""
    places = {_path(unit.file.path): at for at, unit in enumerate(units)}
    rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))

    def copies() -> Iterator[tuple[int, Unit, str]]:
        for uri, pieces in groupby(rows, itemgetter(1)):
            unit = units[at := places[_path(unquote(uri))]]
            with tempfile.NamedTemporaryFile(prefix="klnp-") as copy:
                copy.writelines(piece + SEPARATOR.encode() for piece, _ in pieces)
                if copy.tell() - unit.file.size in (0, len(SEPARATOR)):
                    copy.truncate(unit.file.size)
                    copy.flush()
                    yield at, unit, copy.name

    return _decode(copies(), math.inf)


def _path(uri: str) -> str:
    return posixpath.normpath(re.sub(r"^[\w+.-]+:(//[^/]*)?", "", uri))


@cache
def _guard() -> Guard:
    """Spark reuses its Python workers, and so the child that each of them has."""
    return Guard()


def _decode(units: Iterator[tuple[int, Unit, str]], part_s: float) -> Output:
    context = TaskContext.get()
    block, rows = context.partitionId() if context else 0, 0
    waiting: list[tuple[bytes, dict[str, np.ndarray]]] = []
    with tempfile.NamedTemporaryFile(prefix="klnp-") as spool:
        for at, (file, part), path in units:
            digest = ""
            try:
                digest = _guard().run(fingerprint, path)
                result = _guard().run(
                    extract, path, file.source, file.listed, part, part_s, spool.name
                )
            except Stopped as error:
                result = PartScan(lost=str(error))
            if isinstance(result, PartScan) and result.entries:
                result = _placed(result, block, rows)
                for kept in read_spool(spool.name):
                    waiting.append(kept)
                    rows += 1
                    if len(waiting) == KEYFRAMES_A_MESSAGE:
                        yield from _messages(block, rows, waiting)
                        waiting = []
            yield Note("outcome", Outcome(at, digest, result))
    if waiting:
        yield from _messages(block, rows, waiting)


def _placed(scan: PartScan, block: int, first: int) -> PartScan:
    return scan._replace(
        entries=[
            entry._replace(subshot=entry.subshot._replace(kept=(block, first + entry.subshot.kept)))
            for entry in scan.entries
        ]
    )


def _messages(block: int, rows: int, kept: list[tuple[bytes, dict[str, np.ndarray]]]) -> Output:
    jpegs, vectors = zip(*kept, strict=True)
    kind = f"keyframes:{(rows - 1) // KEYFRAMES_A_MESSAGE}"
    yield Message(block, kind, {"jpeg": pa.array(jpegs, pa.binary())})
    for view in vectors[0]:
        yield Message(block, view_kind(view), {"point": np.stack([each[view] for each in vectors])})
