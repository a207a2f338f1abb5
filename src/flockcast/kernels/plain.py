"""Kernels as plain Python, under NUMBA_DISABLE_JIT=1, for a debugger or a measure of coverage.

This gives them what Numba would: a record's fields as attributes, and arithmetic that raises nothing.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numba
import numpy as np

IS_ON = bool(numba.config.DISABLE_JIT)


class _Record:
    """NumPy's own would hide a field that is named `mean`, `size` or `total` behind a method."""

    def __init__(self, record: np.void) -> None:
        vars(self)["_record"] = record

    def __getattr__(self, name: str) -> Any:
        if name not in self._record.dtype.fields:
            raise AttributeError(name)
        return as_in_kernels(self._record[name])

    def __setattr__(self, name: str, value: object) -> None:
        self._record[name] = _as_in_python(value)

    __getitem__, __setitem__ = __getattr__, __setattr__

    def __repr__(self) -> str:
        return repr({name: self._record[name] for name in self._record.dtype.names})


class _Records(np.ndarray):
    def __getattr__(self, name: str) -> Any:
        if name not in (self.dtype.fields or ()):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, index: Any) -> Any:
        return as_in_kernels(self.view(np.ndarray)[index])

    def __setitem__(self, index: Any, value: object) -> None:
        self.view(np.ndarray)[index] = _as_in_python(value)

    def __iter__(self) -> Iterator[Any]:
        return map(as_in_kernels, self.view(np.ndarray))

    @property
    def flat(self) -> Any:
        return map(as_in_kernels, self.view(np.ndarray).flat)


def as_in_kernels(value: Any) -> Any:
    """Numba counts with truth values, widens small integers, and divides by zero without an error."""
    match value:
        case bool() | np.bool_():
            return bool(value)
        case float():
            return np.float64(value)
        case np.signedinteger():
            return np.int64(value)
        case np.void():
            return _Record(value)
        case np.ndarray() if value.dtype.names:
            return value.view(_Records)
        case tuple():
            return _each(as_in_kernels, value)
    return value


def _as_in_python(value: Any) -> Any:
    match value:
        case _Record():
            return value._record
        case _Records():
            return value.view(np.ndarray)
        case tuple():
            return _each(_as_in_python, value)
    return value


def _each(convert: Callable[[Any], Any], values: tuple) -> tuple:
    return getattr(values, "_make", tuple)(map(convert, values))


def kernel(function: Callable[..., Any]) -> Any:
    @wraps(function)
    def call(*arguments: object) -> Any:
        with np.errstate(all="ignore"):
            result = _as_in_python(function(*map(as_in_kernels, arguments)))
        return result.item() if isinstance(result, np.generic) else result

    vars(call).update(py_func=function, overloads={}, cache=None)
    return call


def instead(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """For what only the compiler can run: `function` takes its place."""
    return lambda compiled: function if IS_ON else compiled


def helper(function: Callable[..., Any]) -> Any:
    vars(function).update(py_func=function)
    return function
