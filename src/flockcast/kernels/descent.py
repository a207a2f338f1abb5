"""The two trainers that follow the gradient: the extended Kalman filter, and SGD.

Both take a block of samples, predict each one and then, if its label is finite, learn it. A covariance is stored
as its lower triangle, so it is symmetric by construction; each row is filled up with zeros to a whole vector.
"""

import numpy as np

from flockcast.kernels import lstm
from flockcast.kernels.compiler import helper, kernel
from flockcast.kernels.surprise import observation_variance
from flockcast.kernels.vectors import DOUBLES as WIDTH
from flockcast.kernels.vectors import aligned_zeros, load, store, total

_CHANGE, _GRADIENT, _GAIN, _DOTS = range(4)


def row_starts(size: int) -> np.ndarray:
    """Where each row of a stored covariance begins, and last its length."""
    return np.cumsum([0, *(WIDTH * (1 + row // WIDTH) for row in range(size))])


@helper
def _sweep(covariance: np.ndarray, size: int, work: np.ndarray, diffusion: np.ndarray, pending: bool) -> float:
    """End the `pending` update, P -= change changeᵀ plus the drift, and begin the next: gain = P · gradient.

    Reading P is what costs, so one pass does both. Returns gradient · gain.
    """
    change, gradient, gain, dots = work[_CHANGE], work[_GRADIENT], work[_GAIN], work[_DOTS]
    for i in range(size):
        gain[i], change[i] = 0.0, change[i] if pending else 0.0
    start = 0
    for i in range(size):
        factor, value, dot, whole = change[i], gradient[i], load(gain, 0, 0), i & -WIDTH
        variance = covariance[start + i] - factor * factor
        variance += diffusion[0, i] if pending and variance < diffusion[1, i] else 0.0
        for j in range(0, whole, WIDTH):
            row = load(covariance, start + j, WIDTH) - factor * load(change, j, WIDTH)
            store(covariance, start + j, WIDTH, row)
            store(gain, j, WIDTH, load(gain, j, WIDTH) + value * row)
            dot = dot + row * load(gradient, j, WIDTH)
        row = load(covariance, start + whole, i - whole) - factor * load(change, whole, i - whole)
        store(covariance, start + whole, WIDTH, row)
        store(gain, whole, WIDTH, load(gain, whole, WIDTH) + value * row)
        covariance[start + i] = variance
        dots[i] = total(dot + row * load(gradient, whole, WIDTH)) + variance * value
        start += whole + WIDTH
    uncertainty = load(gain, 0, 0)
    for j in range(0, size, WIDTH):
        store(gain, j, WIDTH, load(gain, j, WIDTH) + load(dots, j, WIDTH))
        uncertainty = uncertainty + load(gain, j, WIDTH) * load(gradient, j, WIDTH)
    return total(uncertainty)


@helper
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@kernel
def kalman_filter(
    weights: np.ndarray,
    covariance: np.ndarray,
    noise: np.ndarray,
    carried: np.ndarray,
    diffusion: np.ndarray,
    pooling: int,
    carry: bool,
    sequences: np.ndarray,
    lengths: np.ndarray,
    linear: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """One filter for each head. `diffusion` holds each weight's drift, and the variance at which it stops."""
    predictions, pooled = np.empty(labels.shape), np.empty(carried.shape)
    tape = np.empty(lstm.tape_shape(sequences.shape[1], carried.shape[1]))
    size = weights.shape[1]
    work = aligned_zeros(4 * (size + -size % WIDTH)).reshape((4, -1))
    for head in range(len(weights)):  # outermost, so that one covariance stays in the cache
        mean, pending = weights[head], np.bool_(False)
        for row in range(len(labels)):
            sequence, features = sequences[row, : lengths[row]], linear[row, head]
            predictions[row, head] = lstm.forward(mean, sequence, features, carried, pooling, tape, pooled)
            error = labels[row, head] - predictions[row, head]
            if not np.isfinite(error * error):
                continue
            lstm.backward(mean, sequence, features, pooling, tape, pooled, work[_GRADIENT])
            uncertainty = _sweep(covariance[head], size, work, diffusion, pending)
            pending = 0 <= uncertainty < np.inf
            if not pending:
                continue
            deviation = np.sqrt(uncertainty + observation_variance(noise[head], error, uncertainty))
            for i in range(size):
                work[_CHANGE, i] = work[_GAIN, i] / deviation
                mean[i] += work[_CHANGE, i] * (error / deviation)
            if carry:
                _copy(pooled, carried)  # (7), (8)
        if pending:
            _sweep(covariance[head], size, work, diffusion, pending)
    return predictions


@kernel
def gradient_descent(
    weights: np.ndarray,
    carried: np.ndarray,
    rates: np.ndarray,
    normalise: bool,
    pooling: int,
    carry: bool,
    sequences: np.ndarray,
    lengths: np.ndarray,
    linear: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """Descend half the squared error. `normalise` shortens a step so that it cannot overshoot its own label."""
    predictions, pooled = np.empty(labels.shape), np.empty(carried.shape)
    tape = np.empty(lstm.tape_shape(sequences.shape[1], carried.shape[1]))
    gradient = np.empty(len(weights))
    for row in range(len(labels)):
        sequence, features = sequences[row, : lengths[row]], linear[row, 0]
        predictions[row, 0] = lstm.forward(weights, sequence, features, carried, pooling, tape, pooled)
        error = labels[row, 0] - predictions[row, 0]
        if not np.isfinite(error * error):
            continue
        lstm.backward(weights, sequence, features, pooling, tape, pooled, gradient)
        if normalise:
            reach = 0.0
            for i in range(len(weights)):
                reach += rates[i] * gradient[i] * gradient[i]
            error /= 1 + reach
        for i in range(len(weights)):
            weights[i] += rates[i] * error * gradient[i]
        if carry:
            _copy(pooled, carried)  # (7), (8)
    return predictions
