"""A pool under some labels: its scores, and what the default strategy can say about them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from klnp_spark.core.ranking import best_rows
from klnp_spark.feedback.ledger import Labels
from klnp_spark.feedback.lens import Examples, Field
from klnp_spark.feedback.ranker import Ranker
from klnp_spark.feedback.shots import Pool
from klnp_spark.labels import UNKNOWN

_SLIGHT = 0.005  # of a score, which runs from about 0 to 1


@dataclass(frozen=True)
class Standing:
    pool: Pool
    field: Field
    labels: Labels
    examples: Examples
    label: np.ndarray  # 1, 0 or UNKNOWN for each row of the pool
    score: np.ndarray
    wishes: Callable[[], list[np.ndarray]] | None  # None while nothing is known to be relevant
    ranker: Ranker | None

    def ranking(self, count: int, kinds: Sequence[int] = (1, UNKNOWN, 0)) -> list[str]:
        """Ids with each of these labels in turn, best first, and then those outside the pool."""
        ranked: list[str] = []
        for kind in kinds:
            if len(ranked) < count:
                rows = best_rows(self.score, self.label == kind, count - len(ranked))
                ranked += [self.pool.ids[row] for row in rows]
            if kind != UNKNOWN:
                far = (i for i, y in self.labels.items() if y == kind and i not in self.pool.row)
                ranked += islice(far, count - len(ranked))
        return ranked

    def chance(self, id: str) -> float | None:
        """That an unlabelled shot is relevant, if there is anything to go by."""
        if self.ranker and self.wishes and id in self.pool.row:
            return float(self.ranker.chances[self.pool.row[id]])
        return None

    def precision(self, ids: Sequence[str]) -> float:
        """The expected share of these shots that are relevant."""
        return sum(self.labels.get(id_, self.chance(id_) or 0) for id_ in ids) / max(len(ids), 1)

    def reasons(self, id: str, count: int) -> list[tuple[object, float]]:
        """The other examples that most raise this shot's score, then those that most lower it."""
        if not self.ranker or id not in self.pool.row:
            return []
        pulls, keys = self.ranker.pulls(self.pool.row[id]), self.examples.keys
        # A no that lies far away raises a score too, but nobody would call that a reason.
        telling = [at for at in np.argsort(-np.abs(pulls)) if keys[at] != id]
        positive = self.examples.positive
        up = [at for at in telling if positive[at] and pulls[at] > _SLIGHT]
        down = [at for at in telling if not positive[at] and pulls[at] < -_SLIGHT]
        return [(keys[at], float(pulls[at])) for at in up[:count] + down[:count]]
