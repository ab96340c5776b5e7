"""Keeping a session's pool worth asking about, when the archive is too large to hold whole."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from klnp_spark.feedback.ledger import Labels
from klnp_spark.feedback.lens import Examples, Field, Lens
from klnp_spark.feedback.library import Library
from klnp_spark.feedback.ranker import Regression
from klnp_spark.feedback.shots import Pool


def in_background[Result](work: Callable[[], Result]) -> Future[Result]:
    """On a thread of its own, which ends with the work."""
    executor = ThreadPoolExecutor(1)
    future = executor.submit(work)
    executor.shutdown(wait=False)
    return future


def search(
    library: Library, regression: Regression, labels: Labels, examples: Examples, lens: Lens
) -> tuple[Pool, Field]:
    """Score every shot. The best join the random sample and the examples, as a new pool."""
    with library.search_lock:
        best = library.shots.best(regression, library.shortlist, library.numbers(labels))
    learnt = library.numbers([key for key in examples.keys if isinstance(key, str)])
    pool = library.fetch(np.unique(np.r_[library.sample.number, best, learnt]), linked=True)
    field = Field(lens, pool.points)
    field.distances(examples.keys, examples.placed)  # now, so that the next round need not
    return pool, field
