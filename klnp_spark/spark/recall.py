"""How wide approximate search must be, judged against exact search on a sample of nodes."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame

from klnp_spark.core.cells import Cells
from klnp_spark.core.keys import cell_of, rows_of
from klnp_spark.core.recall import first_probes, measure_recall, wider
from klnp_spark.core.search import Search
from klnp_spark.core.topk import Found, Nearest
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View, as_nodes, view_of
from klnp_spark.spark.searching import Plan
from klnp_spark.spark.task import Inbox, Note, Output
from klnp_spark.store.messages import Message, Rows
from klnp_spark.store.stage import Stage


@dataclass(frozen=True)
class Yardstick:
    """A view's sample of nodes, with their true neighbours."""

    queries: Rows
    truth: np.ndarray

    def first_probes(self, cells: Cells, target: float) -> int:
        nodes = as_nodes(self.queries)
        return first_probes(cells, nodes.point, nodes.cell, cell_of(self.truth), target)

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


def _search(
    inbox: Inbox, views: list[View], queries: dict[int, Rows], plans: dict[int, Plan]
) -> Output:
    at, view = view_of(views, inbox.block)
    if at in plans:
        own = as_nodes(inbox.gather("nodes")["nodes"])
        search = Search(view.cells, plans[at].k, own, as_nodes(queries[at]), plans[at].kernel)
        search.receive(None, mutual=False)
        found = search.found()
        yield Message(at, "found", found._replace(row=found.row - len(own.key))._asdict())


def _merge(inbox: Inbox, queries: dict[int, Rows], plans: dict[int, Plan]) -> Output:
    nearest = Nearest(len(queries[inbox.block]["key"]), plans[inbox.block].k)
    for record in inbox.stream("found"):
        nearest.offer(Found(**record.rows))
    yield Note("truth", (inbox.block, nearest.key))
