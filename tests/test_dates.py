import numpy as np
import pandas as pd
import pytest

from flockcast.calendar import Calendar
from flockcast.calendar.dates import Dates, check_holidays
from flockcast.calendar.values import DAY, HOUR
from flockcast.errors import InputError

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
