"""The network's weights and arithmetic. pretrain/model.py is the same network in PyTorch."""

from functools import cache
from importlib.resources import files
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy import float32

from flockcast.errors import InputError
from flockcast.kernels import vectors
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.lstm import sigmoid, tanh
from flockcast.kernels.vectors import SINGLES
from flockcast.members.pretrained.memory import (
    ANCHOR_INPUTS,
    BATCH,
    CUTOFF_INPUTS,
    NARROW,
    OUTPUTS,
    READING_INPUTS,
    SHOWN,
    STEP_INPUTS,
    UNITS,
    WIDE,
)

LEVELS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.975, 0.99)
MEDIAN = len(LEVELS) // 2
NORMAL_GAPS = np.diff([NormalDist().inv_cdf(level) for level in LEVELS])

# The outputs: for each guess, the logarithm of a factor on its weight, and a coefficient on its distance. Then the
# logarithms of a factor on each gap between quantiles and of one on all, and shifts of the forecast and of the median.
FACTORS, COEFFICIENTS, GAPS = 0, SHOWN, 2 * SHOWN
WIDTH, SHIFT, SKEW = (GAPS + len(NORMAL_GAPS) + i for i in range(3))
LARGEST_EXPONENT = 12.0
COEFFICIENT_UNIT, SHIFT_UNIT = 0.1, 0.3

_PANEL = 2 * SINGLES  # outputs computed at once
_SHAPES = {
    "gates": (READING_INPUTS + UNITS, 4 * UNITS),
    "cutoff": (CUTOFF_INPUTS + UNITS, WIDE),
    "anchor": (ANCHOR_INPUTS, WIDE),
    "step": (STEP_INPUTS, WIDE),
    "narrow": (WIDE, NARROW),
    "outputs": (NARROW, OUTPUTS),
}
_STARTS = np.cumsum([0] + [(inputs + 1) * outputs for inputs, outputs in _SHAPES.values()]).tolist()
_GATES, _CUTOFF, _ANCHOR, _STEP, _NARROW, _OUTPUTS, _END = _STARTS


class Network(NamedTuple):
    weights: np.ndarray  # layer after layer, each in panels: a row for every input, and then the bias


@cache
def load(name: str) -> Network:
    shipped = {path.name: path for path in files(__package__).iterdir()}
    if f"{name}.npz" not in shipped:
        raise InputError(f"this version of flockcast has no pre-trained weights named {name!r}")
    with shipped[f"{name}.npz"].open("rb") as file:
        return pack(dict(np.load(file, allow_pickle=False)))


