"""The `scan` stages: each is one Spark job's worth of files, decoded to keyframes and vectors.

A finished scan is kept whatever happens next, so a run that is killed loses one job at most. Only
paths go to the executors, and only times come back.
"""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as sql

from klnp_spark.footage.files import has_media_name
from klnp_spark.media.shots import PartScan, Scan, stitch
from klnp_spark.media.times import span_id
from klnp_spark.media.video import WHOLE
from klnp_spark.spark.footage import decoding
from klnp_spark.spark.footage.decoding import Outcome, Unit
from klnp_spark.spark.job import Job
from klnp_spark.store.catalogue import (
    SUBSHOTS,
    File,
    files_by_source,
    files_table,
    load_table,
    save_table,
)
from klnp_spark.store.files import Location
from klnp_spark.store.stage import Stage, digest

PART_S = 600  # of a long video, for one task
_TASK_BYTES = 2**28
_TASK_FILES = 1024
_TASK_FILES_DEEP = 128  # a scan is embedded in one job, and a model takes far longer over a picture
_TASKS_A_SLOT = 4
_UNREAD = "Spark did not deliver it whole. At a URI, a name must not start with _"


class Scanned(NamedTuple):
    stage: Stage | None
    files: list[File]
    subshots: pa.Table


def scan(job: Job, files: list[File], deep: bool, spare: bool) -> Iterator[Scanned]:
    """An account of every one of `files`. With `spare`, the scans outlive a refusal."""
    wanted = {file.source: file for file in files}
    if hopeless := [wanted.pop(file.source) for file in files if file.size <= 0]:
        failures = [
            _judged(f, Scan("failed", f.reason or "the file is empty", [])) for f in hopeless
        ]
        yield Scanned(None, failures, SUBSHOTS.empty_table())
    for stage in job.writer.unpublished("scan") if wanted else ():
        left = _read(stage)
        same = [f for f in left.files if f.scan and _is_same(f, wanted.get(f.source))]
        same = [f._replace(path=wanted.pop(f.source).path) for f in same]
        if same:
            job.reused.append(f"{len(same):,} decoded files")
            sources = pa.array([file.source for file in same])
            yield Scanned(
                stage, same, left.subshots.filter(pc.is_in(left.subshots["source"], sources))
            )
    queue = deque([Unit(file)] for file in wanted.values())  # a file's parts stay together
    while queue:
        with job.working("decode"):
            job.progress.detail(f"{len(files) - len(queue):,} of {len(files):,} files done")
            units, costs = _take(queue, _TASKS_A_SLOT * job.slots, deep)
            build = partial(_build, job, units, costs, queue)
            stage = job.writer.make("scan", digest([unit.file for unit in units]), build)
        scanned = _read(stage)
        if spare and len(scanned.subshots):
            job.writer.spare(stage)
        yield scanned


def _is_same(old: File, new: File | None) -> bool:
    return bool(
        new
        and (old.size, old.modified, old.listed) == (new.size, new.modified, new.listed)
        and old.path == new.path
    )


def _read(stage: Stage) -> Scanned:
    files = files_by_source(load_table(stage.folder / "_files.parquet"))
    return Scanned(stage, list(files.values()), load_table(stage.folder / "_subshots.parquet"))


def _is_local(file: File) -> bool:
    return file.path.startswith("/")


def _take(queue: deque[list[Unit]], tasks: int, deep: bool) -> tuple[list[Unit], list[float]]:
    """The next job's units, and the share of a task that each is likely to need."""
    units: list[Unit] = []
    costs: list[float] = []
    least, total, local = (
        1 / (_TASK_FILES_DEEP if deep else _TASK_FILES),
        0.0,
        _is_local(queue[0][0].file),
    )
    while queue and total < tasks and _is_local(queue[0][0].file) == local:
        for unit in queue.popleft():
            units.append(unit)
            costs.append(1 if unit.part else min(1, least + unit.file.size / _TASK_BYTES))
            total += costs[-1]
    return units, costs


def _share(units: list[Unit], costs: list[float], tasks: int) -> list[list[tuple[int, Unit]]]:
    """The dearest first, each to the task that has least."""
    shares: list[list[tuple[int, Unit]]] = [[] for _ in range(tasks)]
    loads = [(0.0, task) for task in range(tasks)]
    for at in sorted(range(len(units)), key=lambda at: -costs[at]):
        load, task = loads[0]
        shares[task].append((at, units[at]))
        heapq.heapreplace(loads, (load + costs[at], task))
    return shares


def _build(
    job: Job, units: list[Unit], costs: list[float], queue: deque[list[Unit]], folder: Location
) -> dict[str, Any]:
    """Files that turn out to be long, or not to join up, go back to the front of the queue."""
    blocks = job.blocks
    tasks = min(len(units), math.ceil(sum(costs) / job.slots) * job.slots)
    if _is_local(units[0].file):
        frame, shares = blocks.spark.range(tasks, numPartitions=tasks), _share(units, costs, tasks)
        work = blocks.source(
            frame, decoding.decode_paths, shares=blocks.share(shares), part_s=PART_S
        )
    else:
        lenient = {"ignoreCorruptFiles": "true", "ignoreMissingFiles": "true"}
        reader = blocks.reader().options(lineSep=decoding.SEPARATOR, **lenient)
        frame = reader.text([unit.file.path for unit in units])
        frame = frame.select(sql.col("value").cast("binary"), "_metadata.file_path").coalesce(tasks)
        work = blocks.source(frame, decoding.decode_streams, units=blocks.share(units))
    heard = {outcome.unit: outcome for outcome in blocks.write(work, folder)[1]["outcome"]}
    by_file = defaultdict(list)
    for at, unit in enumerate(units):
        by_file[unit.file].append(heard.get(at, Outcome(at, "", PartScan(lost=_UNREAD))))
    files, rows, name = [], [], folder.uri.rpartition("/")[2]
    for file, outcomes in by_file.items():
        if isinstance(parts := outcomes[0].result, list):
            queue.appendleft([Unit(file, part) for part in parts])
        elif found := stitch([outcome.result for outcome in outcomes]):
            file = file._replace(digest=outcomes[0].digest, scan=name if found.shots else "")
            files.append(_judged(file, found))
            rows += _rows(file, found)
        else:
            queue.appendleft([Unit(file, WHOLE)])
    # Spark reads no file whose name starts with an underscore.
    save_table(files_table(files), folder / "_files.parquet")
    subshots = (
        pa.table(list(map(list, zip(*rows, strict=True))), SUBSHOTS.names)
        if rows
        else SUBSHOTS.empty_table()
    )
    save_table(subshots.cast(SUBSHOTS), folder / "_subshots.parquet")
    return {"blocks": tasks}


def _judged(file: File, found: Scan) -> File:
    if found.shots or file.size < 0 or has_media_name(file.source, or_kin=True):
        return file._replace(status=found.status, reason=found.reason)
    return file._replace(status="skipped", reason="it is not a video or an image")


def _rows(file: File, found: Scan) -> list[tuple]:
    """As SUBSHOTS. Of subshots within one millisecond, which would share an id, one is kept."""
    rows = {}
    for shot in found.shots:
        whole = span_id(file.source, shot.start_s, shot.end_s) if shot.rate else file.source
        for part in shot.subshots:
            id_ = span_id(file.source, part.start_s, part.end_s) if shot.rate else file.source
            times = float(part.start_s), float(part.end_s), part.start_frame, part.end_frame
            rows[id_] = (
                id_,
                whole,
                file.source,
                *times,
                float(shot.rate) or None,
                file.scan,
                *part.kept,
            )
    return list(rows.values())
