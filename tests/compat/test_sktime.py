"""The sktime adapter, under sktime's own checks and beside `run`."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sktime.datasets import load_airline
from sktime.forecasting.model_evaluation import evaluate
from sktime.split import ExpandingWindowSplitter
from sktime.utils.estimator_checks import check_estimator

from flockcast import InputError, run
from flockcast.compat.sktime import Forecaster

# These repeat over many cases what other checks try once, and take minutes. `make test-sktime` leaves out none.
LONG = [
    "test_deepcopy_fitted_predict",
    "test_fit_idempotent",
    "test_methods_have_no_side_effects",
    "test_multiprocessing_idempotent",
    "test_non_state_changing_method_contract",
    "test_predict_interval",
    "test_predict_time_index",
    "test_predict_time_index_in_sample_full",
    "test_predict_time_index_with_X",
    "test_save_estimators_to_file",
    "test_update_predict_predicted_index",
]


def panel(days=60):
    index = pd.MultiIndex.from_product(
        [["east", "west"], [1, 2], pd.period_range("2024-01-01", periods=days)], names=["region", "shop", "day"]
    )
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"y": rng.integers(0, 2, len(index))}, index)
    return (50 + 30 * X["y"] + rng.normal(size=len(X))).to_frame("sold"), X, index.codes[2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_sktimes_checks():
    results = check_estimator(Forecaster(horizon=12), raise_exceptions=True, tests_to_exclude=LONG, verbose=False)
    assert set(results.values()) == {"PASSED"}


def test_a_hierarchy_that_is_fitted_and_updated_is_one_run():
    y, X, day = panel()
    model = Forecaster(horizon=3).fit(y[day < 40], X[day < 40])
    model.update(y[(day >= 40) & (day < 57)], X[(day >= 40) & (day < 57)])
    made, quantiles = model.predict([1, 2, 3], X[day >= 57]), model.predict_quantiles(X=X[day >= 57], alpha=[0.1, 0.9])
    assert_frame_equal(made, y[day >= 57], atol=6)

    table = y[day < 57].join(X.rename(columns={"y": "promo"}), how="right").reset_index()
    options = {"target": "sold", "time": "day", "site": ["region", "shop"], "known": "promo", "quantiles": [0.1, 0.9]}
    latest = run(table, horizon=3, **options).latest
    np.testing.assert_allclose(np.hstack([made, quantiles]), latest[["forecast", "q0.1", "q0.9"]])


def test_a_series_that_ends_early_is_forecast_for_the_same_times_as_far_as_it_can_be():
    y, _, day = panel()
    shop = y.index.droplevel(-1).factorize()[0]
    made = Forecaster(horizon=3).fit(y[day < np.array([60, 57, 20, 60])[shop]]).predict([1, 3])
    assert made["sold"].isna().tolist() == [False] * 4 + [True] * 2 + [False] * 2


def test_the_horizon_grows_to_the_fh_of_fit_and_no_further():
    model = Forecaster(horizon=2).fit(load_airline(), fh=[12])
    assert model.predict().index[0] == pd.Period("1961-12")
    with pytest.raises(InputError, match="step 13, past the horizon of 12"):
        model.predict([13])


def test_sktimes_evaluation_by_updates():
    windows = ExpandingWindowSplitter(fh=range(1, 13), initial_window=96, step_length=12)
    scores = evaluate(Forecaster(), windows, load_airline(), strategy="update", error_score="raise")
    assert scores["test_MeanAbsolutePercentageError"].mean() < 0.07  # last year's values have 0.09
