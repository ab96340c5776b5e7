"""Bringing the sample that is learnt from to the driver."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.learn.metrics import Points
from klnp_spark.learn.pilot import Pilot
from klnp_spark.learn.sample import Draw, draw
from klnp_spark.spark.ingest import first_numbers
from klnp_spark.spark.job import Job
from klnp_spark.spark.labelling import Known
from klnp_spark.spark.layout import View
from klnp_spark.spark.sorting import view_kind
from klnp_spark.spark.task import Inbox, Output
from klnp_spark.store.messages import Message, join, take


class Sample(NamedTuple):
    drawn: Draw
    points: Points
    pilot: Pilot
    ids: pa.Array


def fetch_sample(job: Job, known: Known, views: list[View], fit: bool) -> Sample:
    """The pilot, and if a prior is to be `fit`, the labelled shots for it."""
    blocks, shots = job.blocks, job.stages["shots"]
    width = sum(shots.info["views"][view.name]["width"] for view in views)
    drawn = draw(known.shot, known.matrix, shots.info["count"], width, fit)
    stored = blocks.read(shots, "ids", *(view_kind(view.name) for view in views))
    picked = blocks.step(stored, _pick, shot=blocks.share(drawn.shot), first=first_numbers(shots))
    rows = join([part for _, part in sorted(blocks.fetch(picked).items())])
    points = {view.name: rows[view_kind(view.name)] for view in views}
    pilot = Pilot.of(
        take(points, drawn.pilot),
        {view.name: view.cells.space for view in views},
        drawn.trial,
        drawn.chance,
        number_videos(rows["ids"].take(drawn.pilot)),
    )
    return Sample(drawn, points, pilot, rows["ids"])


def number_videos(ids: pa.Array) -> np.ndarray:
    """What comes before an id's last # names its video."""
    videos = pc.replace_substring_regex(ids, "#[^#]*$", "#")
    return videos.dictionary_encode().indices.to_numpy().astype(np.int64)


def _pick(inbox: Inbox, shot: np.ndarray, first: np.ndarray) -> Output:
    """A record at a time, so that the block is never held whole."""
    wanted = shot[slice(*np.searchsorted(shot, first[inbox.block : inbox.block + 2]))]
    parts: dict[str, list] = {}
    passed: dict[str, int] = {}
    for record in inbox.stream():
        (column,) = record.rows.values()
        start = passed.get(record.kind, first[inbox.block])
        passed[record.kind] = start + len(column)
        rows = wanted[slice(*np.searchsorted(wanted, [start, passed[record.kind]]))] - start
        parts.setdefault(record.kind, []).append(take({record.kind: column}, rows))
    yield Message(inbox.block, "sample", {kind: join(part)[kind] for kind, part in parts.items()})
