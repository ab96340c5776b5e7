"""spark-submit against a real master and two workers, whose Python has none of our libraries."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest
from samples import QUICK_JVM, ROOT, scores_of

from klnp_spark import Archive

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    subprocess.run([sys.executable, ROOT / "scripts" / "bundle.py", folder], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    (folder / "tmp").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYSPARK", "XDG"))}
    # No one can write below /dev/null, not even root.
    environment |= {"PYTHON": sys.executable, "HOME": "/dev/null", "TMPDIR": str(folder / "tmp")}
    command = [ROOT / "scripts" / "standalone.sh", str(port), folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as script:
        try:
            yield folder, script.stdout.readline().strip(), environment
        finally:
            script.terminate()
    subprocess.run(["rm", "-rf", folder / "libraries.tar", folder / "work1", folder / "work2"])


def submit(cluster, options, *arguments):
    folder, url, environment = cluster
    home = Path(pyspark.__file__).parent
    command = [
        *(home / "bin" / "spark-submit", "--master", url),
        *("--properties-file", ROOT / "conf" / "cluster.properties"),
        *("--conf", f"spark.pyspark.driver.python={sys.executable}"),
        *("--conf", f"spark.pyspark.python={folder}/bare/bin/python"),
        *("--conf", "spark.driver.host=127.0.0.1", "--conf", "spark.ui.enabled=false"),
        *("--conf", f"spark.executor.extraJavaOptions={QUICK_JVM}"),
        *("--driver-java-options", QUICK_JVM),
        *("--py-files", folder / "klnp_spark.zip", *options, ROOT / "jobs" / "annotate.py"),
        *arguments,
    ]
    environment = environment | {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1"}
    return subprocess.run(
        command, capture_output=True, text=True, cwd=folder, env=environment, timeout=600
    )


def test_the_job_runs_from_shipped_code_and_libraries(cluster, job, tmp_path):
    folder = cluster[0]
    shipped = "--archives", f"{folder}/libraries.tar#libraries"
    run = submit(cluster, shipped, tmp_path / "archive", *job.files, *job.many)
    assert run.returncode == 0, run.stdout + run.stderr
    archive = Archive(tmp_path / "archive")
    assert scores_of(archive) == job.scores()
    assert archive.status()["views"]["v"]["propagation_blocks"] > 1
    for worker in "work1", "work2":
        assert any(
            "Finished task" in log.read_text() for log in folder.glob(f"{worker}/*/*/stderr")
        )
    assert list(folder.glob("tmp/klnp-cache-*/**/*.nbi")), "compiled kernels were not cached"


def test_missing_libraries_are_named(cluster, job, tmp_path):
    run = submit(cluster, ["--conf", "spark.task.maxFailures=1"], tmp_path / "archive", *job.files)
    assert run.returncode == 1
    assert "Ship them with --py-files and --archives" in run.stdout + run.stderr
