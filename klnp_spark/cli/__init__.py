"""The `klnp` command."""

import logging
import signal
import sys
from collections.abc import Sequence

from klnp_spark.cli import commands, labelling, measuring  # noqa: F401 - they add their commands
from klnp_spark.cli.options import app
from klnp_spark.errors import KlnpError

_INTERRUPTED = 130  # Typer's status after Ctrl+C


def main(arguments: Sequence[str] | None = None) -> None:
    # A scheduler stops a job with SIGTERM. Exiting normally frees the lock and unfinished files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    logging.root.addFilter(_not_py4j)
    try:
        app(arguments, prog_name="klnp")
    except KlnpError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            print("Interrupted. The same command goes on from any finished stage.", file=sys.stderr)
        raise


def _not_py4j(record: logging.LogRecord) -> bool:
    """Py4J logs a trace of each call that is cut off, and then raises the error as well."""
    return record.module not in ("java_gateway", "clientserver")
