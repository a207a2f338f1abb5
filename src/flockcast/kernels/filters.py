"""Kalman filters with one set of weights for each band of steps: an LSTM beside a linear path, or that path alone.

The LSTM's recurrent weights are decoupled, which saves over a third of the time and the memory. `kalman` wants those
first, so the covariance has the weights in the `order` given here.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import kalman, lstm
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import finite
from flockcast.kernels.surprise import observation_variance, tracker
from flockcast.kernels.vectors import SINGLES, copy


class Filters(NamedTuple):
    """By site and band."""

    weights: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray  # the tracker of `kernels.surprise`
    earlier: np.ndarray  # two older copies of the weights; see `age`


class Workspace(NamedTuple):
    work: kalman.Work
    tape: np.ndarray
    start: np.ndarray
    pooled: np.ndarray
    spare: np.ndarray
    leading: int  # the weights before the decoupled ones


OLD, OLDER = range(2)


def linear(variances: np.ndarray, overlaps: np.ndarray) -> Filters:
    """One site's, with no LSTM. For each band, so many successive labels share their noise."""
    return Filters(
        weights=np.zeros((1, len(overlaps), len(variances)), np.float32),
        covariance=np.tile(kalman.packed(np.diag(variances).astype(np.float32)), (1, len(overlaps), 1)),
        noise=np.array([[tracker(None, overlap) for overlap in overlaps]]),
        earlier=np.zeros((1, len(overlaps), 2, len(variances)), np.float32),
    )


def order(size: int, inputs: int, hidden: int) -> tuple[np.ndarray, int]:
    """Which weight each row of the covariance is for, and how many of those are decoupled."""
    first, count = 4 * hidden * inputs, 4 * hidden * hidden // SINGLES * SINGLES
    places = np.arange(size)
    return np.concatenate([places[first : first + count], places[:first], places[first + count :]]), count


def workspace(filters: Filters, window: int = 0, inputs: int = 0, hidden: int = 0) -> Workspace:
    size = filters.weights.shape[-1]
    _, decoupled = order(size, inputs, hidden)
    return Workspace(
        work=kalman.workspace.py_func(filters.weights)._replace(decoupled=decoupled),
        tape=np.zeros(lstm.tape_shape.py_func(window, hidden), np.float32),
        start=np.zeros((2, hidden), np.float32),
        pooled=np.zeros((2, hidden), np.float32),
        spare=np.zeros(size + SINGLES, np.float32),
        leading=4 * hidden * inputs,
    )


@inline
def predict(weights: np.ndarray, sequence: np.ndarray, features: np.ndarray, space: Workspace) -> float:
    return lstm.forward(weights, sequence, features, space.start, lstm.LAST, space.tape, space.pooled)


@helper
def learn(
    filters: Filters,
    site: int,
    band: int,
    drift: np.ndarray,
    sample: tuple[np.ndarray, np.ndarray, float],
    space: Workspace,
) -> None:
    """Learn a sequence, its features and their label. Call `finish` before `space` goes to another filter."""
    sequence, features, label = sample
    weights = filters.weights[site, band]
    error = label - predict(weights, sequence, features, space)
    if finite(error):
        lstm.backward(weights, sequence, features, lstm.LAST, space.tape, space.pooled, space.work.gradient)
        _correct(filters, site, band, drift, error, space)


@inline
def predict_linear(weights: np.ndarray, features: np.ndarray) -> float:
    """As `predict` with no LSTM, which a stage then need not compile."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * features[i]
    return total


@inline
def learn_linear(
    filters: Filters, site: int, band: int, drift: np.ndarray, sample: tuple[np.ndarray, float], space: Workspace
) -> None:
    """As `learn` and then `finish`, with no LSTM."""
    features, label = sample
    error = label - predict_linear(filters.weights[site, band], features)
    if finite(error):
        for i in range(len(features)):
            space.work.gradient[i] = features[i]
        _correct(filters, site, band, drift, error, space)
        finish(filters, site, band, drift, space)


@inline
def _correct(filters: Filters, site: int, band: int, drift: np.ndarray, error: float, space: Workspace) -> None:
    """The prediction's gradient is in `space`."""
    weights, leading, decoupled = filters.weights[site, band], space.leading, space.work.decoupled
    _swap(space.work.gradient, leading, decoupled, space.spare)
    uncertainty = kalman.project(filters.covariance[site, band], drift, space.work)
    if 0 <= uncertainty < np.inf:
        variance = uncertainty + observation_variance(filters.noise[site, band], error, uncertainty)
        _swap(weights, leading, decoupled, space.spare)
        kalman.correct(weights, space.work, error, variance)
        _swap(weights, decoupled, leading, space.spare)


@inline
def _swap(values: np.ndarray, first: int, second: int, spare: np.ndarray) -> None:
    """Let the two stretches of these lengths, with which `values` begin, change places."""
    copy(values, spare[: first + second])
    copy(spare[first:], values[:second])
    copy(spare, values[second : first + second])


@inline
def finish(filters: Filters, site: int, band: int, drift: np.ndarray, space: Workspace) -> None:
    kalman.finish(filters.covariance[site, band], drift, space.work)


@inline
def age(filters: Filters, site: int, band: int, tick: int, step: int) -> None:
    """Keep weights that are at least `step` ticks old.

    A filter is judged by those. Its newest ones have seen labels that overlap the one to be predicted, so they would
    flatter it, and narrow its intervals.
    """
    if tick % step == 0:
        earlier = filters.earlier[site, band]
        for i in range(earlier.shape[1]):
            earlier[OLDER, i] = earlier[OLD, i]
            earlier[OLD, i] = filters.weights[site, band, i]
