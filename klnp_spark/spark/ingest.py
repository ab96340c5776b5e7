"""The `shots` stage: every shot's id and vectors, checked, in blocks sorted by id.

A shot's number is its place in that order, so nothing later depends on the order or the
partitioning of the input, and comparing two numbers compares two ids.
"""

from functools import partial
from typing import Any

import numpy as np

from klnp_spark.errors import ArchiveError, InputError
from klnp_spark.formats.columns import listing
from klnp_spark.spark import sorting
from klnp_spark.spark.blocks import Messages, Notes, beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.sorting import DRIFT, Edit, moments_kind, view_kind
from klnp_spark.spark.sources import Source, Survey, check_same_views
from klnp_spark.store.files import Location
from klnp_spark.store.messages import PART_BYTES
from klnp_spark.store.stage import Stage, digest

MAX_SHOTS = 2**31 - 1
_IDS_PER_BLOCK = 256  # sampled to choose the cuts, which evens blocks out to about 6%
_LEAST_ROW_BYTES = 256  # a block must also hold its shots' scores
_NO_SHOTS: dict[str, Any] = {"views": {}, "count": 0, "content": "", "inputs": []}


def ingest(job: Job, source: Source | None, held: Stage | None, edit: Edit) -> Stage:
    """The shots that the archive `held`, less those removed, and those of `source` that are new."""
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
        if source is None and not edit.removing and held.info["block_mb"] == block_mb:
            job.stages["shots"] = held
            return held
    return merge_shots(job, source, held, edit, "catalogue" not in job.stages)  # footage tells


def merge_shots(
    job: Job, source: Source | None, held: Stage | None, edit: Edit, tell: bool = False
) -> Stage:
    """With `tell`, the user hears how many shots came and went."""
    made_from = [
        held and held.key,
        source and source.fingerprint,
        job.settings.memory.block_mb,
        edit,
    ]
    return job.stage("shots", made_from, partial(_build, job, source, held, edit, tell))


def first_numbers(shots: Stage) -> np.ndarray:
    """The number of each block's first shot, and then the count of all."""
    return np.cumsum([0, *shots.info["sizes"]])


def _build(
    job: Job, source: Source | None, held: Stage | None, edit: Edit, tell: bool, folder: Location
) -> dict[str, Any]:
    before = held.info if held else _NO_SHOTS
    survey = Survey([], before["views"], 0, (), before.get("numbering", {}))
    if source:
        survey = source.survey(edit.concepts, before)
    for notice in survey.notices:
        job.progress.notice(notice)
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
    blocks, kinds = job.blocks, list(map(view_kind, views))
    batch_rows = 4 * PART_BYTES // row_bytes + 1
    size = max(min(job.block_bytes, survey.rows * row_bytes // job.slots), 4 * PART_BYTES)
    # The blocks stay as they are for as long as each has room for all the new shots.
    keeping = (
        "cuts" in before
        and before["block_mb"] == job.settings.memory.block_mb
        and max(before["sizes"]) + survey.rows <= (1 + 2 * DRIFT) * block_rows
    )
    few = keeping and survey.rows <= DRIFT * before["count"]
    with blocks.splitting(size, batch_rows):
        chosen = before["cuts"] if keeping else _choose_cuts(job, survey, held, count, size)
        cuts, widths = np.array(chosen, object), {v: view["width"] for v, view in views.items()}
        hold = min(block_rows, count * (PART_BYTES // row_bytes + 1))
        routed: list[Messages] = []
        for shape, files in survey.groups:
            frame, read = shape.reader(blocks, files, size, batch_rows)
            checks = {"read": read, "columns": shape.columns, "widths": widths}
            routed.append(blocks.source(frame, sorting.route_new, cuts=cuts, hold=hold, **checks))
        if held:
            summaries = map(moments_kind, kinds if keeping else ())
            stored: Messages = blocks.read(held, "ids", *kinds, *summaries)
            if not keeping:
                whole = blocks.deliver(stored, len(before["sizes"]))
                stored = blocks.step(whole, sorting.route_held, cuts=cuts)
            routed.append(stored)
        delivered = blocks.deliver(beside(*routed), len(cuts) + 1)
        merged = blocks.step(delivered, sorting.merge, source=name, kinds=kinds, edit=edit, few=few)
        notes = blocks.write(merged, folder)[1]
    sizes, added, dropped, remarks = _account(notes, len(cuts) + 1, before["count"], name, edit)
    for remark in remarks if tell and held else ():
        job.progress.notice(remark)
    # An input that was seen before a removal must be read again, as it may bring shots back.
    inputs = [digest(before["inputs"], edit)] if dropped else before["inputs"]
    inputs = [*inputs, source.fingerprint] if source else inputs
    change = {"of": held and held.key, "added": added, "dropped": dropped, "few": few}
    return {
        "count": sum(sizes),
        "sizes": sizes,
        "cuts": chosen,
        "views": views,
        "inputs": inputs,
        "numbering": dict(survey.numbering),
        "content": digest(before["content"], inputs) if added or dropped else before["content"],
        "block_mb": job.settings.memory.block_mb,
        "turnover": before.get("turnover", 0) + added + dropped,
        "edit": change if keeping else None,
    }


def _account(
    notes: Notes, blocks: int, before: int, source: str, edit: Edit
) -> tuple[list[int], int, int, list[str]]:
    """Each block's size, and how many shots came and went, in numbers and in words."""
    counts = np.zeros((blocks, 4), int)
    for block, *numbers in notes["block"]:
        counts[block] = numbers
    total, given, added, dropped = counts.sum(axis=0).tolist()
    if unknown := sorted(set(edit.removing).difference(*notes["matched"])):
        raise InputError(
            f"The archive has no shot or source {listing(unknown)}. Nothing was removed."
        )
    if not total:
        raise InputError("That would remove every shot. Delete the archive's folder instead.")
    replaced, others = 0 if edit.removing else dropped, total - given
    remarks = {
        f"{added - replaced:,} shots were added to the archive's {before:,}.": added > replaced,
        f"{replaced:,} shots have new features.": replaced,
        f"{dropped:,} shots were removed. Their labels are kept, unused.": dropped > replaced,
        f"The archive keeps its {others:,} shots that are not in {source}.": given and others,
    }
    return counts[:, 0].tolist(), added, dropped, [text for text in remarks if remarks[text]]


def _agree(held: dict[str, dict], new: dict[str, dict], source: str) -> dict[str, dict]:
    if not held:
        return new
    check_same_views(held, {name: view["columns"] for name, view in new.items()}, source)
    return {
        name: view | {"bytes": max(view["bytes"], new[name]["bytes"])}
        for name, view in held.items()
    }


def _choose_cuts(job: Job, survey: Survey, held: Stage | None, count: int, size: int) -> list[str]:
    """The first id of each block but the first, from a sample of the ids."""
    if count == 1:
        return []
    blocks = job.blocks
    share = _IDS_PER_BLOCK * count / (survey.rows + (held.info["count"] if held else 0))
    sampled = []
    for shape, files in survey.groups:
        frame, read = shape.reader(blocks, files, size, 2**16, ids_only=True)
        arguments = {"read": read, "id_": shape.columns.id, "share": share}
        sampled.append(blocks.source(frame, sorting.sample_new, **arguments))
    if held:
        sampled.append(blocks.step(blocks.read(held, "ids"), sorting.sample_held, share=share))
    ids = sorted({id_ for part in blocks.run(beside(*sampled))["ids"] for id_ in part})
    places = {len(ids) * block // count for block in range(1, count)} - {0}
    return [ids[place] for place in sorted(places)]
