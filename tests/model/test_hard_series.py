"""Series that are easy for a person and hard for a filter, each with the forecast that the person would make."""

import jobs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from flockcast import Forecaster, InputError, run

HOURS = pd.date_range("2025-01-01", periods=1440, freq="h")
PROFILE = 500 + 400 * np.exp(-((np.arange(24) - 19) ** 2) / 4) + 250 * np.exp(-((np.arange(24) - 8) ** 2) / 2)


def noise(count, size):
    return size * np.random.default_rng(0).normal(size=count)


def house():
    return np.resize(PROFILE, len(HOURS)) + noise(len(HOURS), 25)


def replayed(times, y, **options):
    return run(pd.DataFrame({"time": times, "y": y}), target="y", report=False, **options)


def inside(made):
    return made["actual"].between(made["lower"], made["upper"])


def width(made):
    return (made["upper"] - made["lower"]).mean()


@pytest.mark.parametrize("wrong", [429e6, -9999, 0])
@pytest.mark.parametrize("row", [-1, -30])
def test_a_glitch_is_named_and_leaves_no_trace(row, wrong):
    y = house()
    y[row] = wrong
    result = replayed(HOURS, y, horizon=24)
    assert result.alerts[["time", "kind"]].to_numpy().tolist() == [[HOURS[row], "glitch"]]
    assert_allclose(result.latest["forecast"], PROFILE, atol=25)
    assert width(result.latest) < 120


def test_a_loggers_code_that_stays_is_never_forecast_and_leaves_no_trace():
    y = house()
    y[-40:-34] = -9999
    result = replayed(HOURS, y, horizon=24)
    made = result.forecasts[result.forecasts["cutoff"].isin(HOURS[-40:-34])]
    assert_allclose(made["forecast"], PROFILE[made["time"].dt.hour], atol=25)
    assert_allclose(result.latest["forecast"], PROFILE, atol=25)


def test_a_shift_is_learnt_after_all():
    result = replayed(HOURS, house() + 10_000 * (np.arange(len(HOURS)) > 1200), horizon=24)
    assert_allclose(result.latest["forecast"], PROFILE + 10_000, atol=200)


def test_a_price_that_stands_still_may_step():
    y = np.repeat([10.0, 10.01, 10.02, 10.01, 10.02, 9.0], [12, 20, 25, 20, 20, 1])
    assert replayed(range(len(y)), y).latest["forecast"].item() == pytest.approx(9, abs=0.3)


@pytest.mark.parametrize("flat", [0.0, 520.0])
def test_after_a_flat_stretch_the_band_is_the_usual_one(flat):
    y = house()
    y[1032:1368] = flat + noise(336, 0.02)
    result = replayed(HOURS, y, horizon=24)
    assert "stuck" in set(result.alerts["kind"])
    assert width(result.latest) < 1.5 * width(replayed(HOURS, house(), horizon=24).latest)
    after = result.forecasts[(result.forecasts["step"] == 1) & (result.forecasts["time"] > HOURS[1368])].dropna()
    assert inside(after).mean() > 0.8


def test_christmas_keeps_its_dates():
    days = pd.date_range("2019-03-01", "2024-01-19")
    truth = days.strftime("%m-%d").map(lambda day: {"12-24": 2500, "12-25": 50}.get(day, 1000)).to_numpy()
    latest = replayed(days[:-30], (truth + noise(len(days), 25))[:-30], horizon=30).latest
    assert_allclose(latest["forecast"], truth[-30:], atol=60)


def test_the_first_of_the_month_is_found_after_a_leap_day():
    days = pd.date_range("2021-01-01", "2024-03-04")
    truth = np.select([days.day == 1, days.day_of_week > 4], [1900, 700], 1000)
    latest = replayed(days[:-8], (truth + noise(len(days), 30))[:-8], horizon=8).latest
    assert_allclose(latest["forecast"], truth[-8:], atol=150)


@pytest.mark.parametrize("step", [1, 2])
def test_the_day_after_one_that_never_has_a_row(step):
    days = pd.date_range("2023-01-02", "2024-06-30")
    days = days[days.day_of_week != 5]
    truth = np.array([100, 92, 92, 110, 160, np.nan, 39])[days.day_of_week]
    made = replayed(days, truth + noise(len(days), 4), horizon=2).forecasts.dropna()
    sundays = made[(made["time"].dt.day_of_week == 6) & (made["step"] == step)]
    assert_allclose(sundays["forecast"][-10:], 39, atol=6)


@pytest.mark.parametrize(("count", "scatter"), [(18, 1.0), (48, 0.0)])
def test_steady_growth_goes_on(count, scatter):
    months = pd.date_range("2020-01-01", periods=count, freq="MS")
    latest = replayed(months, 100 + 5 * np.arange(count) + noise(count, scatter), horizon=12).latest
    assert_allclose(latest["forecast"], 100 + 5 * np.arange(count, count + 12), rtol=0.05)


