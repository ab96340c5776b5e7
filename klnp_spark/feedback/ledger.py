"""The label log as a session sees it: by concept, and in step with other writers."""

import threading
import unicodedata
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.labels import UNKNOWN, LabelTable, look_of
from klnp_spark.store.files import Location
from klnp_spark.store.label_files import is_mark
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.manifest import Manifest

LONGEST_NAME = 200

Labels = dict[str, bool]  # by id, oldest first


class Ledger:
    def __init__(self, root: Location, manifest: Manifest) -> None:
        self._log, self._published = LabelLog(root), manifest.label_entries
        self._lock = threading.RLock()
        self._entries: list[str] = []
        self._table = LabelTable.empty()
        self._marks: list[pa.Table] = []
        self._open: dict[str, Labels] = {}
        self._counts: dict[str, tuple[int, int]] = {}

    def labels(self, concept: str) -> Labels:
        """The same object until they change, and then another. It must be left as it is."""
        with self._lock:
            self._refresh()
            return self._of(concept)

    def counts(self) -> dict[str, tuple[int, int]]:
        """The positives and negatives of each concept that has any."""
        with self._lock:
            self._refresh()
            return {concept: pair for concept, pair in sorted(self._counts.items()) if any(pair)}

    def record(
        self,
        concept: str,
        labels: Mapping[str, bool | None],
        expected: Mapping[str, bool | None] | None = None,
    ) -> None:
        """Store what is news. A label is left alone if it is no longer as `expected`."""
        with self._lock:
            held = self.labels(concept)
            news = {
                id_: label
                for id_, label in labels.items()
                if label != (now := held.get(id_)) and (expected or {}).get(id_, now) == now
            }
            if news:
                self._log.mark(concept, news, self._entries)

    def spell(self, concept: str) -> str:
        """The archive's spelling of a name. Exported labels could not be read back with two."""
        known = self.counts()
        if concept in known:
            return concept
        name = concept.strip()
        if not 0 < len(name) <= LONGEST_NAME or any(
            unicodedata.category(letter) in ("Cc", "Cs") for letter in name
        ):
            raise InputError(
                f"A concept cannot be named {name[:40]!r}. Use one line of 1 to {LONGEST_NAME} "
                "characters."
            )
        return next((other for other in known if look_of(other) == look_of(name)), name)

    def _refresh(self) -> None:
        entries = self._log.entries(self._published)
        seen, news = entries[: len(self._entries)], entries[len(self._entries) :]
        if seen and seen == self._entries and all(map(is_mark, news)):
            for rows in self._log.history(news):
                self._apply(rows)
        else:
            self._table, self._open = self._log.read(entries), {}
            self._marks = list(self._log.history(list(filter(is_mark, entries))))
            yes, no = ((self._table.matrix == label).sum(axis=0).tolist() for label in (1, 0))
            self._counts = dict(zip(self._table.concepts, zip(yes, no, strict=True), strict=True))
        self._entries = entries

    def _apply(self, rows: pa.Table) -> None:
        changed = {c: self._of(c).copy() for c in pc.unique(rows["concept"]).to_pylist()}
        for row in rows.to_pylist():
            labels = changed[row["concept"]]
            labels.pop(row["id"], None)
            if row["label"] is not None:
                labels[row["id"]] = bool(row["label"])
        self._open |= changed
        self._counts |= {concept: tally(labels) for concept, labels in changed.items()}

    def _of(self, concept: str) -> Labels:
        if concept not in self._open:
            labels = self._open[concept] = {}
            if concept in self._table.concepts:
                column = self._table.matrix[:, self._table.concepts.index(concept)]
                # Shuffled, so that the last few of a file's labels are a fair sample of them.
                rows = np.random.default_rng(0).permutation(np.flatnonzero(column != UNKNOWN))
                ids = self._table.ids.take(rows).to_pylist()
                labels.update(zip(ids, (column[rows] == 1).tolist(), strict=True))
            for marks in self._marks:
                for id_ in marks["id"].filter(pc.equal(marks["concept"], concept)).to_pylist():
                    if id_ in labels:
                        labels[id_] = labels.pop(id_)
        return self._open[concept]


def tally(labels: Labels) -> tuple[int, int]:
    """The numbers of positives and of negatives."""
    return (positives := sum(labels.values())), len(labels) - positives
