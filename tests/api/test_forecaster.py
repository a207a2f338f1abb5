import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from flockcast import Forecaster, InputError, Regressor, storage

ROWS = 3000
RNG = np.random.default_rng(0)
CYCLE, NOISE = 3 * np.sin(np.arange(ROWS) * np.pi / 12), 0.3 * RNG.normal(size=ROWS)
LATE = np.arange(ROWS) >= 1500


def bands(y, x=None, **settings):
    """Shaped (rows, 3, horizon)."""
    model, made = Forecaster(**{"horizon": 3, "seasons": (24,)} | settings), []
    for value in y:
        model.learn_one(value, x)
        made.append(model.forecast())
    assert np.isfinite(made).all()
    return np.array(made)


def error(y, made, start, stop=ROWS, step=1):
    return np.sqrt(np.nanmean((made[start - step : stop - step, 0, step - 1] - y[start:stop]) ** 2))


def changed(rows, value):
    y = CYCLE + NOISE
    y[rows] = value
    return y


@pytest.mark.parametrize(
    ("y", "recovered", "noise"),
    [
        pytest.param(changed(1500, 1e9), 1503, 0.3, id="spike"),
        pytest.param(changed(1, 1e9), 400, 0.3, id="spike at the start"),
        pytest.param(changed([1500, 1510], [np.inf, 1e300]), 1512, 0.3, id="infinite"),
        pytest.param(CYCLE + NOISE + 1000 * LATE, 1560, 0.3, id="level shift"),
        pytest.param((CYCLE + NOISE) * np.where(LATE, 100, 1), 1900, 30, id="volatility up"),
        pytest.param((CYCLE + NOISE) * np.where(LATE, 0.01, 1), 1800, 0.003, id="volatility down"),
        pytest.param(changed(slice(800, 1500), 2.0), 1800, 0.3, id="constant stretch"),
        pytest.param(changed(slice(0, 1000), 0.0), 1400, 0.3, id="constant start"),
        pytest.param(changed(slice(500, 1500), np.nan), 1502, 0.3, id="long gap"),
        pytest.param(changed(slice(0, 300), np.nan), 700, 0.3, id="gap at the start"),
        pytest.param(1e9 + 1e-3 * (CYCLE + NOISE), 500, 3e-4, id="huge offset"),
        pytest.param(CYCLE, 500, 0.005, id="noiseless"),
    ],
)
def test_awkward_series_recover(y, recovered, noise):
    made = bands(y)
    for step in (1, 3):
        assert error(y, made, recovered + step - 1, recovered + 300, step) < 1.6 * noise
        assert error(y, made, ROWS - 500, step=step) < 1.3 * noise


def test_a_constant_stretch_is_forecast_as_constant():
    y = changed(slice(1000, None), 2.0)
    assert error(y, bands(y), 1200, 1500) < 0.03


def test_a_covariate_that_is_always_missing_does_no_harm():
    y = CYCLE + NOISE
    assert error(y, bands(y, {"wind": np.nan}), 500) < 1.02 * error(y, bands(y), 500)


@pytest.mark.parametrize("rate", [0.03, 0.2])
def test_sparse_counts_are_unbiased_and_never_negative(rate):
    y = np.random.default_rng(1).poisson(rate, 6000).astype(float)
    made = bands(y)
    assert made.min() >= 0
    assert_allclose(made[1000:, 0].mean(axis=0), y[1000:].mean(), rtol=0.2)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_hold_their_level_as_the_noise_grows(level):
    y = CYCLE + NOISE * np.geomspace(1, 50, ROWS)
    made = bands(y, level=level)
    for step in (1, 3):
        _, lower, upper = made[500:-step, :, step - 1].T
        assert np.mean((lower <= y[500 + step :]) & (y[500 + step :] <= upper)) == pytest.approx(level, abs=0.02)


def test_bounds_hold():
    made = bands(CYCLE[:300], minimum=-1, maximum=2)
    assert (made.min(), made.max()) == (-1, 2)


def test_the_unit_does_not_matter():
    y = (CYCLE + NOISE)[:600]
    assert_allclose(bands(1e-12 * y) * 1e12, bands(y), atol=1e-6)


def test_known_covariates_and_categories_are_used():
    rng, model, errors = np.random.default_rng(0), Forecaster(2, known=("wind", "shift")), []
    xs = [{"wind": rng.normal(), "shift": str(rng.choice(["day", "night", "off"]))} for _ in range(1502)]
    ys = [2 * x["wind"] + 3 * (x["shift"] == "night") + 0.1 * rng.normal() for x in xs]
    for row in range(1500):
        model.learn_one(ys[row], xs[row])
        errors.append(model.forecast(xs[row + 1 : row + 3]).mean - ys[row + 1 : row + 3])
    assert np.std(errors[-300:], axis=0).max() < 0.45
    assert_array_equal(
        model.forecast({name: [x[name] for x in xs[1500:]] for name in xs[0]}), model.forecast(xs[1500:])
    )


