"""From a folder of real video and image files to rankings. Most tests copy one built archive."""

import io
import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from footage import plain, scene, shot, write_audio, write_video
from PIL import Image
from samples import hadoop_uri, snapshot
from sklearn.datasets import load_sample_images

from klnp_spark import Archive
from klnp_spark.cli import main
from klnp_spark.errors import InputError
from klnp_spark.media import deep
from klnp_spark.media.pictures import read_picture
from klnp_spark.media.views import describe
from klnp_spark.spark.footage import planning
from klnp_spark.store.catalogue import Catalogue
from klnp_spark.store.files import LocalLocation
from klnp_spark.store.manifest import read_manifest

QUICK = {"views": ["colour_moments"], "method": "klnp"}
CONCEPT = "<b>=1+1"
# news.mp4 has scenes 1, 2, 3 and 1, at 25 frames a second. The second shot is split at 4 and 8 s.
CUTS = [0, 25, 275, 300, 330]
FIRST, LONG, LAST = (
    f"news.mp4#{a:08}-{b:08}" for a, b in [(0, 1000), (1000, 11000), (12000, 13200)]
)


@pytest.fixture(scope="module")
def built(spark, tmp_path_factory):
    top = tmp_path_factory.mktemp("footage")
    (media := top / "media" / "stills").mkdir(parents=True)
    for seed in 2, 3, 4:
        Image.fromarray(scene(seed)).save(media / f"_DSC{seed}.png")
    media = media.parent
    write_video(media / "news.mp4", shot(1, 25) + shot(2, 250) + shot(3, 25) + shot(1, 30))
    whole = write_video(media / "cut.mkv", shot(5, 50, pan=2) + shot(6, 50, pan=2)).read_bytes()
    (media / "cut.mkv").write_bytes(whole[: len(whole) * 3 // 4])
    write_video(media / os.fsdecode(b"caf\xe9"), shot(7, 10), format="matroska")
    write_audio(media / "talk.mp3")
    (media / "empty.mov").touch()
    (media / "notes.txt").write_text("not footage")
    (media / "lost.mp4").symlink_to("nowhere")
    (top / "labels.csv").write_text(
        f"source,start,end,concept,label\nnews.mp4,0.5,,{CONCEPT},1\nnews.mp4,0:01,0:11,{CONCEPT},0\n"
        f"stills/_DSC4.png,,,{CONCEPT},0\nempty.mov,1,2,{CONCEPT},0\n"
    )
    (top / "typo.csv").write_text("source,time,concept,label\nnwes.mp4,1,boat,1\n")
    (top / "late.csv").write_text("source,time,concept,label\nnews.mp4,99,boat,1\n")
    archive = Archive(top / "archive", spark)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "PART_S", 5)
        with pytest.raises(InputError, match=r"'nwes.mp4'.*Did you mean 'news.mp4'"):
            archive.annotate(media, top / "typo.csv", **QUICK)
        assert not list(top.glob("archive/stages/scan-*"))
        with pytest.raises(InputError, match="its shots end at"):
            archive.annotate(media, top / "late.csv", **QUICK)
    result = archive.annotate(media, top / "labels.csv", **QUICK)
    return SimpleNamespace(top=top, media=media, archive=archive, result=result)


@pytest.fixture
def copy(built, spark, tmp_path):
    return Archive(shutil.copytree(built.top / "archive", tmp_path / "archive"), spark)


def frame(archive, name):
    return archive.table(name).to_pandas()


def labels_of(archive):
    return dict(frame(archive, "labels")[["id", "label"]].itertuples(index=False))


def klnp(*arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr("signal.signal", lambda *_: None)
        main(list(map(str, arguments)))
    assert not stop.value.code


def test_a_refused_run_keeps_what_it_decoded(built):
    assert any("decoded files" in stage for stage in built.result["reused"])


def test_a_file_in_parts_gives_its_detected_shots(built):
    shots = frame(built.archive, "shots").set_index("id")
    news = shots[shots["source"] == "news.mp4"]
    assert (list(news["start_frame"]), list(news["end_frame"])) == (CUTS[:-1], CUTS[1:])
    assert list(news["start_s"]) == [0, 1, 11, 12]
    assert list(shots.loc["stills/_DSC2.png"]) == ["stills/_DSC2.png", 0, 0, 0, 1]
    subshots = frame(built.archive, "subshots")
    assert list(subshots[subshots["shot"] == LONG]["start_s"]) == [1, 4, 8]
    scores = frame(built.archive, "subshot_scores").merge(subshots, on="id")
    assert len(scores) == len(subshots)
    best = scores.groupby("shot")["score"].max()
    assert frame(built.archive, "scores").set_index("id")["score"].to_dict() == best.to_dict()
    assert set(best.index) == set(shots.index)


def test_every_file_is_accounted_for(built, capsys):
    files = frame(built.archive, "files").set_index("source")
    assert files["status"].to_dict() == {
        **dict.fromkeys(
            ["news.mp4", "caf\\xe9", *(f"stills/_DSC{n}.png" for n in (2, 3, 4))], "done"
        ),
        **dict.fromkeys(["empty.mov", "lost.mp4", "talk.mp3"], "failed"),
        "cut.mkv": "partial",
        "notes.txt": "skipped",
    }
    klnp("status", built.top / "archive")
    said = capsys.readouterr().out
    for words in (
        "5 done, 1 partial, 3 failed",
        "only audio",
        "is empty",
        "cut short",
        "link to nothing",
    ):
        assert words in said


def test_each_id_has_its_own_vector_and_thumbnail(built):
    root = LocalLocation(built.top / "archive")
    catalogue = Catalogue(root, read_manifest(root))
    vectors = frame(built.archive, "features").set_index("id")["colour_moments"]
    still = describe(read_picture(built.media / "stills/_DSC3.png"), ["colour_moments"])
    assert np.array_equal(vectors["stills/_DSC3.png"], still["colour_moments"])
    for id_, seed in (
        (FIRST, 1),
        ("news.mp4#00004000-00008000", 2),
        (LAST, 1),
        ("stills/_DSC4.png", 4),
    ):
        picture = np.asarray(Image.open(io.BytesIO(catalogue.thumbnail(id_))), int)
        assert np.abs(picture - scene(seed)).mean() < 6
    assert catalogue.thumbnail("absent") is None
    places = catalogue.shots([LAST, "absent"]).to_pydict()
    assert (places["path"], places["end_s"]) == (
        [str(built.media / "news.mp4"), None],
        [13.2, None],
    )


def test_labels_by_time_rank_the_same_scene_first(built):
    assert list(labels_of(built.archive).values()) == [1, 0, 0, 0, 0]
    best = frame(built.archive, "ranking").iloc[0]
    assert list(best[["id", "source", "start_s", "end_s", "timecode"]]) == [
        LAST,
        "news.mp4",
        12,
        13.2,
        "00:00:12:00",
    ]
    (built.top / "truth.csv").write_text(f"source,time,concept\nnews.mp4,00:00:12:05,{CONCEPT}\n")
    assert built.archive.evaluate(built.top / "truth.csv").map == 1


@pytest.mark.parametrize(("name", "options"), [("r.otio", {}), ("r.edl", {"rate": 25})])
def test_timelines_are_read_by_opentimelineio(built, tmp_path, name, options):
    otio = pytest.importorskip("opentimelineio")
    klnp("export", built.top / "archive", "ranking", "--out", tmp_path / name)
    clips = list(otio.adapters.read_from_file(str(tmp_path / name), **options).find_clips())
    assert len(clips) == len(frame(built.archive, "ranking"))
    assert (clips[0].source_range.start_time.value, clips[0].duration().value) == (300, 30)
    assert clips[0].media_reference.target_url.endswith("/media/news.mp4")


def test_exports_are_read_by_other_tools(built, tmp_path):
    import webvtt

    def export(name, *options):
        klnp("export", built.top / "archive", "ranking", "--out", tmp_path / name, *options)
        return str(tmp_path / name)

    cue = webvtt.read(export("r.vtt", "--source", "news.mp4"))[-1]
    assert (cue.start, cue.end) == ("00:00:12.000", "00:00:13.200")
    assert cue.raw_text.startswith("&lt;b&gt;=1+1: rank 1,")
    stills = pd.read_csv(export("r.csv", "--source", "stills/"))["id"]
    assert sorted(stills) == ["stills/_DSC2.png", "stills/_DSC3.png"]
    export("r.html", "--top", 3)
    page = (tmp_path / "r.html").read_text()
    assert (page.count('src="data:image/jpeg'), CONCEPT in page) == (3, False)
    export("tasks.json", "--format", "label-studio", "--media-url", "/m/")
    assert (
        json.loads((tmp_path / "tasks.json").read_text())[0]["data"]["media"]
        == "/m/news.mp4#t=12.000,13.200"
    )
    assert "<Video" in (tmp_path / "tasks.config.xml").read_text()
    export("labels.json", "--format", "fiftyone", "--source", "news.mp4")
    entries = json.loads((tmp_path / "labels.json").read_text())["labels"]["news"]
    assert [e["timestamps"] for e in entries if e["attributes"].get("rank") == 1] == [[12, 13.2]]
    assert "<Image" in (tmp_path / "tasks.pictures.config.xml").read_text()
    for name, timed in ("tasks.json", True), ("tasks.pictures.json", False):
        tasks = json.loads((tmp_path / name).read_text())
        assert {"#t=" in task["data"]["media"] for task in tasks} == {timed}
    export("all.json", "--format", "fiftyone")
    pictures = json.loads((tmp_path / "all.pictures.json").read_text())["labels"]
    assert sorted(pictures) == [f"stills/_DSC{seed}" for seed in (2, 3, 4)]
    assert "news" in json.loads((tmp_path / "all.json").read_text())["labels"]


def test_a_moved_folder_needs_no_spark(built, copy, tmp_path):
    moved = shutil.copytree(
        built.media, tmp_path / "moved", symlinks=True, copy_function=shutil.copy
    )
    archive = Archive(copy.path)
    archive._session = None
    result = archive.annotate(moved, built.top / "labels.csv")
    assert result["shots"] == built.result["shots"]
    assert labels_of(archive) == labels_of(built.archive)
    assert all(path.startswith(str(moved)) for path in frame(archive, "files")["path"])


def test_labels_stay_when_shots_are_listed_and_a_failure_is_mended(built, copy, tmp_path):
    media = shutil.copytree(built.media, tmp_path / "media", symlinks=True)
    write_video(media / "empty.mov", shot(8, 75))
    (tmp_path / "news-Scenes.csv").write_text(
        "Timecode List:,a,b\nScene Number,Start Frame,End Frame\n"
        "1,1,10\n2,11,25\n3,26,75\n4,301,315\n5,316,330\n"
    )
    (tmp_path / "ids.csv").write_text(f"id,concept,label\n{LAST},{CONCEPT},1\n")
    copy.annotate(labels=tmp_path / "ids.csv")
    result = copy.add(media, shots=tmp_path / "news-Scenes.csv", retry=True)
    assert list(frame(copy, "shots").query("source == 'news.mp4'")["start_frame"]) == [
        0,
        10,
        25,
        300,
        315,
    ]
    assert labels_of(copy) == {
        "empty.mov#00000000-00003000": 0,
        "news.mp4#00000400-00001000": 1,  # the instant at 0.5 s, and not all of its old shot
        "news.mp4#00001000-00003000": 0,
        "news.mp4#00012000-00012600": 1,
        "news.mp4#00012600-00013200": 1,
        "stills/_DSC4.png": 0,
    }
    scores = frame(copy, "subshot_scores")
    assert set(scores["id"]) == set(frame(copy, "subshots")["id"])
    assert scores["labelled"].sum() == result["labels"] == 6


def test_a_forgotten_concept_stays_away_when_shots_change(built, copy, tmp_path):
    (tmp_path / "l.csv").write_text("source,time,concept,label\nnews.mp4,0.1,baot,1\n")
    copy.annotate(labels=tmp_path / "l.csv")
    assert copy.forget("baot") == 1
    (tmp_path / "cuts.csv").write_text("source,start_frame,end_frame\nnews.mp4,0,75\n")
    assert list(copy.annotate(shots=tmp_path / "cuts.csv")["concepts"]) == [CONCEPT]


def test_scoring_removing_and_adding_a_view(built, copy, tmp_path):
    write_video(tmp_path / "query.mp4", shot(1, 35), 5)
    before = snapshot(copy.path)
    scores = copy.score(tmp_path / "query.mp4").to_pandas()
    assert list(scores["id"]) == ["query.mp4#00000000-00007000"]
    assert scores["score"][0] > 0.5
    assert snapshot(copy.path) == before
    result = copy.remove([LONG, "stills/", "talk.mp3"], settings={"views": "correlogram"})
    assert "decode" not in result["seconds"]
    assert result["shots"] == built.result["shots"] - 6
    assert list(frame(copy, "features")) == ["id", "colour_moments", "correlogram"]
    assert result["files"] == {"done": 2, "partial": 1, "failed": 2, "skipped": 1}


def test_footage_and_archive_at_a_uri_with_a_folder_for_each_concept(
    spark, built, tmp_path, monkeypatch
):
    monkeypatch.setattr(planning, "LEAST_PART_S", 5)
    (media := tmp_path / "media").mkdir()
    shutil.copy(built.media / "news.mp4", media / "a b%41.mp4")
    Image.fromarray(plain(0x1E, 1, (16, 12))[0] + np.uint8([0, 0, 1])).save(media / "ends.ppm")
    for concept, seed in ("one", 1), ("two", 2):
        (tmp_path / "examples" / concept).mkdir(parents=True)
        Image.fromarray(scene(seed)).save(tmp_path / "examples" / concept / "x.png")
    uri = hadoop_uri(spark, tmp_path)
    archive = Archive(f"{uri}/archive", spark)
    result = archive.annotate(f"{uri}/media", tmp_path / "examples", **QUICK)
    assert result["files"] == {"done": 4, "partial": 0, "failed": 0, "skipped": 0}
    assert list(frame(archive, "shots")["start_frame"][:4]) == CUTS[:-1]
    root = LocalLocation(tmp_path / "archive")
    subshots = Catalogue(root, read_manifest(root)).subshots.to_pandas()
    assert subshots[subshots["source"] == "a b%41.mp4"]["block"].nunique() == 2
    assert list(frame(archive, "labels").query("label == 1")["id"]) == [
        "examples/one/x.png",
        "examples/two/x.png",
    ]
    assert frame(archive, "ranking").query("rank == 1")["start_s"].tolist() in (
        [a, b] for a in (0, 12) for b in (1, 4, 8)
    )
    assert archive.export("ranking", tmp_path / "sheet.html") == 14


@pytest.mark.skipif(not deep.available(), reason="needs the deep extra")
def test_the_default_view_ranks_concepts_by_name_with_no_labels(spark, tmp_path):
    (tmp_path / "media").mkdir()
    for name, photo in zip(("temple", "flower"), load_sample_images().images, strict=True):
        for left in 0, 60:
            Image.fromarray(photo[:, left : left + 480]).save(tmp_path / f"media/{name}{left}.jpg")
    archive, described = (
        Archive(tmp_path / "archive", spark),
        {"descriptions.B.2": "a pagoda, in red"},
    )
    result = archive.annotate(tmp_path / "media", concepts=["flower", "B.2"], settings=described)
    assert result["views"]["siglip"]["model"]["name"] == "google/siglip-base-patch16-224"
    best = frame(archive, "ranking").query("rank <= 2")
    assert [id_[:6] for id_ in best["id"]] == ["temple", "temple", "flower", "flower"]
