"""What the calendar says of each tick: the local clock, the place in the week, month and year, and holidays."""

import warnings
from functools import lru_cache

import numpy as np

from flockcast.calendar.grid import Calendar
from flockcast.calendar.values import DAY, WEEK
from flockcast.errors import InputError

DATE = np.dtype(
    [
        ("clock", np.int64),  # the tick as the local clock counts it. Without dates, all that follows is zero
        ("year", np.float32),  # the share of the year that has gone by
        ("month", np.float32),  # and of the month
        ("anniversary", np.int16),  # from 0 to 365, with 1 March always 60
        ("day", np.int8),  # of the month, from 0; on a grid of business days, only those count
        ("left", np.int8),  # such days in the month after this one
        ("weekday", np.int8),  # Monday is 0
        ("holiday", np.int8),  # on a grid of weeks or months, how many the step has from Monday to Friday
        ("before", np.int8),  # a working day: before a holiday,
        ("after", np.int8),  # after one,
        ("bridge", np.int8),  # or between one and the weekend
    ],
    align=True,
)

_CHUNK = 1024  # ticks
_CACHED = 64  # chunks
_YEARS = range(1900, 2200)  # in which holidays are looked for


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


def check_holidays(name: str) -> None:
    _place(name)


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
    if holidays is None:
        return dates

    if calendar.unit == "month":
        _count_holidays(dates, holidays, first, (months + np.timedelta64(calendar.step, "M")).astype("M8[D]"))
    elif calendar.unit != "business" and calendar.step >= WEEK:
        _count_holidays(dates, holidays, days, days + np.timedelta64(calendar.step // DAY, "D"))
    else:
        _mark_holidays(dates, holidays, days)
    return dates


def _local_days(calendar: Calendar, ticks: np.ndarray) -> np.ndarray:
    """A chunk of years reaches far beyond any that a time zone knows. Only an elapsed grid's dates need the zone."""
    if calendar.unit != "elapsed":
        calendar = Calendar(calendar.unit, calendar.step, calendar.offset, day=calendar.day, at=calendar.at)
    return calendar.moments(ticks).tz_localize(None).to_numpy().astype("M8[D]")


def _mark_holidays(dates: np.ndarray, name: str, days: np.ndarray) -> None:
    one = np.timedelta64(1, "D")
    holidays = _holidays_between(name, days.min() - one, days.max() + one)
    weekday = dates["weekday"]
    dates["holiday"] = np.isin(days, holidays)
    working = (dates["holiday"] == 0) & (weekday < 5)
    dates["before"] = working & np.isin(days + one, holidays)
    dates["after"] = working & np.isin(days - one, holidays)
    dates["bridge"] = (dates["before"] & (weekday == 0)) | (dates["after"] & (weekday == 4))


def _count_holidays(dates: np.ndarray, name: str, starts: np.ndarray, ends: np.ndarray) -> None:
    holidays = _holidays_between(name, starts.min(), ends.max())
    holidays = holidays[np.is_busday(holidays)]
    dates["holiday"] = (np.searchsorted(holidays, ends) - np.searchsorted(holidays, starts)).clip(max=127)


def _holidays_between(name: str, first: np.datetime64, last: np.datetime64) -> np.ndarray:
    start, end = (1970 + int(day.astype("M8[Y]").astype(int)) for day in (first, last))
    years = range(max(start, _YEARS.start), min(end + 1, _YEARS.stop))
    return np.array(sorted({day for year in years for day in _holidays(name, year)}), "M8[D]")


@lru_cache(maxsize=1024)
def _holidays(name: str, year: int) -> tuple[str, ...]:
    import holidays

    with warnings.catch_warnings(action="ignore"):  # about years that a country lacks, which a chunk may reach
        return tuple(day.isoformat() for day in holidays.country_holidays(*_place(name), years=year))


@lru_cache(maxsize=16)
def _place(name: str) -> tuple[str, str | None]:
    """The country and the region, as the package spells them."""
    import holidays

    country, _, region = str(name).upper().partition("-")
    if not (country.isascii() and country.isalpha() and len(country) in (2, 3) and hasattr(holidays, country)):
        raise InputError(f"--holidays {name!r:.40} names no known country; write an ISO code, such as US, DE or US-CA")
    regions = {code.upper(): code for code in holidays.country_holidays(country).subdivisions}
    if region and region not in regions:
        known = f"its regions are {', '.join(regions.values())}" if regions else "it has none"
        raise InputError(f"--holidays {name!r:.40} names no region of {country}; {known}")
    return country, regions.get(region)
