from types import SimpleNamespace

import pytest
import reference
from samples import blobs, hide, write_features, write_labels


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """Input files, the options that split them into many blocks, and the scores by the book."""
    folder = tmp_path_factory.mktemp("job")
    points, cluster = blobs(500)
    labels = hide(cluster, 250)
    files = [
        *("--input", write_features(folder / "features.parquet", v=points)),
        *("--labels", write_labels(folder / "labels.parquet", labels)),
        *("--method", "klnp"),
    ]

    def scores(k=30):
        return pytest.approx(reference.harmonic(reference.weights(points, k), labels), abs=1e-3)

    truth = write_labels(folder / "truth.parquet", hide(cluster, 500))
    many = ["--set", "memory.block_mb=0.03"]
    return SimpleNamespace(files=files, many=many, scores=scores, truth=truth)
