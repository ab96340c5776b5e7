"""A full run of `klnp annotate`, in a process of its own, so that labelling goes on beside it."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Propagation:
    def __init__(self, path: str, master: str | None, properties: Mapping[str, str]) -> None:
        self._command = [sys.executable, "-P", "-m", "klnp_spark", "annotate", path]
        self._command += [f"--master={master}"] if master else []
        self._properties = dict(properties)
        self._lock = threading.Lock()
        self._process: subprocess.Popen | None = None
        self._state, self._lines = "idle", deque[str](maxlen=50)
        self._began = self._ended = 0.0

    def start(self, concepts: list[str]) -> None:
        """Rank these concepts, or all if there are none. A run in progress is left to finish."""
        with self._lock:
            if self._state == "running":
                return
            # In a file, a name may have a comma, and Spark's credentials stay out of `ps`.
            scratch = tempfile.TemporaryDirectory(prefix="klnp-serve-")
            config = Path(scratch.name, "run.toml")
            lines = (
                f"{json.dumps(name)} = {json.dumps(value, ensure_ascii=False)}\n"
                for name, value in (self._properties | {"concepts": concepts}).items()
            )
            config.write_text("".join(lines), "utf-8")
            self._process = subprocess.Popen(
                [*self._command, "--config", config],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
            )
            self._state, self._began = "running", time.monotonic()
            self._lines.clear()
            threading.Thread(
                target=self._follow, args=[self._process, scratch], daemon=False
            ).start()

    def progress(self) -> dict[str, Any]:
        now = time.monotonic() if self._state == "running" else self._ended
        return {"state": self._state, "seconds": round(now - self._began), "lines": [*self._lines]}

    def close(self) -> None:
        """The next run goes on from the last stage that this one finished."""
        if self._process:
            self._process.terminate()

    def _follow(self, process: subprocess.Popen, scratch: tempfile.TemporaryDirectory) -> None:
        with scratch, process:
            self._lines.extend(filter(None, map(str.strip, process.stderr or ())))
        self._ended = time.monotonic()
        self._state = "failed" if process.returncode else "done"
