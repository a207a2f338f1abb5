"""One LSTM: its prediction, and the gradient of that prediction.

The weights are a flat vector. First the gates: a matrix with a row for each input, each recurrent output and the
bias, and columns for the block input, input gate, forget gate and output gate, `hidden` of each. Then the read-out,
then the linear path. All arrays are contiguous, and of the weights' type.
"""

from typing import Any

import numpy as np
from numpy import float32

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.vectors import lanes, load, maximum, minimum, store, total

MEAN, MAX, LAST = range(3)
OUTPUT, CELL = range(2)
# What the tape keeps of each step, `hidden` columns apiece after the four gates.
_OUTPUT, _CELL, _SQUASHED = 4, 5, 6


@inline
def tanh(x: float32) -> float32:
    """Eigen's rational approximation, good to 3e-7. Unlike a library call, it is vectorised."""
    x = minimum(maximum(x, float32(-7.9053111)), float32(7.9053111))
    s = x * x
    top = float32(2.00018790e-13) + s * float32(-2.76076848e-16)
    top = float32(5.12229709e-08) + s * (float32(-8.60467152e-11) + s * top)
    top = float32(4.89352456e-03) + s * (float32(6.37261929e-04) + s * (float32(1.48572236e-05) + s * top))
    bottom = float32(1.18534706e-04) + s * float32(1.19825839e-06)
    return x * top / (float32(4.89352519e-03) + s * (float32(2.26843463e-03) + s * bottom))


@inline
def sigmoid(x: float32) -> float32:
    return float32(0.5) + float32(0.5) * tanh(float32(0.5) * x)


@inline
def pool(pooled: float32, value: float32, step: int, pooling: int) -> float32:
    """The pooled value once `value`, of the step counted from 0, has joined it."""
    if step == 0 or pooling == LAST:
        return value
    return maximum(pooled, value) if pooling == MAX else (pooled * float32(step) + value) * (1 / (step + 1))


@inline
def gate_count(inputs: int, hidden: int) -> int:
    return 4 * hidden * (inputs + hidden + 1)


@inline
def tape_shape(length: int, hidden: int) -> tuple[int, int]:
    """A row for the starting state, one for each step, and one for the backward pass to work in."""
    return length + 2, 7 * hidden


@helper
def forward(
    weights: np.ndarray,
    sequence: np.ndarray,
    linear: np.ndarray,
    start: np.ndarray,
    pooling: int,
    tape: np.ndarray,
    pooled: np.ndarray,
) -> float:
    """Run from the state `start`, leave the pooled state in `pooled`, and return the prediction."""
    inputs, q, width = sequence.shape[1], start.shape[1], lanes(weights)
    for j in range(q):
        tape[0, _OUTPUT * q + j], tape[0, _CELL * q + j] = start[OUTPUT, j], start[CELL, j]
    for step in range(len(sequence) if q else 0):
        before, now = tape[step], tape[step + 1]
        for j in range(0, 4 * q, width):
            left = 4 * q - j
            sums = load(weights, (inputs + q) * 4 * q + j, left)  # the biases
            for k in range(inputs + q):
                value = sequence[step, k] if k < inputs else before[_OUTPUT * q + k - inputs]
                sums = sums + value * load(weights, k * 4 * q + j, left)
            store(now, j, left, sigmoid(sums))  # (2), (3), (5)
            if j < q:
                store(now, j, q - j, tanh(sums))  # (1)
        for j in range(0, q, width):
            left = q - j
            new, write, keep, show = _gates(now, q, j)
            cell = write * new + keep * load(before, _CELL * q + j, left)  # (4)
            squashed = tanh(cell)
            store(now, _CELL * q + j, left, cell)
            store(now, _SQUASHED * q + j, left, squashed)
            store(now, _OUTPUT * q + j, left, show * squashed)  # (6)
        for j in range(q):
            pooled[OUTPUT, j] = pool(pooled[OUTPUT, j], now[_OUTPUT * q + j], step, pooling)
            pooled[CELL, j] = pool(pooled[CELL, j], now[_CELL * q + j], step, pooling)

    gates = gate_count(inputs, q)
    return _dot(weights, gates, pooled[OUTPUT], q) + _dot(weights, gates + q, linear, len(linear))  # (12)


@helper
def backward(
    weights: np.ndarray,
    sequence: np.ndarray,
    linear: np.ndarray,
    pooling: int,
    tape: np.ndarray,
    pooled: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """The gradient of the prediction that `forward` just made, back through the whole sequence."""
    (length, inputs), q, width = sequence.shape, pooled.shape[1], lanes(weights)
    gates = gate_count(inputs, q)
    for j in range(0, gates, width):
        store(gradient, j, gates - j, load(weights, 0, 0))
    for j in range(q):
        gradient[gates + j] = pooled[OUTPUT, j]
    for j in range(0, len(linear), width):
        store(gradient, gates + q + j, len(linear) - j, load(linear, j, len(linear) - j))

    work = tape[-1]
    slopes, to_output, to_cell, unspent = work[: 4 * q], work[4 * q :], work[5 * q :], work[6 * q :]
    for j in range(q):
        to_output[j], to_cell[j], unspent[j] = 0.0, 0.0, weights[gates + j]
    for step in range(length - 1 if q else -1, -1, -1):
        before, now = tape[step], tape[step + 1]
        for j in range(q):
            if pooling == MEAN:
                to_output[j] += unspent[j] / length
            elif now[_OUTPUT * q + j] == pooled[OUTPUT, j]:  # the last step, or the largest: it takes all
                to_output[j] += unspent[j]
                unspent[j] = 0.0
        for j in range(0, q, width):
            left = q - j
            new, write, keep, show = _gates(now, q, j)
            squashed, outward = load(now, _SQUASHED * q + j, left), load(to_output, j, left)
            flow = load(to_cell, j, left) + outward * show * (1 - squashed * squashed)
            store(slopes, j, left, flow * write * (1 - new * new))
            store(slopes, q + j, left, flow * new * write * (1 - write))
            store(slopes, 2 * q + j, left, flow * load(before, _CELL * q + j, left) * keep * (1 - keep))
            store(slopes, 3 * q + j, left, outward * squashed * show * (1 - show))
            store(to_cell, j, left, flow * keep)
        for j in range(0, 4 * q, width):
            left = 4 * q - j
            slope = load(slopes, j, left)
            for k in range(inputs + q + 1):
                value = sequence[step, k] if k < inputs else before[_OUTPUT * q + k - inputs] if k < inputs + q else 1
                store(gradient, k * 4 * q + j, left, load(gradient, k * 4 * q + j, left) + value * slope)
        for k in range(q):
            to_output[k] = _dot(weights, (inputs + k) * 4 * q, slopes, 4 * q)


@inline
def _gates(now: np.ndarray, q: int, j: int) -> tuple[Any, Any, Any, Any]:
    left = q - j
    return load(now, j, left), load(now, q + j, left), load(now, 2 * q + j, left), load(now, 3 * q + j, left)


@inline
def _dot(weights: np.ndarray, start: int, values: np.ndarray, count: int) -> float:
    sums = load(weights, 0, 0)
    for j in range(0, count, lanes(weights)):
        sums = sums + load(weights, start + j, count - j) * load(values, j, count - j)
    return float(total(sums))
