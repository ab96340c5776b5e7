"""The commands that measure rankings."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from klnp_spark.archive import Archive
from klnp_spark.cli import measures, printing
from klnp_spark.cli.options import (
    Changes,
    Config,
    Cutoff,
    Denominator,
    Everything,
    Folder,
    Json,
    JudgedOnly,
    Master,
    MinusOne,
    Truth,
    app,
    open_archive,
    open_to_read,
    spark_properties,
)
from klnp_spark.terms import CUTOFF, METHODS


@app.command()
def evaluate(
    truth: Truth,
    folder: Annotated[str | None, Argument(metavar="ARCHIVE", help="Or give --run.")] = None,
    run: Annotated[
        str | None, Option(metavar="FILE", help="A TREC run, or a ranking or scores table.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="PATH", help="The labels that made the run. They never count.")
    ] = None,
    precision_at: Annotated[
        list[int] | None, Option(min=1, metavar="K", help="10 and 100 unless given. Repeatable.")
    ] = None,
    cutoff: Cutoff = CUTOFF,
    denominator: Denominator = "capped",
    judged_only: JudgedOnly = False,
    minus_one: MinusOne = None,
    everything: Everything = False,
    as_json: Json = False,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Measure average precision over the unlabelled shots."""
    options = cutoff or None, denominator, judged_only, precision_at or (10, 100)
    if folder and not (run or labels):
        result = open_to_read(folder, master, config, changes).evaluate(truth, *options, minus_one)
    elif run and not folder:
        properties = spark_properties(config, changes)
        result = Archive.evaluate_run(
            run, truth, *options, labels, minus_one, master=master, spark_properties=properties
        )
    else:
        raise typer.BadParameter("Give either ARCHIVE, or --run FILE with any --labels.")
    if as_json:
        printing.as_json(result.as_json())
    else:
        measures.evaluation(result, everything)


@app.command()
def compare(
    folder: Folder,
    truth: Truth,
    methods: Annotated[str, Option(metavar="A,B", help="The methods to compare.")] = ",".join(
        METHODS
    ),
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw the tables, as PNG, SVG or PDF.")
    ] = None,
    cutoff: Cutoff = CUTOFF,
    denominator: Denominator = "capped",
    judged_only: JudgedOnly = False,
    minus_one: MinusOne = None,
    everything: Everything = False,
    as_json: Json = False,
    master: Master = None,
    config: Config = None,
    changes: Changes = None,
) -> None:
    """Measure each method on each view and on their fusion, as the paper's tables do."""
    from klnp_spark.evaluation.chart import picture_format

    if plot:
        picture_format(plot)
    archive, settings = open_archive(folder, master, config, changes)
    options = cutoff or None, denominator, judged_only, minus_one
    result = archive.compare(truth, methods.lower(), *options, settings=settings)
    if as_json:
        printing.as_json(result.as_json())
    else:
        measures.comparison(result, everything)
    if plot:
        result.draw(plot)
