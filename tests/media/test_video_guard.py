import ctypes
import os
import re
import time
import zlib

import psutil
import pytest
from footage import shot, starts, write_video

from klnp_spark.media.decoding import Unreadable
from klnp_spark.media.guard import Guard, Stopped, heartbeat
from klnp_spark.media.video import probe, scan_video


def work_slowly(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        heartbeat()
        time.sleep(0.01)
    return os.getpid()


def test_a_crash_costs_one_call(tmp_path):
    clip = write_video(tmp_path / "a.mp4", shot(1, 10) + shot(2, 10))
    with Guard() as guard:
        with pytest.raises(Stopped, match=r"crashed \(Segmentation"):
            guard.run(ctypes.string_at, 0)
        child = psutil.Process(guard.run(os.getpid))
        with pytest.raises(Unreadable, match="No such file"):
            guard.run(probe, tmp_path / "missing.mp4")
        assert starts(guard.run(scan_video, clip, keep=zlib.crc32)) == [0, 10]
        files, memory = child.num_fds(), child.memory_info().rss
        assert all(guard.run(scan_video, clip, zlib.crc32).status == "done" for _ in range(40))
        assert guard.run(os.getpid) == child.pid
        assert child.num_fds() == files and child.memory_info().rss < memory + 20e6
    assert not child.is_running()


def test_only_a_lack_of_progress_is_a_hang():
    with Guard(timeout_s=0.5) as guard:
        # This match takes years, and never lets go of the GIL.
        with pytest.raises(Stopped, match=re.escape("no progress for 0.5 s")):
            guard.run(re.match, "(a+)+$", "a" * 64 + "b")
        child = guard.run(work_slowly, 0.8)
        time.sleep(0.6)
        assert guard.run(os.getpid) == child


def test_it_works_in_a_spark_task(spark):
    def task(code):
        with Guard() as guard:
            try:
                guard.run(os._exit, code)
            except Stopped as error:
                guard.run(print, "noise")
                return str(error), guard.run(abs, -code)

    results = spark.sparkContext.parallelize([3], 1).map(task).collect()
    assert results == [("the decoder crashed (exit 3)", 3)]
