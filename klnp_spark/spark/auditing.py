"""Making the audit's walks, each in as few tasks as its graph fits. Nothing is stored."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from klnp_spark.core.arrays import locate
from klnp_spark.core.keys import members, rows_of
from klnp_spark.core.links import divide_rows
from klnp_spark.learn.audit import walk_lanes
from klnp_spark.learn.pilot import base_rates
from klnp_spark.learn.recipe import Walk
from klnp_spark.spark.blocks import beside
from klnp_spark.spark.job import Job
from klnp_spark.spark.labelling import Known
from klnp_spark.spark.propagate import even_runs, graph_bytes, send_graphs
from klnp_spark.spark.task import Inbox, Note, Output

# Walks keep to a task's rows, so small blocks are joined, or their size would sway the result.
_LEAST_BYTES = 64 * 2**20


class _Task(NamedTuple):
    stage: str
    alphas: dict[int, float]  # by the walk's number


def try_walks(job: Job, walks: list[Walk], given: Known, judged: np.ndarray) -> np.ndarray:
    """(walks, judged shots, lanes) as `walk_lanes` gives them, with the labels `given`."""
    blocks, tasks = job.blocks, list[_Task]()
    readers: list[list[int]] = [[] for _ in range(job.views[-1].blocks.stop)]
    for view in job.views:
        for stage in "links", "weights":
            own = {at: w for at, w in enumerate(walks) if (w.view, w.stage) == (view.name, stage)}
            if own:
                sizes = graph_bytes(job, walks[min(own)], given.matrix.shape[1])
                run = even_runs(sizes, max(job.block_bytes, _LEAST_BYTES))
                for block, task in zip(view.blocks, (run + len(tasks)).tolist(), strict=True):
                    readers[block].append(task)
                alphas = {at: walk.alpha for at, walk in own.items()}
                tasks += [_Task(stage, alphas)] * (run.max() + 1)
    frames = send_graphs(job, [task.stage for task in tasks], readers)
    arrived = blocks.deliver(beside(*frames), len(tasks))
    step = blocks.step(arrived, _walk, tasks=tasks, given=blocks.share(given), judged=judged)
    found = np.zeros((len(walks), len(judged), given.matrix.shape[1]), np.float32)
    for number, places, values in blocks.run(step)["walked"]:
        found[number, places] = values
    return found


def _walk(inbox: Inbox, tasks: list[_Task], given: Known, judged: np.ndarray) -> Output:
    held = inbox.gather()
    rows, copies = held.pop("weights"), held["copies"]
    key, column = rows["key"], rows_of(rows["key"], rows.pop("neighbour").flatten().to_numpy())
    weight = np.where(column >= 0, rows["weight"].flatten().to_numpy(), np.float64(0))
    arrays = weight, np.maximum(column, 0), np.array(rows.pop("weight").offsets)
    matrix = sparse.csr_array(arrays, (len(key),) * 2)
    matrix.eliminate_zeros()
    matrix = divide_rows(matrix, 1.0)
    del weight, column, arrays
    labelled = given.of_nodes(key, copies, np.arange(given.matrix.shape[1]))
    shot, row = members(key, copies)
    found, places = locate(judged, shot)
    value = labelled["value"] - base_rates(given.matrix)
    for number, alpha in tasks[inbox.block].alphas.items() if len(found) else ():
        values = walk_lanes(matrix, labelled["row"], value, alpha, row[found])
        yield Note("walked", (number, places, values))
