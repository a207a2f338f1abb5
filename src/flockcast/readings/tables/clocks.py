"""Times that the calendar lacks or has twice: weekends among business days, and the nights when the clocks change."""

from dataclasses import replace

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options.layout import Layout
from flockcast.readings.calendar import Calendar
from flockcast.readings.tables.aside import Sieve
from flockcast.readings.tables.columns import Fault
from flockcast.readings.tables.rows import Rows


def on_the_clock(rows: Rows, calendar: Calendar, layout: Layout, sieve: Sieve, notes: list[str]) -> Rows:
    """Local times as moments, less the rows at times that the calendar does not have."""
    if not isinstance(rows.times, pd.DatetimeIndex):
        return rows
    if calendar.unit == "business":
        problem = "is at a weekend, but the step is a business day; start with --every 1d"
        return _without(rows, calendar.weekends(rows.times), "its time is at a weekend", problem, sieve)
    if rows.times.tz is None and calendar.unit == "elapsed" and calendar.zone and calendar.zone[0] not in "+-":
        return _localize(rows, calendar.zone, layout, sieve, notes)
    return rows


def _without(rows: Rows, absent: np.ndarray, reason: str, problem: str, sieve: Sieve) -> Rows:
    """Less the rows at impossible times. Some exports keep an empty row for each, which is no fault."""
    faulty = absent & np.any([~pd.isna(values) for values in rows.values.values()], axis=0)
    if faulty.any():
        sieve.refuse(Fault(rows.origin[faulty], reason, f": {rows.times[faulty.argmax()]} {problem}"))
    return rows.without(absent)


def _localize(rows: Rows, zone: str, layout: Layout, sieve: Sieve, notes: list[str]) -> Rows:
    """Local times as moments, on the nights when the clocks change too."""

    def moments(wall: pd.DatetimeIndex, lag: pd.Timedelta, early: bool) -> pd.DatetimeIndex:
        return (wall - lag).tz_localize(zone, np.full(len(wall), early), "NaT") + lag

    # Meters label an hour by its end: they skip 03:00 and repeat 02:00 where clocks skip 02:00 and repeat 01:00.
    lags = pd.Timedelta(0, "us").as_unit("us"), pd.Timedelta(1, "us").as_unit("us")
    skipped = {lag: moments(rows.times, lag, early=True).isna() for lag in lags}
    lag = min(lags, key=lambda lag: skipped[lag].sum())
    if lag:
        notes.append("The clock changes show that each time is the end of its interval.")
    problem = f"was skipped by the clocks of {zone}; correct it, or drop --timezone"
    rows = _without(rows, skipped[lag], "the clocks skipped its time", problem, sieve)
    wall = rows.times
    first, second = moments(wall, lag, early=True), moments(wall, lag, early=False)
    repeated = np.flatnonzero(first != second)
    if not len(repeated):
        return replace(rows, times=first)
    readings = pd.DataFrame({name: values[repeated] for name, values in rows.values.items()})
    content = pd.util.hash_pandas_object(readings, index=False)
    groups = content.groupby([rows.site[repeated], wall.asi8[repeated]])
    differ = (groups.transform("nunique") > 1).to_numpy()
    # Only the order of the rows tells which of two readings came first.
    directions = np.sign(pd.Series(wall.asi8).groupby(rows.site).diff())
    forward = directions[directions != 0].mean()
    if differ.any() and abs(forward) < 0.5:
        if layout.duplicates:
            return replace(rows, times=first)
        row = int(repeated[differ.argmax()])
        raise InputError(
            f"{rows.where(row)}: {wall[row]} came twice in {zone}; sort the rows by time, or give --duplicates mean"
        )
    earlier = content == groups.transform("last" if forward < 0 else "first")
    early = np.ones(len(wall), bool)
    early[repeated] = np.where(differ, earlier, groups.cumcount() == 0)
    return replace(rows, times=first.where(early, second))
