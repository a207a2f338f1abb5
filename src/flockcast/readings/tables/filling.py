"""Steps with no reading, in tables that are logged only on change."""

from collections.abc import Iterator, Mapping

import numpy as np

from flockcast.options import limits
from flockcast.options.layout import LastReading, Layout
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY
from flockcast.readings.tables.grid import Series
from flockcast.readings.tables.rows import Rows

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
        series = _spanning(first, int(steps[-1]), sites[name])
        gaps = first + np.flatnonzero(np.isnan(series.y[first - series.start : steps[-1] - series.start]))
        constant = layout.fill_value
        series.y[gaps - series.start] = values[np.searchsorted(steps, gaps) - 1] if constant is None else constant
        filled[name] = series
    return filled, [*saved.values(), *newest]


def run_on(sites: dict[str, Series], layout: Layout, cutoffs: Mapping[str, int]) -> dict[str, Series]:
    """Fill each site up to the last reading of any: an item that has not sold since has no rows. Saved sites too."""
    lasts = dict(cutoffs)
    for name, series in sites.items():
        if len(present := np.flatnonzero(~np.isnan(series.y))):
            lasts[name] = max(series.start + int(present[-1]), lasts.get(name, series.start))
    end, filled = max(lasts.values(), default=0), dict(sites)
    added = sum(end - last for last in lasts.values())
    limits.check("the number of values on the time grid", added, limits.GRID_VALUES)
    no_rows = {name: np.empty(0, object if name in layout.categories else float) for name in layout.companions}
    for name, last in lasts.items():
        if last < end:
            series = filled[name] = _spanning(last + 1, end, sites.get(name, Series(last + 1, np.empty(0), no_rows)))
            series.y[last + 1 - series.start : end + 1 - series.start] = layout.fill_value
    return dict(sorted(filled.items()))


def _readings(rows: Rows, ticks: np.ndarray, layout: Layout) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each site's name, and the tick and value of each of its readings, in the order of their times."""
    for target, values in rows.values.items():
        if target in layout.companions:
            continue
        order = np.lexsort((values, rows.counts, ticks, rows.site))
        order = order[~np.isnan(values[order])]
        parts = np.split(order, np.searchsorted(rows.site[order], np.arange(1, len(rows.names))))
        for site, own in zip(rows.names, parts, strict=True):
            yield target if layout.wide else site, ticks[own], values[own]


def _spanning(first: int, last: int, series: Series) -> Series:
    """A copy that has a place for each tick from `first` to `last`."""
    before, after = max(series.start - first, 0), max(last + 1 - series.start - len(series.y), 0)
    limits.check("the gap in steps since the saved state", before, limits.GAP)

    def padded(column: np.ndarray) -> np.ndarray:
        wider = np.full(before + len(column) + after, None if column.dtype == object else np.nan, column.dtype)
        wider[before : before + len(column)] = column
        return wider

    return Series(
        series.start - before, padded(series.y), {name: padded(own) for name, own in series.covariates.items()}
    )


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
