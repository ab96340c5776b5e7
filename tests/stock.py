"""An archive to label: six kinds of shot in four views, and 20 near-copies between two kinds."""

import shutil
from functools import cache

import numpy as np
from samples import write_features

from klnp_spark import Archive
from klnp_spark.feedback.library import Library
from klnp_spark.store.files import LocalLocation
from klnp_spark.store.manifest import read_manifest

KINDS, EACH = 6, 60
COPIES = [f"copy/{number:02}" for number in range(20)]
IDS = [f"{row % KINDS}/{row:03}" for row in range(KINDS * EACH)] + COPIES


def kind(id_):
    return id_.partition("/")[0]


def views():
    rng, made = np.random.default_rng(0), {}
    for name, width, strength in ("a", 10, 1.1), ("b", 8, 1.0), ("c", 6, 0.6), ("noise", 12, 0):
        centres = rng.normal(size=(KINDS, width)) * strength
        points = np.tile(centres, (EACH, 1)) + rng.normal(size=(KINDS * EACH, width))
        # Half are exact copies, which the graph merges, and half are a little off.
        jitter = rng.normal(size=(20, width)) * 0.01 * (np.arange(20) >= 10)[:, None]
        made[name] = np.vstack([points, centres[:2].mean(axis=0) + jitter]).astype(np.float32)
    return made


@cache
def _original(spark, base):
    features = write_features(base / "stock.parquet", IDS, **views())
    Archive(base / "stock", spark).add(features, settings={"memory.block_mb": 0.05, "graph.k": 10})
    return base / "stock"


def fresh_copy(spark, tmp_path):
    return shutil.copytree(_original(spark, tmp_path.parent), tmp_path / "archive")


def open_library(folder, *chosen, **options):
    root = LocalLocation(folder)
    return Library(root, read_manifest(root), chosen, **options)


def answer(session, rounds, wanted="0", count=10):
    for _ in range(rounds):
        session.mark({id_: kind(id_) == wanted for id_ in session.suggest(count)})
    return session
