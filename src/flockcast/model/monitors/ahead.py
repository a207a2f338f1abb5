"""Warnings ahead: whether some coming step is likely to pass a limit."""

import math
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper
from flockcast.kernels.levels import normal
from flockcast.model.panels import FORECAST, LOWER, UPPER
from flockcast.options.model import Outputs

ABOVE, BELOW = range(2)
WARM_UP = 12  # readings before a band can be trusted with a warning


class Limits(NamedTuple):
    """Chances are on the scale of a standard normal distribution."""

    fixed: np.ndarray  # by side; NaN where there is none
    in_column: np.ndarray  # by side: whether the rows bring it
    raising: float  # the chance that raises a warning,
    ending: float  # and half of it, under which the warning ends, so that one near its limit does not flap
    deviations: float  # from a forecast to an end of its interval

    @property
    def any(self) -> bool:
        return bool(np.isfinite(self.fixed).any() or self.in_column.any())


def limits(outputs: Outputs) -> Limits:
    given = outputs.alert_above, outputs.alert_below
    raising, ending = normal([outputs.alert_chance, outputs.alert_chance / 2]).tolist()
    return Limits(
        fixed=np.array([np.nan if limit is None or isinstance(limit, str) else limit for limit in given], float),
        in_column=np.array([isinstance(limit, str) for limit in given]),
        raising=raising,
        ending=ending,
        deviations=outputs.deviations,
    )


@helper
def first_to_pass(bands: np.ndarray, side: int, limit: float, least: float, deviations: float) -> tuple[int, float]:
    """The first step, from 1, whose chance of passing the limit is over `least`, and that chance. Step 0 is none.

    On each side of its forecast, a step is taken to be normal, with the width of that side of its interval.
    """
    for step in range(bands.shape[1]):
        forecast = bands[FORECAST, step]
        past = forecast - limit if side == ABOVE else limit - forecast
        end = UPPER if (past <= 0) == (side == ABOVE) else LOWER
        likelihood = past * deviations / abs(bands[end, step] - forecast)
        if likelihood > least:
            return step + 1, math.erfc(-likelihood / math.sqrt(2)) / 2
    return 0, 0.0
