"""Keeping a session's pool worth asking about, when the archive is too large to hold whole."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import numpy as np

from klnp_spark.feedback.lens import Examples, Field, Lens
from klnp_spark.feedback.library import Library
from klnp_spark.feedback.ranker import Regression
from klnp_spark.feedback.shots import Pool

Result = TypeVar("Result")


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """On a thread of its own: an executor's thread is not told that the program is ending."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=False).start()
    return future


def search(
    library: Library, regression: Regression, labelled: list[int], examples: Examples, lens: Lens
) -> tuple[Pool, Field]:
    """Score every shot. The best join the random sample and the examples, as a new pool."""
    with library.search_lock:
        best = library.shots.best(regression, library.shortlist, labelled)
    learnt = library.numbers(key for key in examples.keys if isinstance(key, str))
    numbers = np.unique(np.r_[library.sample.number, best, np.array([*learnt.values()], int)])
    pool = library.shots.fetch(numbers, linked=True)
    field = Field(lens, pool.points)
    field.distances(examples.keys, examples.placed)  # now, so that the next round need not
    return pool, field
