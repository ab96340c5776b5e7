"""Shot detection beside PySceneDetect: errors, speed and memory. Each contender gets one core.

python benchmarks/shots.py render VIDEOS PHOTOS OUT [SEED...]  # the held-out programmes
python benchmarks/shots.py errors FOLDER...                    # videos, each with its boundaries
python benchmarks/shots.py speed FOLDER
python benchmarks/shots.py memory
"""

import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import cv2
import edits
import numpy as np
import scenedetect
from inputs import bare_decode
from measure import verdict
from scenedetect import detectors
from threadpoolctl import threadpool_limits

from klnp_spark.media.guard import Guard
from klnp_spark.media.video import scan_video
from klnp_spark.media.views import describe

three_views = partial(describe, names=["colour_moments", "edge_layout", "correlogram"])
RIVALS = ["Adaptive", "Content", "Hash", "Histogram", "Threshold"]
HELD_OUT = range(100, 106)


def render(videos: str, photos: str, out: str, *seeds: str) -> None:
    """From the odd shots and photos. The detector's constants were chosen with the even ones."""
    clips = edits.real_clips(edits.labelled_videos(Path(videos)))[1::2]
    stills = sorted(Path(photos).glob("*/*"))[1::2]
    Path(out).mkdir(exist_ok=True)
    for seed in map(int, seeds or HELD_OUT):
        edits.render(Path(out, f"{seed}.mp4"), clips, stills, seed)


def ours(video: Path) -> list[int]:
    return [shot.start_frame for shot in scan_video(video, three_views).shots[1:]]


def rival(name: str, video: Path) -> list[int]:
    manager = scenedetect.SceneManager()
    manager.add_detector(getattr(detectors, f"{name}Detector")())
    manager.detect_scenes(scenedetect.open_video(str(video)))
    return [start.frame_num for start, _ in manager.get_scene_list()[1:]]


def remembered(name: str, video: Path) -> list[int]:
    """A rival's boundaries, which take minutes in all, are kept from run to run."""
    stamp = f"{scenedetect.__version__}-{name}-{video.name}-{video.stat().st_mtime_ns}"
    kept = Path(tempfile.gettempdir(), "klnp-rival-shots", stamp)
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(rival(name, video)))
    return json.loads(kept.read_text())


def mark(found: list[int], truth: list[tuple[int, int, str]]) -> Counter:
    """A hit is within two frames of a transition. A second one there is a false alarm."""
    counts, spare = Counter(), list(found)
    for first, last, kind in truth:
        hits = [frame for frame in spare if first - 2 <= frame <= last + 2]
        counts["hit" if hits else f"missed {kind}"] += 1
        if hits:
            spare.remove(hits[0])
    return counts + Counter(false=len(spare))


def errors(*folders: str) -> None:
    for folder in folders:
        videos, wrong = edits.labelled_videos(Path(folder)), {}
        print(folder, dict(Counter(b[2] for video in videos for b in edits.read_boundaries(video))))
        for name, find in {"klnp": ours, **{n: partial(remembered, n) for n in RIVALS}}.items():
            counts = sum((mark(find(v), edits.read_boundaries(v)) for v in videos), Counter())
            hits = counts.pop("hit", 0)
            wrong[name] = counts.total()
            f1 = 2 * hits / (2 * hits + wrong[name])
            print(f"  {name}: F1 {f1:.3f}, {wrong[name]} errors {dict(counts)}", flush=True)
        mine = wrong.pop("klnp")
        verdict("Errors, over the best rival's", mine / max(1, min(wrong.values())), 0.5, True)


def cpu_seconds(job: Callable, video: Path) -> float:
    start = time.process_time()
    job(video)
    return time.process_time() - start


def speed(folder: str) -> None:
    jobs = {"bare decode": bare_decode, "klnp": ours}
    jobs |= {name: partial(rival, name) for name in ("Adaptive", "Threshold")}
    totals = np.zeros(len(jobs))
    for video in edits.labelled_videos(Path(folder)):
        best = np.min([[cpu_seconds(job, video) for job in jobs.values()] for _ in range(3)], 0)
        totals += best
        print(video.name, ", ".join(f"{n} {s:.2f} s" for n, s in zip(jobs, best, strict=True)))
    verdict("Shots, keyframes and views, over a bare decode", totals[1] / totals[0], 1.25, True)
    verdict("PySceneDetect's detection alone, over ours", totals[2:].min() / totals[1], 1)


def write_tape(path: Path, minutes: int) -> None:
    """Tiny pictures at 25 frames a second, with a cut every five seconds."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg2video", 25, {"threads": "1"})
        stream.cctx.width, stream.cctx.height = 64, 48
        for number in range(minutes * 60 * 25):
            if number % 125 == 0:
                picture = cv2.resize(rng.integers(0, 256, (9, 12, 3), np.uint8), (64, 48))
                frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format="yuv420p")
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def memory() -> None:
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        for minutes in 1, 6, 60:  # the first run may compile kernels, and does not count
            write_tape(tape := Path(folder, "tape.mkv"), minutes)
            with Guard() as guard:
                scan = guard.run(scan_video, tape, three_views)
                status = guard.run(Path("/proc/self/status").read_text)
            peaks.append(int(status.split("VmHWM:")[1].split()[0]) / 1024)
            print(f"{minutes} minutes: {len(scan.shots)} shots, peak {peaks[-1]:.1f} MiB")
    verdict("Peak memory for an hour, over six minutes'", peaks[2] / peaks[1], 1.05, True)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        command = {"render": render, "errors": errors, "speed": speed, "memory": memory}
        command[sys.argv[1]](*sys.argv[2:])
