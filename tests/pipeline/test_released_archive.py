"""Archives that earlier releases wrote open whole, and can be worked on.

Release 0.1.0 wrote format-1.zip. Release 0.3.0 wrote format-2.zip: an archive of footage, one of
features that has had an add, and the tables that it exported from them.
"""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import reference
from footage import scene
from PIL import Image
from samples import ROOT, blobs, graph_of, hide, scores_of, write_features

from klnp_spark import Archive


def test_format_1(spark, tmp_path):
    shutil.unpack_archive(ROOT / "tests/archives/format-1.zip", tmp_path / "a")
    archive, (first, cluster) = Archive.open(tmp_path / "a", spark), blobs(60, 4)
    first[59], second, labels = first[40], blobs(60, 3, seed=1)[0].astype("f4"), hide(cluster, 27)
    status = archive.status()
    assert (status["shots"], status["labels"], status["damaged"]) == (60, 81, [])
    assert np.array_equal(np.stack(archive.table("features")["v"].to_numpy()), first)
    assert archive.table("labels")["label"].to_pylist() == labels[:27].ravel().tolist()
    assert graph_of(archive, "w") == pytest.approx(reference.weights(second, 6), abs=1e-4)

    def by_the_book(second, labels):
        one = reference.harmonic(reference.weights(first[:59], 6), labels[:59])
        other = reference.harmonic(reference.weights(second, 6), labels)
        return pytest.approx((one[np.r_[:59, 40, 41][: len(other)]] + other) / 2, abs=1e-3)

    assert scores_of(archive) == by_the_book(second, labels)
    more = write_features(tmp_path / "more.parquet", ["t"], v=first[[41]], w=np.ones((1, 3), "f4"))
    archive.add(more, settings={"fusion": "equal"})
    assert scores_of(archive) == by_the_book(np.r_[second, [[1] * 3]], np.r_[labels, [[-1] * 3]])


def test_format_2(spark, tmp_path):
    shutil.unpack_archive(ROOT / "tests/archives/format-2.zip", tmp_path)
    archives = {name: Archive.open(tmp_path / name, spark) for name in ("footage", "features")}
    exports = list(tmp_path.glob("expected/*"))
    assert len(exports) == 14
    for file in exports:
        name, table, _ = file.name.split(".")
        assert archives[name].table(table).to_pylist() == pq.read_table(file).to_pylist(), file.name

    footage, features = archives.values()
    assert footage.export("ranking", tmp_path / "sheet.html") == 5
    Image.fromarray(scene(1, (48, 32))).save(tmp_path / "new.png")
    result = footage.add(tmp_path / "new.png", views=["colour_moments", "correlogram"])
    assert (result["shots"], result["labels"], result["damaged"]) == (8, 3, [])
    best = {shot["id"] for shot in result["concepts"]["boat"]["top"][:2]}
    assert best == {"new.png", "news.mp4#00014000-00016000"}

    points, cluster = blobs(64, 4)
    features.remove("s000063", settings={"method": "klnp"})
    expected = reference.harmonic(reference.weights(points[:63], 6), hide(cluster, 9)[:63])
    assert scores_of(features) == pytest.approx(expected, abs=1e-3)
