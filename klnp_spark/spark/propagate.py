"""The `scores` stage: propagate each view, then fuse the views in the shots' own blocks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from klnp_spark.core.arrays import locate, pack_bits, unpack_bits
from klnp_spark.core.lanes import LANES
from klnp_spark.core.ranking import best_rows
from klnp_spark.labels import UNKNOWN
from klnp_spark.spark.blocks import beside, readdress
from klnp_spark.spark.ingest import first_numbers
from klnp_spark.spark.job import Job
from klnp_spark.spark.labelling import Known, find_seeds
from klnp_spark.spark.layout import View, read_views
from klnp_spark.spark.steering import Rounds
from klnp_spark.spark.system import SEEDED_ALPHA, Group, Share, assemble
from klnp_spark.spark.task import Inbox, Note, Output
from klnp_spark.store.files import Location
from klnp_spark.store.messages import Message

TOP = 10  # shots of each concept that the manifest lists
_GROUP = 64  # concepts; one bit each in a uint64
_EDGE_BYTES, _SCORE_BYTES = 8, 4


def propagate(job: Job, known: Known, concepts: list[str], folder: Location) -> dict[str, Any]:
    shots, nodes, weights = (job.stages[name] for name in ("shots", "nodes", "weights"))
    blocks, views = job.blocks, read_views(job.stages["cells"])
    known = replace(known, seeds=find_seeds(job, nodes, weights, known))
    runs, width = _plan_blocks(job, views, len(concepts))
    alone = all(run.max() == 0 for run in runs)
    groups = _group_concepts(known, width, job.settings.propagation.tolerance)
    shares: list[Share] = []
    targets: list[list[int]] = [[] for _ in range(views[-1].blocks.stop)]
    for group in groups:
        for at, (view, run) in enumerate(zip(views, runs, strict=True)):
            for block, task in zip(view.blocks, run + len(shares), strict=True):
                targets[block].append(task)
            owner = run[view.block - view.blocks.start] + len(shares)
            shares += [Share(at, group, owner)] * (run.max() + 1)
    stored = readdress(beside(blocks.read(weights), blocks.read(nodes, "copies")), targets)
    stored, shared = blocks.deliver(stored, len(shares)), blocks.share(known)
    address = {"first": first_numbers(shots), "groups": len(groups)}
    if alone:
        solved = blocks.step(stored, _solve_whole, shares=shares, known=shared, scores=address)
        count = 1
    else:
        rounds = Rounds(job, stored, shares, shared)
        solved, count = rounds.solve(address), rounds.count
    tasks = np.arange(len(shots.info["sizes"]) * len(groups)).reshape(-1, len(groups))
    ids = blocks.deliver(readdress(blocks.read(shots, "ids"), tasks.tolist()), tasks.size)
    fuse = partial(
        blocks.step, known=shared, groups=groups, views=len(views), first=address["first"]
    )
    notes = blocks.write(fuse(beside(ids, blocks.deliver(solved, tasks.size)), _fuse), folder)[1]
    summary = {
        name: {"unreached": 0, "top": [], "seeded": column in known.seeds}
        for column, name in enumerate(concepts)
    }
    for column, unreached, top in notes["concept"]:
        entry: dict[str, Any] = summary[concepts[column]]
        entry["unreached"] += unreached
        entry["top"] = sorted(entry["top"] + top, reverse=True)[:TOP]
    return {
        "groups": [[concepts[column] for column in group.columns] for group in groups],
        "concepts": summary,
        "rounds": count,
        "blocks": {view.name: int(run.max()) + 1 for view, run in zip(views, runs, strict=True)},
    }


def _plan_blocks(job: Job, views: list[View], concepts: int) -> tuple[list[np.ndarray], int]:
    """For each view, the block of W that each stored block joins; and the concepts in a group.

    If every view's W fits one block, groups shrink until their scores fit too and every core has
    one. Otherwise groups are as wide as can be, since each needs rounds of its own.
    """
    rows = [np.array(job.stages["nodes"].info["sizes"][view.name]) for view in views]
    edges = [np.array(job.stages["weights"].info["edges"][view.name]) for view in views]

    def runs(width: int) -> list[np.ndarray]:
        sizes = (
            np.maximum(e * _EDGE_BYTES, r * width * _SCORE_BYTES)
            for r, e in zip(rows, edges, strict=True)
        )
        return [_even_runs(size, job.block_bytes) for size in sizes]

    narrow = runs(min(concepts, LANES))
    if any(run.max() for run in narrow):
        return runs(min(concepts, _GROUP)), _GROUP
    fits = job.block_bytes // (max(size.sum() for size in rows) * _SCORE_BYTES)
    per_core = -(-concepts // max(1, job.slots // len(views)))
    return narrow, min(max(fits // LANES, 1) * LANES, -(-per_core // LANES) * LANES, _GROUP)


def _even_runs(sizes: np.ndarray, limit: int) -> np.ndarray:
    """Number consecutive items into the fewest runs of about equal size near `limit` or below."""
    middle = (np.cumsum(sizes) - sizes / 2) / sizes.sum() * np.ceil(sizes.sum() / limit)
    run = np.minimum(middle, np.ceil(sizes.sum() / limit) - 1).astype(int)
    # An empty item joins a run that has rows, so that every task has some.
    filled = np.flatnonzero(sizes)
    run = run[filled[np.minimum(np.searchsorted(filled, np.arange(len(run))), len(filled) - 1)]]
    return np.unique(run, return_inverse=True)[1]


def _group_concepts(known: Known, width: int, tolerance: float) -> list[Group]:
    labelled, groups = known.matrix != UNKNOWN, list[Group]()
    rate = (known.matrix == 1).sum(axis=0) / labelled.sum(axis=0)
    for seeded in False, True:
        chosen = np.array([c for c in range(len(rate)) if (c in known.seeds) == seeded], int)
        for start in range(0, len(chosen), width):
            columns = chosen[start : start + width]
            if seeded:
                # These scores fall away with distance, and small ones must keep their order.
                base, mask = np.zeros(len(columns)), np.arange(len(columns))
                group = Group(len(groups), columns, SEEDED_ALPHA, base, mask, tolerance / 100)
            else:
                masks: dict[bytes, int] = {}
                mask = np.array(
                    [masks.setdefault(labelled[:, c].tobytes(), len(masks)) for c in columns]
                )
                group = Group(len(groups), columns, 1.0, rate[columns], mask, tolerance)
            groups.append(group)
    return groups


def _solve_whole(inbox: Inbox, shares: list[Share], known: Known, scores: dict[str, Any]) -> Output:
    system = assemble(inbox.block, shares[inbox.block], inbox.gather(), known)
    reached = system.solver.reach(system.anchors, np.empty(0, np.uint64))
    no_halo = np.empty((0, len(system.group.columns)), np.float32)
    values, _ = system.solve(reached, no_halo, system.group.tolerance)
    yield from system.send_scores(values, reached, **scores)


def _fuse(inbox: Inbox, known: Known, groups: list[Group], views: int, first: np.ndarray) -> Output:
    block, number = divmod(inbox.block, len(groups))
    ids, columns = inbox.gather("ids")["ids"]["id"], groups[number].columns
    total, reached = np.zeros((len(ids), len(columns))), np.zeros(len(ids), np.uint64)
    for record in inbox.stream("scores"):
        rows = record.rows
        total[rows["row"]] += rows["score"]
        reached[rows["row"]] |= rows["reached"]
    score = np.clip(total / views, 0, 1).astype(np.float32)
    at, row = locate(np.arange(first[block], first[block + 1]), known.shot)
    labels, labelled = known.matrix[at][:, columns], np.zeros(score.shape, bool)
    labelled[row] = labels != UNKNOWN
    score[row] = np.where(labelled[row], labels, score[row])
    rows = {"id": ids, "score": score, "labelled": pack_bits(labelled), "reached": reached}
    yield Message(inbox.block, "scores", rows)
    unreached = len(ids) - unpack_bits(reached, len(columns)).sum(axis=0)
    for lane, column in enumerate(columns.tolist()):
        best = best_rows(score[:, lane], ~labelled[:, lane], TOP)
        top = list(
            map(list, zip(score[best, lane].tolist(), ids.take(best).to_pylist(), strict=True))
        )
        yield Note("concept", (column, int(unreached[lane]), top))
