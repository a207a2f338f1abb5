"""The peer `lstm` of peers.py: PyTorch's LSTM and Adam, rewritten in Numba.

The parameters are one matrix whose columns are the four gates (PyTorch's order) and whose rows are inputs, hidden
state, two biases and, last, the linear head with its bias.
"""

import numpy as np
from numba import njit
from peer_features import WINDOW

HIDDEN = 16


@njit(fastmath=True, error_model="numpy")
def lstm_forward(params, window, state, cell, squashed, gates):
    d, one, two = window.shape[1], np.float32(1), np.float32(2)
    for s in range(WINDOW):
        gate = gates[s]
        for j in range(4 * HIDDEN):
            gate[j] = params[-2, j] + params[-3, j]
        for i in range(d + HIDDEN):
            value = window[s, i] if i < d else state[s, i - d]
            for j in range(4 * HIDDEN):
                gate[j] += value * params[i, j]
        for j in range(4 * HIDDEN):
            k = two if 2 * HIDDEN <= j < 3 * HIDDEN else one  # tanh(v) = 2 sigmoid(2v) - 1
            gate[j] = k / (one + np.exp(min(-k * gate[j], np.float32(60)))) - (k - one)
        for j in range(HIDDEN):
            cell[s + 1, j] = gate[HIDDEN + j] * cell[s, j] + gate[j] * gate[2 * HIDDEN + j]
            squashed[s, j] = two / (one + np.exp(-two * cell[s + 1, j])) - one
            state[s + 1, j] = gate[3 * HIDDEN + j] * squashed[s, j]
    return (params[-1, :HIDDEN] * state[WINDOW]).sum() + params[-1, HIDDEN]


@njit(fastmath=True, error_model="numpy")
def lstm_backward(params, window, state, cell, squashed, gates, slope, grad):
    d, one = window.shape[1], np.float32(1)
    grad[:] = 0
    grad[-1, :HIDDEN], grad[-1, HIDDEN] = slope * state[WINDOW], slope
    d_state = slope * params[-1, :HIDDEN]
    d_cell, d_gate = np.zeros(HIDDEN, np.float32), np.zeros(4 * HIDDEN, np.float32)
    for s in range(WINDOW - 1, -1, -1):
        for j in range(HIDDEN):
            write, keep = gates[s, j], gates[s, HIDDEN + j]
            new, show = gates[s, 2 * HIDDEN + j], gates[s, 3 * HIDDEN + j]
            flow = d_cell[j] + d_state[j] * show * (one - squashed[s, j] * squashed[s, j])
            d_gate[j] = flow * new * write * (one - write)
            d_gate[HIDDEN + j] = flow * cell[s, j] * keep * (one - keep)
            d_gate[2 * HIDDEN + j] = flow * write * (one - new * new)
            d_gate[3 * HIDDEN + j] = d_state[j] * squashed[s, j] * show * (one - show)
            d_cell[j] = flow * keep
        for i in range(d + HIDDEN + 2):
            value = window[s, i] if i < d else state[s, i - d] if i < d + HIDDEN else one
            for j in range(4 * HIDDEN):
                grad[i, j] += value * d_gate[j]
        for i in range(HIDDEN):
            total = np.float32(0)
            for j in range(4 * HIDDEN):
                total += params[d + i, j] * d_gate[j]
            d_state[i] = total


@njit(fastmath=True, error_model="numpy")
def adam(params, grad, mean, square, rate, count):
    f = np.float32
    size, unbias = f(rate / (1 - 0.9**count)), f(1 / (1 - 0.999**count))
    for i in range(len(params)):
        moved = f(0.9) * mean[i] + f(0.1) * grad[i]
        mean[i] = moved if abs(moved) > f(1e-25) else f(0)  # denormals are slow
        square[i] = f(0.999) * square[i] + f(0.001) * grad[i] * grad[i]
        params[i] -= size * mean[i] / (np.sqrt(square[i] * unbias) + f(1e-8))


@njit
def run_lstm(x, label, step, rate, params):
    grad, mean, square = np.zeros_like(params), np.zeros_like(params), np.zeros_like(params)
    state, cell = np.zeros((WINDOW + 1, HIDDEN), np.float32), np.zeros((WINDOW + 1, HIDDEN), np.float32)
    squashed, gates = np.zeros((WINDOW, HIDDEN), np.float32), np.zeros((WINDOW, 4 * HIDDEN), np.float32)
    out, count = np.full(len(x), np.nan), 0
    for t in range(WINDOW + step, len(x)):
        if not np.isnan(label[t - step]):
            window = x[t - step - WINDOW + 1 : t - step + 1]
            error = lstm_forward(params, window, state, cell, squashed, gates) - label[t - step]
            lstm_backward(params, window, state, cell, squashed, gates, np.float32(2 * error), grad)
            count += 1
            adam(params.ravel(), grad.ravel(), mean.ravel(), square.ravel(), rate, count)
        out[t] = lstm_forward(params, x[t - WINDOW + 1 : t + 1], state, cell, squashed, gates)
    return out


def lstm_start(inputs):
    bound = HIDDEN**-0.5
    return np.random.default_rng(0).uniform(-bound, bound, (inputs + HIDDEN + 3, 4 * HIDDEN)).astype(np.float32)


def lstm(data, step):
    """torch.nn.LSTM and a linear head, one Adam step per row, in Numba."""
    x = np.ascontiguousarray(data.standard, np.float32)
    return {f"Adam {r}": run_lstm(x, data.label, step, r, lstm_start(x.shape[1])) for r in (0.0003, 0.001, 0.003)}
