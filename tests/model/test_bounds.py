"""Bounds, as columns above all."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from flockcast import Forecaster, InputError, load, run

HORIZON, ROWS = 4, 300
SMALL = {"horizon": HORIZON, "seasons": (), "hidden": 0, "report": False}
BOUNDED = SMALL | {"min": "floor", "max": "cap", "quantiles": [0.001, 0.999], "sum_over": [3], "total": True}
BANDS = ["forecast", "lower", "upper", "q0.001", "q0.999"]
ROUNDING = 1e-9


def table(sites="ab"):
    """The capacity wavers, and now and then is cut to a fifth, which a covariate would be doubted for."""
    rng, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=ROWS + HORIZON, name="time")
    rows = pd.DataFrame(index=pd.MultiIndex.from_product([times, list(sites)], names=["time", "site"])).reset_index()
    is_cut = (rng.random(len(rows)) < 0.03) & (rows["time"] > times[100]) | (rows["time"] == times[-2])
    rows["cap"] = np.where(is_cut, 20, 103) + rng.random(len(rows))
    rows["floor"] = np.where(is_cut, 0, 92) + rng.random(len(rows))
    rows["y"] = rng.normal(100, 5, len(rows)).clip(rows["floor"], rows["cap"])
    return rows.assign(y=rows["y"].where(rows["time"] < times[ROWS]))


def with_total(rows):
    total = rows.groupby("time")[["floor", "cap"]].sum().reset_index().assign(site="total")
    return pd.concat([rows, total]).set_index(["site", "time"])[["floor", "cap"]].sort_index()


def assert_within(made, bounds, columns=BANDS):
    """And that both bounds are reached, so that they are these rows' own."""
    made = made.join(bounds, on=["site", "time"], how="inner")
    assert (made[columns].max(axis=1) - made["cap"]).max() == pytest.approx(0, abs=ROUNDING)
    assert (made["floor"] - made[columns].min(axis=1)).max() == pytest.approx(0, abs=ROUNDING)


def assert_sums_within(sums, bounds):
    summed = bounds.groupby("site").transform(lambda own: own.rolling(3).sum().shift(-3))
    assert_within(sums.rename(columns={"cutoff": "time"}), summed)


def test_no_band_sum_total_or_path_passes_its_rows_bound():
    result, bounds = run(table(), **BOUNDED, paths=200), with_total(table())
    for _, own in result.forecasts.groupby("site"):
        assert_within(own, bounds)
        assert own["actual"].between(own["lower"], own["upper"])[own["actual"].notna()].mean() > 0.85
    assert_within(result.latest, bounds)
    assert_within(result.paths, bounds, ["value"])
    assert_sums_within(result.sums, bounds)


def test_a_totals_sums_are_bounded_by_all_its_sites_numbers():
    sums = run(table("abc").loc[:299, ["time", "site", "y"]], **SMALL, max=105, total=True, sum_over=3).sums
    total = sums.query("site == 'total'").dropna()
    assert sums.query("site == 'a'")["upper"].max() == 315
    assert total["actual"].between(total["lower"], total["upper"]).mean() > 0.8
    assert 315 < total["lower"].median() < total["upper"].max() <= 945


def test_a_cut_that_was_planned_raises_no_alarm():
    result = run(table(), **SMALL, max="cap")
    assert result.alerts.empty
    assert result.episodes.empty


def test_nights_equal_one_run_and_a_later_file_or_a_what_if_revises_the_bound(tmp_path):
    rows, flags = table(), BOUNDED | {"graph": "none", "known": []}
    run(rows[:500].assign(y=rows["y"][: 500 - 2 * HORIZON]), **flags, state=tmp_path)
    latest = run(rows[500 - 2 * HORIZON :], **flags, state=tmp_path).latest
    assert_frame_equal(latest, run(rows, **flags).latest)

    revised = rows[-2 * HORIZON :].assign(cap=95.0)
    assert_within(run(revised, state=tmp_path).latest, with_total(revised))
    saved = load(tmp_path)
    assert saved.sums.groupby("site")["q0.999"].max().to_dict() == {"a": 285, "b": 285, "total": 570}
    assert saved.forecast("a", {"cap": [94]})["upper"].tolist()[:2] == [94, 95]
    assert saved.forecast("total", {"cap": [94]})["upper"].tolist()[:2] == [188, 190]


