"""The `weights` stage: W as a DataFrame of row blocks, each row from its own small QP.

A block asks for the vectors of its neighbours in other blocks, its *halo*, and each travels once.
Where a halo would outgrow the block, the rows take turns and each turn has its own halo.
"""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from klnp_spark.core.arrays import groups, stacked
from klnp_spark.core.keys import cell_of, rows_of
from klnp_spark.core.weights import Rule
from klnp_spark.settings import Settings
from klnp_spark.spark.blocks import Notes, beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View, view_of
from klnp_spark.spark.nodes import hold_nodes
from klnp_spark.spark.renumbering import Renumbering, read_renumbering
from klnp_spark.spark.task import Inbox, Note, Output, scatter
from klnp_spark.store.files import Location
from klnp_spark.store.messages import Message, Rows, join, take
from klnp_spark.store.stage import Stage, digest

_NEGLIGIBLE = 1e-12


def rule_of(settings: Settings) -> Rule:
    graph = settings.graph
    fixed = {"lnp": "linear", "grf": "row gaussian", "consistency": "gaussian"}
    kind = fixed.get(settings.method, graph.kernel)
    return Rule(kind, graph.k, graph.gamma, 1.0, graph.ridge, graph.degree, graph.coef0)


def find_weights(job: Job, rules: dict[str, Rule]) -> Stage:
    made_from = _made_from(job.stages["neighbours"].identity, rules)
    return job.stage("weights", made_from, partial(_build, job, rules))


def _made_from(neighbours: str, rules: dict[str, Rule]) -> list[Any]:
    return [neighbours, [asdict(rule) for rule in rules.values()]]


def weight_rows(
    key: np.ndarray, offsets: np.ndarray, neighbour: np.ndarray, weight: np.ndarray
) -> Rows:
    return {
        "key": key,
        "neighbour": pa.ListArray.from_arrays(offsets.astype(np.int32), neighbour),
        "weight": pa.ListArray.from_arrays(offsets.astype(np.int32), weight.astype(np.float32)),
    }


def count_edges(views: list[View], notes: Notes) -> dict[str, list[int]]:
    edges = dict(notes["edges"])
    return {view.name: [edges.get(block, 0) for block in view.blocks] for view in views}


def _build(job: Job, rules: dict[str, Rule], folder: Location) -> dict[str, Any]:
    blocks, views = job.blocks, job.views
    shared, count = blocks.share(views), views[-1].blocks.stop
    neighbours, before = job.stages["neighbours"], job.writer.manifest.stages
    held, lists, change = hold_nodes(job), blocks.read(neighbours, "neighbours"), None
    kept: list[DataFrame] = []
    mended = digest("weights", _made_from(neighbours.info.get("mended", {}).get("from"), rules))
    if (old := before.get("weights")) and old.key == mended and old.whole:
        lists, kept = blocks.read(neighbours, "neighbours", "changed"), [blocks.read(old)]
        change = blocks.share(read_renumbering(job))
    if count == len(views):
        inputs = blocks.deliver(beside(held, lists, *kept), count)
    else:
        wanted = blocks.deliver(blocks.step(lists, _ask, views=shared), count)
        halo = blocks.deliver(blocks.step(beside(held, wanted), _answer), count, by_turn=True)
        inputs = beside(held, blocks.deliver(beside(lists, *kept), count), halo)
    solved = blocks.pandas_step(inputs, _solve, views=shared, rules=rules, change=change)
    notes = blocks.write(solved, folder)[1]
    counts = {"solved_rows": sum(notes["solved"]), "osqp_rows": sum(notes["rescued"])}
    return {"edges": count_edges(views, notes)} | counts


