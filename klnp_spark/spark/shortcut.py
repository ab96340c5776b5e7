"""The shortcut of local mode, where every task sees the same disk.

Passing a block through the JVM costs more than most steps' arithmetic. So a large record's `data`
is replaced by a reference to where it lies, and Spark routes the references:

    b"stored 17 file:/a/stages/nodes-…/part-00003.parquet"    a row of a stage's file
    b"spilled 4096 2097152 /tmp/spark-…/5f1c…"                  a range of a task's scratch file
"""

import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column
from pyspark.sql import functions as sql

from klnp_spark.store.messages import Deferred, Record
from klnp_spark.store.parts import Part, reading_part, write_part

_INLINE_BYTES = 16_384  # smaller data is quicker to send than to look up
_ARROW = 0xFF  # the first byte of any Arrow stream


def stored_reference() -> Column:
    """What stands for `data` in a stage's file, which Spark then has no need to read."""
    place = (sql.col(f"_metadata.{name}") for name in ("row_index", "file_path"))
    return sql.concat_ws(" ", sql.lit("stored"), *place).cast("binary")


def spill(batches: Iterable[list[Record]], folder: Path) -> Iterator[list[Record]]:
    """All the records as one batch, with large data left in a new file in `folder`."""
    path, sent = folder / uuid.uuid4().hex, list[Record]()
    with path.open("wb") as file:
        for record in (record for batch in batches for record in batch):
            if len(record.data) > _INLINE_BYTES:
                reference = f"spilled {file.tell()} {file.write(record.data)} {path}"
                record = record._replace(data=reference.encode())
            sent.append(record)
    if sent:
        yield sent


def store(batches: Iterable[list[Record]], folder: Path) -> Iterable[list[Record]]:
    """Write the task's file of a stage, and leave the JVM nothing to write."""
    write_part(folder / f"part-{partition_number():05}.parquet", batches)
    return ()


def partition_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def follow(records: Iterable[Record]) -> Iterator[Record]:
    """The records, with data that can be unpacked."""
    parts: dict[str, Part] = {}
    for record in records:
        if memoryview(record.data).cast("B")[0] == _ARROW:
            yield record
            continue
        kind, start, rest = bytes(record.data).decode().split(" ", 2)
        if kind == "spilled":
            size, path = rest.split(" ", 1)
            data = Deferred(partial(_read_spilled, path, int(start), int(size)), int(size))
        else:
            path = unquote(urlsplit(rest).path)
            with reading_part(path):
                part = parts.get(path) or Part(path)
            parts = {path: part}
            data = Deferred(partial(_read_stored, part, path, int(start)), part.size(int(start)))
        yield record._replace(data=data)


def _read_spilled(path: str, start: int, size: int) -> pa.Buffer:
    with pa.OSFile(path) as file:
        file.seek(start)
        return file.read_buffer(size)


def _read_stored(part: Part, path: str, row: int) -> pa.Buffer:
    with reading_part(path):
        return part.data(row)
