"""MAP on the 39 most frequent keywords of Corel-5K, from its photos.

python benchmarks/corel.py WORK_FOLDER COREL_FOLDER paper|siglip

A deep view is slow on a CPU, so its vectors are kept in the work folder, as siglip.parquet.
"""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from measure import verdict

from klnp_spark import Archive
from klnp_spark.media import deep
from klnp_spark.media.pictures import read_picture
from klnp_spark.media.views import KLNP_VIEWS
from klnp_spark.spark.footage.views import ModelNamer

SPLITS = 3


class NamedArchive(Archive):
    """A table of SigLIP vectors, ranked as footage with that view is."""

    @contextmanager
    def _job(self, changes: dict) -> Iterator:
        with super()._job(changes) as job:
            job.namer = ModelNamer(job, "siglip", deep.identify("siglip"))
            yield job


def mean_map(base: Archive, truth: pd.DataFrame, share: float, **options: object) -> float:
    ids, maps = truth["id"].unique(), []
    for seed in range(SPLITS if share else 1):
        shown = np.random.default_rng(seed).permutation(ids)[: round(share * len(ids))]
        shutil.rmtree(copy := f"{base.path}-split", ignore_errors=True)
        archive = type(base)(shutil.copytree(base.path, copy))
        labels = truth[truth["id"].isin(shown)] if share else None
        archive.annotate(labels=labels, concepts=sorted(set(truth["concept"])), **options)
        maps.append(archive.evaluate(truth).map)
    return float(np.mean(maps))


def main(work: Path, corel: Path, case: str) -> None:
    tags, images = pd.read_csv(corel / "keywords.csv"), corel / "images"
    ids = sorted(str(path.relative_to(images)) for path in images.glob("*/*"))
    table = pd.crosstab(tags["id"], tags["concept"])[tags["concept"].value_counts().index[:39]]
    table = table.reindex(pd.Index(ids, name="id"), fill_value=0).clip(upper=1)
    truth = table.stack().rename("label").reset_index()
    shutil.rmtree(work / case, ignore_errors=True)
    if case == "paper":
        (base := Archive(work / case)).add(images, views=KLNP_VIEWS)
        print(f"klnp, 10% labelled: {mean_map(base, truth, 0.1, method='klnp'):.4f}")
        verdict("auto, 10% labelled", mean_map(base, truth, 0.1), 0.38)
        return
    if not (features := work / "siglip.parquet").exists():
        vectors = deep.embed_pictures(deep.identify(case), (read_picture(images / i) for i in ids))
        pd.DataFrame({"id": ids, "siglip": list(vectors)}).to_parquet(features)
    (base := NamedArchive(work / case)).annotate(features, concepts=sorted(table))
    for share, target in (0, 0.57), (0.01, 0.6), (0.1, 0.73):
        verdict(f"{share:.0%} labelled", mean_map(base, truth, share), target)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
