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


def bypass_traps(weights: sparse.csr_array, free: np.ndarray) -> sparse.csr_array:
    """Point each trap's rows at where a walk from them first leaves the trap.

    `weights` is (n, n + halo) and `free` marks the rows that no concept clamps.
    """
    for _ in range(_DEPTH):
        trap = _find_traps(weights, free)
        if (trap < 0).all():
            break
        weights = _bypass(weights, trap)
    return weights


def _edge_rows(weights: sparse.csr_array) -> np.ndarray:
    return np.repeat(np.arange(weights.shape[0], dtype=np.int32), np.diff(weights.indptr))


def _keep(weights: sparse.csr_array, edges: np.ndarray) -> sparse.csr_array:
    kept = weights.copy()
    kept.data *= edges
    kept.eliminate_zeros()
    return kept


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
    """(I − W_inside)⁻¹ W_outside, where inside means within one trap."""
    rows = weights.shape[0]
    home = trap[_edge_rows(weights)]
    inside = (home >= 0) & (home == trap[weights.indices])
    within, outside = _keep(weights, inside), _keep(weights, ~inside)
    trapped = np.flatnonzero(trap >= 0)
    trapped = trapped[np.argsort(trap[trapped], kind="stable")]
    plain = np.flatnonzero(trap[:rows] < 0)
    entries = [(np.ones(len(plain)), plain, plain)]
    for size, at in groups(np.bincount(trap[trapped])[trap[trapped]]):
        members = trapped[at].reshape(-1, size)
        for batch in spans(len(members), 2**20 // size**2):
            row, column = np.repeat(members[batch], size), np.tile(members[batch], size).ravel()
            inner = within[row, column].reshape(-1, size, size)
            entries.append((np.linalg.inv(np.eye(size) - inner).ravel(), row, column))
    value, row, column = map(np.concatenate, zip(*entries, strict=True))
    bypassed = sparse.csr_array((value, (row, column)), shape=(rows, rows)) @ outside
    # Rounding in the inverse must not change how much weight a row has.
    total = bypassed.sum(axis=1)
    bypassed.data /= np.repeat(total, np.diff(bypassed.indptr))
    return bypassed
