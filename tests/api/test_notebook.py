"""What a notebook uses: a run's result, explanations, frames and saved state."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

from flockcast import Forecaster, InputError, load, run

SLOPE = -2.0  # of the load, for each degree


def loads(hours, names=("north", "south"), future=6):
    """A daily wave and a known effect of temperature. The last rows have only the temperature."""
    rng, times = np.random.default_rng(0), pd.date_range("2024-03-01", periods=hours + future, freq="h")
    tables = []
    for name in names:
        temperature = 10 + np.convolve(rng.normal(size=len(times) + 7), np.ones(8), "valid")
        y = 100 + 10 * np.sin(times.hour.to_numpy() * np.pi / 12) + SLOPE * temperature + rng.normal(0, 0.3, len(times))
        y[hours:] = np.nan
        tables.append(pd.DataFrame({"time": times, "site": name, "load": y, "temperature": temperature}))
    return pd.concat(tables, ignore_index=True)


OPTIONS = {"target": "load", "known": ["temperature"], "horizon": 6}


@pytest.fixture(scope="module")
def result():
    return run(loads(100), **OPTIONS)


def test_explain_recovers_the_effect_of_temperature():
    table = loads(1000, ["north"], future=24)
    result = run(table, cutoffs="last", holidays="US", **OPTIONS | {"horizon": 24})
    parts, coming = result.explain("north"), table[-24:]
    assert list(parts) == ["level", "seasons", "holidays", "temperature", "rest"]
    assert parts.index.tolist() == result.latest["time"].tolist()
    np.testing.assert_allclose(parts.sum(axis=1), result.latest["forecast"])
    assert np.polyfit(coming["temperature"], parts["temperature"], 1)[0] == pytest.approx(SLOPE, rel=0.1)
    np.testing.assert_allclose(parts["seasons"], 10 * np.sin(parts.index.hour * np.pi / 12), atol=1.5)
    np.testing.assert_allclose(parts["level"], 100 + SLOPE * 10, atol=2)
    assert parts["rest"].abs().max() < 2
    assert not parts["holidays"].any()


def test_without_effects_the_seasons_come_from_their_profile_and_hold_no_trend():
    wave = 10 * np.sin(np.arange(126) * np.pi / 6)
    model = Forecaster(6, [12])
    model.learn_many(100 + 0.3 * np.arange(120) + wave[:120])
    parts = model.explain()
    np.testing.assert_allclose(parts["seasons"], wave[120:], atol=0.3)
    np.testing.assert_allclose(parts["level"], 135, atol=1)
    np.testing.assert_allclose(parts.sum(axis=1), model.forecast().mean)


def test_what_comes_back_on_a_date_is_a_season():
    days = pd.date_range("2022-01-01", "2022-12-29")
    model = Forecaster(5)
    model.learn_many(pd.Series(100 + 30 * (days.day == 1) + np.random.default_rng(0).normal(size=len(days)), days))
    assert model.explain()["seasons"]["2023-01-01"] == pytest.approx(30, abs=5)


def test_a_covariate_may_have_the_name_of_a_part():
    table = loads(40, ["north"]).assign(rest=1.0, level=lambda table: table["temperature"])
    table["level (known)"] = 2.0
    result = run(table, target="load", known=["level", "level (known)", "rest"])
    parts = result.explain()
    assert list(parts) == ["level", "seasons", "level (known) (known)", "level (known)", "rest (known)", "rest"]
    np.testing.assert_allclose(parts.sum(axis=1), result.latest["forecast"])


def test_a_result_is_still_the_tuple_of_four(result):
    forecasts, latest, metrics, notes = result
    assert list(result._asdict()) == ["forecasts", "latest", "metrics", "notes"]
    assert (len(forecasts), len(latest), list(metrics["sites"])) == (1200, 12, ["north", "south"])
    for other in (result._replace(notes=notes[:1]), pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert_frame_equal(other.explain("south"), result.explain("south"))
        assert_frame_equal(other.alerts, result.alerts)


def test_a_result_shows_itself(result):
    assert repr(result).startswith("<Result: load at 2 sites, 6 hours ahead; 1,200 forecasts, ")
    assert "<td>south</td>" in result._repr_html_()
    drawn = {line.get_label(): line.get_ydata() for line in result.plot("south").axes[0].lines}
    np.testing.assert_array_equal(drawn["forecast"], result.latest["forecast"][6:])
    for site, cause in ((None, "name one, such as 'north'"), ("east", "no site 'east'; the sites are 'north'")):
        with pytest.raises(InputError, match=cause):
            result.explain(site)


def test_the_metrics_name_the_worst_step(result):
    coverage = [figures["coverage"] for figures in result.metrics["overall"].values()]
    assert result.metrics["worst_step"] == {"step": 1 + np.argmin(coverage), "coverage": min(coverage)}


@pytest.fixture
def rows():
    """With gaps, missing values, a glitch, a category and a clock change."""
    table = loads(300, ["north"], future=0).drop(columns="site").drop([*range(50, 60), 200])
    table.loc[[20, 21], "load"] = table.loc[30, "temperature"] = np.nan
    table.loc[250, "load"] = 1e6
    table["time"] = table["time"].dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    return table.assign(sky=np.where(table["temperature"] > 10, "clear", "cloud"))


def polars(table):
    return pl.DataFrame({name: table[name].tolist() for name in table}, nan_to_null=True)


FORMS = {
    "pandas": lambda model, table: model.learn_many(table, target="load"),
    "polars": lambda model, table: model.learn_many(polars(table), target="load"),
    "series": lambda model, table: model.learn_many(table.set_index("time")["load"], table[["temperature", "sky"]]),
    "columns": lambda model, table: model.learn_many(
        polars(table)["load"], polars(table)["temperature", "sky"], polars(table)["time"]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_learn_many_is_a_loop_of_learn_one(rows, form):
    one, many = (Forecaster(3, known=["temperature"], quantiles=[0.2]) for _ in range(2))
    for row in rows.itertuples():
        one.learn_one(row.load, {"temperature": row.temperature, "sky": row.sky}, row.time)
    for part in (rows[:2], rows[2:120], rows[120:120], rows[120:]):
        FORMS[form](many, part)
    known = {"temperature": [9.0, 8.0, 7.0]}
    frame = many.forecast_frame(polars(pd.DataFrame(known)))
    assert list(frame) == ["forecast", "lower", "upper", "q0.2"]
    assert frame.index.tolist() == [rows["time"].iloc[-1] + pd.Timedelta(hours=step) for step in (1, 2, 3)]
    np.testing.assert_allclose(frame.T, [*one.forecast(known), *one.quantiles(known=known)], rtol=1e-5)
    assert [alert[:2] for alert in many.alerts] == [alert[:2] for alert in one.alerts]
    assert "glitch" in [alert.kind for alert in many.alerts]


@pytest.mark.parametrize("learnt", [0, 10])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda table: pd.concat([table, table[-1:]]), "not a step later"),
        (lambda table: table.assign(temperature=[*table["temperature"][:-1], "warm"]), "temperature must be a number"),
        (lambda table: table.assign(load=[*table["load"][:-1], "high"]), "y must be a number"),
        (lambda table: table.drop(columns="load"), "no column 'load'"),
    ],
)
def test_a_refused_row_leaves_the_model_as_it_was(rows, learnt, spoil, cause):
    model = Forecaster(known=["temperature"])
    model.learn_many(rows[:learnt], target="load")
    before = model.to_bytes()
    with pytest.raises(InputError, match=cause):
        model.learn_many(spoil(rows[10:30]), target="load")
    assert model.to_bytes() == before


def test_saved_state_forecasts_and_goes_on(tmp_path):
    table = loads(300)
    early = table.assign(load=table["load"].where(table["time"] < "2024-03-12"))
    first = run(early, state=tmp_path, **OPTIONS)
    saved, before = load(tmp_path), (tmp_path / "replay.state").read_bytes()
    assert_frame_equal(saved.latest, first.latest)
    assert_frame_equal(saved.explain("south"), first.explain("south"))
    usual = saved.forecast("south", quantiles=[0.05])
    np.testing.assert_allclose(usual["forecast"], first.latest["forecast"][6:])
    np.testing.assert_allclose(usual["q0.05"], usual["lower"])

    coming = table.query("site == 'south'").set_index("time")["temperature"][usual.index]
    warmer = saved.forecast("south", {"temperature": [None, *coming[1:] + 2]})["forecast"] - usual["forecast"]
    assert warmer.iloc[0] == 0
    assert warmer.iloc[1:].mean() < SLOPE / 2
    assert (tmp_path / "replay.state").read_bytes() == before

    saved.run(table)
    assert_frame_equal(saved.latest, run(table, **OPTIONS).latest)
    assert_frame_equal(load(tmp_path).latest, saved.latest)


def test_a_forgotten_site_is_gone_and_may_start_afresh(tmp_path, flockcast):
    table, state, out = loads(60, "abc"), tmp_path / "state", tmp_path / "out"
    first = run(table, state=state, out=out, graph="none", **OPTIONS)
    assert "no site 'd'" in flockcast("forget", "a", "d", "--state", state, status=2)
    assert "Sites left" in flockcast("forget", "b", "--state", state)
    assert_frame_equal(load(state).latest, first.latest.query("site != 'b'").reset_index(drop=True))

    again = run(table[table["time"] >= "2024-03-03"], state=state, out=out)
    assert "The site 'b' joins." in again.notes
    assert [steps["1"]["count"] for steps in again.metrics["sites"].values()] == [59, 11, 59]
    assert len(pd.read_csv(out / "forecasts.csv")) == len(first.forecasts) + len(again.forecasts)

    load(state).forget(*"abc")
    assert (load(state).sites, len(load(state).latest)) == ([], 0)
    assert len(run(table, state=state).forecasts) == len(first.forecasts)
    assert "no saved state" in flockcast("forget", "a", "--state", tmp_path / "none", status=2)
    assert not (tmp_path / "none").exists()
