"""Where compiled kernels are kept.

Numba notices a change only in a function's own file, so a caller would stay stale after its callee had changed. Here
a kernel's folder is named after all the code and the constants that it reaches.
"""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from enum import EnumMeta
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import is_jitted


def home() -> Path:
    folder = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(folder, "flockcast")


class Cache(FunctionCache):
    """A cache only saves time, so no fault of its files may stop a run.

    Each signature has files of its own, so that processes which compile side by side write over nothing.
    """

    def __init__(self, function: FunctionType) -> None:
        others, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(home())
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = others
        self._function, self._home = function, home()

    def has(self, signature: tuple) -> bool:
        return self._stem(signature).with_suffix(".nbi").exists()

    def lock(self, signature: tuple, timeout: float = -1) -> AbstractContextManager:
        """For as long as it is being compiled, so that another process waits for it and does not repeat the work."""
        try:
            return FileLock(self._stem(signature).with_suffix(".lock")).acquire(timeout)
        except TimeoutError:
            raise
        except OSError:
            return nullcontext()

    def load_overload(self, signature: tuple, context: object) -> object:
        """Numba's own would first import all that it needs in order to compile, which takes half a second."""
        self._open(signature)
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # a damaged file can raise anything
            self._discard(signature)
            return None

    def save_overload(self, signature: tuple, compiled: object) -> None:
        self._open(signature)
        try:
            Path(self._cache_path).mkdir(parents=True, exist_ok=True)
            super().save_overload(signature, compiled)
        except Exception:  # a full disk, or a damaged index that could not be discarded
            self._discard(signature)

    def _stem(self, signature: tuple) -> Path:
        """Another processor's files have other names, so that a first run here does not take them to be ready."""
        processor = cpu_target.target_context.codegen().magic_tuple()
        name = _hash(repr((tuple(signature), sys.version_info[:2], numba.__version__, processor)).encode())
        return self._home / f"{self._function.__name__}-{_digest(self._function)}" / name

    def _open(self, signature: tuple) -> None:
        stem = self._stem(signature)
        self._cache_path = str(stem.parent)
        self._cache_file = IndexDataCacheFile(self._cache_path, stem.name, source_stamp=None)

    def _discard(self, signature: tuple) -> None:
        stem = self._stem(signature)
        with suppress(OSError):
            for path in stem.parent.glob(f"{stem.name}*.nb?"):
                path.unlink()


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@cache
def _digest(function: FunctionType) -> str:
    """Of a function and all that it names. Intrinsics, bundles and the compiler's options have no name there."""
    reached, parts = [function], [_unnamed()]
    for each in reached:
        codes = list(_codes(each.__code__))
        constants = [value for code in codes for value in code.co_consts if not isinstance(value, CodeType)]
        values = list(_named(each, [name for code in codes for name in code.co_names]))
        reached += [value.py_func for value in values if is_jitted(value) and value.py_func not in reached]
        own = each.__module__, each.__qualname__, each.__defaults__, constants, list(map(_describe, values))
        parts.append(repr((own, [(code.co_code, code.co_names) for code in codes])))
    return _hash("".join(parts).encode())


def _named(function: FunctionType, names: list[str]) -> Iterator[Any]:
    """The globals of those names, and in place of one of flockcast's modules, its members of those names."""
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if isinstance(value, ModuleType) and value.__name__.startswith("flockcast"):
            yield from (vars(value)[name] for name in names if name in vars(value))
        else:
            yield value


@cache
def _unnamed() -> str:
    names = "vectors.py", "records.py", "bundles.py", "chains.py", "compiler.py"
    return _hash(b"".join(Path(__file__).with_name(name).read_bytes() for name in names))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _codes(value)


def _describe(value: Any) -> object:
    """The same in every process."""
    if is_jitted(value):
        return [value.targetoptions.get(option) for option in ("_nrt", "forceinline", "inline")]
    if isinstance(value, np.ndarray):
        return value.dtype, value.tobytes()
    if isinstance(value, EnumMeta):
        return list(value.__members__.items())
    if isinstance(value, type):
        return value.__name__, getattr(value, "_fields", None)
    return value if isinstance(value, int | float | tuple | np.generic | np.dtype) else None
