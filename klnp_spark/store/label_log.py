"""The append-only log of labels, the one part of an archive that cannot be computed again.

An entry is a table of `id`, `concept` and `label`. Writers need no lock, as no file is ever written
twice. Marks are small and many, so they are gathered into packs, where each row keeps the name of
its `entry`. In a mark, a null label makes the label unknown again.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from klnp_spark.errors import ArchiveError
from klnp_spark.labels import UNKNOWN, LabelTable
from klnp_spark.store.files import Location
from klnp_spark.store.label_files import PACKED, is_mark, list_log, name_after
from klnp_spark.store.manifest import Manifest

PACK_SIZE = 128  # marks
_MARKS = pa.schema(
    {"id": pa.string(), "concept": pa.string(), "label": pa.int8(), "entry": pa.string()}
)


class LabelLog:
    def __init__(self, root: Location) -> None:
        self._root, self._folder = root, root / "labels"
        self._packs: dict[str, pa.Table] = {}
        self._packed: set[str] = set()
        self._loose: dict[str, pa.Table] = {}  # the marks that were in no pack when last listed
        self._entries: list[str] = []

    def entries(self, published: Sequence[str] = ()) -> list[str]:
        """Every entry in order. Those that a manifest has `published` must still be there."""
        listing = list_log(self._root)
        found = set(listing.loose)
        for pack in set(listing.packs).difference(self._packs):
            self._packs[pack] = _load(self._folder / PACKED / f"{pack}.parquet")
            found.update(names := pc.unique(self._packs[pack]["entry"]).to_pylist())
            self._packed.update(names)
        self._loose = {name: t for name, t in self._loose.items() if name not in self._packed}
        if news := found.union(published).difference(self._entries):
            self._entries = sorted([*self._entries, *news])
        return list(self._entries)

    def read(self, entries: Sequence[str]) -> LabelTable:
        """The labels as they stand after these entries: a later one corrects an earlier one."""
        labels, erased = None, False
        for rows in self.history(entries):
            if is_mark(source := rows["entry"][0].as_py()):
                rows = _last_words(rows)
            entry = LabelTable.from_long(rows, str(self._folder / f"{source}.parquet"))
            labels = entry if labels is None else labels.overlay(entry)
            if rows["label"].null_count:
                _erase(labels, rows.filter(rows["label"].is_null()))
                erased = True
        if labels is None:
            return LabelTable.empty()
        # A concept whose every label was taken back is no concept.
        return LabelTable.from_long(labels.to_long(), str(self._folder)) if erased else labels

    def current(self, manifest: Manifest) -> LabelTable:
        """The labels now, with any that were logged after `manifest` was published."""
        return self.read(self.entries(manifest.label_entries))

    def history(self, entries: Sequence[str]) -> Iterator[pa.Table]:
        """The rows of these entries in order, each with the name of its `entry`."""
        for marks, names in groupby(entries, is_mark):
            if marks:
                yield self._marks(list(names))
                continue
            for name in names:
                if len(rows := _load(self._folder / f"{name}.parquet")):
                    same = pa.DictionaryArray.from_arrays(np.zeros(len(rows), np.int8), [name])
                    yield rows.append_column("entry", same)

    def append(self, labels: LabelTable, after: Sequence[str]) -> str:
        name = name_after(after, mark=False)
        _store(self._folder, name, labels.to_long())
        return name

    def mark(self, concept: str, labels: Mapping[str, bool | None], after: Sequence[str]) -> str:
        """Append some labels of one concept. They are on disk when this returns."""
        name, count = name_after(after, mark=True), len(labels)
        values = [None if label is None else int(label) for label in labels.values()]
        rows = pa.table([list(labels), [concept] * count, values, [name] * count], schema=_MARKS)
        try:
            self._pack([e for e in after if is_mark(e) and e not in self._packed])
            _store(self._folder, name, rows)
        except OSError as error:
            raise ArchiveError(
                f"The label was not stored, as {self._folder} cannot be written: "
                f"{error.strerror}. Check its permissions and the free space."
            ) from None
        self._loose[name] = rows
        return name

    def _pack(self, names: list[str]) -> None:
        """Two writers may pack the same marks. A row that is read twice says the same twice."""
        if len(names) >= PACK_SIZE:
            pack = f"{names[-1]}.{uuid.uuid4().hex[:8]}"
            _store(self._folder / PACKED, pack, self._marks(names))
            for name in names:
                (self._folder / f"{name}.done").delete()
                (self._folder / f"{name}.parquet").delete()

    def _marks(self, names: list[str]) -> pa.Table:
        for name in names:
            if name not in self._packed and name not in self._loose:
                try:
                    self._loose[name] = _load(self._folder / f"{name}.parquet")
                except ArchiveError:
                    self.entries()  # another writer may have just packed it
                    if name not in self._packed:
                        raise
        parts = [self._loose[name] for name in names if name not in self._packed]
        if len(parts) < len(names):
            packed = pa.concat_tables(self._packs.values())
            parts.append(packed.filter(pc.is_in(packed["entry"], pa.array(names))))
        return pa.concat_tables(parts).sort_by("entry")


def _load(file: Location) -> pa.Table:
    try:
        with file.open() as stream:
            parquet = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
            return parquet.read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise ArchiveError(
            f"The label log is damaged: {file} cannot be read ({error}). Labels cannot be "
            "computed again, so restore that file from a backup."
        ) from None


def _store(folder: Location, name: str, rows: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(rows, sink, write_page_checksum=True)
    (folder / f"{name}.parquet").write(sink.getvalue().to_pybytes())
    (folder / f"{name}.done").write(b"")


def _last_words(rows: pa.Table) -> pa.Table:
    """The last row for each shot and concept."""
    numbered = rows.append_column("row", pa.array(np.arange(len(rows))))
    pairs = numbered.group_by(["id", "concept"], use_threads=False)
    return rows.take(pairs.aggregate([("row", "max")])["row_max"])


def _erase(labels: LabelTable, pairs: pa.Table) -> None:
    rows = pc.index_in(pairs["id"], value_set=labels.ids)
    columns = pc.index_in(pairs["concept"], value_set=pa.array(labels.concepts))
    labels.matrix[rows.to_numpy(), columns.to_numpy()] = UNKNOWN
