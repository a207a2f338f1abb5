import zlib

import numpy as np
import pandas as pd
import pytest

from flockcast.errors import InputError
from flockcast.readings.calendar import Calendar, infer_calendar
from flockcast.readings.calendar.dates import Dates
from flockcast.readings.calendar.holidays import check_holidays, regions_note
from flockcast.readings.calendar.values import DAY, HOUR

DAILY = Calendar("wall", DAY)


@pytest.mark.parametrize("calendar", [DAILY, Calendar("elapsed", HOUR, zone="Australia/Sydney"), Calendar("month", 1)])
@pytest.mark.parametrize("start", ["1969-11-01", "2024-02-01"])
def test_dates_agree_with_pandas(calendar, start):
    ticks = calendar.tick(start) + np.arange(2500)
    made, times = Dates(calendar).span(ticks[0], 2500), calendar.times(ticks)
    np.testing.assert_array_equal(made["clock"], calendar.clock(ticks))
    np.testing.assert_array_equal(made["weekday"], times.day_of_week)
    np.testing.assert_array_equal(made["day"], times.day - 1)
    np.testing.assert_array_equal(made["left"], times.days_in_month - times.day)
    np.testing.assert_array_equal(
        made["anniversary"], times.day_of_year - 1 + (~times.is_leap_year & (times.month > 2))
    )
    for first in (0, 700, 1400):
        np.testing.assert_array_equal(Dates(calendar).span(ticks[first], 1000), made[first : first + 1000])


def test_business_days_count_their_own_place_in_the_month():
    calendar = Calendar("business", 1)
    made = Dates(calendar).span(calendar.tick("2024-08-30"), 2)  # a Friday, and then Monday 2 September
    assert (made["left"][0], made["day"][1]) == (0, 0)


def test_holidays_follow_the_region_and_mark_their_neighbours():
    days = pd.date_range("2025-03-28", periods=300)
    federal, california = (Dates(DAILY, name).span(DAILY.tick(days[0]), 300) for name in ("US", "us-ca"))
    assert california["holiday"][days == "2025-03-31"] and not federal["holiday"][days == "2025-03-31"]
    christmas = federal[days.get_loc("2025-12-24") :][:4]
    assert christmas[["before", "holiday", "after", "bridge"]].tolist() == [
        (1, 0, 0, 0),
        (0, 1, 0, 0),
        (0, 0, 1, 1),
        (0, 0, 0, 0),
    ]


def test_a_month_counts_its_holidays_on_working_days():
    monthly = Calendar("month", 1)
    assert Dates(monthly, "DE").span(monthly.tick("2024-02-01"), 4)["holiday"].tolist() == [0, 1, 1, 3]


@pytest.mark.parametrize(("name", "cause"), [("XX", "country"), ("", "country"), ("utils", "country"), ("US-ZZ", "CA")])
def test_a_bad_place_is_named(name, cause):
    with pytest.raises(InputError, match=cause):
        check_holidays(name)


@pytest.mark.filterwarnings("error")
def test_years_beyond_a_country_s_table_raise_no_warning():
    monthly = Calendar("month", 1)
    assert Dates(monthly, "IN").span(monthly.tick("2024-01-01"), 12)["holiday"].sum() > 5


def test_plain_numbers_have_a_clock_and_no_holidays():
    assert Dates(None).span(-2, 3)["clock"].tolist() == [-2, -1, 0]
    with pytest.raises(InputError, match="dates"):
        Dates(Calendar("number", 1), "US")


def dates_of(calendar, place, *days):
    return np.concatenate([Dates(calendar, place).span(calendar.tick(day), 1) for day in days])


@pytest.mark.parametrize("name", ["MON", "DEC", "sun"])
def test_a_constant_of_the_package_is_no_country(name):
    with pytest.raises(InputError, match="no known country"):
        check_holidays(name)


def test_days_around_a_moving_holiday_go_by_its_name_in_every_year():
    made = dates_of(DAILY, "US", "2021-11-22", "2024-11-25", "2024-11-29", "2024-12-23", "2024-08-01")
    thanksgiving = zlib.crc32(b"Thanksgiving Day") % 32_767 + 1
    assert made["holiday_offset"].tolist() == [-3, -3, 1, -2, 0]
    assert (made["holiday_name"] == thanksgiving).tolist() == [True, True, True, False, False]
    assert made["holiday_name"][-1] == 0


def test_a_holiday_of_several_days_counts_from_its_first_even_where_its_date_is_an_estimate():
    made = dates_of(DAILY, "TR", "2024-06-16", "2024-06-18", "2040-12-15")
    assert made["holiday_offset"][:2].tolist() == [0, 2] and len(set(made["holiday_name"])) == 1


@pytest.mark.parametrize(
    ("times", "label"),
    [
        (pd.date_range("2024-01-01", periods=30, freq="W-MON"), "2024-07-01"),
        (pd.date_range("2024-01-01", periods=30, freq="W-SUN"), "2024-07-07"),
        (pd.date_range("2024-01-01", periods=30, freq="W-SAT"), "2024-07-06"),
        (pd.date_range("2024-01-01", periods=30, freq="W-FRI"), "2024-07-05"),
    ],
)
def test_a_week_counts_the_holiday_that_it_holds(times, label):
    calendar = infer_calendar(times)
    assert Dates(calendar, "US").span(calendar.tick(label) - 1, 3)["holiday"].tolist() == [0, 1, 0]


@pytest.mark.parametrize("step", ["QS", "QE"])
def test_a_quarter_counts_the_holidays_that_it_holds(step):
    times = pd.date_range("2024-01-01", periods=4, freq=step)
    calendar = infer_calendar(times)
    assert Dates(calendar, "DE").span(calendar.tick(times[0]), 4)["holiday"].tolist() == [2, 4, 0, 3]


def test_the_weekend_is_the_country_s_own():
    # Saudi Arabia's national day was on Monday 23 September 2024, and its weekend is Friday and Saturday.
    made = dates_of(DAILY, "SA", *pd.date_range("2024-09-20", periods=5))
    assert made["weekend"].tolist() == [1, 1, 0, 0, 0]
    assert made["bridge"].tolist() == [0, 0, 1, 0, 0]


def test_a_country_whose_holidays_are_regional_gets_a_note():
    assert "ZH" in regions_note("CH") and "SCT" in regions_note("gb")
    assert regions_note("CH-ZH") is regions_note("US") is regions_note("SE") is None
