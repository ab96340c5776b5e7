"""Labels by time, and users' lists of shots, with no Spark."""

import json
from itertools import pairwise
from types import SimpleNamespace

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from klnp_spark.errors import InputError
from klnp_spark.footage.coverage import Coverage
from klnp_spark.footage.label_spans import carry_over, resolve
from klnp_spark.footage.tables import by_shot
from klnp_spark.formats.labels import load_labels
from klnp_spark.formats.shot_lists import read_shot_lists
from klnp_spark.media.times import Span, span_id, timecode
from klnp_spark.store.catalogue import SUBSHOTS, File, files_table
from klnp_spark.store.files import LocalLocation


def subshots(edges, source="tv/a.mp4"):
    rows = [
        {"id": span_id(source, a, b), "source": source, "start_s": a, "end_s": b, "rate": 25.0}
        for a, b in pairwise(edges)
    ]
    return pa.Table.from_pylist(rows, SUBSHOTS)


def by_start(labels):
    return {
        (int(Span.of(r["id"]).start) / 1000, r["concept"]): r["label"]
        for r in labels.to_long().to_pylist()
    }


@pytest.fixture
def read(tmp_path):
    file = File("tv/a.mp4", "/disk/tv/a.mp4", 1, 0, "done", scan="s")
    catalogue = SimpleNamespace(subshots=subshots([0, 2, 6, 64, 70]), files=files_table([file]))

    def read(text):
        (tmp_path / "l.csv").write_text(text)
        labels = load_labels(LocalLocation(tmp_path / "l.csv"), footage=True)
        return by_start(resolve(labels, catalogue, "l.csv")[0])

    return read


@pytest.mark.parametrize(
    ("row", "starts"),
    [
        ("tv/a.mp4,2,", [2]),
        ("tv/a.mp4,1.999,", [0]),
        ("tv/a.mp4,70,", [64]),
        ("a.mp4,1:05,", [64]),
        ("/disk/tv/a.mp4,00:01:05.500,", [64]),
        ("D:\\tv\\a.mp4,00:00:01:24,", [0]),
        ("./tv/a.mp4,00:00:02:00,00:00:06:00", [2]),
        ('tv/a.mp4,"0,5","5,5"', [0, 2]),
        ("tv/a.mp4,1.5,7", [2]),
        ("tv/a.mp4,10,11", [6]),
        ("tv/a.mp4,60,999", [64]),
        ("tv/a.mp4,,", [0, 2, 6, 64]),
    ],
)
def test_the_subshots_that_a_label_covers(read, row, starts):
    assert read(f"My labels\nFile,Start,End,Concept,Label\n{row},c,yes\n") == {
        (s, "c"): 1 for s in starts
    }


def test_a_yes_is_an_exception_to_a_no_and_wins_in_one_subshot(read):
    head = "source,start_s,end_s,concept,label\n"
    assert list(read(head + "a.mp4,,,c,0\na.mp4,2,6,c,1\n").values()) == [0, 1, 0, 0]
    assert read(head + "a.mp4,6,10,c,1\na.mp4,10,64,c,0\n") == {(6, "c"): 1}
    tags = read("source,start_s,end_s,concept\na.mp4,0,6,sky\na.mp4,2,6,boat\n")
    assert tags == {(0, "boat"): 0, (0, "sky"): 1, (2, "boat"): 1, (2, "sky"): 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "start,end,concept,label\na.mp4,0,60,c,1\na.mp4,2,6,c,0",
            "opposite labels for 'c'.* at 2 s",
        ),
        ("time,concept\na.mp4,01:30:00,c", "starts at 01:30:00.000, but its shots end at 00:01:10"),
        ("time,concept\na.mp4,noon,c", "row 1 .* the time 'noon'"),
        ("time,concept\na.mp4,-1,c", "the time '-1'"),
        ("start,end,concept\na.mp4,5,3,c", "ends before it starts"),
        ("start,duration,concept\na.mp4,5,3,c", "'duration' looks like a time"),
        ("frame,concept,label\na.mp4,1,c,1", "'frame' looks like a time"),
    ],
)
def test_doubtful_times_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(f"source,{text}\n")


