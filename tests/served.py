"""A real `klnp serve` on a free loopback port, and a small archive of footage for it."""

import http.client
import json
import re
import shutil
import subprocess
import sys
from functools import cache
from urllib.parse import urlencode

from footage import scene, shot, write_video
from PIL import Image

from klnp_spark import Archive

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


class Server:
    def __init__(self, folder):
        self.folder, self.port = folder, 0
        self.start()

    def start(self):
        command = [sys.executable, "-m", "klnp_spark", "serve", self.folder, f"--port={self.port}"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        printed = re.search(r"http://127\.0\.0\.1:(\d+)/", self.process.stdout.readline())
        self.url, self.port = printed[0], int(printed[1])

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def stored(self, concept):
        rows = Archive(self.folder).table("labels").to_pylist()
        return {row["id"]: bool(row["label"]) for row in rows if row["concept"] == concept}


def fetch(port, method, path, body=None, headers=(), **query):
    """The status, the headers, and the body: decoded if it is JSON."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    if body is not None and not isinstance(body, bytes):
        body, headers = json.dumps(body), {"Content-Type": "application/json", **dict(headers)}
    connection.request(method, f"{path}?{urlencode(query)}", body, dict(headers))
    response = connection.getresponse()
    data = response.read()
    connection.close()
    is_json = response.headers["Content-Type"] == "application/json"
    return response.status, response.headers, json.loads(data) if is_json else data


@cache
def _filmed(spark, base):
    (media := base / "served-media").mkdir()
    frames = [frame for seed in range(4) for frame in shot(seed, 30, pan=0.3)]
    write_video(media / "tape.mpg", frames, codec="mpeg2video")  # which no browser plays
    for seed in range(10, 40):
        Image.fromarray(scene(seed)).save(media / f"{seed} <i>&.png")
    Archive(base / "served", spark).add(media, views=["colour_moments"])
    return base / "served"


def filmed_copy(spark, tmp_path):
    return shutil.copytree(_filmed(spark, tmp_path.parent), tmp_path / "filmed")
