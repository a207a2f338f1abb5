"""A forecaster's rows and forecasts as data frames."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from flockcast.api.group import Group, check_later, is_censored
from flockcast.errors import InputError
from flockcast.model.columns import Covariates, Values, by_step
from flockcast.model.rows import Rows
from flockcast.options.checks import number
from flockcast.options.keywords import check_names
from flockcast.readings.calendar import Calendar

if TYPE_CHECKING:
    import polars as pl

Time: TypeAlias = "str | float | date | np.datetime64 | pd.Period"
Column: TypeAlias = "pd.Series | pd.Index | pl.Series | np.ndarray | Sequence[object]"
Frame: TypeAlias = "pd.DataFrame | pl.DataFrame | Mapping[str, Column]"
Future: TypeAlias = "Frame | Sequence[Values] | None"  # the known covariates, by name and step or by step and name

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
        x = _named(y)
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

    readings = _numbers("y", _array("y", y))
    covariates = {name: _array(name, values) for name, values in ({} if x is None else _named(x)).items()}
    times = None if time is None else pd.Index(_column("time", time))
    flags = np.zeros(len(readings), bool)
    if censored is not None:
        flags = np.array([is_censored(flag) for flag in _array("censored", censored).tolist()], bool)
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
    checked = {name: own if name in covariates.categories else _numbers(name, own) for name, own in given.items()}
    limited = [_numbers(name, rows.covariates.get(name, absent)) if name else absent for name in group.limit_columns]
    table, alert_limits = covariates.table(rows.readings, checked), np.column_stack(limited)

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


def future(covariates: Covariates, known: Future, horizon: int) -> np.ndarray:
    """The user's future covariates, by step and column. A frame has a row for each step."""
    steps = by_step(() if known is None else _named(known) if hasattr(known, "columns") else known, horizon)
    rows = [covariates.row(x, covariates.known) for x in steps]
    return np.array(rows).reshape(len(rows), covariates.width(covariates.known))


def known_columns(covariates: Covariates, table: pd.DataFrame) -> np.ndarray:
    """The known covariates of each row, by column. One that the table lacks is missing."""
    given, absent = _named(table), np.full(len(table), np.nan)
    check_names(given, covariates.known, "known covariate")
    arrays = {name: _array(name, given[name]) if name in given else absent for name in covariates.known}
    checked = {name: own if name in covariates.categories else _numbers(name, own) for name, own in arrays.items()}
    return Covariates(covariates.known, (), covariates.categories).table(absent, checked)[:, 1:]


def coming(calendar: Calendar | None, tick: int, horizon: int) -> pd.Index:
    """The times of a forecast from `tick`. Rows that had none are numbered from 0."""
    ticks = np.arange(tick + 1, tick + 1 + horizon)
    return pd.Index(calendar.times(ticks) if calendar else ticks, name="time")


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


def _named(table: Any) -> dict[str, Column]:
    if not (hasattr(table, "columns") or isinstance(table, Mapping)):
        raise InputError(f"covariates must be a frame, or a mapping from names to columns, not {table!r:.40}")
    return {str(name): table[name] for name in getattr(table, "columns", table)}


def _pop(table: dict[str, Column], name: str, role: str) -> Column:
    if str(name) not in table:
        raise InputError(f"there is no column {name!r:.40}; give {role}= as one of {', '.join(table):.200}")
    return table.pop(str(name))


def _column(name: str, values: Column) -> pd.Series | pd.Index:
    """Polars gives its values as Python's, which keep their zone and their nulls."""
    if isinstance(values, pd.Series | pd.Index):
        return values
    values = values.to_list() if hasattr(values, "to_list") else values
    if not isinstance(values, Sequence | np.ndarray) or isinstance(values, str) or getattr(values, "ndim", 1) != 1:
        raise InputError(f"{name} must be one column of values, not {values!r:.40}")
    return pd.Series(values)


def _array(name: str, values: Column) -> np.ndarray:
    column = _column(name, values)
    return column.to_numpy(None if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub" else object)


def _numbers(name: str, values: np.ndarray) -> np.ndarray:
    return np.array([number(name, value) for value in values] if values.dtype == object else values, float)
