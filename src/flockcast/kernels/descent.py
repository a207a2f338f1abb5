"""The two trainers that follow the gradient: the extended Kalman filter, and SGD.

Both take a block of samples, predict each one and then, if its label is finite, learn it.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import kalman, lstm, vectors
from flockcast.kernels.compiler import kernel
from flockcast.kernels.records import finite
from flockcast.kernels.samples import Samples
from flockcast.kernels.surprise import observation_variance


class Estimate(NamedTuple):
    weights: np.ndarray  # these three by output
    covariance: np.ndarray
    noise: np.ndarray
    carried: np.ndarray  # the LSTM's state


class Settings(NamedTuple):
    drift: np.ndarray  # as `kalman` takes it
    pooling: int
    carry: bool


class StepSizes(NamedTuple):
    rates: np.ndarray
    normalise: bool  # whether to shorten a step so that it cannot overshoot its own label
    pooling: int
    carry: bool


@kernel
def kalman_filter(belief: Estimate, settings: Settings, samples: Samples) -> np.ndarray:
    """One filter for each output."""
    weights, covariance, noise, carried = belief
    drift, pooling, carry = settings
    sequences, lengths, linear, labels, _ = samples
    predictions, pooled = np.empty(labels.shape), np.empty(carried.shape)
    tape = np.empty(lstm.tape_shape(sequences.shape[1], carried.shape[1]))
    work = kalman.workspace(weights)
    for output in range(len(weights)):  # outermost, so that one covariance stays in the cache
        mean = weights[output]
        for row in range(len(labels)):
            sequence, features = sequences[row, : lengths[row]], linear[row, output]
            predictions[row, output] = lstm.forward(mean, sequence, features, carried, pooling, tape, pooled)
            error = labels[row, output] - predictions[row, output]
            if not finite(error * error):
                continue
            lstm.backward(mean, sequence, features, pooling, tape, pooled, work.gradient)
            uncertainty = kalman.project(covariance[output], drift, work)
            if not 0 <= uncertainty < np.inf:
                continue
            kalman.correct(mean, work, error, uncertainty + observation_variance(noise[output], error, uncertainty))
            if carry:
                vectors.copy(pooled, carried)  # (7), (8)
        kalman.finish(covariance[output], drift, work)
    return predictions


@kernel
def gradient_descent(weights: np.ndarray, carried: np.ndarray, steps: StepSizes, samples: Samples) -> np.ndarray:
    """Descend half the squared error."""
    rates, normalise, pooling, carry = steps
    sequences, lengths, linear, labels, _ = samples
    predictions, pooled = np.empty(labels.shape), np.empty(carried.shape)
    tape = np.empty(lstm.tape_shape(sequences.shape[1], carried.shape[1]))
    gradient = np.empty(len(weights))
    for row in range(len(labels)):
        sequence, features = sequences[row, : lengths[row]], linear[row, 0]
        predictions[row, 0] = lstm.forward(weights, sequence, features, carried, pooling, tape, pooled)
        error = labels[row, 0] - predictions[row, 0]
        if not finite(error * error):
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
            vectors.copy(pooled, carried)  # (7), (8)
    return predictions
