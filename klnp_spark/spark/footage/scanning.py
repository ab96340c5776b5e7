"""The `scan` stages: each is one Spark job's worth of files, decoded to keyframes and vectors.

A finished scan is kept whatever happens next, so a run that is killed loses one job at most. Only
paths go to the executors, and only times come back.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as sql

from klnp_spark.footage.files import has_media_name
from klnp_spark.media.shots import WHOLE, PartScan, Scan, Shot, Subshot, stitch
from klnp_spark.media.times import span_id
from klnp_spark.spark.blocks import Blocks, Work, beside
from klnp_spark.spark.footage import decoding
from klnp_spark.spark.footage.decoding import Outcome
from klnp_spark.spark.footage.planning import Batch, Queue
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
        if same:
            job.reused.append(f"{len(same):,} decoded files")
            sources = pa.array([wanted.pop(file.source).source for file in same])
            yield Scanned(
                stage, same, left.subshots.filter(pc.is_in(left.subshots["source"], sources))
            )
    queue: Queue = deque((file, []) for file in wanted.values())
    while queue:
        job.start()
        with job.working("decode"):
            job.progress.detail(f"{len(files) - len(queue):,} of {len(files):,} files done")
            batch = Batch(queue, job.slots, deep)
            stage = job.writer.make(
                "scan",
                digest([unit.file for unit in batch.units]),
                partial(_build, job, batch, queue),
            )
        scanned = _read(stage)
        if spare and len(scanned.subshots):
            job.writer.spare(stage)
        yield scanned


def _is_same(old: File, new: File | None) -> bool:
    met = attrgetter("path", "size", "modified", "listed")
    return new is not None and met(old) == met(new)


def _read(stage: Stage) -> Scanned:
    files = files_by_source(load_table(stage.folder / "_files.parquet"))
    return Scanned(stage, list(files.values()), load_table(stage.folder / "_subshots.parquet"))


def _build(job: Job, batch: Batch, queue: Queue, folder: Location) -> dict[str, Any]:
    """Files that turn out to be long, or not to join up, go back to the front of the queue."""
    work = _from_paths(job.blocks, batch) if batch.local else _from_streams(job.blocks, batch)
    heard = {outcome.unit: outcome for outcome in job.blocks.write(work, folder)[1]["outcome"]}
    by_file = defaultdict(list)
    for number, file, _ in batch.units:
        by_file[file].append(heard.get(number, Outcome(number, "", PartScan(lost=_UNREAD))))
    files, rows, name = [], [], folder.uri.rpartition("/")[2]
    for file, outcomes in by_file.items():
        if isinstance(parts := outcomes[0].result, list):
            queue.appendleft((file, parts))
        elif found := stitch([outcome.result for outcome in outcomes]):
            content = max(outcome.digest for outcome in outcomes)  # a crash leaves it empty
            file = file._replace(digest=content, scan=name if found.shots else "")
            files.append(_judged(file, found))
            rows += _rows(file, found)
        else:
            queue.appendleft((file, [WHOLE]))
    # Spark reads no file whose name starts with an underscore.
    save_table(files_table(files), folder / "_files.parquet")
    save_table(pa.Table.from_pylist(rows, SUBSHOTS), folder / "_subshots.parquet")
    return {"blocks": batch.tasks}


def _from_paths(blocks: Blocks, batch: Batch) -> Work:
    frame = blocks.spark.range(batch.tasks, numPartitions=batch.tasks)
    return blocks.source(frame, decoding.decode_paths, shares=blocks.share(batch.shares()))


def _from_streams(blocks: Blocks, batch: Batch) -> Work:
    lenient = {"ignoreCorruptFiles": "true", "ignoreMissingFiles": "true"}
    reads, frames = batch.reads(), []
    for at, units in enumerate(reads):
        reader = blocks.reader().options(lineSep=decoding.SEPARATOR, **lenient)
        lines = reader.text([unit.file.path for unit in units])
        columns = sql.col("value").cast("binary"), "_metadata.file_path", sql.lit(at)
        frames.append(lines.select(*columns))
    frames[-1] = frames[-1].coalesce(batch.tasks - len(reads) + 1)
    return blocks.source(beside(*frames), decoding.decode_streams, reads=blocks.share(reads))


def _judged(file: File, found: Scan) -> File:
    if found.shots or file.size < 0 or has_media_name(file.source, or_kin=True):
        return file._replace(status=found.status, reason=found.reason)
    return file._replace(status="skipped", reason="it is not a video or an image")


def _rows(file: File, found: Scan) -> list[dict[str, Any]]:
    """As SUBSHOTS. Of subshots within one millisecond, which would share an id, one is kept."""

    def name(span: Shot | Subshot) -> str:
        return span_id(file.source, span.start_s, span.end_s) if span.rate else file.source

    rows = {}
    for shot in found.shots:
        for part in shot.subshots:
            times = part.start_s, part.end_s, part.start_frame, part.end_frame
            row = name(part), name(shot), file.source, *times, float(shot.rate) or None
            rows[row[0]] = dict(zip(SUBSHOTS.names, (*row, file.scan, *part.kept), strict=True))
    return list(rows.values())
