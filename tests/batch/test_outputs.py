"""What a run can be asked for beyond the forecast, and what may change between the nights of a saved state."""

import re
import tracemalloc
from importlib.resources import files
from pathlib import Path

import holidays
import numpy as np
import pandas as pd
import pytest
from common import synthetic
from pandas.testing import assert_frame_equal

import flockcast
from flockcast import InputError, run
from flockcast.options import memory


def hour(number):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(number, "h")


TABLE = synthetic(3, 400).assign(time=lambda table: hour(table["time"]))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hours(first, end, table=TABLE):
    return table[table["time"].between(hour(first), hour(end), "left")]


def night(table, **flags):
    return run(table, **{"state": "s", "out": "o", "report": False} | flags)


def rmse(made):
    return np.sqrt(((made["forecast"] - made["actual"]) ** 2).mean())


def test_the_defaults_accuracy_on_the_weather():
    """The first release has 0.7696 and 0.9026."""
    path = Path(str(files("flockcast") / "data" / "weather.csv.gz"))
    overall = run(path, target="temp", past="dewp,humid,wind_speed", horizon=24, cutoffs="last").metrics["overall"]
    assert overall["1"]["relative_rmse"] < 0.7696
    assert overall["24"]["relative_rmse"] < 1.01 * 0.9026
    assert [overall[step]["coverage"] for step in ("1", "24")] == pytest.approx([0.9, 0.9], abs=0.025)


