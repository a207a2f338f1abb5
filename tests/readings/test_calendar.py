from datetime import UTC, date, datetime

import msgspec
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from flockcast.errors import InputError
from flockcast.readings.calendar import Calendar, infer_calendar, parse_time

NEW_YORK = "America/New_York"


def until(end, step, count=30, zone=None):
    return pd.date_range(end=end, periods=count, freq=step, tz=zone)


def following(calendar, times):
    return calendar.labels([calendar.ticks(times).max() + 1])[0]


# The times, the label of the next one, and the seasons.
CALENDARS = {
    "100 ms": (until("2024-03-01 12:00", "100ms"), "2024-03-01T12:00:00.100000", (600, 36_000)),
    "seconds": (until("2024-03-01 12:00:59", "s"), "2024-03-01T12:01:00", (3600, 86_400)),
    "61 seconds": (until("2024-03-01 12:00", "61s"), "2024-03-01T12:01:01", ()),
    "quarter hours": (until("2024-03-01 23:45", "15min"), "2024-03-02T00:00:00", (96, 672)),
    "hours": (until("2024-02-28 23:00", "h"), "2024-02-29T00:00:00", (24, 168)),
    "hours, at 53 past": (until("2024-03-01 12:53", "h"), "2024-03-01T13:53:00", (24, 168)),
    "hours before 1970": (until("1961-03-01 12:00", "h"), "1961-03-01T13:00:00", (24, 168)),
    "hours in UTC": (until("2024-03-01 12:00", "h", zone="UTC"), "2024-03-01T13:00:00+00:00", (24, 168)),
    "hours in India": (until("2024-03-01", "h", zone="Asia/Kolkata"), "2024-03-01T01:00:00+05:30", (24, 168)),
    "clocks go forward": (until("2024-03-10 01:00", "h", zone=NEW_YORK), "2024-03-10T03:00:00-04:00", (24, 168)),
    "clocks go back": (
        until("2024-11-03 05:00", "h", zone="UTC").tz_convert(NEW_YORK),
        "2024-11-03T01:00:00-05:00",
        (24, 168),
    ),
    "six local hours": (until("2024-03-12", "6h").tz_localize(NEW_YORK), "2024-03-12T06:00:00-04:00", (4, 28)),
    "six elapsed hours": (
        until("2024-03-12", "6h", zone="UTC").tz_convert(NEW_YORK),
        "2024-03-12T02:00:00-04:00",
        (4, 28),
    ),
    "days": (until("2023-12-31", "D"), "2024-01-01", (7, 365)),
    "days at nine": (until("2023-12-31 09:00", "D"), "2024-01-01T09:00:00", (7, 365)),
    "local days": (until("2024-11-10", "D", zone=NEW_YORK), "2024-11-11", (7, 365)),
    "business days": (until("2024-03-01", "B"), "2024-03-04", (5,)),
    "weeks": (until("2024-03-03", "W"), "2024-03-10", (52,)),
    "four weeks": (until("2024-03-03", "28D"), "2024-03-31", (13,)),
    "months": (until("2024-12-01", "MS"), "2025-01-01", (12,)),
    "mid-months": (until("2024-01-01", "MS") + pd.Timedelta(days=14), "2024-02-15", (12,)),
    "month ends": (until("2024-01-31", "ME"), "2024-02-29", (12,)),
    "quarters": (until("2024-10-01", "QS"), "2025-01-01", (4,)),
    "quarter ends": (until("2024-03-31", "QE"), "2024-06-30", (4,)),
    "years": (until("2024-01-01", "YS"), "2025-01-01", ()),
    "year ends": (until("2023-12-31", "YE"), "2024-12-31", ()),
    "integers": (np.arange(-7, 143, 5), 143, ()),
    "fractions": (np.arange(30) / 10, 3.0, ()),
    "epoch seconds": (1_709_294_400 + 3600 * np.arange(30), 1_709_402_400, (24, 168)),
    "epoch nanoseconds": (until("2024-03-01", "MS").as_unit("ns").asi8, 1_711_929_600 * 10**9, (12,)),
}
each_calendar = pytest.mark.parametrize(("times", "label", "seasons"), CALENDARS.values(), ids=CALENDARS)


@each_calendar
def test_the_next_time(times, label, seasons):
    calendar = infer_calendar(times)
    ticks = calendar.ticks(times)
    assert following(calendar, times) == label
    assert calendar.seasons() == seasons
    assert (np.diff(ticks) == 1).all()
    assert (calendar.times(ticks) == times).all()
    assert [calendar.tick(time) for time in times] == ticks.tolist()
    assert calendar.tick(label) == ticks[-1] + 1
    assert msgspec.json.decode(msgspec.json.encode(calendar), type=Calendar) == calendar


@each_calendar
def test_gaps_and_order_do_not_change_the_grid(times, label, seasons):
    some = np.random.default_rng(0).permutation(30)[:20]
    assert infer_calendar(times[some]) == infer_calendar(times)


@pytest.mark.parametrize("name", ["hours", "hours, at 53 past", "days", "weeks", "months", "month ends", "years"])
def test_two_times_suffice(name):
    times = CALENDARS[name][0]
    assert infer_calendar(times[-2:]) == infer_calendar(times)


@pytest.mark.parametrize(("step", "jitter"), [("min", 3), ("15min", 40), ("h", 300), ("D", 1800), ("W", 7200)])
@pytest.mark.parametrize("late", [False, True])
def test_jitter_snaps(step, jitter, late):
    times = until("2024-03-03", step, 200)
    noisy = times + pd.to_timedelta(np.random.default_rng(1).integers(0 if late else -jitter, jitter, 200), unit="s")
    calendar = infer_calendar(noisy)
    assert calendar == infer_calendar(times)
    assert (calendar.times(calendar.ticks(noisy)) == times).all()


