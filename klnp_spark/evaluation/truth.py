"""What the truth says of each shot and concept."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.core.arrays import spans
from klnp_spark.labels import UNKNOWN, LabelTable

POOLED = -2  # listed with no label: it could have been drawn for judging, and was not
VERDICTS = (POOLED, UNKNOWN, 0, 1)


class Truth:
    def __init__(self, labels: LabelTable, pooled: pa.Table | None) -> None:
        self._labels, self._matrix = labels, labels.matrix
        self.concepts = {concept: column for column, concept in enumerate(labels.concepts)}
        if pooled:
            cells = self._cells(pooled)
            self._matrix[cells] = np.where(self._matrix[cells] < 0, POOLED, self._matrix[cells])

    def forget(self, pairs: pa.Table) -> None:
        """Say nothing more of these pairs of `id` and `concept`."""
        if pairs:
            cells = self._cells(pairs)
            self._matrix[cells] = UNKNOWN

    def rows(self, ids: pa.Array) -> np.ndarray:
        return positions(ids, self._labels.ids)

    def verdicts(self, rows: np.ndarray, concept: str) -> np.ndarray:
        verdicts, known = np.full(len(rows), UNKNOWN, np.int8), np.flatnonzero(rows >= 0)
        verdicts[known] = self._matrix[rows[known], self.concepts[concept]]
        return verdicts

    def totals(self) -> dict[str, np.ndarray]:
        """For each concept, how many shots have each of VERDICTS. UNKNOWN is not counted."""
        width = len(self.concepts)
        counts = np.zeros(width * len(VERDICTS), np.int64)
        for part in spans(len(self._matrix), 2**20 // width):
            flat = self._matrix[part].ravel()
            cells = np.flatnonzero(flat != UNKNOWN)
            bins = cells % width * len(VERDICTS) + (flat[cells] - POOLED)
            counts += np.bincount(bins, minlength=len(counts))
        return dict(zip(self.concepts, counts.reshape(width, -1), strict=True))

    def _cells(self, pairs: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Where these pairs are in the matrix, which from now on is a copy that may be changed."""
        if self._matrix is self._labels.matrix:
            self._matrix = self._matrix.copy()
        rows = self.rows(pairs["id"])
        columns = positions(pairs["concept"], pa.array(self._labels.concepts, pa.string()))
        inside = (rows >= 0) & (columns >= 0)
        return rows[inside], columns[inside]


def positions(wanted: pa.Array, held: pa.Array) -> np.ndarray:
    """Where `held` has each wanted text, or -1."""
    return pc.index_in(wanted, value_set=held).fill_null(-1).to_numpy()
