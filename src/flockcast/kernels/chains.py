"""Kernels that compiled code calls one after another, by their addresses.

Python would need the GIL between each and the next, and so would wait many times a batch for any thread that has it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from flockcast.kernels.bundles import Bound
from flockcast.kernels.compiler import kernel

ROUNDS = 32  # before Python has a turn, in which it may see Ctrl-C
LINK = np.dtype([("code", np.int64), ("argument", np.int64)])

Step = Callable[[], object]


class Chain:
    """Steps that are repeated for as long as the first returns True. Make it again if a bundle of theirs is updated."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps  # so that their bundles live as long as their addresses are in use
        kernels = [step for step in steps if isinstance(step, Bound)]
        self._links = np.array([(step.code, step.argument) for step in kernels], LINK)
        self._is_compiled = [step.returns for step in kernels] == [types.boolean, *[types.none] * (len(steps) - 1)]

    def run(self) -> None:
        while _some_rounds(self._links) if self._is_compiled else self._round_in_python():
            pass

    def _round_in_python(self) -> object:
        first, *_ = (step() for step in self._steps)
        return first


@kernel
def _some_rounds(links: np.ndarray) -> bool:
    """Returns whether there are more."""
    for _ in range(ROUNDS):
        more = _call(links[0].code, links[0].argument, types.boolean)
        for place in range(1, len(links)):
            _call(links[place].code, links[place].argument, types.none)
        if not more:
            break
    return more


@intrinsic
def _call(typing: object, code: types.Type, argument: types.Type, returns: Any) -> tuple:
    """As Numba calls its own functions, so that what a kernel raises goes on up."""
    result = getattr(returns, "instance_type", types.none)

    def generate(context: Any, builder: Any, signature: object, values: Sequence) -> object:
        convention, pointer = context.call_conv, context.get_value_type(types.voidptr)
        function = builder.inttoptr(values[0], convention.get_function_type(result, [types.voidptr]).as_pointer())
        given = [builder.inttoptr(values[1], pointer)]
        status, value = convention.call_function(builder, function, result, [types.voidptr], given)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return result(code, argument, returns), generate
