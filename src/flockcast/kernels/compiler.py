"""How every kernel is compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

_OPTIONS = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},  # not nnan or ninf: NaN means "missing" here
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
}


def _cache_folder() -> str:
    """Numba notices a change only in a function's own file, so name the folder after all the kernels' sources."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    home = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return str(Path(home, "flockcast", hashlib.sha256(sources).hexdigest()[:16]))


_CACHE = _cache_folder()


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls."""
    compiled = numba.njit(**_OPTIONS)(function)
    others, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    numba.config.CACHE_DIR = others
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It cannot allocate, so it need not count references to its arrays."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that must vanish into its caller's loop, or the loop would not be vectorised."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False, forceinline=True)(function)
