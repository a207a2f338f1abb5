"""The latest changes, and the level against its own averages."""

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.model.design import Design
from flockcast.model.members.autoregression.features.view import Viewpoint, put, standard
from flockcast.model.members.autoregression.statistics import History, target_at


def names(design: Design, first: bool) -> list[str]:
    found = ["pull", "change 0 ago", "change 1 ago", "fast gap", "medium gap", "slow gap", "height", "unrest"]
    if first:
        found += ["constant", *(f"change {lag} ago" for lag in range(2, 6))]
        found += ["carried change", "damped change", "change by height", "distance", "signed square height"]
    return found


@inline
def write(history: History, view: Viewpoint, out: np.ndarray, n: int) -> int:
    now, per = target_at(history, view.cutoff), 1 / view.scale
    change = now.change * per
    height = standard(now.level - now.mean, now.spread)
    unrest = np.sqrt(now.recent / now.variance)
    # A stationary series closes this share of the gap to its mean. Unlike sites then need the same weight.
    closes = min(view.scale**2 / (2 * now.spread), 1.0)
    n = put(out, n, 2.2, closes * (now.mean - now.level) * per)
    n = put(out, n, 1.0, change)
    n = put(out, n, 1.0, target_at(history, view.cutoff - 1).change * per)
    for average in (now.fast, now.medium, now.slow):
        n = put(out, n, 1.7, (average - now.level) * per)
    n = put(out, n, 1.0, height)
    n = put(out, n, 0.7, unrest - 1)
    if view.step > 1:
        return n

    n = put(out, n, 0.5, 1.0)
    for lag in range(2, 6):
        n = put(out, n, 0.7, target_at(history, view.cutoff - lag).change * per)
    n = put(out, n, 1.0, change * now.lagged / now.variance)
    n = put(out, n, 1.0, change / (0.5 + unrest))
    n = put(out, n, 1.0, change * height)
    n = put(out, n, 1.0, abs(height))
    return put(out, n, 1.0, abs(height) * height)
