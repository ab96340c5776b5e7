"""Programmes with known boundaries, edited from real clips and from moving crops of photos."""

import csv
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import av
import cv2
import numpy as np

WIDTH, HEIGHT = 352, 240
JOINS = {"cut": 0.35, "dissolve": 0.45, "fade": 0.12, "wipe": 0.08}
MOVES = ["still", "drift", "pan", "zoom", "shake", "whip", "passer-by"]


def read_boundaries(video: Path) -> list[tuple[int, int, str]]:
    """First frame, last frame and kind, from the table beside a video."""
    with video.with_suffix(".boundaries.csv").open() as file:
        rows = list(csv.DictReader(file))
    spans = [(int(row["first_frame"]), int(row["last_frame"]), row.get("kind")) for row in rows]
    return [(a, b, kind or ("cut" if b - a < 2 else "dissolve")) for a, b, kind in spans]


def labelled_videos(folder: Path) -> list[Path]:
    return sorted(v for v in folder.glob("*.*") if v.with_suffix(".boundaries.csv").exists())


def real_clips(videos: list[Path]) -> list[list[np.ndarray]]:
    """The first 200 frames of each shot that is clear of transitions for 30."""
    clips = []
    for video in videos:
        with av.open(str(video)) as file:
            frames = [
                frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24")
                for frame in file.decode(video=0)
            ]
        edges = [(-3, -3, ""), *read_boundaries(video), (len(frames), 0, "")]
        clips += [frames[a[1] + 3 : max(0, b[0] - 3)][:200] for a, b in pairwise(edges)]
    return [clip for clip in clips if len(clip) >= 30]


