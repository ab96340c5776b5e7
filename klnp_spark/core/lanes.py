"""Sparse products for many concepts at a time. Each is a *lane*: a column of the values."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from klnp_spark.core.jit import bare_kernel, intrinsic
from klnp_spark.core.prefetch import LINE, emit_prefetch

LANES = 4  # the least that is worth a vector register
_AHEAD = 192  # edges whose values are asked for early, which covers the wait for main memory
MOST_LANES = 16  # one cache line, which costs a fifth more to fetch than half of one


def zeros(rows: int, lanes: int, dtype: np.dtype | type) -> np.ndarray:
    """Aligned, so that no register straddles two cache lines, which costs a third more."""
    size = rows * lanes * np.dtype(dtype).itemsize
    raw = np.zeros(size + LINE, np.uint8)
    start = -raw.ctypes.data % LINE
    return raw[start : start + size].view(dtype).reshape(rows, lanes)


@intrinsic
def _relax_row(
    _: Any,
    indices: Any,
    data: Any,
    start: Any,
    stop: Any,
    x: Any,
    free: Any,
    out: Any,
    row: Any,
    reach: Any,
    width: Any,
) -> Any:
    """out[row] = free[row]·(x[row] + reach·(Σ data[e]·x[indices[e]] − x[row])), e in [start, stop).

    Spelt out because numba keeps the sums of a lane loop in memory, and this keeps them in
    registers. All arrays are C-contiguous. The tuple `width` has an item for each LANES.
    """
    lanes = LANES * len(width)
    size = lanes * x.dtype.bitwidth // 8
    lines = [*range(0, size, LINE), *([size - 1] if LINE % size and size % LINE else [])]
    # LLVM is slow on vectors whose length is no power of two, so 20 lanes go as 16 and 4.
    pieces = [(lanes & -2 * bit, bit) for bit in (32, 16, 8, 4) if lanes & bit]
    assert lanes < 64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        index, number = values[2].type, context.get_value_type(x.dtype)

        def item(argument: int, at: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            return builder.gep(array.data, [at])

        def column(edge: Any) -> Any:
            return context.cast(builder, builder.load(item(0, edge)), indices.dtype, types.intp)

        def lanes_of(argument: int, row: Any, first: int, count: int, kind: Any = number) -> Any:
            place = item(argument, builder.add(builder.mul(row, index(lanes)), index(first)))
            return builder.bitcast(place, ir.VectorType(kind, count).as_pointer())

        def times(factor: Any, vector: Any) -> Any:
            spread = builder.insert_element(vector.type(None), factor, index(0))
            zeros = ir.VectorType(ir.IntType(32), vector.type.count)(None)
            spread = builder.shuffle_vector(spread, spread, zeros)
            return builder.fmul(spread, vector, flags=["contract"])

        def add(first: Any, second: Any) -> Any:
            return builder.fadd(first, second, flags=["contract"])

        totals = [
            cgutils.alloca_once_value(builder, ir.VectorType(number, n)(None)) for _, n in pieces
        ]
        edges = context.make_array(indices)(context, builder, values[0]).nitems
        with cgutils.for_range(builder, values[3], start=values[2]) as edge:
            ahead = builder.add(edge.index, index(_AHEAD))
            ahead = builder.select(builder.icmp_signed("<", ahead, edges), ahead, edge.index)
            emit_prefetch(builder, lanes_of(4, column(ahead), 0, LANES), lines)
            weight, source = builder.load(item(1, edge.index)), column(edge.index)
            for total, piece in zip(totals, pieces, strict=True):
                read = builder.load(lanes_of(4, source, *piece), align=4)
                builder.store(add(builder.load(total), times(weight, read)), total)
        own_row, stays = values[7], builder.fsub(number(1), values[8])
        for total, piece in zip(totals, pieces, strict=True):
            own = builder.load(lanes_of(4, own_row, *piece), align=4)
            moved = add(times(values[8], builder.load(total)), times(stays, own))
            moves = builder.load(lanes_of(5, own_row, *piece, ir.IntType(8)), align=1)
            moves = builder.icmp_unsigned("!=", moves, moves.type(None))
            result = builder.select(moves, moved, moved.type(None))
            builder.store(result, lanes_of(6, own_row, *piece), align=4)

    assert data.dtype == x.dtype == out.dtype
    index = types.intp
    return types.none(indices, data, index, index, x, free, out, index, x.dtype, width), generate


def sweep(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    free: np.ndarray,
    source: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    reach: float = 1.0,
) -> None:
    """out ← free·(W x) + source, row by row. With `out` the same as `x` it is Gauss-Seidel.

    A `reach` above 1 lengthens each row's move by that factor, which is over-relaxation. An empty
    `source` stands for zeros.
    """
    width = (0,) * (x.shape[1] // LANES)
    _sweep(indptr, indices, data, free, source, x, out, x.dtype.type(reach), width)


@bare_kernel
def _sweep(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    free: np.ndarray,
    source: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    reach: float,
    width: tuple,
) -> None:
    for row in range(len(free)):
        _relax_row(indices, data, indptr[row], indptr[row + 1], x, free, out, row, reach, width)
        if len(source):
            for lane in range(LANES * len(width)):
                out[row, lane] += reach * source[row, lane]


@bare_kernel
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
