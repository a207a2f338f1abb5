"""Rows in any order, put in their places on the time grid."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pandas as pd

from flockcast import limits
from flockcast.calendar import Calendar, infer_calendar
from flockcast.calendar.values import DAY
from flockcast.errors import InputError
from flockcast.layout import Layout
from flockcast.tables.aside import Sieve
from flockcast.tables.clashes import cure
from flockcast.tables.columns import Fault
from flockcast.tables.layout import Roles
from flockcast.tables.rows import Rows


@dataclass(frozen=True, eq=False)
class Series:
    """One site, from its first row to its last, with a place for every step."""

    start: int  # the tick of y[0]
    y: np.ndarray  # NaN where missing
    covariates: dict[str, np.ndarray]  # aligned with y: floats, or text and None


def find_calendar(rows: Rows, layout: Layout) -> Calendar:
    times, every = rows.times, layout.every
    if layout.dates == "number" and not every and times.dtype.kind in "iu":
        every = str(infer_calendar(times - times.min(), sites=rows.site).step)  # so as not to be taken for epoch times
    if layout.duplicates == "sum":
        calendar = _of_transactions(times, every, layout.timezone)
    else:
        calendar = infer_calendar(times, every, layout.timezone, rows.site)
    if layout.timezone and calendar.unit == "number":
        raise InputError("the times are plain numbers, so leave out --timezone, or check --time and --dates")
    return calendar


def _of_transactions(times: pd.Index, every: str | None, zone: str | None) -> Calendar:
    """An item may sell too rarely to show the step, and the time of a sale says nothing of where a step starts."""
    distinct = times.unique()
    calendar = infer_calendar(distinct, every, zone)
    if calendar.unit == "number":
        return calendar
    if isinstance(distinct, pd.DatetimeIndex):
        distinct = distinct[~calendar.weekends(distinct)] if calendar.unit == "business" else distinct
        steps = calendar.moments(calendar.ticks(distinct))
        on_grid = (steps if distinct.tz else steps.tz_localize(None)) == distinct
    else:
        on_grid = calendar.times(calendar.ticks(distinct)) == distinct
    if np.mean(on_grid) > 0.5:
        return calendar
    if not every:
        raise InputError("the rows come at no regular step, so say what --duplicates sum adds up, as in --every 1d")
    by_the_clock = infer_calendar([], every, calendar.zone)
    return msgspec.structs.replace(by_the_clock, zone=calendar.zone, epoch=calendar.epoch)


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


def place(rows: Rows, calendar: Calendar, saved: bool, layout: Layout, notes: list[str]) -> np.ndarray:
    """Each row's tick, on a calendar that was found from these rows or `saved` from earlier ones."""
    times = rows.times
    dated = isinstance(times, pd.DatetimeIndex)
    try:
        ticks = calendar.ticks(times)
    except InputError as error:
        raise InputError(f"{rows.where(_first_refused(calendar, times))}: {error}") from None
    _check_span(rows, ticks, calendar, sparse=layout.duplicates == "sum")

    # Lateness is measured on the clock that the times were written by.
    grid = pd.Index(calendar.times(ticks))
    if dated and calendar.epoch:
        grid = pd.to_datetime(grid, unit=calendar.epoch, utc=True).tz_convert(calendar.zone)
    if dated:
        late = times.asi8 - (grid.tz_localize(None) if times.tz is None else grid).as_unit("us").asi8
    else:
        late = (times - grid).to_numpy()
    moved = np.abs(late) > 1e-6
    order = np.lexsort((ticks, rows.site))
    within = np.diff(rows.site[order]) == 0
    strides = np.diff(ticks[order])[within & (np.diff((times.asi8 if dated else times.to_numpy())[order]) != 0)]
    finer = len(strides) > 2 and np.mean(strides == 0) > 0.3
    coarser = len(strides) > 2 and 1 < strides.min() > 0.8 * strides.max()
    if layout.fill or layout.duplicates == "sum":  # changes and sales come at any pace, and all nights are read alike
        finer, coarser = finer or bool(layout.duplicates and moved.any()), False
    if saved and (coarser or (finer and not layout.duplicates)):
        found = infer_calendar(times, sites=rows.site).describe()
        raise InputError(f"these rows come {found}, but the saved series runs {calendar.describe()}; use a new --state")
    if finer:  # several readings to a step are not jitter: each belongs to the step that it falls in
        notes.append("There are several times to a step, and each is put in the step that it falls in.")
        if calendar.closing and dated:
            return ticks + (late >= DAY)
        return ticks - (moved & (late < 0))
    if moved.any():
        row = int(np.abs(late).argmax())
        notes.append(
            f"Snapped times: {moved.sum():,}, the furthest {times[row]} to {calendar.labels(ticks[[row]])[0]}."
        )
    return ticks


