"""How every kernel is compiled and cached."""

import glob
import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_OPTIONS = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},  # not nnan or ninf: NaN means "missing" here
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
}


@cache
def _source(module: str) -> str:
    path = Path(__file__).parents[2].joinpath(*module.split("."))
    found = [file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]
    return found[0].read_text("utf-8") if found else ""


@cache
def _imports(module: str) -> set[str]:
    """Of flockcast's own modules, and names in them that may be modules."""
    lines = re.findall(r"^from (flockcast[\w.]*) import (\([^)]*\)|.*)", _source(module), re.MULTILINE)
    return {found for home, names in lines for name in re.findall(r"\w+", names) for found in (home, f"{home}.{name}")}


@cache
def _cache_folder(module: str) -> str:
    """Numba notices a change only in a function's own file, so name the folder after all that the file imports."""
    reached: set[str] = set()
    news = {module}
    while news:
        reached |= news
        news = set().union(*map(_imports, news)) - reached
    sources = "".join(map(_source, sorted(reached))).encode()
    home = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return str(Path(home, "flockcast", hashlib.sha256(sources).hexdigest()[:16]))


class _Cache(FunctionCache):
    """A cache only saves time, so no fault of its files may stop a run."""

    def __init__(self, function: Callable[..., Any], folder: str) -> None:
        """The folder is named after the sources, so it does not matter where they lie, or when they were written."""
        super().__init__(function)
        self._cache_path = folder
        self._cache_file = IndexDataCacheFile(folder, self._impl.filename_base, source_stamp=None)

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


class _Fragment(JITCodeLibrary):
    """A helper's code, left as it is until a kernel takes it in.

    Numba would optimise each helper together with all that it calls, and make machine code of it that nothing runs.
    On kernels as deep as the forecaster's, that is most of the time to compile.
    """

    @property
    def codegen(self) -> Self:
        return self

    def set_env(self, name: str, environment: object) -> None:
        """A helper has no Python objects."""

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(Compiler):
    def define_pipelines(self) -> list[object]:
        self.state.library = _Fragment(self.state.targetctx.codegen(), "helper")
        return super().define_pipelines()


def _helper(function: Callable[..., Any], **options: bool) -> Any:
    compiled = numba.njit(**_OPTIONS, **options, no_cpython_wrapper=True, pipeline_class=_HelperCompiler)(function)
    template = compiled.get_call_template
    # Numba would compile it again for each constant that it is called with.
    compiled.get_call_template = lambda types, named: template(tuple(map(numba.types.unliteral, types)), named)
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls."""
    compiled = numba.njit(**_OPTIONS)(function)
    folder = _cache_folder(function.__module__)
    others, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled._cache = _Cache(function, folder)  # as `enable_caching` does
    numba.config.CACHE_DIR = others
    return compiled


def allocating(function: Callable[..., Any]) -> Any:
    """A function that only kernels call, and that makes arrays or hands them views, so it counts references."""
    return _helper(function, _nrt=True)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It cannot allocate, so it need not count references to its arrays."""
    return _helper(function, _nrt=False)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that must vanish into its caller's loop, or the loop would not be vectorised."""
    return _helper(function, _nrt=False, forceinline=True)
