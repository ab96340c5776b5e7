"""The driver's side of many-block propagation: it orders the rounds and decides when to stop."""

from collections import defaultdict
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from pyspark import Broadcast
from pyspark.sql import DataFrame

from klnp_spark.core.orthomin import Iterate, next_step
from klnp_spark.core.solver import WALK_RESIDUAL
from klnp_spark.errors import ConvergenceError
from klnp_spark.spark import rounds
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.rounds import Order, Report
from klnp_spark.spark.system import Group, Share
from klnp_spark.spark.task import Step
from klnp_spark.store.stage import Stage

_LOCAL_SHARE = 0.1  # of the allowed residual, left for the errors of the blocks' own solves
_CROSSINGS = 50  # assumed until walks have been measured
_MEMORY, _MOST_MEMORY = 2, 32  # directions that Orthomin remembers; more if it stalls
_STALL = 10  # rounds in which the residual has not halved


class _Course:
    """One system's progress. Its columns are the concepts, then a walk for each distinct mask."""

    def __init__(self, group: Group) -> None:
        self.group, masks = group, len(group.first_of_mask)
        self._mask = np.r_[group.mask, np.arange(masks)]
        self._crossings = self._evaluated_crossings = np.zeros(masks)
        self._order = Order(np.empty(0))
        self._product_share, self._memory = 0.2, _MEMORY
        self.worst = np.inf  # the residual, as a multiple of what is allowed

    def _allowed(self, at_least: float = 0) -> np.ndarray:
        """The largest residual, by column, that keeps the error within the tolerance."""
        crossings = 1 + np.maximum(self._crossings, at_least) / (1 - WALK_RESIDUAL)
        walks = np.full(len(crossings), WALK_RESIDUAL)
        return np.r_[self.group.tolerance / crossings[self.group.mask], walks]

    def coarsened(self, notes: list[Any]) -> None:
        """Invert each mask's problem on regions, from the blocks' parts of it."""
        pulling, self._inverses = sum(note[1] for note in notes), []
        for parts in zip(*(note[0] for note in notes), strict=True):
            matrix, free = (reduce(add, terms) for terms in zip(*parts, strict=True))
            inverse = np.linalg.inv(matrix.toarray() + np.diag((free == 0) + 1e-9 * free))
            # Blocks report the pull on all rows with edges, and this mask frees only some.
            self._inverses.append(inverse * free / np.maximum(pulling, 1))

    def evaluation(self) -> Order:
        self._order = self._order._replace(accuracy=_LOCAL_SHARE * self._allowed(_CROSSINGS))
        return self._order

    def evaluated(self, reports: list[Report]) -> bool:
        """Whether the scores are now proven. If not, Orthomin starts afresh from this residual."""
        self._evaluated_crossings = np.zeros_like(self._crossings)
        residual, pull = self._pool(reports)
        self._evaluated_crossings = self._crossings
        self.worst = ((residual + self._order.accuracy) / self._allowed()).max()
        self._product_share /= 10
        self._pulls = Iterate.start(pull)  # follows the blocks' iterates, summed by region
        self._active, self._history = np.ones(len(residual), bool), list[float]()
        self._order = Order(self._order.accuracy)
        return bool(self.worst <= 1)

    def product(self) -> Order:
        shift = np.zeros(self._pulls.r.shape, np.float32)
        for mask, inverse in enumerate(self._inverses):
            shift[:, self._mask == mask] = inverse @ self._pulls.r[:, self._mask == mask]
        accuracy = self._product_share * self._allowed(_CROSSINGS)
        accuracy[len(self.group.mask) :] /= _CROSSINGS
        self._order = self._order._replace(
            accuracy=np.where(self._active, accuracy, np.inf), shift=shift
        )
        return self._order

    def multiplied(self, reports: list[Report]) -> bool:
        """Whether Orthomin has finished."""
        residual, pull = self._pool(reports)
        excess = residual / self._allowed()
        self.worst = excess.max()
        self._history.append(self.worst)
        if len(self._history) > _STALL and self.worst > self._history[-1 - _STALL] / 2:
            self._memory, self._history = min(2 * self._memory, _MOST_MEMORY), []
        # How small a concept's residual must be is not known until its walk is.
        unfinished = (excess > 1) | (excess > 1)[len(self.group.mask) :][self._mask]
        sums = reduce(add, (report.sums for report in reports))
        step, self._active = next_step(sums, self._active, self._memory)
        self._active &= unfinished
        self._pulls = self._pulls.advance(step, np.zeros_like(pull), pull)
        self._order = Order(self._order.accuracy, step, self._order.shift)
        return not self._active.any()

    def _pool(self, reports: list[Report]) -> tuple[np.ndarray, np.ndarray]:
        residual, crossings, pull, _ = zip(*reports, strict=True)
        self._crossings = self._evaluated_crossings + np.max(crossings, axis=0)
        return np.max(residual, axis=0), reduce(add, pull).astype(np.float64)


