"""The last step of the `scores` stage: the walks and the prior are added up, shot by shot."""

from typing import NamedTuple

import numpy as np

from klnp_spark.core.arrays import locate, pack_bits, unpack_bits
from klnp_spark.core.ranking import best_rows
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.recipe import Walk, squash
from klnp_spark.spark.guesses import start_kind
from klnp_spark.spark.labelling import Known
from klnp_spark.spark.system import Group
from klnp_spark.spark.task import Inbox, Note, Output
from klnp_spark.store.messages import Message

TOP = 10  # shots of each concept that the manifest lists


class Mix(NamedTuple):
    groups: list[Group]
    walks: list[Walk]
    prior_weight: np.ndarray | None
    first: np.ndarray  # each block's first shot


def fuse(inbox: Inbox, known: Known, mix: Mix) -> Output:
    block, number = divmod(inbox.block, len(mix.groups))
    held, group = inbox.gather("ids", "prior"), mix.groups[number]
    ids, columns = held["ids"]["id"], group.columns
    score = np.zeros((len(ids), len(columns)), np.float32)
    if mix.prior_weight is not None:
        score += held.pop("prior")["value"] * mix.prior_weight[columns]
    reached = np.zeros(len(ids), np.uint64)
    starts = {at: np.zeros(score.shape, np.float16) for at, w in enumerate(mix.walks) if w.slow}
    # Records come in the order of the walks, so the sum is rounded the same way every time.
    for record in inbox.stream("scores"):
        rows = record.rows
        score[rows["row"]] += rows["score"] * mix.walks[record.turn].weight[columns]
        reached[rows["row"]] |= rows["reached"]
        if record.turn in starts:
            starts[record.turn][rows["row"]] = rows["score"]
    for at, value in starts.items():
        kind = start_kind(mix.walks[at])
        yield Message(inbox.block, kind, {"id": ids, "value": value}, number)
    found, row = locate(np.arange(*mix.first[block : block + 2]), known.shot)
    labels, labelled = known.matrix[found][:, columns], np.zeros(score.shape, bool)
    labelled[row] = labels != UNKNOWN
    reached |= pack_bits((known.matrix[:, columns] == UNKNOWN).all(axis=0)[None])  # by their names
    if mix.walks[0].clamped:
        score += group.base
        score = np.clip(score, 0, 1) if mix.prior_weight is None else squash(score)
        score[row] = np.where(labelled[row], labels, score[row])
    rows = {"id": ids, "score": score, "labelled": pack_bits(labelled), "reached": reached}
    yield Message(inbox.block, "scores", rows)
    unreached = len(ids) - unpack_bits(reached, len(columns)).sum(axis=0)
    for lane, column in enumerate(columns.tolist()):
        best = best_rows(score[:, lane], ~labelled[:, lane], TOP)
        top = list(
            map(list, zip(score[best, lane].tolist(), ids.take(best).to_pylist(), strict=True))
        )
        yield Note("concept", (column, int(unreached[lane]), top))
