"""The search and QP kernels beside the best libraries. Every contender gets one core.

python benchmarks/routines.py exact|approximate|qp ...
"""

import sys
import time
from collections.abc import Callable

import baseline
import data
import faiss
import numpy as np
from measure import verdict
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from klnp_spark.core.cells import train_cells
from klnp_spark.core.qp import solve_qps
from klnp_spark.core.recall import Pairs, measure_recall
from klnp_spark.core.search import Nodes, Search
from klnp_spark.core.space import fit_space, moments, pool

K = 30


def ours(points: np.ndarray, recall: float | None = None) -> np.ndarray:
    """All that the job does for one block: cells, choosing the probes, and the search."""
    rng = np.random.default_rng(0)
    space = fit_space(pool([moments(points)]), "none")
    cells = train_cells(points[rng.random(len(points)) < 0.1], space, len(points) // 160)
    cell = cells.assign(points)
    key = np.argsort(cell, kind="stable")
    nodes, probes = Nodes(key, cell[key], points[key], np.full(len(key), np.inf)), None
    if recall:
        chosen = np.sort(rng.choice(len(key), 1000, replace=False))
        sample = Nodes(*(array[chosen] for array in nodes))
        exact = Search(cells, K, nodes, sample)
        exact.receive(None, mutual=False)
        truth = exact.found().key.reshape(-1, K)
        pairs = Pairs(cells, sample.point, sample.cell, cell[truth], recall)
        width = pairs.probes(points[truth[pairs.far]])
        probes = cells.probes(nodes.point, nodes.cell, width)
    search = Search(cells, K, nodes)
    search.within(probes)
    return search.found().key.reshape(-1, K)[np.argsort(key)]


def race(points: np.ndarray, contenders: dict[str, Callable]) -> dict[str, float]:
    rows = np.random.default_rng(1).choice(len(points), 2000, replace=False)
    wide = points.astype(np.float64)
    truth = NearestNeighbors(n_neighbors=K + 1).fit(wide).kneighbors(wide[rows])[1][:, 1:]
    seconds = {}
    for name, search in contenders.items():
        search(points[:5000].copy())  # compile
        start = time.perf_counter()
        found = search(points)
        seconds[name] = time.perf_counter() - start
        print(f"{name}: {seconds[name]:.1f} s, recall {measure_recall(found[rows], truth)[0]:.4f}")
    return seconds


def exact() -> None:
    contenders = {
        "klnp": ours,
        "faiss flat": baseline.exact_neighbours,
        "scikit-learn": lambda x: NearestNeighbors(n_neighbors=K).fit(x).kneighbors()[1],
    }
    first, *rivals = race(data.features(61_901, 225), contenders).values()
    verdict("Exact search, over the faster rival", min(rivals) / first, 2.5)


def hnsw(points: np.ndarray) -> np.ndarray:
    index = faiss.IndexHNSWFlat(points.shape[1], 16)
    index.hnsw.efSearch = 52
    index.add(points)
    return index.search(points, K + 1)[1]


def approximate() -> None:
    contenders = {
        "klnp": lambda x: ours(x, 0.98),
        "faiss HNSW": hnsw,
        "PyNNDescent": lambda x: baseline.approximate_neighbours(x, cores=1),
    }
    first, graph, descent = race(data.features(500_000, 225), contenders).values()
    verdict("Approximate search, over faiss HNSW", graph / first, 3)
    verdict("Approximate search, over PyNNDescent", descent / first, 1)


def qp() -> None:
    points = data.features(20_000, 225)
    grams = baseline.grams(points, np.arange(len(points)), ours(points))
    grams = (grams + grams.transpose(0, 2, 1)) / 2  # float32 rounding left them a little lopsided
    seconds, answers = [], []
    for name, solve in ("klnp", lambda g: solve_qps(g)[0]), ("OSQP", baseline.osqp_weights):
        solve(grams[:10])
        start = time.perf_counter()
        answers.append(solve(grams))
        seconds.append(time.perf_counter() - start)
        print(f"{name}: {seconds[-1] / len(grams) * 1e6:.1f} µs a row")
    print(f"Largest difference in a weight: {np.abs(answers[0] - answers[1]).max():.1e}")
    verdict("QP, over OSQP with a reused workspace", seconds[1] / seconds[0], 8)


if __name__ == "__main__":
    with threadpool_limits(1):
        for case in sys.argv[1:]:
            {"exact": exact, "approximate": approximate, "qp": qp}[case]()
