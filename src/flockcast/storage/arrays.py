"""Nested named tuples and dicts of arrays, each with sites along its first axis."""

import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import numpy as np

from flockcast.storage.codec import Records, Tree

Arrays = TypeVar("Arrays", bound=tuple[Any, ...])
_PAGE = 4096  # bytes
_LARGE = 16 * _PAGE
_LINE = 64  # bytes in a cache line. A vector that straddles two is half as fast
_IS_DENSE = ContextVar("is_dense", default=False)


class SiteArrays(Generic[Arrays]):
    """`blank` holds one new site. `arrays` is replaced when it grows, and may have places to spare."""

    def __init__(self, blank: Arrays) -> None:
        self.blank = blank
        self.index: dict[str, int] = {}
        self.arrays = each(lambda array: _zeros(1, array), blank)
        self._free = [0]
        self._places = 1
        self._used = 0  # the places from here on are still all zeros

    def beside(self, blank: Any) -> "SiteArrays[Any]":
        """Other arrays for the same sites, in the same places."""
        other = SiteArrays(blank)
        other.reserve(self._places)
        other.index, other._free = dict(self.index), list(self._free)
        other._clear(list(self.index.values()))
        return other

    def reserve(self, places: int) -> None:
        """Places cost no memory until they are used."""
        if places <= self._places:
            return

        def grown(array: np.ndarray) -> np.ndarray:
            larger = _zeros(places, array)
            used = max(self.index.values(), default=-1) + 1
            larger[:used] = array[:used]
            return larger

        self.arrays = each(grown, self.arrays)
        self._free = [*reversed(range(self._places, places)), *self._free]
        self._places = places

    def add(self, names: Iterable[str]) -> None:
        if not (names := [name for name in names if name not in self.index]):
            return
        if len(names) > len(self._free):
            self.reserve(max(len(self.index) + len(names), 2 * self._places))
        places = [self._free.pop() for _ in names]
        self._clear(places)
        self.index.update(zip(names, places, strict=True))

    def remove(self, name: str) -> None:
        self._free.append(self.index.pop(name))

    def site(self, name: str) -> Arrays:
        """A view of one site."""
        place = self.index[name]
        return each(lambda array: array[place : place + 1], self.arrays)

    def _clear(self, places: list[int]) -> None:
        put(self.arrays, places, self.blank, are_zeros=min(places, default=0) >= self._used)
        self._used = max(self._used, max(places, default=-1) + 1)


@contextmanager
def dense() -> Iterator[None]:
    """Sites' arrays that are made inside this may take memory for their zeros too, and are quicker to fill."""
    token = _IS_DENSE.set(True)
    try:
        yield
    finally:
        _IS_DENSE.reset(token)


def each(function: Callable[[np.ndarray], Any], arrays: Any) -> Any:
    """The same nesting, with `function` of each array."""
    if isinstance(arrays, np.ndarray):
        return function(arrays)
    if isinstance(arrays, dict):
        return {name: each(function, part) for name, part in arrays.items()}
    return type(arrays)(*(each(function, part) for part in arrays)) if arrays else arrays


def leaves(arrays: Any) -> list[np.ndarray]:
    if isinstance(arrays, np.ndarray):
        return [arrays]
    return [leaf for part in (arrays.values() if isinstance(arrays, dict) else arrays) for leaf in leaves(part)]


def put(arrays: Any, places: int | list[int], one: Any, are_zeros: bool = False) -> None:
    """Zeros are not written over zeros, so a large array that a site never uses takes no memory."""
    for array, values in zip(leaves(arrays), leaves(one), strict=True):
        if values.nbytes < _PAGE or has_any(values):
            array[places] = values[0]
            continue
        for place in () if are_zeros else np.atleast_1d(places):
            if has_any(array[place]):
                array[place] = values[0]


def carry_ring(ours: Any, saved: Tree | np.ndarray, tick: int) -> None:
    """Copy arrays by site and then by tick, modulo their length, which may have changed."""
    if isinstance(saved, Mapping):
        for name, part in parts(ours).items():
            if name in saved:
                carry_ring(part, saved[name], tick)
        return
    ticks = tick - np.arange(min(ours.shape[1], saved.shape[1]))
    ours[0, ticks % ours.shape[1]] = saved[0, ticks % saved.shape[1]]


def to_tree(arrays: Any) -> Tree:
    """Each array, and each field of a structured one, under its name."""
    return {name: _branch(part) for name, part in parts(arrays).items()}


def restore(arrays: Any, tree: Tree, strict: bool = True) -> None:
    """Copy in what `to_tree` gave. A name that it lacks stays as it is; so, unless `strict`, does another shape."""
    for name, part in parts(arrays).items():
        if name not in tree:
            continue
        if isinstance(saved := tree[name], Records) and _is_like(part, saved.whole):
            part[...] = saved.whole
        elif _is_unused(part, saved):
            continue
        elif not _is_plain(part):
            restore(part, saved, strict)
        elif _is_like(part, saved):
            part[...] = saved
        elif strict:  # kernels check no bounds
            raise ValueError(f"its {name} does not fit the model")


def parts(arrays: Any) -> dict[str, Any]:
    if isinstance(arrays, np.ndarray):
        return {name: arrays[name] for name in arrays.dtype.names or ()}
    return arrays if isinstance(arrays, dict) else dict(zip(getattr(arrays, "_fields", ()), arrays, strict=True))


def _branch(part: Any) -> np.ndarray | Records | Tree:
    if not isinstance(part, np.ndarray):
        return to_tree(part)
    return Records(part) if part.dtype.names else part


def _is_like(ours: object, theirs: object) -> bool:
    if not isinstance(ours, np.ndarray) or not isinstance(theirs, np.ndarray):
        return False
    return (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)


def _is_unused(ours: object, saved: Any) -> bool:
    """Whether both are large, alike and all zeros. Writing those would take memory."""
    if not isinstance(ours, np.ndarray) or ours.nbytes < _PAGE or not ours.flags.c_contiguous:
        return False
    fields = parts(ours).items() if ours.dtype.names and isinstance(saved, dict) else ()
    pairs = [(field, saved.get(name)) for name, field in fields] or [(ours, saved)]
    return all(_is_like(*pair) and not has_any(pair[1]) for pair in pairs) and not has_any(ours)


def has_any(array: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.ascontiguousarray(array).reshape(-1).view(np.uint8)))


def _is_plain(part: object) -> bool:
    return isinstance(part, np.ndarray) and part.dtype.names is None


def _zeros(places: int, like: np.ndarray) -> np.ndarray:
    shape = places, *like.shape[1:]
    size = places * like[:1].nbytes + _LINE
    # NumPy asks for huge pages, and one site that writes to such a page makes it take memory for dozens.
    is_sparse = size > _LARGE and not _IS_DENSE.get()
    memory = (
        np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8) if is_sparse else np.zeros(size, np.uint8)
    )
    return np.ndarray(shape, like.dtype, memory, -memory.ctypes.data % _LINE)
