"""The methods by the book, in float64, with none of the product's code: independent answers."""

import numpy as np
import osqp
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels


def neighbours(points, k):
    """Rows are in the order of their ids, so a stable sort breaks ties by id."""
    distances = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1, kind="stable")[:, : min(k, len(points) - 1)]


def gram(points, row, near, gamma=None, ridge=1e-3):
    distances = cdist(*[points[[row, *near]]] * 2, "sqeuclidean")
    kernel = np.exp(-distances * (gamma or 1 / distances[0].max()))
    local = kernel[0, 0] - kernel[0, 1:, None] - kernel[0, None, 1:] + kernel[1:, 1:]
    return local + ridge * np.trace(local) / len(near) * np.eye(len(near))


def simplex_qp(matrix):
    k = len(matrix)
    solver = osqp.OSQP()
    solver.setup(
        sparse.csc_matrix(np.triu(matrix / matrix.diagonal().mean())),
        np.zeros(k),
        sparse.csc_matrix(np.vstack([np.ones((1, k)), np.eye(k)])),
        np.r_[1.0, np.zeros(k)],
        np.r_[1.0, np.full(k, np.inf)],
        eps_abs=1e-11,
        eps_rel=1e-11,
        max_iter=100_000,
        verbose=False,
    )
    return solver.solve(raise_error=True).x


def weights(points, k, gamma=None, ridge=1e-3):
    points = np.asarray(points, np.float64)
    matrix = np.zeros((len(points), len(points)))
    for row, near in enumerate(neighbours(points, k)):
        matrix[row, near] = simplex_qp(gram(points, row, near, gamma, ridge))
    return matrix


def harmonic(matrix, labels):
    """f_U = (I − W_UU)⁻¹ W_UL f_L for each column of `labels`, where −1 is unknown."""
    matrix, scores = sparse.csr_array(matrix), labels.astype(np.float64)
    masks, mask_of = np.unique(labels < 0, axis=1, return_inverse=True)
    for number, free in enumerate(masks.T):
        columns = mask_of == number
        system = sparse.eye_array(free.sum()) - matrix[free][:, free]
        source = matrix[free][:, ~free] @ scores[~free][:, columns]
        scores[np.ix_(free, columns)] = splu(system.tocsc()).solve(source)
    return scores


def kernel_matrix(points, name, gamma, degree=3, coef0=1.0):
    chosen = {"polynomial": {"degree": degree, "coef0": coef0}, "sigmoid": {"coef0": coef0}}
    options = {} if name == "linear" else {"gamma": gamma} | chosen.get(name, {})
    return pairwise_kernels(points, metric=name, **options)


def kernel_weights(kernel, k, ridge=1e-3):
    """Steps 1 to 3 from a whole kernel matrix. An indefinite G is lifted to be semi-definite."""
    distances = kernel.diagonal()[:, None] - 2 * kernel + kernel.diagonal()
    np.fill_diagonal(distances, np.inf)
    matrix = np.zeros(kernel.shape)
    for row, near in enumerate(np.argsort(distances, axis=1, kind="stable")[:, :k]):
        across = kernel[row, near]
        local = kernel[row, row] - across[:, None] - across + kernel[np.ix_(near, near)]
        local -= min(np.linalg.eigvalsh(local)[0], 0) * np.eye(k)
        matrix[row, near] = simplex_qp(local + ridge * np.trace(local) / k * np.eye(k))
    return matrix


def gaussian_weights(points, k, gamma):
    near, kept = neighbours(points, k), np.zeros((len(points),) * 2)
    np.put_along_axis(kept, near, 1, axis=1)
    return kept * np.exp(-gamma * cdist(points, points, "sqeuclidean"))


def consistency(weights, labels, alpha=0.99):
    affinity = np.maximum(weights, weights.T)
    root = np.sqrt(affinity.sum(axis=1))
    system = np.eye(len(root)) - alpha * affinity / np.outer(root, root)
    return np.linalg.solve(system, np.where(labels < 0, 0, 2 * labels - 1))


def links(points, k=10):
    """The symmetric graph of `auto`, before its rows are scaled."""
    near, distance = neighbours(points, k), cdist(points, points, "sqeuclidean")
    distance, graph = np.take_along_axis(distance, near, axis=1), np.zeros_like(distance)
    np.put_along_axis(graph, near, np.exp(-4 * distance / distance[:, -1:]), axis=1)
    graph /= graph.sum(axis=1, keepdims=True)
    return graph + graph.T
