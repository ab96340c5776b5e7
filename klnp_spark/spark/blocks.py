"""Blocks on Spark: DataFrames of messages, and the few ways in which they move.

    stored = blocks.read(stage)                          # a partition for each stored block
    sent = blocks.step(stored, function)                 # a Python UDF on each
    done = blocks.step(blocks.deliver(sent, n), other)   # partition b holds the messages for b

A large input that several steps need is pinned, and messages are delivered beside it, so that only
the messages are shuffled. All sharing by broadcast is in this module too.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, reduce
from itertools import count
from typing import Any

import numpy as np
from pyspark import AccumulatorParam, Broadcast, StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from klnp_spark.errors import PlatformError
from klnp_spark.progress import Progress
from klnp_spark.spark.session import spark_failures
from klnp_spark.spark.task import Step, Task
from klnp_spark.store.files import Location
from klnp_spark.store.messages import ARROW_SCHEMA, PART_BYTES, Rows, read_records, unpack
from klnp_spark.store.stage import Stage, part_files

Notes = defaultdict[str, list[Any]]  # by kind, in the order of the blocks that made them

_SCHEMA = from_arrow_schema(ARROW_SCHEMA)
_DESCRIPTION = "spark.job.description"  # names a job in Spark's UI and event log
_SQL = {
    # Adaptive execution would merge partitions, and a partition is a block.
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.unionOutputPartitioning": "true",
    # A retried step may batch its messages differently, and either attempt's are as good.
    "spark.sql.shuffle.orderIndependentChecksum.enabled": "false",
    "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch": "false",
    "spark.sql.files.maxRecordsPerFile": "0",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.caseSensitive": "true",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2 * PART_BYTES),
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.sql.classic.shuffleDependency.fileCleanup.enabled": "true",
    "spark.sql.artifact.isolation.enabled": "false",
    # Parquet pages carry checksums, so Hadoop's .crc files beside local ones would add nothing.
    "fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
    "fs.file.impl.disable.cache": "true",
    "parquet.page.verify-checksum.enabled": "true",
}
_WHOLE_FILES = dict.fromkeys(
    ["spark.sql.files.maxPartitionBytes", "spark.sql.files.openCostInBytes"], str(2**40)
)
_PARQUET = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.block.size": str(PART_BYTES),
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
    "parquet.column.statistics.enabled#data": "false",
}


class _Union(AccumulatorParam):
    def zero(self, value: dict) -> dict:
        return {}

    def addInPlace(self, held: dict, more: dict) -> dict:
        held.update(more)
        return held


class Blocks:
    """A private session on the caller's SparkContext, whose own settings stay as they were."""

    def __init__(self, spark: SparkSession, progress: Progress) -> None:
        if not hasattr(spark, "_jsparkSession") or "connect" in type(spark).__module__:
            raise PlatformError(
                "Spark Connect has no broadcast variables, which klnp-spark needs. Use a classic "
                "session or spark-submit."
            )
        self.spark, self.progress = spark.newSession(), progress
        self.context = spark.sparkContext
        # The caller's Hadoop properties, such as credentials, apply here too.
        hadoop = {k: v for k, v in spark.conf.getAll.items() if not k.startswith("spark.")}
        self._configure(hadoop | _SQL | _WHOLE_FILES)
        self._notes = self.context.accumulator({}, _Union())
        self._serial, self._reported = 0, 0
        self._held = ExitStack()

    def reader(self) -> Any:
        """A DataFrameReader that takes paths literally, brackets and stars included."""
        return self.spark.read.option("__globPaths__", "false")

    def read(self, stage: Stage, *kinds: str) -> DataFrame:
        frame = self.reader().schema(_SCHEMA).parquet(stage.folder.uri)
        return frame.where(sql.col("kind").isin(*kinds)) if kinds else frame

    def step(self, messages: DataFrame, step: Step, **arguments: Any) -> DataFrame:
        """Call `step(inbox, **arguments)` on each partition. It gets a broadcast's value."""
        task = self._task(step, arguments)
        return messages.mapInArrow(lambda batches: task.on_batches(iter(batches)), _SCHEMA)

    def pandas_step(self, messages: DataFrame, step: Step, **arguments: Any) -> DataFrame:
        """The same, as a pandas UDF."""
        task = self._task(step, arguments)
        return messages.mapInPandas(lambda frames: task.on_frames(iter(frames)), _SCHEMA)

    def source(self, table: DataFrame, step: Step, **arguments: Any) -> DataFrame:
        """The same for any other table, which the step gets as Arrow batches."""
        task = self._task(step, arguments)
        return table.mapInArrow(lambda batches: task.on_table(iter(batches)), _SCHEMA)

    def deliver(self, messages: DataFrame, blocks: int, by_turn: bool = False) -> DataFrame:
        """Shuffle each message to the partition with its block's number."""
        slot = sql.expr(f"array({','.join(map(str, _slots(blocks)))})[block]")
        delivered = messages.withColumn("slot", slot).repartition(blocks, "slot")
        return delivered.sortWithinPartitions("turn") if by_turn else delivered

    def pin(self, messages: DataFrame, blocks: int, held: ExitStack | None = None) -> DataFrame:
        """Deliver once and keep on the executors' disks, until `held` or else the scope ends."""
        pinned = self.deliver(messages, blocks).persist(StorageLevel.DISK_ONLY)
        self._release(pinned.unpersist, held or self._held)
        return pinned

    def share(self, value: Any) -> Broadcast:
        """Broadcast, until the scope ends."""
        shared = self.context.broadcast(value)
        self._release(shared.destroy, self._held)
        return shared

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._held
        try:
            with spark_failures(), ExitStack() as self._held:
                yield
        finally:
            self._held = outer

    @contextmanager
    def splitting(self, size: int, batch_rows: int) -> Iterator[None]:
        """Read users' files in pieces of about `size` bytes, in place of a task for each file."""
        self._configure(dict(zip(_WHOLE_FILES, (size, min(size, PART_BYTES)), strict=True)))
        self._configure({"spark.sql.parquet.columnarReaderBatchSize": batch_rows})
        try:
            yield
        finally:
            self._configure(_WHOLE_FILES)

    def write(self, messages: DataFrame, folder: Location) -> tuple[Stage, Notes]:
        """Run a job that stores its messages, a file for each partition."""
        with self._job() as notes:
            messages.write.options(**_PARQUET).parquet(folder.uri)
        return Stage(folder, "", part_files(folder), {}), notes

    def run(self, messages: DataFrame) -> Notes:
        """Run a job for its notes alone."""
        with self._job() as notes:
            messages.collect()
        return notes

    def fetch(self, messages: DataFrame) -> dict[int, Rows]:
        """Bring a few messages of one kind to the driver, by block."""
        by_block = defaultdict(list)
        with self._job():
            for record in read_records(messages.toArrow()):
                by_block[record.block].append(record)
        return {block: unpack(records) for block, records in by_block.items()}

    def _configure(self, properties: dict[str, Any]) -> None:
        for name, value in properties.items():
            self.spark.conf.set(name, str(value))

    def _task(self, step: Step, arguments: dict[str, Any]) -> Task:
        self._serial += 1
        return Task(step, arguments, self._notes, self._serial)

    @staticmethod
    def _release(free: Any, held: ExitStack) -> None:
        def quietly() -> None:
            with suppress(Exception):  # Spark may be gone, and its failure is the one to report
                free(blocking=True)

        held.callback(quietly)

    @contextmanager
    def _job(self) -> Iterator[Notes]:
        notes: Notes = defaultdict(list)
        done = threading.Event()
        threading.Thread(target=self._watch, args=[done], daemon=True).start()
        described = self.context.getLocalProperty(_DESCRIPTION)
        self.context.setLocalProperty(_DESCRIPTION, f"klnp {self.progress.activity}")
        try:
            yield notes
        finally:
            done.set()
            self.context.setLocalProperty(_DESCRIPTION, described)  # type: ignore[arg-type]
            heard, self._notes.value = self._notes.value, {}
        for (serial, _, _), note in sorted(heard.items(), key=lambda item: item[0]):
            if serial > self._reported:  # not from a straggler of an earlier job
                notes[note.kind].append(note.value)
        self._reported = self._serial

    def _watch(self, done: threading.Event) -> None:
        with suppress(Exception):  # progress is not worth failing a job for
            while not done.wait(0.5):
                tracker = self.context.statusTracker()
                stages = [s for s in map(tracker.getStageInfo, tracker.getActiveStageIds()) if s]
                finished = sum(stage.numCompletedTasks for stage in stages)
                self.progress.tasks(finished, sum(stage.numTasks for stage in stages) or 1)


