"""Other ways to rank from a few labels. Each gives (shots, concepts) scores.

The supervised ones choose their parameters by three-fold cross-validation of MAP.
"""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import solve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC

Ranker = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # train, its truth, test


def mean_ap(scores: np.ndarray, truth: np.ndarray) -> float:
    found = [
        average_precision_score(y, s) for y, s in zip(truth.T, scores.T, strict=True) if y.any()
    ]
    return float(np.mean(found)) if found else 0.0


def _each(make: Callable, train: np.ndarray, truth: np.ndarray, test: np.ndarray) -> np.ndarray:
    return np.column_stack(
        [
            make().fit(train, y).decision_function(test) if y.std() else np.zeros(len(test))
            for y in truth.T
        ]
    )


def _rbf(gamma: float, train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    return [np.exp(-gamma * euclidean_distances(x, train, squared=True)) for x in (train, test)]


def _logistic(c: float) -> Ranker:
    return partial(
        _each, partial(LogisticRegression, alpha=1 / c, max_iter=300, solver="newton-cholesky")
    )


def _svm(gamma: float, c: float) -> Ranker:
    def rank(train: np.ndarray, truth: np.ndarray, test: np.ndarray) -> np.ndarray:
        among, across = _rbf(gamma, train, test)
        return _each(partial(SVC, C=c, kernel="precomputed"), among, truth, across)

    return rank


def _kernel_ridge(gamma: float, ridge: float) -> Ranker:
    def rank(train: np.ndarray, truth: np.ndarray, test: np.ndarray) -> np.ndarray:
        among, across = _rbf(gamma, train, test)
        among[np.diag_indices(len(among))] += ridge
        return across @ solve(among, truth - truth.mean(axis=0), assume_a="pos")

    return rank


def supervised(points: np.ndarray, truth: np.ndarray, shown: np.ndarray) -> dict[str, np.ndarray]:
    points = points - points.mean(axis=0)
    points /= np.sqrt(np.square(points).sum(axis=1).mean())
    gammas = 0.5, 1, 2, 4
    grids = {
        "logistic": [_logistic(c) for c in (1, 10, 100)],
        "RBF SVM": list(itertools.starmap(_svm, itertools.product(gammas, (1, 10)))),
        "kernel ridge": list(itertools.starmap(_kernel_ridge, itertools.product(gammas, (0.1, 1)))),
    }
    rows = np.random.default_rng(0).permutation(np.flatnonzero(shown))[:900]
    x, y = points[rows], truth[rows][:, :: -(-truth.shape[1] // 14)]
    folds = [np.arange(len(rows)) % 3 == fold for fold in range(3)]

    def merit(rank: Ranker) -> float:
        return sum(mean_ap(rank(x[~out], y[~out], x[out]), y[out]) for out in folds)

    return {
        name: max(grid, key=merit)(points[shown], truth[shown], points)
        for name, grid in grids.items()
    }


def semi_supervised(
    points: np.ndarray, truth: np.ndarray, shown: np.ndarray
) -> dict[str, np.ndarray]:
    search = NearestNeighbors(n_neighbors=11).fit(points)
    distance, near = search.kneighbors(points)
    graph = search.kneighbors_graph(points)

    def spread(labels: np.ndarray) -> np.ndarray:
        model = LabelSpreading(kernel=lambda *_: graph, alpha=0.8, max_iter=100)
        return model.fit(points, np.where(shown, labels, -1)).label_distributions_

    if not (truth.sum(axis=1) == 1).all():
        return {"LabelSpreading": np.column_stack([spread(y)[:, -1] for y in truth.T])}
    import graphlearning

    classes = truth.argmax(axis=1)
    weights = graphlearning.weightmatrix.knn(None, 10, knn_data=(near, distance))
    solvers = {"Laplace": graphlearning.ssl.laplace, "Poisson": graphlearning.ssl.poisson}
    return {"LabelSpreading": spread(classes)} | {
        name: solver(weights).fit(np.flatnonzero(shown), classes[shown])
        for name, solver in solvers.items()
    }
