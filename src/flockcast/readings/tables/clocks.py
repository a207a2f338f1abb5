"""Times that the calendar lacks or has twice: weekends among business days, and the nights when the clocks change."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options.layout import Layout
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY, localize, time_zone
from flockcast.readings.placing import instant_of, second_pass
from flockcast.readings.recent import Recent
from flockcast.readings.steps import Rule
from flockcast.readings.tables.aside import Sieve
from flockcast.readings.tables.columns import Fault
from flockcast.readings.tables.grid import own_dates
from flockcast.readings.tables.rows import TableRows

HOUR = pd.Timedelta(1, "h").as_unit("us")


def on_the_clock(
    rows: TableRows, calendar: Calendar, layout: Layout, recent: Recent, sieve: Sieve, notes: list[str]
) -> TableRows:
    """Local times as moments, less the rows at times that the calendar does not have."""
    if not isinstance(rows.times, pd.DatetimeIndex):
        return rows
    combines, rows = Rule.of(layout, calendar).containing, _by_own_clock(rows, calendar, layout, notes)
    if calendar.unit == "business":
        problem = "is at a weekend, but the step is a business day; start with --every 1d"
        weekends = calendar.weekends(own_dates(rows.times, calendar) if combines else rows.times)
        return _without(rows, weekends, "its time is at a weekend", problem, sieve)
    if rows.times.tz is not None or not calendar.zone or calendar.zone[0] in "+-":
        return rows
    if calendar.unit == "elapsed":
        rows, first, second = _localized(rows, calendar.zone, layout, sieve, notes)
    elif combines:  # a longer step has the skipped hour's rows too
        first, second = (
            rows.times.tz_localize(calendar.zone, np.full(len(rows), early), HOUR) for early in (True, False)
        )
    else:
        return rows
    return replace(rows, times=first.where(~_in_second_pass(rows, first, second, calendar, layout, recent), second))


def _by_own_clock(rows: TableRows, calendar: Calendar, layout: Layout, notes: list[str]) -> TableRows:
    """A first file with one offset shows no zone. Once the clocks have changed, later rows still keep their days."""
    times, zone = rows.times, calendar.zone
    if layout.timezone or times.tz is None or not zone or not (zone == "UTC" or zone[0] in "+-"):
        return rows
    own, saved = times.tz_localize(None), times.tz_convert(time_zone(zone)).tz_localize(None)
    if not pd.Timedelta(0) < abs(own - saved).max() <= HOUR:
        return rows
    seasons = {times.tz.utcoffset(datetime(own.year[0], month, 1)) for month in (1, 7)}
    if len(seasons) > 1 and time_zone(zone).utcoffset(datetime(own.year[0], 1, 1)) not in seasons:  # another place's
        return rows
    notes.append(f"The offset has changed since the first file, and the output keeps {zone}.")
    if calendar.length < DAY:  # the model follows such a shift of its seasons by itself
        return rows
    on_grid = [(calendar.moments(calendar.ticks(wall)).tz_localize(None) == wall).sum() for wall in (own, saved)]
    return rows if on_grid[0] < on_grid[1] else replace(rows, times=localize(own, zone))


def _without(rows: TableRows, absent: np.ndarray, reason: str, problem: str, sieve: Sieve) -> TableRows:
    """Less the rows at impossible times. Some exports keep an empty row for each, which is no fault."""
    faulty = absent & np.any([~pd.isna(values) for values in rows.values.values()], axis=0)
    if faulty.any():
        sieve.refuse(Fault(rows.origin[faulty], reason, f": {rows.times[faulty.argmax()]} {problem}"))
    return rows.without(absent)


def _localized(
    rows: TableRows, zone: str, layout: Layout, sieve: Sieve, notes: list[str]
) -> tuple[TableRows, pd.DatetimeIndex, pd.DatetimeIndex]:
    """The rows whose times the clocks showed, and the first and the last moment at which they did."""

    def moments(wall: pd.DatetimeIndex, lag: pd.Timedelta, early: bool) -> pd.DatetimeIndex:
        return (wall - lag).tz_localize(zone, np.full(len(wall), early), "NaT") + lag

    # Meters label an hour by its end: they skip 03:00 and repeat 02:00 where clocks skip 02:00 and repeat 01:00.
    lags = pd.Timedelta(0, "us").as_unit("us"), pd.Timedelta(1, "us").as_unit("us")
    passes = {lag: [moments(rows.times, lag, early) for early in (True, False)] for lag in lags}
    skipped = {lag: first.isna() for lag, (first, _) in passes.items()}
    repeated = {lag: first < second for lag, (first, second) in passes.items()}
    near = np.flatnonzero(np.any([*repeated.values()], axis=0) & (not layout.duplicates))
    twice = near[pd.MultiIndex.from_arrays([rows.site[near], rows.times[near]]).duplicated()]
    lag = min(lags, key=lambda lag: (skipped[lag].sum(), not repeated[lag][twice].all()))
    if lag:
        notes.append("The clock changes show that each time is the end of its interval.")
    problem = f"was skipped by the clocks of {zone}; correct it, or drop --timezone"
    rows = _without(rows, skipped[lag], "the clocks skipped its time", problem, sieve)
    return rows, passes[lag][0][~skipped[lag]], passes[lag][1][~skipped[lag]]


def _in_second_pass(
    rows: TableRows,
    first: pd.DatetimeIndex,
    second: pd.DatetimeIndex,
    calendar: Calendar,
    layout: Layout,
    recent: Recent,
) -> np.ndarray:
    """By row. Only the order of the rows tells which of two readings of the repeated hour came first."""
    found, repeated = np.zeros(len(rows), bool), np.flatnonzero(first != second)
    if not len(repeated):
        return found
    directions = np.sign(pd.Series(first.asi8).groupby(rows.site).diff())
    directions[pd.Series(first != second).groupby(rows.site).shift(fill_value=False) & (first != second)] = 0
    forward = np.nan_to_num(directions[directions != 0].mean(), nan=1.0)
    targets = [name for name in rows.values if name not in layout.companions]
    for own in _nights(rows, repeated[:: -1 if forward < 0 else 1], first):
        firsts, shift = first.asi8[own].tolist(), int(second.asi8[own[0]] - first.asi8[own[0]])
        readings = [tuple(np.nan_to_num([rows.values[name][row] for name in targets], nan=np.inf)) for row in own]
        if abs(forward) < 0.5 and len({*zip(firsts, readings, strict=True)}) > len({*firsts}):
            if layout.duplicates:
                continue
            raise InputError(
                f"{rows.where(own[0])}: {rows.times[own[0]]} came twice in {calendar.zone}; "
                "sort the rows by time, or give --duplicates mean"
            )
        site = targets[0] if layout.wide else rows.names[rows.site[own[0]]]
        earlier = _earlier(recent, site, calendar, firsts[0], shift)
        found[own] = second_pass(firsts, [one[0] for one in readings], shift, earlier, layout.duplicates == "sum")
    return found


def _nights(rows: TableRows, repeated: np.ndarray, first: pd.DatetimeIndex) -> Iterator[np.ndarray]:
    """These rows, by site and change of the clocks."""
    for own in pd.Series(repeated).groupby([rows.site[repeated], first[repeated].date]).indices.values():
        yield repeated[own]


def _earlier(recent: Recent, site: str, calendar: Calendar, first: int, shift: int) -> dict[int, object]:
    """The readings that earlier files gave for about then."""
    if site not in recent.windows:
        return {}
    own = recent.windows[site].readings.measured()
    instants = instant_of(calendar, own.ticks) + own.moments
    near = np.abs(instants - first) <= 3 * shift
    return dict(zip(instants[near].tolist(), own.values[near].tolist(), strict=True))
