"""From a table to the rows that a flock has yet to learn."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flockcast.batch.replay import closures, issued, snapshots
from flockcast.batch.replay.compared import suspect
from flockcast.batch.replay.flock import Flock, Outlook
from flockcast.batch.replay.newcomers import Newcomer
from flockcast.batch.replay.windows import window
from flockcast.batch.totals.total import TOTAL
from flockcast.errors import InputError
from flockcast.model.columns import Covariates
from flockcast.model.rows import Rows
from flockcast.options import memory
from flockcast.readings.fleet_clock import NEVER
from flockcast.readings.series import Series
from flockcast.readings.tables import Table
from flockcast.readings.tables.issues import EVERY_SITE
from flockcast.sharing.graph import absent_ends


class Fed(NamedTuple):
    rows: dict[str, Rows]  # each site's start at its next tick
    compared: dict[str, np.ndarray]  # the forecast in use, for each of those rows and a horizon more
    notes: list[str]  # for the user
    plan: snapshots.Plan
    changed: dict[str, int]  # for each site that has news, the first tick that has


def feed(flock: Flock, table: Table, saved: bool) -> Fed:
    """Let new sites join, and find the rows that each has yet to learn. One that has none may have a new future."""
    notes = _admit(flock, table, saved) + _take_issues(flock, table)
    for name in snapshots.to_rewind(flock, table):
        flock.rewind(name)
    rows, compared, revised, doubted, before = {}, {}, 0, 0, flock.recent.cutoffs()
    for name in flock.names:
        series = _with_closures(flock, name, table.sites[name])
        own = _new_rows(flock, table, name, series)
        revised += (
            bool(flock.layout.known) and table.changed.get(name, NEVER) > before.get(name, NEVER) == series.cutoff
        )
        if not len(own.readings):
            _revise_future(flock, name, own.covariates)
            continue
        rows[name] = own
        if table.layout.compare:
            theirs = series.covariates[table.layout.compare]
            is_suspect = suspect(theirs, series.y)
            doubted += is_suspect[max(table.changed.get(name, own.start + len(theirs)) - series.start, 0) :].sum()
            length = len(own.readings) + flock.options.horizon
            compared[name] = window(np.where(is_suspect, np.nan, theirs), own.start - series.start, length)

    if doubted:
        notes.append(f"Values of --compare that look like errors, and are left out of the comparison: {doubted:,}.")
    if revised:
        notes.append(f"Sites whose latest forecast is made again, from new --known values: {revised:,}.")
    notes += closures.describe(flock.closures) if flock.options.sum_over else []
    notes += _unknown_futures(flock, rows, table.issued)
    return Fed(rows, compared, notes, snapshots.plan(flock, table.recent, rows), table.changed)


def _admit(flock: Flock, table: Table, saved: bool) -> list[str]:
    old = set(flock.names)
    fresh = [name for name in table.sites if name not in old]
    empty = {name for name in fresh if np.isnan(table.sites[name].y).all()}
    names = sorted({*old, *fresh} - empty)
    notes = _take_groups(flock, table, names, empty) if flock.layout.group else []
    unread = [name for name in sorted(empty - flock.newcomers.keys()) if name in table.changed]
    notes += [f"Skipped the site {name!r}, which has no readings, or no whole step yet." for name in unread]
    notes += [
        f"The site {name!r} joins."
        for name in fresh
        if (old or (flock.fleet and flock.caught_up)) and name not in empty
    ]
    flock.join(names, saved)
    if absent := absent_ends(flock.options, names):
        notes.append(f"Sites in --graph that have not joined: {len(absent):,}, such as {min(absent)!r}.")
    if flock.totals:
        alike = [name for name in names if name.strip().casefold() == TOTAL]
        notes += [f"--total counts the site {name!r} too. If that is a sum already, remove it." for name in alike]
    return notes


def _take_groups(flock: Flock, table: Table, names: list[str], empty: set[str]) -> list[str]:
    """A site with no readings is a new item, for as long as it has rows after the last reading of any."""
    cutoffs = [own.cutoff for own in table.sites.values() if own.cutoff is not None]
    clock, known = min(max(cutoffs, default=NEVER), table.recent.clock.now), flock.sites.plan.known
    items = flock.newcomers | {
        name: Newcomer(table.sites[name].start, _columns(flock, table.sites[name])[:, 1 : 1 + known]) for name in empty
    }
    flock.newcomers = {
        name: items[name]
        for name in sorted(items.keys() - set(names))
        if names and flock.layout.time and items[name].start + len(items[name].known) > clock + 1
    }
    groups = {name: dict(flock.groups.get(name, {})) for name in (*names, *flock.newcomers)}
    for name, own in groups.items():
        for column in flock.layout.group:
            value = table.groups.get(name, {}).get(column, own.get(column))
            if value is None:
                raise InputError(f"the site {name!r:.40} has no {column!r}; give it one in at least one of its rows")
            if own.setdefault(column, value) != value:
                raise InputError(
                    f"the site {name!r:.40} would be in two groups of {column!r}, {value!r:.40} and the saved "
                    f"{own[column]!r:.40}; correct it, or move it with flockcast forget"
                )
    flock.groups = groups
    column = flock.layout.group[0]
    notes = [f"Groups by {column!r}: {len({own[column] for own in groups.values()}):,}."] * (not flock.fleet)
    if flock.newcomers:
        notes.append(
            f"New items, forecast from their group: {len(flock.newcomers):,}, such as {min(flock.newcomers)!r}."
        )
    return notes


def _take_issues(flock: Flock, table: Table) -> list[str]:
    flock.issued = table.issued
    if not table.issued:
        return []
    horizon = flock.options.horizon
    values = sum(len(own.y) + horizon for own in table.sites.values()) * horizon * flock.sites.plan.known
    cure = "give the rows a part at a time with --state, or use a shorter --horizon"
    memory.check(2 * 8 * values, "the forecasts of --known-file", cure)  # with the sites' own copy
    flock.issues = issued.merged(flock.issues, table)
    lacking = set() if EVERY_SITE in flock.issues else set(flock.names) - flock.issues.keys()
    return [f"Sites with no forecasts in --known-file: {len(lacking):,}, such as {min(lacking)!r}."] if lacking else []


def _with_closures(flock: Flock, name: str, series: Series) -> Series:
    if not flock.options.sum_over or not flock.layout.time:
        return series
    if name not in flock.closures:
        tonight = series.start + np.flatnonzero(~np.isnan(series.y))
        ticks = np.union1d(flock.first_ticks.pop(name, tonight), tonight)
        if (found := closures.find(ticks, flock.calendar)) is None:
            flock.first_ticks[name] = ticks
        else:
            flock.closures[name] = found
    return closures.with_zeros(series, flock.closures.get(name), flock.calendar, flock.sites.tick(name) is not None)


def _columns(flock: Flock, series: Series) -> np.ndarray:
    """The readings, and then the model's covariates. Those that come as forecasts are left empty."""
    absent = dict.fromkeys(flock.layout.known, np.full(len(series.y), np.nan))
    return Covariates.of_layout(flock.layout).table(series.y, absent | series.covariates)


