"""`--total`."""

import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from flockcast import InputError, load, run

OPTIONS = {"target": "y", "horizon": 4, "seasons": [6], "total": True, "quantiles": [0.1, 0.5, 0.9]}


def sites(rows, together=0.5, names="abc"):
    """Seasons in noise, of which the share `together` is common to the sites."""
    rng, times = np.random.default_rng(0), np.arange(rows)
    common = np.sqrt(together) * rng.normal(size=rows)
    y = {
        name: 50 + 5 * np.sin(times * np.pi / 3) + common + rng.normal(0, np.sqrt(1 - together), rows) for name in names
    }
    return pd.DataFrame({"time": times} | y).melt("time", var_name="site", value_name="y")


def without(table, site, first, last):
    return table[(table["site"] != site) | ~table["time"].between(first, last)]


def total(forecasts):
    return forecasts[forecasts["site"] == "total"].reset_index(drop=True)


@pytest.fixture
def ragged():
    """b starts late and has a short gap and a long one, c stops, and no site has the times 110 to 119."""
    table = without(without(without(sites(150), "b", 0, 19), "b", 58, 61), "b", 75, 94)
    table = without(table, "c", 130, 150)
    return table[~table["time"].between(110, 119)]


def test_it_is_the_sum_and_changes_no_site(tmp_path):
    table = sites(100)
    result, plain = run(table, out=tmp_path, **OPTIONS), run(table, **OPTIONS | {"total": False})
    assert_frame_equal(result.forecasts.query("site != 'total'").reset_index(drop=True), plain.forecasts)
    assert result.metrics["overall"] == plain.metrics["overall"]
    sums = plain.forecasts.groupby(["cutoff", "step"])[["forecast", "actual"]].sum(min_count=1)
    ours = total(result.forecasts)
    np.testing.assert_allclose(ours[["forecast", "actual"]], sums)
    assert (np.diff(ours[["lower", "q0.1", "q0.5", "q0.9", "upper"]]) >= 0).all()
    assert_frame_equal(total(result.latest), ours[-4:].reset_index(drop=True))
    np.testing.assert_allclose(result.explain().sum(axis=1), ours["forecast"][-4:])

    scored = ours.query("step == 3").dropna()
    figures = json.loads((tmp_path / "metrics.json").read_text())["sites"]["total"]["3"]
    assert figures["rmse"] == pytest.approx(np.sqrt(np.mean((scored["forecast"] - scored["actual"]) ** 2)))
    assert '"total":true' in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("together", [0.0, 0.95])
def test_its_band_is_its_own(together):
    """Summed bands would cover all of independent errors, and summed variances half of common ones."""
    steps = run(sites(900, together, "abcdefgh"), cutoffs="last", graph="none", **OPTIONS).metrics["sites"]["total"]
    assert all(0.85 < figures["coverage"] < 0.95 for figures in steps.values())


def test_sites_that_come_and_go(ragged):
    forecasts = run(ragged, **OPTIONS).forecasts
    ours = total(forecasts).query("step == 1").set_index("cutoff")
    counted = {10: 2, 30: 3, 60: 3, 80: 3, 90: 2, 100: 3, 118: 3, 133: 3, 145: 2}
    assert {cutoff: round(ours["forecast"][cutoff] / 50) for cutoff in counted} == counted
    unknown = [*range(58, 62), *range(75, 81), *range(110, 120), *range(130, 136), 150]
    assert ours.loc[ours["actual"].isna(), "time"].tolist() == unknown
    by_key = forecasts.set_index(["site", "cutoff", "step"])["forecast"]
    assert by_key["total", 59, 1] == pytest.approx(by_key["a", 59, 1] + by_key["b", 57, 3] + by_key["c", 59, 1])


