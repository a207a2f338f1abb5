"""How every kernel is compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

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


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls."""
    compiled = numba.njit(**_OPTIONS)(function)
    folder = _cache_folder(function.__module__.removeprefix("flockcast.").partition(".")[0])
    others, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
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
