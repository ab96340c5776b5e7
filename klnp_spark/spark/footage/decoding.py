"""The step of a `scan` stage, as it runs in a task. `scanning.py` orders it."""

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

from klnp_spark.formats.files import uri_path
from klnp_spark.media.extraction import extract, fingerprint, read_spool
from klnp_spark.media.guard import Guard, Stopped
from klnp_spark.media.shots import Part, PartScan
from klnp_spark.spark.footage.planning import Unit
from klnp_spark.spark.sorting import view_kind
from klnp_spark.spark.task import Note, Output
from klnp_spark.store.catalogue import KEYFRAMES_A_MESSAGE
from klnp_spark.store.messages import Message

# Spark has no reader that streams bytes, but its reader of lines will, if told that these end one.
SEPARATOR = "\x1e\x1f"


class Outcome(NamedTuple):
    unit: int
    digest: str
    result: PartScan | list[Part]  # a subshot's `kept` is its block and row


def decode_paths(batches: Iterator[pa.RecordBatch], shares: list[list[Unit]]) -> Output:
    """Each row is the number of a share, whose files this machine can open."""
    units = (unit for batch in batches for share in batch[0].to_pylist() for unit in shares[share])
    return _decode((unit, unit.file.path) for unit in units)


def decode_streams(batches: Iterator[pa.RecordBatch], reads: list[list[Unit]]) -> Output:
    """A row is a piece of a file, the file's URI, and which of `reads` it is from.

    Decoders seek, so the file goes to the local disk.
    """
    units = [{uri_path(unit.file.path): unit for unit in read} for read in reads]
    rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))

    def copies() -> Iterator[tuple[Unit, str]]:
        for (uri, read), pieces in groupby(rows, itemgetter(1, 2)):
            unit = units[read][uri_path(unquote(uri))]
            with tempfile.NamedTemporaryFile(prefix="klnp-") as copy:
                copy.writelines(piece + SEPARATOR.encode() for piece, _, _ in pieces)
                if copy.tell() - unit.file.size in (0, len(SEPARATOR)):
                    copy.truncate(unit.file.size)
                    copy.flush()
                    yield unit, copy.name

    return _decode(copies())


@cache
def _guard() -> Guard:
    """Spark reuses its Python workers, and so the child that each of them has."""
    return Guard()


def _decode(units: Iterator[tuple[Unit, str]]) -> Output:
    context = TaskContext.get()
    block, rows = context.partitionId() if context else 0, 0
    waiting: list[tuple[bytes, dict[str, np.ndarray]]] = []
    with tempfile.NamedTemporaryFile(prefix="klnp-") as spool:
        _guard().run(fingerprint, spool.name)  # so that a spare task, too, loads the decoder
        for (number, file, part), path in units:
            try:
                digest, result = _guard().run(
                    extract, path, file.source, file.listed, part, spool.name
                )
            except Stopped as error:
                digest, result = "", PartScan(lost=str(error))
            if isinstance(result, PartScan) and result.entries:
                result = _placed(result, block, rows)
                for kept in read_spool(spool.name, len(result.entries)):
                    waiting.append(kept)
                    rows += 1
                    if len(waiting) == KEYFRAMES_A_MESSAGE:
                        yield from _messages(block, rows, waiting)
                        waiting = []
            yield Note("outcome", Outcome(number, digest, result))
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
