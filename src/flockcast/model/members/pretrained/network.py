"""The network's weights and arithmetic. pretrain/model.py is the same network in PyTorch."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy import float32

from flockcast.errors import InputError
from flockcast.kernels import vectors
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.exponential import quick_exp
from flockcast.kernels.levels import LEVELS, MEDIAN, NORMAL
from flockcast.kernels.vectors import SINGLES
from flockcast.model.members.pretrained.memory import (
    CUTOFF_INPUTS,
    LEAD_INPUTS,
    MARKS,
    MOST_SEASONS,
    PLAIN,
    SEASONAL,
    SHOWN,
    STEP_INPUTS,
)

WIDE, NARROW, OUTPUTS = 160, 96, 128  # the layers' units
NORMAL_GAPS = np.diff(NORMAL)

# The outputs: for each guess, the logarithm of a factor on its weight, and a coefficient on its distance. Then the
# logarithms of a factor on each gap between quantiles and of one on all, and shifts of the forecast and of the median.
# Last, how far the median leans towards each mark.
FACTORS, COEFFICIENTS, GAPS = 0, SHOWN, 2 * SHOWN
WIDTH, SHIFT, SKEW, LEANS = (GAPS + len(NORMAL_GAPS) + i for i in range(4))
COEFFICIENT_UNIT, SHIFT_UNIT = 0.1, 0.3

_ROWS = 6  # that a layer takes at once, so that each weight is read once for all of them
_SHAPES = {
    "cutoff": (CUTOFF_INPUTS, WIDE),
    "lead": (LEAD_INPUTS, WIDE),
    "step": (STEP_INPUTS, WIDE),
    "narrow": (WIDE, NARROW),
    "outputs": (NARROW, OUTPUTS),
}
_STARTS = np.cumsum([0] + [(inputs + 1) * outputs for inputs, outputs in _SHAPES.values()]).tolist()
_CUTOFF, _LEAD, _STEP, _NARROW, _OUTPUTS, _END = _STARTS

STEP = np.dtype(
    [
        ("cutoff", "i8"),  # the rows of the other inputs that go with it
        ("lead", "i8"),
        ("step", "i8"),
        ("band", "i8"),  # that has drawn it, or -1
        ("consensus", "f8"),
        ("scale", "f8"),
        ("forecast", "f8"),
        ("spread", "f8", (len(LEVELS),)),  # each quantile less the forecast
    ]
)


class Queue(NamedTuple):
    """Inputs that wait to be decoded together, and the layers that they pass through."""

    steps: np.ndarray  # STEP
    rows: np.ndarray  # by cutoff: its row in the batch
    cutoff_inputs: np.ndarray
    lead_inputs: np.ndarray
    step_inputs: np.ndarray
    distances: np.ndarray  # of each step's guesses from their consensus
    guesses: np.ndarray  # of one step
    of_cutoff: np.ndarray
    of_lead: np.ndarray
    wide: np.ndarray
    narrow: np.ndarray
    outputs: np.ndarray


def queue(length: int) -> Queue:
    def rows(width: int) -> np.ndarray:
        return vectors.aligned(np.zeros((length + _ROWS, width), float32))

    return Queue(
        steps=np.zeros(length, STEP),
        rows=np.zeros(length, np.int64),
        cutoff_inputs=rows(CUTOFF_INPUTS),
        lead_inputs=rows(LEAD_INPUTS),
        step_inputs=rows(STEP_INPUTS),
        distances=rows(SHOWN),
        guesses=np.zeros(PLAIN + MOST_SEASONS * SEASONAL),
        of_cutoff=rows(WIDE),
        of_lead=rows(WIDE),
        wide=rows(WIDE),
        narrow=rows(NARROW),
        outputs=rows(OUTPUTS),
    )


@cache
def load(name: str) -> np.ndarray:
    shipped = {path.name: path for path in files(__package__).iterdir()}
    if f"{name}.npz" not in shipped:
        raise InputError(f"this version of flockcast has no pre-trained weights named {name!r}")
    with shipped[f"{name}.npz"].open("rb") as file:
        return pack(dict(np.load(file, allow_pickle=False)))


def pack(layers: dict[str, np.ndarray]) -> np.ndarray:
    """Lay out matrices, whose last rows are their biases, in panels of one vector's width, as the kernel reads them."""
    panels = [layers[name].reshape(inputs + 1, -1, SINGLES).swapaxes(0, 1) for name, (inputs, _) in _SHAPES.items()]
    return vectors.aligned(np.concatenate(panels, axis=None, dtype=float32))


