"""The options of a local JVM. It only routes blocks, so a quick start matters more than speed."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import pyspark

from klnp_spark.store.stage import digest

_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:+UseParallelGC -XX:-UsePerfData -XX:MetaspaceSize=256m -Xmn128m "
    "-XX:InitialHeapSize=320m -XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages"
)
_UNUSED_S = 14 * 86_400


def local_options() -> str:
    with suppress(OSError):
        return f"{_OPTIONS} {_class_archive()}"
    return _OPTIONS


def _class_archive() -> str:
    """Map Spark's classes from a file, which saves three seconds. One JVM writes it as it exits.

    Java checks the file, and starts without it if it is unfinished or out of date.
    """
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "klnp-spark")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    java = Path(os.environ.get("JAVA_HOME") or shutil.which("java") or "").resolve()
    jars = Path(os.environ.get("SPARK_HOME") or pyspark.__path__[0], "jars")
    claim = folder / digest([(str(path), path.stat().st_mtime) for path in (java, jars)])
    classes = claim.with_suffix(".jsa")
    if classes.exists():
        claim.touch()
        return f'"-XX:SharedArchiveFile={classes}"'
    for old in folder.glob("?" * len(claim.name)):
        if time.time() - old.stat().st_mtime > (600 if old == claim else _UNUSED_S):
            old.with_suffix(".jsa").unlink(missing_ok=True)
            old.unlink()
    claim.touch(exist_ok=False)
    return f'"-XX:ArchiveClassesAtExit={classes}"'
