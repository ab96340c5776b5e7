"""The `neighbours` stage: each node's k nearest, exactly or to a measured recall.

Every block first searches itself, which bounds how far each of its rows need look. Then blocks
meet. In exact search they are broadcast to each other in waves. In approximate search a row is
sent only to the blocks that hold cells it probes. Candidates go home and are merged.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyspark import TaskContext
from pyspark.sql import DataFrame

from klnp_spark.core.arrays import groups, spans
from klnp_spark.core.cells import NEARBY
from klnp_spark.core.search import Search
from klnp_spark.core.topk import Found, Nearest
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View, as_nodes, read_views, view_of
from klnp_spark.spark.partition import is_query
from klnp_spark.spark.recall import make_yardsticks
from klnp_spark.spark.task import Inbox, Note, Output, scatter
from klnp_spark.store.files import Location
from klnp_spark.store.messages import Message, Rows, join, take
from klnp_spark.store.stage import Stage

_EXACT_BELOW = 20_000  # nodes; exact search is then quicker than measuring a recall
_PRUNED_SHARE = 0.2  # of the cells, about what a row visits in exact search
_WAVE_BLOCKS, _WAVE_BYTES = 8, 128 * 2**20  # a worker keeps every broadcast that its task reads


class Plan(NamedTuple):
    k: int
    probes: int | None  # None for exact search
    engine: str
    query_share: float


def find_neighbours(job: Job, cells: Stage, nodes: Stage) -> Stage:
    graph = job.settings.graph
    made_from = [nodes.identity, graph.k, graph.search, graph.recall, graph.engine]
    return job.stage("neighbours", made_from, partial(_build, job, cells, nodes))


def _build(job: Job, cells: Stage, nodes: Stage, folder: Location) -> dict[str, Any]:
    graph, views = job.settings.graph, read_views(cells)
    counts = [sum(nodes.info["sizes"][view.name]) for view in views]
    plans = [
        Plan(min(graph.k, count - 1), None, graph.engine, info["query_share"])
        for count, info in zip(counts, cells.info["views"].values(), strict=True)
    ]
    least = {"auto": _EXACT_BELOW, "approximate": 2, "exact": np.inf}[graph.search]
    held = hold_nodes(job, nodes, views)
    wanted = {at: plan.k for at, plan in enumerate(plans) if counts[at] >= least}
    yardsticks = make_yardsticks(job, nodes, held, views, wanted)
    probes = {at: y.first_probes(views[at].cells, graph.recall) for at, y in yardsticks.items()}
    while True:
        for at, width in probes.items():
            count = len(views[at].cells)
            most = min(NEARBY, count * (_PRUNED_SHARE if graph.search == "auto" else 1) - 1)
            plans[at] = plans[at]._replace(probes=width if width < most else None)
        samples = _search(job, nodes, held, views, plans, folder)
        recall, tried = dict.fromkeys(range(len(views)), 1.0), dict(probes)
        for at, yardstick in yardsticks.items():
            if plans[at].probes:
                found = join([rows for view, rows in samples if view == at])
                recall[at], probes[at] = yardstick.judge(found, probes[at], graph.recall)
        if probes == tried:
            break
        job.progress.detail(f"recall {min(recall.values()):.3f}, searching wider")
        folder.delete()
    return {
        "views": {
            view.name: {
                "k": plan.k,
                "search": "approximate" if plan.probes else "exact",
                "probes": plan.probes,
                "recall": recall[at],
            }
            for at, (view, plan) in enumerate(zip(views, plans, strict=True))
        }
    }


def hold_nodes(job: Job, nodes: Stage, views: list[View]) -> DataFrame:
    """The nodes, ready for several steps. If no block needs another's, they stay in their files."""
    stored, count = job.blocks.read(nodes, "nodes"), views[-1].blocks.stop
    return stored if count == len(views) else job.pin_once(nodes.identity, stored, count)


def _search(
    job: Job, nodes: Stage, held: DataFrame, views: list[View], plans: list[Plan], folder: Location
) -> list[tuple[int, Rows]]:
    """Write every node's neighbours to `folder`, and return the sample's."""
    blocks, count = job.blocks, views[-1].blocks.stop
    arguments = {"views": blocks.share(views), "plans": plans}
    searched = blocks.step(held, _search_home, alone=count == len(views), **arguments)
    if count > len(views):
        home, _ = job.scratch(searched)
        radii = blocks.deliver(blocks.read(home, "radius"), count)
        ready = beside(held, radii)
        found = [blocks.read(home, "found")]
        if any(plan.probes for plan in plans):
            guests = blocks.deliver(blocks.read(home, "guests"), count)
            found.append(blocks.step(beside(ready, guests), _host, wave=None, **arguments))
        for wave in _waves(job, nodes, home, views, plans):
            with blocks.scope():
                hosted = blocks.step(ready, _host, wave=blocks.share(wave), **arguments)
                found.append(blocks.read(job.scratch(hosted)[0]))
        candidates = blocks.deliver(beside(*found), count)
        searched = blocks.step(beside(radii, candidates), _merge, **arguments)
    return blocks.write(searched, folder)[1]["sample"]


