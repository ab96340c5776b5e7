"""Labels in memory: for each shot and concept, positive, negative or unknown."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError, did_you_mean

UNKNOWN = -1
MAX_CONCEPTS = 50_000
MAX_CELLS = 2_000_000_000


@dataclass(frozen=True, eq=False)
class LabelTable:
    """`matrix[i, j]` is 1, 0 or UNKNOWN (int8) for shot `ids[i]` and concept `concepts[j]`.

    Ids and concepts are distinct and sorted by their bytes. `notices` are for the user: they
    say what reading the file assumed. Tables with the same labels are equal whatever they say.
    """

    ids: pa.Array
    concepts: tuple[str, ...]
    matrix: np.ndarray
    notices: tuple[str, ...] = ()
    pooled: pa.Table | None = None  # `id` and `concept` of the rows that were read with no label

    @classmethod
    def empty(cls) -> Self:
        return cls(pa.array([], pa.string()), (), np.empty((0, 0), np.int8))

    @classmethod
    def from_long(cls, table: pa.Table, source: str) -> Self:
        """From text columns `id` and `concept`, and a `label` of 1, 0, or null or -1 (unknown)."""
        if table.num_rows == 0:
            return cls.empty()
        if table["id"].null_count or table["concept"].null_count:
            raise InputError(f"{source}: a label has no id or no concept. Fill it in or delete it.")
        ids, rows = _sorted_codes(table["id"])
        concepts, columns = _sorted_codes(table["concept"])

        def pair(at: int) -> str:
            return f"id {ids[rows[at]].as_py()!r} and concept {concepts[columns[at]].as_py()!r}"

        labels = table["label"].cast(pa.int8()).fill_null(UNKNOWN).to_numpy()
        if (invalid := (labels < UNKNOWN) | (labels > 1)).any():
            at = int(invalid.argmax())
            raise InputError(f"{source}: the label for {pair(at)} is {labels[at]}. Use 1 or 0.")

        matrix = _all_unknown(len(ids), len(concepts), source)
        cells = rows * np.int32(len(concepts)) + columns  # MAX_CELLS keeps this within int32
        flat, negative = matrix.reshape(-1), labels == 0
        flat[cells[labels == 1]] = 1
        negative_cells = cells[negative]
        if (clash := flat[negative_cells] == 1).any():
            at = int(np.flatnonzero(negative)[clash.argmax()])
            raise InputError(
                f"{source}: there are opposite labels for {pair(at)}. Keep one of them."
            )
        flat[negative_cells] = 0
        pooled = table.select(["id", "concept"]).filter(labels == UNKNOWN)
        return cls(ids, tuple(concepts.to_pylist()), matrix, pooled=pooled)

    def to_long(self) -> pa.Table:
        """The known labels as `id`, `concept`, `label`, sorted by id and then concept."""
        known = self.matrix != UNKNOWN
        rows, columns = np.nonzero(known)
        concepts = pa.array(self.concepts, pa.string()).take(columns)
        return pa.table(
            {"id": self.ids.take(rows), "concept": concepts, "label": self.matrix[known]}
        )

    @property
    def count(self) -> int:
        """How many labels are known."""
        return int(np.count_nonzero(self.matrix != UNKNOWN))

    def overlay(self, newer: LabelTable) -> LabelTable:
        """The union of both tables. Where both know a label, the newer one wins."""
        ids, _ = _sorted_codes(pa.chunked_array([self.ids, newer.ids]))
        concepts = tuple(sorted({*self.concepts, *newer.concepts}))
        matrix, update = self._aligned(ids, concepts), newer._aligned(ids, concepts)
        np.copyto(matrix, update, where=update != UNKNOWN)
        notices = tuple(dict.fromkeys(self.notices + newer.notices))
        return LabelTable(ids, concepts, matrix, notices)

    def changes(self, newer: LabelTable) -> tuple[LabelTable, int]:
        """The labels of `newer` that are new or different, and how many flip a known label."""
        before = self._aligned(newer.ids, newer.concepts)
        changed = (newer.matrix != UNKNOWN) & (newer.matrix != before)
        flips = int(np.count_nonzero(changed & (before != UNKNOWN)))
        rows, columns = np.flatnonzero(changed.any(axis=1)), np.flatnonzero(changed.any(axis=0))
        matrix = np.where(changed, newer.matrix, np.int8(UNKNOWN))[rows].take(columns, axis=1)
        concepts = tuple(newer.concepts[column] for column in columns)
        return LabelTable(newer.ids.take(rows), concepts, matrix, newer.notices), flips

    def select(self, concepts: Sequence[str]) -> LabelTable:
        """Only these concepts, sorted. Every id stays, even one left with no known label."""
        for concept in concepts:
            if concept not in self.concepts:
                raise InputError(
                    f"There are no labels for concept {concept!r}."
                    f"{did_you_mean(concept, self.concepts)} Add some, or leave the concept out."
                )
        chosen = tuple(sorted(set(concepts)))
        columns = [self.concepts.index(concept) for concept in chosen]
        return replace(self, concepts=chosen, matrix=self.matrix.take(columns, axis=1))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, LabelTable)
            and self.concepts == other.concepts
            and self.ids.equals(other.ids)
            and np.array_equal(self.matrix, other.matrix)
        )

    def _aligned(self, ids: pa.Array, concepts: tuple[str, ...]) -> np.ndarray:
        """A new matrix of this table's labels for other ids and concepts."""
        matrix = _all_unknown(len(ids), len(concepts), "The labels")
        rows, own_rows = _matches(ids, self.ids)
        columns, own_columns = _matches(
            pa.array(concepts, pa.string()), pa.array(self.concepts, pa.string())
        )
        matrix[np.ix_(rows, columns)] = self.matrix[np.ix_(own_rows, own_columns)]
        return matrix


