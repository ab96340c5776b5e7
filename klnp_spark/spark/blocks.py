"""Blocks on Spark: DataFrames of messages, and the few ways in which they move.

    stored = blocks.read(stage)                          # a partition for each stored block
    sent = blocks.step(stored, function)                 # a Python UDF on each
    done = blocks.step(blocks.deliver(sent, n), other)   # partition b holds the messages for b

A large input that several steps need is pinned, and messages are delivered beside it, so that only
the messages are shuffled. All sharing by broadcast is in this module too.
"""

import re
import shutil
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from pyspark import AccumulatorParam, Broadcast, StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from klnp_spark.errors import PlatformError, interruptible
from klnp_spark.progress import Progress
from klnp_spark.spark.properties import PARQUET, SQL, WHOLE_FILES
from klnp_spark.spark.session import LOCAL, spark_failures
from klnp_spark.spark.shortcut import follow, spill, store, stored_reference
from klnp_spark.spark.slots import slots_for
from klnp_spark.spark.task import Sink, Step, Task
from klnp_spark.store.files import LocalLocation, Location
from klnp_spark.store.messages import ARROW_SCHEMA, PART_BYTES, Rows, read_records, unpack
from klnp_spark.store.stage import Stage, part_files

Notes = defaultdict[str, list[Any]]  # by kind, in the order of the blocks that made them

_SCHEMA = from_arrow_schema(ARROW_SCHEMA)
_DESCRIPTION = "spark.job.description"  # names a job in Spark's UI and event log


class _Union(AccumulatorParam):
    def zero(self, value: dict) -> dict:
        return {}

    def addInPlace(self, held: dict, more: dict) -> dict:
        held.update(more)
        return held


class Work(NamedTuple):
    """A step on its input. It becomes a DataFrame once it is known where its messages go."""

    inputs: DataFrame
    task: Task
    udf: str  # the method of the task that Spark calls
    spill_to: Path | None  # in local mode, where messages wait for the next step

    def frame(self) -> DataFrame:
        """The messages, for another step."""
        return self.sent(partial(spill, folder=self.spill_to) if self.spill_to else iter)

    def sent(self, sink: Sink) -> DataFrame:
        """What `sink` passes on of the messages."""
        call = getattr(self.task._replace(sink=sink), self.udf)
        apply = self.inputs.mapInPandas if self.udf == "on_frames" else self.inputs.mapInArrow
        return apply(lambda batches: call(iter(batches)), _SCHEMA)


Messages = DataFrame | Work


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
        self._configure(hadoop | SQL | WHOLE_FILES)
        self._notes = self.context.accumulator({}, _Union())
        self._serial, self._reported = 0, 0
        self._held = ExitStack()
        self._spill_to: Path | None = None
        if re.fullmatch(LOCAL, str(self.context.master)):
            self._spill_to = Path(self.context._temp_dir, f"klnp-{uuid.uuid4().hex}")

    def reader(self) -> Any:
        """A DataFrameReader that takes paths literally, brackets and stars included."""
        return self.spark.read.option("__globPaths__", "false")

    def read(self, stage: Stage, *kinds: str) -> DataFrame:
        frame = self.reader().schema(_SCHEMA).parquet(stage.folder.uri)
        if self._spill_to and isinstance(stage.folder, LocalLocation):
            frame = frame.withColumn("data", stored_reference())
        return frame.where(sql.col("kind").isin(*kinds)) if kinds else frame

    def step(self, messages: DataFrame, step: Step, **arguments: Any) -> Work:
        """Call `step(inbox, **arguments)` on each partition. It gets a broadcast's value."""
        return self._work(messages, step, arguments, "on_batches")

    def pandas_step(self, messages: DataFrame, step: Step, **arguments: Any) -> Work:
        """The same, as a pandas UDF."""
        return self._work(messages, step, arguments, "on_frames")

    def source(self, table: DataFrame, step: Step, **arguments: Any) -> Work:
        """The same for any other table, which the step gets as Arrow batches."""
        return self._work(table, step, arguments, "on_table")

    def deliver(self, messages: Messages, blocks: int, by_turn: bool = False) -> DataFrame:
        """Shuffle each message to the partition with its block's number."""
        slot = sql.expr(f"array({','.join(map(str, slots_for(blocks)))})[block]")
        delivered = beside(messages).withColumn("slot", slot).repartition(blocks, "slot")
        return delivered.sortWithinPartitions("turn") if by_turn else delivered

    def pin(self, messages: DataFrame, blocks: int) -> DataFrame:
        """Deliver stored messages once, and keep them until the scope ends."""
        pinned = self.deliver(messages, blocks).persist(StorageLevel.DISK_ONLY)
        self._release(pinned.unpersist, self._held)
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
        self._configure(dict(zip(WHOLE_FILES, (size, min(size, PART_BYTES)), strict=True)))
        self._configure({"spark.sql.parquet.columnarReaderBatchSize": batch_rows})
        try:
            yield
        finally:
            self._configure(WHOLE_FILES)

    def write(self, work: Work, folder: Location) -> tuple[Stage, Notes]:
        """Run a job that stores its messages, a file for each partition."""
        with self._job() as notes:
            if self._spill_to and isinstance(folder, LocalLocation):
                folder.path.mkdir(parents=True)
                work.sent(partial(store, folder=folder.path)).collect()
            else:
                work.sent(iter).write.options(**PARQUET).parquet(folder.uri)
        return Stage(folder, "", part_files(folder), {}), notes

    def run(self, messages: Messages) -> Notes:
        """Run a job for its notes alone."""
        with self._job() as notes:
            beside(messages).collect()
        return notes

    def fetch(self, messages: Messages) -> dict[int, Rows]:
        """Bring a few messages of one kind to the driver, by block."""
        by_block = defaultdict(list)
        with self._job():
            for record in follow(read_records(beside(messages).toArrow())):
                by_block[record.block].append(record)
            return {block: unpack(by_block.pop(block)) for block in list(by_block)}

    def _configure(self, properties: dict[str, Any]) -> None:
        for name, value in properties.items():
            self.spark.conf.set(name, str(value))

    def _work(self, inputs: DataFrame, step: Step, arguments: dict[str, Any], udf: str) -> Work:
        self._serial += 1
        return Work(inputs, Task(step, arguments, self._notes, self._serial), udf, self._spill_to)

    @staticmethod
    def _release(free: Any, held: ExitStack) -> None:
        def quietly() -> None:
            # Spark may be gone, and its failure is the one to report.
            with suppress(Exception), interruptible():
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
            if self._spill_to:
                self._spill_to.mkdir()
            yield notes
        finally:
            done.set()
            if self._spill_to:
                shutil.rmtree(self._spill_to, ignore_errors=True)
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


def beside(*messages: Messages) -> DataFrame:
    """A union. Delivered or pinned DataFrames join partition by partition, in this order."""
    frames = (part.frame() if isinstance(part, Work) else part for part in messages)
    return reduce(lambda first, second: first.union(second), frames)


def readdress(messages: DataFrame, targets: Sequence[Sequence[int]]) -> DataFrame:
    """Copy each message of block b to the blocks targets[b]."""
    table = ",".join(f"array({','.join(map(str, row))})" for row in targets)
    return messages.withColumn("block", sql.explode(sql.expr(f"array({table})[block]")))
