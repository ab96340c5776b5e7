"""The commands that fill and read an archive. Each is a few lines around a method of `Archive`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from klnp_spark.cli import measures, printing, report
from klnp_spark.cli.options import (
    INPUT,
    Changes,
    Config,
    Everything,
    Folder,
    Json,
    Master,
    MinusOne,
    Out,
    Redetect,
    Retry,
    ShotList,
    Shots,
    Views,
    app,
    open_archive,
    open_to_read,
)


@app.command()
def demo(
    folder: Annotated[
        str | None, Argument(metavar="ARCHIVE", help="Where to keep the archive, if anywhere.")
    ] = None,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
    out: Annotated[str, Option(metavar="FILE", help="The contact sheet.")] = "klnp-demo.html",
) -> None:
    """Render three short videos, rank their shots from a few labels, and measure the result."""
    from klnp_spark.demo import write_demo_input
    from klnp_spark.media.views import KLNP_VIEWS

    with tempfile.TemporaryDirectory(prefix="klnp-demo-") as scratch:
        archive, settings = open_archive(folder or f"{scratch}/demo", master, config, changes)
        # The labelling page plays shots from their files, so those of a kept archive must last.
        kept = folder and "://" not in folder and f"{Path(folder).absolute()}-demo-input"
        footage, labels, truth = write_demo_input(Path(kept or scratch))
        report.run(archive.annotate(footage, labels, settings={"views": KLNP_VIEWS} | settings))
        measures.evaluation(archive.evaluate(truth))
        archive.export("ranking", out, "html", top=16)
    typer.echo(f"The contact sheet is {Path(out).absolute().as_uri()}")


@app.command()
def annotate(
    folder: Folder,
    input: Annotated[str | None, Option(metavar="PATH", help=INPUT)] = None,
    labels: Annotated[
        str | None, Option(metavar="PATH", help="A table, or a folder for each concept.")
    ] = None,
    concepts: Annotated[
        str | None, Option(metavar="A,B", help="Rank these, by name if need be. '' means all.")
    ] = None,
    views: Views = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="auto, klnp, lnp, grf or consistency.")
    ] = None,
    minus_one: MinusOne = None,
    shots: ShotList = None,
    retry: Retry = False,
    redetect: Redetect = False,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Take in footage or features, and labels, and rank every shot. Only missing work is done."""
    archive, settings = open_archive(folder, master, config, changes)
    result = archive.annotate(
        input,
        labels,
        concepts=concepts,
        views=views,
        method=method,
        minus_one=minus_one,
        shots=shots,
        retry=retry,
        redetect=redetect,
        settings=settings,
    )
    (printing.as_json if as_json else report.run)(result)


@app.command()
def add(
    folder: Folder,
    path: Shots,
    views: Views = None,
    replace: Annotated[
        bool, Option("--replace", help="Let a known id or file come back changed.")
    ] = False,
    shots: ShotList = None,
    retry: Retry = False,
    redetect: Redetect = False,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Add shots. Only what they change is searched and solved again."""
    archive, settings = open_archive(folder, master, config, changes)
    result = archive.add(
        path,
        replace=replace,
        views=views,
        shots=shots,
        retry=retry,
        redetect=redetect,
        settings=settings,
    )
    (printing.as_json if as_json else report.run)(result)


@app.command()
def remove(
    folder: Folder,
    names: Annotated[list[str], Argument(metavar="ID_OR_SOURCE...")],
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Remove shots, by id or by the file or folder that they came from."""
    archive, settings = open_archive(folder, master, config, changes)
    (printing.as_json if as_json else report.run)(archive.remove(names, settings=settings))


@app.command()
def score(
    folder: Folder,
    path: Shots,
    out: Out,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Score other shots, without adding them to the archive."""
    archive, settings = open_archive(folder, master, config, changes)
    typer.echo(f"Wrote {archive.score(path, out, settings=settings):,} rows to {out}.", err=True)


@app.command()
def status(
    folder: Folder,
    everything: Everything = False,
    as_json: Json = False,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Say what an archive holds."""
    result = open_to_read(folder, master, config, changes).status()
    if as_json:
        printing.as_json(result)
    else:
        report.status(result, everything)


@app.command()
def export(
    folder: Folder,
    table: Annotated[
        str,
        Argument(
            metavar="TABLE",
            help="scores, ranking, graph, labels, features, shots, subshots, "
            "subshot_scores or files.",
        ),
    ],
    out: Out,
    format: Annotated[
        str | None,
        Option(help="parquet, csv, tsv; html, vtt, edl, otio; run, qrels, label-studio, fiftyone."),
    ] = None,
    top: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="Shots a concept: 2,000, or 24 on a sheet or timeline. 0 means all.",
        ),
    ] = None,
    concepts: Annotated[str, Option(metavar="A,B", help="Only these concepts' ranking.")] = "",
    source: Annotated[
        str | None, Option(metavar="NAME", help="Only this file, or folder below the input.")
    ] = None,
    media_url: Annotated[
        str | None, Option(metavar="URL", help="Where Label Studio finds the input folder.")
    ] = None,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Write one of an archive's tables to a file."""
    rows = open_to_read(folder, master, config, changes).export(
        table,
        out,
        format,
        "auto" if top is None else top,
        concepts=concepts,
        source=source,
        media_url=media_url,
    )
    typer.echo(f"Wrote {rows:,} rows to {out}.", err=True)
