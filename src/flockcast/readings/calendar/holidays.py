"""A place's public holidays and weekends, from the `holidays` package."""

import re
import statistics
import threading
import warnings
import zlib
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from flockcast.errors import InputError

if TYPE_CHECKING:
    from holidays import HolidayBase

_FILTERING = threading.Lock()  # of warnings. Two threads at once could leave them all ignored
_YEARS = range(1900, 2200)  # in which holidays are looked for
_USUAL_YEAR = 2024  # in which a country is compared with its regions


def check_holidays(place: str) -> None:
    _codes(place)


def days_off(place: str, first: np.datetime64, last: np.datetime64) -> np.ndarray:
    """The holidays of the years from `first` to `last`, in order, with the days that are given in lieu."""
    return np.array(sorted({day for year in _years(first, last) for day in _year(place, year)}), "M8[D]")


def named(place: str, first: np.datetime64, last: np.datetime64) -> tuple[np.ndarray, np.ndarray]:
    """The first day of each holiday in those years, in order, and a number from 1 to 32,767 that stands for its name.

    The number is a hash, so it is the same in every year and in every run.
    """
    years = [_year(place, year, in_lieu=False) for year in _years(first, last)]
    names = dict(sorted((day, min(year.get_list(day))) for year in years for day in year))
    days = np.array(list(names), "M8[D]")
    plain = [re.sub(r" \(.*\)$", "", name) for name in names.values()]  # as in "Eid al-Fitr (estimated)"
    numbers = np.array([zlib.crc32(name.encode()) % 32_767 + 1 for name in plain], np.int16)
    begins = np.ones(len(days), bool)
    begins[1:] = (np.diff(days).astype(int) > 1) | (np.diff(numbers) != 0)
    return days[begins], numbers[begins]


def is_weekend(place: str, days: np.ndarray) -> np.ndarray:
    """Some countries have moved their weekend, and some work on a weekend's day to lengthen a holiday."""
    distinct, back = np.unique(days, return_inverse=True)
    known = distinct.clip(np.datetime64(f"{_YEARS[0]}-01-01"), np.datetime64(f"{_YEARS[-1]}-12-31"))
    years = [(_year(place, day.year), day) for day in known.tolist()]
    return np.array([year.is_weekend(day) and day not in year.weekend_workdays for year, day in years], bool)[back]


def regions_note(place: str) -> str | None:
    """A warning, where `place` is a country whose typical region has two or more holidays of its own."""
    country, region = _codes(place)
    national = _year(country, _USUAL_YEAR)
    if region or not national.subdivisions:
        return None
    regional = [len(_year(f"{country}-{code}", _USUAL_YEAR)) for code in national.subdivisions]
    extra = statistics.median_low(regional) - len(national)
    if extra < 2:
        return None
    return (
        f"--holidays {country} has only the national holidays, and a typical region has {extra} more a year. "
        f"Add yours, as in {country}-{national.subdivisions[0]}; the regions are {', '.join(national.subdivisions)}."
    )


def _years(first: np.datetime64, last: np.datetime64) -> range:
    start, end = (1970 + int(day.astype("M8[Y]").astype(int)) for day in (first, last))
    return range(max(start, _YEARS.start), min(end + 1, _YEARS.stop))


@lru_cache(maxsize=1024)
def _year(place: str, year: int, in_lieu: bool = True) -> "HolidayBase":
    import holidays

    with _FILTERING, warnings.catch_warnings(action="ignore"):  # of years that a country lacks, which a chunk may reach
        # With no language given, the names would follow the user's locale.
        return holidays.country_holidays(*_codes(place), years=year, expand=False, observed=in_lieu, language="en_US")


@lru_cache(maxsize=128)
def _codes(place: str) -> tuple[str, str | None]:
    """The country and the region, as the package spells them."""
    import holidays

    country, _, region = str(place).upper().partition("-")
    is_code = country.isascii() and country.isalpha() and len(country) in (2, 3)
    if not (is_code and callable(getattr(holidays, country, None))):  # the package also has constants, such as MON
        raise InputError(f"--holidays {place!r:.40} names no known country; write an ISO code, such as US, DE or US-CA")
    regions = {code.upper(): code for code in holidays.country_holidays(country).subdivisions}
    if region and region not in regions:
        known = f"its regions are {', '.join(regions.values())}" if regions else "it has none"
        raise InputError(f"--holidays {place!r:.40} names no region of {country}; {known}")
    return country, regions.get(region)
