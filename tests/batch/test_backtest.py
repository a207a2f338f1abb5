"""A backtest that can be trusted: what is written, what is scored, and what each cutoff may see."""

import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from flockcast import InputError, load, run
from flockcast.batch.replay import issued
from flockcast.batch.replay.backtest import Backtest, Basis
from flockcast.batch.replay.selection import Choice, Selection
from flockcast.batch.replay.stretch import Stretch
from flockcast.batch.writing.output import Forecasts
from flockcast.model.panels import VERDICT
from flockcast.model.rows import Rows
from flockcast.readings.calendar import Calendar, infer_calendar

START, HOUR = pd.Timestamp("2024-03-01"), pd.Timedelta("1h")
HEATED = {"target": "y", "known": "temp", "horizon": 6, "seasons": [24]}


def loads(hours=240, sites="ab", zone=None, start=START):
    rng, times = np.random.default_rng(0), pd.date_range(start, periods=hours, freq="h", tz=zone)
    temp = rng.normal(size=hours).cumsum()
    parts = [
        pd.DataFrame({"time": times, "site": site, "temp": temp}).assign(
            y=50 + 5 * np.sin(np.arange(hours) * np.pi / 12) - 2 * temp + rng.normal(size=hours)
        )
        for site in sites
    ]
    return pd.concat(parts, ignore_index=True)


def weather(table):
    """Every four hours, a forecast of the next twelve, which errs more the further it looks."""
    came, rng = table.groupby("time")["temp"].first(), np.random.default_rng(1)
    rows = [
        (made + lead * HOUR, made, came.get(made + lead * HOUR, 0.0) + rng.normal(0, 0.1 * lead))
        for made in came.index[::4]
        for lead in range(1, 13)
    ]
    return pd.DataFrame(rows, columns=["time", "made", "temp"])


def since(forecasts, cutoff):
    return forecasts[forecasts["cutoff"] >= cutoff].reset_index(drop=True)


@pytest.mark.parametrize("flags", [{}, {"total": True, "sum_over": [3]}, {"trainer": "pf", "hidden": 1}])
def test_score_from_changes_no_later_forecast_and_no_alert(flags):
    table, first = loads(120), START + 70 * HOUR
    table.loc[60, "y"] = -9999
    whole = run(table, **HEATED, **flags)
    later, last = (run(table, score_from=time, **HEATED, **flags) for time in (str(first - HOUR / 2), "last"))
    assert_frame_equal(later.forecasts, since(whole.forecasts, first), check_exact=True)
    assert_frame_equal(last.forecasts, whole.latest, check_exact=True)
    assert_frame_equal(later.sums, since(whole.sums, first) if flags.get("sum_over") else whole.sums)
    for result in (later, last):
        assert len(result.alerts) and result.alerts.equals(whole.alerts) and result.episodes.equals(whole.episodes)
    assert [later.metrics["sites"]["b"][step]["count"] for step in "16"] == [49, 44]
    assert last.metrics["sites"]["b"]["1"]["count"] == 0


def test_a_state_that_only_learnt_goes_on_as_any_other(tmp_path):
    table, first = loads(100), START + 59 * HOUR
    run(table[table["time"] <= first], state=tmp_path, score_from="last", target="y", horizon=3)
    resumed, whole = run(table, state=tmp_path), run(table, score_from=first, target="y", horizon=3)
    assert_frame_equal(resumed.forecasts, since(whole.forecasts, first + HOUR), check_exact=True)
    assert resumed.metrics["sites"] == whole.metrics["sites"]


