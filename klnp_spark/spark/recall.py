"""How wide approximate search must be, judged against exact search on a sample of nodes."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame

from klnp_spark.core.keys import cell_of, rows_of
from klnp_spark.core.recall import Pairs, measure_recall, wider
from klnp_spark.core.search import Search
from klnp_spark.core.topk import Found, Nearest
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View, as_nodes, view_of
from klnp_spark.spark.nodes import pick_nodes
from klnp_spark.spark.searching import Plan
from klnp_spark.spark.task import Inbox, Note, Output
from klnp_spark.store.messages import Message, Rows
from klnp_spark.store.stage import Stage


@dataclass(frozen=True)
class Yardstick:
    """A view's sample of nodes, with their true neighbours."""

    queries: Rows
    truth: np.ndarray

    def judge(self, found: Rows, probes: int, target: float) -> tuple[float, int]:
        """The recall of the lists `found`, and the probes needed: the same if it is enough."""
        lists = found["neighbour"][rows_of(found["key"], self.queries["key"])]
        recall, error = measure_recall(lists, self.truth)
        return recall, probes if recall - error >= target else wider(probes, recall - error, target)


def make_yardsticks(
    job: Job, nodes: Stage, held: DataFrame, views: list[View], wanted: dict[int, Plan]
) -> dict[int, Yardstick]:
    """Search exactly for the sample of each view in `wanted`."""
    if not wanted:
        return {}
    blocks = job.blocks
    queries = blocks.fetch(blocks.read(nodes, "queries"))
    arguments = {"queries": blocks.share(queries), "plans": wanted}
    found = blocks.step(held, _search, views=blocks.share(views), **arguments)
    truth = blocks.run(blocks.step(blocks.deliver(found, len(views)), _merge, **arguments))["truth"]
    return {at: Yardstick(queries[at], keys) for at, keys in truth}


def first_probes(
    job: Job, held: DataFrame, views: list[View], yardsticks: dict[int, Yardstick]
) -> dict[int, int]:
    """For each view, the fewest probes that find enough of its sample's true neighbours."""
    pairs, wanted = {}, {}
    for at, yardstick in yardsticks.items():
        sample, truth = as_nodes(yardstick.queries), yardstick.truth
        target = job.settings.graph.recall
        pairs[at] = Pairs(views[at].cells, sample.point, sample.cell, cell_of(truth), target)
        wanted[at] = truth[pairs[at].far]
    if not wanted:
        return {}
    arguments = {"views": job.blocks.share(views), "wanted": wanted}
    far = job.blocks.fetch(job.blocks.step(held, _pick, **arguments))
    return {
        at: pairs[at].probes(far[at]["point"][rows_of(far[at]["key"], keys)])
        for at, keys in wanted.items()
    }


def _pick(inbox: Inbox, views: list[View], wanted: dict[int, np.ndarray]) -> Output:
    if (at := view_of(views, inbox.block)[0]) in wanted:
        yield Message(at, "far", pick_nodes(inbox, wanted[at]))


def _search(
    inbox: Inbox, views: list[View], queries: dict[int, Rows], plans: dict[int, Plan]
) -> Output:
    at, view = view_of(views, inbox.block)
    if at in plans:
        own = as_nodes(inbox.gather("nodes", spare=0.5)["nodes"])
        search = Search(view.cells, plans[at].k, own, as_nodes(queries[at]), plans[at].kernel)
        search.receive(None, mutual=False)
        found = search.found()
        yield Message(at, "found", found._replace(row=found.row - len(own.key))._asdict())


def _merge(inbox: Inbox, queries: dict[int, Rows], plans: dict[int, Plan]) -> Output:
    nearest = Nearest(len(queries[inbox.block]["key"]), plans[inbox.block].k)
    for record in inbox.stream("found"):
        nearest.offer(Found(**record.rows))
    yield Note("truth", (inbox.block, nearest.key))
