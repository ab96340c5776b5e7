"""The `klnp` command."""

import sys
from collections.abc import Sequence

from klnp_spark.cli import commands, labelling, measuring  # noqa: F401 - they add their commands
from klnp_spark.cli.options import app
from klnp_spark.cli.stopping import stoppable
from klnp_spark.errors import KlnpError


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with stoppable():
            app(arguments, prog_name="klnp")
    except KlnpError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
