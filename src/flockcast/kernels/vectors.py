"""A Numba type for a cache line of floats, which LLVM maps to the processor's widest registers.

The compiler's own vectoriser guards each loop with overlap checks, ends it in scalar code, and keeps no sum in a
register from one loop to the next. On this project's short loops, that costs several times the arithmetic.
Vectors take + - * /, `minimum` and `maximum`, with each other and with numbers. In plain Python they are arrays.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from flockcast.kernels import plain
from flockcast.kernels.compiler import inline, kernel

LINE = 64  # bytes in a vector
DOUBLES, SINGLES = 8, 16  # in a vector
_INT = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.width = dtype, 512 // dtype.bitwidth
        self.suffix = f"v{self.width}f{dtype.bitwidth}"
        super().__init__(f"flockcast.{self.suffix}")


@register_model(_Vector)
def _model(manager: Any, kind: _Vector) -> Any:
    return models.PrimitiveModel(manager, kind, ir.VectorType(manager[kind.dtype].get_value_type(), kind.width))


@kernel
def aligned_zeros(count: int) -> np.ndarray:
    """float64 zeros that start on a cache line. A vector that straddles two is half as fast."""
    memory = np.zeros(count + DOUBLES)
    start = -np.int64(memory.ctypes.data // 8) % DOUBLES
    return memory[start : start + count]


def aligned(values: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line."""
    memory = np.empty(values.nbytes + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    moved = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    moved[...] = values
    return moved


def _plain_lanes(array: np.ndarray) -> int:
    return LINE // array.itemsize


def _plain_load(array: np.ndarray, start: int, count: int) -> np.ndarray:
    values = np.zeros(_plain_lanes(array), array.dtype)
    count = min(max(count, 0), len(values))
    values[:count] = array.reshape(-1)[start : start + count]
    return values


def _plain_store(array: np.ndarray, start: int, count: int, values: np.ndarray) -> None:
    count = min(max(count, 0), len(values))
    array.reshape(-1)[start : start + count] = values[:count]


@plain.instead(_plain_lanes)
@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """How many of the array's values fill a vector, as a constant."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.int64, _Vector(array.dtype).width)

    return types.int64(array), build


@plain.instead(_plain_load)
@intrinsic
def load(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Up to `count` values of a contiguous array, from the flat index `start`. The other lanes are zero."""
    kind = _Vector(array.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros, place = context.get_value_type(kind)(None), _place(context, builder, array, *arguments)
        return _call(builder, f"llvm.masked.load.{kind.suffix}.p0", zeros.type, *place, zeros)

    return kind(array, types.int64, types.int64), build


@plain.instead(_plain_store)
@intrinsic
def store(typing: Any, array: Any, start: Any, count: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place, count = _place(context, builder, array, *arguments[:3]), arguments[2]
        # A masked store takes several times as long on AMD's processors.
        with builder.if_else(builder.icmp_signed(">=", count, count.type(values.width))) as (whole, part):
            with whole:
                builder.store(arguments[3], place[0], align=4)
            with part:
                _call(builder, f"llvm.masked.store.{values.suffix}.p0", ir.VoidType(), arguments[3], *place)

    return types.void(array, types.int64, types.int64, _Vector(array.dtype)), build


@plain.instead(np.sum)
@intrinsic
def total(typing: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero, name = context.get_constant(values.dtype, -0.0), f"llvm.vector.reduce.fadd.{values.suffix}"
        return _call(builder, name, zero.type, zero, *arguments, fastmath=("reassoc",))

    return values.dtype(values), build


@plain.instead(np.minimum)
@inline
def minimum(left: Any, right: Any) -> Any:
    return min(left, right)


@plain.instead(np.maximum)
@inline
def maximum(left: Any, right: Any) -> Any:
    return max(left, right)


@inline
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Fill one contiguous array from the start of another."""
    for i in range(0, target.size, lanes(target)):
        store(target, i, target.size - i, load(source, i, target.size - i))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **flags)


def _splat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, width)(None))


def _place(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: Any) -> tuple[Any, Any, Any]:
    """The address, alignment and mask that LLVM's masked operations take."""
    vector = context.get_value_type(_Vector(kind.dtype))
    address = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    lanes = ir.VectorType(_INT, vector.count)(list(range(vector.count)))
    mask = builder.icmp_signed("<", lanes, _splat(builder, builder.trunc(count, _INT), vector.count))
    return builder.bitcast(address, vector.as_pointer()), _INT(4), mask


def _define(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, _Vector) else right

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vectors = [
                value if given == kind else _splat(builder, context.cast(builder, value, given, kind.dtype), kind.width)
                for value, given in zip(arguments, signature.args, strict=True)
            ]
            return emit(builder, *vectors)

        return kind(left, right), build

    @overload(function, jit_options={"forceinline": True})
    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba wants the same signature as the lambda's
        if isinstance(left, _Vector) or isinstance(right, _Vector):
            return lambda left, right: apply(left, right)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=("contract",)))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=("contract",)))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=("contract",)))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
