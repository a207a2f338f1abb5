"""FlockForecast, beside `run` and with utilsforecast's own tools."""

import copy
import gc

import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal
from utilsforecast.evaluation import evaluate
from utilsforecast.losses import coverage, mae
from utilsforecast.plotting import plot_series
from utilsforecast.processing import backtest_splits, make_future_dataframe

from flockcast import SGD, InputError, run, storage
from flockcast.compat.nixtla import FlockForecast

matplotlib.use("agg")
H, DAYS = 7, 140
KEYS = ["unique_id", "ds"]
BANDS = ["flockcast", "flockcast-lo-80", "flockcast-hi-80"]


def shops(ids=(2, 10, 33), days=DAYS):
    """A week, a promotion that adds 30, and noise of 1."""
    rng, parts = np.random.default_rng(0), []
    for number, id in enumerate(ids):
        promo = rng.integers(0, 2, days)
        y = 100 * (1 + number) + 10 * np.sin(np.arange(days) * 2 * np.pi / 7) + 30 * promo + rng.normal(size=days)
        times = pd.date_range("2024-01-01", periods=days)
        parts.append(pd.DataFrame({"unique_id": id, "ds": times, "y": y, "promo": promo, "brand": "ab"[number % 2]}))
    return pd.concat(parts, ignore_index=True)


def split(table, days=H):
    last = table["ds"].max() - pd.Timedelta(days=days)
    return table[table["ds"] <= last], table[table["ds"] > last]


@pytest.fixture(scope="module")
def fitted():
    train, test = split(shops())
    return FlockForecast("D", H).fit(train), train, test


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_a_notebook_of_fit_predict_cross_validation_evaluate_and_plot(library):
    whole, train, test = map(library, (shops(), *split(shops())))
    model = FlockForecast(freq="1d", horizon=H)
    forecasts = model.fit(train).predict(h=H, X_df=test[[*KEYS, "promo"]], level=[80, 95])
    assert type(forecasts) is type(train)
    assert list(forecasts.columns) == [*KEYS, *BANDS, "flockcast-lo-95", "flockcast-hi-95"]
    merged = (test[[*KEYS, "y"]].join if library is pl.from_pandas else test[[*KEYS, "y"]].merge)(forecasts, on=KEYS)
    assert len(merged) == len(test)
    assert max(evaluate(merged, [mae], models=["flockcast"])["flockcast"]) < 5

    windows = model.cross_validation(df=whole, h=H, n_windows=4, step_size=3, level=[80])
    assert list(windows.columns) == [*KEYS, "cutoff", "y", *BANDS]
    held = (windows["flockcast-lo-80"] <= windows["y"]) & (windows["y"] <= windows["flockcast-hi-80"])
    scores = evaluate(windows, [coverage], models=["flockcast"], level=[80])
    assert 0.5 < held.mean() == pytest.approx(scores["flockcast"].mean())
    assert len(plot_series(train, forecasts, level=[80, 95]).axes[0].collections) == 2


def test_it_is_run_with_static_columns_as_groups_and_the_others_known(fitted):
    model, train, test = fitted
    table = pd.concat([train, test.assign(y=np.nan)])
    latest = run(table, known="promo", group="brand", horizon=H, quantiles=[0.1, 0.9], score_from="last").latest
    latest = latest.sort_values("site", key=lambda site: site.astype(int), kind="stable")
    forecasts = model.predict(H, test, [80])
    np.testing.assert_allclose(forecasts[BANDS], latest[["forecast", "q0.1", "q0.9"]])
    assert_frame_equal(model.predict(2, test, [80]), forecasts.groupby("unique_id").head(2).reset_index(drop=True))
    assert_frame_equal(model.forecast(df=train, h=H, X_df=test, level=[80]), forecasts)
    assert "promo" in model.saved.explain("10")


def test_fit_then_update_equals_one_fit_and_predicting_changes_nothing(fitted):
    whole, train, test = fitted
    first, later = split(train, 61)
    model = FlockForecast("D", H).fit(first)
    model.predict(H, later.assign(promo=5), [50])
    for rows in split(later, 1):
        assert model.update(rows) is model
    assert_frame_equal(model.predict(H, test, [80]), whole.predict(H, test, [80]), check_exact=True)


def test_a_series_may_join_and_a_new_item_is_forecast_from_its_group(fitted):
    model, train, test = fitted
    late = train.query("unique_id == 2").tail(20).assign(unique_id=7)
    item = test.query("unique_id == 2").assign(unique_id=8, y=np.nan)
    future = pd.concat([test, item, item.assign(unique_id=7), item.assign(unique_id=99)])
    forecasts = copy.deepcopy(model).update(pd.concat([late, item])).predict(H, future)
    assert forecasts["unique_id"].unique().tolist() == [2, 7, 8, 10, 33]


