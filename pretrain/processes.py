"""The random parts that synthetic series are made of."""

from typing import NamedTuple

import numba
import numpy as np
from numpy.random import Generator


class Plan(NamedTuple):
    seasons: tuple[int, ...]
    slow: bool
    history: int  # at most this many readings come before a cutoff
    horizon: int


def chance(rng: Generator, probability: float) -> bool:
    return rng.random() < probability


def between(rng: Generator, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return low * (high / low) ** rng.random()


@numba.njit
def persist(innovations: np.ndarray, memory: float) -> np.ndarray:
    """A stationary AR(1) process of unit variance, which forgets in `memory` steps."""
    keep = np.exp(-1 / memory)
    values = innovations * np.sqrt(1 - keep * keep)
    values[0] = innovations[0]
    for i in range(1, len(values)):
        values[i] += keep * values[i - 1]
    return values


def wander(rng: Generator, length: int, memory: float, smoothness: float = 0.0) -> np.ndarray:
    values = persist(rng.standard_normal(length), memory)
    if smoothness:
        values = values[0] + persist(values - values[0], smoothness) * np.sqrt(np.tanh(0.5 / smoothness))
    return values


def regimes(rng: Generator, length: int, duration: float) -> np.ndarray:
    """A standard normal value, drawn again about every `duration` steps."""
    regime = np.cumsum(rng.random(length) < 1 / duration)
    return rng.standard_normal(regime[-1] + 1)[regime]


def shocks(rng: Generator, length: int, season: int = 0) -> np.ndarray:
    """Noise that may have heavy tails, skew, calm and wild spells, and a size that follows the season."""
    noise = rng.standard_t(2.5 + between(rng, 0.5, 10), length) if chance(rng, 0.5) else rng.standard_normal(length)
    if chance(rng, 0.25):
        noise += rng.uniform(-0.3, 0.3) * (np.minimum(noise**2, 16) - 1)
    if chance(rng, 0.5):
        noise *= np.exp(rng.uniform(0, 0.7) * wander(rng, length, between(rng, 3, 150)))
    if season > 4 and chance(rng, 0.5):
        noise *= np.exp(rng.uniform(0, 0.8) * np.cos(2 * np.pi * (np.arange(length) / season + rng.random())))
    return noise / np.sqrt(noise @ noise / length)


def profile(rng: Generator, season: int) -> np.ndarray:
    """One cycle, of mean zero and variance one: jagged, with a peak, smooth, or flat for part of the time."""
    if chance(rng, 0.6 if season <= 12 else 0.05):
        shape = rng.standard_normal(season)
        if chance(rng, 0.5):
            shape[rng.integers(season)] += between(rng, 2, 20) * rng.choice((-1, 1, 1))
    else:
        harmonics = np.arange(1, min(season // 2, 14) + 1)
        sizes = rng.standard_normal(2 * len(harmonics)).view(complex) / harmonics ** rng.uniform(0.5, 2.5)
        shape = np.fft.irfft(np.append(0, sizes), season)
        if chance(rng, 0.25):
            shape = np.maximum(shape, shape.mean() + rng.uniform(-0.6, 0.4) * shape.std()) * rng.choice((-1, 1, 1))
    shape -= shape.mean()
    return shape / np.sqrt(shape @ shape / season + 1e-18)


def cycles(rng: Generator, plan: Plan, length: int, largest: float) -> np.ndarray:
    """The logarithm of a factor for each season, steady from one cycle to the next."""
    values = np.zeros(length)
    for season in plan.seasons:
        if chance(rng, 0.75):
            values += np.resize(profile(rng, season), length).clip(-3, 3) * between(rng, largest / 10, largest)
    return values
