"""A new item has no readings yet, so it is forecast as one more member of its group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.model.panels import FORECAST, LOWER, UPPER
from flockcast.model.stages import calibration
from flockcast.options.model import Outputs

DRAWS = 41  # from each peer's forecast
PEERS = 200  # the most that are drawn from


class Newcomer(NamedTuple):
    start: int  # the tick of its first row
    known: np.ndarray  # its known covariates, by row and column


def pooled(peers: Sequence[np.ndarray], outputs: Outputs) -> np.ndarray:
    """Bands of the mixture of the peers' forecasts, which are each by band, and by step or by sum.

    So the band holds the spread between the peers, and each one's own uncertainty.
    """
    bands = np.array(peers)
    forecasts, count = bands[:, FORECAST], len(bands)
    mean = forecasts.mean(axis=0)
    # One more member lies further from the mean of a few than they do themselves.
    centres = mean + (forecasts - mean) * np.sqrt((count + 1) / max(count - 1, 1))
    normal = calibration.normal((np.arange(DRAWS) + 0.5) / DRAWS)[:, None, None] / outputs.deviations
    draws = centres + normal * np.where(normal < 0, forecasts - bands[:, LOWER], bands[:, UPPER] - forecasts)
    levels = [(1 - outputs.level) / 2, (1 + outputs.level) / 2, *outputs.quantiles]
    mixture = np.vstack([mean, np.quantile(draws, levels, axis=(0, 1))])
    mixture[LOWER], mixture[UPPER] = np.minimum(mixture[LOWER], mean), np.maximum(mixture[UPPER], mean)
    return mixture.clip(min=0) if (bands[:, LOWER] >= 0).all() else mixture


def added(bands: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The bands of the sum of two forecasts whose errors are independent."""
    ours, theirs = bands - bands[FORECAST], other - other[FORECAST]
    squares = ours * np.abs(ours) + theirs * np.abs(theirs)
    return bands[FORECAST] + other[FORECAST] + np.sign(squares) * np.sqrt(np.abs(squares))
