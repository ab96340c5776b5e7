"""Making a graph symmetric. Each function takes some rows of a matrix and of its transpose."""

import numpy as np
from scipy import sparse


def both_ways(matrix: sparse.csr_array, transposed: sparse.csr_array) -> sparse.csr_array:
    """W + Wᵀ, with rows that sum to 1."""
    return divide_rows(matrix + transposed, 1.0)


def half_normalised(matrix: sparse.csr_array, transposed: sparse.csr_array) -> sparse.csr_array:
    """D^−½ A, where A joins two shots if either has the other as a neighbour."""
    return divide_rows(matrix.maximum(transposed), 0.5)


def normalised(half: sparse.csr_array, transposed: sparse.csr_array) -> sparse.csr_array:
    """S = D^−½ A D^−½ from D^−½ A, whose rows sum to D^½, and its transpose."""
    return _scale_rows(transposed, half.sum(axis=1))


def divide_rows(matrix: sparse.csr_array, power: float) -> sparse.csr_array:
    """Divide each row by a power of its sum."""
    return _scale_rows(matrix, matrix.sum(axis=1) ** power)


def _scale_rows(matrix: sparse.csr_array, divisor: np.ndarray) -> sparse.csr_array:
    data = matrix.data / np.repeat(np.where(divisor > 0, divisor, 1), np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
