"""The `neighbours` stage: each node's k nearest, exactly or to a measured recall.

Every block first searches itself, which bounds how far each of its rows need look. Then blocks
meet. In exact search they are broadcast to each other in waves. In approximate search a row is
sent only to the blocks that hold cells it probes. Candidates go home and are merged.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from klnp_spark.core.arrays import groups, spans
from klnp_spark.core.cells import NEARBY
from klnp_spark.core.kernels import DOT_KERNELS
from klnp_spark.spark import searching
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.layout import View
from klnp_spark.spark.nodes import hold_nodes
from klnp_spark.spark.recall import first_probes, make_yardsticks
from klnp_spark.spark.renumbering import edit_of
from klnp_spark.spark.searching import Plan
from klnp_spark.spark.update import mend_neighbours
from klnp_spark.spark.weights import rule_of
from klnp_spark.store.files import Location
from klnp_spark.store.messages import Rows, join
from klnp_spark.store.stage import Stage, digest

_EXACT_BELOW = 20_000  # nodes; exact search is then quicker than measuring a recall
_PRUNED_SHARE = 0.2  # of the cells, about what a row visits in exact search
_SHUFFLED = 2  # guests in one shuffle, for each node; a row may visit many blocks in all
_WAVE_BLOCKS, _WAVE_BYTES = 8, 128 * 2**20  # a worker keeps every broadcast that its task reads


def find_neighbours(job: Job) -> Stage:
    return job.stage("neighbours", _made_from(job, job.stages["nodes"]), partial(_build, job))


def _made_from(job: Job, nodes: Stage) -> list[Any]:
    graph, rule = job.settings.graph, rule_of(job.settings)
    natural = DOT_KERNELS.get(rule.kind)
    kernel = [rule.kind, rule.gamma, natural, rule.degree, rule.coef0] if natural else []
    return [
        nodes.identity,
        graph.k,
        graph.search,
        graph.recall,
        graph.engine,
        *kernel,
    ]


def _build(job: Job, folder: Location) -> dict[str, Any]:
    graph, views, rule = job.settings.graph, job.views, rule_of(job.settings)
    cells, nodes = job.stages["cells"], job.stages["nodes"]
    counts = [sum(nodes.info["sizes"][view.name]) for view in views]
    plans = [
        Plan(
            min(graph.k, count - 1),
            None,
            graph.engine,
            info["query_share"],
            rule.dot_kernel(view.cells.space),
        )
        for count, view, info in zip(counts, views, cells.info["views"].values(), strict=True)
    ]
    if _worth_mending(job, plans):
        return mend_neighbours(job, plans, folder)
    least = {"auto": _EXACT_BELOW, "approximate": 2, "exact": np.inf}[graph.search]
    held = hold_nodes(job)
    wanted = {at: plan for at, plan in enumerate(plans) if counts[at] >= least}
    yardsticks = make_yardsticks(job, nodes, held, views, wanted)
    probes = first_probes(job, held, views, yardsticks)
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


def _worth_mending(job: Job, plans: list[Plan]) -> bool:
    """Whether the published lists are of nearly the same shots, in the same cells."""
    before, shots, edit = job.writer.manifest.stages, job.stages["shots"].info, edit_of(job)
    return bool(
        edit
        and before["neighbours"].key == digest("neighbours", _made_from(job, before["nodes"]))
        and [plan.k for plan in plans]
        == [v["k"] for v in before["neighbours"].info["views"].values()]
        and all(plan.k for plan in plans)
        and edit["added"] + edit["dropped"] * job.settings.graph.k < shots["count"] / 2
        and before["neighbours"].whole
    )


def _search(
    job: Job, nodes: Stage, held: DataFrame, views: list[View], plans: list[Plan], folder: Location
) -> list[tuple[int, Rows]]:
    """Write every node's neighbours to `folder`, and return the sample's."""
    blocks, count = job.blocks, views[-1].blocks.stop
    shared = blocks.share(views)
    arguments = {"views": shared, "plans": plans}
    searched = blocks.step(held, searching.search_home, alone=count == len(views), **arguments)
    if count > len(views):
        home, notes = job.scratch(searched)
        radii = blocks.deliver(blocks.read(home, "radius"), count)
        ready, found = beside(held, radii), [home]
        for hosts in _hosting(job, nodes, notes["guests"]):
            probing = beside(held, blocks.deliver(blocks.read(home, "radius", "probes"), count))
            guests = blocks.step(probing, searching.send_guests, views=shared, hosts=hosts)
            met = beside(ready.where(sql.col("block").isin(hosts)), blocks.deliver(guests, count))
            found.append(job.scratch(blocks.step(met, searching.host, wave=None, **arguments))[0])
        for wave in _waves(job, nodes, home, views, plans):
            with blocks.scope():
                hosted = blocks.step(ready, searching.host, wave=blocks.share(wave), **arguments)
                found.append(job.scratch(hosted)[0])
        candidates = blocks.deliver(beside(*(blocks.read(s, "found") for s in found)), count)
        searched = blocks.step(beside(radii, candidates), searching.merge, **arguments)
    return blocks.write(searched, folder)[1]["sample"]


def _hosting(job: Job, nodes: Stage, guests: list[dict[int, int]]) -> Iterator[list[int]]:
    """The blocks that receive guests, in batches that keep each shuffle near the features' size."""
    expected: Counter[int] = Counter()
    for sent in guests:
        expected.update(sent)
    hosts = np.array(sorted(expected), int)
    room = _SHUFFLED * sum(map(sum, nodes.info["sizes"].values()))
    arrivals = np.cumsum([expected[host] for host in hosts], dtype=np.int64)
    batches = list(groups(arrivals * -(-expected.total() // room) // (expected.total() + 1)))
    for number, (_, batch) in enumerate(batches, 1):
        job.progress.detail(f"pass {number} of {len(batches)}")
        yield hosts[batch].tolist()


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
