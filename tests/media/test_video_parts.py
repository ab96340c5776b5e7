import io
import tracemalloc
import zlib
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest
from footage import damage, dissolve, fade, shot, starts, subshots, write_video
from hypothesis import given, settings
from hypothesis import strategies as st

from klnp_spark.media import subshots as splitting
from klnp_spark.media.boundaries import ShotList
from klnp_spark.media.shots import WHOLE, Part, PartScan, Sharing, stitch
from klnp_spark.media.video import probe, scan_part, scan_video, split

SMALL = (64, 48)
keep = zlib.crc32


def programme():
    """64 seconds at 25 frames a second, in ten shots."""
    frames = shot(0, 100, size=SMALL)
    for seed, count in enumerate([90, 400, 60, 250, 30, 200, 330, 80, 129], 1):
        new = shot(seed, count, seed % 2 / 3, SMALL)
        frames = [frames + new, dissolve(frames, new, 25), fade(frames, new, 9, 2)][seed % 3]
    return frames


@pytest.fixture(scope="module")
def tape(tmp_path_factory):
    path = write_video(
        tmp_path_factory.mktemp("tape") / "a.mp4", programme(), Fraction(24000, 1001)
    )
    return path, scan_video(path, keep)


def in_parts(source, part_s, listed=None):
    parts = split(probe(source), Sharing(part_s))
    assert len(parts) > 1
    return [scan_part(source, keep, part, listed) for part in parts]


@settings(max_examples=4)
@given(st.lists(st.floats(0.01, 75), min_size=1, max_size=3, unique=True))
def test_parts_cut_anywhere_give_the_whole(tape, edges):
    path, whole = tape
    edges = [0, *sorted(edges), np.inf]
    parts = [Part(*span) for span in pairwise(edges)]
    assert len(whole.shots) == 10
    assert stitch([scan_part(path, keep, part) for part in parts]) == whole


# In the second half the rate falls, so a part must look further back for enough frames.
UNEVEN = [Fraction(t + 3 * max(0, t - 800), 25) for t in range(len(programme()))]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.ts", {"options": {"x264-params": "open-gop=1"}}),
        ("a.mpg", {"codec": "mpeg2video", "options": {"bf": "2"}}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.mkv", {"times": UNEVEN, "options": {"g": "400"}}),
    ],
)
def test_parts_of_other_containers(tmp_path, name, settings):
    path = write_video(tmp_path / name, programme(), **settings)
    whole = scan_video(path, keep)
    assert (whole.status, len(whole.shots)) == ("done", 10)
    assert stitch(in_parts(path, probe(path).duration_s / 3)) == whole


def test_parts_follow_a_list_of_times(tape):
    listed = ShotList([(1, 5), (5, 50), (55, 58)], "seconds")
    whole = scan_video(tape[0], keep, listed)
    assert starts(whole) == [24, 120, 1319]
    assert stitch(in_parts(tape[0], 30, listed)) == whole


def test_damage_is_reported_once(tape, tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(tape[0].read_bytes())
    whole = scan_video(damage(damage(path, 700), 1300), keep)
    assert whole.status == "partial" and whole.shots[-1].end_frame == tape[1].shots[-1].end_frame
    assert stitch(in_parts(path, 20)) == whole


def test_parts_that_do_not_meet_are_never_joined(tmp_path):
    twice = io.BytesIO(write_video(tmp_path / "a.ts", programme()).read_bytes() * 2)
    whole = scan_video(twice, keep)
    assert len(whole.shots) == 20
    assert stitch(in_parts(twice, 30)) in (None, whole)


def test_a_lost_part_costs_only_its_own_shots(tape):
    first, _, last = in_parts(tape[0], 22)
    result = stitch([first, PartScan(lost="the decoder crashed"), last])
    assert result.status == "partial" and "crashed" in result.reason
    whole = subshots(tape[1])
    assert subshots(result) == whole[: len(first.entries)] + whole[-len(last.entries) :]


def test_a_file_with_no_timestamps_is_one_part(tmp_path):
    assert split(probe(write_video(tmp_path / "a.h264", shot(1, 100))), Sharing(1)) == [WHOLE]


@pytest.mark.parametrize(
    ("minutes", "cores", "count"),
    [(10, 1, 1), (30, 1, 3), (1.5, 8, 1), (10, 2, 2), (10, 64, 10), (70, 2, 8)],
)
def test_parts_fill_the_cores_evenly_and_are_never_very_short(minutes, cores, count):
    assert Sharing(600, cores).count(60 * minutes) == count


def test_candidates_made_small_early_are_the_same(tape, monkeypatch):
    monkeypatch.setattr(splitting, "_HELD_PIXELS", 3 * 64 * 48)
    assert scan_video(tape[0], keep) == tape[1]


def test_a_long_tape_takes_no_more_memory_and_keeps_time(tape, tmp_path):
    """Copies of one film-rate programme, end to end, with no new encoding."""
    path, count = tmp_path / "long.mp4", tape[1].shots[-1].end_frame
    with av.open(str(path), "w") as out:
        for copy in range(5):
            with av.open(str(tape[0])) as file:
                if copy == 0:
                    stream = out.add_stream_from_template(file.streams.video[0])
                for packet in list(file.demux())[:-1]:
                    packet.pts += copy * count * 1001
                    packet.dts += copy * count * 1001
                    packet.stream = stream
                    out.mux(packet)
    peaks = []
    for source in tape[0], path:
        tracemalloc.start()
        result = scan_video(source, keep)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.15 * peaks[0]
    assert starts(result) == [
        start + copy * count for copy in range(5) for start in starts(tape[1])
    ]
    assert all(found.start_s == float(found.start_frame / found.rate) for found in result.shots)
