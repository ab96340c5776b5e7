"""BiCGSTAB within one block, for many right-hand sides. Columns are independent systems."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from klnp_spark.core.jit import kernel

_RUN = 64  # rows that the kernels treat as one long row, so that their loops vectorise


class Step(NamedTuple):
    """How to update the vectors with the last product. Coefficients are per column."""

    closing: bool  # the second of an iteration's two products
    length: np.ndarray  # α when opening, ω when closing
    turn: np.ndarray  # β when closing


@dataclass
class Vectors:
    """(n, columns) arrays: the solution so far, its residual, the direction and its product."""

    x: np.ndarray
    r: np.ndarray
    p: np.ndarray
    v: np.ndarray

    @classmethod
    def start(cls, residual: np.ndarray) -> Vectors:
        return cls(np.zeros_like(residual), residual, residual.copy(), np.zeros_like(residual))

    def operand(self, last: Step | None) -> np.ndarray:
        """The vector to multiply next."""
        return self.p if last is None or last.closing else self.r

    def advance(self, step: Step, product: np.ndarray) -> None:
        length, turn = (np.tile(c.astype(self.r.dtype), _RUN) for c in (step.length, step.turn))
        flat = (array.reshape(-1) for array in (self.x, self.r, self.p, self.v, product))
        _advance(step.closing, length, turn, *flat)

    def sums(self, shadow: np.ndarray, operand: np.ndarray, product: np.ndarray) -> np.ndarray:
        """Turn `product` into y = operand − product, and give r̂·r, r̂·y, y·r, y·y and max |r|."""
        flat = (array.reshape(-1) for array in (shadow, self.r, operand, product))
        out = _sums(*flat, product.shape[1])
        runs = out.astype(np.float64).reshape(5, _RUN, -1)
        return np.vstack([runs[:4].sum(axis=1), runs[4].max(axis=0)])


class Scalars:
    """Steers until each column's residual is within its target, or its recurrence breaks down."""

    def __init__(self, columns: int) -> None:
        self.active = np.ones(columns, bool)
        self._closing = False
        self._ratio = np.zeros(columns)  # α/ρ of the iteration under way

    def steer(self, sums: np.ndarray, target: np.ndarray | float) -> Step:
        shadow_r, shadow_y, y_r, y_y, largest = sums
        self.active &= largest > target
        closing, self._closing = self._closing, not self._closing
        with np.errstate(all="ignore"):
            if closing:
                length = y_r / y_y
                turn = (shadow_r - length * shadow_y) * self._ratio / length
            else:
                self._ratio = 1 / shadow_y
                length, turn = shadow_r / shadow_y, np.zeros_like(y_r)
        self.active &= (np.abs(length) < 1e15) & (np.abs(turn) < 1e15)
        return Step(closing, np.where(self.active, length, 0), np.where(self.active, turn, 0))


@kernel
def _advance(
    closing: bool,
    length: np.ndarray,
    turn: np.ndarray,
    all_x: np.ndarray,
    all_r: np.ndarray,
    all_p: np.ndarray,
    all_v: np.ndarray,
    all_y: np.ndarray,
) -> None:
    for start in range(0, len(all_y), len(length)):
        x, r, p, v = all_x[start:], all_r[start:], all_p[start:], all_v[start:]
        y = all_y[start : start + len(length)]
        if closing:
            for at in range(len(y)):
                x[at] += length[at] * r[at]
                r[at] -= length[at] * y[at]
                p[at] = r[at] + turn[at] * (p[at] - length[at] * v[at])
        else:
            for at in range(len(y)):
                x[at] += length[at] * p[at]
                r[at] -= length[at] * y[at]
                v[at] = y[at]


@kernel
def _sums(
    all_shadow: np.ndarray, all_r: np.ndarray, operand: np.ndarray, all_y: np.ndarray, columns: int
) -> np.ndarray:
    out = np.zeros((5, _RUN * columns), all_y.dtype)
    shadow_r, shadow_y, y_r, y_y, largest = out[0], out[1], out[2], out[3], out[4]
    for start in range(0, len(all_y), len(y_y)):
        shadow, r, y = all_shadow[start:], all_r[start:], all_y[start : start + len(y_y)]
        # Short loops, as the compiler vectorises only those that touch few arrays.
        multiplied = operand[start:]
        for at in range(len(y)):
            y[at] = multiplied[at] - y[at]
        for at in range(len(y)):
            shadow_r[at] += shadow[at] * r[at]
            shadow_y[at] += shadow[at] * y[at]
        for at in range(len(y)):
            y_r[at] += y[at] * r[at]
            y_y[at] += y[at] * y[at]
        for at in range(len(y)):
            largest[at] = abs(r[at]) if abs(r[at]) > largest[at] else largest[at]
    return out
