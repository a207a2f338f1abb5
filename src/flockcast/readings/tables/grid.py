"""Rows in any order, put in their places on the time grid."""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.options.layout import Carryover, Layout
from flockcast.readings.calendar import Calendar, infer_calendar
from flockcast.readings.calendar.inference import by_site_and_time
from flockcast.readings.calendar.values import from_epoch, localize, time_zone
from flockcast.readings.placing import phase, place_date, place_number
from flockcast.readings.steps import KEY, Readings, Rule, is_given
from flockcast.readings.tables.clashes import cure
from flockcast.readings.tables.headers import Roles
from flockcast.readings.tables.rows import TableRows

FINER = 0.3  # the share of a site's times that must share a step with the one before, for rows to be finer than steps
JITTER = 0.25  # of a step: how far nine in ten times may be from their ticks, for rows to come one to a step


class Placed(NamedTuple):
    """By row."""

    ticks: np.ndarray
    moments: np.ndarray
    order: np.ndarray  # of the rows, by site and time

    @classmethod
    def counted(cls, rows: TableRows) -> "Placed":
        """With no time column, each of a site's rows is its next step."""
        return cls(rows.counts, np.zeros(len(rows), np.int64), by_site_and_time(rows.counts, rows.site))


def find_calendar(rows: TableRows, layout: Layout) -> Calendar:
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


def place(
    rows: TableRows, calendar: Calendar, saved: bool, layout: Layout, notes: list[str]
) -> tuple[Placed, bool | None]:
    """On a calendar that was found from these rows or `saved` from earlier ones. Also returns `Carryover.snaps`."""
    rule, snaps = Rule.of(layout, calendar), (layout.memory or Carryover()).snaps
    order = by_site_and_time(rows.counts, rows.site)
    codes, times = pd.factorize(rows.times)
    if rule.containing and calendar.unit == "business" and isinstance(times, pd.DatetimeIndex):
        dates = own_dates(times, calendar)
    else:
        dates = times
    try:
        nearest = calendar.ticks(dates)
    except InputError as error:
        raise InputError(f"{rows.where(_first_refused(calendar, dates[codes]))}: {error}") from None
    _check_span(rows, nearest[codes], calendar, sparse=layout.duplicates == "sum")

    ticks, moments = _places(times, nearest, calendar, containing=False)
    finer, coarser = _pace(rows, ticks[codes], order)
    at_any_pace = bool(layout.fill or layout.duplicates == "sum")  # as changes and sales come
    if saved and not at_any_pace and (coarser or (finer and not rule.combines)):
        found = infer_calendar(rows.times, sites=rows.site).describe()
        raise InputError(f"these rows come {found}, but the saved series runs {calendar.describe()}; use a new --state")
    if finer or (at_any_pace and layout.duplicates):
        snaps = False
    elif snaps is None and finer is not None and (moments < 0).any():
        snaps = bool(np.quantile(np.abs(phase(calendar, ticks, moments)), 0.9) < JITTER)

    if finer or (rule.combines and not snaps):
        if finer or moments.any():
            notes.append("There are several times to a step, and each is put in the step that it falls in.")
        ticks, moments = _places(times, nearest, calendar, containing=True)
    elif moments.any():
        at, moved = int(np.abs(moments).argmax()), np.count_nonzero(moments[codes])
        notes.append(f"Snapped times: {moved:,}, the furthest {times[at]} to {calendar.labels(ticks[[at]])[0]}.")
    return Placed(ticks[codes], moments[codes], order), snaps


def own_dates(times: pd.DatetimeIndex, calendar: Calendar) -> pd.DatetimeIndex:
    """Each at the hour of a grid of business days, so that a Friday's evening is no weekend."""
    local = times.tz_convert(time_zone(calendar.zone)).tz_localize(None) if calendar.zone and times.tz else times
    return local.normalize() + pd.Timedelta(calendar.at, "us")


