"""The `weights` stage: W as a DataFrame of row blocks, each row from its own small QP.

A block asks for the vectors of its neighbours in other blocks, its *halo*, and each travels once.
Where a halo would outgrow the block, the rows take turns and each turn has its own halo.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from klnp_spark.core.arrays import groups
from klnp_spark.core.keys import rows_of
from klnp_spark.core.weights import reconstruction_weights
from klnp_spark.settings import Graph
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View, read_views, view_of
from klnp_spark.spark.neighbours import hold_nodes
from klnp_spark.spark.task import Inbox, Note, Output, scatter
from klnp_spark.store.files import Location
from klnp_spark.store.messages import Message, join, take
from klnp_spark.store.stage import Stage

_NEGLIGIBLE = 1e-12


def find_weights(job: Job, cells: Stage, nodes: Stage, neighbours: Stage) -> Stage:
    graph = job.settings.graph
    made_from = [neighbours.identity, graph.gamma, graph.ridge]
    return job.stage("weights", made_from, partial(_build, job, cells, nodes, neighbours))


def _build(
    job: Job, cells: Stage, nodes: Stage, neighbours: Stage, folder: Location
) -> dict[str, Any]:
    blocks, views = job.blocks, read_views(cells)
    shared, count = blocks.share(views), views[-1].blocks.stop
    held, lists = hold_nodes(job, nodes, views), blocks.read(neighbours)
    if count == len(views):
        inputs = blocks.deliver(beside(held, lists), count)
    else:
        wanted = blocks.deliver(blocks.step(lists, _ask, views=shared), count)
        halo = blocks.deliver(blocks.step(beside(held, wanted), _answer), count, by_turn=True)
        inputs = beside(held, blocks.deliver(lists, count), halo)
    solved = blocks.pandas_step(inputs, _solve, views=shared, graph=job.settings.graph)
    notes = blocks.write(solved, folder)[1]
    edges = dict(notes["edges"])
    return {
        "edges": {view.name: [edges.get(block, 0) for block in view.blocks] for view in views},
        "osqp_rows": sum(notes["rescued"]),
    }


def _turns(
    view: View, block: int, neighbour: np.ndarray, rows: slice
) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of rows, each with its halo, which holds no more nodes than the block does."""
    keys = neighbour[rows].ravel()
    halo = pd.unique(keys[(view.block_of(np.maximum(keys, 0)) != block) & (keys >= 0)])
    if len(halo) <= max(len(neighbour), 4096):
        yield rows, halo
        return
    middle = (rows.start + rows.stop) // 2
    yield from _turns(view, block, neighbour, slice(rows.start, middle))
    yield from _turns(view, block, neighbour, slice(middle, rows.stop))


def _ask(inbox: Inbox, views: list[View]) -> Output:
    view, neighbour = view_of(views, inbox.block)[1], inbox.gather()["neighbours"]["neighbour"]
    for turn, (_, halo) in enumerate(
        _turns(view, inbox.block, neighbour, slice(0, len(neighbour)))
    ):
        yield from scatter("wanted", view.block_of(halo), {"key": halo}, turn)


def _answer(inbox: Inbox) -> Output:
    nodes = inbox.gather("nodes")["nodes"]
    index = pd.Index(nodes["key"])
    for record in inbox.stream("wanted"):
        rows = take(nodes, index.get_indexer(record.rows["key"]))
        yield Message(record.origin, "halo", rows, record.turn)


def _solve(inbox: Inbox, views: list[View], graph: Graph) -> Output:
    view, held = view_of(views, inbox.block)[1], inbox.gather("nodes", "neighbours")
    nodes, neighbour = held["nodes"], held["neighbours"]["neighbour"]
    space = view.cells.space
    gamma = graph.gamma and graph.gamma / space.unit**2
    weight = np.zeros(neighbour.shape, np.float32)
    for turn, (rows, _) in enumerate(_turns(view, inbox.block, neighbour, slice(0, len(weight)))):
        halo = inbox.gather("halo", turn=turn)
        known = join([nodes, halo.pop("halo")]) if halo else nodes
        local = rows_of(known["key"], neighbour[rows])
        # A row has fewer than k neighbours if approximate search met fewer.
        for degree, alike in groups((neighbour[rows] >= 0).sum(axis=1)):
            weight[rows.start + alike, :degree], rescued = reconstruction_weights(
                known["point"], rows.start + alike, local[alike, :degree], space.scale, gamma,
                graph.ridge,
            )  # fmt: skip
            yield Note("rescued", rescued)
    kept = weight > _NEGLIGIBLE
    offsets = np.cumulative_sum(kept.sum(axis=1), dtype=np.int32, include_initial=True)
    lists = {
        "neighbour": pa.ListArray.from_arrays(offsets, neighbour[kept]),
        "weight": pa.ListArray.from_arrays(offsets, weight[kept]),
    }
    yield Message(inbox.block, "weights", {"key": nodes["key"]} | lists)
    yield Note("edges", (inbox.block, int(kept.sum())))
