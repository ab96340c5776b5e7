"""Mending a graph after a few shots have come or gone, in place of searching it all again.

A row is searched for afresh if it is new or has lost a neighbour. It visits the blocks as a guest,
which also offers it to every row that it is now a neighbour of. Other rows keep their lists.
"""

from typing import Any

import numpy as np

from klnp_spark.core.keys import cell_of, rows_of
from klnp_spark.core.topk import Found, Nearest
from klnp_spark.spark import searching
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View, view_of
from klnp_spark.spark.nodes import hold_nodes, pick_nodes
from klnp_spark.spark.renumbering import Renumbering, read_renumbering
from klnp_spark.spark.searching import Plan
from klnp_spark.spark.task import Inbox, Note, Output
from klnp_spark.store.files import Location
from klnp_spark.store.messages import Message, Rows, take

_WIDER = 2  # a row's own visits must make up for the visits that older rows would have paid it


def mend_neighbours(job: Job, plans: list[Plan], folder: Location) -> dict[str, Any]:
    blocks, views, before = job.blocks, job.views, job.writer.manifest.stages
    count, info = views[-1].blocks.stop, before["neighbours"].info
    plans = [
        plan._replace(probes=view["probes"], engine="numba")
        for plan, view in zip(plans, info["views"].values(), strict=True)
    ]
    change = blocks.share(read_renumbering(job))
    keys = blocks.deliver(blocks.read(job.stages["nodes"], "keys"), count)
    old = blocks.deliver(blocks.read(before["neighbours"], "neighbours", "distances"), count)
    old_keys = blocks.read(before["nodes"], "keys")
    old_keys = blocks.deliver(old_keys.replace("keys", "old keys", ["kind"]), count)
    gone = blocks.run(blocks.step(beside(keys, old_keys), _find_gone, change=change))["gone"]
    shared = {"views": blocks.share(views), "plans": plans}
    lost = [[key for block, key in gone if block in view.blocks] for view in views]
    carrying = {"change": change, "gone": blocks.share(list(map(np.concatenate, lost))), **shared}
    held = hold_nodes(job)
    held = blocks.deliver(held, count) if count == len(views) else held
    senders = held
    if job.stages["nodes"].info.get("grown") and not any(len(key) for _, key in gone):
        senders = blocks.deliver(blocks.read(job.stages["nodes"], "added"), count)
    guests = blocks.step(beside(keys, old, senders), _send_unsettled, **carrying)
    met = beside(held, blocks.deliver(guests, count, by_turn=True))
    found = blocks.deliver(blocks.step(met, searching.host, wave=None, **shared), count)
    notes = blocks.write(blocks.step(beside(keys, old, found), _merge, **carrying), folder)[1]
    searched, changed = np.sum(notes["mended"], axis=0).tolist()
    mended = {"from": before["neighbours"].identity, "searched": searched, "changed": changed}
    return {"views": info["views"], "mended": mended}


def _find_gone(inbox: Inbox, change: Renumbering) -> Output:
    """The old keys of nodes that were removed, or that have become copies of a new shot."""
    held = inbox.gather()
    none = {"key": np.empty(0, np.int64)}
    old, new = (held.get(kind, none)["key"] for kind in ("old keys", "keys"))
    yield Note("gone", (inbox.block, old[rows_of(new, change.keys(old)) < 0]))


def _settled(
    key: np.ndarray, held: dict[str, Rows], change: Renumbering, gone: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that keep their lists, and where those are among the old ones."""
    if "neighbours" not in held:
        return np.empty(0, int), np.empty(0, int)
    lists = held["neighbours"]
    row = rows_of(key, change.keys(lists["key"]))
    if len(gone):
        row[(rows_of(gone, lists["neighbour"]) >= 0).any(axis=1)] = -1
    return row[row >= 0], np.flatnonzero(row >= 0)


def _send_unsettled(
    inbox: Inbox, views: list[View], plans: list[Plan], change: Renumbering, gone: list[np.ndarray]
) -> Output:
    at, view = view_of(views, inbox.block)
    held = inbox.gather("keys", "neighbours", "distances")
    if "keys" not in held:
        return
    key, plan = held["keys"]["key"], plans[at]
    row, old = _settled(key, held, change, gone[at])
    radius, unsettled = np.full(len(key), np.inf), np.ones(len(key), bool)
    if len(row):
        radius[row], unsettled[row] = held["distances"]["distance"][old, -1], False
    yield Message(inbox.block, "radius", {"key": key, "radius": radius})
    guests = pick_nodes(inbox, key[unsettled])
    guests["row"] = rows_of(key, guests["key"])
    guests["radius"] = radius[guests["row"]]
    everyone = np.arange(len(guests["key"]))
    visits = [(block, everyone) for block in view.blocks if len(everyone)]
    if plan.probes:
        cell = cell_of(guests["key"])
        wider = view.cells.probes(guests["point"], cell, _WIDER * plan.probes)
        guests["probes"] = np.column_stack([cell, wider])
        visits = list(searching.visits(view, -1, guests["probes"]))
    for block, rows in visits:
        yield Message(block, "guests", take(guests, rows), turn=1)


def _merge(
    inbox: Inbox, views: list[View], plans: list[Plan], change: Renumbering, gone: list[np.ndarray]
) -> Output:
    at, held = view_of(views, inbox.block)[0], inbox.gather("keys", "neighbours", "distances")
    if "keys" not in held:
        return
    key = held["keys"]["key"]
    nearest, (row, old) = Nearest(len(key), plans[at].k), _settled(key, held, change, gone[at])
    if len(row):
        nearest.key[row] = change.keys(held.pop("neighbours")["neighbour"])[old]
        nearest.distance[row] = held.pop("distances")["distance"][old]
    last = nearest.key[:, -1].copy()  # any newcomer to a list pushes its last entry off
    for record in inbox.stream("found"):
        nearest.offer(Found(**record.rows))
    changed = (nearest.key[:, -1] != last) | (last < 0)
    yield from searching.store_lists(inbox.block, key, nearest)
    yield Message(inbox.block, "changed", {"changed": changed})
    yield Note("mended", (len(key) - len(row), int(changed.sum())))
