"""What goes to and comes from other tools: runs, Label Studio and FiftyOne."""

import json
from functools import partial

import pandas as pd
import pyarrow as pa
import pytest

from klnp_spark.errors import InputError
from klnp_spark.formats import fiftyone, label_studio
from klnp_spark.formats.files import in_turn
from klnp_spark.formats.labels import load_labels
from klnp_spark.formats.runs import read_run
from klnp_spark.store.files import LocalLocation


@pytest.mark.parametrize("kind", ["partitions", "t.xlsx", "t.jsonl"])
def test_a_run_in_any_format_of_tables(tmp_path, kind):
    run = pd.DataFrame({"id": ["007", "7"], "concept": ["a/b", "c"], "score": [0.5, -2]})
    write = {
        "partitions": partial(run.to_parquet, partition_cols=["concept"]),
        "t.xlsx": run.to_excel,
        "t.jsonl": partial(run.to_json, orient="records", lines=True),
    }
    write[kind](tmp_path / kind)
    found = read_run(in_turn(LocalLocation(tmp_path)), str(tmp_path))
    assert found.to_pylist() == run.assign(labelled=False).to_dict("records")


def test_label_studio_round_trip(tmp_path):
    shots = {
        "id": list("abcde"),
        "source": ["a b.mp4"] * 5,
        "start_s": [1.0] * 5,
        "end_s": [2.0] * 5,
    }
    tasks = label_studio.tasks(
        pa.table(shots | {"concept": ["sky"] * 5, "score": [0.5] * 5}), "/m/"
    )
    assert tasks[0]["data"]["media"] == "/m/a%20b.mp4#t=1.000,2.000"
    answers = [["yes", "unknown"], ["no"], ["unknown"], ["yes", "no"], []]
    for number, (task, given_) in enumerate(zip(tasks, answers, strict=True)):
        result = task["predictions"][0]["result"][0]
        task["id"] = number
        task["annotations"] = [{"result": [result | {"value": {"choices": [a]}}]} for a in given_]
    (tmp_path / "l").write_text(json.dumps(tasks, indent=1))
    table = load_labels(LocalLocation(tmp_path / "l"))
    assert table.matrix.ravel().tolist() == [1, 0, -1, -1, -1]
    assert "stay unknown: 'd' for 'sky'" in table.notices[0]


def test_fiftyone_keeps_yes_no_and_unknown():
    shot = {"id": "v#1", "source": "a/v.mp4", "start_s": 1.0, "end_s": 2.5}
    ranking = pa.Table.from_pylist([shot | {"concept": "sky", "rank": 1, "score": 0.5}])
    known = [shot | {"concept": "car", "label": 1}, shot | {"concept": "sea", "label": 0}]
    made = fiftyone.dataset(ranking, pa.Table.from_pylist(known))
    assert [
        (entry["label"], entry["confidence"], entry["attributes"]["answer"], entry["timestamps"])
        for entry in made["labels"]["a/v"]
    ] == [
        ("car", 1, "yes", [1, 2.5]),
        ("sea", 0, "no", [1, 2.5]),
        ("sky", 0.5, "unknown", [1, 2.5]),
    ]
    with pytest.raises(InputError, match=r"cannot tell 'a/v\.mov' from 'a/v\.mp4'"):
        fiftyone.dataset(ranking, pa.Table.from_pylist([known[0] | {"source": "a/v.mov"}]))