def spread(
    rows: Rows, roles: Roles, ticks: np.ndarray, layout: Layout, calendar: Calendar, notes: list[str]
) -> list[tuple[int, dict[str, np.ndarray]]]:
    """Each site's first tick, and its columns with a place for every step."""
    starts, lengths = _extents(rows, ticks)
    limits.check("the number of values on the time grid", int(lengths.sum()) * len(rows.values), limits.GRID_VALUES)
    ends = lengths.cumsum()
    places = ticks + (ends - lengths - starts)[rows.site]
    shared = np.bincount(places)[places] > 1
    columns, merged = {}, np.zeros(len(ticks), bool)
    for name, values in rows.values.items():
        column = columns[name] = np.full(ends[-1], None if values.dtype == object else np.nan, values.dtype)
        present = ~pd.isna(values)
        column[places[present]] = values[present]
        if not shared.any():
            continue
        # Two equal sales are two sales, where two equal readings are one.
        clashes = present & (shared if layout.duplicates == "sum" else column[places] != values)
        if not clashes.any():
            continue
        merged |= clashes
        if not layout.duplicates:
            rivals = np.flatnonzero(present & (places == places[clashes.argmax()]))
            one, other = int(rivals[0]), int(rivals[values[rivals] != values[rivals[0]]][0])
            raise InputError(
                f"{rows.where(one)} and {rows.where(other)} give {name!r} two values, {values[one]!s:.40} and "
                f"{values[other]!s:.40}, for site {rows.names[rows.site[one]]!r:.40} at "
                f"{calendar.labels(ticks[[one]])[0]}; {cure(rows, roles, ticks, one, layout, calendar)}"
            )
        # Sorted, so that not even a mean's rounding depends on the order of the rows.
        among = np.flatnonzero(present & np.isin(places, places[clashes]))
        rivalry = pd.DataFrame({"place": places[among], "value": values[among]}).sort_values("value")
        settled = rivalry.groupby("place")["value"].agg(_merge(name, values, layout))
        column[settled.index] = settled.to_numpy()
    settled_rows = np.isin(places, places[merged])
    if settled_rows.any():
        notes.append(f"Took the {layout.duplicates} where a step has several values: {settled_rows.sum():,} rows.")
    if len(repeats := places[shared & ~settled_rows]):
        notes.append(f"Dropped repeated rows: {len(repeats) - len(np.unique(repeats)):,}.")
    return [
        (int(start), {name: column[end - length : end] for name, column in columns.items()})
        for start, length, end in zip(starts, lengths, ends, strict=True)
    ]


def _merge(name: str, values: np.ndarray, layout: Layout) -> str | None:
    """How a column's values for one step become one."""
    if values.dtype == object:
        return "first"
    if name == layout.censored:
        return "max"
    return "mean" if layout.duplicates == "sum" and name in layout.companions else layout.duplicates


def _extents(rows: Rows, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    by_site = pd.Series(ticks).groupby(rows.site)
    starts = by_site.min().to_numpy()
    return starts, by_site.max().to_numpy() - starts + 1


def _check_span(rows: Rows, ticks: np.ndarray, calendar: Calendar, sparse: bool) -> None:
    """Refuse a grid that is nearly all gaps, before anything of its size is made. A `sparse` table's sites may be."""
    times, steps = rows.times, int(ticks.max()) - int(ticks.min()) + 1
    if not sparse:
        steps = max(steps, int(_extents(rows, ticks)[1].sum(dtype=float)))
    limit = max(limits.GRID_STEPS, limits.GRID_STEPS_PER_ROW * len(ticks))
    if steps > limit:
        row = int(np.abs(ticks - np.median(ticks)).argmax())
        raise InputError(
            f"{rows.where(row)}: the time {times[row]} stretches the grid ({calendar.describe()}) to {steps:,} steps, "
            f"and the limit for {len(ticks):,} rows is {limit:,}; correct it, or give a longer step with --every"
        )


def _first_refused(calendar: Calendar, times: pd.Index) -> int:
    low, high = 0, len(times)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            calendar.ticks(times[low:middle])
            low = middle
        except InputError:
            high = middle
    return low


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