@pytest.mark.parametrize("trouble", ["stops", "sticks", "joins", "gaps", "sells out"])
def test_it_is_scored_and_compared_on_the_sites_that_count(trouble):
    """One site's 50 would swamp the errors, which are about 3."""
    table = sites(200, names="abcde").assign(out=False)
    table["theirs"] = table["y"] + np.random.default_rng(1).normal(0, 4, len(table))
    is_ill = (table["site"] == "e") & (table["time"] >= 130)
    table = {
        "stops": table[~is_ill],
        "sticks": table.assign(y=table["y"].mask(is_ill, 50.5)),
        "joins": table[is_ill | (table["site"] != "e")],
        "gaps": table[table["time"] % 5 != table["site"].map(ord) % 5],
        "sells out": table.assign(out=is_ill),
    }[trouble]
    result = run(table, compare="theirs", censored="out", score_from=120, **OPTIONS)
    rows, figures = total(result.forecasts).query("time < 200"), result.metrics["backtest"]["sites"]["total"]
    assert figures["count"] == figures["compare_count"] == len(rows)
    assert figures["compared_rmse"] < 6 < figures["compare_rmse"] < 11
    steps = result.metrics["sites"]["total"].values()
    assert np.sqrt(sum(own["count"] * own["rmse"] ** 2 for own in steps) / len(rows)) == pytest.approx(figures["rmse"])
    np.testing.assert_allclose(rows["actual"], table.groupby("time")["y"].sum()[rows["time"]])


def test_resumed_is_unbroken_and_so_sees_no_later_row(ragged, tmp_path):
    options = OPTIONS | {"graph": "none"}  # a site's outage that ends a night later meets other beliefs
    whole, nights, first = run(ragged, **options), [], 0
    for last in (12, 59, 78, 90, 114, 132, 150):
        nights.append(run(ragged[ragged["time"].between(first, last)], state=tmp_path, **({} if nights else options)))
        first = last + 1
    resumed = total(pd.concat(night.forecasts for night in nights))
    assert_frame_equal(resumed.drop(columns="actual"), total(whole.forecasts).drop(columns="actual"), check_exact=True)
    assert nights[-1].metrics["sites"]["total"] == whole.metrics["sites"]["total"]


def test_it_follows_what_changes_on_saved_state(tmp_path):
    table = sites(80)

    def check(result):
        sums = result.latest.query("site != 'total'").groupby("step")["forecast"].sum()
        np.testing.assert_allclose(total(result.latest)["forecast"], sums)

    run(table[table["time"] < 40], state=tmp_path, **OPTIONS | {"total": False})
    check(run(table[table["time"] < 40], state=tmp_path, total=True, out=tmp_path / "out"))
    run(without(table[table["time"] < 50], "c", 47, 50), state=tmp_path)
    check(run(table[table["time"] < 50], state=tmp_path))  # c's rows come late
    check(run(table[table["time"] < 60], state=tmp_path, horizon=6, level=0.8))
    saved = load(tmp_path)
    saved.forget("a")
    check(saved)
    assert saved.forecast(quantiles=[0.3]).columns[-1] == "q0.3"
    assert "total" not in run(table, state=tmp_path, total=False).metrics["sites"]


def test_it_keeps_to_the_sum_of_the_bounds():
    ours = total(run(sites(60), min=48, max=52, **OPTIONS).forecasts)
    assert (ours["lower"].min(), ours["upper"].max()) == (144, 156)


def test_a_real_site_called_total(flockcast, tmp_path):
    table = sites(30, names=["a", "total"])
    with pytest.raises(InputError, match="there is one already"):
        run(table, **OPTIONS)
    assert run(table, target="y").explain("total").shape == (1, 3)
    table.replace("total", "Total").to_csv(tmp_path / "in.csv", index=False)
    shown = flockcast("run", tmp_path / "in.csv", "--total", "--out", tmp_path / "out")
    assert "counts the site 'Total' too" in shown
    assert [line.split()[0] for line in shown.splitlines()[-6:-2]] == ["Total", "a", "all", "total"]


@pytest.mark.parametrize(
    ("name", "target", "known"), [("zones", "load_mw", "temp_f,dewp_f,holiday"), ("windpower", "power", "fc_ws")]
)
def test_its_band_holds_on_real_data(data, name, target, known):
    result = run(data / f"{name}.csv.gz", target=target, known=known, horizon=24, total=True, cutoffs="last")
    assert all(0.85 < figures["coverage"] < 0.95 for figures in result.metrics["sites"]["total"].values())
