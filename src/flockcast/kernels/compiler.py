"""How every kernel is compiled and cached."""

import glob
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_OPTIONS = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},  # not nnan or ninf: NaN means "missing" here
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
}


@cache
def _cache_folder(package: str) -> str:
    """Numba notices a change only in a function's own file, so name the folder after all that a kernel may call."""
    root = Path(__file__).parents[1]
    sources = b"".join(
        path.read_bytes() for part in ("kernels", package) for path in sorted(root.glob(f"{part}/**/*.py"))
    )
    home = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return str(Path(home, "flockcast", hashlib.sha256(sources).hexdigest()[:16]))


class _Cache(FunctionCache):
    """A cache only saves time, so no fault of its files may stop a run."""

    def load_overload(self, signature: object, context: object) -> object:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged file can raise anything
            self._discard()
            return None

    def save_overload(self, signature: object, compiled: object) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:  # a full disk, or a damaged index that could not be discarded
            self._discard()

    def _discard(self) -> None:
        """All the function's files, so that no index is left to point at another signature's code."""
        with suppress(OSError):
            for path in Path(self.cache_path).glob(glob.escape(self._impl.filename_base) + ".*"):
                path.unlink()


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls."""
    compiled = numba.njit(**_OPTIONS)(function)
    folder = _cache_folder(function.__module__.removeprefix("flockcast.").partition(".")[0])
    others, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled._cache = _Cache(function)  # as `enable_caching` does
    numba.config.CACHE_DIR = others
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It cannot allocate, so it need not count references to its arrays."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that must vanish into its caller's loop, or the loop would not be vectorised."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False, forceinline=True)(function)
