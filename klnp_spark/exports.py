"""Writing a table to a file, in one of the tables' formats or, for a ranking, another tool's."""

import json
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats import fiftyone, label_studio, timelines
from klnp_spark.formats.contact_sheet import contact_sheet
from klnp_spark.formats.writers import FORMATS, output_format, write_bytes, write_table
from klnp_spark.progress import Progress
from klnp_spark.store.files import Location
from klnp_spark.store.manifest import Manifest
from klnp_spark.tables import Selection, Tables
from klnp_spark.terms import CUTOFF

_TIMELINES = {"vtt": timelines.webvtt, "edl": timelines.edl, "otio": timelines.otio}
_FOR_FOOTAGE = ("html", *_TIMELINES)
_OF_RANKINGS = (*_FOR_FOOTAGE, "label-studio", "fiftyone")
_TO_LOOK_AT = 24  # shots of each concept, on a sheet or a timeline
MEDIA_URL = "/data/local-files/?d="  # where Label Studio serves its local storage


def export(
    root: Location,
    manifest: Manifest,
    name: str,
    out: Path,
    format: str | None,
    top: int | Literal["auto"] | None,
    selection: Selection,
    media_url: str | None,
    progress: Progress,
) -> int:
    """The result is the number of rows written."""
    chosen = output_format(out, format, (*FORMATS, *_OF_RANKINGS))
    if name != "ranking" and isinstance(top, int):
        raise InputError(f"Only 'ranking' can be cut down to its top shots, not {name!r}.")
    if top == "auto":
        scores = manifest.stages.get("scores")
        concepts = len(selection.concepts or (scores.info["concepts"] if scores else ())) or 1
        fits = max(1, timelines.MAX_EVENTS // concepts) if chosen == "edl" else _TO_LOOK_AT
        top = min(_TO_LOOK_AT, fits) if chosen in _FOR_FOOTAGE else CUTOFF
    tables = Tables(root, manifest, top, selection)
    if chosen in FORMATS:
        schema, batches = tables.stream(name)
        return write_table(batches, schema, out, chosen)
    if name != "ranking":
        raise InputError(f"{out}: the format {chosen!r} holds only the table 'ranking'.")
    catalogue = tables.catalogue
    if chosen in _FOR_FOOTAGE and not catalogue.stage:
        raise InputError(
            f"{root} was made from a feature table, so it has no pictures or times for "
            f"{chosen!r}. Export parquet, csv or tsv."
        )
    ranking = _placed(tables, "ranking")
    if chosen == "label-studio":
        for file, (part,) in _by_kind(out, progress, ranking):
            config = file.with_name(f"{file.stem}.config.xml")
            _write(label_studio.labelling_config(any(part["rate"].to_pylist())), config)
            _write(json.dumps(label_studio.tasks(part, media_url or MEDIA_URL)), file)
            progress.notice(f"{config} is the labelling interface for {file.name}.")
    elif chosen == "fiftyone":
        labels = _placed(Tables(root, manifest), "labels")
        for column in ("concept", "source") if any(selection) else ():
            labels = labels.filter(pc.is_in(labels[column], ranking[column].combine_chunks()))
        for file, parts in _by_kind(out, progress, ranking, labels):
            _write(json.dumps(fiftyone.dataset(*parts)), file)
    elif chosen == "html":
        title, counts = str(root).rpartition("/")[2], manifest.stages["scores"].info["concepts"]
        _write(contact_sheet(title, ranking.to_pylist(), counts, catalogue.thumbnail), out)
    else:
        ranking = ranking.filter(ranking["rate"].is_valid()) if chosen == "vtt" else ranking
        if not len(ranking):
            raise InputError(f"{out}: the ranking has no shot of a video. Export html or a table.")
        _write(_TIMELINES[chosen](ranking.to_pylist()), out)
    return len(ranking)


def _write(text: str, out: Path) -> None:
    write_bytes(text.encode(errors="replace"), out)


def _by_kind(out: Path, progress: Progress, *tables: pa.Table) -> list[tuple[Path, list[pa.Table]]]:
    """Each file and its rows, for a tool whose project holds videos or pictures, and not both."""
    videos = [table.filter(table["rate"].is_valid()) for table in tables]
    pictures = [table.filter(table["rate"].is_null()) for table in tables]
    if not (any(map(len, videos)) and any(map(len, pictures))):
        return [(out, list(tables))]
    beside = out.with_name(f"{out.stem}.pictures{out.suffix}")
    progress.notice(f"Pictures and videos need a project each, so the pictures go to {beside}.")
    return [(out, videos), (beside, pictures)]


def _placed(tables: Tables, name: str) -> pa.Table:
    """A table with each shot's `source`, `path`, times and `rate`."""
    schema, batches = tables.stream(name)
    table = pa.Table.from_batches(batches, schema)
    ids = table["id"].combine_chunks()
    places = tables.catalogue.shots(ids).append_column("rate", tables.catalogue.rows(ids)["rate"])
    for column in set(places.column_names) - set(table.column_names):
        table = table.append_column(column, places[column])
    return table
