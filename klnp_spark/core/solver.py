"""Propagation within one block: x = free·(W x) + source, for every concept at once.

W is (n, n + halo). The halo is the nodes of other blocks that this block's rows read; their values
are given. A block with no halo is the whole problem.

The stopping rule bounds the error, not the residual. I − W is an M-matrix, so the error is at most
the largest residual times the longest expected walk before a label or the halo is met.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from klnp_spark.core.arrays import spans
from klnp_spark.core.bicgstab import Scalars, Vectors
from klnp_spark.core.lanes import LANES, MOST_LANES, spread_bits, sweep, zeros
from klnp_spark.errors import ConvergenceError

_PRODUCTS = 40_000  # in one solve
_NARROW_PRODUCTS = 300  # float32 gives way to float64 if one pass needs more
_NARROW_GAIN, _WIDE_GAIN = 1e-6, 1e-10  # the most that one pass can shrink a residual
# Over-relaxing saves a quarter of the work, but a long one-way path can make it diverge. So passes
# in float64, which follow any that fail, do without it.
_SWEEPS, _REACH = 3, 1.4
_DIVERGED = 1e3  # after a pass that multiplies a residual by this, its concept starts afresh
_NOISE = np.random.default_rng(0).standard_normal(10_007) * 1e-3
WALK_RESIDUAL = 0.25  # a walk's length is only needed to within this share

Source = tuple[np.ndarray | slice, np.ndarray]  # some rows and their terms; the others have none


@dataclass(frozen=True)
class Solver:
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray  # float64
    halo: int
    lanes: int = MOST_LANES  # concepts at a time; each takes some 60 bytes a row

    @cached_property
    def _narrow_data(self) -> np.ndarray:
        return self.data.astype(np.float32)

    def reach(self, own: np.ndarray, halo: np.ndarray) -> np.ndarray:
        """Spread bit sets (uint64) from the columns to every row that has a path to them."""
        bits = np.concatenate([own, halo])
        spread_bits(self.indptr, self.indices, bits)
        return bits[: len(own)]

    def longest_walk(self, free: np.ndarray) -> np.ndarray:
        """For each column of `free`, an upper bound on the expected steps among its free rows."""
        halo = np.zeros((self.halo, free.shape[1]), np.float32)
        steps = self.solve(free, (slice(None), free), halo, np.full(free.shape[1], WALK_RESIDUAL))
        return np.maximum(steps.max(axis=0, initial=0), 1) / (1 - WALK_RESIDUAL)

    def solve(
        self,
        free: np.ndarray,
        source: Source | None,
        halo: np.ndarray,
        residual: np.ndarray,
        start: np.ndarray | None = None,
    ) -> np.ndarray:
        """(n, concepts) values, of the halo's type, whose residual is within `residual` by concept.

        `free` is boolean, and a free row must have a path to a row that is not, or to the halo.
        `start` is a first guess.
        """
        out = np.zeros(free.shape, halo.dtype)
        # A few concepts over would cost far more in a pass of their own.
        together = free.shape[1] <= self.lanes * 5 // 4
        for lanes in spans(free.shape[1], free.shape[1] if together else self.lanes):
            if np.isinf(residual[lanes]).all():
                continue
            moving = _lanes(free, lanes)
            x = zeros(len(free) + self.halo, moving.shape[1], np.float64)
            x[len(free) :] = _lanes(halo, lanes)
            if start is not None:
                x[: len(free)] = _lanes(start, lanes)
            given = source and (source[0], _lanes(source[1], lanes))
            self._refine(moving, given, x, _lanes(residual[None], lanes)[0])
            out[:, lanes] = x[: len(free), : lanes.stop - lanes.start]
        return out

    @np.errstate(over="ignore", invalid="ignore")
    def _refine(
        self, free: np.ndarray, source: Source | None, x: np.ndarray, target: np.ndarray
    ) -> None:
        """Correct x in float32 passes, checked in float64, and in float64 if those stall."""
        own = x[: len(free)]
        own *= free
        if source:
            own[source[0]] += source[1] * ~free[source[0]]
        wide, spent, before = False, 0, np.full(len(target), np.inf)
        while True:
            residual = np.empty(free.shape)
            sweep(self.indptr, self.indices, self.data, free, x[:0], x, residual)
            if source:
                residual[source[0]] += source[1]
            residual -= own
            size = _largest(residual)
            open_ = ~(size <= target)
            if not open_.any():
                return
            if not wide and spent and (spoilt := ~(size <= _DIVERGED * before) & open_).any():
                own[free & spoilt] = 0
                wide, before = True, np.full(len(target), np.inf)
                continue
            if spent > _PRODUCTS or not np.isfinite(size).all():
                raise ConvergenceError(
                    f"Propagation did not converge: after {spent} products the residual is "
                    f"{size[open_].max():.1e}, and {target[open_].min():.1e} is needed. Give more "
                    "labels, or raise graph.k, graph.ridge or propagation.tolerance."
                )
            wide |= bool((size > before / 2)[open_].any())
            before, unit = size, np.where(open_, size, np.inf)
            gain = np.minimum(target, size) / unit
            gain = np.maximum(gain / 2, _WIDE_GAIN) if wide else np.maximum(gain, _NARROW_GAIN)
            residual /= unit
            residual = residual.astype(np.float64 if wide else np.float32, copy=False)
            limit = _PRODUCTS // 4 if wide else _NARROW_PRODUCTS
            correction, products = self._correct(free, residual, gain, limit)
            wide |= products >= limit
            spent += products + 10
            own += np.multiply(correction, size, out=residual, casting="same_kind")
            del correction

    def _correct(
        self, free: np.ndarray, residual: np.ndarray, gain: np.ndarray, limit: int
    ) -> tuple[np.ndarray, int]:
        """BiCGSTAB on (I − W)·e = residual, preconditioned by Gauss-Seidel sweeps."""
        wide = residual.dtype == np.float64
        data, reach = (self.data, 1.0) if wide else (self._narrow_data, _REACH)
        work = zeros(len(free) + self.halo, len(gain), residual.dtype)
        product = work[: len(free)]

        def smooth(source: np.ndarray) -> None:
            for _ in range(_SWEEPS):
                sweep(self.indptr, self.indices, data, free, source, work, work, reach)

        smooth(residual)
        vectors, scalars, step = Vectors.start(product.copy()), Scalars(len(gain)), None
        # The usual shadow is the first residual. On a sparse one it breaks down, so add noise.
        shadow = np.resize(_NOISE.astype(residual.dtype), product.shape)
        shadow += product
        products = 0
        while scalars.active.any() and products < limit:
            operand = vectors.operand(step)
            product[:] = operand
            smooth(residual[:0])
            step = scalars.steer(vectors.sums(shadow, operand, product), gain)
            vectors.advance(step, product)
            products += 1
        # A last smoothing leaves the rough part of the error, which shows most in a residual, out.
        product[:] = np.nan_to_num(vectors.x, copy=False, posinf=0, neginf=0)
        smooth(residual)
        return product, products


def _lanes(array: np.ndarray, lanes: slice) -> np.ndarray:
    """Some columns of `array`, padded with zeros to whole registers."""
    out = np.zeros((len(array), -((lanes.start - lanes.stop) // LANES) * LANES), array.dtype)
    out[:, : lanes.stop - lanes.start] = array[:, lanes]
    return out


def _largest(array: np.ndarray) -> np.ndarray:
    """Each lane's largest magnitude. NumPy reduces long rows far faster than rows of eight."""
    whole, lanes = len(array) // 128 * 128, array.shape[1]
    folded = array[:whole].reshape(-1, 128 * lanes)
    extremes = [
        extreme(axis=0, initial=0).reshape(-1, lanes) for extreme in (folded.min, folded.max)
    ]
    return np.abs(np.vstack([*extremes, array[whole:]])).max(axis=0)