def find_ids(wanted: pa.Array | pa.ChunkedArray, held: pa.Array) -> np.ndarray:
    """The position in `held` of each of `wanted`, or −1."""
    return pc.index_in(wanted, value_set=held).fill_null(-1).to_numpy()


def look_of(concept: str) -> str:
    """The same for names that a reader would take for one."""
    return unicodedata.normalize("NFKC", concept).casefold().strip()


def _all_unknown(shots: int, concepts: int, source: str) -> np.ndarray:
    if concepts > MAX_CONCEPTS:
        raise InputError(
            f"{source}: {concepts:,} concepts are over the limit of {MAX_CONCEPTS:,}. Check that "
            "the columns are the right ones, or use several archives."
        )
    if shots * concepts > MAX_CELLS:
        raise InputError(
            f"{source}: {shots:,} shots by {concepts:,} concepts is over the limit of "
            f"{MAX_CELLS:,} pairs. Use fewer concepts in one archive."
        )
    return np.full((shots, concepts), UNKNOWN, np.int8)


def _sorted_codes(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The sorted distinct texts, and each row's position among them."""
    # Hashing first leaves only the distinct values to sort.
    if not pa.types.is_dictionary(column.type):
        column = column.cast(pa.string()).dictionary_encode()
    encoded = column.combine_chunks()
    # A dictionary may hold a text twice, or one that no row uses.
    used = np.bincount(encoded.indices.to_numpy(), minlength=len(encoded.dictionary)) > 0
    texts = pc.if_else(used, encoded.dictionary.cast(pa.string()), None).dictionary_encode()
    encoded = texts.take(encoded.indices)
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order), dtype=np.int32)
    return encoded.dictionary.take(order), rank[encoded.indices.to_numpy()]


def _matches(wanted: pa.Array, held: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The positions, in `wanted` and in `held`, of the values that they share."""
    found = np.flatnonzero((positions := find_ids(wanted, held)) >= 0)
    return found, positions[found]
