"""The `scores` stage: make a recipe's walks, then fuse them in the shots' own blocks."""

from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from klnp_spark.core.lanes import LANES
from klnp_spark.learn.pilot import base_rates
from klnp_spark.learn.recipe import Recipe, Walk
from klnp_spark.learn.sample import mask_numbers
from klnp_spark.spark.blocks import Messages, beside, readdress
from klnp_spark.spark.fusion import TOP, Mix, fuse
from klnp_spark.spark.guesses import earlier_scores, score_prior, send_guesses, start_kind
from klnp_spark.spark.ingest import first_numbers
from klnp_spark.spark.job import Job
from klnp_spark.spark.labelling import Known, find_seeds
from klnp_spark.spark.steering import Rounds
from klnp_spark.spark.system import Group, Share, assemble
from klnp_spark.spark.task import Inbox, Output
from klnp_spark.store.files import Location

_GROUP = 64  # concepts; one bit each in a uint64
_EDGE_BYTES, _SCORE_BYTES = 8, 4


def propagate(
    job: Job, known: Known, concepts: list[str], recipe: Recipe, folder: Location
) -> dict[str, Any]:
    blocks, shots, walks = job.blocks, job.stages["shots"], recipe.walks
    if not recipe.prior and walks[0].clamped:
        known = replace(known, seeds=find_seeds(job, known))
    runs, width = _plan_blocks(job, walks, len(concepts))
    groups = _group_concepts(known, recipe, width, job.settings.propagation.tolerance)
    shares, targets = _share_out(job, walks, runs, groups)
    inputs = send_graphs(job, [share.walk.stage for share in shares], targets)
    prior = score_prior(job, recipe.prior, groups) if recipe.prior else None
    earlier = earlier_scores(job, concepts, shares)
    guide = prior if any(walk.guided for walk in walks) else None
    if guide or earlier:
        inputs.append(send_guesses(job, shares, targets, guide, earlier))
    stored, shared = blocks.deliver(beside(*inputs), len(shares)), blocks.share(known)
    address = {"first": first_numbers(shots), "groups": len(groups)}
    solved: Messages
    if any(run.max() for run in runs):
        rounds = Rounds(job, stored, shares, shared)
        solved, count = rounds.solve(address), rounds.count
    else:
        solved = blocks.step(stored, _solve_whole, shares=shares, known=shared, scores=address)
        count = 1
    tasks = np.arange(len(shots.info["sizes"]) * len(groups)).reshape(-1, len(groups))
    ids = readdress(blocks.read(shots, "ids"), tasks.tolist())
    arrived = beside(
        blocks.deliver(beside(ids, prior) if prior else ids, tasks.size),
        blocks.deliver(solved, tasks.size, by_turn=True),
    )
    mix = Mix(groups, walks, recipe.prior_weight, first_numbers(shots))
    notes = blocks.write(blocks.step(arrived, fuse, known=shared, mix=mix), folder)[1]
    summary: dict[str, dict[str, Any]] = {
        name: {"unreached": 0, "top": [], "seeded": column in known.seeds} | recipe.of(column)
        for column, name in enumerate(concepts)
    }
    for column, unreached, top in notes["concept"]:
        entry = summary[concepts[column]]
        entry["unreached"] += unreached
        entry["top"] = sorted(entry["top"] + top, reverse=True)[:TOP]
    return {
        "groups": [[concepts[column] for column in group.columns] for group in groups],
        "concepts": summary,
        "chosen": recipe.describe(),
        "rounds": count,
        "blocks": {walk.view: int(run.max()) + 1 for walk, run in zip(walks, runs, strict=True)},
        "starts": [start_kind(walk) for walk in walks if walk.slow],
        "warm": earlier is not None,
        "shot_blocks": len(tasks),
    }


