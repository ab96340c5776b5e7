"""Real processes are killed, and a real disk fills."""

import json
import random
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
from samples import QUICK_JVM, eventually, klnp, running, scores_of

from klnp_spark import Archive
from klnp_spark.errors import PlatformError
from klnp_spark.spark.session import spark_failures

pytestmark = pytest.mark.slow
STAGES = ["shots", "labels", "cells", "nodes", "neighbours", "weights", "scores"]


def start(*arguments):
    command = [sys.executable, "-m", "klnp_spark", "annotate", *map(str, arguments)]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def stage(line):
    """The stage that this line of progress starts, if it starts one."""
    return " ..." in line and not line.endswith("tasks)\n") and line.split()[0]


def jvms(driver):
    """Those that run Spark, and not the brief one that works out its command."""
    found = set()
    for child in driver.children():
        with suppress(psutil.Error):
            if child.name() == "java":
                found.add(child.pid)
    return found


def kill(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def kill_a_busy_executor(driver):
    """Wait for one with a Python worker at work, so that a task dies and its files go too."""
    while driver.poll() is None:
        with suppress(psutil.Error):
            for process in driver.children(recursive=True):
                if any("CoarseGrainedExecutorBackend" in word for word in process.cmdline()):
                    workers = [p for p in process.children(True) if "python" in p.name()]
                    if any(worker.status() == psutil.STATUS_RUNNING for worker in workers):
                        return kill(process)
    return None


def test_an_executor_dies_in_every_stage(job, tmp_path):
    retries = "--set", "spark.deploy.maxExecutorRetries=-1"
    quick = "--set", f"spark.executor.extraJavaOptions={QUICK_JVM}"
    cluster = "--master", "local-cluster[2,1,1024]", *retries, *quick
    lines = []
    with start(tmp_path / "archive", *job.files, *job.many, *cluster) as driver:
        for line in driver.stderr:
            lines.append(line)
            if stage(line) in STAGES:
                kill_a_busy_executor(driver)
            if stage(line) == "scores":
                time.sleep(12)  # and again among the rounds
                kill_a_busy_executor(driver)
        assert driver.wait() == 0, "".join(lines)
    assert set(STAGES) <= set(map(stage, lines))
    assert scores_of(Archive(tmp_path / "archive")) == job.scores()


def test_the_driver_dies_at_ten_random_moments(job, tmp_path):
    archive, rng = Archive(tmp_path / "archive"), random.Random(0)
    klnp("annotate", archive.path, *job.files, "--set", "graph.k=10")
    expected = {k: job.scores(k) for k in range(10, 12)}
    for _ in range(10):
        wanted = 21 - archive.status()["settings"]["graph.k"]
        change = "--set", f"graph.k={wanted}", "--set", f"memory.block_mb=0.{wanted}"
        with start(archive.path, *change) as driver:
            driver.stderr.readline(), driver.stderr.readline()  # Spark is up
            time.sleep(rng.uniform(0, 8))
            kill(driver)
        status = archive.status()
        assert (status["labels"], status["damaged"]) == (750, [])
        assert scores_of(archive) == expected[status["settings"]["graph.k"]]
    klnp("annotate", archive.path, *change)
    assert scores_of(archive) == expected[wanted]
    assert len(list(tmp_path.glob("archive/stages/*"))) == 6


def test_a_killed_first_run_goes_on_from_its_last_stage(job, tmp_path):
    with start(tmp_path / "archive", *job.files) as driver:
        assert "weights" in map(stage, driver.stderr)
        kill(driver)
    assert "or was stopped" in klnp("status", tmp_path / "archive", check=False).stderr
    result = json.loads(klnp("annotate", tmp_path / "archive", *job.files, "--json").stdout)
    assert result["reused"] == ["shots", "cells", "nodes", "neighbours"]
    assert scores_of(Archive(tmp_path / "archive")) == job.scores()


@pytest.mark.parametrize(
    ("sent", "during", "said"),
    [
        (signal.SIGINT, "spark", ["Interrupted."]),
        (signal.SIGINT, "neighbours", ["Interrupted."]),
        (signal.SIGTERM, "neighbours", []),
    ],
)
def test_a_signal_leaves_no_trace_and_no_jvm(job, tmp_path, sent, during, said):
    with start(tmp_path / "archive", *job.files, *job.many) as driver:
        assert during in map(stage, driver.stderr)
        assert eventually(lambda: jvms(driver))
        started = jvms(driver)
        driver.send_signal(sent)
        assert [line.split()[0] for line in driver.stderr if " ..." not in line] == said
        assert driver.wait() == 128 + sent
    assert eventually(lambda: not started & running())


def test_ctrl_c_is_not_taken_for_a_failure_of_the_clearing_up_after_it(spark):
    def fail():
        spark._jvm.java.lang.Integer.parseInt("not a number")

    with pytest.raises(KeyboardInterrupt), spark_failures(), ExitStack() as clearing_up:
        clearing_up.callback(fail)
        raise KeyboardInterrupt
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:  # one that the caller has caught is over
        with pytest.raises(PlatformError, match="not a number"), spark_failures():
            fail()


def test_a_signal_during_a_finaliser_is_not_lost():
    script = (
        "import signal, time, weakref; from klnp_spark.cli.stopping import stoppable\n"
        "with stoppable():\n"
        "    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)\n"
        "    time.sleep(60)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (143, "")


def test_a_full_disk_loses_nothing(job, tmp_path):
    (tmp_path / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "bash", "-ec"]
    mount = "mount -t tmpfs -o size=4m none disk"
    if subprocess.run(["env", *private, mount], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("this machine does not let tests mount a small disk")
    annotate = shlex.join([sys.executable, "-m", "klnp_spark", "annotate", "disk/archive"])
    script = f"""
        {mount}
        {annotate} {shlex.join(map(str, job.files))}
        head -c 32k /dev/zero > disk/spare; cat /dev/zero > disk/filler || rm disk/spare
        {annotate} --set graph.k=12 2> error.txt || cp -r disk/archive after-failure
        rm disk/filler
        {annotate} --set graph.k=12
        cp -r disk/archive after-rerun
    """
    subprocess.run([*private, script], cwd=tmp_path, check=True, capture_output=True)
    assert "Error: A disk is full" in (tmp_path / "error.txt").read_text()
    assert scores_of(Archive(tmp_path / "after-failure")) == job.scores()
    assert scores_of(Archive(tmp_path / "after-rerun")) == job.scores(k=12)
