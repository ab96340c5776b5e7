"""An archive that release 0.1.0 wrote, in format 1, opens whole and can be worked on."""

import shutil

import numpy as np
import pytest
import reference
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