class Rounds:
    def __init__(self, job: Job, stored: DataFrame, shares: list[Share], known: Broadcast) -> None:
        self._job, self._tasks, self.count = job, len(shares), 0
        blocks = job.blocks
        self._shares = blocks.share(shares)
        self._courses = {s.name: _Course(s.group) for s in shares}
        prepared = blocks.step(stored, rounds.prepare, shares=self._shares, known=known)
        self._pinned = blocks.pin(blocks.read(job.scratch(prepared)[0]), self._tasks)

    def solve(self, scores: dict[str, Any]) -> DataFrame:
        """Run the rounds, and return the score messages."""
        job, blocks, courses = self._job, self._job.blocks, self._courses
        last, notes = self._round(rounds.reach)
        while any(any(changed) for changed in notes["round"].values()):
            last, notes = self._round(rounds.reach, last)
        settled = blocks.pin(
            blocks.read(last, "reached", "free", "kept start", "sent start"), self._tasks
        )
        self._pinned = beside(self._pinned, settled)
        orders = {name: course.evaluation() for name, course in courses.items()}
        evaluated, notes = self._round(rounds.evaluate, orders=orders, scores=None)
        for name, course in courses.items():
            course.coarsened(notes["coarse"][name])
            course.evaluated(notes["round"][name])
        while True:
            last, finished = evaluated, [False]
            while not all(finished):
                orders = {name: course.product() for name, course in courses.items()}
                spent, (last, notes) = last, self._round(rounds.multiply, last, orders=orders)
                finished = [c.multiplied(notes["round"][name]) for name, c in courses.items()]
                if spent is not evaluated:
                    job.discard(spent.folder)
            orders = {name: course.evaluation() for name, course in courses.items()}
            evaluated, notes = self._round(
                rounds.evaluate, last, evaluated, orders=orders, scores=scores
            )
            proven = [course.evaluated(notes["round"][name]) for name, course in courses.items()]
            if all(proven):
                return blocks.read(evaluated, "scores")

    def _round(
        self,
        step: Step,
        last: Stage | None = None,
        evaluated: Stage | None = None,
        **arguments: Any,
    ) -> tuple[Stage, dict[str, dict[Any, list]]]:
        """One job. Its output is stored, so its lineage is one round long and survives failures."""
        job, blocks = self._job, self._job.blocks
        if self.count >= job.settings.propagation.max_rounds:
            raise ConvergenceError(
                f"Propagation did not converge in {self.count} rounds. Give more labels, or raise "
                "propagation.max_rounds, propagation.tolerance or memory.block_mb."
            )
        self.count += 1
        worst = max(course.worst for course in self._courses.values())
        away = f", residual {worst:.0f} times the goal" if np.isfinite(worst) else ""
        job.progress.detail(f"round {self.count}{away}")
        moving = [blocks.read(last, "kept", "sent", "iterate")] if last else []
        moving += [blocks.read(evaluated, "base")] if evaluated else []
        inputs = self._pinned
        if moving:
            inputs = beside(
                inputs, blocks.deliver(beside(*moving).coalesce(job.slots), self._tasks)
            )
        with blocks.scope():
            shared = {name: blocks.share(value) for name, value in arguments.items()}
            stage, notes = job.scratch(blocks.step(inputs, step, shares=self._shares, **shared))
        by_system: dict[str, dict[Any, list]] = defaultdict(lambda: defaultdict(list))
        for kind, noted in notes.items():
            for name, value in noted:
                by_system[kind][name].append(value)
        return stage, by_system
