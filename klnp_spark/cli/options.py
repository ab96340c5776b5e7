"""The application, and the options that its commands share."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from klnp_spark.archive import Archive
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


class Denominator(StrEnum):
    capped = "capped"
    relevant = "relevant"


Truth = Annotated[str, Option(metavar="PATH", help="A table of labels or tags, or qrels.")]
Cutoff = Annotated[int, Option(min=0, help="Shots a concept that count. 0 means all.")]
Divisor = Annotated[Denominator, Option(help="capped is TRECVID's, and relevant is trec_eval's.")]
JudgedOnly = Annotated[bool, Option("--judged-only", help="Skip shots that the truth leaves out.")]


def open_archive(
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
