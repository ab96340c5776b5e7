"""Runs that publish nothing: comparing the methods, and scoring shots without adding them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.labels import LabelTable
from klnp_spark.spark.ingest import merge_shots
from klnp_spark.spark.job import Job
from klnp_spark.spark.labelling import Labels
from klnp_spark.spark.pipeline import build_graph, choose_labels
from klnp_spark.spark.sorting import Edit
from klnp_spark.spark.sources import Source
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.manifest import Manifest
from klnp_spark.store.messages import unpack
from klnp_spark.store.stage import Stage
from klnp_spark.tables import Stream, Tables


def compare(job: Job, methods: Sequence[str]) -> Iterator[tuple[str, str | None, Tables]]:
    """The scores of each method, on each view and on their fusion (None)."""
    job.stages["shots"], given = job.writer.manifest.stages["shots"], job.settings
    if catalogue := job.writer.manifest.stages.get("catalogue"):
        from klnp_spark.spark.footage.views import find_namer

        job.namer = find_namer(job, catalogue.info["models"])
    labels = _labels(job, LabelLog(job.writer.root).current(job.writer.manifest))
    for method in methods:
        job.settings = given.updated({"method": method})
        scoring, names = build_graph(job, labels)
        for name in [*names, None] if len(names) > 1 else names:
            scoring.score([name] if name else names)
            yield method, name, _tables(job)


def rank_with(job: Job, source: Source, edit: Edit, logged: LabelTable) -> Stage:
    """The `scores` stage of the published shots together with those of `source`."""
    labels, held = _labels(job, logged), job.writer.manifest.stages["shots"]
    merge_shots(job, source, held, edit._replace(concepts=labels.concepts))
    scoring, views = build_graph(job, labels)
    return scoring.score(views)


def score_new(job: Job, source: Source, edit: Edit) -> Stream:
    """The `scores` table that the shots of `source` would have if they were added."""
    rank_with(job, source, edit, LabelLog(job.writer.root).current(job.writer.manifest))
    ids = pa.concat_arrays(
        [
            unpack(r for r in records if r.kind == "ids")["id"].take(
                unpack(r for r in records if r.kind == "given")["row"].astype(np.int64)
            )
            for records in job.stages["shots"].parts("ids", "given")
        ]
    )
    if (tables := _tables(job)).catalogue.stage:
        ids = tables.catalogue.rows(ids)["shot"].combine_chunks()
    schema, batches = tables.stream("scores")
    return schema, (batch.filter(pc.is_in(batch["id"], ids)) for batch in batches)


def _labels(job: Job, logged: LabelTable) -> Labels:
    labels = Labels(job, choose_labels(job, logged))
    if not labels.concepts:
        raise InputError(f"{job.writer.root} has no labels yet. Give some to `klnp annotate`.")
    return labels


def _tables(job: Job) -> Tables:
    return Tables(job.writer.root, Manifest(0, job.settings.flat(), dict(job.stages)))
