"""Named fields for kernels, and the small arithmetic that they all need."""

from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from flockcast.kernels import plain
from flockcast.kernels.compiler import allocating, inline

Record: TypeAlias = Any  # one element of a structured array; a kernel reads its fields as attributes

SETTLED = 8  # values, from which a scale can tell that another is wild


def floats(*names: str) -> np.dtype:
    return np.dtype([(name, float) for name in names])


@plain.instead(lambda dtype: plain.as_in_kernels(np.zeros(1, dtype)))
@allocating
def one_record(dtype: np.dtype) -> np.ndarray:
    """Zeros, as an array of one. Pass the array on and not its record, which would not keep it from being freed."""
    return np.zeros(1, dtype)


def _plain_clear(array: np.ndarray) -> None:
    array[...] = np.zeros((), array.dtype)


@plain.instead(_plain_clear)
@intrinsic
def clear(typing: Any, array: types.Array) -> Any:
    """Zero a contiguous array of any type. Numba cannot assign a number to a record."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        held = context.make_array(array)(context, builder, arguments[0])
        cgutils.memset(builder, held.data, builder.mul(held.nitems, held.itemsize), 0)

    return (types.void(array), build) if array.is_c_contig else None


@inline
def finite(value: float) -> bool:
    """Numba's own test subtracts the value from itself, which the compiler may cancel where the value is a sum."""
    return abs(value) < np.inf


@inline
def towards(average: float, value: float, rate: float, count: float) -> float:
    """A plain mean of the first values, which becomes an exponential one."""
    return average + max(rate, 1 / count) * (value - average)


@inline
def winsorised(value: float, square: float, wildest: float, count: float, settled: int = SETTLED) -> float:
    """The value, within `wildest` times the root of a mean square of `count` values, once that has settled."""
    return clip(value, wildest * np.sqrt(square)) if count > settled and square > 0 else value


@inline
def mean_square(square: float, value: float, wildest: float, rate: float, count: float) -> float:
    """A running mean square that no wild value can ruin."""
    return towards(square, winsorised(value, square, wildest, count) ** 2, rate, count)


@inline
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
