"""The `links` stage: a Gaussian graph made symmetric, by sending each edge to its far end's block.

The consistency method starts from its weights, and `auto` from each node's nearest neighbours.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from klnp_spark.core import links
from klnp_spark.core.arrays import groups
from klnp_spark.core.keys import rows_of
from klnp_spark.core.weights import NEAREST
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View, view_of
from klnp_spark.spark.task import Inbox, Note, Output, scatter
from klnp_spark.spark.weights import count_edges, weight_rows
from klnp_spark.store.files import Location
from klnp_spark.store.messages import Message, Rows
from klnp_spark.store.stage import Stage

Combine = Callable[[sparse.csr_array, sparse.csr_array], sparse.csr_array]


def find_links(job: Job) -> Stage:
    return job.stage("links", links_made_from(job), partial(_build, job))


def links_made_from(job: Job) -> str:
    return job.stages["weights" if job.settings.method == "consistency" else "neighbours"].identity


def _build(job: Job, folder: Location) -> dict[str, Any]:
    blocks, views = job.blocks, job.views
    shared, count = blocks.share(views), views[-1].blocks.stop
    passes: list[Combine] = [links.half_normalised, links.normalised]
    stage = job.stages["weights"]
    if job.settings.method != "consistency":
        lists = blocks.read(job.stages["neighbours"], "neighbours", "distances")
        stage, passes = job.scratch(blocks.step(lists, _weigh_nearest))[0], [links.both_ways]
    for combine in passes:
        stored = blocks.read(stage)
        if count > len(views):
            leaving = blocks.step(stored, _reverse, views=shared)
            stored = blocks.deliver(beside(stored, leaving), count)
        joined = blocks.step(stored, _join, combine=combine)
        last = combine is passes[-1]
        stage, notes = blocks.write(joined, folder) if last else job.scratch(joined)
    return {"edges": count_edges(views, notes)}


def _weigh_nearest(inbox: Inbox) -> Output:
    held = inbox.gather()
    near = held["neighbours"]["neighbour"][:, : NEAREST.k]
    degree, weight = (near >= 0).sum(axis=1), np.zeros(near.shape, np.float32)
    for size, rows in groups(degree):
        if size:  # a sigmoid kernel's distances can be negative
            distance = np.maximum(held["distances"]["distance"][rows, :size], 0)
            weight[rows, :size] = NEAREST.by_distance(distance)
    starts = np.cumulative_sum(degree, include_initial=True)
    found = weight_rows(held["neighbours"]["key"], starts, near[near >= 0], weight[near >= 0])
    yield Message(inbox.block, "weights", found)


def _edges(rows: Rows) -> Rows:
    degree = np.diff(rows["weight"].offsets)
    reversed_ = {"key": rows["neighbour"], "weight": rows["weight"]}
    return {name: lists.flatten().to_numpy() for name, lists in reversed_.items()} | {
        "neighbour": np.repeat(rows["key"], degree)
    }


def _reverse(inbox: Inbox, views: list[View]) -> Output:
    edges = _edges(inbox.gather()["weights"])
    block = view_of(views, inbox.block)[1].block_of(edges["key"])
    away = block != inbox.block
    yield from scatter("reversed", block[away], {name: a[away] for name, a in edges.items()})


def _join(inbox: Inbox, combine: Combine) -> Output:
    held = inbox.gather()
    rows = held.pop("weights")
    key, read = rows["key"], rows["neighbour"].flatten().to_numpy()
    none = {"key": key[:0], "neighbour": key[:0], "weight": np.empty(0, np.float32)}
    arrived, column = held.pop("reversed", none), rows_of(key, read)
    halo = np.sort(pd.unique(np.concatenate([read[column < 0], arrived["neighbour"]])))
    column[column < 0] = len(key) + rows_of(halo, read[column < 0])
    del read
    shape, starts = (len(key), len(key) + len(halo)), np.array(rows["weight"].offsets)
    matrix = sparse.csr_array((np.array(rows.pop("weight").flatten()), column, starts), shape)
    del rows
    inward = rows_of(key, arrived["key"]), rows_of(halo, arrived["neighbour"])
    outside = sparse.csr_array((arrived["weight"], inward), (len(key), len(halo)))
    matrix = combine(matrix, sparse.hstack([matrix[:, : len(key)].T.tocsr(), outside], "csr"))
    neighbour = np.concatenate([key, halo])[matrix.indices]
    yield Message(inbox.block, "weights", weight_rows(key, matrix.indptr, neighbour, matrix.data))
    yield Note("edges", (inbox.block, matrix.nnz))
