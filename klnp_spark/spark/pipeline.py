"""The whole job: each stage in turn, made only if it is missing or out of date."""

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.formats.columns import listing
from klnp_spark.labels import UNKNOWN, LabelTable
from klnp_spark.spark.ingest import ingest
from klnp_spark.spark.job import Job
from klnp_spark.spark.labelling import Known, number_ids
from klnp_spark.spark.neighbours import find_neighbours
from klnp_spark.spark.partition import partition
from klnp_spark.spark.propagate import propagate
from klnp_spark.spark.sources import Source
from klnp_spark.spark.weights import find_weights
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.manifest import Manifest
from klnp_spark.store.stage import Stage, digest


def annotate(job: Job, source: Source | None, given: LabelTable, given_in: str) -> Manifest:
    """Take in `source` and the labels `given`, bring the scores up to date, and publish.

    All that can refuse the input comes before the graph, which is the slow part.
    """
    writer, settings, log = job.writer, job.settings, LabelLog(job.writer.root)
    held = writer.manifest.stages.get("shots")
    if source is None and held is None:
        raise InputError(f"{writer.root} has no shots yet. Give a feature table with --input.")
    entries = log.entries(writer.manifest.label_entries)
    logged = log.read(entries)
    news, corrected = logged.changes(given)
    labels = logged.overlay(news) if entries else news
    chosen = labels.select(settings.concepts) if settings.concepts else labels
    if left_out := sorted(set(news.concepts) - set(chosen.concepts)):
        job.progress.notice(
            f"The labels for {listing(left_out)} are kept but not used. --concepts '' ranks all."
        )
    shots = ingest(job, source, held)
    views = _choose_views(shots, settings.views)
    labels_key = digest(chosen.concepts, _hash(chosen))
    made_from = [shots.key, labels_key, settings.method, settings.propagation.model_dump()]
    published = writer.manifest.stages.get("scores")
    known = None
    if given.count and (news.count or not published):
        known = _number(job, shots, chosen, news, given_in)

    cells, nodes = partition(job, shots, views)
    with job.keeping_pins():
        weights = find_weights(job, cells, nodes, find_neighbours(job, cells, nodes))

    def build_scores(folder: Any) -> dict[str, Any]:
        numbered = known or _number(job, shots, chosen, LabelTable.empty(), "")
        positives, negatives = ((numbered.matrix == label).sum(axis=0) for label in (1, 0))
        ranked = np.flatnonzero(positives)
        info: dict[str, Any] = {"groups": [], "concepts": {}, "rounds": 0, "blocks": {}}
        if len(ranked):
            numbered = replace(numbered, matrix=numbered.matrix[:, ranked])
            info = propagate(job, numbered, [chosen.concepts[at] for at in ranked], folder)
        counts = zip(chosen.concepts, positives.tolist(), negatives.tolist(), strict=True)
        info["concepts"] = {
            name: {"positives": yes, "negatives": no} | info["concepts"].get(name, {})
            for name, yes, no in counts
        }
        return info

    if chosen.count:
        _report(job, job.stage("scores", [weights.identity, made_from], build_scores))
    else:
        job.progress.notice("There are no labels yet, so nothing is ranked. Give --labels.")
    if news.count:
        writer.confirm_lock()
        entries.append(log.append(news, entries))
    if corrected:
        job.progress.notice(f"{given_in} corrects {corrected:,} of the archive's labels.")
    summary = {"labels": labels.count, "seconds": job.progress.seconds}
    return writer.publish(Manifest(0, settings.flat(), job.stages, entries, summary))


def _hash(labels: LabelTable) -> str:
    content = hashlib.sha256(labels.matrix.tobytes())
    content.update(json.dumps(labels.ids.to_pylist()).encode())
    return content.hexdigest()


def _choose_views(shots: Stage, names: tuple[str, ...]) -> list[str]:
    held = list(shots.info["views"])
    for name in names:
        if name not in held:
            raise InputError(
                f"There is no view {name!r}.{did_you_mean(name, held)} Choose from {listing(held)}."
            )
    return [name for name in held if name in names or not names]


def _number(job: Job, shots: Stage, labels: LabelTable, news: LabelTable, source: str) -> Known:
    """The labels by shot number. New ones must all be for shots that the archive has."""
    ids = pc.unique(pa.concat_arrays([labels.ids, news.ids]))
    with job.working("labels"):
        numbers = number_ids(job, shots, ids)
    absent = ids.filter(numbers < 0)
    if len(unknown := absent.filter(pc.is_in(absent, news.ids))):
        more = f" (nor have {len(unknown) - 1:,} more of its ids)" if len(unknown) > 1 else ""
        raise InputError(
            f"{source}: id {unknown[0].as_py()!r} has a label but no shot in the archive{more}. "
            "Correct the id, or add the shot's features."
        )
    numbers = numbers[: len(labels.ids)]
    kept = (numbers >= 0) & (labels.matrix != UNKNOWN).any(axis=1)
    return Known(numbers[kept], labels.matrix[kept])


def _report(job: Job, scores: Stage) -> None:
    concepts = scores.info["concepts"]
    remarks = {
        "No shot is labelled positive for {}, so there is no ranking.": [
            name for name, concept in concepts.items() if not concept["positives"]
        ],
        "For {}, shots are ranked by nearness to the positives. More labels, of both kinds, will "
        "do better.": [name for name, concept in concepts.items() if concept.get("seeded")],
    }
    for remark, names in remarks.items():
        if names:
            job.progress.notice(remark.format(listing(names)))
    if unreached := max(concept.get("unreached", 0) for concept in concepts.values()):
        job.progress.notice(
            f"Up to {unreached:,} shots have no path to a label, and are marked as not reached. "
            "Labelling a few of them will rank the rest."
        )