def _replay(clip: list[np.ndarray], count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """To and fro, at up to three times the speed."""
    at = rng.integers(len(clip)) + np.arange(count) * rng.choice([1, 1, 1, 2, 3])
    last = len(clip) - 1
    return [clip[last - abs(i % (2 * last) - last)] for i in at]


def _film(photos: list[Path], count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """A camera that moves over a photo, which is mirrored at its edges."""
    photo, other = (cv2.imread(str(photos[i]))[..., ::-1] for i in rng.choice(len(photos), 2))
    move, time = rng.choice(MOVES), np.arange(count)
    heading = rng.normal(size=2) * [1, 0.4]
    speed = np.full(count, {"still": 0, "pan": rng.uniform(2, 9)}.get(move, rng.uniform(0, 1.2)))
    if move == "whip":
        speed = speed + rng.uniform(15, 40) * np.exp(-(((time - count / 2) / 5) ** 2))
    velocity = speed[:, None] * heading / np.hypot(*heading)
    if move == "shake":
        jolts = rng.normal(size=(count, 2))
        velocity += cv2.GaussianBlur(jolts, (1, 9), 1.5) * rng.uniform(4, 14)
    zoom = np.exp((time - count / 2) * (rng.uniform(-0.012, 0.012) if move == "zoom" else 0))
    scale = zoom * rng.uniform(1, 1.3) * max(WIDTH / photo.shape[1], HEIGHT / photo.shape[0])
    path = np.cumsum(velocity, axis=0)
    path -= path[count // 2]
    other, pace, frames = cv2.resize(other, (WIDTH, HEIGHT)), rng.uniform(6, 25), []
    for t in time:
        shift = np.array([WIDTH, HEIGHT]) / 2 - scale[t] * np.array(photo.shape[1::-1]) / 2
        matrix = np.c_[np.eye(2) * scale[t], shift + path[t]]
        frame = cv2.warpAffine(photo, matrix, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)
        frame = cv2.blur(frame, tuple(1 + int(abs(v) / 2) for v in velocity[t]))
        if move == "passer-by":
            x = int(WIDTH / 2 + (t - count / 2) * pace)
            mask = cv2.ellipse(np.zeros_like(frame), (x, 150), (75, 140), 0, 0, 360, (1, 1, 1), -1)
            frame = np.where(mask, np.roll(other, x, axis=1), frame)
        frames.append(frame)
    return frames


def _light(frames: list[np.ndarray], middle: int, rng: np.random.Generator) -> None:
    """Now and then a flash, a change of exposure or a dim scene."""
    since, chance = np.arange(len(frames)) - middle, rng.random()
    gain, lift = np.ones(len(frames)), np.zeros(len(frames))
    if chance < 0.2:
        burst = (since >= 0) * np.exp(
            -np.maximum(since - rng.integers(3), 0) / rng.uniform(0.1, 1.5)
        )
        gain, lift = 1 + burst * rng.uniform(0.3, 2), burst * rng.uniform(20, 255)
    elif chance < 0.3:
        gain += np.clip(since / rng.uniform(3, 25), 0, 1) * rng.uniform(-0.5, 0.6)
    elif chance < 0.4:
        gain *= rng.uniform(0.25, 0.5)
    for t in np.flatnonzero((gain != 1) | (lift != 0)):
        frames[t] = cv2.convertScaleAbs(frames[t], alpha=gain[t], beta=lift[t])


def _join(kind: str, old: list, new: list, rng: np.random.Generator) -> Iterator[np.ndarray]:
    share = np.arange(1, len(old) + 1) / (len(old) + 1)
    if rng.random() < 0.3:
        share = share * share * (3 - 2 * share)
    blank = np.full((HEIGHT, WIDTH, 3), 255 * (rng.random() < 0.25), np.uint8)
    y, x = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
    front = [(x + 1) / 2, (1 - y) / 2, np.hypot(x, y) / 2**0.5, abs(x)][rng.integers(4)]
    ramp = rng.uniform(0.3, 0.5)
    for a, b, s in zip(old, new, share, strict=True):
        if kind == "dissolve":
            yield cv2.addWeighted(a, 1 - s, b, s, 0)
        elif kind == "fade":
            shown = max(0, 1 - min(s, 1 - s) / ramp)
            yield cv2.addWeighted(a if s < 0.5 else b, shown, blank, 1 - shown, 0)
        else:
            yield np.where((front < s)[..., None], b, a)


def _programme(clips: list, photos: list[Path], rng: np.random.Generator, truth: list) -> Iterator:
    position, tail, kind, last_clip = 0, [], "", -1
    while True:
        following = rng.choice(list(JOINS), p=list(JOINS.values()))
        shortest = {"dissolve": 4, "fade": 12, "wipe": 8}.get(following)
        overlap = int(shortest * (70 / shortest) ** rng.random()) if shortest else 0
        clear = int(rng.integers(12, 90))
        count = len(tail) + clear + overlap
        if rng.random() < 0.5:
            last_clip = rng.choice([i for i in range(len(clips)) if i != last_clip])
            frames = _replay(clips[last_clip], count, rng)
        else:
            frames = _film(photos, count, rng)
        if clear > 24:
            _light(frames, len(tail) + clear // 2, rng)
        if kind:
            truth.append((position, position + len(tail), kind))
        yield from _join(kind, tail, frames[: len(tail)], rng)
        yield from frames[len(tail) : count - overlap]
        position, tail, kind = position + count - overlap, frames[count - overlap :], following


def render(video: Path, clips: list, photos: list[Path], seed: int, count: int = 4000) -> None:
    """Write a programme and its table of boundaries. Every third one is letterboxed."""
    rng, truth = np.random.default_rng(seed), []
    with av.open(str(video), "w") as file:
        stream = file.add_stream("libx264", 25, {"preset": "veryfast", "crf": "26", "threads": "1"})
        stream.cctx.width, stream.cctx.height = WIDTH, HEIGHT
        for picture in islice(_programme(clips, photos, rng, truth), count):
            if seed % 3 == 2:
                picture = cv2.copyMakeBorder(picture[30:-30], 30, 30, 0, 0, cv2.BORDER_CONSTANT)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        file.mux(stream.encode())
    with video.with_suffix(".boundaries.csv").open("w") as table:
        csv.writer(table).writerows([("first_frame", "last_frame", "kind"), *truth])