def test_a_missing_bound_is_the_last_that_was_given():
    rows = table("a").drop(columns="floor")[:ROWS]
    rows.loc[ROWS - 3 :, "cap"], rows.loc[ROWS - 3 :, "y"] = [20, np.nan, np.nan], 20
    result = run(rows, **SMALL, max="cap", sum_over=HORIZON, paths=5)
    assert result.forecasts["upper"][-3 * HORIZON :].max() == result.paths["value"].max() == 20
    assert result.sums["upper"].iloc[-1] <= 20 * HORIZON


def test_a_bound_is_as_it_was_forecast_at_the_cutoff():
    rows = table("a")[:ROWS]
    issued = [rows[["time"]].assign(issued=rows["time"] - pd.Timedelta(days=days), cap=90 + days) for days in (1, 2)]
    made = run(rows[["time", "y"]], **SMALL, known="cap", max="cap", known_file=pd.concat(issued), issued="issued")
    assert made.forecasts[20:-20].groupby("step")["upper"].max().tolist() == [91, 92, 92, 92]


def test_a_new_item_has_its_own_bounds():
    rows = table("abc").assign(kind="k")
    rows = rows[(rows["site"] != "c") | rows["y"].isna()]
    rows.loc[rows["site"] == "c", ["floor", "cap"]] = 10, 15
    result = run(rows, **BOUNDED, group="kind", score_from="last")
    assert_within(result.latest, with_total(rows))
    assert result.sums.query("site == 'c'")[BANDS].max(axis=None) == 45


def test_a_forecaster_takes_them_from_its_rows_and_from_the_future():
    rows = table("a").set_index("time")[["y", "cap"]]
    one, many = (Forecaster(HORIZON, (), hidden=0, minimum=1, maximum="cap", sum_over=2) for _ in range(2))
    assert one.forecast({"cap": [0.5, 7]}).upper.tolist() == [0.5, 1, 1, 1]
    for time, y, cap in rows[:ROWS].itertuples():
        one.learn_one(y, {"cap": cap}, time)
        assert one.forecast().upper.max() <= cap
    many.learn_many(rows[:ROWS])
    future = {"cap": [30, 0.5, 99]}
    assert_array_equal(one.forecast(future), many.forecast(future))
    assert Forecaster.from_bytes(one.to_bytes()).quantiles([0.999], future).tolist() == [[30, 0.5, 99, 99]]
    assert one.sums(future, [0.999])["q0.999"].item() == 30.5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--max", "1,5"], "--min or --max '1,5' is not a column"),
        (["--max", "cap", "--past", "cap"], "leave it out of --past"),
        (["--min", "kind"], "must hold numbers"),
        (["--min", "nan"], "a number or the name of a column"),
    ],
)
def test_a_wrong_bound_is_named(tmp_path, flockcast, flags, cause):
    table("a")[:20].assign(kind="k").to_csv(tmp_path / "in.csv", index=False)
    assert cause in flockcast("run", tmp_path / "in.csv", *flags, "--out", tmp_path / "out", status=2)


def test_a_saved_state_may_change_its_bounds_among_numbers_and_known_columns(tmp_path):
    rows = table("a")
    run(rows[:50], **SMALL, known="cap", total=True, state=tmp_path)
    with pytest.raises(InputError, match="neither a number nor"):
        run(rows[50:], min="floor", state=tmp_path)
    assert run(rows[50:], max="cap", state=tmp_path).latest["upper"].min() < 21
    assert run(rows[50:], max="none", state=tmp_path).latest["upper"].min() > 21
    with pytest.raises(InputError, match="first row"):
        Forecaster(maximum="cap").learn_one(1.0, {"kap": 2.0})
