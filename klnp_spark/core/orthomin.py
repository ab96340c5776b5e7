"""Orthomin, the minimal-residual iteration with a short memory, for vectors spread over blocks.

A step takes one product and one global sum, and the preconditioner may change between steps or be
inexact. Each block keeps an `Iterate` of its own rows; the driver turns sums into the next `Step`.
Columns are independent systems.
"""

from typing import NamedTuple

import numpy as np


class Step(NamedTuple):
    overlap: np.ndarray  # (remembered, columns) how much of each earlier product the new one has
    length: np.ndarray  # (columns,) how far to go along what is left
    memory: int  # how many directions to remember afterwards


class Iterate(NamedTuple):
    """(n, columns) the solution so far, its residual, and recent directions p with q = A·p."""

    x: np.ndarray
    r: np.ndarray
    p: list[np.ndarray]
    q: list[np.ndarray]

    @classmethod
    def start(cls, residual: np.ndarray) -> Iterate:
        return cls(np.zeros_like(residual), residual, [], [])

    def advance(self, step: Step, direction: np.ndarray, product: np.ndarray) -> Iterate:
        length, overlap = step.length.astype(self.r.dtype), step.overlap.astype(self.r.dtype)
        for share, earlier_p, earlier_q in zip(overlap, self.p, self.q, strict=True):
            direction, product = direction - share * earlier_p, product - share * earlier_q
        p, q = [*self.p, direction][-step.memory :], [*self.q, product][-step.memory :]
        return Iterate(self.x + length * direction, self.r - length * product, p, q)

    def sums(self, product: np.ndarray) -> np.ndarray:
        """(3, remembered + 1, columns) over the first rows: v·v, v·y and v·r for v in [*q, y]."""
        r, *vectors = (v[: len(product)] for v in (self.r, *self.q, product))
        dots = [
            [np.einsum("ij,ij->j", v, w, dtype=float) for w in (v, vectors[-1], r)] for v in vectors
        ]
        return np.swapaxes(dots, 0, 1)

    def as_rows(self) -> dict[str, np.ndarray]:
        return {str(at): array for at, array in enumerate([self.x, self.r, *self.p, *self.q])}

    @classmethod
    def from_rows(cls, rows: dict[str, np.ndarray]) -> Iterate:
        x, r, *rest = rows.values()
        return cls(x, r, rest[: len(rest) // 2], rest[len(rest) // 2 :])


def next_step(sums: np.ndarray, active: np.ndarray, memory: int) -> tuple[Step, np.ndarray]:
    """The step that most shrinks each active residual, and the columns that could take one."""
    squares, with_product, with_residual = sums
    overlap = with_product[:-1] / np.where(squares[:-1] > 0, squares[:-1], np.inf)
    left = squares[-1] - (overlap * with_product[:-1]).sum(axis=0)
    active = active & (left > 1e-9 * squares[-1])
    along = with_residual[-1] - (overlap * with_residual[:-1]).sum(axis=0)
    return Step(overlap * active, along / np.where(active, left, np.inf), memory), active
