"""What runs inside a task: a step reads its inbox, and yields messages and notes."""

import gc
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import Accumulator, Broadcast, TaskContext
from threadpoolctl import threadpool_limits

from klnp_spark.core.arrays import groups, spans
from klnp_spark.errors import KlnpError
from klnp_spark.spark.session import smuggle
from klnp_spark.spark.shortcut import follow, partition_number
from klnp_spark.store.messages import (
    PART_BYTES,
    Message,
    Record,
    Rows,
    as_batch,
    pack,
    read_records,
    take,
    unpack,
)


class Note(NamedTuple):
    """A small result for the driver."""

    kind: str
    value: Any


Output = Iterator[Message | Note]
Sink = Callable[[Iterator[list[Record]]], Iterable[list[Record]]]  # takes what a step sends
Step = Callable[..., Iterable[Message | Note]]


class Inbox:
    """One block's records, in the order of the DataFrames that they came from."""

    def __init__(self, records: Iterator[Record]) -> None:
        self._records = records
        self._next = next(records, None)
        self.block = -1 if self._next is None else self._next.block

    def stream(self, *kinds: str, turn: int | None = None) -> Iterator[Record]:
        """The records at the front, for as long as they are of these kinds and this turn.

        No kinds means any.
        """
        while record := self._next:
            if (kinds and record.kind not in kinds) or turn not in (None, record.turn):
                return
            if record.block != self.block:
                raise RuntimeError(f"blocks {self.block} and {record.block} share a partition")
            self._next = next(self._records, None)
            yield record

    def gather(self, *kinds: str, turn: int | None = None, spare: float = 0) -> dict[str, Rows]:
        """The same records, joined by kind. A kind with no records is left out."""
        by_kind = defaultdict(list)
        for record in self.stream(*kinds, turn=turn):
            by_kind[record.kind].append(record)
        return {kind: unpack(by_kind.pop(kind), spare) for kind in list(by_kind)}


def scatter(kind: str, blocks: np.ndarray, rows: Rows, turn: int = 0) -> Iterator[Message]:
    """Send each row to its own block."""
    for block, chosen in groups(blocks):
        yield from send_rows(block, kind, rows, chosen, turn)


def send_rows(
    block: int, kind: str, rows: Rows, chosen: np.ndarray, turn: int = 0
) -> Iterator[Message]:
    """The `chosen` rows, a record at a time, which spares fresh memory for a copy of them all."""
    row_bytes = sum(array.nbytes // max(len(array), 1) for array in rows.values())
    for part in spans(max(len(chosen), 1), PART_BYTES // (row_bytes + 1)):
        yield Message(block, kind, take(rows, chosen[part]), turn)


class Task(NamedTuple):
    """A step with its arguments, as sent to the executors."""

    step: Step
    arguments: dict[str, Any]
    notes: Accumulator
    serial: int
    sink: Sink = iter

    def on_frames(self, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """As a pandas UDF."""
        rows = (row for frame in frames for row in frame[list(Record._fields)].itertuples(False))
        for records in self._send(self._on_records(map(Record._make, rows))):
            yield as_batch(records).to_pandas()

    def on_batches(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """As an Arrow UDF, which spares a copy of every message."""
        received = (record for batch in batches for record in read_records(batch))
        return map(as_batch, self._send(self._on_records(received)))

    def on_table(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """As an Arrow UDF on a user's table, whose batches the step gets as they are."""
        return map(as_batch, self._send(self._run(batches, partition_number())))

    def _on_records(self, records: Iterator[Record]) -> Iterator[list[Record]]:
        inbox = Inbox(follow(records))
        if inbox.block >= 0:
            yield from self._run(inbox, inbox.block)
        deque(records, 0)  # Spark reuses a worker only if it has read all its input

    def _send(self, batches: Iterator[list[Record]]) -> Iterator[list[Record]]:
        try:
            yield from self.sink(batches)
        except KlnpError as error:
            raise smuggle(error) from None

    def _run(self, source: Any, origin: int) -> Iterator[list[Record]]:
        context = TaskContext.get()
        _limit_threads(max(1, int(context.cpus())) if context else 1)
        _freeze(len(sys.modules))
        arguments = {
            name: value.value if isinstance(value, Broadcast) else value
            for name, value in self.arguments.items()
        }
        batch, size, part, noted = [], 0, count(), count()
        for item in self.step(source, **arguments):
            if isinstance(item, Note):
                # The key makes a retried task's notes replace the first attempt's.
                self.notes.add({(self.serial, origin, next(noted)): item})
                continue
            for data in pack(item.rows):
                batch.append(Record(item.block, origin, item.kind, item.turn, next(part), data))
                size += len(data)
                if size >= PART_BYTES * 0.9:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch
        pa.default_memory_pool().release_unused()  # the worker lives on, for other stages


@cache
def _limit_threads(cpus: int) -> None:
    """Spark sets OMP_NUM_THREADS, but a stray OPENBLAS_NUM_THREADS would overrule it."""
    threadpool_limits(cpus)


@cache
def _freeze(modules: int) -> None:
    """Spark collects garbage after every task, and going over the imports took most of its time."""
    gc.freeze()
