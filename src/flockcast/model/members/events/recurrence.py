"""Events that come back: the first of the month, 24 December, the days before Easter, a weekly backup.

Each day of the month, each date of the year and each day near a holiday has a cell, with the errors of its last few
visits. Their median is an event as far as it stands clear of both their scatter and the usual noise. So one visit is
never a pattern. In a series that is never negative, an event may be a share of what was expected, or an amount:
whichever has been the steadier.

Where a tick is shorter than a day, a ring holds the errors of the last weeks instead.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, finite
from flockcast.readings.calendar.dates import REACH

VISITS = 5
CELL = np.dtype(
    [
        ("scale", float),  # the usual size of an error, over its visits
        ("errors", float, VISITS),  # the latest first
        ("shares", np.float32, VISITS),  # the same over what was expected; 0 in a series that may be negative
        ("ticks", np.int32, VISITS),
        ("count", np.int32),
    ],
    align=True,
)
WEEK = np.dtype([("error", float), ("share", np.float32), ("size", np.float32)])  # a size is in usual errors
MONTH, YEAR, HOLIDAYS = 31, 366, 32  # days, days, and names
LAST_DAYS = 2  # of a month, which are counted from its end
CLEAR = 3.0  # standard errors that an event must exceed,
CERTAIN = 6.0  # and from which it counts in full
SCATTER = 1.5  # deviations, for each usual distance from the median
WEEKS = 3
CLEAR_IN_WEEK = 2.0  # times both, since the other members know of the week too, and only an outlier is beyond them


class Events(NamedTuple):
    """By site. An array is empty where the design has no use for it."""

    month: np.ndarray  # CELL, by day
    year: np.ndarray
    holidays: np.ndarray  # CELL, by name and by days from the holiday
    names: np.ndarray  # of the holidays seen so far
    weeks: np.ndarray  # a ring of WEEK, by the site's clock


class Event(NamedTuple):
    """A reading is what it would have been, times one plus `share`, plus `amount`."""

    share: float
    amount: float
    clearance: float  # in standard errors


def blank(span: int, holidays: bool, week: int, horizon: int) -> Events:
    """For ticks of `span` days, or with 0, for a `week` of that many shorter ones."""
    names = HOLIDAYS if holidays and span else 0
    return Events(
        month=np.zeros((1, MONTH if span == 1 else 0), CELL),
        year=np.zeros((1, YEAR if span else 0), CELL),
        holidays=np.zeros((1, names, 2 * REACH + 1), CELL),
        names=np.zeros((1, names), np.int64),
        weeks=np.zeros((1, WEEKS * week + horizon + 1 if week else 0), WEEK),
    )


@helper
def expected(events: Events, site: int, date: Record, cutoff: int, step: int, week: int) -> Event:
    """At `date`, from the visits up to the tick `cutoff`, which is `step` before it.

    A fixed holiday is a date too, so only the clearer of those two cells counts.
    """
    if not events.year.shape[1]:
        return _weekly(events.weeks[site], week, date.clock, step) if week else Event(0.0, 0.0, 0.0)
    yearly, monthly = _estimate(events.year[site, date.anniversary], cutoff), _monthly(events, site, date, cutoff)
    name = place_of_name(events.names[site], date.holiday_name)
    if name >= 0:
        by_name = _estimate(events.holidays[site, name, date.holiday_offset + REACH], cutoff)
        yearly = by_name if by_name.clearance > yearly.clearance else yearly
    return Event(monthly.share + yearly.share, monthly.amount + yearly.amount, 0.0)


@helper
def visit(events: Events, row: Record, date: Record, span: int, error: float, base: float, scale: float) -> None:
    """`error` is the reading less a forecast *without* its event, and `base` is what it would be a share of, or 0.

    A tick of several days visits the cells of each.
    """
    site, tick, is_known = row.site, row.tick, finite(error / scale)
    if events.weeks.shape[1]:
        entry = events.weeks[site, date.clock % events.weeks.shape[1]]
        entry.error = error if is_known else 0.0
        entry.share = error / base if is_known and base else 0.0
        entry.size = error / scale if is_known else 0.0
    if not (span and is_known):
        return
    if events.month.shape[1] and not row.explained:  # two holidays may well fall on the same day of their months
        _visit(events.month[site, _day_of_month(date)], tick, error, base, scale)
    monthly, names = _monthly(events, site, date, tick), events.names[site]
    error -= monthly.share * base + monthly.amount
    name = place_of_name(names, date.holiday_name)
    if name >= 0:
        names[name] = date.holiday_name
    for day in range(-(span // 2), span - span // 2):
        _visit(events.year[site, (date.anniversary + day) % YEAR], tick, error, base, scale)
        if name >= 0 and abs(date.holiday_offset + day) <= REACH:
            _visit(events.holidays[site, name, date.holiday_offset + day + REACH], tick, error, base, scale)


@helper
def forget(events: Events, site: int) -> None:
    for entry in events.weeks[site]:
        entry.error = entry.share = entry.size = 0.0
    for cell in events.month[site]:
        cell.count = 0
    for cell in events.year[site]:
        cell.count = 0
    for cell in events.holidays[site].flat:
        cell.count = 0


@inline
def _weekly(ring: np.ndarray, week: int, clock: int, step: int) -> Event:
    """From the middle one of the last three visits."""
    latest = clock - (step + week - 1) // week * week
    a, b, c = ring[latest % len(ring)], ring[(latest - week) % len(ring)], ring[(latest - 2 * week) % len(ring)]
    size, error = _middle(a.size, b.size, c.size), _middle(a.error, b.error, c.error)
    if abs(size) <= CLEAR * CLEAR_IN_WEEK:
        return Event(0.0, 0.0, 0.0)
    scatter = SCATTER * _middle(abs(a.error - error), abs(b.error - error), abs(c.error - error))
    share = _middle(a.share, b.share, c.share)
    return _event(share, 0.0 if share else error, min(abs(size), abs(error) * np.sqrt(WEEKS) / scatter) / CLEAR_IN_WEEK)


@inline
def _middle(a: float, b: float, c: float) -> float:
    return float(max(min(a, b), min(max(a, b), c)))


@inline
def _monthly(events: Events, site: int, date: Record, cutoff: int) -> Event:
    return _estimate(events.month[site, _day_of_month(date)], cutoff) if events.month.shape[1] else Event(0.0, 0.0, 0.0)


@inline
def _event(share: float, amount: float, clearance: float) -> Event:
    belief = min(max((clearance - CLEAR) / (CERTAIN - CLEAR), 0.0), 1.0)
    return Event(belief * share, belief * amount, clearance)


@inline
def _day_of_month(date: Record) -> int:
    return MONTH - 1 - date.left if date.left < LAST_DAYS else date.day


@inline
def place_of_name(names: np.ndarray, name: int) -> int:
    """Its own, or else the first that is free, or -1."""
    for place in range(len(names) if name else 0):
        if names[place] == name or not names[place]:
            return place
    return -1


@helper
def _visit(cell: Record, tick: int, error: float, base: float, scale: float) -> None:
    for older in range(VISITS - 1, 0, -1):
        cell.ticks[older] = cell.ticks[older - 1]
        cell.errors[older] = cell.errors[older - 1]
        cell.shares[older] = cell.shares[older - 1]
    cell.ticks[0] = tick
    cell.errors[0] = error
    cell.shares[0] = error / base if base else 0.0
    cell.count = min(cell.count + 1, VISITS)
    cell.scale += (scale - cell.scale) / cell.count


@helper
def _estimate(cell: Record, cutoff: int) -> Event:
    first = 0
    while first < cell.count and cell.ticks[first] > cutoff:
        first += 1
    errors, shares = cell.errors[first : cell.count], cell.shares[first : cell.count]
    if len(errors) < 2:
        return Event(0.0, 0.0, 0.0)
    amount, root = _median(errors), np.sqrt(len(errors))
    noise = cell.scale / abs(amount)  # as the scatters are: over the median
    if not root > CLEAR * noise:
        return Event(0.0, 0.0, 0.0)
    share = _median(shares)
    if _unsteadiness(shares, share) < 2 * _unsteadiness(errors, amount):  # in doubt, a share is the likelier to last
        return _event(share, 0.0, root / max(_scatter(shares, share), noise))
    return _event(0.0, amount, root / max(_scatter(errors, amount), noise))


@inline
def _unsteadiness(values: np.ndarray, centre: float) -> float:
    """Squares, since a single visit at another level is what tells a share from an amount."""
    total = 0.0
    for value in values:
        total += (value / centre - 1) ** 2
    return total


@inline
def _scatter(values: np.ndarray, centre: float) -> float:
    """From the second farthest, so one visit may miss. Where two do, the event keeps some other calendar."""
    farthest = second = 0.0
    for value in values:
        distance = abs(value / centre - 1)
        farthest, second = max(farthest, distance), max(second, min(farthest, distance))
    return SCATTER * second


@helper
def _median(values: np.ndarray) -> float:
    """They are few enough to rank by counting."""
    middle = 0.0
    for i, value in enumerate(values):
        rank = 0
        for j, other in enumerate(values):
            rank += other < value or (other == value and j < i)
        middle += value / 2 * (int(rank == len(values) // 2) + int(rank == (len(values) - 1) // 2))
    return middle
