"""The `cells` stage: each view's scaling, and its division into cells and blocks by locality."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from klnp_spark.core.arrays import uniform
from klnp_spark.core.cells import train_cells
from klnp_spark.core.copies import find_leaders, typical_distance
from klnp_spark.core.keys import CELL_BITS
from klnp_spark.core.space import fit_space, pool
from klnp_spark.settings import Settings
from klnp_spark.spark.ingest import first_numbers
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import cell_rows, read_views
from klnp_spark.spark.sorting import DRIFT, moments_kind, view_kind
from klnp_spark.spark.task import Inbox, Note, Output
from klnp_spark.store.files import Location
from klnp_spark.store.messages import Message, take
from klnp_spark.store.stage import Stage, digest

_CELL_ROWS = 160  # smaller cells need fewer distances, and make for less efficient products
_SAMPLE_PER_CELL, _LEAST_PER_CELL = 16, 6
_SAMPLE_VALUES = 2**26  # past this the sample stops growing, and cells grow instead
_WORTH_A_CORE = 25_000  # rows; sharing out fewer costs more in shuffles than it gains
_SCALE_SLACK = 0.05  # how far a large archive's columns may be from standard before it is rescaled
_LARGE = 50_000  # shots
_QUERIES = 1000  # nodes on which recall is measured


class _Plan(NamedTuple):
    name: str
    share: float  # of the shots, sampled to train the cells
    block_rows: int
    cores: int


def find_cells(job: Job, shots: Stage, names: list[str]) -> None:
    settings = job.settings
    layout = [names, settings.features.scale, settings.graph.copy_radius, settings.memory.block_mb]
    layout.append(_list_bytes(settings))
    before = job.writer.manifest.stages.get("cells")
    if before and before.info.get("layout") == digest(layout) and _still_fits(job, before, shots):
        job.stages["cells"] = before
        job.reused.append("cells")
    else:
        build = partial(_build_cells, job, shots, names, digest(layout))
        job.stage("cells", [shots.info["content"], layout], build)


def _still_fits(job: Job, cells: Stage, shots: Stage) -> bool:
    """Whether cells that were made for other shots, and their scaling, will do for these."""
    info = cells.info
    if not cells.whole or shots.info.get("turnover", 0) - info["turnover"] > DRIFT * info["shots"]:
        return False
    if job.writer.manifest.stages["shots"].info["content"] == shots.info["content"]:
        return True
    for view in read_views(cells):
        kind = moments_kind(view_kind(view.name))
        old, new = (
            view.cells.space,
            fit_space(pool([shots.rows(kind)]), job.settings.features.scale),
        )
        slack = _SCALE_SLACK if shots.info["count"] > _LARGE else 0
        same = np.allclose(old.scale / old.unit, new.scale / new.unit, slack, 0)
        if not (same and old.standardised == new.standardised and 0.2 < old.unit / new.unit < 5):
            return False
    return True


def _list_bytes(settings: Settings) -> int:
    """Room for a row's neighbours and their distances, in steps so that most k share a layout."""
    return 16 * max(32, 1 << (settings.graph.k - 1).bit_length())


def _build_cells(
    job: Job, shots: Stage, names: list[str], layout: str, folder: Location
) -> dict[str, Any]:
    count, plans = shots.info["count"], []
    for name in names:
        view = shots.info["views"][name]
        row_bytes = max(view["width"] * view["bytes"], _list_bytes(job.settings))
        block_rows = max(4, job.block_bytes // row_bytes)
        wanted = _SAMPLE_PER_CELL * count / min(_CELL_ROWS, block_rows / 2)
        most = max(_SAMPLE_VALUES / view["width"], 32 * count / block_rows)
        share = min(1.0, min(max(wanted, 4096), most) / count)
        plans.append(_Plan(name, share, block_rows, -(-job.slots // len(names))))
    blocks = job.blocks
    kinds = list(map(view_kind, names))
    stored = blocks.read(shots, *kinds, *map(moments_kind, kinds))
    sampled = blocks.step(stored, _sample, plans=plans, first=first_numbers(shots))
    trained = blocks.step(
        blocks.deliver(sampled, len(plans)), _train, plans=plans, settings=job.settings
    )
    views = dict(blocks.write(trained, folder)[1]["view"])
    return {
        "views": views,
        "layout": layout,
        "shots": count,
        "turnover": shots.info.get("turnover", 0),
    }


def _sample(inbox: Inbox, plans: list[_Plan], first: np.ndarray) -> Output:
    shot = np.arange(*first[inbox.block : inbox.block + 2])
    stored = inbox.gather()
    for at, plan in enumerate(plans):
        rows = stored[view_kind(plan.name)] | {"shot": shot}
        yield Message(at, "sample", take(rows, np.flatnonzero(uniform(shot) < plan.share)))
        yield Message(at, "moments", stored[moments_kind(view_kind(plan.name))])


def _train(inbox: Inbox, plans: list[_Plan], settings: Settings) -> Output:
    plan, received = plans[inbox.block], inbox.gather()
    space = fit_space(pool([received["moments"]]), settings.features.scale)
    sample = received.pop("sample")["point"]  # in id order, as blocks and their parts are
    copies: np.ndarray = np.ones(len(sample))
    radius = 0.0
    for near in False, True:
        if near:
            radius = settings.graph.copy_radius * typical_distance(sample, space)
        copies = np.bincount(find_leaders(sample, space, radius), copies, len(sample))
        if not copies.all():
            sample, copies = sample[copies > 0], copies[copies > 0]
    # A row met several times stands for one node; a row met once stands for many like it.
    weight = np.where(copies > 1, 1, 1 / plan.share)
    nodes = weight.sum()
    count = min(nodes / _CELL_ROWS, len(sample) / _LEAST_PER_CELL)
    count = int(np.clip(count, 2 * nodes / plan.block_rows, 2 ** (CELL_BITS - 1)))
    cells = train_cells(sample, space, max(count, 1))
    size = np.bincount(cells.assign(sample), weight, len(cells))
    blocks = max(np.ceil(nodes / plan.block_rows), min(plan.cores, nodes // _WORTH_A_CORE))
    middle = (np.cumsum(size) - size / 2) / nodes * blocks
    block = np.unique(np.minimum(middle, blocks - 1).astype(int), return_inverse=True)[1]
    for kind, rows in cell_rows(cells, block).items():
        yield Message(inbox.block, kind, rows)
    info = {
        "blocks": int(block.max()) + 1,
        "cells": len(cells),
        "unit": space.unit,
        "standardised": space.standardised,
        "copy_radius": radius,
        "query_share": min(1.0, _QUERIES / nodes),
    }
    yield Note("view", (plan.name, info))
