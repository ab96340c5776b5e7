"""The files of the label log, and their names. Listing them needs no heavy library.

    labels/00000001-9f3c01ab.parquet              an entry from a run's --labels
    labels/00000002-u5e07d2c4.parquet             a mark: an entry from one click, or one `mark`
    labels/packed/00000129-u77aa01f3.ID.parquet   many marks, named after the last of them

Entries count in the order of their names. A run numbers its entry from the log as it was when the
run began, and `u` sorts after any hex digit, so marks made meanwhile come later and prevail.

A file counts once an empty `.done` file stands beside it, so a torn write is never taken for
damage, nor damage for a torn write.
"""

import os
import uuid
from collections.abc import Sequence
from typing import NamedTuple

from klnp_spark.store.files import LocalLocation, Location

PACKED = "packed"


class Listing(NamedTuple):
    loose: list[str]
    packs: list[str]

    @property
    def latest(self) -> set[str]:
        """The entries that the names of the files reveal, among which is the newest."""
        return {*self.loose, *(pack.partition(".")[0] for pack in self.packs)}


def list_log(root: Location) -> Listing:
    # In this order: a mark that is packed meanwhile goes only once its pack can be listed.
    return Listing(_finished(root / "labels"), _finished(root / "labels" / PACKED))


def _finished(folder: Location) -> list[str]:
    if isinstance(folder, LocalLocation) and folder.path.is_dir():
        names = os.listdir(folder.path)  # every click lists the log, and needs no file's size
    else:
        names = [entry.name for entry in folder.entries()]
    return [name[:-5] for name in names if name.endswith(".done")]


def has_news(root: Location, published: Sequence[str]) -> bool:
    """Whether anything was labelled after the run that `published` these entries began."""
    return not list_log(root).latest.issubset(published)


def name_after(entries: Sequence[str], mark: bool) -> str:
    number = int(entries[-1].partition("-")[0]) + 1 if entries else 1
    return f"{number:08}-{'u' * mark}{uuid.uuid4().hex[:8]}"


def is_mark(name: str) -> bool:
    return "-u" in name