def pack(layers: dict[str, np.ndarray]) -> Network:
    """Lay out matrices, whose last rows are their biases, in the order in which the kernel reads them."""
    memory = np.zeros(_END + SINGLES, float32)
    weights = memory[-memory.ctypes.data // 4 % SINGLES :][:_END]  # it starts on a cache line
    panels = [layers[name].reshape(inputs + 1, -1, _PANEL).swapaxes(0, 1) for name, (inputs, _) in _SHAPES.items()]
    weights[:] = np.concatenate(panels, axis=None)
    return Network(weights)


@inline
def _panel(weights: np.ndarray, at: int) -> tuple:
    return vectors.load(weights, at, SINGLES), vectors.load(weights, at + SINGLES, SINGLES)


@inline
def _add(sums: tuple, panel: tuple, value: float32) -> tuple:
    return sums[0] + panel[0] * value, sums[1] + panel[1] * value


@inline
def _put(out: np.ndarray, at: int, sums: tuple) -> None:
    vectors.store(out, at, SINGLES, sums[0])
    vectors.store(out, at + SINGLES, SINGLES, sums[1])


@helper
def _dense(weights: np.ndarray, at: int, inputs: np.ndarray, rows: int, out: np.ndarray) -> None:
    """One layer, on the first `rows` rows. A whole batch costs little more than two rows: each weight is read once.

    Callers slice their arrays and cast their constants, or Numba would compile this again for every layer.
    """
    count, width = inputs.shape[1], out.shape[1]
    for column in range(0, width, _PANEL):
        bias = _panel(weights, at + count * _PANEL)
        if rows > 2:
            a = b = c = d = e = f = bias
            for i in range(count):
                panel = _panel(weights, at + i * _PANEL)
                a, b, c = _add(a, panel, inputs[0, i]), _add(b, panel, inputs[1, i]), _add(c, panel, inputs[2, i])
                d, e, f = _add(d, panel, inputs[3, i]), _add(e, panel, inputs[4, i]), _add(f, panel, inputs[5, i])
            batch = a, b, c, d, e, f
            for row in range(BATCH):
                _put(out, row * width + column, batch[row])
        else:
            for row in range(rows):
                even, odd = bias, _add(bias, bias, float32(-1))  # two sums, so that neither waits for the other
                for i in range(0, count, 2):
                    even = _add(even, _panel(weights, at + i * _PANEL), inputs[row, i])
                    odd = _add(odd, _panel(weights, at + (i + 1) * _PANEL), inputs[row, i + 1])
                _put(out, row * width + column, _add(even, odd, float32(1)))
        at += (count + 1) * _PANEL


@inline
def remember(network: Network, series: np.void, work: np.void) -> None:
    """One step of the LSTM, on the inputs in `work`. The gates are in PyTorch's order."""
    inputs, gates, output, cell = work["reading"], work["gates"], series["output"], series["cell"]
    for i in range(UNITS):
        inputs[0, READING_INPUTS + i] = output[i]
    _dense(network.weights, np.int64(_GATES), inputs[:], np.int64(1), gates[:])
    for i in range(UNITS):
        cell[i] = sigmoid(gates[0, UNITS + i]) * cell[i] + sigmoid(gates[0, i]) * tanh(gates[0, 2 * UNITS + i])
    for i in range(UNITS):
        output[i] = sigmoid(gates[0, 3 * UNITS + i]) * tanh(cell[i])


@inline
def read_cutoff(network: Network, series: np.void, work: np.void) -> None:
    inputs, output = work["cutoff"], series["output"]
    for i in range(UNITS):
        inputs[0, CUTOFF_INPUTS + i] = output[i]
    _dense(network.weights, np.int64(_CUTOFF), inputs[:], np.int64(1), work["of_cutoff"][:])


@inline
def read_anchor(network: Network, work: np.void) -> None:
    _dense(network.weights, np.int64(_ANCHOR), work["anchor"][:], np.int64(1), work["of_anchor"][:])


@inline
def prepare_row(work: np.void, row: int) -> None:
    """Keep for a row of the batch what it needs of the cutoff and the anchor, which may change before the next row."""
    given, of_cutoff, of_anchor = work["given"], work["of_cutoff"], work["of_anchor"]
    for i in range(WIDE):
        given[row, i] = of_cutoff[0, i] + of_anchor[0, i]
    priors, merits = work["priors"], work["anchor"]
    for i in range(SHOWN):
        priors[row, i] = merits[0, i] * merits[0, i]


@helper
def decode(network: Network, work: np.void, out: np.ndarray) -> None:
    """The forecast and quantiles of each step in the batch, one for each row of `out`."""
    rows, given, wide, narrow = len(out), work["given"], work["wide"], work["narrow"]
    _dense(network.weights, np.int64(_STEP), work["step"][:], rows, wide[:])
    for row in range(rows):
        for i in range(WIDE):
            wide[row, i] = max(wide[row, i] + given[row, i], float32(0))
    _dense(network.weights, np.int64(_NARROW), wide[:], rows, narrow[:])
    for row in range(rows):
        for i in range(NARROW):
            narrow[row, i] = max(narrow[row, i], float32(0))
    _dense(network.weights, np.int64(_OUTPUTS), narrow[:], rows, work["outputs"][:])
    for row in range(rows):
        _interpret(work, row, out[row])


@inline
def _exp(x: float32) -> float32:
    """Good to 2e-4 within the limits, and vectorised: a Taylor series for the 64th root."""
    x = min(max(x, float32(-LARGEST_EXPONENT)), float32(LARGEST_EXPONENT)) * float32(1 / 64)
    x = float32(1) + x * (float32(1) + x * (float32(1 / 2) + x * (float32(1 / 6) + x * float32(1 / 24))))
    for _ in range(6):
        x *= x
    return x


@inline
def _interpret(work: np.void, row: int, out: np.ndarray) -> None:
    outputs, priors = work["outputs"][row], work["priors"][row]
    distances, inputs = work["distances"][row], work["step"][row]
    mass = mixture = correction = float32(0)
    for i in range(SHOWN):
        weight = priors[i] * _exp(outputs[FACTORS + i])
        mass += weight
        mixture += weight * distances[i]
        correction += outputs[COEFFICIENTS + i] * inputs[i]
    point = mixture / mass + COEFFICIENT_UNIT * correction + SHIFT_UNIT * outputs[SHIFT]
    width, scale = outputs[WIDTH], work["scale"][row]
    out[0] = work["consensus"][row] + scale * point
    quantiles = out[1:]
    quantiles[MEDIAN] = out[0] + scale * SHIFT_UNIT * outputs[SKEW] * _exp(width)
    for i in range(len(NORMAL_GAPS)):
        outputs[GAPS + i] = _exp(outputs[GAPS + i] + width)
    for i in range(MEDIAN, len(NORMAL_GAPS)):
        quantiles[i + 1] = quantiles[i] + scale * NORMAL_GAPS[i] * outputs[GAPS + i]
    for i in range(MEDIAN - 1, -1, -1):
        quantiles[i] = quantiles[i + 1] - scale * NORMAL_GAPS[i] * outputs[GAPS + i]
