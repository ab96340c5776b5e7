"""The runs of an archive of footage: each takes files in, and hands over to the pipeline."""

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.footage.files import Locate, list_files
from klnp_spark.footage.label_folders import LabelFolder
from klnp_spark.footage.label_spans import SpanLog, carry_over, check_sources, resolve
from klnp_spark.labels import LabelTable
from klnp_spark.spark.footage.intake import Intake, Request
from klnp_spark.spark.job import Job
from klnp_spark.store.files import Location
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.manifest import Manifest
from klnp_spark.tables import Stream


def annotate(
    job: Job,
    locate: Locate,
    input: Location | None,
    given: LabelTable | LabelFolder,
    given_in: str,
    request: Request,
) -> Manifest:
    root, name = job.writer.root, str(input or job.writer.root)
    found = list_files(input, root) if input else []
    intake = Intake(job, locate, restoring=bool(found))
    if isinstance(given, LabelTable):
        _check_concepts(job, given)
        if found:
            check_sources(given, [*intake.files.values(), *found], given_in)
    intake.take(found, request)
    if isinstance(given, LabelFolder):
        if strangers := given.strangers(intake.files):
            job.progress.notice(f"{given_in}: {len(strangers):,} new files join the archive.")
            intake.take(strangers, Request())
        given = given.labels(intake.files)
    if request.removing:
        intake.remove(request.removing)
    catalogue = intake.catalogue(name)
    labels, spans = resolve(given, catalogue, given_in)
    for notice in labels.notices:
        job.progress.notice(notice)
    if len(new := intake.new_ids()):
        history = SpanLog(root).history(job.writer.manifest.label_entries)
        if (carried := carry_over(history, catalogue.subshots, new)).count:
            job.progress.notice(f"Labels carried over to new shots: {carried.count:,}.")
            labels, spans = carried.overlay(labels), spans or given
    source, edit = intake.table(name)
    from klnp_spark.spark import pipeline  # by now it has been loaded, while Spark started

    return pipeline.annotate(job, source, labels, given_in, edit, spans)


def score(job: Job, locate: Locate, input: Location) -> Stream:
    intake = Intake(job, locate, trial=True)
    sources = intake.take(list_files(input, job.writer.root), Request(replace=True))
    intake.catalogue(str(input))
    for source in sources:
        if (file := intake.files[source]).status in ("partial", "failed"):
            job.progress.notice(f"{source} is {file.status}: {file.reason}.")
    table, edit = intake.table(str(input), also=sources)
    if not table:
        raise InputError(f"{input}: no video or image could be read.")
    if edit.afresh:
        raise InputError(f"Run `klnp annotate` on {job.writer.root} with these views first.")
    from klnp_spark.spark.trials import score_new

    return score_new(job, table, edit)


def _check_concepts(job: Job, given: LabelTable) -> None:
    """Refuse a name that nothing can rank now, and not after hours of decoding."""
    manifest = job.writer.manifest
    held = manifest.stages["scores"].info["concepts"] if "scores" in manifest.stages else {}
    if job.namer or not (unknown := set(job.settings.concepts).difference(given.concepts, held)):
        return
    known = [*given.concepts, *LabelLog(job.writer.root).current(manifest).concepts]
    if name := min(unknown.difference(known), default=None):
        raise InputError(
            f"There are no labels for concept {name!r}.{did_you_mean(name, known)} Add some or, "
            "to rank it by name, use --views siglip and the method auto."
        )
