"""Sparse products for many concepts at a time. Each is a *lane*: a column of the values."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from klnp_spark.core.jit import bare_kernel, intrinsic

LANES = 4  # the least that is worth a vector register
_AHEAD = 48  # edges; their values are asked for early, as they are seldom in the cache
MOST_LANES = 16  # one cache line, which costs a fifth more to fetch than half of one


def zeros(rows: int, lanes: int, dtype: np.dtype | type) -> np.ndarray:
    """Aligned, so that no register straddles two cache lines, which costs a third more."""
    size = rows * lanes * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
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
    width: Any,
) -> Any:
    """out[row] = free[row]·Σ data[e]·x[indices[e]], over e in [start, stop).

    Spelt out because numba keeps the sums of a lane loop in memory, and this keeps them in
    registers. All arrays are C-contiguous. The tuple `width` has an item for each LANES.
    """
    lanes = LANES * len(width)
    size = lanes * x.dtype.bitwidth // 8

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def item(argument: int, index: Any, kind: Any = None) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            first = builder.bitcast(array.data, kind.as_pointer()) if kind else array.data
            return builder.gep(first, [index])

        def lanes_of(argument: int, index: Any, kind: Any) -> Any:
            # Stepping by arrays, since LLVM pads a vector to a power of two.
            place = item(argument, index, ir.ArrayType(kind.element, lanes))
            return builder.bitcast(place, kind.as_pointer())

        numbers, flags, positions = (
            ir.VectorType(kind, lanes)
            for kind in (context.get_value_type(x.dtype), ir.IntType(8), ir.IntType(32))
        )
        total = cgutils.alloca_once_value(builder, numbers(None))
        index, word = values[2].type, ir.IntType(32)
        edges = context.make_array(indices)(context, builder, values[0]).nitems
        hint = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        prefetch = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")

        with cgutils.for_range(builder, values[3], start=values[2]) as edge:
            ahead = builder.add(edge.index, index(_AHEAD))
            ahead = builder.select(builder.icmp_signed("<", ahead, edges), ahead, edge.index)
            wanted = lanes_of(4, builder.load(item(0, ahead)), numbers)
            for offset in range(0, size if size >= 64 else 0, 64):
                place = builder.gep(builder.bitcast(wanted, cgutils.voidptr_t), [word(offset)])
                builder.call(prefetch, [place, word(0), word(3), word(1)])
            weight = builder.load(item(1, edge.index))
            weight = builder.insert_element(numbers(None), weight, word(0))
            weight = builder.shuffle_vector(weight, weight, positions(None))
            read = builder.load(lanes_of(4, builder.load(item(0, edge.index)), numbers), align=4)
            term = builder.fmul(weight, read, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        moves = builder.load(lanes_of(5, values[7], flags), align=1)
        moves = builder.icmp_unsigned("!=", moves, flags(None))
        result = builder.select(moves, builder.load(total), numbers(None))
        builder.store(result, lanes_of(6, values[7], numbers), align=4)

    assert data.dtype == x.dtype == out.dtype
    index = types.intp
    return types.none(indices, data, index, index, x, free, out, index, width), generate


def sweep(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    free: np.ndarray,
    source: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    """out ← free·(W x) + source, row by row. With `out` the same as `x` it is Gauss-Seidel.

    An empty `source` stands for zeros.
    """
    _sweep(indptr, indices, data, free, source, x, out, (0,) * (x.shape[1] // LANES))


@bare_kernel
def _sweep(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    free: np.ndarray,
    source: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    width: tuple,
) -> None:
    for row in range(len(free)):
        _relax_row(indices, data, indptr[row], indptr[row + 1], x, free, out, row, width)
        if len(source):
            for lane in range(LANES * len(width)):
                out[row, lane] += source[row, lane]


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
