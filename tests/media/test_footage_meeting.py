"""Finding files, knowing them again, and getting past a bad one."""

import os
import shutil
from itertools import chain, repeat
from pathlib import Path

import pyarrow as pa
import pytest
from footage import scene
from PIL import Image

from klnp_spark.errors import InputError
from klnp_spark.footage.files import Names, digest_at, is_footage, list_files, meet
from klnp_spark.media.guard import Guard
from klnp_spark.media.shots import WHOLE
from klnp_spark.spark.footage import decoding
from klnp_spark.spark.footage.planning import Unit
from klnp_spark.store.catalogue import File
from klnp_spark.store.files import LocalLocation


def locate(path):
    return LocalLocation(Path(path))


def files_in(folder):
    return list_files(locate(folder), locate(folder / "archive"))


@pytest.fixture
def card(tmp_path):
    (tmp_path / "card").mkdir()
    for name in "a", "b":
        (tmp_path / "card" / f"{name}.mp4").write_bytes(name.encode() * 300_000)
    return tmp_path / "card"


@pytest.fixture
def held(card):
    return {
        f.source: f._replace(status="done", scan="s", digest=digest_at(locate(f.path)))
        for f in files_in(card)
    }


def test_links_that_loop_hidden_files_and_the_archive_are_left_out(card):
    (card / "archive").mkdir()
    for name in "archive/part.jpg", "._a.mp4":
        (card / name).write_bytes(b"x")
    (card / "again").symlink_to(card)
    assert [file.source for file in files_in(card)] == ["a.mp4", "b.mp4"]


@pytest.mark.parametrize(
    ("name", "data", "footage"),
    [
        ("a.MOV", b"", True),
        ("tape", b"\0\0\1\xba", True),
        ("t", b"id,x\n", False),
        ("t", b"PAR1\0", False),
    ],
)
def test_footage_is_told_from_tables(tmp_path, name, data, footage):
    (tmp_path / name).write_bytes(data)
    assert is_footage(locate(tmp_path), locate(tmp_path / "archive")) == footage


def test_a_renamed_file_or_the_folder_above_brings_nothing_new(card, held):
    (card / "a.mp4").rename(card / "c.mp4")
    files, known, new = meet(held, files_in(card.parent), locate, False)
    assert (sorted(known), new, files["a.mp4"].path) == (
        ["a.mp4", "b.mp4"],
        [],
        str(card / "c.mp4"),
    )


def test_a_copy_beside_its_original_is_a_file_of_its_own(card, held):
    shutil.copy(card / "a.mp4", card / "c.mp4")
    assert [file.source for file in meet(held, files_in(card), locate, False).new] == ["c.mp4"]


def test_other_footage_under_a_known_name_replaces_it_only_when_asked(card, held):
    (card / "a.mp4").write_bytes(b"a" * 299_999 + b"z")
    files, _, new = meet(held, files_in(card), locate, False)
    assert (new, files["a.mp4"]) == ([], held["a.mp4"])
    assert "--replace" in files[str(card / "a.mp4")].reason
    files, _, new = meet(files, files_in(card), locate, True)
    assert ([file.source for file in new], list(files)) == (["a.mp4"], ["a.mp4", "b.mp4"])


def test_a_file_that_hangs_the_decoder_costs_no_other(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "a.mp4")  # with no writer, opening it never returns
    Image.fromarray(scene(1)).save(tmp_path / "b.png")
    share = [Unit(at, file, WHOLE) for at, file in enumerate(files_in(tmp_path))]
    with Guard(timeout_s=0.5) as hasty, Guard() as patient:
        monkeypatch.setattr(decoding, "_guard", chain([patient, hasty], repeat(patient)).__next__)
        hung, read, keyframes, *_ = decoding.decode_paths([[pa.array([0])]], [share])
    assert "no progress for 0.5 s" in hung.value.result.lost
    assert read.value.digest == digest_at(locate(tmp_path / "b.png"))
    assert len(keyframes.rows["jpeg"]) == 1


def test_a_file_is_found_by_any_name_that_fits_no_other():
    sources = "a/cafe\u0301.mp4", "a/x.mp4", "b/x.mp4"
    names = Names({source: File(source, f"/disk/{source}", 1, 0) for source in sources})
    assert names.find("caf\u00e9.mp4", "l.csv").source == sources[0]
    assert names.find("/old/disk/b/x.mp4", "l.csv").source == "b/x.mp4"
    assert names.find("c/x.mp4", "l.csv") is None
    with pytest.raises(InputError, match=r"could be 'a/x.mp4' or 'b/x.mp4'"):
        names.find("x.mp4", "l.csv")


def test_an_ending_of_one_source_beats_a_shorter_source():
    names = Names(
        {source: File(source, f"/disk/{source}", 1, 0) for source in ("x.mp4", "a/b/x.mp4")}
    )
    found = [names.find(name, "l.csv").source for name in ("b/x.mp4", "./x.mp4", "/old/x.mp4")]
    assert found == ["a/b/x.mp4", "x.mp4", "x.mp4"]
    assert names.find("D:\\old\\x.mp4", "l.csv").source == "x.mp4"
    assert names.find("c/x.mp4", "l.csv") is names.find("/disk/c/x.mp4", "l.csv") is None
