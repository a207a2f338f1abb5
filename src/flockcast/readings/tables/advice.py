"""Notes on a table that may have been meant with other flags."""

from collections.abc import Mapping

import numpy as np

from flockcast.options.layout import Layout
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY
from flockcast.readings.counters import only_rises
from flockcast.readings.coverage import is_irregular
from flockcast.readings.placing import phase
from flockcast.readings.series import Series
from flockcast.readings.steps import Readings, Rule

FEWEST_DAYS = 3  # that show an hour to be empty by habit
SITES = 200  # that are looked at


def on_flags(
    sites: Mapping[str, Series], rows: Mapping[str, Readings], calendar: Calendar, layout: Layout
) -> list[str]:
    some = dict(list(sites.items())[:: len(sites) // SITES + 1])
    notes = [] if layout.counter else _running_totals(some, rows)
    if layout.fill:
        return [*notes, f"Filled the steps between readings with {layout.fill.replace('last', 'the last reading')}."]
    if layout.duplicates == "mean" and not layout.counter and Rule.of(layout, calendar).containing:
        notes += _on_change({name: rows[name].measured() for name in some}, calendar)
    return notes + _empty_hours(some, calendar)


def _running_totals(sites: Mapping[str, Series], rows: Mapping[str, Readings]) -> list[str]:
    if (name := next((name for name in sites if only_rises(rows[name].values)), None)) is None:
        return []
    return [f"The site {name!r:.40} only ever rises. If it is a running total, --counter forecasts its rise instead."]


def _on_change(sites: Mapping[str, Readings], calendar: Calendar) -> list[str]:
    for name, own in sites.items():
        intervals = np.diff(own.ticks - own.ticks[:1] + phase(calendar, own.ticks, own.moments))
        if is_irregular(intervals := intervals[intervals > 0]) and np.median(intervals) < 1:
            return [
                f"The rows of the site {name!r:.40} come at no regular pace, and each counts alike in its step's mean. "
                "If each reading stands until the next, add --fill last for the mean over time."
            ]
    return []


def _empty_hours(sites: Mapping[str, Series], calendar: Calendar) -> list[str]:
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
