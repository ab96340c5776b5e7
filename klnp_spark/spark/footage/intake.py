"""One run's changes to an archive of footage, ending in a catalogue and a table to ingest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import ArchiveError, InputError
from klnp_spark.footage.files import (
    Locate,
    digest_at,
    exists,
    is_clash,
    meet,
)
from klnp_spark.footage.lists import match_lists
from klnp_spark.formats.columns import listing
from klnp_spark.formats.shot_lists import Listed
from klnp_spark.spark.footage.scanning import scan
from klnp_spark.spark.footage.views import choose_views, embedding_name, find_namer, write_features
from klnp_spark.spark.job import Job
from klnp_spark.spark.sorting import Edit
from klnp_spark.spark.sources import Source
from klnp_spark.store.catalogue import Catalogue, File, files_by_source, files_table, save_table
from klnp_spark.store.files import Location
from klnp_spark.store.manifest import Manifest
from klnp_spark.store.stage import digest

_FAULTS = 1000  # listed in the manifest; the `files` table has them all


@dataclass(frozen=True)
class Request:
    """What a run does to files that the archive has. All but the last decode some again."""

    lists: Sequence[Listed] = ()  # those whose shots are now listed otherwise
    retry: bool = False  # those that failed, or were read in part
    redetect: bool = False  # all that were given or, if none was, every one
    replace: bool = False  # those that have changed
    removing: Sequence[str] = ()


class Intake:
    """In a `trial`, nothing is kept. If `restoring`, a damaged catalogue is begun again."""

    def __init__(
        self, job: Job, locate: Locate, trial: bool = False, restoring: bool = False
    ) -> None:
        self._job, self._locate, self._spare = job, locate, not trial
        self._before = before = job.writer.manifest
        held = Catalogue(job.writer.root, before)
        if not before.stages and job.settings.features.scale == "auto":
            # Each view is balanced already, and standardising would blow up its rarest colours.
            job.settings = job.settings.updated({"features.scale": "none"})
        self._models = choose_views(job, held.stage.info["models"] if held.stage else {})
        job.namer = find_namer(job, self._models)
        if held.stage and not held.stage.whole:
            if not restoring:
                raise ArchiveError(
                    f"The archive is damaged: files of {held.stage.folder} are missing or have "
                    "changed. Restore them from a backup, or give --input again."
                )
            job.progress.notice("The catalogue was damaged. It now has only this --input's files.")
            held = Catalogue(job.writer.root, Manifest())
        self._held, self._subshots = held, held.subshots
        self.files = files_by_source(held.files)
        self._held_files = dict(self.files)
        self._stages = dict(before.stages)
        self._decoded: set[str] = set()

    def take(self, found: list[File], request: Request) -> list[str]:
        """Decode what is new or asked for. The result is the sources of the files `found`."""
        self.files, known, new = meet(self.files, found, self._locate, request.replace)
        wanted = {file.source: file for file in new}
        lists = match_lists(request.lists, self.files | wanted)
        wanted = {s: file._replace(listed=lists.get(s, "")) for s, file in wanted.items()}
        chosen = set(known if found else self.files) if request.redetect else set()
        damaged = {
            n for n, stage in self._stages.items() if n.startswith("scan-") and not stage.whole
        }
        stills = set(self._subshots.filter(self._subshots["rate"].is_null())["source"].to_pylist())
        for source, file in self.files.items():
            listed = "" if source in chosen else file.listed
            listed = listed if source in stills else lists.get(source, listed)
            retried = request.retry and file.status in ("failed", "partial") and not is_clash(file)
            again = retried or source in chosen or listed != file.listed or file.scan in damaged
            if (
                again
                and source not in wanted
                and source not in self._decoded
                and not is_clash(file)
            ):
                wanted |= self._afresh(file, listed, request.replace)
        self._decode(list(wanted.values()))
        return [*known, *(file.source for file in new)]

    def remove(self, names: Sequence[str]) -> None:
        """Subshots, shots, files, or the folders that sources start with."""
        given, rows = pa.array(names, pa.string()), self._subshots
        stems = {name.rstrip("/") for name in names}
        sources = {
            source: under for source in self.files if (under := {source, *_folders(source)} & stems)
        }
        gone = pc.is_in(rows["source"], pa.array(sources, pa.string()))
        matched = set().union(*sources.values())
        for column in "id", "shot":
            matched.update(rows[column].filter(named := pc.is_in(rows[column], given)).to_pylist())
            gone = pc.or_(gone, named)
        if unknown := [name for name in names if name.rstrip("/") not in matched]:
            raise InputError(
                f"The archive has no shot or source {listing(unknown)}. Nothing was removed."
            )
        self._subshots = rows.filter(pc.invert(gone))
        if not len(self._subshots):
            raise InputError("That would remove every shot. Delete the archive's folder instead.")
        left = set(self._subshots["source"].to_pylist())
        self.files = {
            s: file
            for s, file in self.files.items()
            if s in left or not (file.scan or s in sources)
        }
        removed = len(rows) - len(self._subshots)
        self._job.progress.notice(f"{removed:,} shots were removed. Their labels are kept, unused.")

    def catalogue(self, name: str) -> Catalogue:
        """Make the `catalogue` stage, and put it and all that it refers to among the job's."""
        job, held = self._job, self._held.stage
        if not len(self._subshots):
            faults = [
                f"{f.source}: {f.reason}" for f in self.files.values() if f.status == "failed"
            ]
            raise InputError(
                f"{name}: no video or image could be read ({'; '.join(faults[:5])}). "
                "On a cluster, every executor needs the files at the same path."
            )
        changed = [
            file for source, file in self.files.items() if self._held_files.get(source) != file
        ]
        sizes = len(self.files), len(self._subshots)
        same = not changed and sizes == (len(self._held_files), len(self._held.subshots))
        if not (held and same and held.info["models"] == self._models):
            key = digest(held and held.key, sorted(changed), sizes, self._models)
            held = job.writer.make("catalogue", key, self._build)
        scans = {file.scan for file in self.files.values() if file.scan}
        deep = (embedding_name(s, model) for s in scans for model in self._models.values() if model)
        job.stages |= {
            n: self._stages[n] for n in (*sorted(scans), *deep, "names") if n in self._stages
        }
        job.stages["catalogue"] = held
        if "names" in job.stages and not job.stages["names"].whole:
            del job.stages["names"]
        return Catalogue(job.writer.root, Manifest(stages=job.stages))

    def new_ids(self) -> pa.Array:
        ids = self._subshots["id"].combine_chunks()
        return ids.filter(pc.invert(pc.is_in(ids, self._held.subshots["id"].combine_chunks())))

    def table(self, name: str, also: Sequence[str] = ()) -> tuple[Source | None, Edit]:
        """What to ingest: the subshots that were decoded, and those of the sources `also`."""
        job, shots, rows = self._job, self._before.stages.get("shots"), self._subshots
        sound = shots and shots.whole and self._held.stage
        afresh = not (shots and sound and set(shots.info["views"]) == set(self._models))
        old = self._held.subshots["id"].combine_chunks()
        gone = (
            old[:0] if afresh else old.filter(pc.invert(pc.is_in(old, rows["id"].combine_chunks())))
        )
        edit = Edit(tuple(gone.to_pylist()), replacing=True, afresh=afresh)
        # A deep view's vectors are made again, if their stage is damaged, by asking for them.
        lame = [n for n, s in job.stages.items() if n.startswith("embedding-") and not s.whole]
        if not (afresh or lame):
            sources = pa.array([*self._decoded, *also], pa.string())
            rows = rows.filter(pc.is_in(rows["source"], sources))
        if not len(rows):
            return None, edit
        source = Source(write_features(job, self._models, rows, self._spare))
        source.name, source.fingerprint = name, digest(job.stages["catalogue"].key, also, afresh)
        return source, edit

    def _afresh(self, file: File, listed: str, replace: bool) -> dict[str, File]:
        """The file to decode again, unless its shots would be lost by trying."""
        location = self._locate(file.path)
        if not (entry := location.stat() if exists(location) else None) or entry.folder:
            if file.scan:
                self._job.progress.notice(
                    f"{file.source} cannot be decoded again, as it is no longer at {file.path}. "
                    "Give its folder with --input."
                )
            return {}
        if file.status == "done" and not replace and digest_at(location) != file.digest:
            self._job.progress.notice(f"{file.path} has changed. `klnp add --replace` takes it in.")
            return {}
        return {
            file.source: File(file.source, file.path, entry.size, entry.modified, listed=listed)
        }

    def _decode(self, wanted: list[File]) -> None:
        tables, decoded = [], set()
        for stage, files, subshots in scan(
            self._job, wanted, any(self._models.values()), self._spare
        ):
            for file in files:
                if (old := self.files.get(file.source)) and old.scan and not file.scan:
                    self._job.progress.notice(
                        f"{file.source} keeps its earlier shots: {file.reason}."
                    )
                    continue
                self.files[file.source] = file
                decoded.add(file.source)
            if stage:
                self._stages[stage.identity] = stage
            tables.append(subshots)
        if decoded:
            self._decoded |= decoded
            stale = pc.is_in(self._subshots["source"], pa.array(decoded))
            self._subshots = pa.concat_tables([self._subshots.filter(pc.invert(stale)), *tables])

    def _build(self, folder: Location) -> dict[str, Any]:
        files = sorted(self.files.values())
        save_table(files_table(files), folder / "part-files.parquet")
        save_table(self._subshots.sort_by("id"), folder / "part-subshots.parquet")
        counts = Counter[str](file.status for file in files)
        faults = [file for file in files if file.status in ("partial", "failed")][:_FAULTS]
        return {
            "models": self._models,
            "shots": pc.count_distinct(self._subshots["shot"]).as_py(),
            "files": dict.fromkeys(("done", "partial", "failed", "skipped"), 0) | counts,
            "faults": [
                {"source": f.source, "status": f.status, "reason": f.reason} for f in faults
            ],
        }


def _folders(source: str) -> list[str]:
    return [source[:at] for at, letter in enumerate(source) if letter == "/"]
