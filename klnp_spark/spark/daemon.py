"""The process that local mode's Python workers are forked from. It does their imports, once.

Spark would start it only at the first task, and wait. So a *standby* starts beside the JVM, and
what Spark starts just hands over its streams and its environment.
"""

import atexit
import gc
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

_DOOR = "KLNP_STANDBY"  # the variable with the path of the standby's socket


@contextmanager
def standing_by(environment: dict[str, str]) -> Iterator[None]:
    """Start a standby for the JVM that is launched meanwhile. Unused, it ends with this process."""
    folder = tempfile.mkdtemp(prefix="klnp-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path, (pulse, _) = os.path.join(folder, "standby"), os.pipe()
    with socket.create_server(path, family=socket.AF_UNIX) as door, open(pulse) as stdin:
        standby = subprocess.Popen(
            [sys.executable, "-m", __name__, "standby", str(door.fileno())],
            env=os.environ | environment,
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[door.fileno()],
        )
    threading.Thread(target=standby.wait, daemon=True).start()
    os.environ[_DOOR] = path
    try:
        yield
    finally:
        del os.environ[_DOOR]


def _load() -> None:
    from klnp_spark.spark.rehearsal import prepare_kernels

    prepare_kernels()
    import_module("pyspark.worker")
    import_module("klnp_spark.spark.pipeline")
    gc.freeze()


def _serve() -> None:
    from pyspark.daemon import manager

    manager()


def _stand_by(door: socket.socket) -> None:
    _load()
    if door.fileno() in select.select([door.fileno(), 0], [], [])[0]:
        with door:
            caller = door.accept()[0]
        for number, stream in enumerate(socket.recv_fds(caller, 1, 3)[1]):
            os.dup2(stream, number)
            os.close(stream)
        sys.argv, environment = json.loads(caller.makefile().readline())
        os.environ.update(environment)
        caller.sendall(b"y")
        _serve()


def _hand_over() -> bool:
    """Whether the standby took this process's place. If so, it has since ended."""
    with suppress(KeyError, OSError), socket.socket(socket.AF_UNIX) as standby:
        standby.connect(os.environ[_DOOR])
        socket.send_fds(standby, [b"\n"], [0, 1, 2])
        standby.sendall(json.dumps([sys.argv, dict(os.environ)]).encode() + b"\n")
        return bool(standby.makefile().read())
    return False


if __name__ == "__main__":
    if sys.argv[1:2] == ["standby"]:
        _stand_by(socket.socket(fileno=int(sys.argv[2])))
    elif not _hand_over():
        _load()
        _serve()
