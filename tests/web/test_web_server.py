import csv
import io
import socket
import threading
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
import uvicorn
from fastapi import Response
from footage import plain, write_video
from served import Server, fetch, filmed_copy
from stock import fresh_copy, kind, open_library, views

from klnp_spark import Archive
from klnp_spark.cli import main
from klnp_spark.errors import InputError
from klnp_spark.feedback.library import Library
from klnp_spark.feedback.opening import open_session
from klnp_spark.media.models import Model
from klnp_spark.web import answers
from klnp_spark.web.access import UPLOAD_BYTES, Access
from klnp_spark.web.clips import make_clip
from klnp_spark.web.server import page_address, serve, token_for
from klnp_spark.web.studio import Studio


@pytest.fixture(scope="module")
def server(spark, tmp_path_factory):
    running = Server(filmed_copy(spark, tmp_path_factory.mktemp("server")))
    yield running
    running.kill()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.invalid"}, 403),
        ({"Host": "127.0.0.1.rebound.invalid"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Length": str(2**20 + 1)}, 413),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # an SSH tunnel
    ],
)
def test_only_the_pages_own_requests_store_labels(server, headers, status):
    marks, concept = [{"id": "10 <i>&.png", "label": True}], str(headers)
    assert fetch(server.port, "POST", "/api/marks", marks, headers, concept=concept)[0] == status
    assert len(server.stored(concept)) == (status == 200)


def test_bad_input_gets_its_reason(server):
    def fault(path, body, **headers):
        status, _, said = fetch(server.port, "POST", path, body, headers, concept="c")
        return f"{status} {said['error']}"

    assert "400 The archive has no shot" in fault("/api/marks", [{"id": "?", "label": True}])
    assert "400 label" in fault("/api/marks", [{"id": "10 <i>&.png", "label": "no"}])
    assert "400 The upload is not a picture" in fault("/api/picture", b"words")
    assert "400 Words need a text-image view" in fault("/api/words", {"words": "a boat"})
    assert "413" in fault("/api/picture", b"", **{"Content-Length": str(UPLOAD_BYTES + 1)})
    assert not server.stored("c")
    with pytest.raises(InputError, match="Choose another --host or --port"):
        serve(None, None, "127.0.0.1", server.port, None, {})


def test_only_the_archives_own_media_is_served(server, tmp_path):
    media = server.folder.parent.parent / "served-media"
    (private := media / "private.png").write_bytes((media / "10 <i>&.png").read_bytes())
    status, headers, _ = fetch(server.port, "GET", "/media/shot", id="10 <i>&.png")
    assert (status, headers["Content-Type"]) == (200, "image/jpeg")
    assert "default-src 'self'" in headers["Content-Security-Policy"]
    for id_ in "private.png", str(private), "../served-media/private.png":
        assert fetch(server.port, "GET", "/media/shot", id=id_)[0] == 400
        assert fetch(server.port, "GET", "/media/keyframe", id=id_)[0] == 404
    assert fetch(server.port, "GET", "/../app.py")[0] == 404


def test_any_address_but_loopback_needs_its_token():
    assert token_for("127.0.0.1") is token_for("::1") is None
    token = token_for("0.0.0.0")
    assert page_address("::1", 80, token) == f"http://[::1]:80/?token={token}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        app, port = Access(Response("in"), "0.0.0.0", token), listener.getsockname()[1]
        running = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
        (thread := threading.Thread(target=running.run, args=[[listener]], daemon=True)).start()
        assert fetch(port, "GET", "/")[0] == fetch(port, "GET", "/", token="é")[0] == 401
        status, headers, _ = fetch(port, "GET", "/", token=token)
        assert (status, headers["Location"]) == (303, "/")
        cookie = {"Cookie": headers["Set-Cookie"].partition(";")[0]}
        assert fetch(port, "GET", "/", headers=cookie)[2] == b"in"
        assert fetch(port, "GET", "/", headers=cookie | {"Host": "rebound.invalid"})[0] == 403
        running.should_exit = True
        thread.join()


@pytest.mark.parametrize(
    ("name", "codec", "late"),
    [
        ("a.mp4", "libx264", 0),
        ("a.ts", "libx264", 7),
        ("a.avi", "mpeg4", 0),
        ("a.h264", "libx264", 0),
    ],
)
def test_a_clip_has_the_shots_own_frames(tmp_path, name, codec, late):
    frames = [plain(20 + number, 1)[0] for number in range(200)]
    times = [late + Fraction(number, 25) for number in range(200)] if late else None
    path = write_video(tmp_path / name, frames, codec=codec, times=times)
    with av.open(io.BytesIO(make_clip(str(path), 6.4, 7.0))) as clip:
        levels = [frame.to_ndarray(format="rgb24").mean() for frame in clip.decode(video=0)]
    np.testing.assert_allclose(levels, 20 + np.arange(160, 175), atol=3)


def test_words_and_the_concepts_name_steer_the_first_batch(spark, tmp_path, monkeypatch):
    points = views()["a"][:360]
    meanings = {"three": points[3::6].mean(axis=0), "a four": points[4::6].mean(axis=0)}

    def embed(_, phrases):
        return np.array([meanings.get(phrase, points.mean(axis=0)) for phrase in phrases])

    monkeypatch.setattr("klnp_spark.media.deep.embed_concepts", embed)
    monkeypatch.setattr("klnp_spark.media.deep.available", lambda: True)
    monkeypatch.setattr(Library, "models", {"a": Model("toy", "1", 10, True)})
    library = open_library(fresh_copy(spark, tmp_path))
    studio = Studio(library.root, library.manifest)

    def commonest(ids):
        return max("012345", key=[kind(id_) for id_ in ids].count)

    assert commonest(open_session(library, (), "auto", "three").suggest(20)) == "3"
    assert commonest(s["id"] for s in answers.batch(studio, "three", [])["shots"]) == "3"
    studio.describe_in_words("three", "a four")
    assert commonest(s["id"] for s in answers.batch(studio, "three", [])["shots"]) == "4"


def test_skips_outlast_a_visit_to_other_concepts(spark, tmp_path):
    library = open_library(fresh_copy(spark, tmp_path))
    studio = Studio(library.root, library.manifest)

    def batch(concept, skipped=()):
        return {shot["id"] for shot in answers.batch(studio, concept, skipped)["shots"]}

    studio.session("c").mark({"0/000": True})
    second = batch("c", [*(first := batch("c")), "gone"])
    for other in "defgh":
        studio.session(other)
    assert batch("c") == second and not first & second


def test_a_session_from_python_reaches_the_commands(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    archive = Archive.open(fresh_copy(spark, tmp_path))
    session = archive.feedback(query=["3/003"], strategy="co-svm", concept="=1+1")
    session.mark({session.suggest(20)[0]: False})
    with suppress(SystemExit):
        main(["suggest", archive.path, "=1+1", "--strategy", "co-svm"])
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert rows == [{"id": i, "concept": "'=1+1", "label": ""} for i in session.suggest(20)]
    status = archive.status()
    assert (status["labels"], status["new_labels"]) == (2, True)
