"""Reconstruction weights: minimise wᵀGw with Σw = 1 and w ≥ 0, for each row's local Gram matrix."""

import math

import numpy as np

from klnp_spark.core.arrays import spans
from klnp_spark.core.jit import kernel
from klnp_spark.core.qp import solve_qps

# With a ridge below this, float32 rounding in G would show in the weights.
_WIDE_BELOW = 5e-4


def reconstruction_weights(
    points: np.ndarray,
    rows: np.ndarray,
    neighbours: np.ndarray,
    scale: np.ndarray,
    gamma: float | None,
    ridge: float,
) -> tuple[np.ndarray, int]:
    """(n, k) weights of points[neighbours] for points[rows], and how many rows OSQP solved."""
    weights, rescued = np.empty(neighbours.shape), 0
    k = neighbours.shape[1]
    for batch in spans(len(rows) if k else 0, 2**17 // (k * max(k, len(scale)) or 1)):
        gram = local_grams(points, rows[batch], neighbours[batch], scale, gamma, ridge)
        weights[batch], failed = solve_qps(gram)
        rescued += failed
    return weights, rescued


def local_grams(
    points: np.ndarray,
    rows: np.ndarray,
    neighbours: np.ndarray,
    scale: np.ndarray,
    gamma: float | None,
    ridge: float,
) -> np.ndarray:
    """(n, k, k) G_pq = K_ii − K_ip − K_iq + K_pq under the RBF kernel, with the ridge added.

    Each G is scaled to a mean diagonal of 1, which leaves its weights as they are. With `gamma`
    None, a row uses 1 / its k-th squared distance.
    """
    dtype = np.float64 if ridge < _WIDE_BELOW else np.float32
    offsets = np.empty((*neighbours.shape, len(scale)), dtype)
    _offsets(points, rows, neighbours, scale.astype(points.dtype), offsets)
    gram = np.empty((*neighbours.shape, neighbours.shape[1]))
    _rbf_gram(offsets @ offsets.transpose(0, 2, 1), gamma or 0.0, ridge, gram)
    return gram


@kernel
def _offsets(
    points: np.ndarray, rows: np.ndarray, neighbours: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    for at in range(len(rows)):
        centre = points[rows[at]]
        for slot in range(neighbours.shape[1]):
            point = points[neighbours[at, slot]]
            for column in range(len(scale)):
                gap = out.dtype.type(point[column] - np.float64(centre[column]))
                out[at, slot, column] = gap * scale[column]


@kernel
def _rbf_gram(dots: np.ndarray, gamma: float, ridge: float, out: np.ndarray) -> None:
    """From dot products of offsets z: G_pq = a_p·a_q + K_ip·K_iq·(exp(2γ z_p·z_q) − 1), a = 1 − K.

    This form has no cancellation, however small γ is.
    """
    k = dots.shape[1]
    similar, unlike = np.empty(k), np.empty(k)
    for row in range(len(dots)):
        dot, gram = dots[row], out[row]
        farthest = 1e-300
        for p in range(k):
            farthest = max(farthest, dot[p, p])
        width = gamma if gamma > 0 else 1 / farthest
        trace = 1e-300
        for p in range(k):
            unlike[p] = -math.expm1(-width * dot[p, p])
            similar[p] = 1 - unlike[p]
            trace += 2 * unlike[p]
        for p in range(k):
            for q in range(p):
                power = 2 * width * dot[p, q]
                if abs(power) < 1e-3:
                    joint = similar[p] * similar[q] * math.expm1(power)
                else:
                    ends = width * (np.float64(dot[p, p]) + dot[q, q])
                    joint = math.exp(min(power - ends, 0.0)) - similar[p] * similar[q]
                gram[p, q] = gram[q, p] = (unlike[p] * unlike[q] + joint) * (k / trace)
            gram[p, p] = 2 * unlike[p] * (k / trace) + ridge
