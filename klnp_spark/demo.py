"""The demo's footage: pans across the two photos that scikit-learn ships, cut into videos.

The photos are by danielbuechele and vultilion on Flickr, under CC BY 2.0.
"""

import csv
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageEnhance
from sklearn.datasets import load_sample_images

# The photo that shows each concept, and the box in which a shot of it is centred.
SUBJECTS = {
    "temple": (0, (150, 110, 270, 310)),
    "lake": (0, (420, 215, 500, 270)),
    "trees": (0, (440, 335, 600, 380)),
    "flower": (1, (240, 150, 380, 290)),
    "leaves": (1, (520, 70, 570, 330)),
}
VIDEOS, SHOTS, LABELLED = 3, 40, 15  # shots a video, and those labelled at the start of the first
_SIZE, _RATE = (192, 128), 25


def write_demo_input(folder: Path) -> tuple[Path, Path, Path]:
    """Write the videos, the few labels and the whole truth, both as tags on ranges of time."""
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    rng, footage, tags = np.random.default_rng(0), folder / "footage", []
    footage.mkdir(parents=True, exist_ok=True)
    for source in (f"reel-{number}.mp4" for number in range(1, VIDEOS + 1)):
        with av.open(str(footage / source), "w") as file:
            options = {"preset": "superfast", "crf": "20", "threads": "1"}
            stream = file.add_stream("libx264", _RATE, options)
            (stream.cctx.width, stream.cctx.height), frames = _SIZE, 0
            for concept in _running_order(rng):
                start = frames
                for picture in _pan(photos[SUBJECTS[concept][0]], SUBJECTS[concept][1], rng):
                    file.mux(
                        stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24"))
                    )
                    frames += 1
                tags.append((source, start / _RATE, frames / _RATE, concept))
            file.mux(stream.encode())
    labels, truth = folder / "labels.csv", folder / "truth.csv"
    for path, rows in (labels, tags[:LABELLED]), (truth, tags):
        with path.open("w", newline="") as table:
            csv.writer(table).writerows([("source", "start_s", "end_s", "concept"), *rows])
    return footage, labels, truth


def _running_order(rng: np.random.Generator) -> list[str]:
    """Every subject once in each round, and never twice running."""
    order: list[str] = []
    while len(order) < SHOTS:
        if (round_ := rng.permutation(list(SUBJECTS)).tolist())[:1] != order[-1:]:
            order += round_
    return order


def _pan(
    photo: Image.Image, box: tuple[int, ...], rng: np.random.Generator
) -> Iterator[Image.Image]:
    """About a second, at its own distance, exposure and saturation."""
    photo = ImageEnhance.Brightness(photo).enhance(rng.uniform(0.7, 1.25))
    photo = ImageEnhance.Color(photo).enhance(rng.uniform(0.5, 1.4))
    half = np.array(_SIZE) * rng.uniform(0.3, 0.65)
    centre, step = rng.uniform(box[:2], box[2:]), rng.normal(0, 0.4, 2)
    for frame in range(rng.integers(16, 30)):
        at = np.clip(centre + frame * step, half + 1, photo.size - half - 1)
        yield photo.resize(_SIZE, Image.Resampling.BILINEAR, (*(at - half), *(at + half)))