def beside(*delivered: DataFrame) -> DataFrame:
    """A union. Delivered or pinned DataFrames join partition by partition, in this order."""
    return reduce(lambda first, second: first.union(second), delivered)


def readdress(messages: DataFrame, targets: Sequence[Sequence[int]]) -> DataFrame:
    """Copy each message of block b to the blocks targets[b]."""
    table = ",".join(f"array({','.join(map(str, row))})" for row in targets)
    return messages.withColumn("block", sql.explode(sql.expr(f"array({table})[block]")))


@cache
def _slots(blocks: int) -> list[int]:
    """For each partition, an integer that Spark's hash partitioning sends there.

    Spark keeps a union's partitions together only under hash partitioning.
    """
    for size in (blocks * 16**power for power in count(1)):
        partitions, slots = np.unique(_murmur(np.arange(size)) % blocks, return_index=True)
        if len(partitions) == blocks:
            break
    return slots.tolist()


def _murmur(values: np.ndarray) -> np.ndarray:
    """Spark's `hash` of 32-bit integers: MurmurHash3 with the seed 42."""
    mixed = values.astype(np.uint32) * np.uint32(0xCC9E2D51)
    mixed = (mixed << 15 | mixed >> 17) * np.uint32(0x1B873593) ^ np.uint32(42)
    mixed = (mixed << 13 | mixed >> 19) * np.uint32(5) + np.uint32(0xE6546B64) ^ np.uint32(4)
    mixed = (mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35)
    return (mixed ^ mixed >> 16).view(np.int32)
