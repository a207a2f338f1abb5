"""The latest forecasts under other future covariates. The flock stays as it is."""

from collections.abc import Mapping
from copy import copy

import numpy as np

from flockcast.batch.flock import Flock, Outlook
from flockcast.batch.latest import complete_outlooks, latest
from flockcast.batch.newcomers import Newcomer
from flockcast.batch.stretch import Stretch
from flockcast.batch.windows import window


def last_cutoffs(flock: Flock) -> dict[str, int]:
    """Of the sites and the new items."""
    return flock.cutoffs() | dict.fromkeys(flock.newcomers, flock.clock)


def what_if(flock: Flock, futures: Mapping[str, np.ndarray], levels: tuple[float, ...] | None) -> dict[str, Stretch]:
    """`futures` are by site or new item, step from its last cutoff, and column. NaN leaves the saved value."""
    supposed = copy(flock)
    supposed.outlooks, supposed.newcomers = dict(flock.outlooks), dict(flock.newcomers)
    for name, future in futures.items():
        if item := flock.newcomers.get(name):
            saved = window(item.known, flock.clock + 1 - item.start, len(future))
            supposed.newcomers[name] = Newcomer(flock.clock + 1, np.where(np.isnan(future), saved, future))
        else:
            supposed.outlooks[name] = Outlook(flock.future(name, future))
    if flock.totals:
        supposed.totals = copy(flock.totals)
        supposed.totals.held = dict(flock.totals.held)
        complete_outlooks(supposed)
    return latest(supposed, levels)
