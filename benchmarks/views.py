"""The papers' views on Corel: their speed on one core, their steadiness, and what they can rank.

python benchmarks/views.py COREL_FOLDER speed|steadiness|ranking ...
"""

import io
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import verdict
from PIL import Image
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import average_precision_score
from sklearn.neighbors import NearestNeighbors

from klnp_spark.media.pictures import read_picture
from klnp_spark.media.views import KLNP_VIEWS, WIDTHS, describe


def table(pictures: list[np.ndarray]) -> dict[str, np.ndarray]:
    rows = [describe(picture, WIDTHS) for picture in pictures]
    return {name: np.stack([row[name] for row in rows]) for name in WIDTHS}


def speed(pictures: list[np.ndarray], _: pd.DataFrame) -> None:
    def milliseconds(names: list[str]) -> float:
        describe(pictures[0], names)  # compile
        start = time.perf_counter()
        for picture in pictures:
            describe(picture, names)
        return 1000 * (time.perf_counter() - start) / len(pictures)

    verdict("KLNP's three views, ms an image", milliseconds(list(KLNP_VIEWS)), 1, at_most=True)
    print(f"All five views, ms an image: {milliseconds(list(WIDTHS)):.2f}")


def steadiness(pictures: list[np.ndarray], _: pd.DataFrame) -> None:
    """How often an altered copy is nearer to its original than to any other picture."""

    def altered(picture: np.ndarray, scale: float, bars: int) -> np.ndarray:
        image, file = Image.fromarray(np.pad(picture, ((bars, bars), (0, 0), (0, 0)))), io.BytesIO()
        size = round(image.width * scale), round(image.height * scale)
        image.resize(size, Image.Resampling.LANCZOS).save(file, "JPEG", quality=85)
        return read_picture(file)

    searches = {name: NearestNeighbors().fit(rows) for name, rows in table(pictures).items()}
    chosen = np.arange(0, len(pictures), 10)
    for title, scale, bars in ("0.75 ×", 0.75, 0), ("3 ×", 3, 0), ("3 ×, letterboxed", 3, 22):
        copies = table([altered(pictures[row], scale, bars) for row in chosen])
        for name, search in searches.items():
            found = search.kneighbors(copies[name], 1)[1][:, 0] == chosen
            print(f"{title}, {name}: {found.mean():.3f}")


def ranking(pictures: list[np.ndarray], truth: pd.DataFrame) -> None:
    """MAP of a kernel ridge alone, over three draws of 10% labelled."""
    views, maps = table(pictures), []
    for seed in range(3):
        known, scores = np.random.default_rng(seed).random(len(truth)) < 0.1, {}
        for name, rows in views.items():
            ridge = KernelRidge(alpha=0.3, kernel="rbf", gamma=1.5 / rows.var(axis=0).sum())
            ridge.fit(rows[known], truth[known] - truth[known].mean())
            scores[name] = ridge.predict(rows[~known])
        scores["KLNP's three, summed"] = sum(scores[name] for name in KLNP_VIEWS)
        maps.append({name: average_precision_score(truth[~known], s) for name, s in scores.items()})
    print(pd.DataFrame(maps).mean().round(3).to_string())


def main(folder: str, *checks: str) -> None:
    images = Path(folder, "images")
    ids = sorted(path.relative_to(images).as_posix() for path in images.glob("*/*"))
    tags = pd.read_csv(Path(folder, "keywords.csv"))
    frequent = tags["concept"].value_counts().index[:39]
    truth = pd.crosstab(tags["id"], tags["concept"])[frequent].reindex(ids, fill_value=0).clip(0, 1)
    pictures = [read_picture(images / name) for name in ids]
    for check in checks:
        {"speed": speed, "steadiness": steadiness, "ranking": ranking}[check](pictures, truth)


if __name__ == "__main__":
    main(*sys.argv[1:])
