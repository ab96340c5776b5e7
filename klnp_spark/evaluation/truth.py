"""What the truth says of each shot and concept."""

import numpy as np
import pyarrow as pa

from klnp_spark.core.arrays import groups, spans
from klnp_spark.labels import UNKNOWN, LabelTable, find_ids

POOLED = -2  # listed with no label: it could have been drawn for judging, and was not
VERDICTS = (POOLED, UNKNOWN, 0, 1)


class Truth:
    """A *cell* is a place in the flattened matrix of labels, which may be too large to copy."""

    def __init__(self, labels: LabelTable, pooled: pa.Table | None = None) -> None:
        self._labels, self._flat = labels, labels.matrix.ravel()
        self.concepts = {concept: column for column, concept in enumerate(labels.concepts)}
        listed = self._cells(pooled)
        self._pooled = listed[self._flat[listed] == UNKNOWN]
        rows, columns = np.divmod(self._pooled, len(self.concepts))
        self._pooled_rows = {labels.concepts[column]: rows[at] for column, at in groups(columns)}

    def rows(self, ids: pa.Array) -> np.ndarray:
        return find_ids(ids, self._labels.ids) if self.concepts else np.full(len(ids), -1)

    def verdicts(self, rows: np.ndarray, concept: str) -> np.ndarray:
        """For these rows of the labels, where -1 is a shot that they do not list."""
        verdicts, known = np.full(len(rows), UNKNOWN, np.int8), np.flatnonzero(rows >= 0)
        verdicts[known] = self._labels.matrix[rows[known], self.concepts[concept]]
        if concept in self._pooled_rows:
            pooled = np.zeros(len(self._labels.ids) + 1, bool)
            pooled[self._pooled_rows[concept]] = True
            verdicts[pooled[rows]] = POOLED
        return verdicts

    def totals(self, without: pa.Table) -> dict[str, np.ndarray]:
        """For each concept, how many shots have each of VERDICTS. UNKNOWN is not counted."""
        left_out = self._cells(without)
        counts = self._count(np.setdiff1d(self._pooled, left_out, assume_unique=True))
        counts -= self._count(left_out[self._flat[left_out] != UNKNOWN])
        for part in spans(len(self._flat), 2**20):
            counts += self._count(part.start + np.flatnonzero(self._flat[part] != UNKNOWN))
        return dict(zip(self.concepts, counts.reshape(-1, len(VERDICTS)), strict=True))

    def _count(self, cells: np.ndarray) -> np.ndarray:
        """By concept and then by verdict, of cells that have a label or are pooled."""
        verdicts = np.where(self._flat[cells] == UNKNOWN, POOLED, self._flat[cells])
        bins = cells % len(self.concepts) * len(VERDICTS) + (verdicts - POOLED)
        return np.bincount(bins, minlength=len(self.concepts) * len(VERDICTS))

    def _cells(self, pairs: pa.Table | None) -> np.ndarray:
        """The distinct cells, ascending, of some pairs of `id` and `concept`."""
        if not pairs:
            return np.empty(0, np.int64)
        rows = self.rows(pairs["id"])
        columns = find_ids(pairs["concept"], pa.array(self._labels.concepts, pa.string()))
        cells = (rows * np.int64(len(self.concepts)) + columns)[(rows >= 0) & (columns >= 0)]
        cells.sort()
        return cells[np.diff(cells, prepend=-1) > 0]
