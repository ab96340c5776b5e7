"""Ending with no trace on Ctrl+C, or on the SIGTERM with which a scheduler stops a job."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from klnp_spark.errors import interruptible

_SIGNALLED = 128  # plus the signal's number, it is the exit status


@contextmanager
def stoppable() -> Iterator[None]:
    received, report = signal.SIGINT, sys.unraisablehook

    def terminate(*_: object) -> NoReturn:
        nonlocal received
        received = signal.SIGTERM
        raise KeyboardInterrupt  # Py4J drops a call that is cut off only after this exception

    def send_again(lost: sys.UnraisableHookArgs) -> None:
        """Python ignores an exception in a finaliser, or in a callback from compiled code."""
        if isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.05, os.kill, [os.getpid(), received]).start()
        else:
            report(lost)

    _quieten_py4j()
    signal.signal(signal.SIGTERM, terminate)
    sys.unraisablehook = send_again
    try:
        with interruptible():
            yield
    except (KeyboardInterrupt, SystemExit) as stop:
        status = _SIGNALLED + received
        if received == signal.SIGINT and getattr(stop, "code", status) != status:
            raise  # Typer ends every command with SystemExit, and with that status after Ctrl+C
        for number in signal.SIGINT, signal.SIGTERM:  # another need not wait for threads to finish
            signal.signal(number, signal.SIG_DFL)
        if received == signal.SIGINT:
            print("Interrupted. The same command goes on from any finished stage.", file=sys.stderr)
        sys.exit(status)
    finally:
        sys.unraisablehook = report


def _quieten_py4j() -> None:
    """It logs a trace of each call that is cut off, to its own logger and to the root."""
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    logging.root.addFilter(lambda record: record.module not in ("java_gateway", "clientserver"))