def _plan_blocks(job: Job, walks: list[Walk], concepts: int) -> tuple[list[np.ndarray], int]:
    """For each walk, the block of W that each stored block joins; and the concepts in a group.

    If every W fits one block, groups shrink until their scores fit too and every core has work.
    Otherwise groups are as wide as can be, since each needs rounds of its own.
    """
    rows = [np.array(job.stages["nodes"].info["sizes"][walk.view]) for walk in walks]

    def runs(width: int) -> list[np.ndarray]:
        return [even_runs(graph_bytes(job, walk, width), job.block_bytes) for walk in walks]

    narrow = runs(min(concepts, LANES))
    if any(run.max() for run in narrow):
        return runs(min(concepts, _GROUP)), _GROUP
    fits = job.block_bytes // (max(size.sum() for size in rows) * _SCORE_BYTES)
    per_core = -(-concepts // max(1, job.slots // (sum(walk.slow for walk in walks) or len(walks))))
    return narrow, min(max(fits // LANES, 1) * LANES, -(-per_core // LANES) * LANES, _GROUP)


def graph_bytes(job: Job, walk: Walk, concepts: int) -> np.ndarray:
    """For each stored block, the size of its edges or of its scores, whichever is more."""
    rows = np.array(job.stages["nodes"].info["sizes"][walk.view])
    edges = np.array(job.stages[walk.stage].info["edges"][walk.view])
    return np.maximum(edges * _EDGE_BYTES, rows * concepts * _SCORE_BYTES)


def even_runs(sizes: np.ndarray, limit: int) -> np.ndarray:
    """Number consecutive items into the fewest runs of about equal size near `limit` or below."""
    middle = (np.cumsum(sizes) - sizes / 2) / sizes.sum() * np.ceil(sizes.sum() / limit)
    run = np.minimum(middle, np.ceil(sizes.sum() / limit) - 1).astype(int)
    # An empty item joins a run that has rows, so that every task has some.
    filled = np.flatnonzero(sizes)
    run = run[filled[np.minimum(np.searchsorted(filled, np.arange(len(run))), len(filled) - 1)]]
    return np.unique(run, return_inverse=True)[1]


def _group_concepts(known: Known, recipe: Recipe, width: int, tolerance: float) -> list[Group]:
    groups: list[Group] = []
    rate = base_rates(known.matrix) if recipe.base is None else recipe.base
    for seeded in False, True:
        chosen = np.array([c for c in range(len(rate)) if (c in known.seeds) == seeded], int)
        for start in range(0, len(chosen), width):
            columns = chosen[start : start + width]
            if seeded:
                # These scores fall away with distance, and small ones must keep their order.
                base, mask = np.zeros(len(columns), np.float32), np.arange(len(columns))
                group = Group(len(groups), columns, True, base, mask, tolerance / 100)
            else:
                mask = mask_numbers(known.matrix[:, columns])
                group = Group(len(groups), columns, False, rate[columns], mask, tolerance)
            groups.append(group)
    return groups


def _share_out(
    job: Job, walks: list[Walk], runs: list[np.ndarray], groups: list[Group]
) -> tuple[list[Share], list[list[int]]]:
    """What each task solves, and the tasks that need each stored block of the graph."""
    shares: list[Share] = []
    targets: list[list[int]] = [[] for _ in range(job.views[-1].blocks.stop)]
    views = {view.name: view for view in job.views}
    # The slow walks go first, so that the quick ones fill the gaps that they leave.
    for number in sorted(range(len(walks)), key=lambda at: not walks[at].slow):
        walk, run = walks[number], runs[number]
        view = views[walk.view]
        for group in groups:
            for block, task in zip(view.blocks, (run + len(shares)).tolist(), strict=True):
                targets[block].append(task)
            owner = run[view.block - view.blocks.start] + len(shares)
            shares += [Share(number, walk, group, owner, job.block_bytes)] * (run.max() + 1)
    return shares, targets


def send_graphs(job: Job, stages: list[str], targets: list[list[int]]) -> list[DataFrame]:
    """Each task's rows of the graph that `stages` names for it, and their copies."""
    frames = [readdress(job.blocks.read(job.stages["nodes"], "copies"), targets)]
    for stage in sorted(set(stages)):
        readers = [[task for task in row if stages[task] == stage] for row in targets]
        frames.append(readdress(job.blocks.read(job.stages[stage]), readers))
    return frames


def _solve_whole(inbox: Inbox, shares: list[Share], known: Known, scores: dict[str, Any]) -> Output:
    system = assemble(inbox.block, shares[inbox.block], inbox.gather(), known)
    reached = system.solver.reach(system.anchors, np.empty(0, np.uint64))
    no_halo = np.empty((0, len(system.group.columns)), np.float32)
    values, _ = system.solve(reached, no_halo, system.group.tolerance)
    yield from system.send_scores(values, reached, **scores)
