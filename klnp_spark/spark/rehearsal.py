"""Getting the kernels ready while Spark starts."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from klnp_spark.core.cells import train_cells
from klnp_spark.core.copies import find_leaders
from klnp_spark.core.lanes import LANES, MOST_LANES, spread_bits
from klnp_spark.core.search import Nodes, Search
from klnp_spark.core.solver import Solver
from klnp_spark.core.space import fit_space, moments, pool
from klnp_spark.core.topk import Nearest
from klnp_spark.core.weights import Rule

_SHOTS, _K = 40, 3


def prepare_kernels() -> None:
    """Load them. On the first run after installing, have another process compile them instead."""
    if any(Path(spread_bits.stats.cache_path).glob("lanes.spread_bits-*.nbi")):
        rehearse()
    else:
        quiet = subprocess.DEVNULL
        subprocess.Popen([sys.executable, "-m", __name__], stdin=quiet, stdout=quiet, stderr=quiet)


def rehearse() -> None:
    """Rank a few shots, which calls each kernel as a job on float32 features does."""
    points = np.random.default_rng(0).random((_SHOTS, 2), np.float32)
    space, key = fit_space(pool([moments(points)]), "none"), np.arange(_SHOTS)
    for precision in np.float32, np.float64:  # the pilot's views are joined in the latter
        find_leaders(points.astype(precision), space, 0.0)
    cells = train_cells(points, space, 1)
    search = Search(cells, _K, Nodes(key, cells.assign(points), points, np.full(_SHOTS, np.inf)))
    search.within(None)
    nearest = Nearest(_SHOTS, _K)
    nearest.offer(search.found())
    neighbour = nearest.key.astype(np.int32)
    weight = Rule(k=_K).weights(points, key, neighbour, space)[0]
    starts = np.arange(_SHOTS + 1, dtype=np.int32) * _K
    solver = Solver(starts, neighbour.ravel(), weight.ravel() / 2, 0)
    for lanes in range(LANES, MOST_LANES + 1, LANES):
        solver.longest_walk(np.ones((_SHOTS, lanes), bool))
    solver.reach(np.ones(_SHOTS, np.uint64), np.empty(0, np.uint64))


if __name__ == "__main__":
    rehearse()
    # A decoder needs these only once it has compiled the shot detector.
    from klnp_spark.media.views import WIDTHS, describe

    describe(np.zeros((256, 384, 3), np.uint8), reversed(WIDTHS))
