"""One line of JSON that is sent to a regressing node, as an example."""

from collections.abc import Sequence

import msgspec
import numpy as np

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.options.regression import LONGEST
from flockcast.serve.engine.parsing import decode
from flockcast.trainers.base import key


class Example(msgspec.Struct, frozen=True):
    x: np.ndarray  # by step and input
    y: float | None
    sequence: int | None = None  # a hash of its name


def read_example(line: bytes, inputs: Sequence[str], target: str | None) -> Example:
    limits.check("the length of the line", len(line), limits.LINE_BYTES)
    item = decode(line)
    if not isinstance(item, dict) or not isinstance(steps := item.get("x"), list) or not steps:
        raise InputError(f"a line must be an object whose 'x' lists the steps, each as [{', '.join(inputs)}]")
    limits.check("the number of steps", len(steps), LONGEST)
    for number, step in enumerate(steps, 1):
        if not isinstance(step, list) or len(step) != len(inputs):
            raise InputError(f"step {number:,} of 'x' must be a list of a value for each of {', '.join(inputs)}")
    x = np.array([[_number("'x'", value) for value in step] for step in steps])
    label = target if target in item else "y"
    y = _number(repr(label), item.get(label))
    return Example(_filled_forward(x), None if np.isnan(y) else y, _sequence(item, target))


def _sequence(item: dict, target: str | None) -> int | None:
    name = None if target == "sequence" else item.get("sequence")
    if not isinstance(name, str | int | None):
        raise InputError(f"'sequence' must be a name or a whole number, not {name!r:.40}")
    return None if name is None else key(str(name))


def _number(name: str, value: object) -> float:
    if value is None:
        return np.nan
    if not isinstance(value, int | float) or abs(value) > limits.VALUE:
        raise InputError(f"{name} must hold numbers within ±{limits.VALUE:g}, or null, not {value!r:.40}")
    return float(value)


def _filled_forward(x: np.ndarray) -> np.ndarray:
    """A missing value is the one before it, as in a table."""
    sources = np.maximum.accumulate(np.where(np.isnan(x), 0, np.arange(len(x))[:, None]))
    return np.take_along_axis(x, sources, axis=0)
