"""Readings that are only lower bounds, as sales are when stock has run out.

Such a reading is replaced by a draw from its own forecast, above the bound: stochastic expectation-maximisation. Every
member then learns the demand, and how widely it varies, with no code of its own. The draw depends on the site and the
tick alone.

Sums draw from a forecast's band in the same way. Totals and a foundation model's context take the median draw.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.kernels.levels import normal
from flockcast.model.panels import Wanted
from flockcast.model.stages.calibration import positions
from flockcast.trainers.base import key

_LEVELS = 0.01, 0.5, 0.95
WANTED = Wanted(np.array([0.0, 0.0, *positions(_LEVELS)]), 0.0)  # the quantiles that `draw` takes
_DEVIATIONS = float(normal(_LEVELS)[-1])  # from the median to the last of them
_LOGISTIC_SCALE = 3**0.5 / np.pi  # of a logistic distribution whose standard deviation is 1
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


@inline
def above(centre: Any, deviation: Any, bound: Any, share: float) -> Any:
    """The value that this share of a logistic distribution exceeds, of the part that lies above the bound."""
    scale = _LOGISTIC_SCALE * deviation
    return centre + scale * (np.logaddexp((bound - centre) / scale, np.log1p(-share)) - np.log(share))


@inline
def share_at(count: int) -> float:
    """For successive counts, shares that are spread evenly."""
    return 0.01 + 0.98 * (count % 2**20 * _GOLDEN % 1)


def draw(quantiles: np.ndarray, bound: float, site: str, tick: int) -> float:
    """NaN where the bound lies below all the quantiles, and so says nothing."""
    lowest, median, high = quantiles
    if not high > median:
        return max(bound, median)
    if not bound > lowest:
        return np.nan
    return above.py_func(median, (high - median) / _DEVIATIONS, bound, share_at.py_func(key(site, tick)))


def median_above(bounds: np.ndarray, verdicts: np.ndarray, deviations: float) -> np.ndarray:
    """Of each forecast, whose band reaches so many standard `deviations` to either side."""
    deviation = (verdicts["upper"] - verdicts["lower"]) / (2 * deviations)
    with np.errstate(all="ignore"):  # a band with no width leaves the bound
        medians = above.py_func(verdicts["forecast"], deviation, bounds, 0.5)
    return np.fmax(bounds, medians)
