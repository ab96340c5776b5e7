"""Temporary folders that the driver and the executors share, and that go with their owner."""

import atexit
import os
import re
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.sql import SparkSession

from klnp_spark.errors import PlatformError
from klnp_spark.progress import Progress
from klnp_spark.spark.blocks import Blocks
from klnp_spark.store.files import LocalLocation, Location, locate

_REMEDY = (
    "KLNP keeps its archive where the driver and every executor can reach it. Name such a folder "
    "with spark.sparkContext.setCheckpointDir('hdfs:///tmp/klnp'), or with the property "
    "spark.checkpoint.dir: a Hadoop URI, or a path on a shared file system."
)
_live: set[Location] = set()


class Folder:
    """A path that is not yet there. It is deleted with this object or, failing that, at exit."""

    def __init__(self, parent: Location) -> None:
        self.location = parent / f"klnp-{uuid.uuid4().hex}"
        _live.add(self.location)
        self._finalizer = weakref.finalize(self, _collect, self.location)
        self._finalizer.atexit = False

    def keep_until_exit(self) -> None:
        self._finalizer.detach()

    @contextmanager
    def lent(self) -> Iterator[Location]:
        """The path, for the length of a block."""
        try:
            yield self.location
        finally:
            self._finalizer.detach()
            _delete(self.location)


def shared_place(spark: SparkSession) -> Location:
    """Spark's checkpoint folder or, in local mode with none, its temporary one."""
    context = Blocks(spark, Progress()).context  # this refuses Spark Connect
    local = re.fullmatch(r"local(\[.*\])?", str(context.master))
    path = context.getCheckpointDir() or (local and context._temp_dir)
    if not path:
        raise PlatformError(f"This cluster has no checkpoint folder. {_REMEDY}")
    place = locate(path, lambda: spark)
    if isinstance(place, LocalLocation) and not local:
        # Spark would lose the rows that an executor wrote to a disk of its own, with no error.
        folder, tasks = str(place), context.defaultParallelism
        seen = context.parallelize([folder] * tasks, tasks).map(os.path.isdir).collect()
        if not all(seen):
            raise PlatformError(f"The executors do not see the folder {folder}. {_REMEDY}")
    return place


def _collect(location: Location) -> None:
    if isinstance(location, LocalLocation):
        _delete(location)
    else:
        # The collector may have interrupted this thread's own call to the JVM.
        threading.Thread(target=_delete, args=[location]).start()


def _delete(location: Location) -> None:
    with suppress(Exception):  # Spark may be gone
        location.delete()
    _live.discard(location)


@atexit.register
def _delete_all() -> None:
    for location in list(_live):
        _delete(location)
