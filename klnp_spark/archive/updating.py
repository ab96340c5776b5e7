"""The methods that take in shots and labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from klnp_spark.archive.base import Base, PathLike, changes_of, local_file
from klnp_spark.errors import InputError
from klnp_spark.frames import Table, takes_frames
from klnp_spark.status import describe
from klnp_spark.store.files import Location
from klnp_spark.store.manifest import read_manifest

if TYPE_CHECKING:
    import pyarrow as pa

    from klnp_spark.formats.label_values import MinusOne


class Updating(Base):
    @takes_frames
    def annotate(
        self,
        input: Table | None = None,
        labels: Table | None = None,
        *,
        concepts: Sequence[str] | None = None,
        views: Sequence[str] | None = None,
        method: str | None = None,
        minus_one: MinusOne | None = None,
        shots: PathLike | None = None,
        retry: bool = False,
        redetect: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Take in footage or features, and labels, and rank every shot. Only missing work is done.

        Settings, such as {"graph.k": 20}, are kept for later runs. The result is `status()`, with
        the run's `notices` and the stages that it `reused`. For footage, `shots` is a list of
        shots to use, `retry` decodes failed and partial files again, and `redetect` all of them.
        """
        changes = changes_of(settings, {"concepts": concepts, "views": views, "method": method})
        return self._update(
            input, labels, changes, minus_one, shots=shots, retry=retry, redetect=redetect
        )

    @takes_frames
    def add(
        self,
        input: Table,
        *,
        replace: bool = False,
        views: Sequence[str] | None = None,
        shots: PathLike | None = None,
        retry: bool = False,
        redetect: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Add shots, mend the graph around them, and rank again if there are labels.

        An id or a file that comes back with other content is taken in only with `replace`.
        """
        changes = changes_of(settings, {"views": views})
        return self._update(
            input, None, changes, replace=replace, shots=shots, retry=retry, redetect=redetect
        )

    def remove(
        self, names: Sequence[str] | str, *, settings: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Remove the shots with these ids, or from these sources or folders."""
        self._manifest()
        removing = (names,) if isinstance(names, str) else tuple(names)
        return self._update(None, None, changes_of(settings, {}), removing=removing)

    @takes_frames
    def score(
        self,
        input: Table,
        out: PathLike | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> pa.Table | int:
        """The `scores` that other shots would get here. The archive stays as it is.

        With `out` they are written to that file, and their number is returned.
        """
        import pyarrow as pa

        from klnp_spark.formats.writers import TABLE_FORMATS, output_format, write_table
        from klnp_spark.spark.sorting import Edit
        from klnp_spark.spark.sources import Source
        from klnp_spark.spark.trials import score_new

        if out is not None:
            output_format(local_file(out), formats=TABLE_FORMATS)  # now, and not after the run
        footage = self._has_footage(location := self._locate(input))
        with self._trial(settings) as job:
            if footage:
                from klnp_spark.spark.footage import runs

                schema, batches = runs.score(job, self._locate, location)
            else:
                schema, batches = score_new(job, Source(location), Edit())
            if out is None:
                return pa.Table.from_batches(batches, schema)
            return write_table(batches, schema, local_file(out), None)

    def _update(
        self,
        input: PathLike | None,
        labels: PathLike | None,
        changes: dict[str, Any],
        minus_one: MinusOne | None = None,
        *,
        removing: tuple[str, ...] = (),
        replace: bool = False,
        shots: PathLike | None = None,
        retry: bool = False,
        redetect: bool = False,
    ) -> dict[str, Any]:
        from klnp_spark.labels import LabelTable
        from klnp_spark.spark.sorting import Edit
        from klnp_spark.spark.sources import Source

        location, none = None if input is None else self._locate(input), LabelTable.empty()
        if self._has_footage(location):
            from klnp_spark.formats.shot_lists import read_shot_lists
            from klnp_spark.spark.footage import runs
            from klnp_spark.spark.footage.intake import Request

            spans = none if labels is None else self._read_footage_labels(labels, minus_one)
            lists = () if shots is None else read_shot_lists(self._locate(shots))
            request = Request(lists, retry, redetect, replace, removing)
            with self._job(changes) as job:
                manifest = runs.annotate(job, self._locate, location, spans, str(labels), request)
        else:
            source = Source(location) if location else None
            if shots or retry or redetect:
                raise InputError("--shots, --retry and --redetect are for videos and images.")
            given = none if labels is None else self._read_labels(labels, minus_one, source)
            with self._job(changes) as job:
                for notice in given.notices:
                    job.progress.notice(notice)
                if source and not job.writer.manifest.stages:
                    job.start()
                from klnp_spark.spark import pipeline

                edit = Edit(removing, replace)
                manifest = pipeline.annotate(job, source, given, str(labels), edit)
        run = {"notices": job.progress.notices, "reused": job.reused}
        return describe(self._root, manifest) | run

    def _has_footage(self, input: Location | None) -> bool:
        """Whether the archive is one of videos and images, or will be."""
        from klnp_spark.footage.files import exists, is_footage

        held = None
        with suppress(OSError):  # taking the lock will say what is wrong
            if not ((held := read_manifest(self._root)) or input):
                raise InputError(
                    f"{self._root} has no shots yet. Give footage or features with --input."
                )
        if not (input and exists(input)):
            return bool(held and "catalogue" in held.stages)
        footage = is_footage(input, self._root)
        if held and footage != ("catalogue" in held.stages):
            kinds = "a feature table", "videos or images"
            raise InputError(
                f"{self._root} was made from {kinds[not footage]}, and {input} seems to be "
                f"{kinds[footage]}. Keep each kind in an archive of its own."
            )
        return footage
