"""The `shots` stage: every shot's id and vectors, checked, in blocks sorted by id.

A shot's number is its place in that order, so nothing later depends on the order or the
partitioning of the input, and comparing two numbers compares two ids.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.core.space import moments, pool
from klnp_spark.errors import ArchiveError, InputError
from klnp_spark.formats.columns import listing, one_chunk, read_ids
from klnp_spark.formats.features import FeatureColumns, read_features
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.reading import Read
from klnp_spark.spark.sources import Source, Survey, check_same_views
from klnp_spark.spark.task import Inbox, Note, Output, scatter
from klnp_spark.store.files import Location
from klnp_spark.store.messages import PART_BYTES, Message, Rows, join
from klnp_spark.store.stage import Stage, digest

MAX_SHOTS = 2**31 - 1
_IDS_PER_BLOCK = 256  # sampled to choose the cuts, which evens blocks out to about 6%
_LEAST_ROW_BYTES = 256  # a block must also hold its shots' scores
_NO_SHOTS: dict[str, Any] = {"views": {}, "count": 0, "content": "", "inputs": []}


def ingest(job: Job, source: Source | None, held: Stage | None) -> Stage:
    """The shots that the archive `held`, and those of `source` that are new."""
    block_mb = job.settings.memory.block_mb
    if held and source and source.fingerprint in held.info["inputs"]:
        if not held.whole and held.info["inputs"] == [source.fingerprint]:
            held = None  # the same input can restore them
        else:
            source = None
    if held:
        if not held.whole:
            raise ArchiveError(
                f"The archive is damaged: files of {held.folder} are missing or have changed. "
                "Restore them from a backup or, if they came from one --input, give that again."
            )
        if source is None and held.info["block_mb"] == block_mb:
            job.stages["shots"] = held
            return held
    made_from = [held and held.key, source and source.fingerprint, block_mb]
    return job.stage("shots", made_from, partial(_build, job, source, held))


def first_numbers(shots: Stage) -> np.ndarray:
    """The number of each block's first shot, and then the count of all."""
    return np.cumsum([0, *shots.info["sizes"]])


