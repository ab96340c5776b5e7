"""The application, and the options that its commands share."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from klnp_spark.archive import Archive
from klnp_spark.archive.base import changes_of
from klnp_spark.errors import SettingsError

app = typer.Typer(
    help="Rank every shot of an archive by concept, from a few labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Folder = Annotated[str, Argument(metavar="ARCHIVE", help="A local folder or a Hadoop URI.")]
Master = Annotated[
    str | None, Option(metavar="URL", help="The Spark master. The default is this machine.")
]
Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting or a spark.* property. Repeatable."),
]
MinusOne = Annotated[
    Literal["no", "unknown"] | None, Option(help="What −1 means in a table of labels.")
]
INPUT = "Videos and images, or features: a file or a folder."
Shots = Annotated[str, Argument(metavar="PATH", help=INPUT)]
ShotList = Annotated[
    str | None, Option(metavar="PATH", help="Your own shots: a table, or PySceneDetect's CSV.")
]
Retry = Annotated[bool, Option("--retry", help="Decode failed and partial files again.")]
Redetect = Annotated[bool, Option("--redetect", help="Detect known files' shots again.")]
Views = Annotated[
    str | None,
    Option(metavar="A,B", help="The views to use. For footage, also a model's name or folder."),
]
Out = Annotated[str, Option(metavar="FILE", help="Its extension picks the format.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Everything = Annotated[bool, Option("--all", help="List every concept, however many there are.")]
Truth = Annotated[str, Option(metavar="PATH", help="A table of labels or tags, or qrels.")]
Cutoff = Annotated[int, Option(min=0, help="Shots a concept that count. 0 means all.")]
Denominator = Annotated[
    Literal["capped", "relevant"], Option(help="capped is TRECVID's, and relevant is trec_eval's.")
]
JudgedOnly = Annotated[bool, Option("--judged-only", help="Skip shots that the truth leaves out.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"klnp-spark {version('klnp-spark')}")
        raise typer.Exit


@app.callback()
def _before_commands(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def open_archive(
    folder: str, master: str | None, config: Path | None, changes: list[str] | None
) -> tuple[Archive, dict[str, Any]]:
    """The archive, with the Spark properties among the options, and the other settings."""
    properties, settings = _split(config, changes)
    return Archive(folder, master=master, spark_properties=properties, verbose=True), settings


def open_to_read(
    folder: str, master: str | None, config: Path | None, changes: list[str] | None
) -> Archive:
    """The archive, for a command that goes by the settings that it has."""
    properties = spark_properties(config, changes)
    return Archive(folder, master=master, spark_properties=properties, verbose=True)


def spark_properties(config: Path | None, changes: list[str] | None) -> dict[str, str]:
    """For a command that takes no other settings. One --config file may serve every command."""
    if unused := _split(None, changes)[1]:
        changes_of(unused, {})
        typer.echo(
            f"Note: {', '.join(unused)} has no effect here. Give it to `klnp annotate`.", err=True
        )
    return _split(config, changes)[0]


def _split(config: Path | None, changes: list[str] | None) -> tuple[dict[str, str], dict[str, Any]]:
    """The Spark properties, and the settings."""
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
    return properties, values
