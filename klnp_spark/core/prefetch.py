"""Asking for memory before it is needed. Rows that a graph points to are seldom in the cache."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from klnp_spark.core.jit import intrinsic

LINE = 64  # bytes


def emit_prefetch(builder: Any, pointer: Any, offsets: Iterable[int]) -> None:
    """For the cache lines that lie so many bytes past `pointer`."""
    word = ir.IntType(32)
    hint = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
    for offset in offsets:
        place = builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [word(offset)])
        builder.call(function, [place, word(0), word(3), word(1)])


@intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """In a kernel: ask for one item of a vector, or one row of a C-contiguous matrix."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        held = context.make_array(array)(context, builder, values[0])
        size = builder.extract_value(held.strides, 0)
        start = cgutils.pointer_add(builder, held.data, builder.mul(values[1], size))
        emit_prefetch(builder, start, [0])
        if array.ndim > 1:
            with cgutils.for_range_slice(builder, size.type(0), size, size.type(LINE)) as (at, _):
                emit_prefetch(builder, cgutils.pointer_add(builder, start, at), [LINE])

    return types.none(array, types.intp), generate
