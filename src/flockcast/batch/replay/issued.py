"""What each cutoff may see of the forecasts of the known covariates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from flockcast.model.columns import Covariates
from flockcast.model.rows import Rows
from flockcast.options import limits
from flockcast.readings.tables import Table
from flockcast.readings.tables.issues import EVERY_SITE


class Vintages(NamedTuple):
    """One site's forecasts, with one entry for each time and first cutoff, in the order of those cutoffs."""

    ticks: np.ndarray  # the times that they are for
    seen: np.ndarray  # the first cutoff that sees each
    values: np.ndarray  # by entry and known column; NaN where the issue has none


def merged(saved: Mapping[str, Vintages], table: Table) -> dict[str, Vintages]:
    """The earlier nights' forecasts and the table's, by site. Where a cutoff first sees several, the latest wins."""
    layout, by_site = table.layout, dict(saved)
    covariates = Covariates(layout.known, (), layout.categories)
    for name, (ticks, seen, columns) in table.issues.items():
        absent = np.full(len(ticks), np.nan)
        values = covariates.table(absent, dict.fromkeys(layout.known, absent) | columns)[:, 1:]
        if name in saved:
            ticks, seen, values = map(np.concatenate, zip(saved[name], (ticks, seen, values), strict=True))
        latest = pd.DataFrame(values).groupby([seen, ticks]).last()
        seen, ticks = (latest.index.get_level_values(level).to_numpy(np.int64) for level in (0, 1))
        by_site[name] = Vintages(ticks, seen, latest.to_numpy())
    return by_site


def pending(issues: Mapping[str, Vintages], cutoffs: Mapping[str, int]) -> dict[str, Vintages]:
    """Those for times after the sites' saved cutoffs, which a later night may need."""
    earliest = max(min(cutoffs.values(), default=0), max(cutoffs.values(), default=0) - limits.FUTURE)
    coming = {name: own.ticks > cutoffs.get(name, earliest) for name, own in issues.items()}
    return {name: Vintages(*(part[kept] for part in issues[name])) for name, kept in coming.items() if kept.any()}


def as_forecast(rows: Rows, name: str, issues: Mapping[str, Vintages], exact: np.ndarray) -> Rows:
    """The rows, with each known column as it was forecast, unless it is one of those that are known `exact`ly."""
    count, known = len(rows.readings), len(exact)
    horizon = len(rows.covariates) - count
    expected = np.full((count + horizon, horizon, known), np.nan)
    for own in (issues[key] for key in (EVERY_SITE, name) if key in issues):
        _place(expected, own, rows.start)
    for step in reversed(range(horizon - 1)):  # a cutoff sees what an earlier one saw, unless it has something later
        np.copyto(expected[:, step], expected[:, step + 1], where=np.isnan(expected[:, step]))
    expected[:, :, exact] = rows.covariates[:, None, :known][:, :, exact]

    covariates = rows.covariates.copy()
    covariates[:count, :known] = expected[:count, 0]
    covariates[count:, :known] = expected[count + np.arange(horizon), np.arange(horizon)]
    return rows._replace(covariates=covariates, expected=expected)


def _place(expected: np.ndarray, issues: Vintages, start: int) -> None:
    """Put each value at the furthest step from which it is seen."""
    length, horizon, _ = expected.shape
    rows, steps = issues.ticks - start, np.minimum(issues.ticks - issues.seen, horizon) - 1
    for column, values in enumerate(issues.values.T):
        usable = np.flatnonzero((rows >= 0) & (rows < length) & (steps >= 0) & ~np.isnan(values))[::-1]
        _, first = np.unique(rows[usable] * horizon + steps[usable], return_index=True)
        latest = usable[first]
        expected[rows[latest], steps[latest], column] = values[latest]
