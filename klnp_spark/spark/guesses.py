"""What is known of each shot before a walk: its prior, and the value that the last run gave it.

Both are in the shots' blocks, a task for each group of concepts. Rows of W ask for theirs.
"""

from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from klnp_spark.core.arrays import spans
from klnp_spark.core.keys import shot_of
from klnp_spark.labels import find_ids
from klnp_spark.learn.prior import Term, predict
from klnp_spark.learn.recipe import Walk
from klnp_spark.spark.blocks import beside, readdress
from klnp_spark.spark.ingest import first_numbers
from klnp_spark.spark.job import Job
from klnp_spark.spark.sorting import view_kind
from klnp_spark.spark.system import Group, Share
from klnp_spark.spark.task import Inbox, Output, scatter
from klnp_spark.store.messages import Message, unpack
from klnp_spark.store.stage import Stage

_BATCH = 2**20  # scores at a time
_STARTS = "walk:", "linked walk:"


class Earlier(NamedTuple):
    """The scores of the last run, and where each of today's concepts was among them."""

    stage: Stage
    group: np.ndarray  # or −1
    lane: np.ndarray


def start_kind(walk: Walk) -> str:
    return f"{_STARTS[walk.symmetric]}{walk.view}"


def earlier_scores(job: Job, concepts: list[str], shares: list[Share]) -> Earlier | None:
    """The published scores, if a slow walk can start from them."""
    stage = job.writer.manifest.stages.get("scores")
    slow = {start_kind(share.walk) for share in shares if share.walk.slow}
    if not (stage and slow & set(stage.info.get("starts", ())) and stage.whole):
        return None
    if stage.info["shot_blocks"] != len(job.stages["shots"].info["sizes"]):
        return None
    places = {
        c: (g, at) for g, names in enumerate(stage.info["groups"]) for at, c in enumerate(names)
    }
    group, lane = np.array([places.get(name, (-1, 0)) for name in concepts]).T
    return Earlier(stage, group, lane) if (group >= 0).any() else None


def score_prior(job: Job, terms: list[Term], groups: list[Group]) -> DataFrame:
    blocks = job.blocks
    views = sorted({metric.view for term in terms for metric in term.placement})
    stored = blocks.read(job.stages["shots"], *map(view_kind, views))
    scored = blocks.step(stored, _predict, terms=blocks.share(terms), views=views, groups=groups)
    return blocks.read(job.scratch(scored)[0])


def _predict(inbox: Inbox, terms: list[Term], views: list[str], groups: list[Group]) -> Output:
    held = inbox.gather()
    points = {view: held[view_kind(view)]["point"] for view in views}
    width = max(len(terms[0].intercept), sum(p.shape[1] for p in points.values()) // 4)
    for rows in spans(len(points[views[0]]), _BATCH // width):
        values = predict(terms, points, rows)
        for group in groups:
            task = inbox.block * len(groups) + group.number
            yield Message(task, "prior", {"value": values[:, group.columns]})


def send_guesses(
    job: Job,
    shares: list[Share],
    targets: list[list[int]],
    prior: DataFrame | None,
    earlier: Earlier | None,
) -> DataFrame:
    """Messages for the tasks that walk. `targets` lists those of each block of the graph."""
    blocks, shots, groups = job.blocks, job.stages["shots"], shares[-1].group.number + 1
    first, tasks = first_numbers(shots), np.arange(len(shots.info["sizes"]) * groups)
    by_block = tasks.reshape(-1, groups).tolist()
    wanted = blocks.step(blocks.read(job.stages["nodes"], "keys"), _ask, first=first)
    inputs = [readdress(beside(wanted), by_block), *([prior] if prior else [])]
    if earlier:
        before = len(earlier.stage.info["groups"])
        kinds = {start_kind(share.walk) for share in shares if share.walk.slow}
        needs = {(int(g), s.group.number) for s in shares for g in earlier.group[s.group.columns]}
        readers = [
            [row[new] for old, new in sorted(needs) if old == group]
            for row in by_block
            for group in range(before)
        ]
        inputs += [
            readdress(blocks.read(shots, "ids"), by_block),
            readdress(blocks.read(earlier.stage, *kinds), readers),
        ]
    places = earlier and (earlier.group, earlier.lane)
    arguments = {"shares": blocks.share(shares), "targets": targets, "first": first}
    delivered = blocks.deliver(beside(*inputs), len(tasks))
    return beside(blocks.step(delivered, _answer, places=places, **arguments))


def _ask(inbox: Inbox, first: np.ndarray) -> Output:
    shot = np.concatenate([shot_of(record.rows["key"]) for record in inbox.stream()])
    yield from scatter("wanted", np.searchsorted(first, shot, side="right") - 1, {"shot": shot})


def _answer(
    inbox: Inbox,
    shares: list[Share],
    targets: list[list[int]],
    first: np.ndarray,
    places: tuple[np.ndarray, np.ndarray] | None,
) -> Output:
    block, number = divmod(inbox.block, shares[-1].group.number + 1)
    columns = next(share.group.columns for share in shares if share.group.number == number)
    records = list(inbox.stream())
    if not any(record.kind == "wanted" for record in records):
        return  # every shot of the block has been removed, or is a copy
    held = {
        kind: unpack(found)
        for kind in ("prior", "ids")
        if (found := [record for record in records if record.kind == kind])
    }
    values = {"prior": held["prior"]["value"]} if "prior" in held else {}
    for record in records:
        if places and record.kind.startswith(_STARTS):
            ids, rows = held["ids"]["id"], record.rows
            start = values.setdefault(record.kind, np.zeros((len(ids), len(columns)), np.float16))
            row = find_ids(rows["id"], ids)
            lanes = np.flatnonzero(places[0][columns] == record.turn)
            start[np.ix_(row[row >= 0], lanes)] = rows["value"][row >= 0][
                :, places[1][columns[lanes]]
            ]
    for record in (record for record in records if record.kind == "wanted"):
        shot = record.rows["shot"]
        for task in targets[record.origin]:
            walk = shares[task].walk
            kind = "prior" if walk.guided else start_kind(walk) if walk.slow else None
            if shares[task].group.number == number and kind in values:
                rows = {"shot": shot, "value": values[kind][shot - first[block]]}
                yield Message(task, "start" if walk.slow else "prior", rows)
