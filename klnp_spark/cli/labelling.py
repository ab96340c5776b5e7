"""The commands that gather labels."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from klnp_spark.cli.options import Changes, Config, Folder, Master, app, open_to_read


@app.command()
def suggest(
    folder: Folder,
    concept: Annotated[str, Argument(metavar="CONCEPT")],
    strategy: Annotated[str, Option(help="auto, co-svm, svm or svm-active.")] = "auto",
    count: Annotated[int, Option(min=1, help="Shots in the batch.")] = 20,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Without it, CSV goes to standard output.")
    ] = None,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Write the shots most worth labelling next, as a table for `annotate --labels`."""
    archive = open_to_read(folder, master, config, changes)
    with tempfile.TemporaryDirectory(prefix="klnp-suggest-") as scratch:
        file = Path(scratch, "batch.csv")
        batch = archive.suggest(concept, strategy, count, out or file)
        if out:
            typer.echo(f"Wrote {len(batch):,} shots to {out}.", err=True)
        else:
            typer.echo(file.read_bytes(), nl=False)


@app.command()
def forget(
    folder: Folder,
    concept: Annotated[str, Argument(metavar="CONCEPT")],
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Take back every label of a concept, such as one that was misspelt."""
    count = open_to_read(folder, master, config, changes).forget(concept)
    typer.echo(f"Labels taken back: {count:,}. `klnp annotate` ranks without them.", err=True)


@app.command()
def serve(
    folder: Folder,
    host: Annotated[str, Option(help="Any but a loopback address needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8765,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Label shots in a browser, and watch the ranking improve."""
    open_to_read(folder, master, config, changes).serve(host, port)
