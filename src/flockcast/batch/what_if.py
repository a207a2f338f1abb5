"""The latest forecasts under other future covariates. The flock stays as it is."""

from collections.abc import Callable, Mapping
from copy import copy

import numpy as np

from flockcast.batch.replay.flock import Flock, Outlook
from flockcast.batch.replay.latest import complete_outlooks, latest
from flockcast.batch.replay.newcomers import Newcomer
from flockcast.batch.replay.stretch import Stretch
from flockcast.batch.replay.windows import window
from flockcast.batch.store import State
from flockcast.batch.totals.tops import ask_each, tops_of
from flockcast.batch.totals.total import Top

# Of a flock's sites and new items: by name, step from its last cutoff, and column. NaN leaves the saved value.
Futures = Callable[[Flock], Mapping[str, np.ndarray]]


def last_cutoffs(flock: Flock) -> dict[str, int]:
    """Of the sites and the new items."""
    return flock.cutoffs() | dict.fromkeys(flock.newcomers, flock.clock)


def what_if(state: State, futures: Futures | None, levels: tuple[float, ...] | None) -> dict[str, Stretch]:
    def ask(flock: Flock) -> tuple[dict[str, Stretch], dict[str, Top]]:
        supposed = _supposing(flock, futures(flock) if futures else {})
        return latest(supposed, levels), tops_of(supposed, levels)

    return {name: own for found in ask_each(state, ask) for name, own in found.items()}


def _supposing(flock: Flock, futures: Mapping[str, np.ndarray]) -> Flock:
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
    return supposed
