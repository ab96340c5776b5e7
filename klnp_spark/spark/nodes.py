"""The `nodes` stage: each view's shots, copies merged, in the blocks that hold their cells.

If a few shots were added and none removed, only those are placed, and join the published nodes.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from klnp_spark.core.arrays import stacked, uniform
from klnp_spark.core.copies import find_leaders
from klnp_spark.core.keys import cell_of, make_keys, rows_of, shot_of
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.ingest import first_numbers
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View, view_of
from klnp_spark.spark.renumbering import Renumbering, edit_of, read_renumbering
from klnp_spark.spark.sorting import DRIFT, added_kind, view_kind
from klnp_spark.spark.task import Inbox, Note, Output, scatter, send_rows
from klnp_spark.store.files import Location
from klnp_spark.store.messages import Message, Rows, join, take
from klnp_spark.store.stage import Stage


def find_nodes(job: Job) -> Stage:
    made_from = [job.stages["cells"].identity, job.stages["shots"].info["content"]]
    return job.stage("nodes", made_from, partial(_build, job))


def hold_nodes(job: Job) -> DataFrame:
    """The nodes, ready for several steps. If no block needs another's, they stay in their files."""
    stored, count = job.blocks.read(job.stages["nodes"], "nodes"), job.views[-1].blocks.stop
    return stored if count == len(job.views) else job.blocks.pin(stored, count)


def pick_nodes(inbox: Inbox, keys: np.ndarray) -> Rows:
    """Those of the arriving nodes that have these keys. The block is never held whole."""
    wanted, parts = pd.Index(keys).unique(), (record.rows for record in inbox.stream())
    return join([take(part, wanted.get_indexer(part["key"]) >= 0) for part in parts])


def is_query(key: np.ndarray, share: float) -> np.ndarray:
    """Whether each node is in the sample on which recall is measured."""
    return uniform(shot_of(key) + 2**40) < share


def _build(job: Job, folder: Location) -> dict[str, Any]:
    views, blocks, shots, edit = job.views, job.blocks, job.stages["shots"], edit_of(job)
    shared, kinds = blocks.share(views), [view_kind(view.name) for view in views]
    change, kept = None, []
    if edit.get("few") and not edit["dropped"]:
        kinds, change = list(map(added_kind, kinds)), blocks.share(read_renumbering(job))
        published = blocks.read(job.writer.manifest.stages["nodes"], "nodes", "copies")
        kept = [published.replace(["nodes", "copies"], ["old nodes", "old copies"], ["kind"])]
    arguments = {"views": shared, "kinds": kinds, "first": first_numbers(shots)}
    routed = blocks.step(blocks.read(shots, *kinds), _route, **arguments)
    shares = [info["query_share"] for info in job.stages["cells"].info["views"].values()]
    arrived = blocks.deliver(beside(routed, *kept), views[-1].blocks.stop)
    built = blocks.step(arrived, _settle, views=shared, shares=shares, change=change)
    sizes = dict(blocks.write(built, folder)[1]["size"])
    return {
        "sizes": {view.name: [sizes.get(b, 0) for b in view.blocks] for view in views},
        "grown": bool(kept),
    }


def _route(inbox: Inbox, views: list[View], kinds: list[str], first: np.ndarray) -> Output:
    """Merge copies before they travel, so that a million of them cannot swamp one block."""
    stored = inbox.gather()
    for view, kind in zip(views, kinds, strict=True):
        points = stored[kind].pop("point")
        if not len(points):
            continue
        shot = first[inbox.block] + stored[kind].get("row", np.arange(len(points)))
        leader = find_leaders(points, view.cells.space, view.copy_radius)
        leads = leader == np.arange(len(leader))
        if not leads.all():
            points = points[leads]
        key = np.zeros(len(leads), np.int64)
        key[leads] = make_keys(shot[leads], view.cells.assign(points))
        copies = {"shot": shot[~leads], "key": key[leader[~leads]]}
        yield from scatter("nodes", view.block_of(key[leads]), {"key": key[leads], "point": points})
        yield from scatter("copies", view.block_of(copies["key"]), copies)


def _settle(
    inbox: Inbox, views: list[View], shares: list[float], change: Renumbering | None
) -> Output:
    """Merge the copies that came from different blocks, and sort the nodes by cell."""
    (at, view), received = view_of(views, inbox.block), inbox.gather(spare=DRIFT if change else 0)
    if change and "old nodes" in received:
        for old in received["old nodes"], received["old copies"]:
            old["key"] = change.keys(old["key"])
        received["old copies"]["shot"] = change.shots(received["old copies"]["shot"])
    parts = [received.pop(kind) for kind in ("old nodes", "nodes") if kind in received]
    nodes = {name: reduce(stacked, [part.pop(name) for part in parts]) for name in ("key", "point")}
    key = nodes["key"]
    turns = np.argsort(key, kind="stable")
    leader = find_leaders(nodes["point"], view.cells.space, view.copy_radius, turns)
    leads = leader == np.arange(len(leader))
    copies: list[Rows] = [{"shot": shot_of(key[~leads]), "key": key[leader[~leads]]}]
    for earlier in received.values():
        copies.append(earlier | {"key": key[leader[rows_of(key, earlier["key"])]]})
    kept = turns[leads[turns]]
    kept = kept[np.argsort(cell_of(key[kept]), kind="stable")]
    yield Note("size", (inbox.block, len(kept)))
    yield Message(inbox.block, "keys", {"key": key[kept]})
    yield from send_rows(inbox.block, "nodes", nodes, kept)
    yield Message(inbox.block, "copies", join(copies))
    yield from send_rows(at, "queries", nodes, kept[is_query(key[kept], shares[at])])
    if change:
        added = kept[np.isin(shot_of(key[kept]), change.added)]
        yield from send_rows(inbox.block, "added", nodes, added)
