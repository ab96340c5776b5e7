"""A child process to decode in, so that a hang or a crash costs one file and not a task."""

import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

from klnp_spark.errors import InputError, PlatformError

# Spark puts shipped packages on sys.path alone, so the child is handed that.
_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import _serve; _serve()"


class Stopped(InputError):
    """The function hung or crashed. The message is a reason to report for the file."""


class Guard:
    """Runs functions, one at a time, in a child that lives on until one of them stops it."""

    def __init__(self, timeout_s: float = 120) -> None:
        self._timeout_s = timeout_s
        self._child: subprocess.Popen | None = None

    def run[Result](self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        """What the function returns or raises. It and its arguments must suit `pickle`.

        Raises Stopped if it crashes, or goes for the timeout without calling `heartbeat`.
        """
        call = pickle.dumps((function, args, kwargs))
        try:
            child = self._child if self._child and self._child.poll() is None else self._start()
            try:
                self._pipe.send_bytes(call)
                result, error = self._pipe.recv()
            except EOFError, OSError:
                raise Stopped(self._explain(child.wait())) from None
        except BaseException:
            self.close()  # or an interrupted call's answer would be taken for the next one's
            raise
        if error:
            raise error
        return result

    def close(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
            self._pipe.close()
            self._child = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> subprocess.Popen:
        self.close()
        self._pipe, theirs = Pipe()
        with theirs:
            # Not a fork, which would copy a Spark worker's sockets and its threads' locks.
            self._child = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    _START,
                    *map(str, [theirs.fileno(), self._timeout_s, *sys.path]),
                ],
                stdin=subprocess.DEVNULL,
                stdout=2,  # a Spark worker's standard output may be its channel to the JVM
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        try:
            self._pipe.recv()
        except EOFError:
            raise PlatformError(
                f"{sys.executable} could not start a process to decode in. "
                "Check the executor's log, and that it has memory to spare."
            ) from None
        return self._child

    def _explain(self, code: int) -> str:
        if code == -signal.SIGALRM:
            return f"the decoder made no progress for {self._timeout_s:g} s"
        if code == -signal.SIGKILL:
            return "the decoder was killed, most likely for want of memory"
        return f"the decoder crashed ({signal.strsignal(-code) if code < 0 else f'exit {code}'})"


class _Fuse:
    """The system's alarm ends the child, even one that is stuck in C with the GIL held."""

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s, self.parent, self.renew_at = timeout_s, os.getppid(), 0.0

    def renew(self) -> None:
        if os.getppid() != self.parent:
            os._exit(1)  # the task was cancelled
        signal.setitimer(signal.ITIMER_REAL, self.timeout_s)
        self.renew_at = time.monotonic() + self.timeout_s / 100


_fuse: _Fuse | None = None


def heartbeat() -> None:
    """Tell the guard, if there is one, that work goes on."""
    if _fuse and time.monotonic() > _fuse.renew_at:
        _fuse.renew()


def _serve() -> None:
    global _fuse
    pipe, _fuse = Connection(int(sys.argv[1])), _Fuse(float(sys.argv[2]))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides, and Ctrl-C is no crash
    with suppress(EOFError, ConnectionError):
        pipe.send(None)
        while call := pipe.recv_bytes():
            try:
                function, args, kwargs = pickle.loads(call)
                _fuse.renew()
                answer = pickle.dumps((function(*args, **kwargs), None))
            except Exception as error:
                answer = _pickle_error(error)
            signal.setitimer(signal.ITIMER_REAL, 0)
            pipe.send_bytes(answer)


def _pickle_error(error: Exception) -> bytes:
    trace = traceback.format_exc()
    error.add_note(trace)
    try:
        pickle.loads(answer := pickle.dumps((None, error)))
    except Exception:
        return pickle.dumps((None, RuntimeError(trace)))
    return answer