@pytest.mark.parametrize(
    ("start", "clock"), [("2024-03-29", "12:00"), ("2024-03-29", "02:00"), ("2024-10-25", "02:00")]
)
def test_one_cutoff_a_day_through_a_clock_change(start, clock):
    table = loads(118, "a", "Europe/Berlin", start)
    result = run(table, target="y", horizon=5, cutoffs=clock, steps="2-3,5")
    cutoffs = pd.DatetimeIndex(result.forecasts["cutoff"].unique())
    assert np.diff(cutoffs.date).tolist() == [pd.Timedelta("1D")] * 4
    skipped = clock == "02:00" and start == "2024-03-29"
    assert cutoffs.strftime("%H:%M").tolist() == [clock, clock, "03:00" if skipped else clock, clock, clock]
    assert result.forecasts["step"].tolist() == [2, 3, 5] * 5 and len(result.latest) == 5
    assert any("cutoffs=24 falls at" in note for note in run(table, target="y", cutoffs=24).notes)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"cutoffs": "12:30"}, "not a time of this series"),
        ({"cutoffs": "25:00"}, "cutoffs= must be"),
        ({"steps": "2-9"}, "horizon= must be at least"),
        ({"steps": "3-1"}, "steps= must be"),
        ({"score_from": "soon"}, "score_from= must be"),
        ({"score_from": 7}, "score_from=: the time 7 is a number"),
        ({"sum_over": [7]}, "horizon"),
        ({"compare": "theirs"}, "compare='theirs' is not a column"),
        ({"known_file": loads(3)[["time"]]}, "none of the known= columns"),
        ({"known_file": loads(3), "issued": "made"}, "known_file=: issued='made' is not a column"),
    ],
)
def test_a_flag_that_cannot_work_writes_nothing(tmp_path, flags, cause):
    with pytest.raises(InputError, match=cause):
        run(loads(30), out=tmp_path / "out", **HEATED, **flags)
    assert not list(tmp_path.iterdir())


def by_pandas(rows):
    error, size = rows["forecast"] - rows["actual"], rows["actual"].abs().sum()
    theirs, over = rows["theirs"] - rows["actual"], rows["actual"] - rows["q0.9"]
    return {
        "count": len(rows),
        "mae": error.abs().mean(),
        "rmse": (error**2).mean() ** 0.5,
        "coverage": rows["actual"].between(rows["lower"], rows["upper"]).mean(),
        "wape": error.abs().sum() / size,
        "bias": error.sum() / size,
        "pinball": np.maximum(0.9 * over, -0.1 * over).mean(),
        "compare_mae": theirs.abs().mean(),
        "compare_rmse": (theirs**2).mean() ** 0.5,
        "compared_mae": error[theirs.notna()].abs().mean(),
    }


@pytest.mark.parametrize("flags", ["", "--cutoffs 12:00 --steps 3-6", "--cutoffs 5 --score-from 2024-03-04"])
def test_the_backtest_is_what_pandas_makes_of_the_file(flockcast, tmp_path, flags):
    table, rng = loads(300), np.random.default_rng(2)
    table["theirs"] = table["y"] + rng.normal(size=len(table)) * np.where(table["site"] == "a", 0.1, 20)
    table["out"] = rng.random(len(table)) < 0.1
    table.loc[[40, 41, 350], "y"], table.loc[100:130, "theirs"] = np.nan, np.nan
    table.loc[[208, 520], ["y", "out"]] = -9999, False
    table[:-7].to_csv(tmp_path / "in.csv", index=False)
    words = "--target y --known temp --horizon 6 --quantiles 0.9 --compare theirs --censored out --total --no-report"
    shown = flockcast("run", tmp_path / "in.csv", *words.split(), *flags.split(), "--out", tmp_path)

    backtest = json.loads((tmp_path / "metrics.json").read_text())["backtest"]
    rows = pd.read_csv(tmp_path / "forecasts.csv", parse_dates=["time"]).dropna(subset="actual")
    rows = rows.merge(table, on=["site", "time"]).query("not out and y != -9999")
    for figures, own in [(backtest["overall"], rows), *((backtest["sites"][a], b) for a, b in rows.groupby("site"))]:
        expected = by_pandas(own)
        assert {key: figures[key] for key in expected} | {"pinball": figures["pinball"]["0.9"]} == pytest.approx(
            expected
        )
    assert backtest["sites"]["total"]["compare_count"] > 0 and backtest["sites"]["total"]["rmse"] < 20
    assert backtest["overall"]["suspect"] == 2 or flags
    assert "flockcast won: its MAE is" in shown and "better at 1 site, and 'theirs' at 1: a." in shown


def test_the_compared_forecast_is_no_input():
    table = loads(60).assign(theirs=lambda table: table["y"])
    assert run(table, compare="theirs", **HEATED).forecasts.equals(run(table, **HEATED).forecasts)


