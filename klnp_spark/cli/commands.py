"""The commands and their options. Each is a few lines around a method of `Archive`."""

import json
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from klnp_spark.archive import Archive
from klnp_spark.cli import measures, report
from klnp_spark.errors import SettingsError

app = typer.Typer(
    help="Rank every shot of an archive by concept, from a few labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Folder = Annotated[str, Argument(metavar="ARCHIVE", help="A local folder or a Hadoop URI.")]
Master = Annotated[str | None, Option(help="The Spark master. The default is this machine.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting or a spark.* property. Repeatable."),
]
MinusOne = Annotated[
    Literal["no", "unknown"] | None, Option(help="What −1 means in a table of labels.")
]
Shots = Annotated[str, Argument(metavar="PATH", help="Features: a file or a folder.")]
Views = Annotated[str | None, Option(metavar="A,B", help="Use only these views. '' means all.")]
Out = Annotated[str, Option(metavar="FILE", help="Its extension picks the format.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


class Denominator(StrEnum):
    capped = "capped"
    relevant = "relevant"


Truth = Annotated[str, Option(metavar="PATH", help="A table of labels or tags, or qrels.")]
Cutoff = Annotated[int, Option(min=0, help="Shots a concept that count. 0 means all.")]
Divisor = Annotated[Denominator, Option(help="capped is TRECVID's, and relevant is trec_eval's.")]
JudgedOnly = Annotated[bool, Option("--judged-only", help="Skip shots that the truth leaves out.")]


def _archive(
    folder: str, master: str | None, config: Path | None, changes: list[str] | None
) -> tuple[Archive, dict[str, Any]]:
    """The archive, with the Spark properties among the options, and the other settings."""
    values: dict[str, Any] = {}
    if config:
        from klnp_spark.settings import read_config

        values = read_config(config)
    for change in changes or []:
        name, equals, value = change.partition("=")
        if not equals:
            raise SettingsError(f"--set takes KEY=VALUE, such as graph.k=20, not {change!r}.")
        values[name.strip()] = value.strip()
    properties = {
        name: value if isinstance(value := values.pop(name), str) else json.dumps(value)
        for name in list(values)
        if name.startswith("spark.")
    }
    return Archive(folder, master=master, spark_properties=properties, verbose=True), values


@app.command()
def demo(
    folder: Annotated[
        str | None, Argument(metavar="[ARCHIVE]", help="Where to keep the archive, if anywhere.")
    ] = None,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Rank 1,797 handwritten digits from five examples of each, and measure the result."""
    from klnp_spark.demo import write_demo_input

    with tempfile.TemporaryDirectory(prefix="klnp-demo-") as scratch:
        archive, settings = _archive(folder or f"{scratch}/archive", master, config, changes)
        features, labels, truth = write_demo_input(Path(scratch))
        report.run(archive.annotate(features, labels, settings=settings))
        measures.evaluation(archive.evaluate(truth))


@app.command()
def annotate(
    folder: Folder,
    input: Annotated[
        str | None, Option(metavar="PATH", help="Features: a file or a folder.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="PATH", help="A table of id, concept and label, or of tags.")
    ] = None,
    concepts: Annotated[
        str | None, Option(metavar="A,B", help="Rank only these concepts. '' means all.")
    ] = None,
    views: Views = None,
    method: Annotated[str | None, Option(help="auto, klnp, lnp, grf or consistency.")] = None,
    minus_one: MinusOne = None,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Take in features and labels, and rank every shot. Only missing work is done."""
    archive, settings = _archive(folder, master, config, changes)
    result = archive.annotate(
        input,
        labels,
        concepts=concepts,
        views=views,
        method=method,
        minus_one=minus_one,
        settings=settings,
    )
    (report.as_json if as_json else report.run)(result)


@app.command()
def add(
    folder: Folder,
    path: Shots,
    views: Views = None,
    replace: Annotated[
        bool, Option("--replace", help="Let a known id come back with other features.")
    ] = False,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Add shots. Only what they change is searched and solved again."""
    archive, settings = _archive(folder, master, config, changes)
    result = archive.add(path, replace=replace, views=views, settings=settings)
    (report.as_json if as_json else report.run)(result)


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
    archive, settings = _archive(folder, master, config, changes)
    (report.as_json if as_json else report.run)(archive.remove(names, settings=settings))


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
    archive, settings = _archive(folder, master, config, changes)
    typer.echo(f"Wrote {archive.score(path, out, settings=settings):,} rows to {out}.", err=True)


@app.command()
def status(
    folder: Folder,
    as_json: Json = False,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Say what an archive holds."""
    result = _archive(folder, master, config, changes)[0].status()
    (report.as_json if as_json else report.status)(result)


@app.command()
def export(
    folder: Folder,
    table: Annotated[str, Argument(help="scores, ranking, graph, labels, features or shots.")],
    out: Out,
    format: Annotated[str | None, Option(help="parquet, csv, tsv, run or qrels.")] = None,
    top: Annotated[int, Option(min=0, help="Shots a concept in `ranking`. 0 means all.")] = 2000,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Write one of an archive's tables to a file."""
    rows = _archive(folder, master, config, changes)[0].export(table, out, format, top or None)
    typer.echo(f"Wrote {rows:,} rows to {out}.", err=True)


@app.command()
def evaluate(
    truth: Truth,
    folder: Annotated[str | None, Argument(metavar="[ARCHIVE]", help="Or give --run.")] = None,
    run: Annotated[
        str | None, Option(metavar="FILE", help="A TREC run, or a ranking or scores table.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="PATH", help="The labels that made the run. They never count.")
    ] = None,
    precision_at: Annotated[
        list[int] | None, Option(min=1, metavar="K", help="10 and 100 unless given. Repeatable.")
    ] = None,
    cutoff: Cutoff = 2000,
    denominator: Divisor = Denominator.capped,
    judged_only: JudgedOnly = False,
    minus_one: MinusOne = None,
    as_json: Json = False,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Measure average precision over the unlabelled shots."""
    if (folder is None) == (run is None) or (labels and not run):
        raise typer.BadParameter("Give either ARCHIVE, or --run FILE with any --labels.")
    archive = _archive(folder or ".", master, config, changes)[0]
    options = cutoff or None, denominator.value, judged_only, precision_at or (10, 100)
    if run is None:
        result = archive.evaluate(truth, *options, minus_one)
    else:
        result = archive.evaluate_run(run, truth, *options, labels, minus_one)
    if as_json:
        report.as_json(result.as_json())
    else:
        measures.evaluation(result)


@app.command()
def compare(
    folder: Folder,
    truth: Truth,
    methods: Annotated[
        str, Option(metavar="A,B", help="The methods to compare.")
    ] = "auto,klnp,lnp,grf,consistency",
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw the tables, as PNG, SVG or PDF.")
    ] = None,
    cutoff: Cutoff = 2000,
    denominator: Divisor = Denominator.capped,
    judged_only: JudgedOnly = False,
    minus_one: MinusOne = None,
    as_json: Json = False,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Measure each method on each view and on their fusion, as the paper's tables do."""
    from klnp_spark.evaluation.chart import picture_format

    if plot:
        picture_format(plot)
    archive, settings = _archive(folder, master, config, changes)
    names = [name.strip().lower() for name in methods.split(",")]
    options = cutoff or None, denominator.value, judged_only, minus_one
    result = archive.compare(truth, names, *options, settings=settings)
    if as_json:
        report.as_json(result.as_json())
    else:
        measures.comparison(result)
    if plot:
        result.draw(plot)
