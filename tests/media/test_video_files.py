import io
import os
import socket
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from footage import damage, plain, scene, shot, starts, subshots, write_audio, write_video

from klnp_spark.media.decoding import Unreadable
from klnp_spark.media.video import probe, scan_video
from klnp_spark.media.views import describe

THREE = shot(1, 40, 1) + shot(2, 40, 1) + shot(3, 40, 1)


def scan(source):
    return scan_video(source, np.copy)


def assert_three(result):
    assert result[:2] == ("done", "")
    spans = [found[:4] for found in result.shots]
    assert spans == [(0, 40, 0, 1.6), (40, 80, 1.6, 3.2), (80, 120, 3.2, 4.8)]
    for piece in subshots(result):
        assert np.abs(piece.kept - THREE[piece.key_frame].astype(int)).mean() < 5


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "format"),
    [
        ("a.mkv", "libx264", "yuv422p10le", None),
        ("a.ts", "libx264", "yuv420p", None),
        ("a.avi", "libx264", "yuv420p", None),
        ("a.mpg", "mpeg2video", "yuv420p", None),
        ("a.flv", "flv", "yuv420p", None),
        ("a.wmv", "wmv2", "yuv420p", None),
        ("a.mkv", "ffv1", "yuv410p", None),
        ("packed.avi", "rawvideo", "yuyv422", None),
        ("rgb.mov", "qtrle", "rgb24", None),
        ("no timestamps.h264", "libx264", "yuv420p", None),
        ("no timestamps.m2v", "mpeg2video", "yuv420p", None),
        ("wrong extension.txt", "libx264", "yuv420p", "mp4"),
        ("wrong extension %d.jpg", "mpeg4", "yuv420p", "matroska"),
    ],
)
def test_formats(tmp_path, name, codec, pixels, format):
    assert_three(
        scan(write_video(tmp_path / name, THREE, codec=codec, pixels=pixels, format=format))
    )


@pytest.mark.parametrize("name", ["-dash.mp4", "concat:a|b.mp4", os.fsdecode(b"caf\xe9.mp4")])
def test_odd_names(tmp_path, monkeypatch, name):
    write_video(tmp_path / "a.mp4", THREE).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert_three(scan(name))


def test_latin_1_tags_from_a_stream(tmp_path):
    def tag(file, stream):
        file.metadata["title"] = stream.metadata["title"] = "cafXXX"

    data = write_video(tmp_path / "a.avi", THREE, codec="mpeg4", prepare=tag).read_bytes()
    assert b"cafXXX" in data
    stream = io.BytesIO(data.replace(b"cafXXX", b"caf\xe9\xe9\xe9"))
    assert probe(stream) == (4.8, 0)
    assert_three(scan(stream))
    assert not stream.closed


def test_no_duration(tmp_path):
    path = write_video(tmp_path / "a.mkv", THREE, container_options={"live": "1"})
    assert probe(path).duration_s is None
    assert_three(scan(path))


def test_a_file_over_2_gib(tmp_path):
    """The index comes after a hole, which takes no room on the disk."""
    data = write_video(tmp_path / "small.mp4", THREE).read_bytes()
    at, hole = data.rindex(b"moov") - 4, 5 * 2**30
    with (tmp_path / "large.mp4").open("wb") as file:
        file.write(data[:at] + struct.pack(">I4sQ", 1, b"free", hole))
        file.seek(at + hole)
        file.write(data[at:])
    assert_three(scan(tmp_path / "large.mp4"))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_change_of_frame_rate(tmp_path, name):
    times = [Fraction(t, 30) for t in range(30)] + [1 + Fraction(t, 10) for t in range(20)]
    result = scan(write_video(tmp_path / name, shot(1, 40) + shot(2, 10), 30, times=times))
    assert [(found.start_frame, found.start_s) for found in result.shots] == [(0, 0), (40, 2)]


def test_film_rate_and_a_late_start_are_exact(tmp_path):
    rate = Fraction(24000, 1001)

    def late(file, stream):
        stream.time_base = Fraction(1, 24000)

    offset = {"output_ts_offset": "40040"}
    path = write_video(tmp_path / "a.mp4", THREE, rate, container_options=offset, prepare=late)
    assert probe(path).origin == 40040 * 24000
    spans = [found[:5] for found in scan(path).shots]
    assert spans == [
        (t, t + 40, float(t / rate), float((t + 40) / rate), rate) for t in (0, 40, 80)
    ]