def test_a_suspect_reading_is_left_out_unless_a_later_one_clears_it():
    """The readings at ticks 2, 4 and 5 are doubted, and tick 6, in a later chunk, shows the last two to be true."""
    readings, verdicts = np.array([0, 1, 1000, 1, 10, 10, 10, np.nan]), np.zeros(7, VERDICT)
    verdicts["suspect"][[2, 4, 5]], verdicts["cleared"][6] = 1, 2
    saved = {}
    for ticks in (range(5), range(5, 7)):
        backtest = Backtest(["a"], [], Basis(1, (), None), saved)
        count, own = len(ticks), verdicts[ticks.start : ticks.stop]
        bands, came = np.zeros((3, count, 1)), np.append(readings[ticks.start : ticks.stop], np.nan)
        stretches = {"a": Stretch(ticks.start, bands, came, np.zeros(count, bool), own, np.zeros(count))}
        written = Forecasts.gather(stretches, Calendar("number", 1), ())
        backtest.add(ticks, stretches, written, {"a": ticks.start - 1}, {"a": ticks[-1]})
        saved = backtest.to_tree()
    figures = backtest.figures(["a"])["overall"]
    assert (figures["count"], figures["suspect"], figures["mae"]) == (5, 1, 32 / 5)


def compared_loads(hours):
    table = loads(hours)
    return table.assign(theirs=table["y"] + np.random.default_rng(2).normal(0, 4, len(table)))


def flat(backtest):
    return pd.json_normalize(backtest).iloc[0].to_dict()


@pytest.mark.parametrize("cutoffs", ["all", "last"])
def test_earlier_nights_forecasts_are_scored_and_compared_as_their_readings_come(tmp_path, cutoffs):
    table, options = compared_loads(130), HEATED | {"compare": "theirs", "quantiles": [0.9], "total": True}
    table.loc[101, "y"], table.loc[233, "y"] = -9999, np.nan
    hours, rows = (table["time"] - START) // HOUR, []
    for first, last in [(0, 99), (100, 100), (101, 101), (102, 104), (104, 104), (105, 129)]:
        night = table.assign(y=table["y"].where(hours <= last))[hours.between(first, last + 6)]
        result = run(night, state=tmp_path, out=tmp_path, cutoffs=cutoffs, **options)
        rows.append(result.forecasts)
    rows = pd.concat(rows).drop(columns="actual").merge(table, on=["site", "time"]).query("y > -9999")
    figures, expected = result.metrics["backtest"]["overall"], by_pandas(rows.assign(actual=rows["y"]))
    assert {key: figures[key] for key in expected} | {"pinball": figures["pinball"]["0.9"]} == pytest.approx(expected)
    assert figures["suspect"] == 1
    assert '"comparison":{"overall"' in (tmp_path / "report.html").read_text()
    if cutoffs == "all":
        assert flat(result.metrics["backtest"]) == pytest.approx(flat(run(table, **options).metrics["backtest"]))


def test_the_figures_start_afresh_with_the_file_and_the_pairs_with_the_column(tmp_path):
    table = compared_loads(50).assign(others=50.0).sort_values("time")

    def night(number, **options):
        rows = table[20 * number : 20 * number + 20]
        return run(rows, state=tmp_path, target="y", **options).metrics["backtest"]["overall"]

    assert night(0, compare="theirs")["compare_count"] == 18
    assert "compare_count" not in night(1)
    assert night(2, compare="theirs")["compare_count"] == 38
    assert [night(3, compare="others")[key] for key in ("count", "compare_count")] == [78, 20]
    assert night(4, quantiles=[0.5])["count"] == 18


@pytest.mark.parametrize("wrong", [-9999, -99, 99999.9, 1e7])
def test_an_error_in_the_compared_column_is_left_out_for_both(wrong):
    table, options = compared_loads(100), HEATED | {"compare": "theirs", "total": True}
    table.loc[30, "theirs"] = 200  # a bad forecast, which counts
    empty, spoilt = (
        run(table.assign(theirs=table["theirs"].mask(table.index == 70, own)), **options) for own in (np.nan, wrong)
    )
    assert spoilt.metrics["backtest"] == empty.metrics["backtest"]
    assert "left out of the comparison: 1." in " ".join(spoilt.notes)


