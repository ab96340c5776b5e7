"""Starting Spark quietly, and turning its failures into messages."""

import atexit
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from klnp_spark import errors
from klnp_spark.errors import ArchiveError, KlnpError, PlatformError
from klnp_spark.java import java_problem
from klnp_spark.spark import daemon
from klnp_spark.spark.jvm import local_options

LOCAL = r"local(\[.*\])?"  # the masters whose tasks run in the driver's JVM
_MALLOC = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # far fewer page faults
# Arrays travel as large binary records that do not compress.
_DEFAULTS = {
    "spark.app.name": "klnp",
    "spark.ui.showConsoleProgress": "false",
    "spark.shuffle.compress": "false",
    "spark.shuffle.spill.compress": "false",
    "spark.broadcast.compress": "false",
    "spark.shuffle.checksum.enabled": "false",
    **{f"spark.executorEnv.{name}": value for name, value in _MALLOC.items()},
    "spark.buffer.size": str(2**20),
}


def start_spark(master: str | None = None, properties: Mapping[str, str] = {}) -> SparkSession:
    """The running session, or a new one: spark-submit's if that launched us, else a local one."""
    if SparkContext._active_spark_context is not None:
        return SparkSession.builder.getOrCreate()
    given = {**properties, **({"spark.master": master} if master else {})}
    with spark_failures():
        if SparkContext._gateway is None and "PYSPARK_GATEWAY_PORT" not in os.environ:
            _launch_jvm(given)
        SparkContext._ensure_initialized()
        conf = SparkConf().setAll(list(given.items()))
        for name, value in _DEFAULTS.items():
            conf.setIfMissing(name, value)
        conf.setIfMissing("spark.log.level", "ERROR")
        if _workers_are_ours(conf.get("spark.master", "")):
            conf.setIfMissing("spark.python.daemon.module", daemon.__name__)
        return SparkSession.builder.config(conf=conf).getOrCreate()


def _workers_are_ours(master: str) -> bool:
    """Whether tasks run on this machine and in this Python."""
    return bool(re.fullmatch(LOCAL, master)) and os.environ.get("PYSPARK_PYTHON") == sys.executable


def _launch_jvm(given: dict[str, str]) -> None:
    properties = {"spark.log.level": "WARN"}
    master = given.get("spark.master", "local[*]")
    sockets = len(tempfile.gettempdir()) < 50  # a Unix socket's path must be short
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        asked = re.match(r"local\[(\d+)", master)
        slots = int(asked[1]) if asked else _cores_that_fit()
        properties |= {
            "spark.master": master.replace("*", str(slots)),
            "spark.ui.enabled": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": f"{max(min(512 * max(slots, 2), _memory_mb() // 4), 768)}m",
            "spark.driver.extraJavaOptions": local_options(),
            "spark.python.unix.domain.socket.enabled": str(sockets).lower(),
        }
        given.pop("spark.master", None)
    # The JVM inherits its output streams for good, so point them at a log while it starts.
    descriptor, log = tempfile.mkstemp(prefix="klnp-spark-", suffix=".log")
    _Log.path = log
    atexit.register(_Log.delete)
    saved = os.dup(1), os.dup(2)
    try:
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
        conf = SparkConf().setAll([*(properties | given).items()])
        early = sockets and _workers_are_ours(master)
        with (
            daemon.standing_by(_MALLOC | {"OMP_NUM_THREADS": "1"}) if early else nullcontext(),
            ThreadPoolExecutor(1) as pool,  # if Ctrl+C cut the launch off, the JVM would never end
        ):
            pool.submit(SparkContext._ensure_initialized, conf=conf).result()
    except PySparkException:
        if problem := java_problem():  # only now, as asking Java its version takes a while
            raise PlatformError(problem) from None
        raise
    finally:
        for stream, original in enumerate(saved, 1):
            os.dup2(original, stream)
            os.close(original)
        os.close(descriptor)


class _Log:
    """The JVM's output, which is deleted at exit unless an error has pointed to it."""

    path = ""

    @classmethod
    def delete(cls) -> None:
        Path(cls.path).unlink(missing_ok=True)


def _memory_mb() -> int:
    """The machine's memory, or its container's."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return memory // 2**20


def _cores_that_fit() -> int:
    return max(1, min(os.process_cpu_count() or 1, _memory_mb() // 3000))


def smuggle(error: KlnpError) -> RuntimeError:
    """Wrap a task's error so that `spark_failures` can pick it out of Spark's stack traces."""
    return RuntimeError(json.dumps({"klnp": [type(error).__name__, str(error)]}))


_REMEDIES: list[tuple[str, type[KlnpError], str]] = [
    (
        r"No space left on device|Disk quota exceeded|QuotaExceededException|File too large",
        ArchiveError,
        "A disk is full: the archive's, or Spark's own (spark.local.dir). The archive keeps its "
        "last published state. Free some space and run the same command again.",
    ),
    (
        r"No module named '[\w.]+'",
        PlatformError,
        "The executors' Python lacks klnp-spark or a library that it needs ({found}). Ship them "
        "with --py-files and --archives, as docs/cluster.md shows.",
    ),
    (
        r"OutOfMemoryError|MemoryError|exceeding physical memory|OOMKilled",
        PlatformError,
        "Memory ran out ({found}). Lower memory.block_mb or give Spark more, and run the same "
        "command again.",
    ),
    (
        r"(?<=while reading file )\S+/stages/\S+\.parquet",
        ArchiveError,
        "The archive is damaged: {found} cannot be read. Delete that file if it is there, and run "
        "`klnp annotate` on the archive to compute it again.",
    ),
    (
        r"(?<=while reading file )\S+\w",
        errors.InputError,
        "{found} cannot be read. It is damaged, or its columns differ from the other files'.",
    ),
]


@contextmanager
def spark_failures() -> Iterator[None]:
    """Raise a KlnpError that names the cause in place of a JVM trace."""
    try:
        with errors.interruptible():
            yield
    except (Py4JError, PySparkException, ConnectionError) as error:
        raise _explain(error) from error


def _explain(error: Exception) -> KlnpError:
    try:
        text = str(error) + (getattr(error, "getStackTrace", str)() or "")
    except Py4JError, ConnectionError:
        text = "the JVM has stopped"
    if smuggled := re.search(r'\{"klnp": \[".*\]\}', text):
        kind, message = json.loads(smuggled[0])["klnp"]
        return getattr(errors, kind)(message)
    for pattern, error_type, remedy in _REMEDIES:
        if found := re.search(pattern, text):
            return error_type(remedy.format(found=found[0]))
    causes = re.findall(r"^(?:: |Caused by: )?[\w.]*(?:Error|Exception): .*", text, re.MULTILINE)
    cause = causes[-1].removeprefix(": ") if causes else text.strip().partition("\n")[0]
    atexit.unregister(_Log.delete)
    log = f" Its log is {_Log.path}." if _Log.path else ""
    return PlatformError(
        f"Spark failed: {cause[:600].rstrip('.')}.{log} Finished stages are kept, so the same "
        "command goes on from there."
    )
