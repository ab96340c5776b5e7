"""The options of a local JVM. It only routes blocks, so a quick start matters more than speed."""

import atexit
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyspark
from py4j.protocol import Py4JError
from pyspark import SparkContext

from klnp_spark.store.stage import digest

# With the quick compiler alone, Java would reserve 48 MB for code, which a long session exhausts.
_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m "
    "-XX:+UseParallelGC -XX:-UsePerfData -XX:MetaspaceSize=256m -Xmn128m "
    "-XX:InitialHeapSize=320m -XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages"
)
_TASK_CLASS = b"/ArrowPythonRunner"  # a run that never got this far has listed too few
_UNUSED_S = 14 * 86_400


def local_options() -> str:
    with suppress(OSError):
        return f"{_OPTIONS} {_class_archive()}"
    return _OPTIONS


def _class_archive() -> str:
    """Map Spark's classes from a file, which saves four seconds. Until it is made, list them.

    Java checks the file, and starts without it if it is out of date.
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
    listed = claim.with_suffix(f".{os.getpid()}")
    atexit.register(_make_archive, listed, claim)
    return f'"-XX:DumpLoadedClassList={listed}"'


def _make_archive(listed: Path, claim: Path) -> None:
    """It takes half a minute of a core, so it is done after the command, at the least priority."""
    with suppress(OSError, Py4JError):
        names = listed.read_bytes().rpartition(b"\n")[0]  # the JVM is still writing
        listed.unlink()
        if _TASK_CLASS not in names or not SparkContext._jvm:
            return
        for old in claim.parent.glob("?" * len(claim.name)):
            if time.time() - old.stat().st_mtime > (600 if old == claim else _UNUSED_S):
                for file in claim.parent.glob(f"{old.name}*"):
                    file.unlink()
        home, path = map(SparkContext._jvm.System.getProperty, ["java.home", "java.class.path"])
        with claim.open("xb") as stream:
            stream.write(names)
        dump = [f"{home}/bin/java", "-Xshare:dump", "-XX:+UseParallelGC", "-cp", path]
        dump += [f"-XX:SharedClassListFile={claim}", f"-XX:SharedArchiveFile={claim}.new"]
        script = 'nice -n 19 "$@" && mv "$0.new" "$0.jsa"'
        quiet: Any = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        subprocess.Popen(["sh", "-c", script, claim, *dump], process_group=0, **quiet)
