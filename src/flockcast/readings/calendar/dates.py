"""What the calendar says of each tick: the local clock, the place in the week, month and year, and holidays."""

from functools import lru_cache

import numpy as np

from flockcast.errors import InputError
from flockcast.readings.calendar.grid import Calendar
from flockcast.readings.calendar.holidays import check_holidays, days_off, is_weekend, named
from flockcast.readings.calendar.values import DAY, WEEK

DATE = np.dtype(
    [
        ("clock", np.int64),  # the tick as the local clock counts it. Without dates, all that follows is zero
        ("year", np.float32),  # the share of the year that has gone by
        ("month", np.float32),  # and of the month
        ("working_days", np.float32),  # on a grid of months, the logarithm of the step's over their usual number
        ("anniversary", np.int16),  # from 0 to 365, with 1 March always 60
        ("day", np.int8),  # of the month, from 0; on a grid of business days, only those count
        ("left", np.int8),  # such days in the month after this one
        ("weekday", np.int8),  # Monday is 0
        ("holiday", np.int8),  # on a grid of weeks or months, how many of the step's weekdays are
        ("before", np.int8),  # a working day: before a holiday,
        ("after", np.int8),  # after one,
        ("bridge", np.int8),  # or between one and the weekend
        ("weekend", np.int8),  # the holidays' country's, or else Saturday and Sunday; 0 on a grid of weeks or months
        ("holiday_name", np.int16),  # stands for the name of the nearest holiday within REACH; 0 where there is none
        ("holiday_offset", np.int8),  # days since that holiday began, negative before it; of a week, its middle day's
    ],
    align=True,
)

REACH = 7  # days on either side of a holiday that go by its name

_CHUNK = 1024  # ticks
_CACHED = 64  # chunks
_ONE_DAY = np.timedelta64(1, "D")


class Dates:
    """The DATE records of a calendar's ticks. `holidays` is a country, such as US, or a region, such as US-CA."""

    def __init__(self, calendar: Calendar | None, holidays: str | None = None) -> None:
        self.calendar = calendar if is_dated(calendar) else None
        self.holidays = holidays
        if holidays is not None:
            check_holidays(holidays)
            if self.calendar is None:
                raise InputError("--holidays needs times that are dates, and this series has plain numbers or none")

    def span(self, first_tick: int, count: int) -> np.ndarray:
        """The records of `count` successive ticks. They may be a view of a cache: copy them to change them."""
        number, start = divmod(first_tick, _CHUNK)
        if start + count <= 2 * _CHUNK:
            return _chunk(self.calendar, self.holidays, number)[start : start + count]
        return _dates(self.calendar, self.holidays, np.arange(first_tick, first_tick + count))


def is_dated(calendar: Calendar | None) -> bool:
    return calendar is not None and calendar.unit != "number"


@lru_cache(maxsize=_CACHED)
def _chunk(calendar: Calendar | None, holidays: str | None, number: int) -> np.ndarray:
    """Chunks overlap by half, so that any span of up to a horizon lies within one."""
    return _dates(calendar, holidays, np.arange(number * _CHUNK, (number + 2) * _CHUNK))