def test_a_december_seen_three_times():
    months = pd.date_range("2021-06-01", periods=36, freq="MS")
    latest = replayed(months, np.where(months.month == 12, 2400, 1100) + noise(36, 30), horizon=12).latest
    assert_allclose(latest["forecast"], np.where(latest["time"].dt.month == 12, 2400, 1100), rtol=0.05)
    assert width(latest) < 300


@pytest.mark.parametrize("clock", ["Etc/GMT-10", "Australia/Sydney"], ids=["the sun", "people"])
def test_a_site_learns_whether_it_follows_the_clock(clock):
    times = pd.date_range("2025-08-01", "2025-10-12", freq="h", tz="Australia/Sydney")
    light = np.sin((times.tz_convert(clock).hour.to_numpy() - 6) * np.pi / 12).clip(0).round(6)
    made = replayed(times, light * (4700 + noise(len(times), 150)), horizon=24).forecasts.dropna()
    made = made[made["step"] == 24].set_index("time")
    squares = (made["forecast"] - made["actual"]) ** 2
    assert np.sqrt(squares["2025-10-07":].mean() / squares["2025-09-15":"2025-10-03"].mean()) < 1.3


def test_the_band_holds_its_level_by_day_where_nights_are_zero():
    times = pd.date_range("2024-01-01", periods=24 * 200, freq="h")
    light = np.sin((times.hour.to_numpy() - 6) * np.pi / 12).clip(0).round(6)
    cloud = np.random.default_rng(0).uniform(40, 100, 200).repeat(24) + noise(len(times), 2)
    made = replayed(times, light * cloud, horizon=24).forecasts.dropna()
    by_day = made[(made["actual"] > 0) & (made["time"] > times[500])]
    assert inside(by_day).groupby(by_day["step"]).mean().between(0.85, 0.95).all()


def test_the_band_holds_its_level_where_most_readings_are_zero():
    y = np.random.default_rng(0).poisson(0.3, 3000) * np.random.default_rng(1).uniform(1, 3, 3000)
    assert inside(replayed(range(3000), y).forecasts.dropna()).mean() == pytest.approx(0.9, abs=0.025)


def test_bands_are_sane_from_the_first_row():
    model = Forecaster(horizon=2)
    for time, y in zip(HOURS, [5, 10, 1, 6, 4], strict=False):
        model.learn_one(y, time=time)
        mean, lower, upper = model.forecast()
        assert ((lower >= 0) & (lower < mean) & (mean < upper) & (upper < 40)).all()


def test_a_value_past_the_limit_is_refused():
    with pytest.raises(InputError, match=r"beyond the limit of ±1e\+100"):
        replayed(HOURS, house() * 1e163)


def test_clean_readings_seldom_raise_an_alert():
    y = np.resize(PROFILE, 5000) + 25 * np.random.default_rng(0).standard_t(5, 5000)
    assert len(replayed(range(5000), y, seasons=24).alerts) < 0.005 * 5000


@pytest.mark.parametrize(("name", "theta"), [("m3_monthly", 0.839), ("m3_quarterly", 1.251), ("m3_yearly", 2.799)])
def test_every_sixth_series_of_m3(name, theta):
    """`theta` is the MASE of statsforecast's AutoTheta on the same series, by benchmarks/job_peers.py."""
    table = jobs.read(name)
    ours = jobs.score(jobs.answers(jobs.JOBS[name], table[table["site"].isin(table["site"].unique()[::6])]))
    assert ours["mase"] < 0.98 * theta
    assert 0.85 < ours["coverage"] < 0.95


@pytest.mark.parametrize("pretrained", [True, False])
def test_forecasts_that_were_exact_for_a_while_spoil_nothing(pretrained):
    """Each site starts with a few runs of equal readings, many of them zero."""
    random, sites = np.random.default_rng(0), 60
    starts = [np.repeat(random.choice([0, 0, 0.051, 3], 6), random.integers(1, 30, 6)) for _ in range(sites)]
    readings = {site: np.append(start, 5 + noise(240, 1))[:240] for site, start in enumerate(starts)}
    table = pd.DataFrame(readings, HOURS[:240]).rename_axis("time").reset_index().melt("time", var_name="site")
    table["wind"] = random.normal(size=len(table))
    result = run(table, target="value", known="wind", horizon=3, pretrained=pretrained, report=False)
    assert np.isfinite(result.forecasts[["forecast", "lower", "upper"]]).all(axis=None)
    assert_allclose(result.latest["forecast"], 5, atol=3)
