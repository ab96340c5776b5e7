"""Traps: small groups of near-copies that put nearly all their weight on each other.

A label takes thousands of steps to cross one, which stalls any iteration. Solving each trap
exactly, ahead of time, gives another W with the same scores and no such delay.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from klnp_spark.core.arrays import groups, spans

_STRONG = 0.01  # an edge this heavy binds its ends into one group
_LEAK = 0.03  # a group is a trap if, on average, less of a row's weight leaves it
_LARGEST = 128
_DEPTH = 3  # traps nest: pairs within a scene, scenes within a programme
_FEW = 1e-3  # with a smaller share of rows trapped, any nested traps are too few to matter


def bypass_traps(weights: sparse.csr_array, free: np.ndarray) -> sparse.csr_array:
    """Point each trap's rows at where a walk from them first leaves the trap.

    `weights` is (n, n + halo) and `free` marks the rows that no concept clamps.
    """
    for _ in range(_DEPTH):
        trap = _find_traps(weights, free)
        if (trap >= 0).any():
            weights = _bypass(weights, trap)
        if np.count_nonzero(trap >= 0) < _FEW * len(trap):
            break
    return weights


def _keep(weights: sparse.csr_array, edges: np.ndarray) -> sparse.csr_array:
    indptr = np.cumulative_sum(edges, dtype=np.int32, include_initial=True)[weights.indptr]
    return sparse.csr_array((weights.data[edges], weights.indices[edges], indptr), weights.shape)


def _find_traps(weights: sparse.csr_array, free: np.ndarray) -> np.ndarray:
    """For each column, the number of its trap, or −1."""
    rows, columns = weights.shape
    strong = _keep(weights, (weights.data >= _STRONG) & np.repeat(free, np.diff(weights.indptr)))
    strong.resize((columns, columns))
    count, group = connected_components(strong, connection="strong")
    size = np.bincount(group)
    small = np.flatnonzero((size[group[:rows]] > 1) & (size[group[:rows]] <= _LARGEST))
    edges = weights[small].tocoo()
    home = group[small][edges.row]
    leak = np.bincount(home, edges.data * (home != group[edges.col]), count)
    # A group with no way out is not bypassed: its rows are unreached.
    return np.where(((leak > 0) & (leak < _LEAK * size))[group], group, -1)


def _bypass(weights: sparse.csr_array, trap: np.ndarray) -> sparse.csr_array:
    """Replace the trapped rows by (I − W_inside)⁻¹ W_outside, where inside is within one trap."""
    trapped = np.flatnonzero(trap >= 0)
    trapped = trapped[np.argsort(trap[trapped], kind="stable")]
    rows = weights[trapped]
    outside = _keep(rows, np.repeat(trap[trapped], np.diff(rows.indptr)) != trap[rows.indices])
    within, entries = rows[:, trapped], []
    for size, at in groups(np.bincount(trap[trapped])[trap[trapped]]):
        members = at.reshape(-1, size)
        for batch in spans(len(members), 2**20 // size**2):
            row, column = np.repeat(members[batch], size), np.tile(members[batch], size).ravel()
            inner = within[row, column].reshape(-1, size, size)
            entries.append((np.linalg.inv(np.eye(size) - inner).ravel(), row, column))
    value, row, column = map(np.concatenate, zip(*entries, strict=True))
    bypassed = sparse.csr_array((value, (row, column)), shape=within.shape) @ outside
    # Rounding in the inverse must not change how much weight a row has.
    bypassed.data /= np.repeat(bypassed.sum(axis=1), np.diff(bypassed.indptr))
    order = np.arange(weights.shape[0], dtype=np.int32)
    order[trapped] = len(order) + np.arange(len(trapped))
    # One part with 64-bit indices would widen them all.
    bypassed.indices, bypassed.indptr = sparse.safely_cast_index_arrays(bypassed)
    return sparse.vstack([weights, bypassed], format="csr")[order]