@pytest.mark.parametrize(
    ("every", "time", "label"),
    [
        ("1h", "2024-03-01T11:59:58Z", "2024-03-01T13:00:00+00:00"),
        ("15T", "2024-03-01 12:00", "2024-03-01T12:15:00"),
        ("500ms", "2024-03-01 12:00", "2024-03-01T12:00:00.500000"),
        ("2 days", "2024-03-01", "2024-03-03"),
        ("1B", "2024-03-01", "2024-03-04"),
        ("W-SUN", "2024-03-03", "2024-03-10"),
        ("1mo", "2024-01-31", "2024-02-29"),
        ("MS", "2024-03-01", "2024-04-01"),
        ("QE", "2024-03-31", "2024-06-30"),
        ("1y", "2024-07-01", "2025-07-01"),
        ("5", 12, 17),
    ],
)
def test_a_given_step_needs_one_time_or_none(every, time, label):
    assert following(infer_calendar([parse_time(time)], every), [time]) == label
    assert np.diff(infer_calendar([], every).ticks([time, label])) == 1


@pytest.mark.parametrize(("every", "step"), [("4.1s", 4_100_000), ("1.1h", 3_960_000_000), ("8.2min", 492_000_000)])
def test_a_step_may_have_a_fraction_that_floats_lack(every, step):
    assert infer_calendar([], every).step == step


PANDAS_STEPS = "W 2W W-WED YE YE-JUN YS-APR QS-FEB QE QE-NOV ME MS BME BMS BQE BQS-FEB BYE-JUN 1h30min 2min30s"


@pytest.mark.parametrize("every", PANDAS_STEPS.split())
def test_a_step_is_as_pandas_means_it(every):
    calendar = infer_calendar([], every)
    times = calendar.times(calendar.tick("2023-01-01") + np.arange(40))
    expected = pd.date_range(times[0].normalize(), periods=2000 if "min" in every else 40, freq=every)
    assert times.tolist() == expected[expected >= times[0]][:40].tolist()
    assert (np.diff(calendar.ticks(times)) == 1).all()
    assert calendar.has_step(every)
    assert (infer_calendar(times, every).times(calendar.ticks(times)) == times).all()


def test_a_saved_calendar_keeps_its_meaning():
    week = b'{"unit": "wall", "step": 604800000000, "offset": 345600000000}'
    calendar = msgspec.json.decode(week, type=Calendar)
    assert calendar == replace(infer_calendar([], "1w"), zone=None)
    assert calendar.has_step("W")
    assert calendar.labels([calendar.tick("2024-03-05")]) == ["2024-03-04"]


@pytest.mark.parametrize("zone", [NEW_YORK, "Australia/Adelaide"])
def test_the_clock_gives_the_local_hour(zone):
    times = pd.date_range("2024-01-01", "2025-01-01", freq="h", tz=zone)
    calendar = infer_calendar(times)
    assert (calendar.clock(calendar.ticks(times)) % 24 == times.hour).all()
    assert calendar.describe() == f"every hour, {zone}"


@pytest.mark.parametrize("every", ["1d", "1B"])
def test_an_afternoon_belongs_to_its_date(every):
    calendar = infer_calendar([], every)
    assert calendar.labels([calendar.tick("2024-03-01T17:00Z")]) == ["2024-03-01"]


def test_one_time_in_any_form():
    calendar = infer_calendar([], "1h", "Europe/London")
    forms = ["2024-03-01T01:00+01:00", "2024-03-01", date(2024, 3, 1), datetime(2024, 3, 1, tzinfo=UTC)]
    forms += [pd.Timestamp("2024-03-01"), np.datetime64("2024-03-01T00:00:00.000000001")]
    assert {calendar.tick(form) for form in forms} == {1_709_251_200 // 3600}


@pytest.mark.parametrize(
    "time",
    ["soon", "", None, True, [], np.nan, np.inf, 10**400, pd.NaT, np.datetime64("NaT", "s"), "9999-12-31T23:00-12:00"],
)
@pytest.mark.parametrize("every", ["1h", "1"])
def test_an_unreadable_time_is_refused(every, time):
    with pytest.raises(InputError, match="time"):
        infer_calendar([], every).tick(time)


@pytest.mark.parametrize(
    ("name", "time", "cause"),
    [
        ("hours", 5, "is a number"),
        ("integers", "2024-03-01", "is a date"),
        ("hours", "2024-03-01T00:00Z", "has an offset"),
        ("business days", "2024-03-02", "weekend"),
        ("epoch seconds", 1_709_294_400_000, "out of range"),
    ],
)
def test_a_time_of_another_kind_is_refused(name, time, cause):
    calendar = infer_calendar(CALENDARS[name][0])
    with pytest.raises(InputError, match=cause):
        calendar.tick(time)
    with pytest.raises(InputError, match=cause):
        calendar.ticks([time])


@pytest.mark.parametrize(
    "every", ["", "0", "0h", "-1h", "often", "1.5mo", "1m", "99999y", "W-JUN", "YE-SUN", "1h30", "1mo2d"]
)
def test_a_bad_step_is_refused(every):
    with pytest.raises(InputError, match="--every"):
        infer_calendar([], every)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../etc", "America", "+25:00"])
def test_a_bad_zone_is_refused(zone):
    with pytest.raises(InputError, match="--timezone"):
        infer_calendar([], "1h", zone)
