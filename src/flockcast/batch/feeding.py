"""From a table to the rows that a flock has yet to learn."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flockcast import limits
from flockcast.batch.flock import Flock, Outlook
from flockcast.batch.total import TOTAL
from flockcast.batch.windows import window
from flockcast.core.sites import Rows
from flockcast.sharing.messages import NEVER
from flockcast.tables import Series, Table


class Fed(NamedTuple):
    rows: dict[str, Rows]  # each site's start at its next tick
    notes: list[str]  # for the user


def feed(flock: Flock, table: Table, saved: bool) -> Fed:
    """Let new sites join, and find each site's new rows. Where a site has none, its future may still be revised."""
    notes = _admit(flock, table, saved)
    rows, skipped, gaps, revised = {}, 0, {}, 0
    for name in sorted(table.sites.keys() & set(flock.names)):
        series, last = _placed(flock, name, table.sites[name]), flock.sites.tick(name)
        own = _new_rows(flock, series, last)
        if last is not None:
            skipped += int(np.isfinite(series.y[: max(last + 1 - series.start, 0)]).sum())
        if not len(own.readings):
            revised += _revise_future(flock, name, own.covariates)
            continue
        rows[name] = own
        if last is not None and series.start > last + 1:
            gaps[name] = series.start - last - 1

    if gaps:
        name = max(gaps, key=gaps.__getitem__)
        notes.append(f"Steps missing since the saved state: up to {gaps[name]:,}, at the site {name!r}.")
    if skipped:
        notes.append(f"Skipped {skipped:,} rows at or before their site's last cutoff.")
    if revised:
        notes.append(f"Sites whose latest forecast is made again, from new --known values: {revised:,}.")
    return Fed(rows, notes + _unknown_futures(flock, rows))


def _admit(flock: Flock, table: Table, saved: bool) -> list[str]:
    old = set(flock.names)
    fresh = [name for name in table.sites if name not in old]
    empty = {name for name in fresh if np.isnan(table.sites[name].y).all()}
    notes = [f"Skipped the site {name!r}, which has no readings." for name in sorted(empty)]
    notes += [f"The site {name!r} joins." for name in fresh if old and name not in empty]
    names = sorted({*old, *fresh} - empty)
    flock.join(names, saved)
    if absent := flock.options.absent(names):
        notes.append(f"Sites in --graph that have not joined: {len(absent):,}, such as {min(absent)!r}.")
    if flock.total:
        alike = [name for name in names if name.strip().casefold() == TOTAL]
        notes += [f"--total counts the site {name!r} too. If that is a sum already, remove it." for name in alike]
    return notes


def _placed(flock: Flock, name: str, series: Series) -> Series:
    """With no times, new rows follow the old."""
    if flock.layout.time is not None or flock.clock == NEVER:
        return series
    tick = flock.sites.tick(name)
    last = flock.clock if flock.layout.wide or tick is None else tick
    return Series(last + 1 + series.start, series.y, series.covariates)


def _new_rows(flock: Flock, series: Series, last: int | None) -> Rows:
    """From after the last cutoff to the last reading, if there is one, with covariates for a horizon more."""
    readings = series.start + np.flatnonzero(~np.isnan(series.y))
    start = int(readings[0]) if last is None else last + 1
    count = max(int(readings[-1]) + 1 - start, 0) if len(readings) else 0
    if count:
        limits.check("the gap in steps since the saved state", series.start - start, limits.GAP)
    table = flock.options.covariates(flock.layout).table(series.y, series.covariates)
    values = window(table, start - series.start, count + flock.options.horizon)
    return Rows(start, values[:count, 0], values[:, 1:])


def _revise_future(flock: Flock, name: str, covariates: np.ndarray) -> bool:
    """Returns whether any value is new."""
    future = flock.future(name, covariates)
    if np.array_equal(future, flock.future(name), equal_nan=True):
        return False
    flock.outlooks[name] = Outlook(future)
    return True


def _unknown_futures(flock: Flock, rows: Mapping[str, Rows]) -> list[str]:
    notes, column = [], 0
    for covariate in flock.sites.spec.design.covariates:
        lacking = sum(bool(np.isnan(own.covariates[len(own.readings) :, column]).all()) for own in rows.values())
        if covariate.known and lacking:
            notes.append(
                f"--known {covariate.name!r} has no future rows at {lacking:,} of the sites, "
                "so the latest forecast takes it to stay as it was. Add rows with an empty target to give them."
            )
        column += covariate.width
    return notes
