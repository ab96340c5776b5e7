"""The small quadratic programme behind each row of W.

For positive definite G, w = u/Σu where u minimises ½uᵀGu − Σu over u ≥ 0.
"""

import numpy as np

from klnp_spark.core.jit import kernel

_SWEEPS = 4  # of coordinate descent, to guess which weights are positive
_SLACK = 1e-9  # how far an optimality condition may be missed


def solve_qps(gram: np.ndarray) -> tuple[np.ndarray, int]:
    """(n, k) weights for (n, k, k) symmetric matrices, and how many rows were handed to OSQP."""
    weights = np.empty(gram.shape[:2])
    optimal = np.empty(len(gram), np.bool_)
    _active_set(gram, weights, optimal)
    failed = np.flatnonzero(~optimal)
    for row in failed:
        weights[row] = solve_with_osqp(gram[row])
    return weights, len(failed)


def solve_with_osqp(gram: np.ndarray) -> np.ndarray:
    """One row's weights from the general solver, which also copes with a singular G."""
    import osqp  # slow to import and seldom needed
    from scipy import sparse

    k = len(gram)
    solver = osqp.OSQP()
    solver.setup(
        sparse.csc_matrix(np.triu(gram)),
        np.zeros(k),
        sparse.csc_matrix(np.vstack([np.ones(k), np.eye(k)])),
        np.r_[1.0, np.zeros(k)],
        np.ones(k + 1),
        eps_abs=1e-10,
        eps_rel=1e-10,
        max_iter=50_000,
        verbose=False,
    )
    weights = solver.solve(raise_error=False).x
    weights[weights < 1e-9] = 0
    return weights / weights.sum()


@kernel
def _active_set(grams: np.ndarray, weights: np.ndarray, optimal: np.ndarray) -> None:
    """Block principal pivoting: solve on a guessed support, then swap all that break optimality."""
    k = grams.shape[1]
    gradient, solution = np.empty(k), np.empty(k)
    support, positive = np.empty(k, np.int64), np.empty(k, np.bool_)
    factor = np.empty((k, k + 1))
    for row in range(len(grams)):
        gram, u = grams[row], weights[row]
        _guess(gram, u, gradient)
        for p in range(k):
            positive[p] = u[p] > 0
        fewest, chances = k + 1, 3
        optimal[row] = False
        for _ in range(10 * k):
            size = 0
            for p in range(k):
                support[size] = p
                size += positive[p]
                u[p], gradient[p] = 0.0, -1.0
            if not _solve_on(gram, support, np.int64(size), factor, solution):
                break
            for at in range(size):
                u[support[at]] = solution[at]
                for q in range(k):
                    gradient[q] += solution[at] * gram[support[at], q]
            wrong, last, total, drift = 0, 0, 0.0, 0.0
            for p in range(k):
                total += u[p]
                if positive[p]:
                    drift = max(drift, abs(gradient[p]))
                if u[p] < 0 if positive[p] else gradient[p] < -_SLACK:
                    wrong, last = wrong + 1, p
            if wrong == 0:
                optimal[row] = drift <= _SLACK and total > 0
                for p in range(k):
                    u[p] /= total
                break
            # Swapping them all can cycle. Swapping only the last cannot, so fall back on that.
            chances = 3 if wrong < fewest else chances - 1
            fewest = min(fewest, wrong)
            for p in range(0 if chances >= 0 else last, last + 1):
                positive[p] = u[p] >= 0 if positive[p] else gradient[p] < -_SLACK


@kernel
def _guess(gram: np.ndarray, u: np.ndarray, gradient: np.ndarray) -> None:
    for p in range(len(u)):
        u[p], gradient[p] = 0.0, -1.0
    for _ in range(_SWEEPS):
        for p in range(len(u)):
            step = max(-u[p], -gradient[p] / gram[p, p])
            if step != 0:
                u[p] += step
                for q in range(len(u)):
                    gradient[q] += step * gram[p, q]


@kernel
def _solve_on(
    gram: np.ndarray, support: np.ndarray, size: int, factor: np.ndarray, out: np.ndarray
) -> bool:
    """Solve G[support, support]·out = 1 by elimination. False if G is not positive definite."""
    for p in range(size):
        for q in range(p + 1):
            factor[p, q] = gram[support[p], support[q]]
        out[p] = 1.0
    for p in range(size - 1, -1, -1):
        if not factor[p, p] > 1e-13:
            return False
        inverse = factor[p, p] = 1 / factor[p, p]
        for q in range(p):
            share = factor[p, q] * inverse
            out[q] -= share * out[p]
            for r in range(q + 1):
                factor[q, r] -= share * factor[p, r]
    for p in range(size):
        total = out[p]
        for q in range(p):
            total -= factor[p, q] * out[q]
        out[p] = total * factor[p, p]
    return True
