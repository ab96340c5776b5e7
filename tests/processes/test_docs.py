import json
import re
import shlex
import shutil

import pandas as pd
import pytest
from footage import scene, shot, write_video
from PIL import Image
from samples import ROOT, blobs, hide, write_features, write_labels

from klnp_spark.cli import main
from klnp_spark.media import deep
from klnp_spark.settings import Settings


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def run_commands(page, unless=()):
    for command in re.findall(r"^klnp (.*)", "".join(examples(page, "sh")), re.MULTILINE):
        if not set(words := shlex.split(command, comments=True)) & set(unless):
            with pytest.raises(SystemExit) as stop:
                main(words)
            assert not stop.value.code, command


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)


def test_the_guides_examples_run(spark, tmp_path, capsys):
    points, cluster = blobs(300)
    write_features("features.parquet", v=points)
    for name, shown in ("labels", 70), ("more-labels", 90), ("truth", 300):
        table = pd.read_parquet(write_labels(name, hide(cluster, shown)))
        table.to_csv(f"{name}.csv", index=False)
    (tmp_path / "footage").mkdir()
    write_video("footage/news.mp4", shot(1, 25) + shot(2, 25) + shot(3, 25) + shot(1, 25))
    (tmp_path / "seen.csv").write_text(*examples("docs/guide.md", "csv"))
    run_commands("docs/guide.md")
    assert re.search('alt="(.*?)"', (tmp_path / "sheet.html").read_text())[1].endswith(
        "3000-00004000"
    )
    assert len(pd.read_csv("ranking.csv")) == 3 * 230
    assert float(re.search(r"MAP (\S+)", capsys.readouterr().out)[1]) > 0.8
    made = {}
    exec(*examples("docs/guide.md", "python"), made)
    assert len(made["top"]) == 30


def test_the_examples_on_footage_run(spark, tmp_path):
    (tmp_path / "footage/2019").mkdir(parents=True)
    write_video("footage/news.mp4", shot(1, 28) + shot(2, 112) + shot(3, 65) + shot(1, 14), 2)
    Image.fromarray(scene(1)).save("footage/2019/boat.jpg")
    (tmp_path / "labels.csv").write_text(*examples("docs/footage.md", "csv"))
    run_commands("README.md", unless=["serve"])
    assert pd.read_csv("ranking.csv").query("end_s > 14")["start_s"].iloc[0] == 102.5
    run_commands("docs/labelling.md")
    assert set(pd.read_csv("batch.csv")["id"]) < set(pd.read_csv("ranking.csv")["id"])
    run_commands("docs/formats.md")
    assert "news" in json.loads((tmp_path / "labels.json").read_text())["labels"]
    run_commands("docs/footage.md", unless=() if deep.available() else ["--concepts"])
    assert "news.mp4" in (tmp_path / "sheet.html").read_text()
    shutil.copy("footage/2019/boat.jpg", ".")
    exec(*examples("docs/views.md", "python"), made := {})
    assert made["vectors"]["colour_moments"].shape == (225,)


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in slugs, (page.name, file, anchor)


def test_the_reference_lists_every_setting():
    page = (ROOT / "docs" / "reference.md").read_text("utf-8")
    listed = re.findall(r"^\| `(.*?)`", page.split("## ")[1], re.MULTILINE)
    assert listed == list(Settings().flat())