def _turns(
    view: View, block: int, neighbour: np.ndarray, rows: slice, room: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of rows, each with its halo, which holds no more nodes than there is `room` for."""
    keys = neighbour[rows].ravel()
    halo = pd.unique(keys[(view.block != block).take(cell_of(keys), mode="clip") & (keys >= 0)])
    if len(halo) <= max(room, 4096):
        yield rows, halo
        return
    middle = (rows.start + rows.stop) // 2
    yield from _turns(view, block, neighbour, slice(rows.start, middle), room)
    yield from _turns(view, block, neighbour, slice(middle, rows.stop), room)


def _to_solve(
    held: dict[str, Rows], view: View, block: int
) -> tuple[np.ndarray, np.ndarray, Iterator[tuple[slice, np.ndarray]]]:
    """The rows that need weights, their neighbours, and their turns."""
    neighbour = held.pop("neighbours")["neighbour"]
    room, row = len(neighbour), np.arange(len(neighbour))
    if "changed" in held:
        row = row[held["changed"]["changed"]]
        neighbour = neighbour[row]
    return row, neighbour, _turns(view, block, neighbour, slice(0, len(row)), room)


def _ask(inbox: Inbox, views: list[View]) -> Output:
    view = view_of(views, inbox.block)[1]
    for turn, (_, halo) in enumerate(_to_solve(inbox.gather(), view, inbox.block)[2]):
        yield from scatter("wanted", view.block_of(halo), {"key": halo}, turn)


def _answer(inbox: Inbox) -> Output:
    nodes = inbox.gather("nodes")["nodes"]
    index = pd.Index(nodes["key"])
    for record in inbox.stream("wanted"):
        rows = take(nodes, index.get_indexer(record.rows["key"]))
        yield Message(record.origin, "halo", rows, record.turn)


def _solve(
    inbox: Inbox, views: list[View], rules: dict[str, Rule], change: Renumbering | None
) -> Output:
    view = view_of(views, inbox.block)[1]
    held = inbox.gather("nodes", "neighbours", "changed", "weights", spare=1)
    if "nodes" not in held:
        return
    nodes, (row, neighbour, turns) = held.pop("nodes"), _to_solve(held, view, inbox.block)
    rule = rules[view.name]
    weight = np.zeros(neighbour.shape, np.float32)
    for turn, (rows, _) in enumerate(turns):
        halo = inbox.gather("halo", turn=turn).get("halo", {})
        known = nodes | {name: stacked(nodes[name], halo.pop(name)) for name in list(halo)}
        local = rows_of(known["key"], neighbour[rows])
        # A row has fewer than k neighbours if approximate search met fewer.
        for degree, alike in groups((neighbour[rows, : rule.k] >= 0).sum(axis=1)):
            weight[rows.start + alike, :degree], rescued = rule.weights(
                known["point"], row[rows][alike], local[alike, :degree], view.cells.space
            )
            yield Note("rescued", rescued)
    kept = weight > _NEGLIGIBLE
    offsets = np.cumulative_sum(kept.sum(axis=1), dtype=np.int32, include_initial=True)
    solved = weight_rows(nodes["key"][row], offsets, neighbour[kept], weight[kept])
    if change and "weights" in held:
        solved = _with_unchanged(nodes["key"], solved, held["weights"], change)
    yield Message(inbox.block, "weights", solved)
    yield Note("solved", int((neighbour[:, 0] >= 0).sum()))
    yield Note("edges", (inbox.block, len(solved["weight"].flatten())))


def _with_unchanged(key: np.ndarray, solved: Rows, old: Rows, change: Renumbering) -> Rows:
    offsets, read = old["neighbour"].offsets, change.keys(old["neighbour"].values.to_numpy())
    old = old | {
        "key": change.keys(old["key"]),
        "neighbour": pa.ListArray.from_arrays(offsets, read),
    }
    alive = np.flatnonzero(old["key"] >= 0)
    row = rows_of(solved["key"], key)
    row[row < 0] = len(solved["key"]) + alive[rows_of(old["key"][alive], key[row < 0])]
    return take(join([solved, old]), row)
