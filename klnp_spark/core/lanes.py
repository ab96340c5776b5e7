"""Sparse products for eight concepts at a time. Each concept is a *lane* of an (n, 8) array."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from klnp_spark.core.jit import kernel

LANES = 8


@intrinsic
def _row_sum(_: Any, indices: Any, data: Any, start: Any, stop: Any, x: Any) -> Any:
    """Σ data[e]·x[indices[e]] over e in [start, stop), as a tuple of LANES numbers.

    Spelt out because numba keeps the sum of a lane loop in memory, and this keeps it in a register.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        columns, weights, rows = (
            context.make_array(signature.args[at])(context, builder, values[at]).data
            for at in (0, 1, 4)
        )
        vector = ir.VectorType(context.get_value_type(x.dtype), LANES)
        lane = [ir.IntType(32)(at) for at in range(LANES)]
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, values[3], start=values[2]) as edge:
            column = builder.load(builder.gep(columns, [edge.index]))
            weight = builder.load(builder.gep(weights, [edge.index]))
            weight = context.cast(builder, weight, data.dtype, x.dtype)
            spread = builder.insert_element(vector(None), weight, lane[0])
            spread = builder.shuffle_vector(
                spread, spread, ir.VectorType(lane[0].type, LANES)(None)
            )
            row = builder.gep(builder.bitcast(rows, vector.as_pointer()), [column])
            term = builder.fmul(spread, builder.load(row, align=4), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        sums = [builder.extract_element(builder.load(total), at) for at in lane]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(x.dtype, LANES)(indices, data, types.intp, types.intp, x), generate


@kernel
def sweep(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    free: np.ndarray,
    source: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    backward: bool,
) -> None:
    """out ← free·(W x) + source, row by row. With `out` the same as `x` it is Gauss-Seidel.

    An empty `source` stands for zeros.
    """
    rows = len(free)
    for step in range(rows):
        row = rows - 1 - step if backward else step
        sums = _row_sum(indices, data, indptr[row], indptr[row + 1], x)
        for lane in range(LANES):
            out[row, lane] = sums[lane] if free[row, lane] else 0
        if len(source):
            for lane in range(LANES):
                out[row, lane] += source[row, lane]


@kernel
def spread_bits(indptr: np.ndarray, indices: np.ndarray, bits: np.ndarray) -> None:
    """Give each row the bits of every column that it can reach along its edges."""
    rows, backward, changed = len(indptr) - 1, False, True
    while changed:
        changed = False
        for step in range(rows):
            row = rows - 1 - step if backward else step
            before = gathered = bits[row]
            for edge in range(indptr[row], indptr[row + 1]):
                gathered |= bits[indices[edge]]
            bits[row] = gathered
            changed |= gathered != before
        backward = not backward
