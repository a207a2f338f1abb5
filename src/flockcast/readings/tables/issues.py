"""Forecasts of the known covariates, each with the time at which it was issued, or else known all along."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast.errors import InputError
from flockcast.options.layout import Layout
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import time_zone
from flockcast.readings.fleet_clock import NEVER
from flockcast.readings.tables import grid
from flockcast.readings.tables.columns import Fault, Source
from flockcast.readings.tables.headers import SITE_COLUMNS, Header, Roles
from flockcast.readings.tables.rows import TableRows, load, read_rows
from flockcast.readings.tables.times import read_times

EVERY_SITE = ""  # stands for the site, where the forecasts name none


class Issues(NamedTuple):
    """One site's forecasts, in the order in which they were issued."""

    ticks: np.ndarray  # the times that they are for
    seen: np.ndarray  # the first cutoff that is not before the issue
    values: dict[str, np.ndarray]  # by column: floats, or text and None


def issued_columns(source: Source, layout: Layout) -> tuple[str, ...]:
    """The known covariates that this source has forecasts of."""
    columns = Header(source.names)
    if layout.issued:
        columns.find("issued", layout.issued)
    if not (found := tuple(name for name in layout.known if name in columns)):
        raise InputError(f"it has none of the --known columns; there are {columns.listing}")
    return found


def read_issues(
    source: Source, layout: Layout, calendar: Calendar, sites: Collection[str], notes: list[str]
) -> tuple[dict[str, Issues], tuple[str, ...]]:
    """The forecasts by site, and the columns that are categories. `layout` and `calendar` are the table's."""
    if not layout.time:
        raise InputError("--known-file needs a table with times; name their column with --time")
    columns, known = Header(source.names), issued_columns(source, layout)
    if layout.memory and not any(source.first_row):  # a night may bring no new issue
        return {}, ()
    covariates = {name: columns.find("known", name) for name in known}
    site = layout.site or next((name for name in SITE_COLUMNS if layout.wide and name in columns), None)
    roles = Roles(
        time=columns.find_all("time", layout.time),
        site=columns.find_all("site", site) if site and columns.has_all(site) else [],
        targets=[covariates[known[0]]],
        covariates=covariates,
    )
    own = replace(layout, wide=False, categories=tuple(name for name in layout.categories if name in known))
    sieve = load(source, roles, own)
    own, rows = read_rows(sieve, own, notes, sites)
    rows = rows.without(np.all([pd.isna(values) for values in rows.values.values()], axis=0))
    if calendar.unit == "business" and isinstance(rows.times, pd.DatetimeIndex):
        rows = rows.without(calendar.weekends(rows.times))

    issued = None
    if layout.issued:
        at = columns.find("issued", layout.issued)
        cells = source.load({at: "label" if layout.time_format else "time"})[at]
        issued = read_times({source.names[at]: cells}, own, source.where, notes)[0][rows.origin]
        problem = f": cannot read the time of issue in {source.names[at]!r}; correct it"
        sieve.refuse(Fault(rows.origin[issued.isna()], "its time of issue cannot be read", problem))
        rows, issued = rows.without(issued.isna()), issued[issued.notna()]
    if sieve.used:
        notes.append(f"Forecasts of --known columns that cannot be read, and are left out: {len(sieve.listed()):,}.")
    if not len(rows):
        return {}, own.categories
    ticks = grid.place(rows, calendar, False, replace(own, fill=None, duplicates=None, counter=False), notes)[0].ticks
    if issued is None:
        _check_one_issue(rows)
        by_site = _by_site(rows, ticks, np.zeros_like(ticks), np.full_like(ticks, NEVER))
    else:
        by_site = _by_site(rows, ticks, pd.factorize(issued, sort=True)[0], first_cutoffs(issued, calendar))
    return dict(zip(rows.names if roles.site else [EVERY_SITE], by_site, strict=True)), own.categories


def first_cutoffs(times: pd.Index, calendar: Calendar) -> np.ndarray:
    """For each time, the first tick that is not before it."""
    codes, distinct = pd.factorize(times)
    if not isinstance(distinct, pd.DatetimeIndex):
        numbers = np.asarray(distinct.tolist())
        nearest = calendar.ticks(numbers)
        return (nearest + (calendar.times(nearest) < numbers))[codes]
    if calendar.zone and distinct.tz is None:  # of a repeated hour take the later, so that nothing is seen too soon
        distinct = distinct.tz_localize(time_zone(calendar.zone), np.zeros(len(distinct), bool), "shift_forward")
    weekend = calendar.weekends(distinct) if calendar.unit == "business" else np.zeros(len(distinct), bool)
    near = calendar.ticks(distinct - pd.to_timedelta(2 * weekend, "D"))
    candidates = np.unique(near[:, None] + np.arange(-1, 4))
    return candidates[np.searchsorted(calendar.moments(candidates).asi8, distinct.as_unit("us").asi8)][codes]


def _check_one_issue(rows: TableRows) -> None:
    for name, values in rows.values.items():
        given = pd.DataFrame({"site": rows.site, "time": rows.counts, "value": values}).dropna().drop_duplicates()
        if len(again := given.index[given.duplicated(["site", "time"])]):
            raise InputError(
                f"{rows.where(again[0])} gives {name!r} a second value for its time; "
                "remove one, or name the column that tells when each was issued with --issued"
            )


def _by_site(rows: TableRows, ticks: np.ndarray, issue: np.ndarray, seen: np.ndarray) -> list[Issues]:
    """Where one issue has several values within a step, they are averaged."""
    keys = pd.MultiIndex.from_arrays([rows.site, issue, seen, ticks])
    merged = {
        name: pd.Series(values, keys, dtype=values.dtype)
        .groupby(level=[0, 1, 2, 3])
        .agg("first" if values.dtype == object else "mean")
        for name, values in rows.values.items()
    }
    index = next(iter(merged.values())).index
    site, _, seen, ticks = (index.get_level_values(level).to_numpy() for level in range(4))
    values = {name: column.to_numpy() for name, column in merged.items()}
    bounds = np.searchsorted(site, np.arange(len(rows.names) + 1))
    return [
        Issues(ticks[own], seen[own], {name: column[own] for name, column in values.items()})
        for own in map(slice, bounds[:-1], bounds[1:])
    ]
