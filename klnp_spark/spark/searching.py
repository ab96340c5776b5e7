"""The steps of neighbour search, as they run in a task. `neighbours.py` orders them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyspark import TaskContext

from klnp_spark.core.arrays import groups
from klnp_spark.core.kernels import DotKernel
from klnp_spark.core.search import Search
from klnp_spark.core.topk import Found, Nearest
from klnp_spark.spark.layout import View, as_nodes, view_of
from klnp_spark.spark.nodes import is_query
from klnp_spark.spark.task import Inbox, Note, Output, scatter, send_rows
from klnp_spark.store.messages import Message, Rows, join, take


class Plan(NamedTuple):
    k: int
    probes: int | None  # None for exact search
    engine: str
    query_share: float
    kernel: DotKernel | None


def _engine(plan: Plan) -> Callable[..., Any]:
    """A GPU searches in half precision, so it is not used where exact search was called for."""
    context = TaskContext.get()
    gpu = context.resources().get("gpu") if context else None
    wanted = plan.engine == "torch" or (plan.engine == "auto" and gpu)
    if wanted and plan.probes and not plan.kernel:
        from klnp_spark.core.gpu import TorchSearch

        return partial(TorchSearch, gpu=gpu.addresses[0] if gpu else "0")
    return partial(Search, kernel=plan.kernel)


def search_home(inbox: Inbox, views: list[View], plans: list[Plan], alone: bool) -> Output:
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
        yield Message(inbox.block, "probes", {"probes": probes})
        yield Note(
            "guests", {block: len(rows) for block, rows in visits(view, inbox.block, probes)}
        )


def visits(view: View, home: int, probes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each other block, with the rows that probe a cell in it."""
    row, rank = np.nonzero(view.block[probes] != home)
    for block, chosen in groups(view.block[probes[row, rank]]):
        yield block, np.unique(row[chosen])


def send_guests(inbox: Inbox, views: list[View], hosts: list[int]) -> Output:
    view, held = view_of(views, inbox.block)[1], inbox.gather()
    if "probes" in held:
        guests = held["nodes"] | held["radius"] | held["probes"]
        guests["row"] = np.arange(len(guests["key"]))
        for block, rows in visits(view, inbox.block, guests["probes"]):
            if block in hosts:
                yield from send_rows(block, "guests", guests, rows)


def host(
    inbox: Inbox, views: list[View], plans: list[Plan], wave: dict[int, Rows] | None
) -> Output:
    """Search the block for guests from others, a batch at a time."""
    (at, view), held = view_of(views, inbox.block), inbox.gather("nodes", "radius", spare=0.6)
    if "nodes" not in held:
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


def merge(inbox: Inbox, views: list[View], plans: list[Plan]) -> Output:
    at, keys = view_of(views, inbox.block)[0], inbox.gather("radius")["radius"]["key"]
    found = (Found(**record.rows) for record in inbox.stream("found"))
    yield from _finish(inbox.block, at, plans[at], keys, found)


def _finish(block: int, at: int, plan: Plan, keys: np.ndarray, found: Iterator[Found]) -> Output:
    nearest = Nearest(len(keys), max(plan.k, 1))
    for candidates in found:
        nearest.offer(candidates)
    yield from store_lists(block, keys, nearest)
    rows = np.flatnonzero(is_query(keys, plan.query_share))
    yield Note("sample", (at, {"key": keys[rows], "neighbour": nearest.key[rows]}))


def store_lists(block: int, keys: np.ndarray, nearest: Nearest) -> Output:
    yield Message(block, "neighbours", {"key": keys, "neighbour": nearest.key})
    yield Message(block, "distances", {"distance": nearest.distance})
