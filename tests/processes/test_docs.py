import re
import shlex

import pandas as pd
from footage import shot, write_video
from samples import ROOT, blobs, hide, write_features, write_labels

from klnp_spark.cli import main
from klnp_spark.settings import Settings


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_guides_examples_run(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    points, cluster = blobs(300)
    write_features("features.parquet", v=points)
    for name, shown in ("labels", 70), ("more-labels", 90), ("truth", 300):
        table = pd.read_parquet(write_labels(name, hide(cluster, shown)))
        table.to_csv(f"{name}.csv", index=False)
    (tmp_path / "footage").mkdir()
    write_video("footage/news.mp4", shot(1, 25) + shot(2, 25) + shot(3, 25) + shot(1, 25))
    (tmp_path / "seen.csv").write_text(*examples("docs/guide.md", "csv"))
    commands = re.findall(r"^klnp (.*)", "".join(examples("docs/guide.md", "sh")), re.MULTILINE)
    for command in commands:
        try:
            main(shlex.split(command))
        except SystemExit as stop:
            assert not stop.code, command
    assert re.search('alt="(.*?)"', (tmp_path / "sheet.html").read_text())[1].endswith(
        "3000-00004000"
    )
    assert len(pd.read_csv("ranking.csv")) == 3 * 230
    assert float(re.search(r"MAP (\S+)", capsys.readouterr().out)[1]) > 0.8
    made = {}
    exec(*examples("docs/guide.md", "python"), made)
    assert len(made["top"]) == 30


def test_the_reference_lists_every_setting():
    page = (ROOT / "docs" / "reference.md").read_text("utf-8")
    listed = re.findall(r"^\| `(.*?)`", page.split("## ")[1], re.MULTILINE)
    assert listed == list(Settings().flat())
