"""The views of footage: which an archive has, and the table of their vectors.

A scan holds the papers' views. A deep view is an `embedding` stage for each scan, made from its
keyframes, so it can be added later without the files.
"""

import io
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.media import deep
from klnp_spark.media.models import MODELS, Model
from klnp_spark.media.pictures import read_keyframe
from klnp_spark.media.views import KLNP_VIEWS, WIDTHS
from klnp_spark.spark.job import Job
from klnp_spark.spark.sorting import view_kind
from klnp_spark.spark.task import Inbox, Output
from klnp_spark.store.catalogue import save_table
from klnp_spark.store.files import Location, read_bytes
from klnp_spark.store.messages import Message, to_arrow, unpack
from klnp_spark.store.stage import Stage, digest

Models = dict[str, dict[str, Any] | None]  # by view; None for one of the papers'


def choose_views(job: Job, held: Models) -> Models:
    """The archive's views, and any more that the settings name."""
    names = job.settings.views or tuple(held)
    if not names and deep.available():
        names = ("siglip",)
        job.progress.notice(
            "The view is siglip, which can rank concepts by name. Without a GPU, --views "
            f"{','.join(KLNP_VIEWS)} is far quicker, and less accurate."
        )
    elif not names:
        names = KLNP_VIEWS
        job.progress.notice(
            "The views are the KLNP paper's three. With the `deep` extra, --views siglip "
            "ranks far better from fewer labels, and ranks concepts by name with none."
        )
    for name in names:
        built_in = (*held, *WIDTHS, *MODELS)
        if name not in built_in and "/" not in name and not Path(name).is_dir():
            raise InputError(
                f"There is no view {name!r}.{did_you_mean(name, built_in)} Choose from "
                f"{', '.join(dict.fromkeys(built_in))}, or give a model's hub name or folder."
            )
    return held | {name: _identify(job, name) for name in names if name not in held}


def _identify(job: Job, name: str) -> dict[str, Any] | None:
    if name in WIDTHS:
        return None
    if deep.available() and (name in MODELS or not Path(name).expanduser().is_dir()):
        job.progress.notice(
            f"Loading {MODELS.get(name, name)}. A machine that lacks it first downloads it from "
            "the Hugging Face hub, which can take minutes."
        )
    with job.progress.stage("model"):
        return asdict(deep.identify(name))


def embedding_name(scan: str, model: dict[str, Any]) -> str:
    return f"embedding-{digest(scan, model)}"


def write_features(job: Job, models: Models, subshots: pa.Table, spare: bool) -> Location:
    """A scratch folder with the feature table of these subshots, written a block at a time."""
    folder, scans = job.writer.scratch(), pc.unique(subshots["scan"]).to_pylist()
    for at, name in enumerate(scans):
        scan, own = job.stages[name], subshots.filter(pc.equal(subshots["scan"], name))
        sources = {}
        for view, model in models.items():
            stage = (
                _embedding(job, scan, model, f"{view}, {at + 1} of {len(scans)}") if model else scan
            )
            if spare:
                job.writer.spare(stage)
            sources[view] = stage.parts("points" if model else view_kind(view))
        for parts in zip(*sources.values(), strict=True):
            rows = own.filter(pc.equal(own["block"], parts[0][0].block))
            points = (to_arrow(unpack(part)["point"][rows["row"].to_numpy()]) for part in parts)
            if len(rows):
                table = pa.table([rows["id"], *points], ["id", *sources])
                save_table(table, folder / f"{at}-{parts[0][0].block}.parquet")
    return folder


def _embedding(job: Job, scan: Stage, model: dict[str, Any], detail: str) -> Stage:
    def build(folder: Location) -> dict[str, Any]:
        scan.check()
        blocks = job.blocks
        stored = blocks.read(scan)
        keyframes = blocks.deliver(
            stored.where(stored.kind.startswith("keyframes:")), scan.info["blocks"]
        )
        blocks.write(blocks.step(keyframes, _embed, model=Model(**model)), folder)
        return {}

    name = embedding_name(scan.identity, model)
    key = name.partition("-")[2]
    if not (stage := job.writer.find("embedding", key)):
        with job.working("embed"):
            job.progress.detail(detail)
            stage = job.writer.make("embedding", key, build)
    job.stages[name] = stage
    return stage


def _embed(inbox: Inbox, model: Model) -> Output:
    context = TaskContext.get()
    gpu = context.resources().get("gpu") if context else None
    threads = max(1, int(context.cpus())) if context else 1
    embed = partial(
        deep.embed_pictures, model, threads=threads, gpu=gpu.addresses[0] if gpu else None
    )

    def pictures() -> Iterator[np.ndarray]:
        for record in sorted(inbox.stream(), key=lambda record: record.part):
            yield from map(read_keyframe, record.rows["jpeg"].to_pylist())

    yield Message(inbox.block, "points", {"point": embed(pictures())})


@dataclass(frozen=True)
class ModelNamer:
    """Embeds concepts' names. They are stored, so that a round of labelling loads no model."""

    job: Job
    view: str
    model: Model

    @property
    def key(self) -> str:
        return digest(self.view, asdict(self.model), self.job.settings.descriptions)

    def vectors(self, concepts: list[str]) -> np.ndarray:
        phrases = [self.job.settings.descriptions.get(concept, concept) for concept in concepts]

        def build(folder: Location) -> dict[str, Any]:
            np.save(stream := io.BytesIO(), deep.embed_concepts(self.model, phrases))
            (folder / "part-names.npy").write(stream.getvalue())
            return {}

        key, writer = digest(asdict(self.model), phrases), self.job.writer
        stage = self.job.stages["names"] = writer.find("names", key) or writer.make(
            "names", key, build
        )
        return np.load(io.BytesIO(read_bytes(stage.folder / "part-names.npy")))


def find_namer(job: Job, models: Models) -> ModelNamer | None:
    for view in job.settings.views or models:
        if (model := models.get(view)) and model["has_text"] and job.settings.method == "auto":
            return ModelNamer(job, view, Model(**model))
    return None
