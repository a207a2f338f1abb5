import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from river import checks, datasets, dummy, evaluate, metrics, stats, time_series
from sklearn.utils.estimator_checks import parametrize_with_checks

import flockcast
from flockcast.compat import river, sklearn


@pytest.mark.filterwarnings("ignore:the covariate")
@pytest.mark.parametrize("model", [river.Regressor(), river.Forecaster()], ids=["regressor", "forecaster"])
def test_rivers_checks(model):
    checks.check_estimator(model)


def test_a_date_that_is_missing_counts_as_absent():
    model = river.Regressor()
    for day, date in enumerate(pd.date_range("2024-01-01", periods=20)):
        model.learn_one({"date": date, "size": day % 3}, day)
    assert model.predict_one({"date": pd.NaT, "size": 1}) == model.predict_one({"size": 1})


@parametrize_with_checks([sklearn.Regressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_adapters_are_the_core():
    xs = np.random.default_rng(0).normal(size=(60, 2))
    ys, core, streamed = xs.prod(axis=1), flockcast.Regressor(), river.Regressor()
    core.learn_many(xs[:, None], ys)
    for (a, b), y in zip(xs, ys, strict=True):
        streamed.learn_one({"b": b, "a": a}, y)
    batched = sklearn.Regressor().partial_fit(xs[:25], ys[:25]).partial_fit(xs[25:], ys[25:])
    assert core.predict_one([[1, 2]]) == streamed.predict_one({"a": 1, "b": 2}) == batched.predict([[1, 2]])[0]


def test_rivers_forecaster_is_the_core():
    adapter, core = river.Forecaster(3, (12,)), flockcast.Forecaster(3, (12,), known=["x"])
    for y in np.sin(np.arange(60)):
        for model in (adapter, core):
            model.learn_one(y, {"x": 2 * y})
    assert_array_equal(adapter.forecast(2, [{"x": 1}, {"x": 0}]), core.forecast({"x": [1, 0]}).mean[:2])
    with pytest.raises(flockcast.InputError, match="from 1 to 3"):
        adapter.forecast(4)


@pytest.mark.filterwarnings("ignore:`time_series.evaluate` is deprecated")
@pytest.mark.parametrize(
    ("data", "season", "horizon"),
    [(datasets.AirlinePassengers(), 12, 12), (datasets.WaterFlow(), 24, 3)],
    ids=["air", "flow"],
)
def test_rivers_evaluation_of_a_forecaster(data, season, horizon):
    errors = time_series.evaluate(data, river.Forecaster(horizon, (season,)), metrics.MAE(), horizon).get()
    y = np.array([y for _, y in data])
    mean_so_far = np.abs(y[1:] - y.cumsum()[:-1] / np.arange(1, len(y))).mean()
    assert len(errors) == horizon
    assert np.mean(errors) < mean_so_far


@pytest.mark.parametrize(
    "data", [datasets.AirlinePassengers(), datasets.ChickWeights(), datasets.WaterFlow()], ids=["air", "chicks", "flow"]
)
def test_rivers_evaluation_of_a_regressor(data):
    ours, mean = (
        evaluate.progressive_val_score(data, model, metrics.MAE()).get()
        for model in (river.Regressor(), dummy.StatisticRegressor(stats.Mean()))
    )
    assert ours < mean


def test_delayed_labels():
    assert evaluate.progressive_val_score(datasets.TrumpApproval(), river.Regressor(), metrics.MAE(), delay=5).get() < 1
