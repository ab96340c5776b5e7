import itertools

import pytest
from hypothesis import settings
from samples import write_features, write_labels

from klnp_spark import Archive

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    from klnp_spark.spark.session import start_spark

    session = start_spark("local[2]")
    yield session
    session.stop()


@pytest.fixture
def rank(spark, tmp_path):
    """Run the whole job on arrays, in a new archive. A double underscore in a setting is a dot."""
    numbers = itertools.count()

    def run(points, labels, ids=None, **settings):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        views = points if isinstance(points, dict) else {"v": points}
        archive = Archive(folder / "archive", spark)
        archive.result = archive.annotate(
            write_features(folder / "features.parquet", ids, **views),
            write_labels(folder / "labels.parquet", labels, ids),
            settings={"method": "klnp", "fusion": "equal"}
            | {k.replace("__", "."): v for k, v in settings.items()},
        )
        return archive

    return run
