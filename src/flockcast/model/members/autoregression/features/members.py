"""What the earlier members say.

Without known covariates or holidays, a filter starts by ignoring them, or it would repeat their errors and add less.
"""

from collections.abc import Sequence

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.model.members.autoregression.features.view import Viewpoint, put
from flockcast.model.members.autoregression.statistics import History, bridged, target_at

FIRST_SIZE, LATER_SIZE = 3.0, 1.5  # of the weight on their mean


def names(before: Sequence[str], first: bool) -> list[str]:
    found = ["members", *(f"member {name}" for name in before)]
    return found + [f"miss {lag} ago" for lag in range(3)] * first


@inline
def write(history: History, view: Viewpoint, forecasts: np.ndarray, read: np.ndarray, out: np.ndarray) -> int:
    per = 1 / view.scale
    n = put(
        out,
        0,
        FIRST_SIZE if view.step == 1 else LATER_SIZE,
        (view.prior - bridged(target_at(history, view.cutoff))) * per,
    )
    for column in read:
        n = put(out, n, 1.0, (forecasts[column] - view.prior) * per)
    if view.step == 1:
        for lag in range(3):
            n = put(out, n, 0.7, target_at(history, view.cutoff - lag).miss * per)
    return n