def _new_rows(flock: Flock, table: Table, name: str, series: Series) -> Rows:
    """From after the last step that was learnt to the cutoff, with covariates for a horizon more."""
    readings, last = series.start + np.flatnonzero(~np.isnan(series.y)), flock.sites.tick(name)
    start = last + 1 if last is not None else int(readings[0]) if len(readings) else series.start
    count = 0 if series.cutoff is None else max(series.cutoff + 1 - start, 0)

    def column(name: str | None) -> np.ndarray:
        return window(series.covariates[name] if name else np.empty(0), start - series.start, count)

    values = window(_columns(flock, series), start - series.start, count + flock.options.horizon)
    rows = Rows(start, values[:count, 0], values[:, 1:])
    if table.layout.censored:
        rows = rows._replace(censored=(column(table.layout.censored) > 0) & ~np.isnan(rows.readings))
    if table.layout.limits:
        rows = rows._replace(limits=np.column_stack([column(name) for name in flock.sites.outputs.limit_columns]))
    if table.issued:
        known = [covariate for covariate in flock.sites.spec.design.covariates if covariate.known]
        exact = np.repeat([own.name not in table.issued for own in known], [own.width for own in known])
        rows = issued.as_forecast(rows, name, flock.issues, exact)
    return rows


def _revise_future(flock: Flock, name: str, covariates: np.ndarray) -> None:
    future = flock.future(name, covariates)
    if not np.array_equal(future, flock.future(name), equal_nan=True):
        flock.outlooks[name] = Outlook(future)


def _unknown_futures(flock: Flock, rows: Mapping[str, Rows], forecast: tuple[str, ...]) -> list[str]:
    notes, column = [], 0
    for covariate in flock.sites.spec.design.covariates:
        lacking = sum(bool(np.isnan(own.covariates[len(own.readings) :, column]).all()) for own in rows.values())
        if lacking and covariate.name in forecast:
            notes.append(
                f"--known {covariate.name!r} has no forecast that was issued by the last cutoff at {lacking:,} of the "
                "sites, so the latest forecast takes it to stay as it was."
            )
        elif lacking and covariate.known:
            notes.append(
                f"--known {covariate.name!r} has no future rows at {lacking:,} of the sites, "
                "so the latest forecast takes it to stay as it was. Add rows with an empty target to give them."
            )
        column += covariate.width
    return notes