def test_each_cutoff_sees_the_latest_issue_that_has_the_time():
    rng, count, horizon = np.random.default_rng(0), 30, 5
    keys = np.unique(rng.integers(0, 40, (150, 2)), axis=0)
    issues = issued.Vintages(keys[:, 1], keys[:, 0], rng.normal(size=(len(keys), 2)))
    issues.values[::3, 0] = np.nan
    rows = Rows(2, np.zeros(count), rng.normal(size=(count + horizon, 2)))
    expected = issued.as_forecast(rows, "a", {"a": issues}, np.array([False, True])).expected
    for row, step in np.ndindex(count + horizon, horizon):
        tick = rows.start + row
        seen = issues.values[(issues.ticks == tick) & (issues.seen <= tick - step - 1), 0]
        latest = [np.nan, *seen[~np.isnan(seen)]][-1]
        np.testing.assert_array_equal(expected[row, step], [latest, rows.covariates[row, 1]])


def test_a_later_issue_and_the_weather_that_came_change_nothing_at_a_cutoff():
    table, cutoff = loads(100), START + 60 * HOUR
    forecasts = weather(table)

    def made(table, forecasts):
        rows = run(table, known_file=forecasts, issued="made", **HEATED).forecasts
        return rows[rows["cutoff"] <= cutoff]

    def changed(issues):
        return forecasts.assign(temp=forecasts["temp"] + 3 * issues)

    first = made(table, forecasts)
    assert made(table.assign(temp=0.0), forecasts).equals(first)
    assert made(table.drop(columns="temp"), changed(forecasts["made"] > cutoff)).equals(first)
    assert not made(table, changed(forecasts["made"] == cutoff)).equals(first)


def test_the_table_may_hold_its_own_forecasts(tmp_path):
    table = loads(60)
    forecasts = weather(table)
    apart = run(table, known_file=forecasts, issued="made", **HEATED)
    own = pd.concat(forecasts.assign(site=site) for site in "ab")
    table.drop(columns="temp").merge(own, how="outer").to_csv(path := tmp_path / "both.csv", index=False)
    assert_frame_equal(run(path, known_file=path, issued="made", **HEATED).forecasts, apart.forecasts)


def test_a_night_remembers_the_issues_of_earlier_nights(tmp_path):
    table, end = loads(100), START + 61 * HOUR
    forecasts = weather(table)
    whole = run(table, known_file=forecasts, issued="made", **HEATED)
    run(
        table[table["time"] <= end], known_file=forecasts.query("made <= @end"), issued="made", state=tmp_path, **HEATED
    )
    resumed = run(table[table["time"] > end], known_file=forecasts.query("made > @end"), state=tmp_path)
    assert_frame_equal(resumed.forecasts, since(whole.forecasts, end + HOUR), check_exact=True)
    assert load(tmp_path).metrics == resumed.metrics
    assert run(table, known_file=forecasts[:0], state=tmp_path).latest.equals(whole.latest)


def test_an_issue_counts_from_the_first_cutoff_that_is_not_before_it(load):
    text = "time,made,y,temp\n" + "".join(
        f"2024-05-0{day} 00:00+02:00,{made},1,{day}\n"
        for day, made in [(3, "2024-05-01 22:00Z"), (4, "2024-05-01 22:01Z"), (5, "2024-05-02 10:00Z")]
    )
    table = load(text, known=("temp",), issued="made")
    assert [label[:10] for label in table.calendar.labels(table.issues[""].seen)] == ["2024-05-02"] + ["2024-05-03"] * 2


def test_demand_is_learnt_from_sales_that_ran_out():
    rng = np.random.default_rng(0)
    demand, stock = rng.normal(20, 4, 1500), rng.uniform(14, 30, 1500)
    table = pd.DataFrame({"time": range(1500), "y": np.minimum(demand, stock), "out": demand > stock})
    result = run(table, censored="out", horizon=2, score_from=500)
    assert result.forecasts["forecast"].mean() == pytest.approx(20, rel=0.03)
    assert not result.alerts["time"].isin(table["time"][table["out"]]).any()


def test_a_night_with_no_new_rows_takes_a_daily_cutoff_in_a_zone_that_has_moved():
    calendar = infer_calendar([], "1h", "Asia/Singapore")  # which was half an hour off the grid in 1970
    assert Selection(Choice.parse("12:00", None, None), calendar, 1, range(0), {}).notes() == []