def _waves(
    job: Job, nodes: Stage, home: Stage, views: list[View], plans: list[Plan]
) -> Iterator[dict[int, Rows]]:
    """The blocks of the views searched exactly, a few at a time. Each visits those before it."""
    guests = [
        block
        for view, plan in zip(views, plans, strict=True)
        for block, size in zip(view.blocks[1:], nodes.info["sizes"][view.name][1:], strict=True)
        if size and not plan.probes
    ]
    for wave in spans(len(guests), min(_WAVE_BLOCKS, _WAVE_BYTES // job.block_bytes)):
        job.progress.detail(f"block {wave.stop} of {len(guests)}")
        yield {b: nodes.rows("nodes", b) | home.rows("radius", b) for b in guests[wave]}


def _engine(plan: Plan) -> Callable[..., Any]:
    """A GPU searches in half precision, so it is not used where exact search was called for."""
    context = TaskContext.get()
    gpu = context.resources().get("gpu") if context else None
    if plan.probes and (plan.engine == "torch" or (plan.engine == "auto" and gpu)):
        from klnp_spark.core.gpu import TorchSearch

        return partial(TorchSearch, gpu=gpu.addresses[0] if gpu else "0")
    return Search


def _search_home(inbox: Inbox, views: list[View], plans: list[Plan], alone: bool) -> Output:
    (at, view), rows = view_of(views, inbox.block), inbox.gather("nodes")["nodes"]
    plan, own = plans[at], as_nodes(rows)
    probes = view.cells.probes(own.point, own.cell, plan.probes) if plan.probes else None
    search = _engine(plan)(view.cells, max(plan.k, 1), own)
    search.within(probes)
    if alone:
        yield from _finish(inbox.block, at, plan, own.key, iter([search.found()]))
        return
    yield Message(inbox.block, "radius", {"key": own.key, "radius": search.radius})
    yield Message(inbox.block, "found", search.found()._asdict())
    if probes is not None:
        guests = rows | {"radius": search.radius, "probes": probes, "row": np.arange(len(own.key))}
        row, rank = np.nonzero(view.block[probes] != inbox.block)
        for block, visits in groups(view.block[probes[row, rank]]):
            yield Message(block, "guests", take(guests, np.unique(row[visits])))


def _host(
    inbox: Inbox, views: list[View], plans: list[Plan], wave: dict[int, Rows] | None
) -> Output:
    """Search the block for guests from others, a batch at a time."""
    (at, view), held = view_of(views, inbox.block), inbox.gather("nodes", "radius")
    if not held:
        return
    own = as_nodes(held["nodes"] | held["radius"])
    size = len(own.key)
    if wave is None:
        batches = _batches(inbox, max(size // 2, 4096))
    else:
        later = (rows for block, rows in wave.items() if inbox.block < block < view.blocks.stop)
        batches = (rows | {"row": np.arange(len(rows["key"]))} for rows in later)
    for guests in batches:
        search = _engine(plans[at])(view.cells, plans[at].k, own, as_nodes(guests))
        search.receive(guests.get("probes"))
        found, own = search.found()._asdict(), own._replace(radius=search.radius[:size])
        del search
        ours = np.count_nonzero(found["row"] < size)
        yield Message(inbox.block, "found", take(found, slice(ours)))
        theirs = take(found, slice(ours, None))
        guest = theirs["row"] - size
        theirs["row"] = guests["row"][guest].astype(np.int32)
        yield from scatter("found", view.block_of(guests["key"])[guest], theirs)


def _batches(inbox: Inbox, size: int) -> Iterator[Rows]:
    waiting: list[Rows] = []
    for record in inbox.stream("guests"):
        waiting.append(record.rows)
        if sum(len(rows["key"]) for rows in waiting) >= size:
            batch, waiting = join(waiting), []
            yield batch
    if waiting:
        yield join(waiting)


def _merge(inbox: Inbox, views: list[View], plans: list[Plan]) -> Output:
    at, keys = view_of(views, inbox.block)[0], inbox.gather("radius")["radius"]["key"]
    found = (Found(**record.rows) for record in inbox.stream("found"))
    yield from _finish(inbox.block, at, plans[at], keys, found)


def _finish(block: int, at: int, plan: Plan, keys: np.ndarray, found: Iterator[Found]) -> Output:
    nearest = Nearest(len(keys), max(plan.k, 1))
    for candidates in found:
        nearest.offer(candidates)
    rows = {"key": keys, "neighbour": nearest.key, "radius": nearest.distance[:, -1]}
    yield Message(block, "neighbours", rows)
    yield Note("sample", (at, take(rows, np.flatnonzero(is_query(keys, plan.query_share)))))
