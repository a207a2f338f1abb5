"""What comes back on the same date, such as 24 December or the first of the month, in daily series.

Each day of the month and each date of the year keeps the errors of its last few visits. Their median is a spike if it
stands well clear of both their scatter and the usual noise. So one visit is never a pattern.
"""

import numpy as np

from flockcast.calendar.dates import is_dated
from flockcast.calendar.grid import Calendar
from flockcast.calendar.values import DAY
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import finite

VISITS = 5
CELL = np.dtype(
    [
        ("count", np.int64),
        ("ticks", np.int64, VISITS),  # the latest first
        ("errors", float, VISITS),
        ("scales", float, VISITS),
    ]
)
LAST_DAYS = 2  # of a month, which are counted from its end
MONTH = 31  # cells, before those of the year
CLEAR = 3.0  # standard errors that a spike must exceed
TRUSTED = 6.0  # and from which it counts in full


def blank(sites: int, calendar: Calendar | None) -> np.ndarray:
    """The table, which is learnt. It has no cells unless the step is a day or a business day."""
    daily = calendar is not None and is_dated(calendar) and calendar.step == (1 if calendar.unit == "business" else DAY)
    return np.zeros((sites, MONTH + 366 if daily else 0), CELL)


@helper
def spike(table: np.ndarray, site: int, date: np.void, cutoff: int) -> float:
    """What to add to a forecast for `date`, from the visits up to the tick `cutoff`."""
    if table.shape[1] == 0:
        return 0.0
    return _estimate(_monthly(table, site, date), cutoff) + _estimate(_yearly(table, site, date), cutoff)


@helper
def learn(table: np.ndarray, site: int, tick: int, date: np.void, error: float, scale: float) -> None:
    """`error` is the reading less a forecast *without* its spike, and `scale` the usual size of such an error."""
    if table.shape[1] and finite(error) and finite(scale):
        monthly = _monthly(table, site, date)
        _visit(_yearly(table, site, date), tick, error - _estimate(monthly, tick - 1), scale)
        _visit(monthly, tick, error, scale)


@helper
def has_precedent(table: np.ndarray, site: int, date: np.void, error: float) -> bool:
    """Whether the last visit to this date, a month or a year ago, had an error within a factor of two of this one."""
    if table.shape[1] == 0:
        return False
    monthly, yearly = _monthly(table, site, date), _yearly(table, site, date)
    return 0.5 < monthly["errors"][0] / error < 2 or 0.5 < yearly["errors"][0] / error < 2


@helper
def forget(table: np.ndarray, site: int) -> None:
    for cell in table[site]:
        cell["count"] = 0
        cell["errors"][0] = 0


@inline
def _monthly(table: np.ndarray, site: int, date: np.void) -> np.void:
    return table[site, MONTH - 1 - date["left"] if date["left"] < LAST_DAYS else date["day"]]


@inline
def _yearly(table: np.ndarray, site: int, date: np.void) -> np.void:
    return table[site, MONTH + date["anniversary"]]


@helper
def _visit(cell: np.void, tick: int, error: float, scale: float) -> None:
    for visit in range(VISITS - 1, 0, -1):
        cell["ticks"][visit] = cell["ticks"][visit - 1]
        cell["errors"][visit] = cell["errors"][visit - 1]
        cell["scales"][visit] = cell["scales"][visit - 1]
    cell["ticks"][0] = tick
    cell["errors"][0] = error
    cell["scales"][0] = scale
    cell["count"] = min(cell["count"] + 1, VISITS)


@helper
def _estimate(cell: np.void, cutoff: int) -> float:
    first = 0
    while first < cell["count"] and cell["ticks"][first] > cutoff:
        first += 1
    errors, scales = cell["errors"][first : cell["count"]], cell["scales"][first : cell["count"]]
    if len(errors) < 2:
        return 0.0
    middle = _median(errors, 0.0, False)
    scatter = max(1.5 * _median(errors, middle, True), _median(scales, 0.0, False))
    if not abs(middle) * np.sqrt(len(errors)) > CLEAR * scatter:
        return 0.0
    clearance = abs(middle) * np.sqrt(len(errors)) / scatter
    return middle * min((clearance - CLEAR) / (TRUSTED - CLEAR), 1.0)


@helper
def _median(values: np.ndarray, centre: float, absolute: bool) -> float:
    """Of the values less `centre`, or of their distances from it. They are few enough to rank by counting."""
    middle = 0.0
    for i in range(len(values)):
        value = abs(values[i] - centre) if absolute else values[i] - centre
        rank = 0
        for j in range(len(values)):
            other = abs(values[j] - centre) if absolute else values[j] - centre
            rank += other < value or (other == value and j < i)
        middle += value / 2 * ((rank == len(values) // 2) + (rank == (len(values) - 1) // 2))
    return middle
