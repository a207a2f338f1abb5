"""How every kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeAlias

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typed_passes import InlineOverloads, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from flockcast.kernels import plain
from flockcast.kernels.cache import Cache

Kernel: TypeAlias = Any  # Numba's dispatcher, which has no types

_OPTIONS = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},  # not nnan or ninf: NaN means "missing" here
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
}
_NEEDLESS = InlineClosureLikes, InlineOverloads, NopythonRewrites  # for closures and array expressions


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
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [(step, title) for step, title in pipeline.passes if step not in _NEEDLESS]
        pipeline.finalize()
        return [pipeline]


def _helper(function: Callable[..., Any], **options: bool) -> Any:
    if plain.IS_ON:
        return plain.helper(function)
    compiled = numba.njit(**_OPTIONS, **options, no_cpython_wrapper=True, pipeline_class=_HelperCompiler)(function)
    template = compiled.get_call_template
    # Numba would compile it again for each constant that it is called with.
    compiled.get_call_template = lambda types, named: template(tuple(map(numba.types.unliteral, types)), named)
    return compiled


def kernel(function: Any) -> Kernel:
    """A function that Python calls."""
    if plain.IS_ON:
        return plain.kernel(function)
    compiled = numba.njit(**_OPTIONS)(function)
    compiled.cache = None
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled._cache = compiled.cache = Cache(function)  # as `enable_caching` does
    alone = compiled.compile

    def in_turn(signature: tuple, patience: float = -1) -> object:
        """Wait so many seconds for another process that is compiling it, or by default until that is done."""
        if tuple(signature) in compiled.overloads or not compiled.cache or compiled.cache.has(signature):
            return alone(signature)
        with global_compiler_lock, compiled.cache.lock(signature, patience):
            return alone(signature)

    compiled.compile = in_turn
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