@helper
def decode(weights: np.ndarray, queue: Queue, cutoffs: int, leads: int, steps: int) -> None:
    """Fill in the forecast and the spread of the first `steps` in the queue."""
    of_cutoff, of_lead, wide, narrow = queue.of_cutoff, queue.of_lead, queue.wide, queue.narrow
    _dense(weights, _CUTOFF, queue.cutoff_inputs, cutoffs, of_cutoff)
    _dense(weights, _LEAD, queue.lead_inputs, leads, of_lead)
    _dense(weights, _STEP, queue.step_inputs, steps, wide)
    for row in range(steps):
        cutoff, lead = queue.steps[row].cutoff, queue.steps[row].lead
        for i in range(0, WIDE, SINGLES):
            given = _load(of_cutoff, cutoff * WIDE + i) + _load(of_lead, lead * WIDE + i)
            vectors.store(
                wide, row * WIDE + i, SINGLES, vectors.maximum(_load(wide, row * WIDE + i) + given, float32(0))
            )
    _dense(weights, _NARROW, wide, steps, narrow)
    for i in range(0, steps * NARROW, SINGLES):
        vectors.store(narrow, i, SINGLES, vectors.maximum(_load(narrow, i), float32(0)))
    _dense(weights, _OUTPUTS, narrow, steps, queue.outputs)
    for row in range(steps):
        _interpret(queue, row)


@inline
def _load(array: np.ndarray, at: int) -> np.ndarray:
    return vectors.load(array, at, SINGLES)


@helper
def _dense(weights: np.ndarray, start: int, inputs: np.ndarray, rows: int, out: np.ndarray) -> None:
    """One layer. Both loops add in the same order, so a row's result does not depend on the rows beside it."""
    count, width = inputs.shape[1], out.shape[1]
    panel = (count + 1) * SINGLES
    together = (rows + _ROWS - 3) // _ROWS * _ROWS  # one or two rows are quicker alone
    for column in range(0, width, SINGLES):
        at = start + column // SINGLES * panel
        for row in range(0, together, _ROWS):
            x = inputs[row : row + _ROWS]
            a = b = c = d = e = f = _load(weights, at + count * SINGLES)
            for i in range(count):
                w = _load(weights, at + i * SINGLES)
                a, b, c = a + w * x[0, i], b + w * x[1, i], c + w * x[2, i]
                d, e, f = d + w * x[3, i], e + w * x[4, i], f + w * x[5, i]
            sums = a, b, c, d, e, f
            for offset in range(_ROWS):
                vectors.store(out, (row + offset) * width + column, SINGLES, sums[offset])
    for row in range(together, rows):
        y = inputs[row]
        for column in range(0, width, 2 * SINGLES):  # two panels, so that neither sum waits for itself
            at = start + column // SINGLES * panel
            a, b = _load(weights, at + count * SINGLES), _load(weights, at + panel + count * SINGLES)
            for i in range(count):
                a = a + _load(weights, at + i * SINGLES) * y[i]
                b = b + _load(weights, at + panel + i * SINGLES) * y[i]
            vectors.store(out, row * width + column, SINGLES, a)
            vectors.store(out, row * width + column + SINGLES, SINGLES, b)


@helper
def _interpret(queue: Queue, row: int) -> None:
    step, outputs, inputs = queue.steps[row], queue.outputs[row], queue.step_inputs[row]
    distances, merits = queue.distances[row], queue.lead_inputs[step.lead]
    mass = mixture = correction = lean = float32(0)
    for i in range(SHOWN):
        weight = merits[i] * merits[i] * quick_exp(outputs[FACTORS + i])
        mass += weight
        mixture += weight * distances[i]
        correction += outputs[COEFFICIENTS + i] * inputs[i]
    for i in range(MARKS):
        lean += outputs[LEANS + i] * inputs[STEP_INPUTS - MARKS + i]
    point = mixture / mass + COEFFICIENT_UNIT * correction + SHIFT_UNIT * outputs[SHIFT]
    step.forecast = step.consensus + step.scale * point

    width, spread = outputs[WIDTH], step.spread
    spread[MEDIAN] = step.scale * (SHIFT_UNIT * outputs[SKEW] * quick_exp(width) + COEFFICIENT_UNIT * lean)
    for i in range(len(NORMAL_GAPS)):
        outputs[GAPS + i] = quick_exp(outputs[GAPS + i] + width)
    for i in range(MEDIAN, len(NORMAL_GAPS)):
        spread[i + 1] = spread[i] + step.scale * NORMAL_GAPS[i] * outputs[GAPS + i]
    for i in range(MEDIAN - 1, -1, -1):
        spread[i] = spread[i + 1] - step.scale * NORMAL_GAPS[i] * outputs[GAPS + i]