def _dates(calendar: Calendar | None, holidays: str | None, ticks: np.ndarray) -> np.ndarray:
    dates = np.zeros(len(ticks), DATE)
    dates["clock"] = ticks
    if calendar is None:
        return dates
    days = _local_days(calendar, ticks)
    months, years = days.astype("M8[M]"), days.astype("M8[Y]")
    first, following = months.astype("M8[D]"), (months + np.timedelta64(1, "M")).astype("M8[D]")
    new_year, next_year = years.astype("M8[D]"), (years + np.timedelta64(1, "Y")).astype("M8[D]")
    working = "1111100" if calendar.unit == "business" else "1111111"
    leap_months = (np.datetime64("2000-01") + (months - years)).astype("M8[D]")

    if calendar.unit == "elapsed":
        dates["clock"] = calendar.clock(ticks)
    dates["year"] = (days - new_year) / (next_year - new_year)
    dates["month"] = (days - first) / (following - first)
    dates["anniversary"] = (leap_months + (days - first) - np.datetime64("2000-01-01")).astype(int)
    dates["day"] = np.busday_count(first, days, working)
    dates["left"] = np.busday_count(days, following, working) - 1
    dates["weekday"] = (days.astype(int) + 3) % 7
    by_period = calendar.unit == "month" or (calendar.unit != "business" and calendar.step >= WEEK)
    if not by_period:
        dates["weekend"] = is_weekend(holidays, days) if holidays else dates["weekday"] >= 5
    if calendar.unit == "month":
        dates["working_days"] = _working_days(calendar, holidays, days)
    if holidays is None:
        return dates

    if by_period:
        starts, ends = _periods(calendar, holidays, days)
        _count_holidays(dates, holidays, starts, ends)
        if calendar.unit != "month":
            _name_holidays(dates, holidays, starts + (ends - starts) // 2)
    else:
        _mark_holidays(dates, holidays, days)
        _name_holidays(dates, holidays, days)
    return dates


def labels_weeks_by_end(calendar: Calendar, place: str) -> bool:
    """Weeks that go by a Friday, or by a day of the weekend, are taken to end on it."""
    day = _local_days(calendar, np.array([50 * 365 * DAY // calendar.step]))  # any recent one
    return calendar.closing or day.item().weekday() == 4 or bool(is_weekend(place, day)[0])


def _local_days(calendar: Calendar, ticks: np.ndarray) -> np.ndarray:
    """A chunk of years reaches far beyond any that a time zone knows. Only an elapsed grid's dates need the zone."""
    if calendar.unit != "elapsed":
        calendar = Calendar(calendar.unit, calendar.step, calendar.offset, day=calendar.day, at=calendar.at)
    return calendar.moments(ticks).tz_localize(None).to_numpy().astype("M8[D]")


def _periods(calendar: Calendar, place: str | None, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first day of each step of weeks or months, and of the step after it."""
    if calendar.unit == "month":
        length = np.timedelta64(calendar.step, "M")
        starts = days.astype("M8[M]")
        if calendar.day == 31:
            starts += np.timedelta64(1, "M") - length
        return starts.astype("M8[D]"), (starts + length).astype("M8[D]")
    assert place, "only months are asked about without one"
    weeks = np.timedelta64(calendar.step // DAY, "D")
    starts = days + _ONE_DAY - weeks if labels_weeks_by_end(calendar, place) else days
    return starts, starts + weeks


def _mark_holidays(dates: np.ndarray, place: str, days: np.ndarray) -> None:
    yesterday, tomorrow = days - _ONE_DAY, days + _ONE_DAY
    holidays = days_off(place, yesterday.min(), tomorrow.max())
    dates["holiday"] = np.isin(days, holidays)
    working = (dates["holiday"] == 0) & (dates["weekend"] == 0)
    before = working & np.isin(tomorrow, holidays)
    after = working & np.isin(yesterday, holidays)
    dates["before"], dates["after"] = before, after
    dates["bridge"] = (before & is_weekend(place, yesterday)) | (after & is_weekend(place, tomorrow))


def _count_holidays(dates: np.ndarray, place: str, starts: np.ndarray, ends: np.ndarray) -> None:
    holidays = days_off(place, starts.min(), ends.max())
    holidays = holidays[~is_weekend(place, holidays)]
    dates["holiday"] = (np.searchsorted(holidays, ends) - np.searchsorted(holidays, starts)).clip(max=127)


def _working_days(calendar: Calendar, place: str | None, days: np.ndarray) -> np.ndarray:
    starts, ends = _periods(calendar, place, days)
    a_week = np.datetime64("2024-01-01") + np.arange(7)
    working = ~is_weekend(place, a_week) if place else np.arange(7) < 5
    off = days_off(place, starts.min(), ends.max()) if place else starts[:0]
    usual = working.mean() * calendar.step * 365.25 / 12
    return np.log(np.busday_count(starts, ends, working.tolist(), off).clip(1) / usual)


def _name_holidays(dates: np.ndarray, place: str, days: np.ndarray) -> None:
    """A day halfway between two holidays goes by the coming one."""
    begins, names = named(place, days.min() - REACH * _ONE_DAY, days.max() + REACH * _ONE_DAY)
    if not len(begins):
        return
    coming = np.searchsorted(begins, days).clip(max=len(begins) - 1)
    past = (coming - 1).clip(min=0)
    nearest = np.where(abs(days - begins[past]) < abs(days - begins[coming]), past, coming)
    offsets = (days - begins[nearest]).astype(int)
    near = abs(offsets) <= REACH
    dates["holiday_name"] = np.where(near, names[nearest], 0)
    dates["holiday_offset"] = np.where(near, offsets, 0)
