"""Simple forecasters of steady change: by the usual amount, by a steady factor, and up to a ceiling."""

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.exponential import quick_exp
from flockcast.kernels.records import Record, clip, floats, towards

GUESSES = 4
GROWTH = floats(
    "changes",
    "drift",  # their robust mean, which a counter's reset hardly moves,
    "scatter",  # and their usual distance from it
    "logarithms",  # of positive values, so far
    "logarithm",  # the latest of those
    "level",  # Holt's method on them, over a short span
    "slope",
    "long_level",  # and over a long one
    "long_slope",
    "miss",  # the usual size of the short one's error
    "size",  # moments for a regression of the rate of growth on the size
    "rate",
    "size_variance",
    "covariance",
)
DRIFT_RATE = 0.02
HUBER = 2.5  # scatters, beyond which a change moves the drift no more
SHORT, LONG = 10, 40  # spans
LARGEST_RATE = 1.0  # of growth in a step, as a logarithm,
LARGEST_GROWTH = 3.0  # and over all the steps ahead


@inline
def holt(level: float, slope: float, error: float, span: float) -> tuple[float, float]:
    """The next level and slope. With these gains, Holt's method is least squares until the span is full."""
    level += slope + error * (4 * span - 2) / (span * (span + 1))
    return level, slope + error * 6 / (span * (span + 1)) if span > 1 else slope


@helper
def advance(growth: Record, value: float, change: float) -> None:
    """`change` is NaN at the first value."""
    if not np.isnan(change):
        growth.changes += 1
        news = change - growth.drift
        news = clip(news, HUBER * growth.scatter) if growth.changes > SHORT and growth.scatter else news
        growth.drift = towards(growth.drift, growth.drift + news, DRIFT_RATE, growth.changes)
        growth.scatter = towards(growth.scatter, abs(news), 2 * DRIFT_RATE, growth.changes)
    if value > 0:
        _advance_logarithms(growth, np.log(value))


@inline
def _advance_logarithms(growth: Record, logarithm: float) -> None:
    if growth.logarithms:
        size, rate = np.exp(growth.level), clip(logarithm - growth.logarithm, LARGEST_RATE)
        weight, over = max(1 / LONG, 1 / growth.logarithms), size - growth.size
        growth.size_variance = (1 - weight) * (growth.size_variance + weight * over * over)
        growth.covariance = (1 - weight) * (growth.covariance + weight * over * (rate - growth.rate))
        growth.size += weight * over
        growth.rate += weight * (rate - growth.rate)
    else:
        growth.level = growth.long_level = logarithm
    growth.logarithms += 1
    growth.logarithm = logarithm
    error = logarithm - growth.level - growth.slope
    growth.miss = towards(growth.miss, min(abs(error), LARGEST_RATE), 1 / SHORT, growth.logarithms)
    growth.level, growth.slope = holt(growth.level, growth.slope, error, min(growth.logarithms, SHORT))
    error = logarithm - growth.long_level - growth.long_slope
    growth.long_level, growth.long_slope = holt(
        growth.long_level, growth.long_slope, error, min(growth.logarithms, LONG)
    )


@helper
def guess(growth: Record, last: float, is_positive: bool, step: int, out: np.ndarray) -> None:
    """Only a series that is positive can grow by factors. The other guesses then repeat the last value."""
    out[0] = last + growth.drift * step
    out[1] = out[2] = out[3] = last
    if not (is_positive and growth.logarithms):
        return
    over, long_over = growth.level - growth.logarithm, growth.long_level - growth.logarithm
    out[1] = last * _factor(over + growth.slope * step)
    out[2] = last * _factor(long_over + growth.long_slope * step)

    # Verhulst's curve, on which the rate of growth falls in proportion to the size.
    size = last * _factor(over)
    crowding = -growth.covariance / growth.size_variance if growth.size_variance > 0 else 0.0
    free_rate = growth.rate + crowding * growth.size
    out[3] = size
    if crowding > 0 and free_rate > 0:
        share = max(size * crowding / free_rate, np.exp(-LARGEST_GROWTH))  # of the ceiling
        curve = 1 / (share + (1 - share) * quick_exp(-free_rate * step))
        out[3] = size * min(curve, 1 + free_rate * max(1 - share, 0.0) * step)


@inline
def _factor(logarithm: float) -> float:
    """A decline goes on by the same share. Growth seldom compounds for long, so it goes on by the same amount."""
    logarithm = clip(logarithm, LARGEST_GROWTH)
    return 1 + logarithm if logarithm > 0 else quick_exp(logarithm)
