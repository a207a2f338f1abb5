"""Rows in any order, put in their places on the time grid."""

from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.options.layout import Layout
from flockcast.readings.calendar import Calendar, infer_calendar
from flockcast.readings.calendar.values import DAY
from flockcast.readings.tables.clashes import cure
from flockcast.readings.tables.headers import Roles
from flockcast.readings.tables.rows import Rows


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


def place(rows: Rows, calendar: Calendar, saved: bool, layout: Layout, notes: list[str]) -> np.ndarray:
    """Each row's tick, on a calendar that was found from these rows or `saved` from earlier ones."""
    times = rows.times
    try:
        ticks = calendar.ticks(times)
    except InputError as error:
        raise InputError(f"{rows.where(_first_refused(calendar, times))}: {error}") from None
    _check_span(rows, ticks, calendar, sparse=layout.duplicates == "sum")

    late = _lateness(times, ticks, calendar)
    moved = np.abs(late) > 1e-6
    finer, coarser = _pace(rows, ticks)
    if layout.fill or layout.duplicates == "sum":  # changes and sales come at any pace, and all nights are read alike
        finer, coarser = finer or bool(layout.duplicates and moved.any()), False
    if saved and (coarser or (finer and not layout.duplicates)):
        found = infer_calendar(times, sites=rows.site).describe()
        raise InputError(f"these rows come {found}, but the saved series runs {calendar.describe()}; use a new --state")
    if finer:  # several readings to a step are not jitter: each belongs to the step that it falls in
        notes.append("There are several times to a step, and each is put in the step that it falls in.")
        if calendar.closing and isinstance(times, pd.DatetimeIndex):
            return ticks + (late >= DAY)
        return ticks - (moved & (late < 0))
    if moved.any():
        row = int(np.abs(late).argmax())
        notes.append(
            f"Snapped times: {moved.sum():,}, the furthest {times[row]} to {calendar.labels(ticks[[row]])[0]}."
        )
    return ticks


def _lateness(times: pd.Index, ticks: np.ndarray, calendar: Calendar) -> np.ndarray:
    """How long after its tick each time is, on the clock that it was written by."""
    grid = pd.Index(calendar.times(ticks))
    if not isinstance(times, pd.DatetimeIndex):
        return (times - grid).to_numpy()
    if calendar.epoch:
        grid = pd.to_datetime(grid, unit=calendar.epoch, utc=True).tz_convert(calendar.zone)
    return times.asi8 - (grid.tz_localize(None) if times.tz is None else grid).as_unit("us").asi8


def _pace(rows: Rows, ticks: np.ndarray) -> tuple[bool, bool]:
    """Whether the rows come several to a step, and whether they come regularly, several steps apart."""
    order = np.lexsort((ticks, rows.site))
    same_site, later = np.diff(rows.site[order]) == 0, np.diff(rows.counts[order]) != 0
    strides = np.diff(ticks[order])[same_site & later]
    if len(strides) <= 2:
        return False, False
    return bool(np.mean(strides == 0) > 0.3), bool(1 < strides.min() > 0.8 * strides.max())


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
        clashing = pd.DataFrame({"place": places[among], "value": values[among]}).sort_values("value")
        combined = clashing.groupby("place")["value"].agg(_merge(name, values, layout))
        column[combined.index] = combined.to_numpy()
    merged_rows = np.isin(places, places[merged])
    if merged_rows.any():
        notes.append(f"Took the {layout.duplicates} where a step has several values: {merged_rows.sum():,} rows.")
    if len(repeats := places[shared & ~merged_rows]):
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
