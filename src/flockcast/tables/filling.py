"""Steps with no reading, in tables that are logged only on change."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from flockcast import limits
from flockcast.calendar import Calendar
from flockcast.calendar.values import DAY
from flockcast.layout import LastReading, Layout
from flockcast.tables.grid import Series
from flockcast.tables.rows import Rows

FEWEST_DAYS = 3  # that show an hour to be empty by habit


def fill(
    sites: dict[str, Series], rows: Rows, ticks: np.ndarray, layout: Layout, cutoffs: Mapping[str, int]
) -> tuple[dict[str, Series], list[LastReading]]:
    """Fill each site's missing steps up to its last reading, from its first or from its saved cutoff.

    Also returns the readings that the next file's first gap will need. "Last" is the last reading as it was logged,
    not its step's mean: a panel that falls to 0 at 17:50 gives 0 all night.
    """
    # A run may be saved part of the way through, so the reading at each cutoff is kept beside the newest.
    saved = {
        last.site: last
        for last in (layout.memory.readings if layout.memory else ())
        if last.tick == cutoffs.get(last.site)
    }
    filled, newest = dict(sites), []
    for name, steps, values in _readings(rows, ticks, layout):
        cutoff = cutoffs.get(name)
        if not len(steps) or (cutoff is not None and steps[-1] <= cutoff):
            continue
        newest.append(LastReading(name, int(steps[-1]), float(values[-1])))
        if last := saved.get(name):
            at = np.searchsorted(steps, last.tick)
            steps, values = np.insert(steps, at, last.tick), np.insert(values, at, last.value)
        first = int(steps[0]) if cutoff is None else cutoff + 1
        if layout.fill == "last":
            first = max(first, int(steps[0]))
        series = _from(first, sites[name])
        gaps = first + np.flatnonzero(np.isnan(series.y[first - series.start : steps[-1] - series.start]))
        constant = layout.fill_value
        series.y[gaps - series.start] = values[np.searchsorted(steps, gaps) - 1] if constant is None else constant
        filled[name] = series
    return filled, [*saved.values(), *newest]


def _readings(rows: Rows, ticks: np.ndarray, layout: Layout) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each site's name, and the tick and value of each of its readings, in the order of their times."""
    times = rows.times.asi8 if isinstance(rows.times, pd.DatetimeIndex) else rows.times.to_numpy()
    for target, values in rows.values.items():
        if target in (*layout.past, *layout.known):
            continue
        order = np.lexsort((values, times, ticks, rows.site))
        order = order[~np.isnan(values[order])]
        parts = np.split(order, np.searchsorted(rows.site[order], np.arange(1, len(rows.names))))
        for site, own in zip(rows.names, parts, strict=True):
            yield target if layout.wide else site, ticks[own], values[own]


def _from(first: int, series: Series) -> Series:
    """A copy that starts no later than the tick `first`."""
    count = max(series.start - first, 0)
    limits.check("the gap in steps since the saved state", count, limits.GAP)

    def padded(column: np.ndarray) -> np.ndarray:
        return np.concatenate([np.full(count, None if column.dtype == object else np.nan, column.dtype), column])

    covariates = {name: padded(column) for name, column in series.covariates.items()}
    return replace(series, start=series.start - count, y=padded(series.y), covariates=covariates)


def empty_hours(sites: dict[str, Series], calendar: Calendar) -> list[str]:
    """A note, if a site has times of day that hardly ever have a reading."""
    if calendar.unit not in ("elapsed", "wall") or DAY % calendar.step or calendar.step == DAY:
        return []
    day = DAY // calendar.step
    for name, series in sites.items():
        present = np.flatnonzero(~np.isnan(series.y))
        days = (present[-1] - present[0]) / day if len(present) else 0
        if days < FEWEST_DAYS or len(present) > days * (day - 0.5):
            continue
        counts = np.bincount(calendar.clock(series.start + present) % day, minlength=day)
        empty = counts <= np.floor(days / 10)
        if empty.any() and np.median(counts[~empty] if (~empty).any() else 0) > days / 2:
            return [
                f"The site {name!r:.40} has next to no readings in {empty.sum():,} of a day's {day:,} steps. If it is "
                "logged only on change, give --fill last; if no row means nothing, give --fill 0."
            ]
    return []