@pytest.mark.parametrize("step", [None, 3])
def test_the_windows_are_utilsforecasts_where_series_end_apart_and_have_gaps(step):
    table = shops(days=60).drop(index=[52, 56, *range(110, 120)])  # the first is a cutoff
    made = FlockForecast("D").cross_validation(table, h=H, n_windows=3, step_size=step)
    splits = backtest_splits(table, 3, H, "unique_id", "ds", "D", step)
    expected = pd.concat(valid.merge(cutoffs, on="unique_id") for cutoffs, _, valid in splits)
    expected = expected.sort_values(["unique_id", "cutoff", "ds"], ignore_index=True)[[*KEYS, "cutoff", "y"]]
    assert_frame_equal(made[expected.columns], expected)


def test_cross_validation_sees_no_reading_after_a_cutoff():
    table, model = shops(), FlockForecast("D", H)
    made = model.cross_validation(table, h=H, n_windows=3, step_size=5, level=[80])
    for cutoff, window in made.groupby("cutoff"):
        changed = table.assign(y=table["y"].where(table["ds"] <= cutoff, -3 * table["y"]))
        again = model.cross_validation(changed, h=H, n_windows=3, step_size=5, level=[80])
        assert_frame_equal(again.loc[window.index, BANDS], window[BANDS], check_exact=True)
    alone = model.fit(table[table["ds"] <= cutoff]).predict(H, table, [80])
    np.testing.assert_allclose(alone[BANDS], window[BANDS])


def test_a_series_that_is_too_short_is_named():
    table, model = shops(days=30).drop(index=range(20)), FlockForecast("D")
    assert model.cross_validation(table, h=H, n_windows=2).groupby("unique_id").size().tolist() == [H, 2 * H, 2 * H]
    assert "too few readings for every window: 1 ('2')" in model.notes[-1]


def hourly(zone=None, unit="us"):
    return pd.date_range("2024-03-30 20:00", periods=8, freq="h", tz=zone, unit=unit)


@pytest.mark.parametrize(
    ("ids", "times", "freq"),
    [
        (pd.Series([10, 9], dtype="int16"), hourly(unit="s"), pd.offsets.Hour()),
        (pd.Series([2**62 + 1, 2**62], dtype="Int64"), pd.Index(range(8), dtype="int32"), 1),
        (pd.Series(["b ", "007"], dtype=object), hourly("Europe/Paris", "ns"), "h"),
        (pd.Series(pd.Categorical(["a", "b"], ["z", "b", "a"])), pd.date_range("2020", periods=8, freq="ME"), "ME"),
        (pd.Series(["NA", "total"], dtype="string"), pd.date_range("2024-01-01", periods=8, freq="W-MON"), "W-MON"),
        (pl.Series([10, 9], dtype=pl.UInt8), pl.Series(hourly("Europe/Paris", "ms")), "1h"),
        (
            pl.Series(["a", "b"], dtype=pl.Categorical),
            pl.Series(pd.date_range("2020", periods=8, freq="MS").date.tolist()),
            "1mo",
        ),
        (pl.Series(["a", "b"], dtype=pl.Enum(["z", "b", "a"])), pl.Series(range(8), dtype=pl.Int32), 1),
        (pl.Series(["a", "b"]), pl.Series(pd.date_range("2020", periods=8, freq="15min", unit="ns")), "15m"),
    ],
)
def test_ids_and_times_come_back_as_they_came_even_after_a_save(ids, times, freq, tmp_path):
    frame = pd.DataFrame if isinstance(ids, pd.Series) else pl.DataFrame
    table = frame({"item": ids[[0] * 8 + [1] * 8], "when": times[list(range(8)) * 2], "sold": np.arange(16.0)})
    columns = {"id_col": "item", "time_col": "when", "target_col": "sold"}
    FlockForecast(freq, 2).fit(table, **columns).save(tmp_path / "model")
    model = FlockForecast.load(tmp_path / "model")
    expected = make_future_dataframe(ids, times[[7, 7]], freq, 2, "item", "when")
    for made in (model.predict(2), model.cross_validation(table, h=2, **columns)):
        assert [made[name].dtype for name in ("item", "when")] == [table[name].dtype for name in ("item", "when")]
    pairs = [sorted(zip(own["item"], own["when"], strict=True)) for own in (model.predict(2), expected)]
    assert pairs[0] == pairs[1]


