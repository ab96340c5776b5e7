"""What every stage works with: Spark, the archive, the settings and the size of a block."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyspark.sql import SparkSession

from klnp_spark.progress import Progress
from klnp_spark.settings import Settings
from klnp_spark.spark.blocks import Blocks, Notes, Work
from klnp_spark.spark.session import LOCAL
from klnp_spark.store.files import Location
from klnp_spark.store.stage import Stage, digest
from klnp_spark.store.writer import Writer

if TYPE_CHECKING:  # these bring in numba, which can load while Spark starts
    from klnp_spark.learn.names import Namer
    from klnp_spark.spark.layout import View

_COPIES = 6  # blocks that a task of the graph's stages has room for


class Job:
    def __init__(
        self,
        session: Callable[[], SparkSession],
        writer: Writer,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._session = session
        self.writer, self.settings, self.progress = writer, settings, progress
        self.stages: dict[str, Stage] = {}
        self.namer: Namer | None = None  # set if concepts can be ranked by name
        self.reused: list[str] = []
        self._scratch: list[Location] = []
        self._views: dict[str, list[View]] = {}

    @cached_property
    def blocks(self) -> Blocks:
        """Spark starts on first use, so a run with nothing to do never waits for it."""
        with self.progress.stage("spark"):
            return Blocks(self._session(), self.progress)

    def start(self) -> Blocks:
        """Start Spark now, and meanwhile import the stages."""
        with ThreadPoolExecutor(1) as pool:
            pool.submit(import_module, "klnp_spark.spark.pipeline")
            return self.blocks

    @property
    def slots(self) -> int:
        """How many tasks run at once. It grows as executors join."""
        cpus = float(self.blocks.context.getConf().get("spark.task.cpus", "1"))
        return max(1, int(self.blocks.context.defaultParallelism / cpus))

    @cached_property
    def block_bytes(self) -> int:
        if (chosen := self.settings.memory.block_mb) is not None:
            return int(chosen * 2**20)
        return min(max(self._task_memory() // _COPIES, 16 * 2**20), 256 * 2**20)

    def _task_memory(self) -> int:
        """The bytes that one task's Python worker can count on."""
        context = self.blocks.context
        conf, master = context._jsc.sc().conf(), str(context.master)

        def size(name: str) -> int:
            return conf.getSizeAsMb(name) * 2**20 if conf.contains(name) else 0

        if re.fullmatch(LOCAL, master):
            # The JVM only passes blocks along, so Python is taken to have three times its heap.
            return (size("spark.driver.memory") or 2**30) * 3 // self.slots
        memory = size("spark.executor.memory") or 2**30
        if master.startswith(("yarn", "k8s")):
            # Their containers are killed past the heap plus this overhead, where Python lives.
            factor = float(conf.get("spark.executor.memoryOverheadFactor", "0.1"))
            memory = size("spark.executor.memoryOverhead") or max(int(memory * factor), 384 * 2**20)
        memory = size("spark.executor.pyspark.memory") or memory
        # Until an executor has joined, there is no telling how many cores share its memory.
        self.blocks.spark.range(1).collect()
        executors = max(1, context._jsc.sc().getExecutorMemoryStatus().size() - 1)
        cores = int(conf.get("spark.executor.cores", "0"))
        tasks = cores / float(conf.get("spark.task.cpus", "1")) or self.slots / executors
        return int(memory / max(1, tasks))

    @property
    def views(self) -> list[View]:
        """The layout of the `cells` stage."""
        from klnp_spark.spark.layout import read_views

        cells = self.stages["cells"]
        if cells.identity not in self._views:
            self._views = {cells.identity: read_views(cells)}
        return self._views[cells.identity]

    def stage(
        self, name: str, made_from: Any, build: Callable[[Location], dict[str, Any]]
    ) -> Stage:
        """The stage made from these things: the stored one if it is whole, or else a new one."""
        if not self.keep(name, made_from):
            with self.working(name):
                self.stages[name] = self.writer.make(name, digest(name, made_from), build)
        return self.stages[name]

    def has(self, name: str, made_from: Any) -> bool:
        return self.writer.find(name, digest(name, made_from)) is not None

    def keep(self, name: str, made_from: Any) -> bool:
        """Use the stored stage that was made from these things, if there is one."""
        self.stages.pop(name, None)
        if stage := self.writer.find(name, digest(name, made_from)):
            self.stages[name] = stage
            self.reused.append(name)
        return stage is not None

    @contextmanager
    def working(self, name: str) -> Iterator[None]:
        """Time some Spark work, and free its caches, broadcasts and scratch files afterwards."""
        with self.blocks.scope(), self.progress.stage(name):
            yield
            self.discard(*self._scratch)

    def scratch(self, work: Work) -> tuple[Stage, Notes]:
        """Store an intermediate result. Unlike a cache, it outlives an executor."""
        self._scratch.append(self.writer.scratch())
        return self.blocks.write(work, self._scratch[-1])

    def discard(self, *folders: Location) -> None:
        for folder in folders:
            folder.delete()
            self._scratch.remove(folder)