def test_joined_streams_of_two_sizes_keep_time(tmp_path):
    one = write_video(tmp_path / "1.ts", shot(1, 50)).read_bytes()
    two = write_video(tmp_path / "2.ts", shot(2, 50, size=(256, 144))).read_bytes()
    assert [found[:4] for found in scan(io.BytesIO(one + two)).shots] == [
        (0, 50, 0, 2),
        (50, 100, 2, 4),
    ]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "mpeg2video"), ("a.avi", "mpeg4")]
)
def test_a_damaged_packet(tmp_path, name, codec):
    result = scan(damage(write_video(tmp_path / name, THREE, codec=codec), 55))
    assert result.status == "partial" and "damaged frames, first at 2." in result.reason
    assert starts(result) == [0, 40, 80] and result.shots[-1].end_frame == 120


def test_bytes_that_the_demuxer_skips_are_damage(tmp_path):
    options = {"cluster_time_limit": "200"}
    path = write_video(
        tmp_path / "a.mkv", THREE, codec="mjpeg", pixels="yuvj420p", container_options=options
    )
    data = bytearray(path.read_bytes())
    with av.open(str(path)) as file:
        at = list(file.demux())[55].pos - 8
    data[at : at + 16] = bytes(16)
    result = scan(io.BytesIO(data))
    assert result.status == "partial" and starts(result) == [0, 40, 80]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_file_cut_short(tmp_path, name):
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    data = write_video(tmp_path / name, THREE, container_options=options).read_bytes()
    result = scan(io.BytesIO(data[: len(data) * 6 // 10]))
    assert result.status == "partial" and "cut short" in result.reason
    assert starts(result)[:2] == [0, 40]


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.ts", "libx264", "yuv420p"),
        ("a.m2ts", "mpeg2video", "yuv420p"),
        ("a.gif", "gif", "rgb8"),
        ("a.mjpeg", "mjpeg", "yuvj420p"),
    ],
)
def test_a_file_with_no_stated_length_cut_short(tmp_path, name, codec, pixels):
    data = write_video(tmp_path / name, THREE[30:50], codec=codec, pixels=pixels).read_bytes()
    assert scan(io.BytesIO(data))[:2] == ("done", "")
    for tenths in range(5, 10):
        assert scan(io.BytesIO(data[: len(data) * tenths // 10 | 1])).status == "partial"


def test_a_stream_that_fails_half_way(tmp_path):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() > 3_000_000:
                raise OSError("the disk has gone")
            return super().read(size)

    path = write_video(tmp_path / "a.y4m", THREE, codec="rawvideo", pixels="yuv444p")
    result = scan(Failing(path.read_bytes()))
    assert result.status == "partial" and "the disk has gone" in result.reason
    assert starts(result)[:2] == [0, 40]


def test_what_is_not_a_video(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("Tape 12, side B\n" * 500)
    (tmp_path / "tiny.mp4").write_bytes(b"\0\0\0")
    for path, reason in [
        (tmp_path / "empty.mp4", "empty"),
        (write_audio(tmp_path / "a.mp3"), "only audio$"),
        (write_audio(tmp_path / "b.mp3", scene(1)), "cover art"),
        (tmp_path / "notes.txt", "no known video format"),
        (tmp_path / "tiny.mp4", "no known video format"),
        (tmp_path / "missing.mp4", "No such file"),
    ]:
        with pytest.raises(Unreadable, match=reason) as caught:
            probe(path)
        assert scan(path) == ("failed", str(caught.value), [])


def test_a_file_cannot_name_other_files_or_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts", THREE)
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:4.8,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        for name, text in [
            ("script.mp4", "ffconcat version 1.0\nfile other.ts\n"),
            ("local.m3u8", playlist.format("other.ts")),
            ("remote.m3u8", playlist.format(url)),
        ]:
            (tmp_path / name).write_text(text)
            assert scan(name).status == "failed"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    for name in "script.mp4", "local.m3u8":  # FFmpeg, left to itself, does follow them
        with av.open(name) as file:
            assert next(file.decode(video=0)).width == 128


PICTURE = scene(4, (640, 480))


def keyframe(path, picture, **settings):
    (piece,) = subshots(scan(write_video(path, [picture] * 2, **settings)))
    return piece.kept


def turned(degrees, mirrored=False):
    return {"prepare": lambda file, stream: stream.set_display_rotation(degrees, mirrored)}


def tagged(**tags):
    def prepare(file, stream):
        for name, value in tags.items():
            setattr(stream.cctx, name, value)

    return {"prepare": prepare}


def high_range(picture, curve):
    """An ordinary picture, placed in high dynamic range as ITU-R BT.2408 advises."""
    widen = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * (picture / 255) ** 2.4 @ np.transpose(widen) + 1e-6
    if curve == "PQ":
        y = (nits / 10_000) ** (2610 / 16384)
        code = ((3424 + 77216 * y) / (4096 + 76544 * y)) ** (2523 / 32)
    else:
        e = nits / 1000 * (nits @ [[0.2627], [0.678], [0.0593]] / 1000) ** (-1 / 6)
        log = 0.17883 * np.log(np.maximum(12 * e - 0.28467, 1e-6)) + 0.55991
        code = np.where(e <= 1 / 12, np.sqrt(3 * e), log)
    return np.rint(255 * code).astype(np.uint8)


COMBED = np.where(np.arange(480)[:, None, None] % 2, np.roll(PICTURE, 30, axis=1), PICTURE)
TWINS = {
    "turned left": (np.rot90(PICTURE, -1), turned(90)),
    "turned right": (np.rot90(PICTURE), turned(-90)),
    "upside down": (np.rot90(PICTURE, 2), turned(180)),
    "mirrored": (PICTURE[:, ::-1], turned(0, True)),
    "turned and mirrored": (np.rot90(PICTURE[:, ::-1], -1), turned(90, True)),
    "wide pixels": (PICTURE[:, ::2], tagged(sample_aspect_ratio=Fraction(2))),
    "interlaced": (COMBED, {"pixels": "yuv422p", "options": {"x264-params": "tff=1"}}),
    "10-bit": (PICTURE, {"pixels": "yuv420p10le"}),
    "full range": (PICTURE, {"pixels": "yuv420p10le", **tagged(color_range=2)}),
    "a colour tag that means nothing": (PICTURE, tagged(colorspace=3)),
    "PQ": (
        high_range(PICTURE, "PQ"),
        {"pixels": "yuv420p10le", **tagged(color_trc=16, color_primaries=9)},
    ),
    "HLG": (
        high_range(PICTURE, "HLG"),
        {"pixels": "yuv420p10le", **tagged(color_trc=18, color_primaries=9)},
    ),
    "untagged high definition": (PICTURE.repeat(2, 0).repeat(2, 1), {}),
}


@pytest.fixture(scope="module")
def plain_twin(tmp_path_factory):
    return keyframe(tmp_path_factory.mktemp("twin") / "a.mp4", PICTURE)


@pytest.mark.parametrize("case", TWINS)
def test_keyframes_look_like_the_plain_twins(tmp_path, plain_twin, case):
    picture, settings = TWINS[case]
    found = keyframe(tmp_path / "a.mp4", picture, **settings)
    assert found.shape == (256, 341, 3) and found.dtype == np.uint8
    assert np.abs(found - plain_twin.astype(int)).mean() < 3


def test_letterboxed_features_are_the_plain_twins(tmp_path, plain_twin):
    def features(picture):
        return describe(picture, ["colour_moments"])["colour_moments"]

    barred = keyframe(tmp_path / "a.mp4", np.pad(PICTURE, [(80, 80), (0, 0), (0, 0)]))
    other = features(scene(5, (341, 256)))
    near, far = (np.linalg.norm(features(plain_twin) - x) for x in (features(barred), other))
    assert near < far / 4


def test_a_picture_of_one_pixel(tmp_path):
    (piece,) = subshots(
        scan(write_video(tmp_path / "a.mp4", plain(90, 5, (1, 1)), 1, pixels="yuv444p"))
    )
    assert piece[:4] == (0, 5, 0, 5) and piece.kept.shape == (1, 1, 3)
