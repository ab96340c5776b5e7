import numpy as np
import pytest
from footage import dissolve, fade, plain, scene, shot, starts, subshots, write_video
from hypothesis import given, settings
from hypothesis import strategies as st

from klnp_spark.errors import InputError
from klnp_spark.media.boundaries import ShotList
from klnp_spark.media.video import scan_video


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("edits") / "edit.mp4"
    return lambda frames, listed=None: scan_video(write_video(path, frames), np.copy, listed)


def relit(frames, gains, lift=0):
    pairs = zip(frames, gains, strict=True)
    return [
        (f * float(gain) + lift * (gain > 1)).clip(0, 255).astype(np.uint8) for f, gain in pairs
    ]


def barred(frames):
    return [np.pad(frame[16:-16], [(16, 16), (0, 0), (0, 0)]) for frame in frames]


ONE_SHOT = {
    "a white frame": shot(1, 30) + plain(255, 1) + shot(1, 30),
    "a black frame": shot(1, 30) + plain(0, 1) + shot(1, 30),
    "a flash that dies away in a pan": relit(shot(1, 60, 2), [1] * 30 + [9, 3, 1.5] + [1] * 27, 60),
    "a strobe": relit(shot(1, 60), [1, 1, 1, 4] * 14 + [1] * 4, 80),
    "a fast pan": shot(1, 100, 9),
    "a slow pan": shot(1, 200, 0.7),
    "a pan on repeated frames": [frame for frame in shot(1, 30, 12) for _ in range(3)],
    "a camera that jerks": shot(1, 2, 12)[:1] * 30 + shot(1, 2, 12)[1:] * 30,
    "a light that dims": relit(shot(1, 70), np.interp(range(70), [20, 45], [1, 0.4])),
    "opening and closing fades": dissolve(
        dissolve(plain(0, 20), shot(1, 70), 15), plain(0, 20), 15
    ),
    "black": plain(0, 40),
    "one frame": shot(1, 1),
}


@pytest.mark.parametrize("case", ONE_SHOT)
def test_no_boundary(scan, case):
    (only,) = scan(ONE_SHOT[case]).shots
    assert (only.start_frame, only.end_frame) == (0, len(ONE_SHOT[case]))


def wipe(old, new, count):
    edges = np.linspace(0, old[0].shape[1], count + 2).astype(int)[1:-1]
    return old + [np.hstack([new[0][:, :x], old[-1][:, x:]]) for x in edges] + new


ONE_BOUNDARY = {
    "a dissolve of 3": (dissolve(shot(1, 43), shot(2, 43), 3), 40, 43),
    "a dissolve of 20": (dissolve(shot(1, 60), shot(2, 60), 20), 43, 57),
    "a dissolve of 90": (dissolve(shot(1, 130), shot(2, 130), 90), 55, 115),
    "a dissolve between pans": (dissolve(shot(1, 60, 1), shot(2, 60, 2), 20), 43, 57),
    "a dissolve inside bars": (barred(dissolve(shot(1, 60), shot(2, 60), 20)), 43, 57),
    "a fade through black": (fade(shot(1, 55), shot(2, 55), 15), 52, 62),
    "a fade that rests": (fade(shot(1, 55), shot(2, 55), 15, hold=40), 55, 95),
    "a fade through white": (fade(shot(1, 55), shot(2, 55), 15, hold=0, level=255), 50, 60),
    "a fade to the same scene": (fade(shot(1, 55), shot(1, 55), 15), 45, 70),
    "a wipe": (wipe(shot(1, 40), shot(2, 40), 24), 40, 64),
    "a cut with a white frame": (shot(1, 40) + plain(255, 1) + shot(2, 40), 40, 41),
    "a cut just before a flash": (shot(1, 40) + shot(2, 3) + plain(255, 1) + shot(2, 30), 40, 40),
    "a cut in the dark": (relit(shot(1, 40) + shot(2, 40), [0.2] * 80), 40, 40),
    "a cut between plain colours": (plain((200, 0, 0), 30) + plain((0, 0, 200), 30), 30, 30),
    "a cut from black to white": (plain(0, 40) + plain(255, 40), 40, 40),
}


@pytest.mark.parametrize("case", ONE_BOUNDARY)
def test_one_boundary(scan, case):
    frames, earliest, latest = ONE_BOUNDARY[case]
    _, boundary = starts(scan(frames))
    assert earliest <= boundary <= latest


def test_a_starved_encoder_that_catches_up_makes_no_cut(tmp_path):
    frames = [frame for seed in range(8) for frame in shot(seed, 31, size=(64, 48))]
    options = {"b": "0", "g": "12"}
    path = write_video(tmp_path / "a.mkv", frames, codec="mpeg2video", options=options)
    assert starts(scan_video(path, len)) == list(range(0, len(frames), 31))


def test_a_long_spell_of_black_is_a_shot(scan):
    assert starts(scan(shot(1, 30) + plain(0, 80) + shot(2, 30))) == [0, 30, 110]


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(4, 150), st.sampled_from([0, 1, 5])), min_size=1, max_size=5))
def test_cuts_are_exact_and_subshots_tile_the_shots(scan, edit):
    frames = [frame for seed, (count, pan) in enumerate(edit) for frame in shot(seed, count, pan)]
    result = scan(frames)
    assert starts(result) == np.cumsum([0] + [count for count, _ in edit[:-1]]).tolist()
    pieces = subshots(result)
    assert [p.start_frame for p in pieces] + [len(frames)] == [0] + [p.end_frame for p in pieces]
    for piece in pieces:
        assert piece.start_frame <= piece.key_frame < piece.end_frame
        assert piece.start_s == piece.start_frame / 25
        assert np.abs(piece.kept - frames[piece.key_frame].astype(int)).mean() < 4


def test_long_shots_are_split_and_keyframes_are_central(scan):
    result = scan(shot(1, 70) + shot(2, 360))
    assert [[p.start_s for p in found.subshots] for found in result.shots] == [[0], [2.8, 8, 12]]
    for piece in subshots(result):
        assert piece.key_frame / 25 == pytest.approx((piece.start_s + piece.end_s) / 2, abs=0.3)


@pytest.mark.parametrize("unit", ["frames", "seconds"])
def test_a_list_replaces_detection(scan, unit):
    spans = np.array([(50, 350), (0, 10), (10, 11), (20, 40)])
    listed = ShotList(spans if unit == "frames" else spans / 25 + 0.004, unit)
    result = scan(shot(1, 30) + shot(2, 330), listed)
    assert result.status == "done"
    found = [(s.row, s.start_frame, s.end_frame, len(s.subshots)) for s in result.shots]
    assert found == [(1, 0, 10, 1), (2, 10, 11, 1), (3, 20, 40, 1), (0, 50, 350, 4)]
    assert np.abs(result.shots[1].subshots[0].kept - scene(1).astype(int)).mean() < 4


def test_listed_shots_past_the_end_are_reported(scan):
    result = scan(shot(1, 30), ShotList([(0, 1), (5, 6)], "seconds"))
    assert result[:2] == ("partial", "1 of the 2 listed shots hold no frame of it")


@pytest.mark.parametrize("spans", [[(5, 5)], [(-1, 3)], [(0, np.nan)], [(0, 10), (9, 20)]])
def test_impossible_lists_are_refused(spans):
    with pytest.raises(InputError, match="listed shot"):
        ShotList(spans, "frames")
