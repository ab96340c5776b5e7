"""Real processes are killed, and a real disk fills."""

import json
import random
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from samples import klnp, scores_of

from klnp_spark import Archive

pytestmark = pytest.mark.slow
STAGES = ["shots", "labels", "cells", "nodes", "neighbours", "weights", "scores"]


def start(*arguments):
    command = [sys.executable, "-m", "klnp_spark", "annotate", *map(str, arguments)]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def stage(line):
    """The stage that this line of progress starts, if it starts one."""
    return " ..." in line and not line.endswith("tasks)\n") and line.split()[0]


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
    cluster = "--master", "local-cluster[2,1,1024]", *retries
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


def test_ctrl_c_leaves_one_line_and_no_trace(job, tmp_path):
    with start(tmp_path / "archive", *job.files) as driver:
        assert "shots" in map(stage, driver.stderr)
        time.sleep(1)  # into a call to the JVM
        driver.send_signal(signal.SIGINT)
        said = [line for line in driver.stderr if " ..." not in line]
        assert driver.wait() == 130
    assert [line.split()[0] for line in said] == ["Interrupted."]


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