def test_a_saved_model_keeps_its_keywords_and_goes_on(tmp_path):
    train, test = split(shops(days=40))
    options = {
        "seasons": range(7, 8),
        "trainer": SGD(),
        "graph": nx.Graph([(2, 10)]),
        "max": 250,
        "categories": "promo",
    }
    model = FlockForecast("D", H, alias="ours", threads=1, **options).fit(train[:-1])
    model.save(tmp_path / "model")
    loaded = FlockForecast.load(tmp_path / "model")
    forecasts = model.update(train[-1:]).predict(H, test)
    assert_frame_equal(loaded.update(train[-1:]).predict(H, test), forecasts)
    assert loaded.fit(train).predict(H, test)["ours"].max() == 250

    folder = model.saved.folder
    del model
    gc.collect()
    assert not folder.exists()


def test_a_saved_model_can_write_nowhere_else(fitted, tmp_path):
    tree = fitted[0].to_tree()
    tree["fitted"][0][str(tmp_path / "other")] = b""
    (tmp_path / "model").write_bytes(storage.pack(("FlockForecast", tree)))
    with pytest.raises(InputError, match="outside its own folder"):
        FlockForecast.load(tmp_path / "model")
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("keywords", [{}, {"known": "promo"}])
def test_a_bound_that_is_a_column_takes_its_future_from_x_df(keywords):
    train, test = split(shops(days=40).assign(cap=lambda table: 500.0 + table["promo"]), 2)
    model = FlockForecast("D", 2, max="cap", **keywords).fit(train)
    assert model.predict(2, test.assign(cap=[50, 60] * 3), level=[80])["flockcast-hi-80"].tolist() == [50, 60] * 3
    with pytest.raises(InputError, match="future values of 'cap'"):
        model.predict(2, test.drop(columns="cap"))


def test_only_a_covariate_that_changes_needs_future_values():
    train = shops(days=30).assign(size=lambda table: table["unique_id"] * 1.5)
    assert len(FlockForecast("D", 2, past="promo").fit(train).predict(2)) == 6
    assert (
        len(FlockForecast("D", 2).fit(train.drop(columns="promo"), static_features=["unique_id", "size"]).predict(2))
        == 6
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, train, test: model.predict(H + 1, test), "fit one with horizon=8"),
        (lambda model, train, test: model.predict(H), "X_df must have the future values of 'promo'"),
        (lambda model, train, test: model.predict(H, test[:-1]), "lacks 1 of the rows .* '33' at 2024-05-19"),
        (lambda model, train, test: model.predict(H, test.assign(promo="x")), "promo must be a number"),
        (lambda model, train, test: model.predict(H, test, [100]), "percentages"),
        (lambda model, train, test: model.fit(train, static_features=["promo"]), "'promo', which is no column that"),
        (lambda model, train, test: model.fit(train.drop(columns="y")), "no column 'y'"),
        (lambda model, train, test: model.fit(train.assign(y=np.nan)), "has no values"),
        (lambda model, train, test: model.fit(train.astype({"ds": str})), "timestamps or whole numbers"),
        (lambda model, train, test: model.fit(train.assign(unique_id=None)), "row 0 has no 'unique_id'"),
        (lambda model, train, test: model.fit(shops(["a", "a "])), "would be one site"),
        (lambda model, train, test: model.update("sales.csv"), "must be a pandas or Polars"),
        (lambda model, train, test: model.cross_validation(test, h=H), "too short"),
        (lambda model, train, test: FlockForecast("D").predict(1), "call fit first"),
        (lambda model, train, test: FlockForecast("D", season_length=7), "did you mean 'seasons'"),
        (lambda model, train, test: FlockForecast("D", holidays="Atlantis"), "holidays='Atlantis'"),
        (lambda model, train, test: FlockForecast("fortnight"), "freq='fortnight' is not a step"),
    ],
)
def test_a_mistake_names_its_cause_and_changes_nothing(fitted, call, cause):
    model, _, test = fitted
    before = model.predict(H, test)
    with pytest.raises(InputError, match=cause):
        call(*fitted)
    assert_frame_equal(model.predict(H, test), before)


def test_a_column_of_names_is_neither_a_group_nor_a_covariate(fitted):
    _, train, test = fitted
    named = FlockForecast("D", H).fit(train.assign(name="shop " + train["unique_id"].astype(str)).drop(columns="brand"))
    plain = FlockForecast("D", H).fit(train.drop(columns="brand"))
    assert_frame_equal(named.predict(H, test), plain.predict(H, test))
