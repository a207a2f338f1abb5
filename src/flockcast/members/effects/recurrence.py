"""Events that come back: the first of the month, 24 December, the days before Easter, a weekly backup.

Each day of the month, each date of the year and each day near a holiday has a cell, with the errors of its last few
visits. Their median is an event as far as it stands clear of both their scatter and the usual noise. So one visit is
never a pattern. In a series that is never negative, an error is held as a share of what was expected.

Where a tick is shorter than a day, a ring holds the errors of the last weeks instead.
"""

from typing import NamedTuple

import numpy as np

from flockcast.calendar.dates import REACH
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, finite

VISITS = 5
CELL = np.dtype(
    [
        ("count", np.int64),
        ("ticks", np.int64, VISITS),  # the latest first
        ("errors", float, VISITS),
        ("scales", float, VISITS),  # the usual size of such an error
    ]
)
MONTH, YEAR, HOLIDAYS = 31, 366, 32  # days, days, and names
LAST_DAYS = 2  # of a month, which are counted from its end
CLEAR = 3.0  # standard errors that an event must exceed,
CERTAIN = 6.0  # and from which it counts in full
WEEKS = 3
CLEAR_IN_WEEK = 2.0  # times both, since the other members know of the week too, and only an outlier is beyond them


class Events(NamedTuple):
    """By site. An array is empty where the design has no use for it."""

    month: np.ndarray  # CELL, by day
    year: np.ndarray
    holidays: np.ndarray  # CELL, by name and by days from the holiday
    names: np.ndarray  # of the holidays seen so far
    weeks: np.ndarray  # a ring, by the site's clock: the error, and the same over the usual one


def blank(span: int, holidays: bool, week: int, horizon: int) -> Events:
    """For ticks of `span` days, or with 0, for a `week` of that many shorter ones."""
    names = HOLIDAYS if holidays and span else 0
    return Events(
        month=np.zeros((1, MONTH if span == 1 else 0), CELL),
        year=np.zeros((1, YEAR if span else 0), CELL),
        holidays=np.zeros((1, names, 2 * REACH + 1), CELL),
        names=np.zeros((1, names), np.int64),
        weeks=np.zeros((1, WEEKS * week + horizon + 1 if week else 0, 2)),
    )


@helper
def expected(events: Events, site: int, date: Record, cutoff: int, step: int, week: int) -> float:
    """The error to expect at `date`, from the visits up to the tick `cutoff`, which is `step` before it.

    A fixed holiday is a date too, so only the clearer of those two cells counts.
    """
    if not events.year.shape[1]:
        return _weekly(events.weeks[site], week, date.clock, step) if events.weeks.shape[1] else 0.0
    yearly, name = (
        _estimate(events.year[site, date.anniversary], cutoff),
        _place_of_name(events.names[site], date.holiday_name),
    )
    if name >= 0:
        by_name = _estimate(events.holidays[site, name, date.holiday_offset + REACH], cutoff)
        yearly = by_name if by_name[0] > yearly[0] else yearly
    return _monthly(events, site, date, cutoff) + _event(yearly)


@helper
def visit(events: Events, row: Record, date: Record, span: int, error: float, scale: float) -> None:
    """`error` is the reading less a forecast *without* its event. A tick of several days visits the cells of each."""
    site, tick = row.site, row.tick
    if events.weeks.shape[1]:
        entry, is_known = events.weeks[site, date.clock % events.weeks.shape[1]], finite(error / scale)
        entry[0] = error if is_known else 0.0
        entry[1] = error / scale if is_known else 0.0
    if not (span and finite(error) and finite(scale)):
        return
    if events.month.shape[1] and not row.explained:  # two holidays may well fall on the same day of their months
        _visit(events.month[site, _day_of_month(date)], tick, error, scale)
    error -= _monthly(events, site, date, tick)
    names = events.names[site]
    name = _place_of_name(names, date.holiday_name)
    if name >= 0:
        names[name] = date.holiday_name
    for day in range(-(span // 2), span - span // 2):
        _visit(events.year[site, (date.anniversary + day) % YEAR], tick, error, scale)
        if name >= 0 and abs(date.holiday_offset + day) <= REACH:
            _visit(events.holidays[site, name, date.holiday_offset + day + REACH], tick, error, scale)


@helper
def forget(events: Events, site: int) -> None:
    for entry in events.weeks[site]:
        entry[0] = entry[1] = 0.0
    for cell in events.month[site]:
        cell.count = 0
    for cell in events.year[site]:
        cell.count = 0
    for cell in events.holidays[site].flat:
        cell.count = 0


@inline
def _weekly(ring: np.ndarray, week: int, clock: int, step: int) -> float:
    """From the middle one of the last three visits."""
    latest = clock - (step + week - 1) // week * week
    a, b, c = ring[latest % len(ring)], ring[(latest - week) % len(ring)], ring[(latest - 2 * week) % len(ring)]
    size = max(min(a[1], b[1]), min(max(a[1], b[1]), c[1]))
    error = max(min(a[0], b[0]), min(max(a[0], b[0]), c[0]))
    return _event((abs(size) / CLEAR_IN_WEEK, error))


@inline
def _monthly(events: Events, site: int, date: Record, cutoff: int) -> float:
    return _event(_estimate(events.month[site, _day_of_month(date)], cutoff)) if events.month.shape[1] else 0.0


@inline
def _event(estimate: tuple[float, float]) -> float:
    clearance, error = estimate
    return error * min(max((clearance - CLEAR) / (CERTAIN - CLEAR), 0.0), 1.0)


@inline
def _day_of_month(date: Record) -> int:
    return MONTH - 1 - date.left if date.left < LAST_DAYS else date.day


@inline
def _place_of_name(names: np.ndarray, name: int) -> int:
    """Its own, or else the first that is free, or -1."""
    for place in range(len(names) if name else 0):
        if names[place] == name or not names[place]:
            return place
    return -1


@helper
def _visit(cell: Record, tick: int, error: float, scale: float) -> None:
    for older in range(VISITS - 1, 0, -1):
        cell.ticks[older] = cell.ticks[older - 1]
        cell.errors[older] = cell.errors[older - 1]
        cell.scales[older] = cell.scales[older - 1]
    cell.ticks[0] = tick
    cell.errors[0] = error
    cell.scales[0] = scale
    cell.count = min(cell.count + 1, VISITS)


@helper
def _estimate(cell: Record, cutoff: int) -> tuple[float, float]:
    """How many standard errors the median is from zero, and the median."""
    first = 0
    while first < cell.count and cell.ticks[first] > cutoff:
        first += 1
    errors, scales = cell.errors[first : cell.count], cell.scales[first : cell.count]
    if len(errors) < 2:
        return 0.0, 0.0
    middle, usual, root = _median(errors, 0.0, False), _median(scales, 0.0, False), np.sqrt(len(errors))
    if not abs(middle) * root > CLEAR * usual:
        return 0.0, 0.0
    return abs(middle) * root / max(1.5 * _median(errors, middle, True), usual), middle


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
