"""The weights of a row's neighbours: those that best reconstruct it, or Gaussian ones.

Reconstruction minimises wᵀGw with Σw = 1 and w ≥ 0, for the row's local Gram matrix G.
"""

import math
from dataclasses import dataclass

import numpy as np

from klnp_spark.core.arrays import spans
from klnp_spark.core.jit import bare_kernel, kernel
from klnp_spark.core.kernels import DOT_KERNELS, DotKernel
from klnp_spark.core.prefetch import prefetch
from klnp_spark.core.qp import solve_qps
from klnp_spark.core.space import Space
from klnp_spark.core.topk import measure_pairs

# With a ridge below this, float32 rounding in G would show in the weights.
_WIDE_BELOW = 5e-4
_FLAT = 1e-9  # as γ falls, the RBF kernel's G becomes the linear kernel's


@dataclass(frozen=True)
class Rule:
    """How neighbours get their weights."""

    kind: str = "rbf"  # a kernel; or "gaussian" for exp(−γd²), and "row gaussian" to sum to 1
    k: int = 30
    gamma: float | None = None  # None gives a row 1 / its k-th squared distance
    narrowing: float = 1.0  # multiplies γ
    ridge: float = 1e-3
    degree: int = 3
    coef0: float = 1.0

    def dot_kernel(self, space: Space) -> DotKernel | None:
        if self.kind not in DOT_KERNELS:
            return None
        gamma = self.gamma or DotKernel.natural_gamma(self.kind, space)
        return DotKernel(self.kind, gamma, self.degree, self.coef0, space)

    def weights(
        self, points: np.ndarray, rows: np.ndarray, neighbours: np.ndarray, space: Space
    ) -> tuple[np.ndarray, int]:
        """(n, k) weights of points[neighbours] for points[rows], and how many rows OSQP solved."""
        weights, rescued = np.empty(neighbours.shape), 0
        k = neighbours.shape[1]
        for batch in spans(len(rows) if k else 0, 2**16 // (k * k or 1)):
            some = points, rows[batch], neighbours[batch], space
            if self.kind.endswith("gaussian"):
                weights[batch] = self._gaussian(*some)
            else:
                weights[batch], failed = solve_qps(self.local_grams(*some))
                rescued += failed
        return weights, rescued

    def local_grams(
        self, points: np.ndarray, rows: np.ndarray, neighbours: np.ndarray, space: Space
    ) -> np.ndarray:
        """(n, k, k) G_pq = K_ii − K_ip − K_iq + K_pq, with the ridge added.

        Each G is scaled to a mean diagonal of 1, which leaves its weights as they are.
        """
        if dot_kernel := self.dot_kernel(space):
            return dot_kernel.local_grams(points[np.column_stack([rows, neighbours])], self.ridge)
        dtype = np.float64 if self.ridge < _WIDE_BELOW else np.float32
        k = neighbours.shape[1]
        # Zeros pad the offsets to whole blocks of rows and whole vectors of columns.
        offsets = np.zeros((-(-k // 3) * 3, -(-len(space.scale) // 8) * 8), dtype)
        dots = np.empty((len(rows), len(offsets), len(offsets)))
        _offset_dots(points, rows, neighbours, space.scale, offsets, dots)
        gram = np.empty((len(rows), k, k))
        width = (0.0, _FLAT) if self.kind == "linear" else (self._gamma(space), self.narrowing)
        _rbf_gram(dots, *width, self.ridge, gram)
        return gram

    def _gamma(self, space: Space) -> float:
        """For embedded points, or 0 where each row has its own."""
        return (self.gamma or 0.0) / space.unit**2

    def _gaussian(
        self, points: np.ndarray, rows: np.ndarray, neighbours: np.ndarray, space: Space
    ) -> np.ndarray:
        pairs = np.repeat(rows, neighbours.shape[1]).astype(np.int32), neighbours.ravel()
        distance = measure_pairs(points, space.scale, *pairs).reshape(neighbours.shape)
        return self.by_distance(distance, self._gamma(space))

    def by_distance(self, distance: np.ndarray, gamma: float = 0) -> np.ndarray:
        """Weights from (n, k) squared distances. With no `gamma`, each row has its own."""
        own = 1 / np.maximum(distance.max(axis=1, keepdims=True), 1e-300)
        power = distance * (gamma or own) * self.narrowing
        if self.kind == "gaussian":
            return np.exp(-power)
        weights = np.exp(power.min(axis=1, keepdims=True) - power)
        return weights / weights.sum(axis=1, keepdims=True)


# What `auto`'s links are made from. Among noisy features, reconstruction gives far neighbours
# weight just for lying in another direction, and walks then stray from their cluster.
NEAREST = Rule("row gaussian", k=10, narrowing=4.0)


@bare_kernel
def _offset_dots(
    points: np.ndarray,
    rows: np.ndarray,
    neighbours: np.ndarray,
    scale: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """The lower triangle of z_p·z_q, where z_p is the offset from a row to its p-th neighbour."""
    for at in range(len(rows)):
        centre, dots = points[rows[at]], out[at]
        for p in range(neighbours.shape[1]):
            prefetch(points, neighbours[min(at + 1, len(rows) - 1), p])
            point, offset = points[neighbours[at, p]], offsets[p]
            for column in range(len(scale)):
                offset[column] = (np.float64(point[column]) - centre[column]) * scale[column]
        # Three rows against three, with all nine sums in registers: BLAS is slow on so small a job.
        for p in range(0, len(offsets), 3):
            a, b, c = offsets[p], offsets[p + 1], offsets[p + 2]
            for q in range(0, p + 1, 3):
                x, y, z = offsets[q], offsets[q + 1], offsets[q + 2]
                ax = ay = az = bx = by = bz = cx = cy = cz = offsets.dtype.type(0)
                for i in range(len(a)):
                    ax, ay, az = ax + a[i] * x[i], ay + a[i] * y[i], az + a[i] * z[i]
                    bx, by, bz = bx + b[i] * x[i], by + b[i] * y[i], bz + b[i] * z[i]
                    cx, cy, cz = cx + c[i] * x[i], cy + c[i] * y[i], cz + c[i] * z[i]
                dots[p, q], dots[p, q + 1], dots[p, q + 2] = ax, ay, az
                dots[p + 1, q], dots[p + 1, q + 1], dots[p + 1, q + 2] = bx, by, bz
                dots[p + 2, q], dots[p + 2, q + 1], dots[p + 2, q + 2] = cx, cy, cz


@kernel
def _rbf_gram(
    dots: np.ndarray, gamma: float, narrowing: float, ridge: float, out: np.ndarray
) -> None:
    """G_pq = a_p·a_q + K_ip·K_iq·(exp(2γ z_p·z_q) − 1), where a = 1 − K_i.

    This form has no cancellation, however small γ is.
    """
    k = out.shape[1]
    power, unlike = np.empty(k), np.empty(k)
    for row in range(len(dots)):
        dot, gram = dots[row], out[row]
        farthest = trace = 1e-300
        for p in range(k):
            farthest = max(farthest, dot[p, p])
        width = narrowing * (gamma if gamma > 0 else 1 / farthest)
        for p in range(k):
            power[p] = width * dot[p, p]
            unlike[p] = -math.expm1(-power[p])
            trace += 2 * unlike[p]
        for p in range(k):
            line, products, own = gram[p], dot[p], unlike[p]
            if width * farthest <= 2:
                for q in range(p):
                    line[q] = (1 - own) * (1 - unlike[q]) * _expm1(2 * width * products[q])
            else:
                for q in range(p):
                    between = math.exp(min(2 * width * products[q] - power[p] - power[q], 0.0))
                    line[q] = between - (1 - own) * (1 - unlike[q])
            for q in range(p):
                line[q] = gram[q, p] = (line[q] + own * unlike[q]) * (k / trace)
            line[p] = 2 * own * (k / trace) + ridge


@kernel
def _expm1(x: float) -> float:
    """exp(x) − 1 to 1e-12 for |x| ≤ 4, in a form that vectorises: a series, then doublings."""
    small = x * (1 / 32)
    value = 1 / 120 + small * (1 / 720 + small * (1 / 5040 + small * (1 / 40320)))
    value = small * (1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24 + small * value))))
    for _ in range(5):
        value *= value + 2
    return value
