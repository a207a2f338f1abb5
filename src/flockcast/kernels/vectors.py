"""A Numba type for eight float64 at once, which LLVM maps to the processor's widest registers.

The compiler's own vectoriser guards each loop with overlap checks and ends it in scalar code. On the short, uneven
rows of a triangle, that costs several times the arithmetic.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from flockcast.kernels.compiler import kernel

WIDTH = 8
_DOUBLES, _INDEXES = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)


class _Vector(types.Type):
    pass


_vector = _Vector("flockcast.vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **flags)


def _splat(builder: Any, kind: Any, value: Any) -> Any:
    first = builder.insert_element(kind(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, _DOUBLES.as_pointer())


@kernel
def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """Zeros that start on a cache line. A vector that straddles two is half as fast."""
    memory = np.zeros(rows * columns + WIDTH)
    start = -np.int64(memory.ctypes.data // 8) % WIDTH
    return memory[start : start + rows * columns].reshape((rows, columns))


@intrinsic
def load(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """The vector at array[start], with all but its first `count` values set to zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_address(context, builder, array, *arguments[:2]), align=8)
        kept = builder.icmp_signed("<", _INDEXES(list(range(WIDTH))), _splat(builder, _INDEXES, arguments[2]))
        return builder.select(kept, values, _DOUBLES(None))

    return _vector(array, types.int64, types.int64), build


@intrinsic
def store(typing: Any, array: Any, start: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=8)

    return types.void(array, types.int64, _vector), build


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _vector(types.float64), lambda context, builder, signature, arguments: _splat(builder, _DOUBLES, *arguments)


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.fmuladd.v8f64", _DOUBLES, *arguments)

    return _vector(_vector, _vector, _vector), build


@intrinsic
def total(typing: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = ir.DoubleType()(-0.0)
        return _call(builder, "llvm.vector.reduce.fadd.v8f64", zero.type, zero, *arguments, fastmath=("reassoc",))

    return types.float64(_vector), build
