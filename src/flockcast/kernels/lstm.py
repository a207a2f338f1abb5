"""One LSTM: its prediction, and the gradient of that prediction.

The weights are a flat vector. First the gates: a matrix with a row for each input, each recurrent output and the
bias, and columns for the block input, input gate, forget gate and output gate, `hidden` of each. Then the read-out,
then the linear path.
"""

import numpy as np
from numpy import float32

from flockcast.kernels.compiler import helper, inline

MEAN, MAX, LAST = range(3)
OUTPUT, CELL = range(2)
# What the tape keeps of each step, `hidden` columns apiece after the four gates.
_OUTPUT, _CELL, _SQUASHED = 4, 5, 6


@inline
def tanh(x: float32) -> float32:
    """Eigen's rational approximation, good to 3e-7. Unlike a library call, it is vectorised."""
    x = min(max(x, float32(-7.9053111)), float32(7.9053111))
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
    return max(pooled, value) if pooling == MAX else (pooled * float32(step) + value) * (1 / (step + 1))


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
    inputs, q = sequence.shape[1], start.shape[1]
    for j in range(q):
        tape[0, _OUTPUT * q + j], tape[0, _CELL * q + j] = start[OUTPUT, j], start[CELL, j]
    for step in range(len(sequence) if q else 0):
        before, now = tape[step], tape[step + 1]
        bias = weights[(inputs + q) * 4 * q :]
        for j in range(4 * q):
            now[j] = bias[j]
        for k in range(inputs + q):
            value, row = sequence[step, k] if k < inputs else before[_OUTPUT * q + k - inputs], weights[k * 4 * q :]
            for j in range(4 * q):
                now[j] += value * row[j]
        for j in range(4 * q):
            now[j] = tanh(now[j]) if j < q else sigmoid(now[j])  # (1), and (2), (3), (5)
        for j in range(q):
            cell = now[q + j] * now[j] + now[2 * q + j] * before[_CELL * q + j]  # (4)
            squashed = tanh(cell)
            output = now[3 * q + j] * squashed  # (6)
            now[_OUTPUT * q + j], now[_CELL * q + j], now[_SQUASHED * q + j] = output, cell, squashed
            pooled[OUTPUT, j] = pool(pooled[OUTPUT, j], output, step, pooling)
            pooled[CELL, j] = pool(pooled[CELL, j], cell, step, pooling)

    readout, path = weights[gate_count(inputs, q) :], weights[gate_count(inputs, q) + q :]
    prediction = 0.0
    for j in range(q):
        prediction += readout[j] * pooled[OUTPUT, j]  # (12)
    for j in range(len(linear)):
        prediction += path[j] * linear[j]
    return prediction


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
    (length, inputs), q = sequence.shape, pooled.shape[1]
    gates = gate_count(inputs, q)
    for j in range(gates):
        gradient[j] = 0.0
    for j in range(q):
        gradient[gates + j] = pooled[OUTPUT, j]
    path = gradient[gates + q :]
    for j in range(len(linear)):
        path[j] = linear[j]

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
            new, write, keep, show = now[j], now[q + j], now[2 * q + j], now[3 * q + j]
            squashed = now[_SQUASHED * q + j]
            flow = to_cell[j] + to_output[j] * show * (1 - squashed * squashed)
            slopes[j] = flow * write * (1 - new * new)
            slopes[q + j] = flow * new * write * (1 - write)
            slopes[2 * q + j] = flow * before[_CELL * q + j] * keep * (1 - keep)
            slopes[3 * q + j] = to_output[j] * squashed * show * (1 - show)
            to_cell[j] = flow * keep
        for k in range(inputs + q + 1):
            value = sequence[step, k] if k < inputs else before[_OUTPUT * q + k - inputs] if k < inputs + q else 1.0
            row = gradient[k * 4 * q :]
            for j in range(4 * q):
                row[j] += value * slopes[j]
        for k in range(q):
            total, row = 0.0, weights[(inputs + k) * 4 * q :]
            for j in range(4 * q):
                total += row[j] * slopes[j]
            to_output[k] = total