def _places(times: pd.Index, nearest: np.ndarray, calendar: Calendar, containing: bool) -> tuple[np.ndarray, ...]:
    if calendar.unit == "number":
        return place_number(calendar, nearest, times.to_numpy(), containing)
    dated = times if isinstance(times, pd.DatetimeIndex) else from_epoch(times, calendar.epoch or "s")
    dated = localize(dated, calendar.zone) if calendar.zone and dated.tz is None else dated
    return place_date(calendar, nearest, dated.as_unit("us").asi8, containing)


def _pace(rows: TableRows, ticks: np.ndarray, order: np.ndarray) -> tuple[bool | None, bool]:
    """Whether the rows come several to a step, if they can show it; and whether they come regularly, steps apart."""
    same_site, later = np.diff(rows.site[order]) == 0, np.diff(rows.counts[order]) != 0
    strides = np.diff(ticks[order])[same_site & later]
    if len(strides) <= 2:
        return None, False
    return bool(np.mean(strides == 0) > FINER), bool(1 < strides.min() > 0.8 * strides.max())


def check_clashes(
    rows: TableRows, roles: Roles, placed: Placed, layout: Layout, calendar: Calendar, notes: list[str]
) -> None:
    """Without --duplicates, a step has one value of each column. A counter may have one at each of its times."""
    ticks, moments, order = placed
    is_again = (np.diff(rows.site[order]) == 0) & (np.diff(ticks[order]) == 0)
    if layout.counter and not layout.duplicates:
        is_again &= np.diff(moments[order]) == 0
    if not is_again.any():
        return
    places = np.empty(len(rows), np.int64)
    places[order] = np.append(0, np.cumsum(~is_again))
    if layout.duplicates:
        count = (np.bincount(places)[places] > 1).sum()
        notes.append(f"Took the {layout.duplicates} where a step has several values: {count:,} rows.")
        return
    for name, values in rows.values.items():
        present, last = is_given(values), np.empty(len(rows), values.dtype)
        last[places[present]] = values[present]
        if (clashes := present & (last[places] != values)).any():
            rivals = np.flatnonzero(present & (places == places[clashes.argmax()]))
            one, other = int(rivals[0]), int(rivals[values[rivals] != values[rivals[0]]][0])
            raise InputError(
                f"{rows.where(one)} and {rows.where(other)} give {name!r} two values, {values[one]!s:.40} and "
                f"{values[other]!s:.40}, for site {rows.names[rows.site[one]]!r:.40} at "
                f"{calendar.labels(ticks[[one]])[0]}; {cure(rows, roles, ticks, one, layout, calendar)}"
            )
    notes.append(f"Dropped repeated rows: {is_again.sum():,}.")


def by_site(
    rows: TableRows, placed: Placed, keys: np.ndarray | None, layout: Layout, saved: Collection[str], notes: list[str]
) -> dict[str, Readings]:
    ticks, moments = placed.ticks[placed.order], placed.moments[placed.order]
    columns = {name: values[placed.order] for name, values in rows.values.items()}
    others: dict = {name: columns.pop(name) for name in layout.companions}
    if not layout.wide:
        table = Readings(ticks, moments, next(iter(columns.values())), others)
        if keys is not None:
            others[KEY] = np.where(np.isnan(table.values), np.nan, keys[placed.order])
        bounds = np.searchsorted(rows.site[placed.order], np.arange(len(rows.names) + 1)).tolist()
        return {name: table.take(slice(*own)).ordered() for name, own in zip(rows.names, pairwise(bounds), strict=True)}
    sites = {}
    for name, values in columns.items():
        present = np.flatnonzero(~np.isnan(values))
        if others and name in saved:
            sites[name] = Readings(ticks, moments, values, others).ordered()
        elif len(present):  # an empty cell is no row of that site's, unless it holds the place of future covariates
            span = slice(present[0], None if layout.known else present[-1] + 1)
            sites[name] = Readings(ticks, moments, values, others).take(span).ordered()
        if not len(present):
            notes.append(f"Skipped the column {name!r}, which has no numbers.")
    return sites


def _extents(rows: TableRows, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    by_site = pd.Series(ticks).groupby(rows.site)
    starts = by_site.min().to_numpy()
    return starts, by_site.max().to_numpy() - starts + 1


def _check_span(rows: TableRows, ticks: np.ndarray, calendar: Calendar, sparse: bool) -> None:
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
