"""The whole job: each stage in turn, made only if it is missing or out of date."""

import numpy as np

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.footage.label_spans import SpanLog, in_use
from klnp_spark.formats.columns import listing
from klnp_spark.formats.labels import check_not_features
from klnp_spark.labels import UNKNOWN, LabelTable
from klnp_spark.spark.cells import find_cells
from klnp_spark.spark.ingest import ingest
from klnp_spark.spark.job import Job
from klnp_spark.spark.labelling import Labels
from klnp_spark.spark.neighbours import find_neighbours
from klnp_spark.spark.nodes import find_nodes
from klnp_spark.spark.scoring import Scoring
from klnp_spark.spark.sorting import Edit
from klnp_spark.spark.sources import Source
from klnp_spark.store.catalogue import Catalogue
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.manifest import Manifest
from klnp_spark.store.stage import Stage


def annotate(
    job: Job,
    source: Source | None,
    given: LabelTable,
    given_in: str,
    edit: Edit,
    spans: LabelTable | None = None,
) -> Manifest:
    """Take in `source` and the labels `given`, bring the scores up to date, and publish.

    All that can refuse the input comes before the graph, which is the slow part. `spans` are the
    labels on footage that `given` was worked out from.
    """
    writer, log = job.writer, LabelLog(job.writer.root)
    held = None if edit.afresh else writer.manifest.stages.get("shots")
    entries = log.entries(writer.manifest.label_entries)
    logged = log.read(entries)
    news, corrected = logged.changes(given)
    labels = logged.overlay(news) if entries else news
    chosen = choose_labels(job, labels)
    if left_out := sorted(set(news.concepts) - set(chosen.concepts)):
        job.progress.notice(
            f"The labels for {listing(left_out)} are kept but not used. --concepts '' ranks all."
        )
    shots = ingest(job, source, held, edit._replace(concepts=labels.concepts))
    check_not_features(given.concepts, shots.info["views"], given_in)
    _choose_views(shots, job.settings.views)
    used = Labels(job, chosen)
    if given.count and (news.count or "scores" not in writer.manifest.stages):
        used.check(news, given_in)
    scoring, views = build_graph(job, used)
    if used.concepts:
        _report(job, scoring.score(views))
    else:
        names = ", or name some --concepts" if job.namer else ""
        job.progress.notice(f"There are no labels yet, so nothing is ranked. Give --labels{names}.")
    if news.count or (spans and spans.count and not SpanLog(writer.root).has(spans)):
        writer.confirm_lock()
        entries.append(log.append(news, entries))
        if spans:
            SpanLog(writer.root).add(entries[-1], spans)
    if corrected:
        job.progress.notice(f"{given_in} corrects {corrected:,} of the archive's labels.")
    catalogue = Catalogue(writer.root, Manifest(stages=job.stages))
    summary = {"labels": in_use(labels, catalogue).count, "seconds": job.progress.seconds}
    return writer.publish(Manifest(0, job.settings.flat(), job.stages, entries, summary))


def choose_labels(job: Job, labels: LabelTable) -> LabelTable:
    """The labels of the concepts to rank. With a text-image view, a concept needs only a name."""
    concepts = job.settings.concepts
    stored = list(concepts) == job.writer.manifest.settings.get("concepts")
    if stored and not job.namer and (forgotten := sorted(set(concepts) - set(labels.concepts))):
        job.progress.notice(f"With no labels left, {listing(forgotten)} cannot be ranked.")
        concepts = tuple(name for name in concepts if name in labels.concepts)
        job.settings = job.settings.updated({"concepts": concepts})
    if job.namer and concepts:
        unknown = np.full((0, len(named := tuple(sorted(set(concepts))))), UNKNOWN, np.int8)
        labels = labels.overlay(LabelTable(labels.ids[:0], named, unknown))
    return labels.select(concepts) if concepts else labels


def build_graph(job: Job, labels: Labels) -> tuple[Scoring, list[str]]:
    """Every stage from the job's shots to W. Also the names of the views that it has."""
    views = _choose_views(job.stages["shots"], job.settings.views)
    find_cells(job, job.stages["shots"], views)
    find_nodes(job)
    scoring = Scoring(job, labels)
    if "nodes" not in job.reused:  # so the scores are out of date too
        scoring.start_choosing(views)
    find_neighbours(job)
    scoring.weigh()
    return scoring, views


def _choose_views(shots: Stage, names: tuple[str, ...]) -> list[str]:
    held = list(shots.info["views"])
    for name in names:
        if name not in held:
            raise InputError(
                f"There is no view {name!r}.{did_you_mean(name, held)} Choose from {listing(held)}."
            )
    return [name for name in held if name in names or not names]


def _report(job: Job, scores: Stage) -> None:
    concepts = scores.info["concepts"]
    remarks = {
        "No shot is labelled positive for {}, so there is no ranking.": [
            name for name, concept in concepts.items() if "top" not in concept
        ],
        "For {}, shots are ranked by nearness to the positives. More labels, of both kinds, will "
        "do better.": [
            name for name, concept in concepts.items() if concept.get("seeded") and concept["top"]
        ],
    }
    for remark, names in remarks.items():
        if names:
            job.progress.notice(remark.format(listing(names)))
    if unreached := max(concept.get("unreached", 0) for concept in concepts.values()):
        job.progress.notice(
            f"Up to {unreached:,} shots have no path to a label, and are marked as not reached. "
            "Labelling a few of them will rank the rest."
        )
