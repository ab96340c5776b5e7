"""The `klnp` command."""

import signal
import sys
from collections.abc import Sequence

from klnp_spark.cli import commands, labelling, measuring  # noqa: F401 - they add their commands
from klnp_spark.cli.options import app
from klnp_spark.errors import KlnpError


def main(arguments: Sequence[str] | None = None) -> None:
    # A scheduler stops a job with SIGTERM. Exiting normally frees the lock and unfinished files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        app(arguments, prog_name="klnp")
    except KlnpError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
