"""Steps of the week at which a site never has a reading, as when a shop shuts on Sundays. In a sum they add nothing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY, WEEK
from flockcast.readings.series import Series

FEWEST_WEEKS = 3  # that show such a habit
RARELY = 0.1  # of the weeks, in which a step that is usually shut may have a reading


def find(ticks: np.ndarray, calendar: Calendar) -> np.ndarray | None:
    """A flag for each step of the week, or none where steps are longer, from the ticks that have readings.

    It is None until there are enough weeks to tell.
    """
    if calendar.unit not in ("elapsed", "wall") or DAY % calendar.step:
        return np.zeros(0, bool)
    week = WEEK // calendar.step
    if not len(ticks) or (weeks := (ticks[-1] - ticks[0] + 1) / week) < FEWEST_WEEKS:
        return None
    counts = np.bincount(calendar.clock(ticks) % week, minlength=week)
    shut = counts <= np.floor(RARELY * weeks)
    is_habit = shut.any() and not shut.all() and np.median(counts[~shut]) > 0.75 * weeks
    return shut if is_habit else np.zeros(0, bool)


def with_zeros(series: Series, shut: np.ndarray | None, calendar: Calendar, has_begun: bool) -> Series:
    """From its first reading, unless it `has_begun` before, to its cutoff."""
    if shut is None or not len(shut) or series.cutoff is None:
        return series
    ticks, missing = series.start + np.arange(len(series.y)), np.isnan(series.y)
    since = has_begun or np.logical_or.accumulate(~missing)
    is_shut = missing & since & (ticks <= series.cutoff) & shut[calendar.clock(ticks) % len(shut)]
    return replace(series, y=np.where(is_shut, 0.0, series.y))


def describe(closures: Mapping[str, np.ndarray]) -> list[str]:
    names = [name for name, shut in closures.items() if shut.any()]
    if not names:
        return []
    shut = closures[names[0]]
    return [
        f"Sites that have no readings at some times of the week: {len(names):,}, such as {names[0]!r:.40} in "
        f"{shut.sum():,} of {len(shut):,} steps. For --sum-over they are taken to be shut, so those steps hold 0."
    ]