def test_forecasting_changes_nothing(trainer):
    model = Forecaster(3, (24,), trainer=trainer, known=["wind"])
    for y in CYCLE[:50]:
        model.learn_one(y, {"wind": y})
    before, first = storage.pack(model.to_tree()), model.forecast()
    model.forecast({"wind": [1, 2, 3]})
    model.forecast().mean[:] = 0
    assert storage.pack(model.to_tree()) == before
    assert_array_equal(model.forecast([]), first)


def test_times_give_the_seasons_and_a_skipped_time_is_a_missing_row():
    times, y = pd.date_range("2024-01-01", periods=400, freq="h"), changed([1, 200, 201], np.nan)[:400]
    skipping, explicit = Forecaster(2), Forecaster(2, (24, 168), every="1h")
    for time, value in zip(times, y, strict=True):
        explicit.learn_one(value, time=time)
        if not np.isnan(value):
            skipping.learn_one(value, time=time.isoformat())
        assert np.isfinite(skipping.forecast()).all()
    assert_allclose(skipping.forecast(), explicit.forecast(), rtol=1e-5)  # only the first looks for a period


def test_daily_seasons_follow_the_local_clock():
    times = pd.date_range("2024-02-01", "2024-04-01 12:00", freq="h", tz="Europe/Paris")
    model = Forecaster(1, (24,), timezone="Europe/Paris")
    for time, noise in zip(times[:-4], NOISE, strict=False):
        model.learn_one(10.0 * (time.hour == 9) + noise, time=time)
    assert times[-4].hour == 9
    assert model.forecast().mean[0] == pytest.approx(10, abs=1)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (("high", None, 11), "y must be a number"),
        ((1, {"wind": "gale"}, 11), "wind must be a number"),
        ((1, [3], 11), "mapping"),
        ((1, None, 9), "not a step later"),
        ((1, None, 10**9), "limit"),
        ((1, None, "soon"), "cannot read the time"),
    ],
)
def test_a_bad_row_is_named_and_changes_nothing(row, cause):
    model = Forecaster()
    for time in range(10):
        model.learn_one(time % 3, {"wind": time}, time)
    before = storage.pack(model.to_tree())
    with pytest.raises(InputError, match=cause):
        model.learn_one(*row)
    assert storage.pack(model.to_tree()) == before


def test_an_unknown_covariate_is_ignored_with_a_warning():
    model = Forecaster()
    model.learn_one(1.0, {"wind": 2})
    with pytest.warns(UserWarning, match="'rain' is ignored"):
        model.learn_one(1.0, {"rain": 2})
    with pytest.warns(UserWarning, match="not declared"):
        model.forecast([{"wind": 1}])


def test_a_declared_category_may_be_a_number_or_start_missing():
    declared, spelt = Forecaster(categories=["mode"]), Forecaster(categories=["mode"])
    for row in range(30):
        declared.learn_one(row % 3, {"mode": float(row % 3)} if row else None)
        spelt.learn_one(row % 3, {"mode": str(row % 3) if row else None})
    assert np.array_equal(declared.forecast(), spelt.forecast())


def test_a_wrong_zone_is_refused_at_once():
    with pytest.raises(InputError, match="not a time zone"):
        Forecaster(timezone="Paris")


def test_quantiles_never_cross_and_agree_with_the_interval():
    model = Forecaster(3, (24,), level=0.8, quantiles=[0.1, 0.9])
    for y in (CYCLE + NOISE)[:60]:
        assert (np.diff(model.quantiles(np.linspace(0.001, 0.999, 50)), axis=0) >= 0).all()
        model.learn_one(y)
    assert_allclose(model.quantiles(), model.forecast()[1:])


def test_a_glitch_is_an_alert():
    model, times = Forecaster(), pd.date_range("2024-01-01", periods=120, freq="h")
    for time, y in zip(times, changed(100, 1e6), strict=False):
        model.learn_one(y, time=time)
    assert [alert[:3] for alert in model.alerts] == [(times[100], "glitch", 1e6)]


@pytest.mark.parametrize("model", [Forecaster(), Regressor()], ids=["forecaster", "regressor"])
def test_assigning_a_setting_warns_that_it_changes_nothing(model):
    with pytest.warns(UserWarning, match="hidden.*changes nothing"):
        model.hidden = 24


@pytest.mark.parametrize("rows", [1, 3])
def test_a_model_that_is_saved_before_its_grid_is_known_keeps_its_zone(rows):
    model, times = Forecaster(), pd.date_range("2024-03-20", periods=31, tz="Europe/Paris")
    for number, time in enumerate(times[:-1]):
        model = Forecaster.from_bytes(model.to_bytes()) if number == rows else model
        model.learn_one(float(number), time=time)
    assert str(model.forecast_frame().index[0]) == str(times[-1])
