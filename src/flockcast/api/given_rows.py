"""The rows of `Forecaster.learn_many`, checked and cut into blocks."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from flockcast.api.frames import Column, Time, as_array, as_column, as_numbers, by_name, checked
from flockcast.api.group import Group, check_later, is_censored
from flockcast.errors import InputError
from flockcast.model.columns import Values
from flockcast.model.rows import Rows
from flockcast.readings.calendar import Calendar

BLOCK = 100_000  # the most forecasts that are made at once
BLOCK_TICKS = 5_000  # the most ticks in a block: fewer than in a gap that drops a site's past
TIMES = "time", "ds"  # the names of a time column that need not be given


class GivenRows(NamedTuple):
    """Rows as the user gave them, but for the readings, which are numbers."""

    readings: np.ndarray
    covariates: dict[str, np.ndarray]
    times: pd.Index | None
    censored: np.ndarray

    def row(self, place: int) -> tuple[float, Values, "Time | None", bool]:
        """The arguments of `learn_one`."""
        x = {name: values[place] for name, values in self.covariates.items()}
        time = None if self.times is None else self.times[place]
        return float(self.readings[place]), x, time, bool(self.censored[place])

    def after(self, count: int) -> Self:
        covariates = {name: values[count:] for name, values in self.covariates.items()}
        times = None if self.times is None else self.times[count:]
        return type(self)(self.readings[count:], covariates, times, self.censored[count:])


def columns(
    y: Any, x: Any, time: Any, target: str | None, censored: Any, declared: Collection[str | None]
) -> GivenRows:
    """From the arguments of `Forecaster.learn_many`. The `declared` columns cannot be the target."""
    index = y.index if isinstance(y, pd.Series | pd.DataFrame) else None
    if hasattr(y, "columns"):
        if x is not None:
            raise InputError("with x, y must be one column, such as table['load'], and not a whole frame")
        x = by_name(y)
        if time is None:
            time = next((name for name in TIMES if name in x), None)
        if isinstance(time, str):
            time = _pop(x, time, "time")
        if isinstance(censored, str):
            censored = _pop(x, censored, "censored")
        left = [name for name in x if name not in declared]
        y = _pop(x, target if target is not None else left[0] if len(left) == 1 else "y", "target")
    elif target is not None or isinstance(time, str) or isinstance(censored, str):
        raise InputError("target, time and censored can name columns only where y is a whole frame")
    if time is None and isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        time = index

    readings = as_numbers("y", as_array("y", y))
    covariates = {name: as_array(name, values) for name, values in ({} if x is None else by_name(x)).items()}
    times = None if time is None else pd.Index(as_column("time", time))
    flags = np.zeros(len(readings), bool)
    if censored is not None:
        flags = np.array([is_censored(flag) for flag in as_array("censored", censored).tolist()], bool)
    for name, values in (*covariates.items(), ("time", readings if times is None else times), ("censored", flags)):
        if len(values) != len(readings):
            raise InputError(f"{name} has {len(values):,} rows, and y has {len(readings):,}")
    return GivenRows(readings, covariates, times, flags)


def blocks(group: Group, name: str, rows: GivenRows) -> list[Rows]:
    """The rows, checked as `Group.read` checks one, with NaN in their gaps. It changes nothing."""
    if not len(rows.readings):
        return []
    covariates, first = group.covariates, group.read(name, *rows.row(0))
    assert covariates
    ticks = group.tick_for(name, first) + np.arange(len(rows.readings))
    if rows.times is not None and group.calendar:
        ticks = _ticks(group.calendar, rows.times)
    absent = np.full(len(ticks), np.nan)
    given = {name: rows.covariates.get(name, absent) for name in (*covariates.known, *covariates.past)}
    limited = [as_numbers(name, rows.covariates.get(name, absent)) if name else absent for name in group.limit_columns]
    table, alert_limits = covariates.table(rows.readings, checked(covariates, given)), np.column_stack(limited)

    found, length = [], min(BLOCK // group.settings.horizon, BLOCK_TICKS)
    edges = np.flatnonzero(np.diff((ticks - ticks[0]) // length)) + 1
    for part in np.split(np.arange(len(ticks)), edges):
        start = int(ticks[part[0]])
        offsets = ticks[part] - start
        values = _with_gaps(table[part], offsets)
        found.append(
            Rows(
                start=start,
                readings=values[:, 0],
                covariates=values[:, 1:],
                limits=_with_gaps(alert_limits[part], offsets) if any(group.limit_columns) else None,
                censored=_with_gaps(rows.censored[part], offsets) == 1,
            )
        )
    return found


def _ticks(calendar: Calendar, times: pd.Index) -> np.ndarray:
    ticks = calendar.ticks(times)
    if len(steps := np.diff(ticks)):
        worst = int(np.argmax(steps < 1) if steps.min() < 1 else steps.argmax())
        check_later(calendar, times[1 + worst], int(steps[worst]))
    return ticks


def _with_gaps(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each row at its offset, and NaN between."""
    filled = np.full((offsets[-1] + 1, *values.shape[1:]), np.nan)
    filled[offsets] = values
    return filled


def _pop(table: dict[str, Column], name: str, role: str) -> Column:
    if str(name) not in table:
        raise InputError(f"there is no column {name!r:.40}; give {role}= as one of {', '.join(table):.200}")
    return table.pop(str(name))
