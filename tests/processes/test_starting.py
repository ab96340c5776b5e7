"""What makes local mode start quickly."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
from samples import eventually, running

from klnp_spark.spark import jvm


def test_workers_are_forked_from_the_standby_and_other_daemons_start_alone(spark):
    def report(batches):
        import pyarrow as pa

        list(batches)
        yield pa.record_batch({"parent": [psutil.Process().parent().cmdline()[3]]})

    parents = spark.range(1, numPartitions=1).mapInArrow(report, "parent string")
    assert parents.head()[0] == "standby"
    # Spark starts another daemon for another environment, and there is only one standby.
    rows = spark.sparkContext.parallelize([0], 1)
    rows.context.environment["ANOTHER"] = "1"
    try:
        assert rows.map(lambda _: os.environ["ANOTHER"]).collect() == ["1"]
    finally:
        del rows.context.environment["ANOTHER"]


def test_an_unused_standby_ends_with_its_run():
    script = (
        "import psutil; from klnp_spark.spark.daemon import standing_by\n"
        "with standing_by({}): print(psutil.Process().children()[0].pid)"
    )
    pid = int(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout)
    assert eventually(lambda: pid not in running())


def test_classes_are_archived_only_after_a_run_that_ran_a_task(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    exits = []
    monkeypatch.setattr("atexit.register", lambda *call: exits.append(call))
    for names in "", "org/apache/spark/sql/execution/python/ArrowPythonRunner$\n":
        assert not list(tmp_path.glob("*/*"))
        listed = jvm.local_options().partition("DumpLoadedClassList=")[2].strip('"')
        Path(listed).write_text(f"java/lang/Object\n{names}java/lang/Str")
        function, *arguments = exits.pop()
        function(*arguments)
    assert eventually(lambda: "SharedArchiveFile" in jvm.local_options())


def test_a_long_session_has_as_much_room_for_code_as_in_a_stock_jvm(spark):
    pid = spark._jvm.java.lang.ProcessHandle.current().toString()
    options = [word for word in psutil.Process(int(pid)).cmdline() if word.startswith("-XX:")]
    options = [word for word in options if "Archive" not in word and "ClassList" not in word]

    def room(*given):
        flags = subprocess.check_output(["java", *given, "-XX:+PrintFlagsFinal", "-version"])
        return int(re.search(rb"ReservedCodeCacheSize += (\d+)", flags)[1])

    assert "-XX:TieredStopAtLevel=1" in options
    assert room(*options) >= room()