def test_labels_by_id_are_carried_to_other_subshots_in_order():
    def said(*rows):
        ids, labels = [span_id("tv/a.mp4", a, b) for a, b, _ in rows], [row[2] for row in rows]
        return pa.table({"id": ids, "concept": ["c"] * len(ids), "label": labels}), False

    new = subshots([0, 6, 8, 10, 16, 20])
    history = [
        said((0, 1, 0), (6, 10, 1), (10, 11, 1), (16, 20, 1)),
        said((8, 10, 0), (16, 20, None)),
    ]
    carried = carry_over(iter(history), new, new["id"].combine_chunks())
    assert by_start(carried) == {(6, "c"): 1, (8, "c"): 0, (10, "c"): 1}


@given(st.lists(st.integers(0, 60), min_size=2, unique=True).map(sorted), st.data())
def test_a_span_covers_the_middles_in_it_or_else_one_subshot_that_it_touches(edges, data):
    start = data.draw(st.integers(edges[0], edges[-1]))
    end = data.draw(st.integers(start, 70))
    found = Coverage(subshots(edges)).pairs(pa.array([span_id("tv/a.mp4", start, end)]))
    rows = found["subshot"].to_pylist()
    if held := [at for at, (a, b) in enumerate(pairwise(edges)) if start <= (a + b) / 2 < end]:
        assert rows == held
    else:
        assert len(rows) == 1
        assert edges[rows[0]] <= end and start <= edges[rows[0] + 1]


@given(st.integers(0, 10**7), st.sampled_from([24000 / 1001, 25, 30000 / 1001, 60, 120]))
def test_timecodes_round_trip(frame, rate):
    code = timecode(frame, rate)
    assert int(Span.of(f"a#{code}-{code}").milliseconds(rate)[0] * rate / 1000) == frame


def test_drop_frame_timecode_keeps_to_the_clock():
    assert Span("a", "01:00:00;00", "0").milliseconds(30000 / 1001)[0] == pytest.approx(
        3.6e6, abs=34
    )


@pytest.mark.parametrize(
    ("text", "name", "shots"),
    [
        (
            "source;Start;End\nb.mp4;2,5;0:04\nb.mp4;0;2,5\nc.jpg;0;0",
            "b.mp4",
            [[[0, 2.5], [2.5, 4]], "seconds"],
        ),
        ("start_frame,end_frame\n0,10", "a", [[[0, 10]], "frames"]),
        (
            "Timecode List:,1,2\r\nScene Number,Start Frame,End Frame\r\n1,1,9\r\n2,10,20",
            "a",
            [[[0, 9], [9, 20]], "frames"],
        ),
    ],
)
def test_lists_of_shots(tmp_path, text, name, shots):
    (tmp_path / "a-Scenes.csv").write_text(text)
    (listed,) = read_shot_lists(LocalLocation(tmp_path))
    assert (listed.name, json.loads(listed.shots)) == (name, shots)


def test_overlapping_shots_are_refused(tmp_path):
    (tmp_path / "s.csv").write_text("source,start_s,end_s\na,0,5\na,4,6")
    with pytest.raises(InputError, match=r"s.csv, for 'a': .* overlaps"):
        read_shot_lists(LocalLocation(tmp_path / "s.csv"))


@pytest.mark.parametrize("block", [1, 2, 5])
def test_a_shot_has_its_best_subshots_score_wherever_blocks_end(block):
    ids, scores = (
        list("abcde"),
        {"sky": [0.1, 0.9, 0.5, 0.2, 0.3], "car": [0.4, 0.1, 0.2, 0.6, 0.8]},
    )
    catalogue = SimpleNamespace(subshots=pa.table({"id": ids, "shot": list("SSSdT")}))
    batches = (
        pa.record_batch({"id": ids, "concept": [concept] * 5, "score": values})[
            start : start + block
        ]
        for start in range(0, 5, block)
        for concept, values in scores.items()
    )
    rows = [tuple(row.values()) for b in by_shot(catalogue, batches) for row in b.to_pylist()]
    assert sorted(rows) == [
        ("S", "car", 0.4),
        ("S", "sky", 0.9),
        ("T", "car", 0.8),
        ("T", "sky", 0.3),
        ("d", "car", 0.6),
        ("d", "sky", 0.2),
    ]
