"""What all of `Archive`'s methods stand on: the lock, the manifest and the labels."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from klnp_spark.archive.files import Files, PathLike
from klnp_spark.errors import ArchiveError, InputError
from klnp_spark.progress import Progress
from klnp_spark.store.files import Location
from klnp_spark.store.manifest import Manifest, read_manifest

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from klnp_spark.footage.label_folders import LabelFolder
    from klnp_spark.formats.label_values import MinusOne
    from klnp_spark.formats.numbering import Numbering
    from klnp_spark.labels import LabelTable
    from klnp_spark.spark.job import Job
    from klnp_spark.spark.sources import Source

_ABANDONED_S = 86_400


class Base(Files):
    def __init__(
        self,
        path: PathLike,
        spark: SparkSession | None = None,
        *,
        master: str | None = None,
        spark_properties: Mapping[str, str] | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(spark, master, spark_properties)
        self.path, self._verbose = os.fspath(path), verbose

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r})"

    @contextmanager
    def _job(self, changes: dict[str, Any]) -> Iterator[Job]:
        from klnp_spark.settings import Settings
        from klnp_spark.spark.job import Job
        from klnp_spark.store.writer import writing

        with writing(self._root) as writer:
            self._drop_abandoned_frames()
            settings = Settings().updated(writer.manifest.settings).updated(changes)
            yield Job(self._session, writer, settings, Progress(self._verbose))

    def _drop_abandoned_frames(self) -> None:
        """A DataFrame is written before its run takes the lock, so a recent one may be in use."""
        for entry in self._root.entries():
            if entry.name.startswith(".given-") and entry.modified < time.time() - _ABANDONED_S:
                (self._root / entry.name).delete()

    @contextmanager
    def _trial(self, settings: Mapping[str, Any] | None) -> Iterator[Job]:
        """A job whose stages are all deleted afterwards."""
        self._manifest()
        with self._job(changes_of(settings, {})) as job:
            yield job
            job.writer.drop_own()

    @cached_property
    def _root(self) -> Location:
        return self._locate(self.path)

    def _read_labels(
        self,
        path: PathLike,
        minus_one: MinusOne | None,
        source: Source | None = None,
        footage: bool = False,
    ) -> LabelTable:
        def numbering() -> Numbering:
            manifest = read_manifest(self._root)
            held = manifest.stages["shots"].info.get("numbering", {}) if manifest else {}
            return source.numbering(held) if source else held

        given = self._load_labels(path, minus_one, numbering, footage)
        self._check_spelling(given.concepts, path)
        return given

    def _check_spelling(self, concepts: Sequence[str], path: PathLike) -> None:
        """`Boat` in this week's sheet must not start a concept beside last week's `boat`."""
        from klnp_spark.labels import look_of

        manifest = None
        with suppress(OSError):  # taking the lock will say what is wrong
            manifest = read_manifest(self._root)
        scores = manifest and manifest.stages.get("scores")
        if not manifest or set(concepts) <= set(scores.info["concepts"] if scores else ()):
            return
        held = self._logged().concepts
        spelt = {look_of(name): name for name in held}
        for name in sorted(set(concepts).difference(held)):
            if other := spelt.get(look_of(name)):
                raise InputError(
                    f"{path}: the concept {name!r} differs from the archive's {other!r} only in "
                    "letter case or spaces. Spell it the same way, or rename it."
                )

    def _logged(self) -> LabelTable:
        from klnp_spark.store.label_log import LabelLog

        return LabelLog(self._root).current(self._manifest())

    def _read_footage_labels(
        self, path: PathLike, minus_one: MinusOne | None
    ) -> LabelTable | LabelFolder:
        from klnp_spark.footage.files import is_footage
        from klnp_spark.footage.label_folders import LabelFolder

        if is_footage(location := self._locate(path), self._root):
            return LabelFolder(location, self._root, self._locate)
        return self._read_labels(path, minus_one, footage=True)

    def _read_judged(self, path: PathLike, minus_one: MinusOne | None) -> LabelTable:
        """Labels by the ids that the archive ranks, though it need not hold every shot."""
        from klnp_spark.formats.labels import check_not_features

        manifest = self._manifest()
        if "catalogue" in manifest.stages:
            from klnp_spark.footage.label_spans import resolve
            from klnp_spark.labels import LabelTable
            from klnp_spark.store.catalogue import Catalogue, files_by_source

            given = self._read_footage_labels(path, minus_one)
            catalogue = Catalogue(self._root, manifest)
            if not isinstance(given, LabelTable):
                given = given.labels(files_by_source(catalogue.files))
            return resolve(given, catalogue, str(path), strict=False)[0]
        known = self._read_labels(path, minus_one)
        check_not_features(known.concepts, manifest.stages["shots"].info["views"], str(path))
        return known

    def _manifest(self) -> Manifest:
        try:
            manifest = read_manifest(self._root)
        except OSError as error:
            raise ArchiveError(f"{self._root} cannot be read: {error.strerror}.") from None
        if manifest is None:
            remedy = "Make one with `klnp annotate`."
            if (self._root / "stages").stat():
                remedy = (
                    "Its first run is still going, or was stopped. The same command, with its "
                    "--input, goes on from there."
                )
            raise ArchiveError(f"There is no finished archive at {self._root}. {remedy}")
        return manifest

    def _read[Result](self, read: Callable[[Manifest], Result]) -> Result:
        """Read one state. If a writer replaces that state meanwhile, read again."""
        while True:
            manifest = self._manifest()
            try:
                return read(manifest)
            except ArchiveError:
                if self._manifest().version == manifest.version:
                    raise


def changes_of(settings: Mapping[str, Any] | None, named: dict[str, Any]) -> dict[str, Any]:
    """The settings that a call changes. A mistake is refused before anything is read or made."""
    from klnp_spark.settings import Settings

    changes = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    Settings().updated(changes)
    return changes


def local_file(out: PathLike) -> Path:
    if "://" in os.fspath(out):
        raise InputError(f"{out}: exports go to a local file. Copy it to the URI afterwards.")
    return Path(out)
