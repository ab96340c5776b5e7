"""One run's hold on an archive: it finds or makes stages, then publishes them together."""

import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from klnp_spark.errors import ArchiveError, InputError, SettingsError
from klnp_spark.store.files import Location, read_bytes
from klnp_spark.store.lock import LOCK_NAME, writer_lock
from klnp_spark.store.manifest import (
    Manifest,
    manifest_file,
    manifest_numbers,
    read_manifest,
    stage_from,
    stage_record,
    write_manifest,
)
from klnp_spark.store.stage import Stage, part_files

_STAGE_FOLDER = re.compile(r"[a-z]+-[0-9a-f]{16}-[0-9a-f]{8}")
_MARKER = "_stage.json"


class Writer:
    def __init__(self, root: Location, confirm_lock: Callable[[], None]) -> None:
        self.root, self.confirm_lock = root, confirm_lock
        self.manifest = read_manifest(root) or Manifest()
        self._inherited = set(self._folders())

    def find(self, name: str, key: str) -> Stage | None:
        """A whole stage made from the same things, published or left by a run that died."""
        return next(
            self._finished(f for f in self._folders() if f.startswith(f"{name}-{key}-")), None
        )

    def unpublished(self, name: str) -> Iterator[Stage]:
        """The whole stages of this name that were left by runs that died or were refused."""
        folders = sorted(set(self._folders()) - {s.identity for s in self.manifest.stages.values()})
        return self._finished(folder for folder in folders if folder.startswith(f"{name}-"))

    def spare(self, stage: Stage) -> None:
        """Keep this stage even if the run is refused: a wrong label must not undo a day's work."""
        self._inherited.add(stage.identity)

    def make(self, name: str, key: str, build: Callable[[Location], dict[str, Any]]) -> Stage:
        """Have `build` fill a fresh folder and say what it holds, then mark the stage finished."""
        folder = self._fresh(name, key)
        info = json.loads(json.dumps(build(folder)))
        stage = Stage(folder, key, part_files(folder), info)
        (folder / _MARKER).write(json.dumps(stage_record(stage)).encode())
        return stage

    def scratch(self) -> Location:
        """A folder for intermediate results. It goes when the run ends, if not before."""
        return self._fresh("scratch", "0" * 16)

    def publish(self, manifest: Manifest) -> Manifest:
        """Make `manifest` the archive's state, then delete all that it supersedes."""
        self.confirm_lock()
        older = manifest_numbers(self.root)
        self.manifest = replace(manifest, version=max(older, default=0) + 1)
        write_manifest(self.root, self.manifest)
        for version in older:
            manifest_file(self.root, version).delete()
        self._delete(lambda folder: True)
        return self.manifest

    def drop_unfinished(self) -> None:
        self._delete(lambda folder: (self.root / "stages" / folder / _MARKER).stat() is None)

    def drop_own(self) -> None:
        self._delete(lambda folder: folder not in self._inherited)

    def _finished(self, folders: Iterable[str]) -> Iterator[Stage]:
        for folder in folders:
            with suppress(FileNotFoundError, ValueError):
                record = json.loads(read_bytes(self.root / "stages" / folder / _MARKER))
                if (stage := stage_from(self.root, record)).whole:
                    yield stage

    def _fresh(self, name: str, key: str) -> Location:
        return self.root / "stages" / f"{name}-{key}-{uuid.uuid4().hex[:8]}"

    def _folders(self) -> list[str]:
        names = (entry.name for entry in (self.root / "stages").entries())
        return [name for name in names if _STAGE_FOLDER.fullmatch(name)]

    def _delete(self, chosen: Callable[[str], bool]) -> None:
        self.confirm_lock()
        live = {stage.identity for stage in self.manifest.stages.values()}
        for folder in self._folders():
            if folder not in live and chosen(folder):
                (self.root / "stages" / folder).delete()


@contextmanager
def writing(root: Location) -> Iterator[Writer]:
    """Lock the archive, making it if need be.

    Bad input leaves the archive as it was, but for spared stages. Any other failure keeps the
    finished stages, for the next run to go on from.
    """
    refused = False
    try:
        existed = _check_is_archive(root)
        try:
            with writer_lock(root) as confirm_lock:
                writer = Writer(root, confirm_lock)
                writer.drop_unfinished()
                try:
                    yield writer
                except InputError, SettingsError:
                    writer.drop_own()
                    refused = True
                    raise
                finally:
                    with suppress(Exception):  # never hide the failure that led here
                        writer.drop_unfinished()
        finally:
            if refused and not existed and not (root / "stages").entries():
                root.delete()
    except OSError as error:
        raise ArchiveError(
            f"{root} cannot be written: {error.strerror or error}. The archive keeps its last "
            "published state; put that right and run the same command again."
        ) from None


def _check_is_archive(root: Location) -> bool:
    """Whether `root` exists. It must be empty or an archive."""
    entry = root.stat()
    names = {child.name for child in root.entries() if not child.name.startswith(".")}
    ours = names & {LOCK_NAME, "manifests", "stages"}
    if entry and (not entry.folder or (names and not ours)):
        raise ArchiveError(f"{root} is not an archive, and is not empty. Choose a new folder.")
    return entry is not None
