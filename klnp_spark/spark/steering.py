"""The driver's side of many-block propagation: it orders the rounds and decides when to stop."""

from collections import defaultdict
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from klnp_spark.core.krylov import Scalars, Step, pool_sums
from klnp_spark.core.solver import WALK_RESIDUAL
from klnp_spark.errors import ConvergenceError
from klnp_spark.spark import rounds
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.rounds import Order
from klnp_spark.spark.system import Group, Share
from klnp_spark.spark.task import Step as TaskStep
from klnp_spark.store.stage import Stage

_LOCAL_SHARE = 0.1  # of the allowed residual, left for the errors of the blocks' own solves
_AIM = 0.7  # BiCGSTAB's own residual drifts from the true one, so it aims a little lower


class _Course:
    """One system's progress. Its columns are the concepts, then a walk for each distinct mask."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.step: Step | None = None
        self.walk = np.zeros(len(group.first_of_mask))
        self._walk_so_far = self.walk
        self._product_share = 0.02
        self.worst = np.inf

    @property
    def allowed(self) -> np.ndarray:
        """The largest residual, by column, that keeps the error within the tolerance."""
        crossings = 1 + self._walk_so_far[self.group.mask] / (1 - WALK_RESIDUAL)
        return np.r_[self.group.tolerance / crossings, np.full(len(self.walk), WALK_RESIDUAL)]

    def evaluation(self) -> Order:
        self._local = _LOCAL_SHARE * self.allowed
        if self.step is None:
            # How long walks are is not known yet. An error here would cost a restart later.
            self._local[: len(self.group.mask)] /= 50
        return Order(self.step, self._local)

    def evaluated(self, notes: list[tuple[np.ndarray, np.ndarray]]) -> bool:
        """Whether the scores are now proven. If not, BiCGSTAB starts afresh from this residual."""
        residual, self.walk = (np.max(part, axis=0) for part in zip(*notes, strict=True))
        self._walk_so_far = self.walk
        if self.step is not None:
            self._product_share /= 10
        self.scalars, self.step = Scalars(len(residual)), None
        self.worst = ((residual + self._local) / self.allowed).max()
        return bool(self.worst <= 1)

    def product(self) -> Order:
        accuracy = np.minimum(self.allowed, self.group.tolerance / 50)
        accuracy[len(self.group.mask) :] = WALK_RESIDUAL / 10
        return Order(
            self.step, np.where(self.scalars.active, self._product_share * accuracy, np.inf)
        )

    def multiplied(self, notes: list[tuple[np.ndarray, np.ndarray]]) -> bool:
        """Whether BiCGSTAB has finished."""
        sums, gained = map(np.array, zip(*notes, strict=True))
        self._walk_so_far = self.walk + gained.max(axis=0)
        pooled, target = pool_sums(sums), _AIM * self.allowed
        self.step = self.scalars.steer(pooled, target)
        self.worst = (pooled[4] / self.allowed).max()
        return not self.scalars.active.any()


class Rounds:
    def __init__(self, job: Job, stored: DataFrame, shares: list[Share], known: Any) -> None:
        self._job, self._tasks, self.count = job, len(shares), 0
        blocks = job.blocks
        self._shares = blocks.share(shares)
        self._courses = {(s.view, s.group.number): _Course(s.group) for s in shares}
        prepared = blocks.step(stored, rounds.prepare, shares=self._shares, known=known)
        self._pinned = blocks.pin(blocks.read(job.scratch(prepared)[0]), self._tasks)

    def solve(self, scores: dict[str, Any]) -> DataFrame:
        """Run the rounds, and return the score messages."""
        blocks, courses = self._job.blocks, self._courses
        last, notes = self._round(rounds.reach)
        while any(any(changed) for changed in notes.values()):
            last, notes = self._round(rounds.reach, last)
        # Which rows are reached never changes again, and is as long as W, so it is pinned too.
        self._pinned = beside(self._pinned, blocks.pin(blocks.read(last, "reached"), self._tasks))
        evaluated: Stage | None = None
        while True:
            orders = {name: course.evaluation() for name, course in courses.items()}
            final = evaluated is not None
            evaluated, notes = self._round(
                rounds.evaluate, last if final else None, evaluated, keep=True,
                orders=orders, scores=scores if final else None,
            )  # fmt: skip
            proven = [course.evaluated(notes[name]) for name, course in courses.items()]
            if final and all(proven):
                return blocks.read(evaluated, "scores")
            last, finished = evaluated, [False]
            while not all(finished):
                orders = {name: course.product() for name, course in courses.items()}
                last, notes = self._round(
                    rounds.multiply, last, keep=last is evaluated, orders=orders
                )
                finished = [course.multiplied(notes[name]) for name, course in courses.items()]

    def _round(
        self,
        step: TaskStep,
        last: Stage | None = None,
        evaluated: Stage | None = None,
        keep: bool = False,
        **arguments: Any,
    ) -> tuple[Stage, dict[Any, list]]:
        """One job. Its output is stored, so its lineage is one round long and survives failures."""
        job, blocks = self._job, self._job.blocks
        worst = max(course.worst for course in self._courses.values())
        if self.count >= job.settings.propagation.max_rounds:
            raise ConvergenceError(
                f"Propagation did not converge in {self.count} rounds. Raise "
                "propagation.max_rounds, memory.block_mb or propagation.tolerance, or give more labels."
            )
        self.count += 1
        away = f", residual {worst:.0f} times the goal" if np.isfinite(worst) else ""
        job.progress.detail(f"round {self.count}{away}")
        moving = [blocks.read(last, "kept", "sent", "vectors")] if last else []
        moving += [blocks.read(evaluated, "base")] if evaluated else []
        inputs = self._pinned
        if moving:
            inputs = beside(
                inputs, blocks.deliver(beside(*moving).coalesce(job.slots), self._tasks)
            )
        stage, notes = job.scratch(blocks.step(inputs, step, shares=self._shares, **arguments))
        if last and not keep:
            job.discard(last.folder)
        by_system = defaultdict(list)
        for name, value in notes["round"]:
            by_system[name].append(value)
        return stage, by_system
