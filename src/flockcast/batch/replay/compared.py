"""The column of `--compare`, less the values that are no forecast."""

import numpy as np

from flockcast.model.stages.screening import CODES

WILD = 100  # times the largest reading


def suspect(compared: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """A logger's code outside the readings' range, or a wild value. One would decide the whole comparison."""
    true = readings[np.isfinite(readings) & ~np.isin(readings, CODES)]
    if not len(true):
        return np.zeros(len(compared), bool)
    least, greatest = true.min(), true.max()
    margin, size = greatest - least, max(-least, greatest)
    is_outside = (compared < least - margin) | (compared > greatest + margin) | ((compared < 0) & (least >= 0))
    return is_outside & (np.isin(compared, CODES) | (np.abs(compared) > WILD * max(size, 1.0)))
