"""Which files go into the next job of decoding, and to which of its tasks."""

import heapq
import math
from collections import deque
from typing import NamedTuple

from klnp_spark.media.shots import Part, Sharing
from klnp_spark.store.catalogue import File

PART_S = 600  # of a long video, for one task
LEAST_PART_S = 60  # where cores would otherwise be idle
_COPIES = 8  # of a file at a URI, as each part's task is sent all of it
_TASK_BYTES = 2**28
_SPARE_BYTES = 2**24
_TASK_FILES = 1024
_TASK_FILES_DEEP = 128  # a scan is embedded in one job, and a model takes far longer over a picture
_TASKS_A_SLOT = 4


class Unit(NamedTuple):
    number: int
    file: File
    part: Part | Sharing  # the latter until the file has been looked at


Queue = deque[tuple[File, list[Part]]]  # a file's parts, once they are known, stay together


class Batch:
    """The next job's units, taken from the front of the queue. All are local, or none."""

    def __init__(self, queue: Queue, slots: int, deep: bool) -> None:
        self.local = _is_local(queue[0][0])
        self._least = 1 / (_TASK_FILES_DEEP if deep else _TASK_FILES)
        taken, load = [], 0.0
        while queue and load < _TASKS_A_SLOT * slots and _is_local(queue[0][0]) == self.local:
            taken.append(queue.popleft())
            load += len(taken[-1][1]) or self._cost(taken[-1][0])
        size = sum(file.size for file, _ in taken)
        self.units: list[Unit] = []
        for file, parts in taken:
            cores = max(1, round(slots * file.size / size))
            sharing = Sharing(PART_S, cores, LEAST_PART_S)
            if not self.local:
                sharing = Sharing(math.inf, min(cores, _COPIES), LEAST_PART_S)
            for part in list[Part | Sharing](parts) or [sharing]:
                self.units.append(Unit(len(self.units), file, part))
        # A large file may turn out to have parts, so some tasks are there only to start decoders.
        self.tasks = min(math.ceil(load / slots) * slots, len(self.units) + size // _SPARE_BYTES)

    def shares(self) -> list[list[Unit]]:
        """The dearest first, each to the task that has least."""
        costs = [1 if isinstance(u.part, Part) else self._cost(u.file) for u in self.units]
        shares: list[list[Unit]] = [[] for _ in range(self.tasks)]
        loads = [(0.0, task) for task in range(self.tasks)]
        for unit in sorted(self.units, key=lambda unit: -costs[unit.number]):
            load, task = loads[0]
            shares[task].append(unit)
            heapq.heapreplace(loads, (load + costs[unit.number], task))
        return shares

    def reads(self) -> list[list[Unit]]:
        """Spark reads a file once however often it is named. So each part is a read of its own,
        and the whole files together are one."""
        whole = [unit for unit in self.units if isinstance(unit.part, Sharing)]
        parts = [[unit] for unit in self.units if isinstance(unit.part, Part)]
        return parts + [whole] * bool(whole)

    def _cost(self, file: File) -> float:
        """The share of a task that a whole file is likely to need."""
        return min(1, self._least + file.size / _TASK_BYTES)


def _is_local(file: File) -> bool:
    return file.path.startswith("/")
