"""The errors that a user can cause. Each message names the cause and the remedy."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class KlnpError(Exception):
    """Base class. The command line prints the message alone, with no trace."""


class InputError(KlnpError):
    """A file or an argument cannot be used."""


class SettingsError(KlnpError):
    """A setting is unknown or has an impossible value."""


class ArchiveError(KlnpError):
    """The archive is missing, damaged, locked or cannot be written."""


class ConvergenceError(KlnpError):
    """Propagation could not prove its scores to be within the tolerance."""


class PlatformError(KlnpError):
    """Java or Spark is missing, unsuitable or has failed."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, with a leading space, or ''."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl+C through even if clearing up after it fails, as Py4J's own clearing up may."""
    earlier = sys.exception()
    try:
        yield
    except Exception as error:
        cause = error.__context__
        while cause is not None and cause is not earlier:
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            cause = cause.__context__
        raise
