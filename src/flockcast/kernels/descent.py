"""The two trainers that follow the gradient: the extended Kalman filter, and SGD.

Both take a block of samples, predict each one and then, if its label is finite, learn it. A covariance is stored
as its lower triangle, row after row: it is symmetric by construction, at half the memory and half the work.
"""

import numpy as np

from flockcast.kernels import lstm
from flockcast.kernels.compiler import helper, kernel
from flockcast.kernels.surprise import observation_variance


@helper
def _multiply(triangle: np.ndarray, vector: np.ndarray, out: np.ndarray) -> float:
    """out = P · vector. Returns vector · out."""
    start = 0
    for i in range(len(vector)):
        row, value = triangle[start:], vector[i]
        total = row[i] * value
        for j in range(i):
            total += row[j] * vector[j]
            out[j] += row[j] * value
        out[i] = total
        start += i + 1
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * out[i]
    return total


@helper
def _downdate(triangle: np.ndarray, vector: np.ndarray, factor: float, drift: np.ndarray, ceiling: np.ndarray) -> None:
    """P -= factor · vector vectorᵀ, then the drift of the next step, which stops short of a weight's ceiling."""
    start = 0
    for i in range(len(vector)):
        row, value = triangle[start:], factor * vector[i]
        for j in range(i + 1):
            row[j] -= value * vector[j]
        if row[i] < ceiling[i]:
            row[i] += drift[i]
        start += i + 1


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
    gradient, gain = np.empty((2, weights.shape[1]))
    for head in range(len(weights)):  # outermost, so that one covariance stays in the cache
        mean = weights[head]
        for row in range(len(labels)):
            sequence, features = sequences[row, : lengths[row]], linear[row, head]
            predictions[row, head] = lstm.forward(mean, sequence, features, carried, pooling, tape, pooled)
            error = labels[row, head] - predictions[row, head]
            if not np.isfinite(error * error):
                continue
            lstm.backward(mean, sequence, features, pooling, tape, pooled, gradient)
            uncertainty = _multiply(covariance[head], gradient, gain)
            if not 0 <= uncertainty < np.inf:
                continue
            precision = 1 / (uncertainty + observation_variance(noise[head], error, uncertainty))
            for i in range(len(mean)):
                mean[i] += gain[i] * precision * error
            _downdate(covariance[head], gain, precision, diffusion[0], diffusion[1])
            if carry:
                _copy(pooled, carried)  # (7), (8)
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
