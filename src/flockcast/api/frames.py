"""Columns and future covariates, from pandas, Polars or plain sequences."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.model.columns import Covariates, Values, by_step
from flockcast.options.checks import number
from flockcast.options.keywords import check_names
from flockcast.readings.calendar import Calendar

if TYPE_CHECKING:
    import polars as pl

Time: TypeAlias = "str | float | date | np.datetime64 | pd.Period"
Column: TypeAlias = "pd.Series | pd.Index | pl.Series | np.ndarray | Sequence[object]"
Frame: TypeAlias = "pd.DataFrame | pl.DataFrame | Mapping[str, Column]"
Future: TypeAlias = "Frame | Sequence[Values] | None"  # the known covariates, by name and step or by step and name


def future(covariates: Covariates, known: Future, horizon: int) -> np.ndarray:
    """The user's future covariates, by step and column. A frame has a row for each step."""
    steps = by_step(() if known is None else by_name(known) if hasattr(known, "columns") else known, horizon)
    rows = [covariates.row(x, covariates.known) for x in steps]
    return np.array(rows).reshape(len(rows), covariates.width(covariates.known))


def known_columns(covariates: Covariates, table: pd.DataFrame) -> np.ndarray:
    """The known covariates of each row, by column. One that the table lacks is missing."""
    given, absent = by_name(table), np.full(len(table), np.nan)
    check_names(given, covariates.known, "known covariate")
    arrays = {name: as_array(name, given[name]) if name in given else absent for name in covariates.known}
    return Covariates(covariates.known, (), covariates.categories).table(absent, checked(covariates, arrays))[:, 1:]


def coming(calendar: Calendar | None, tick: int, horizon: int) -> pd.Index:
    """The times of a forecast from `tick`. Rows that had none are numbered from 0."""
    ticks = np.arange(tick + 1, tick + 1 + horizon)
    return pd.Index(calendar.times(ticks) if calendar else ticks, name="time")


def checked(covariates: Covariates, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """All but the categories are numbers."""
    return {name: own if name in covariates.categories else as_numbers(name, own) for name, own in given.items()}


def by_name(table: Any) -> dict[str, Column]:
    if not (hasattr(table, "columns") or isinstance(table, Mapping)):
        raise InputError(f"covariates must be a frame, or a mapping from names to columns, not {table!r:.40}")
    return {str(name): table[name] for name in getattr(table, "columns", table)}


def as_column(name: str, values: Column) -> pd.Series | pd.Index:
    """Polars gives its values as Python's, which keep their zone and their nulls."""
    if isinstance(values, pd.Series | pd.Index):
        return values
    values = values.to_list() if hasattr(values, "to_list") else values
    if not isinstance(values, Sequence | np.ndarray) or isinstance(values, str) or getattr(values, "ndim", 1) != 1:
        raise InputError(f"{name} must be one column of values, not {values!r:.40}")
    return pd.Series(values)


def as_array(name: str, values: Column) -> np.ndarray:
    column = as_column(name, values)
    return column.to_numpy(None if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub" else object)


def as_numbers(name: str, values: np.ndarray) -> np.ndarray:
    return np.array([number(name, value) for value in values] if values.dtype == object else values, float)