def _build(job: Job, source: Source | None, held: Stage | None, folder: Location) -> dict[str, Any]:
    before = held.info if held else _NO_SHOTS
    survey = source.survey() if source else Survey([], before["views"], 0, ())
    name = source.name if source else ""
    views = _agree(before["views"], survey.views, name)
    if survey.ignored:
        job.progress.notice(f"{name}: these columns are not features: {listing(survey.ignored)}.")
    if before["count"] + survey.rows > MAX_SHOTS:
        raise InputError(f"{name}: an archive holds at most {MAX_SHOTS:,} shots.")
    row_bytes = max(sum(view["width"] * view["bytes"] for view in views.values()), _LEAST_ROW_BYTES)
    block_rows = max(1, job.block_bytes // row_bytes)
    count = -(-(before["count"] + survey.rows) // block_rows)
    if before["count"] + survey.rows > 20_000:  # enough work to be worth sharing evenly
        count = -(-count // min(job.slots, 4)) * min(job.slots, 4)
    blocks = job.blocks
    batch_rows = 4 * PART_BYTES // row_bytes + 1
    size = max(min(job.block_bytes, survey.rows * row_bytes // job.slots), 4 * PART_BYTES)
    with blocks.splitting(size, batch_rows):
        cuts = _choose_cuts(job, survey, held, count, size)
        widths = {name: view["width"] for name, view in views.items()}
        hold = min(block_rows, count * (PART_BYTES // row_bytes + 1))
        routed = []
        for shape, files in survey.groups:
            frame, read = shape.reader(blocks, files, size, batch_rows)
            checks = {"read": read, "columns": shape.columns, "widths": widths}
            routed.append(blocks.source(frame, _route_new, cuts=cuts, hold=hold, **checks))
        if held:
            stored = blocks.read(held, "ids", *map(view_kind, views))
            stored = blocks.deliver(stored, len(held.info["sizes"]))
            routed.append(blocks.step(stored, _route_held, views=list(views), cuts=cuts))
        delivered = blocks.deliver(beside(*routed), len(cuts) + 1)
        _, notes = blocks.write(blocks.step(delivered, _sort, source=name), folder)
    sizes = [0] * (len(cuts) + 1)
    for block, size in notes["size"]:
        sizes[block] = size
    added = sum(sizes) - before["count"]
    if held and added:
        job.progress.notice(f"{added:,} shots were added to the archive's {before['count']:,}.")
    if source and (others := sum(sizes) - sum(notes["given"])):
        job.progress.notice(f"The archive keeps its {others:,} shots that are not in {name}.")
    inputs = [*before["inputs"], source.fingerprint] if source else before["inputs"]
    return {
        "count": sum(sizes),
        "sizes": sizes,
        "views": views,
        "inputs": inputs,
        "content": digest(before["content"], inputs) if added else before["content"],
        "block_mb": job.settings.memory.block_mb,
    }


def view_kind(view: str) -> str:
    return f"view:{view}"


def _agree(held: dict[str, dict], new: dict[str, dict], source: str) -> dict[str, dict]:
    if not held:
        return new
    check_same_views(held, {name: view["columns"] for name, view in new.items()}, source)
    return {
        name: view | {"bytes": max(view["bytes"], new[name]["bytes"])}
        for name, view in held.items()
    }


def _choose_cuts(job: Job, survey: Survey, held: Stage | None, count: int, size: int) -> np.ndarray:
    """The first id of each block but the first, from a sample of the ids."""
    if count == 1:
        return np.array([], object)
    blocks = job.blocks
    share = _IDS_PER_BLOCK * count / (survey.rows + (held.info["count"] if held else 0))
    sampled = []
    for shape, files in survey.groups:
        frame, read = shape.reader(blocks, files, size, 2**16, ids_only=True)
        sampled.append(
            blocks.source(frame, _sample_new, read=read, id_=shape.columns.id, share=share)
        )
    if held:
        sampled.append(blocks.step(blocks.read(held, "ids"), _sample_held, share=share))
    ids = sorted({id_ for part in blocks.run(beside(*sampled))["ids"] for id_ in part})
    places = {len(ids) * block // count for block in range(1, count)} - {0}
    return np.array([ids[place] for place in sorted(places)], object)


def _sample(ids: pa.Array, share: float, rng: np.random.Generator) -> Note:
    return Note("ids", ids.filter(rng.random(len(ids)) < share).to_pylist())


def _sample_new(batches: Iterator[pa.RecordBatch], read: Read, id_: str, share: float) -> Output:
    rng = np.random.default_rng(0)
    for table, file in read(batches):
        yield _sample(read_ids(one_chunk(table[id_]), file), share, rng)


def _sample_held(inbox: Inbox, share: float) -> Output:
    yield _sample(inbox.gather("ids")["ids"]["id"], share, np.random.default_rng(0))


def _route(rows: Rows, cuts: np.ndarray, held: bool) -> Output:
    ids = rows["id"].to_numpy(zero_copy_only=False)
    blocks = np.searchsorted(cuts, ids, side="right")
    yield from scatter("rows", blocks, rows | {"held": np.full(len(ids), held)})


def _route_new(
    batches: Iterator[pa.RecordBatch],
    read: Read,
    columns: FeatureColumns,
    widths: dict[str, int],
    cuts: np.ndarray,
    hold: int,
) -> Output:
    """Check each batch, and hold rows back until they fill a message to each block."""
    waiting: list[Rows] = []
    for table, file in read(batches):
        ids, matrices = read_features(table, columns, file, widths)
        waiting.append({"id": ids} | {view_kind(view): matrices[view] for view in widths})
        if sum(len(rows["id"]) for rows in waiting) >= hold:
            yield from _route(join(waiting), cuts, held=False)
            waiting = []
    if waiting:
        yield from _route(join(waiting), cuts, held=False)


def _route_held(inbox: Inbox, views: list[str], cuts: np.ndarray) -> Output:
    stored = inbox.gather("ids", *map(view_kind, views))
    rows = {view_kind(view): stored[view_kind(view)]["point"] for view in views}
    yield from _route(stored["ids"] | rows, cuts, held=True)


def _sort(inbox: Inbox, source: str) -> Output:
    rows = inbox.gather("rows")["rows"]
    ids, held = rows.pop("id"), rows.pop("held")
    keys = pa.table({"id": ids, "new": ~held})
    order = pc.sort_indices(keys, [("id", "ascending"), ("new", "ascending")]).to_numpy()
    ids = ids.take(order)
    again = np.flatnonzero(pc.equal(ids[:-1], ids[1:]).to_numpy(zero_copy_only=False))
    first, second = order[again], order[again + 1]
    if (repeated := ~held[first]).any():
        id_ = ids[again[repeated.argmax()]].as_py()
        raise InputError(f"{source}: id {id_!r} is repeated. Give each shot one row.")
    for kind, points in rows.items():
        # Text that was exported from float32 does not read back to the same float64.
        differs = (points[first].astype(np.float32) != points[second].astype(np.float32)).any(
            axis=1
        )
        if differs.any():
            raise InputError(
                f"{source}: id {ids[again[differs.argmax()]].as_py()!r} is in the archive with "
                f"other values in view {kind.partition(':')[2]!r}. New features need a new archive."
            )
    kept = np.delete(np.arange(len(ids)), again + 1)
    yield Note("given", int(np.count_nonzero(~held)))
    yield Note("size", (inbox.block, len(kept)))
    yield Message(inbox.block, "ids", {"id": ids.take(kept)})
    for kind in list(rows):
        points = rows.pop(kind)[order[kept]]
        yield Message(inbox.block, kind, {"point": points})
        yield Message(inbox.block, f"moments:{kind}", pool([moments(points)]))
