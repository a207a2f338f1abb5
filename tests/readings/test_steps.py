"""What a step is made of: counters, means over time, and steps that are still open."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from flockcast import InputError, run
from flockcast.readings.tables import Layout, read

NAN = np.nan


def series(times, y, **flags):
    return read(pd.DataFrame({"time": times, "y": y}), Layout(**flags)).sites["all"]


@pytest.mark.parametrize(
    ("totals", "rises"),
    [
        ([500, 503, 503, 510], [3, 0, 7]),
        ([500, 503, 2, 6], [3, 2, 4]),
        ([500, 503, 0, 6], [3, NAN, 6]),
        ([99_995, 99_998, 2, 6], [3, 4, 4]),
        ([65_530, 65_534, 3, 6], [4, 5, 3]),
        ([500, 503, 0, 509, 512], [3, NAN, NAN, 3]),
        ([5000, 5003, 500, 5009, 5012], [3, NAN, NAN, 3]),
        ([500, 503, 502, 509, 512], [3, NAN, NAN, 3]),
        ([5000, 5003, 1234, 1236], [3, NAN, 2]),
        ([500, 503, NAN, NAN, 520, 524], [3, NAN, NAN, NAN, 4]),
    ],
    ids=["plain", "reset", "to zero", "wrap", "binary wrap", "false zero", "lost digit", "dip", "new meter", "gap"],
)
def test_a_counters_rise_is_never_negative_nor_made_up(totals, rises):
    assert_allclose(series(range(len(totals)), totals, counter=True).y, [NAN, *rises])


def test_a_counter_that_is_read_often_or_only_on_change():
    times = pd.date_range("2024-01-01", periods=24, freq="10min")
    totals = 700.0 + np.arange(24)
    totals[14] = 0
    assert_allclose(series(times, totals, counter=True, every="1h").y, [NAN, 6, 6, 6])
    assert_allclose(series([0, 1, 2, 5, 6], [7, 8, 10, 11, 15], counter=True, fill="last").y, [NAN, 1, 2, 0, 0, 1, 4])


def test_a_troubled_counter_is_forecast_as_well_as_the_true_use():
    rng, times = np.random.default_rng(0), pd.date_range("2025-03-03", periods=24 * 35, freq="h")
    use = (2 + np.sin(times.hour.to_numpy() * np.pi / 12)) * rng.lognormal(0, 0.15, len(times))
    totals = 8800 + use.cumsum()
    totals[300:] -= totals[299]
    totals[450], totals[600:612] = 0, NAN

    def error(y, **flags):
        made = run(pd.DataFrame({"time": times, "y": y}), horizon=24, **flags).forecasts
        made = made[(made["cutoff"] >= times[168]) & (made["time"] <= times[-1])]
        return np.abs(made["forecast"] - use[times.get_indexer(made["time"])]).mean()

    assert error(totals, counter=True) < 1.03 * error(use)
    notes = read(pd.DataFrame({"time": times, "y": 8800 + use.cumsum()}), Layout()).notes
    assert any("'all' only ever rises" in note and "--counter" in note for note in notes)
    assert not any("--counter" in note for note in read(pd.DataFrame({"time": times, "y": use}), Layout()).notes)


def test_each_reading_counts_for_as_long_as_it_stood():
    rng, minutes = np.random.default_rng(0), pd.date_range("2024-01-01", periods=3000, freq="min")
    power = pd.Series(
        np.repeat(np.arange(300) % 2 * 2000.0, rng.geometric(np.tile([1 / 70, 1 / 5], 150)))[:3000], minutes
    )
    logged = power[power.diff() != 0]
    made = series(logged.index, logged.to_numpy(), every="1h", duplicates="mean", fill="last")
    assert_allclose(made.y[:-1], power.resample("1h").mean()[: len(made.y) - 1], atol=1e-9)
    assert np.isnan(made.y[-1])
    with pytest.raises(InputError, match="--duplicates mean --fill last"):
        series(logged.index, logged.to_numpy(), every="1h")


@pytest.mark.parametrize(
    ("times", "every", "cutoff"),
    [
        (pd.date_range("2024-01-01", "2024-03-30"), "1mo", "2024-02-01"),
        (pd.date_range("2024-01-01", "2024-03-31"), "1mo", "2024-03-01"),
        (pd.date_range("2024-01-01", "2024-03-31", tz="Europe/Paris"), "ME", "2024-03-31"),
        (pd.bdate_range("2024-01-01", "2024-02-02"), "1w", "2024-01-29"),
        (pd.bdate_range("2024-01-01", "2024-02-01"), "1w", "2024-01-22"),
        (pd.date_range("2024-01-01", "2024-01-05 22:00", freq="h"), "1d", "2024-01-04"),
        (pd.date_range("2024-01-01", "2024-01-05 23:00", freq="h"), "1d", "2024-01-05"),
        (pd.date_range("2024-01-01", "2024-01-05 23:00", freq="h"), "1B", "2024-01-05"),
    ],
)
def test_a_step_is_open_until_the_next_row_would_fall_in_another(times, every, cutoff):
    table = read(pd.DataFrame({"time": times, "y": 1}), Layout(every=every, duplicates="sum"))
    assert table.calendar.labels([table.sites["all"].cutoff])[0] == cutoff


@pytest.mark.parametrize(
    ("end", "every", "cutoff"),
    [
        ("2024-06-10", "1mo", "2024-05-01"),
        ("2024-07-01", "1mo", "2024-06-01"),
        ("2024-06-10 10:30", "1d", "2024-06-09"),
        ("2024-06-10 17:30", "1d", "2024-06-10"),
        ("2024-06-08 23:00", "1d", "2024-06-08"),
    ],
)
def test_a_step_whose_sales_stop_far_sooner_than_usual_is_open(end, every, cutoff):
    days = pd.date_range("2024-01-01", "2024-06-30").repeat(60)
    hours = np.random.default_rng(0).uniform(9, np.where(days.day_of_week == 5, 12, 18))  # Saturdays are short
    times = (days + pd.to_timedelta(hours, "h")).round("s")
    table = read(pd.DataFrame({"time": times[times < end], "y": 1}), Layout(every=every, duplicates="sum"))
    assert table.calendar.labels([table.sites["all"].cutoff])[0] == cutoff