@pytest.mark.parametrize("counts", [False, True])
def test_quantiles_never_cross_and_change_no_other_column(counts):
    table = hours(0, 200)
    table = table.assign(y=np.random.default_rng(0).poisson(0.2, len(table))) if counts else table
    plain = run(table, horizon=3).forecasts
    made = run(table, horizon=3, quantiles="0.001,0.05,0.5,0.51,0.9,0.95,0.999", out="o").forecasts
    columns = ["q0.001", "q0.05", "q0.5", "q0.51", "q0.9", "q0.95", "q0.999"]
    assert list(made) == list(pd.read_csv("o/forecasts.csv")) == list(pd.read_csv("o/latest.csv")) == [*plain, *columns]
    assert_frame_equal(made[list(plain)], plain, check_exact=True)
    assert (np.diff(made[columns], axis=1) >= 0).all()
    top = made["q0.95"].where(made["q0.5"] > 0, made["q0.9"])  # no reading can fall below a band that starts at 0
    assert (made["lower"] <= made["q0.05"] + 1e-9).all() and (top <= made["upper"] + 1e-9).all()
    assert made["q0.001"].min() >= 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"quantiles": "0.1,0.1"}, "twice"),
        ({"quantiles": "10,90"}, "between 0 and 1"),
        ({"quantiles": "median"}, "must be numbers"),
        ({"holidays": "Atlantis"}, "no known country"),
        ({"holidays": "US"}, "times that are dates"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(flags, cause):
    with pytest.raises(InputError, match=cause):
        night(synthetic(2, 9), **flags)
    assert not Path("o").exists()


@pytest.mark.parametrize("pretrained", [True, False])
def test_holidays_are_foreseen_by_every_trainer(trainer, pretrained):
    days = pd.date_range("2022-01-01", "2023-12-31")
    closed = days.isin(pd.to_datetime(list(holidays.country_holidays("US", years=[2022, 2023]))))
    y = 100 - 40 * (closed | (days.day_of_week > 4)) + np.random.default_rng(0).normal(size=len(days))
    table, flags = pd.DataFrame({"time": days, "y": y}), {"trainer": trainer, "pretrained": pretrained, "hidden": 1}
    told, untold = (run(table, horizon=2, holidays=country, **flags).forecasts for country in ("US", None))
    judged = told["time"].isin(days[closed & (days.day_of_week < 5) & (days >= "2023-05")])
    assert rmse(told[judged]) < 0.5 * rmse(untold[judged])


def test_every_trainer_learns_and_resumes_without_the_network(trainer):
    flags = {"trainer": trainer, "hidden": 1, "horizon": 6, "seasons": [24], "pretrained": False}
    table = hours(0, 200).query("site != 's0002'")
    whole = run(table, **flags)
    assert whole.metrics["overall"]["6"]["relative_rmse"] < 0.6
    assert whole.metrics["overall"]["1"]["relative_rmse"] < 1
    night(hours(0, 180, table), **flags)
    assert_frame_equal(night(table).latest, whole.latest, check_exact=True)
    with pytest.raises(InputError, match="pretrained=True differs"):
        night(TABLE, pretrained=True)


def faulty():
    """s0000 has a glitch and a jump; s0001 sticks, and later has a gap; s0002 stops."""
    wide = TABLE.pivot(index="time", columns="site", values="y")
    wide.iloc[150, 0] = 1e6
    wide.iloc[250, 0] += 7
    wide.iloc[120:160, 1] = wide.iloc[120, 1]
    wide.iloc[300:320, 1] = np.nan
    wide.iloc[350:, 2] = np.nan
    return wide.stack().dropna().rename("y").reset_index()


def test_each_kind_of_alert_names_its_row():
    result = run(faulty(), horizon=4, seasons=[24], out="o")
    listed = pd.read_csv("o/alerts.csv", parse_dates=["time"])
    assert list(listed) == ["site", "time", "kind", "actual", "forecast", "lower", "upper"]
    assert_frame_equal(result.alerts, listed, check_dtype=False)
    assert list(zip(listed["site"], listed["kind"], strict=True)) == [
        ("s0001", "stuck"),
        ("s0000", "glitch"),
        ("s0000", "outside"),
        ("s0001", "silent"),
        ("s0002", "silent"),
    ]
    stuck, glitch, outside, gap, stop = listed["time"]
    assert hour(121) < stuck < hour(140)
    assert [glitch, outside, gap, stop] == [hour(150), hour(250), hour(302), hour(352)]
    assert listed["actual"][1] == 1e6 and listed["actual"][2] > listed["upper"][2]
    assert (listed["lower"] < listed["upper"]).all()


def test_nights_raise_each_alert_once():
    table = pd.concat([faulty(), hours(390, 400).query("site == 's0002'")])  # it comes back
    whole = run(table, graph="none").alerts
    for end in (125, 151, 151, 301, 310, 315, 351, 360, 360, 380, 400):
        night(hours(0, end, table), graph="none")
    listed = pd.read_csv("o/alerts.csv", parse_dates=["time"])
    assert_frame_equal(listed.iloc[:, :4], whole.iloc[:, :4], check_dtype=False)


def test_alerts_are_an_empty_list_where_all_is_well():
    assert run(hours(0, 50), out="o").alerts.empty
    assert pd.read_csv("o/alerts.csv").empty


@pytest.mark.parametrize("flags", [{"level": 0.5}, {"min": 9.5, "max": 10.5}, {"quantiles": [0.2, 0.7]}])
def test_what_is_reported_may_change_on_saved_state(flags):
    before = night(hours(0, 100), horizon=3).latest
    again = night(hours(90, 100), **flags).latest
    if "level" in flags:
        assert again["forecast"].equals(before["forecast"])
        assert ((before["lower"] < again["lower"]) & (again["upper"] < before["upper"])).all()
    elif "min" in flags:
        assert again["forecast"].equals(before["forecast"].clip(9.5, 10.5))
    else:
        assert_frame_equal(again[list(before)], before, check_exact=True)
    later = night(hours(100, 130))  # they are remembered
    assert list(later.latest) == list(again)
    if "min" not in flags:  # bounds change what is learnt too
        assert_frame_equal(later.latest, run(hours(0, 130), horizon=3, **flags).latest, check_exact=True)
    assert Path("o/forecasts.1.csv").exists() == ("quantiles" in flags)


@pytest.mark.parametrize(("trainer", "old", "new"), [("ekf", 1, 8), ("ekf", 7, 9), ("sgd", 2, 8)])
def test_the_horizon_may_grow_on_saved_state(trainer, old, new):
    flags = {"trainer": trainer, "hidden": 1, "seasons": [24], "report": trainer == "sgd"}  # a report needs twins
    first = night(hours(0, 300), horizon=old, **flags)
    history = Path("o/forecasts.csv").read_bytes()
    grown, whole = night(hours(300, 400), horizon=new, **flags), run(TABLE, horizon=new, **flags).forecasts
    assert Path("o/forecasts.1.csv").read_bytes() == history
    assert len(pd.read_csv("o/forecasts.csv")) == len(grown.forecasts) == 300 * new
    steps = grown.metrics["sites"]["s0000"]
    assert steps["1"]["count"] == first.metrics["sites"]["s0000"]["1"]["count"] + 100
    assert steps[str(new)]["count"] == 100 + 49 - new  # the steps within --lateness are forecast again
    for step, allowed in ((1, 1.02), (new, 1.15)):  # a new band's filter has 300 rows fewer
        ours, theirs = (
            made[(made["step"] == step) & (made["cutoff"] >= hour(300))] for made in (grown.forecasts, whole)
        )
        assert rmse(ours) < allowed * rmse(theirs)
        assert (ours["upper"] - ours["lower"]).mean() == pytest.approx(
            (theirs["upper"] - theirs["lower"]).mean(), rel=0.3
        )


def test_signals_may_start_on_saved_state():
    walk = np.random.default_rng(0).normal(size=401).cumsum()
    table = pd.DataFrame({"upstream": walk[1:], "downstream": walk[:-1]})
    night(table[:100], wide=True)
    made = night(table[100:], share="signals").forecasts.query("site == 'downstream' and cutoff > 300")
    assert rmse(made) < 0.5  # of a step of the walk, which is all that it could do alone


def test_revised_known_values_make_the_latest_forecast_again():
    table = TABLE.assign(price=np.random.default_rng(0).normal(size=len(TABLE)))
    table = hours(0, 203, table.assign(y=(table["y"] + table["price"]).mask(table["time"] >= hour(200))))
    flags = {"target": "y", "known": ["price"], "horizon": 3}
    first = night(table, **flags)
    assert not [note for note in first.notes if "known=" in note]
    history = Path("o/forecasts.csv").read_bytes()

    revised = table.assign(price=table["price"] + 2 * (table["y"].isna() & (table["site"] == "s0001")))
    second = night(hours(200, 203, revised))
    assert any("made again" in note for note in second.notes)
    assert_frame_equal(second.latest, run(revised, **flags).latest, check_exact=True)
    moved = pd.read_csv("o/latest.csv")["forecast"] - first.latest["forecast"]
    assert moved.round(9).clip(upper=1).tolist() == [0] * 3 + [1] * 3 + [0] * 3
    assert Path("o/forecasts.csv").read_bytes() == history

    third = night(hours(150, 160, table))  # old rows say nothing of the future
    assert_frame_equal(third.latest, second.latest, check_exact=True)
    assert not any("made again" in note for note in third.notes)


def test_a_known_column_with_no_future_rows_gets_a_note():
    notes = run(hours(0, 30).assign(price=1.5, rain=0.5), target="y", known=["price"], past=["rain"]).notes
    assert [note.split(" has no future rows at 3 ")[0] for note in notes if "future" in note] == ["known='price'"]


@pytest.mark.parametrize("saved", [False, True])
def test_too_large_a_job_is_refused_before_any_work(monkeypatch, saved):
    table = synthetic(30, 3)
    if saved:
        night(table)
    before = {path: path.read_bytes() for path in Path().glob("[so]/*.[sc]*")}
    monkeypatch.setattr(memory, "available", lambda: 1e9)
    tracemalloc.start()
    try:
        with pytest.raises(
            InputError, match=r"30 sites of [\d.]+ MB each would need [\d.]+ GB .* is 1.0 GB; .*horizon="
        ):
            night(table, horizon=1000)
        assert tracemalloc.get_traced_memory()[1] < 0.5e9
    finally:
        tracemalloc.stop()
    assert {path: path.read_bytes() for path in Path().glob("[so]/*.[sc]*")} == before


def test_the_report_and_the_replay_meet_only_in_the_adapter():
    """Besides it, only what hands results to the user calls the report."""
    home = Path(flockcast.__file__).parent

    def importers(folder, other):
        pattern = rf"flockcast\.{other}\b|from flockcast import .*\b{other}\b"
        return {path.stem for path in (home / folder).rglob("*.py") if re.search(pattern, path.read_text())}

    assert importers("report", "(batch|core|members|transport)") <= {"scored"}  # which reads the scores
    assert importers("batch", "report") - {"job", "results"} == {"reporting"}
