"""Ridge regression of many columns, each on the rows that have labels in it.

Columns that are labelled on the same rows share one solve, and those that lack only a few rows
share most of the work.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from klnp_spark.core.arrays import spans
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.sample import masks


def dual(gram: np.ndarray, labels: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
    """(rows, columns) coefficients, zero where there is no label. `gram` is overwritten."""
    gram[np.diag_indices(len(gram))] += ridge + 1e-5 * gram.diagonal().max()
    parts, out = list(masks(labels)), np.zeros(targets.shape, np.float32)
    inverse = None
    if sum(len(rows) ** 3 for rows, _ in parts) > 4 * len(gram) ** 3:
        inverse = _solve(gram.copy(), np.eye(len(gram), dtype=gram.dtype))
    for rows, columns in parts:
        wanted = targets[np.ix_(rows, columns)]
        if inverse is None or 2 * len(rows) < len(gram):
            alone = len(parts) == 1 and len(rows) == len(gram)
            theirs = gram if alone else gram[rows].take(rows, axis=1)
            out[np.ix_(rows, columns)] = _solve(theirs, wanted)
            continue
        # The other rows are given the targets at which their coefficients vanish.
        missing = np.flatnonzero(labels[:, columns[0]] == UNKNOWN)
        found = inverse @ np.where(labels[:, columns] == UNKNOWN, 0, targets[:, columns])
        if len(missing):
            theirs = inverse[missing]
            found -= theirs.T @ _solve(theirs.take(missing, axis=1), found[missing])
        out[np.ix_(rows, columns)] = found[rows]
    return out


def primal(design: np.ndarray, labels: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
    """(regressors, columns) coefficients."""
    if len(design) <= 2 * design.shape[1]:
        return design.T @ dual(design @ design.T, labels, targets, ridge)
    whole, moment = _gram(design), design.T @ np.where(labels == UNKNOWN, 0, targets)
    penalty = np.eye(len(whole)) * (ridge + 1e-6 * whole.diagonal()[:-1].max())
    for rows, columns in masks(labels):
        if 2 * len(rows) < len(design):
            gram = _gram(design[rows])
        else:
            gram = whole - _gram(design[labels[:, columns[0]] == UNKNOWN])
        moment[:, columns] = _solve(gram + penalty, moment[:, columns])
    return moment


def _gram(design: np.ndarray) -> np.ndarray:
    """Products in float32, which is twice as fast, and their long sum in float64."""
    gram = np.zeros((design.shape[1],) * 2)
    for rows in spans(len(design), 4096):
        gram += design[rows].T @ design[rows]
    return gram


def _solve(matrix: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For a positive definite `matrix`, which is overwritten."""
    factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return cho_solve(factor, sides.astype(matrix.dtype, copy=False), check_finite=False)
