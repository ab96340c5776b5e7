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

from klnp_spark.core.arrays import groups
from klnp_spark.core.keys import rows_of
from klnp_spark.core.weights import Rule
from klnp_spark.settings import Settings
from klnp_spark.spark.blocks import Notes, beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View, view_of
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


def hold_nodes(job: Job) -> DataFrame:
    """The nodes, ready for several steps. If no block needs another's, they stay in their files."""
    stored, count = job.blocks.read(job.stages["nodes"], "nodes"), job.views[-1].blocks.stop
    return stored if count == len(job.views) else job.blocks.pin(stored, count)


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
        change = blocks.share(read_renumbering(job.stages["shots"], before["shots"]))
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


def _to_solve(held: dict[str, Rows]) -> np.ndarray:
    """The neighbours of each row that needs weights, and −1 for the others."""
    neighbour = held.pop("neighbours")["neighbour"]
    if "changed" in held:
        neighbour[~held["changed"]["changed"]] = -1
    return neighbour


def _ask(inbox: Inbox, views: list[View]) -> Output:
    view, neighbour = view_of(views, inbox.block)[1], _to_solve(inbox.gather())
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


def _solve(
    inbox: Inbox, views: list[View], rules: dict[str, Rule], change: Renumbering | None
) -> Output:
    view = view_of(views, inbox.block)[1]
    held = inbox.gather("nodes", "neighbours", "changed", "weights")
    if "nodes" not in held:
        return
    nodes, neighbour = held.pop("nodes"), _to_solve(held)
    rule = rules[view.name]
    weight = np.zeros(neighbour.shape, np.float32)
    for turn, (rows, _) in enumerate(_turns(view, inbox.block, neighbour, slice(0, len(weight)))):
        halo = inbox.gather("halo", turn=turn)
        known = join([nodes, halo.pop("halo")]) if halo else nodes
        local = rows_of(known["key"], neighbour[rows])
        # A row has fewer than k neighbours if approximate search met fewer.
        for degree, alike in groups((neighbour[rows, : rule.k] >= 0).sum(axis=1)):
            weight[rows.start + alike, :degree], rescued = rule.weights(
                known["point"], rows.start + alike, local[alike, :degree], view.cells.space
            )
            yield Note("rescued", rescued)
    kept = weight > _NEGLIGIBLE
    offsets = np.cumulative_sum(kept.sum(axis=1), dtype=np.int32, include_initial=True)
    solved = weight_rows(nodes["key"], offsets, neighbour[kept], weight[kept])
    if change and "weights" in held:
        solved = _with_unchanged(solved, held["changed"]["changed"], held["weights"], change)
    yield Message(inbox.block, "weights", solved)
    yield Note("solved", int((neighbour[:, 0] >= 0).sum()))
    yield Note("edges", (inbox.block, len(solved["weight"].flatten())))


def _with_unchanged(solved: Rows, changed: np.ndarray, old: Rows, change: Renumbering) -> Rows:
    offsets, read = old["neighbour"].offsets, change.keys(old["neighbour"].values.to_numpy())
    old = old | {
        "key": change.keys(old["key"]),
        "neighbour": pa.ListArray.from_arrays(offsets, read),
    }
    alive = np.flatnonzero(old["key"] >= 0)
    row = np.arange(len(changed))
    row[~changed] = len(changed) + alive[rows_of(old["key"][alive], solved["key"][~changed])]
    return take(join([solved, old]), row)
