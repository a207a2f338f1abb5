"""Readings that are only lower bounds, as sales are when stock has run out.

Such a reading is replaced by a draw from its own forecast, above the bound: stochastic expectation-maximisation. Every
member then learns the demand, and how widely it varies, with no code of its own. The draw depends on the site and the
tick alone.

Monitors see only a forecast's band. Sums take a draw from that, and a foundation model's context takes its mean.
"""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.kernels.levels import LEVELS, NORMAL
from flockcast.kernels.records import finite
from flockcast.model.blocks import Wanted
from flockcast.trainers.base import key

WANTED = Wanted(np.array([0.0, 0.0, *range(len(LEVELS))]), 0.0)  # a quantile for each of LEVELS
_STANDARD = NormalDist()
_FARTHEST = 5.0  # standard deviations
_LOGISTIC_SCALE = 3**0.5 / np.pi  # of a logistic distribution whose standard deviation is 1
_EXPONENTIAL_FROM = 30.0  # such scales, its tail is exponential
_GOLDEN = (5**0.5 - 1) / 2  # its multiples fill the unit interval evenly


def pieces(runs: np.ndarray, censored: np.ndarray) -> Iterator[np.ndarray]:
    """The runs, cut so that a censored row is always the first of a piece. Each group has one piece of a site."""
    cuts = np.append(np.flatnonzero(censored), len(censored))
    while len(runs):
        piece = runs.copy()
        piece["count"] = np.minimum(cuts[cuts.searchsorted(runs["row"], "right")] - runs["row"], runs["count"])
        yield piece
        runs = runs.copy()
        runs["count"] -= piece["count"]
        for field in ("tick", "row", "date", "out"):
            runs[field] += piece["count"]
        runs = runs[runs["count"] > 0]


def draw(quantiles: np.ndarray, bound: float, site: str, tick: int) -> float:
    """NaN where the bound lies below all the quantiles, and so says nothing."""
    if not quantiles[-1] > quantiles[0]:
        return max(bound, quantiles[0])
    if not bound > quantiles[0]:
        return np.nan
    # Beyond the last quantile, the distribution goes on as a normal one.
    beyond = quantiles[-1] + (quantiles[-1] - quantiles[-3]) * (2 * _FARTHEST - NORMAL[-1]) / (NORMAL[-1] - NORMAL[-3])
    values, scores = np.append(quantiles, beyond), np.append(NORMAL, 2 * _FARTHEST)
    above = _STANDARD.cdf(-min(float(np.interp(bound, values, scores)), _FARTHEST))
    score = -_STANDARD.inv_cdf(above * (1 + key(site, tick) % 2**32) / (2 + 2**32))
    return max(float(np.interp(score, scores, values)), bound)


@inline
def draw_from_band(forecast: float, deviation: float, bound: float, tick: int) -> float:
    """From a logistic distribution, above the bound unless that is NaN."""
    scale, share = _LOGISTIC_SCALE * deviation, 0.01 + 0.98 * (tick % 2**20 * _GOLDEN % 1)
    if not finite(bound):
        return forecast + scale * np.log((1 - share) / share)
    score = (bound - forecast) / scale
    if score > _EXPONENTIAL_FROM:
        return bound - scale * np.log(share)
    return forecast + scale * np.log((1 + np.exp(score)) / share - 1)


def mean_above(bounds: np.ndarray, verdicts: np.ndarray, deviations: float) -> np.ndarray:
    """The mean above each bound of its forecast, taken as normal, by an approximate inverse Mills ratio.

    A band reaches so many standard `deviations` to either side.
    """
    gap = bounds - verdicts["forecast"]
    deviation = (verdicts["upper"] - verdicts["lower"]) / (2 * deviations)
    return np.fmax(bounds, verdicts["forecast"] + (gap + np.sqrt(gap**2 + 8 / np.pi * deviation**2)) / 2)
