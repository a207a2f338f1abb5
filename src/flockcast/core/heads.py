"""The online filters. Each step ahead has a head: an extended Kalman filter on the scaled change over that step.

The first step's head has a small LSTM beside its linear path; the later ones are linear, so their filters are exact.
A site has its own heads, and where it has neighbours, shared ones too, which `sharing` keeps up to date.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import kalman, lstm
from flockcast.kernels.compiler import allocating, helper, inline
from flockcast.kernels.records import finite
from flockcast.kernels.surprise import observation_variance


class Heads(NamedTuple):
    """By site and head."""

    weights: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray  # the tracker of `kernels.surprise`
    earlier: np.ndarray  # two older copies of the weights; see `age`


class Filters(NamedTuple):
    first: Heads
    later: Heads


class Drifts(NamedTuple):
    first: np.ndarray
    later: np.ndarray


class Room(NamedTuple):
    """Scratch for one kind of head."""

    work: kalman.Work
    tape: np.ndarray
    start: np.ndarray
    pooled: np.ndarray


OLD, OLDER = range(2)


@allocating
def room(heads: Heads, window: int, hidden: int) -> Room:
    return Room(
        work=kalman.workspace(heads.weights),
        tape=np.empty(lstm.tape_shape(window, hidden), np.float32),
        start=np.zeros((2, hidden), np.float32),
        pooled=np.empty((2, hidden), np.float32),
    )


@inline
def predict(weights: np.ndarray, sequence: np.ndarray, features: np.ndarray, room: Room) -> float:
    return lstm.forward(weights, sequence, features, room.start, lstm.LAST, room.tape, room.pooled)


@helper
def learn(
    heads: Heads, site: int, head: int, drift: np.ndarray, sample: tuple[np.ndarray, np.ndarray, float], room: Room
) -> None:
    """Learn a sequence, its features and their label. Call `finish` before `room` goes to another head."""
    sequence, features, label = sample
    weights = heads.weights[site, head]
    error = label - predict(weights, sequence, features, room)
    if not finite(error):
        return
    lstm.backward(weights, sequence, features, lstm.LAST, room.tape, room.pooled, room.work.gradient)
    uncertainty = kalman.project(heads.covariance[site, head], drift, room.work)
    if 0 <= uncertainty < np.inf:
        variance = uncertainty + observation_variance(heads.noise[site, head], error, uncertainty)
        kalman.correct(weights, room.work, error, variance)


@inline
def finish(heads: Heads, site: int, head: int, drift: np.ndarray, room: Room) -> None:
    kalman.finish(heads.covariance[site, head], drift, room.work)


@inline
def age(heads: Heads, site: int, head: int, tick: int, step: int) -> None:
    """Keep weights that are at least `step` ticks old.

    A head is judged by those. Its newest ones have seen labels that overlap the one to be predicted, so they would
    flatter it, and narrow its intervals.
    """
    if tick % step == 0:
        earlier = heads.earlier[site, head]
        for i in range(earlier.shape[1]):
            earlier[OLDER, i] = earlier[OLD, i]
            earlier[OLD, i] = heads.weights[site, head, i]
