"""From the time that a device gives to a step of the grid."""

import logging
import math
import threading
import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from flockcast.errors import InputError
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.inference import epoch_of
from flockcast.readings.calendar.values import EPOCHS, SECOND, parse, time_zone
from flockcast.readings.placing import instant_of, place_date, place_number

LEEWAY = timedelta(days=1)  # for a wrong clock, or times with no zone
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
log = logging.getLogger(__name__)


class Instant(NamedTuple):
    """A time that needs no reading: that of a row's arrival, or of InfluxDB's line protocol."""

    microseconds: int  # since 1970

    def __str__(self) -> str:
        return (_EPOCH + self.microseconds * _MICROSECOND).isoformat()


class PlacedTime(NamedTuple):
    tick: int
    moment: int
    later: tuple[int, int] | None = None  # the same for the second pass, where the clocks repeat the time


class Arrivals:
    """The times of arrival. No two are the same, so rows that come together are never taken for repeats."""

    def __init__(self) -> None:
        self._last, self._lock = 0, threading.Lock()

    def next(self, at: float | None = None) -> Instant:
        """`at` is in seconds since 1970, and by default now."""
        with self._lock:
            self._last = max(self._last + 1, int((at or time.time()) * SECOND))
            return Instant(self._last)


class Times:
    def __init__(self, calendar: Calendar, containing: bool = False) -> None:
        """A time goes to the nearest tick, or if `containing` to the step that it falls in."""
        self._calendar, self._containing = calendar, containing
        self._cached = lru_cache(maxsize=4096, typed=True)(self._place)  # most rows of a batch share their times
        self._is_first = not containing
        self._allowed: float = -math.inf  # the latest tick that has passed the check against the clock

    def place(self, given: object) -> PlacedTime:
        is_short = isinstance(given, int | float | Instant) or (isinstance(given, str) and len(given) < 64)
        return self._cached(given) if is_short else self._place(given)

    def of_reading(self, given: object) -> PlacedTime:
        placed = self.place(given)
        if placed.tick > self._allowed and self._calendar.unit != "number":
            if instant_of(self._calendar, placed.tick - 1) > (datetime.now(UTC) + LEEWAY - _EPOCH) // _MICROSECOND:
                raise InputError(f"the time {given!s:.40} is ahead of this machine's clock; correct one or the other")
            self._allowed = placed.tick
        return placed

    def _place(self, given: object) -> PlacedTime:
        calendar, value = self._calendar, self._read(given)
        if isinstance(value, datetime):
            (tick, moment), later = self._place_date(value), None
            if calendar.zone and not value.tzinfo and _is_repeated(value, calendar.zone):
                later = self._place_date(value.replace(fold=1))
        else:
            tick, moment = map(int, place_number(calendar, calendar.tick(value), value, self._containing))
            later = None
        if self._is_first and not isinstance(given, Instant):  # the grid was laid without seeing a row
            self._is_first = False
            if moment:
                snapped = calendar.labels([tick])[0]
                log.warning("the time %s is taken as %s; if the grid lies elsewhere, see --origin", given, snapped)
        return PlacedTime(tick, moment, later)

    def _place_date(self, value: datetime) -> tuple[int, int]:
        calendar = self._calendar
        zoned = value if value.tzinfo else value.replace(tzinfo=time_zone(calendar.zone or "UTC"))
        is_by_date = self._containing and calendar.unit == "business"  # a Friday's evening is no weekend
        nearest = calendar.tick(_midnight(value, calendar) if is_by_date else value)
        return place_date(calendar, nearest, (zoned - _EPOCH) // _MICROSECOND, self._containing)

    def _read(self, given: object) -> float | datetime:
        calendar = self._calendar
        if isinstance(given, Instant):
            if calendar.unit == "number":
                raise InputError("the row has no time, and this series counts time in plain numbers")
            return _dated(given.microseconds, calendar)
        value = parse(given)
        if isinstance(value, datetime) or calendar.unit == "number":
            return value
        if epoch := calendar.epoch or epoch_of(value):
            return _dated(int(value * SECOND // EPOCHS[epoch]), calendar)
        raise InputError(f"the time {given!s:.40} is a number, but this series has dates; write it in ISO 8601")


def clock_tick(calendar: Calendar | None) -> int | None:
    """The tick of this machine's clock, where times are dates."""
    if calendar is None or calendar.unit == "number":
        return None
    now = _dated(time.time_ns() // 1000, calendar)
    while calendar.unit == "business" and max(now.weekday(), (now + timedelta(hours=12)).weekday()) > 4:
        now += timedelta(hours=12)
    return calendar.tick(now)


def _dated(microseconds: int, calendar: Calendar) -> datetime:
    """A grid with no zone takes the time in UTC."""
    if not abs(microseconds) < 9e9 * SECOND:
        raise InputError(f"the time {microseconds / SECOND:g}, in seconds since 1970, is out of range")
    moment = _EPOCH + microseconds * _MICROSECOND
    return moment.astimezone(time_zone(calendar.zone)) if calendar.zone else moment.replace(tzinfo=None)


def _is_repeated(local: datetime, zone: str) -> bool:
    first, second = (local.replace(tzinfo=time_zone(zone), fold=fold).timestamp() for fold in (0, 1))
    return first < second


def _midnight(value: datetime, calendar: Calendar) -> datetime:
    local = value.astimezone(time_zone(calendar.zone)) if calendar.zone and value.tzinfo else value
    return local.replace(hour=0, minute=0, second=0, microsecond=0) + calendar.at * _MICROSECOND
