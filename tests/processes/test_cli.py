import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pandas as pd
import pytest
from samples import ROOT, klnp, scores_of

from klnp_spark import Archive
from klnp_spark.settings import Settings, flatten

NO_JAVA = os.environ | {"JAVA_HOME": "/no/java/here"}


@pytest.fixture(scope="module")
def annotated(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "my.toml").write_text(
        '[graph]\nk = 5\nridge = 0.001\n[spark]\n"ui.enabled" = false\n'
    )
    options = "--config", "my.toml", "--set", "graph.k=12"
    return folder, klnp("annotate", "archive", *job.files, *options, cwd=folder)


def test_a_run_shows_stages_then_top_shots_and_times(annotated, job):
    folder, run = annotated
    assert all(re.fullmatch(r"[a-z]+ \.\.\. .+", line) for line in run.stderr.splitlines())
    assert Archive(folder / "archive").status()["concepts"]["c000"]["top"][0]["id"] in run.stdout
    assert re.search(r"Took .* s: spark .*, neighbours .*, scores ", run.stdout)
    assert scores_of(Archive(folder / "archive")) == job.scores(k=12)
    assert sorted(os.listdir(folder)) == ["archive", "my.toml"]


def test_reading_a_local_archive_needs_no_java(annotated, job, tmp_path):
    archive = annotated[0] / "archive"
    assert json.loads(klnp("status", archive, "--json", env=NO_JAVA).stdout)["shots"] == 500
    assert "graph.k = 12" in klnp("status", archive, env=NO_JAVA).stdout
    klnp("export", archive, "ranking", "--out", tmp_path / "top.csv", "--top", 7, env=NO_JAVA)
    ranking = pd.read_csv(tmp_path / "top.csv")
    assert (list(ranking), len(ranking)) == (["concept", "rank", "id", "score"], 21)
    measured = klnp("evaluate", archive, "--truth", job.truth, "--json", env=NO_JAVA)
    assert json.loads(measured.stdout)["map"] == Archive(archive).evaluate(job.truth).map > 0.8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status", "nowhere"], "There is no finished archive"),
        (["annotate", "a", "--input", "missing.csv"], "missing.csv: there is no such file"),
        (["annotate", "a"], "has no shots yet"),
        (["annotate", "a", "--set", "graph.k"], "KEY=VALUE"),
        (["annotate", "a", "--config", "missing.toml"], "missing.toml"),
        (["demo"], "Java 17 or later.*\n.* install "),
    ],
)
def test_errors_are_messages_and_not_traces(tmp_path, arguments, message):
    run = klnp(*arguments, check=False, cwd=tmp_path, env=NO_JAVA)
    assert run.returncode == 1
    assert re.search(f"Error: .*{message}", run.stderr)
    assert "Traceback" not in run.stderr
    assert not os.listdir(tmp_path)


def test_the_example_settings_are_all_the_defaults():
    values = dict(flatten(tomllib.loads((ROOT / "conf" / "local.toml").read_text("utf-8"))))
    assert values.keys() == Settings().flat().keys()
    assert Settings().updated(values) == Settings()


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    def python(*arguments):
        subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)

    python("build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    python("venv", "--without-pip", tmp_path / "env")
    interpreter = tmp_path / "env" / "bin" / "python"
    python("pip", "--python", interpreter, "install", "--no-deps", *tmp_path.glob("*.whl"))
    # Borrow the libraries. A folder named this way does not bring its editable installs along.
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    environment = {k: v for k, v in os.environ.items() if k != "PYSPARK_PYTHON"}
    run = subprocess.run(
        [shutil.which("klnp", path=interpreter.parent), "demo"],
        capture_output=True, text=True, cwd=tmp_path, env=environment, timeout=600,
    )  # fmt: skip
    assert run.returncode == 0, run.stderr
    assert float(re.search(r"MAP (\S+)", run.stdout)[1]) > 0.9
    assert (tmp_path / "klnp-demo.html").read_text().count("<img") == 5 * 16
    assert list(packages.glob("klnp_spark/core/__pycache__/*.nbi"))
