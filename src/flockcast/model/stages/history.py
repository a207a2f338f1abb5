"""Each site's believed readings, in a ring that every member may read."""

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.kernels.records import Record
from flockcast.model.design import Design
from flockcast.model.rings import ring_length, slot

ROWS = 256  # the most in one batch. The ring is written that far ahead of the row that a member is at
LONGEST_PERIOD = 1024  # that is looked for


def blank(design: Design) -> np.ndarray:
    longest = max(*design.seasons, 3 * LONGEST_PERIOD // 4 * design.finds_period, 32)
    return np.full((1, ring_length(2 * longest + design.horizon + ROWS)), np.nan)


@inline
def reach(history: np.ndarray) -> int:
    """How many ticks before a row's own may be read: at least two of the longest season, and a horizon."""
    return history.shape[1] - ROWS


@inline
def reading_at(history: np.ndarray, site: int, tick: int) -> float:
    """NaN where it was missing or doubted."""
    return history[site, slot(tick, history.shape[1])]


@inline
def keep(history: np.ndarray, row: Record) -> None:
    history[row.site, slot(row.tick, history.shape[1])] = row.reading
