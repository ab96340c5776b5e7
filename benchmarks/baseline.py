"""KLNP as a good engineer would script it for one machine, on every core.

python benchmarks/baseline.py exact|approximate JOB_FOLDER SCORES.parquet [K]
"""

import os
import sys
from multiprocessing import get_context

import numpy as np
import osqp
import pandas as pd
import pyarrow.parquet as pq
from scipy import sparse
from scipy.sparse.linalg import bicgstab
from threadpoolctl import threadpool_limits

K, RIDGE = 30, 1e-3
shared: dict = {}  # inherited by the forked workers


def exact_neighbours(points: np.ndarray) -> np.ndarray:
    import faiss

    return faiss.knn(points, points, K + 1)[1][:, 1:]


def approximate_neighbours(points: np.ndarray, cores: int = -1) -> np.ndarray:
    from pynndescent import NNDescent

    index = NNDescent(
        points, n_neighbors=K + 1, n_trees=4, max_candidates=20, n_iters=3, n_jobs=cores
    )
    return index.neighbor_graph[0][:, 1:]


def grams(points: np.ndarray, rows: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    offsets = points[neighbours] - points[rows, None]
    dots = offsets @ offsets.transpose(0, 2, 1)
    lengths = np.einsum("nii->ni", dots)
    gamma = 1 / lengths.max(axis=1)[:, None]
    own = np.exp(-gamma * lengths)
    between = np.exp(-gamma[:, None] * (lengths[:, None] + lengths[:, :, None] - 2 * dots))
    gram = (1 - own[:, None] - own[:, :, None] + between).astype(np.float64)
    return gram * K / np.einsum("nii->n", gram)[:, None, None] + RIDGE * np.eye(K)


def osqp_weights(gram: np.ndarray) -> np.ndarray:
    """One workspace, updated with each row's matrix."""
    column, row = np.tril_indices(K)
    solver = osqp.OSQP()
    solver.setup(
        sparse.csc_matrix((gram[0, row, column], (row, column))),
        np.zeros(K),
        sparse.csc_matrix(np.vstack([np.ones(K), np.eye(K)])),
        np.r_[1.0, np.zeros(K)],
        np.ones(K + 1),
        eps_abs=1e-5,
        eps_rel=1e-5,
        verbose=False,
    )
    weights = np.empty(gram.shape[:2])
    for at, upper in enumerate(np.ascontiguousarray(gram[:, row, column])):
        solver.update(Px=upper)
        weights[at] = solver.solve(raise_error=False).x
    return weights


def _weights(rows: np.ndarray) -> np.ndarray:
    return osqp_weights(grams(shared["points"], rows, shared["neighbours"][rows]))


def _scores(concept: int) -> np.ndarray:
    return bicgstab(shared["system"], shared["source"][:, concept], rtol=1e-5)[0]


def _on_all_cores(function, items) -> list:
    with threadpool_limits(1), get_context("fork").Pool(os.cpu_count()) as pool:
        return pool.map(function, items)


def main(search: str, folder: str, out: str) -> None:
    table = pq.read_table(f"{folder}/features")
    ids = pd.Index(table["id"].to_pandas())
    labels = pd.read_parquet(f"{folder}/labels.parquet", read_dictionary=["id", "concept"])
    labels = labels.pivot(index="id", columns="concept", values="label")
    labelled = ids.get_indexer(labels.index)
    free = np.setdiff1d(np.arange(len(ids)), labelled)
    scores = np.zeros((len(ids), labels.shape[1]), np.float32)
    scores[labelled] = labels
    views = table.column_names[1:]
    for view in views:
        points = table[view].combine_chunks().flatten().to_numpy().reshape(len(ids), -1).copy()
        neighbours = (exact_neighbours if search == "exact" else approximate_neighbours)(points)
        shared.update(points=points, neighbours=neighbours)
        batches = np.array_split(np.arange(len(ids)), len(ids) // 500)
        weights = np.concatenate(_on_all_cores(_weights, batches))
        weights[weights < 1e-5] = 0
        weights /= weights.sum(axis=1, keepdims=True)
        graph = sparse.csr_array((weights.ravel(), neighbours.ravel(), np.arange(len(ids) + 1) * K))
        graph.eliminate_zeros()
        graph = graph[free]
        shared["system"] = (sparse.eye_array(len(free)) - graph[:, free]).tocsr()
        shared["source"] = graph[:, labelled] @ labels.to_numpy(float)
        scores[free] += np.array(_on_all_cores(_scores, range(labels.shape[1]))).T / len(views)
    pd.DataFrame(scores, ids, list(labels.columns)).to_parquet(out)


if __name__ == "__main__":
    K = int(sys.argv[4]) if sys.argv[4:] else K
    main(*sys.argv[1:4])
