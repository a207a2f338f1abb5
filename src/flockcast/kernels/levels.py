"""The levels at which a distribution is held as quantiles."""

from collections.abc import Iterable
from statistics import NormalDist

import numpy as np


def normal(levels: Iterable[float]) -> np.ndarray:
    return np.array([NormalDist().inv_cdf(level) for level in levels])


def masses(levels: np.ndarray) -> np.ndarray:
    """Weights that take quantiles to a mean. Each level stands for those that are nearer to it than to another."""
    return np.diff([0.0, *(levels[1:] + levels[:-1]) / 2, 1.0])


LEVELS = np.array([0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.975, 0.99])
MEDIAN = len(LEVELS) // 2
NORMAL = normal(LEVELS)
MASS = masses(LEVELS)
MEAN_ERROR = float(MASS @ np.abs(NORMAL))  # of a standard normal distribution
