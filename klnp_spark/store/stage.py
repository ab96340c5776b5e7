"""A stage: an immutable folder of Parquet messages, named by a hash of what it was made from."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from klnp_spark.errors import ArchiveError
from klnp_spark.store.files import Location

if TYPE_CHECKING:
    from klnp_spark.store.messages import Record, Rows


def digest(*ingredients: Any) -> str:
    return hashlib.sha256(json.dumps(ingredients, sort_keys=True).encode()).hexdigest()[:16]


def part_files(folder: Location) -> dict[str, int]:
    return {entry.name: entry.size for entry in folder.entries() if entry.name.startswith("part-")}


@dataclass(frozen=True)
class Stage:
    folder: Location
    key: str
    files: dict[str, int]  # each part's size
    info: dict[str, Any]

    @property
    def identity(self) -> str:
        """The folder's name. Making a stage again gives a new one, as its blocks may differ."""
        return self.folder.uri.rpartition("/")[2]

    @property
    def whole(self) -> bool:
        return part_files(self.folder) == self.files

    def check(self) -> None:
        found = part_files(self.folder)
        for name in sorted({*found, *self.files}):
            if found.get(name) != self.files.get(name):
                raise damaged(self.folder / name, "has changed" if name in found else "is missing")

    def parts(self, *kinds: str, block: int | None = None) -> Iterator[list[Record]]:
        """Read on the driver, a file at a time: the records of these kinds, for files with any."""
        self.check()
        for name in sorted(self.files, key=lambda name: (len(name), name)):
            if records := self._read(name, kinds, block):
                yield records

    def rows(self, kind: str, block: int | None = None) -> Rows:
        """All rows of one kind, or {}. For kinds that are small, or for a single block."""
        from klnp_spark.store.messages import unpack

        records = [record for part in self.parts(kind, block=block) for record in part]
        return unpack(records) if records else {}

    def _read(self, name: str, kinds: tuple[str, ...], block: int | None) -> list[Record]:
        # Imported here, so that `klnp status` starts without pyarrow.
        from klnp_spark.store.parts import Part, reading_part

        with reading_part(self.folder / name), (self.folder / name).open() as file:
            return list(Part(file).records(kinds, block))


def damaged(file: object, fault: str) -> ArchiveError:
    return ArchiveError(
        f"The archive is damaged: {file} {fault}. Delete that file if it is there, and run "
        "`klnp annotate` on the archive to compute it again."
    )
