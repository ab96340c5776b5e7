"""Timing a whole process, with the peak memory of all that it starts."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

KLNP = [sys.executable, "-m", "klnp_spark"]


class Run(NamedTuple):
    seconds: float
    peak_gb: float  # resident memory, summed over the process and its descendants
    output: str


def measure(*command: str | Path) -> Run:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=out, stderr=errors)
        while True:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(_resident(family)))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                code = process.wait(0.25)
                break
        seconds = time.perf_counter() - start
        out.seek(0), errors.seek(0)
        if code:
            raise SystemExit(f"{command} failed:\n{errors.read()}")
        return Run(seconds, peak / 1e9, out.read())


def _resident(family: list[psutil.Process]) -> set[int]:
    # A set, because a child that the JVM has just spawned briefly reports the JVM's own memory.
    return {member.memory_info().rss for member in family}


def verdict(name: str, value: float, target: float, at_most: bool = False) -> None:
    met = value <= target if at_most else value >= target
    bound = "at most" if at_most else "at least"
    print(f"{name}: {value:.4g} (target {bound} {target:g}: {'met' if met else 'MISSED'})")
