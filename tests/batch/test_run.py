"""`flockcast run`, and the same on data frames."""

import io
import json
import signal
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import synthetic
from pandas.testing import assert_frame_equal

from flockcast import InputError, run
from flockcast.batch.replay.stretch import Stretch
from flockcast.batch.writing.output import Forecasts
from flockcast.model import members
from flockcast.readings.calendar import infer_calendar
from flockcast.storage import locked

FLAGS = "--target", "y", "--past", "rain", "--known", "wind", "--horizon", 3, "--hidden", 2


@pytest.fixture
def table():
    """Three hourly sites, with covariates and gaps; one starts late."""
    rng, table = np.random.default_rng(0), synthetic(3, 120)
    table["rain"], table["wind"] = rng.normal(size=(2, len(table)))
    table.loc[[100, 103, 200], "y"] = np.nan
    table = table[(table["site"] != "s0001") | (table["time"] >= 20)]
    return table.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(table["time"], "h"))


@pytest.fixture
def replay(tmp_path, flockcast):
    def call(table, *flags, out="out", status=0):
        table.to_csv(tmp_path / "in.csv", index=False)
        text = flockcast("run", tmp_path / "in.csv", *flags, "--out", tmp_path / out, status=status)
        return text if status else read(tmp_path / out / "forecasts.csv")

    return call


def read(path):
    return pd.read_csv(
        path,
        converters=dict.fromkeys(("actual", "forecast", "lower", "upper"), lambda text: float(text or "nan")),
        dtype={"site": str},
    )


def hour(number):
    return pd.Timestamp("2024-01-01") + pd.Timedelta(hours=number)


def test_what_it_writes(tmp_path, table, replay):
    made = replay(table, *FLAGS)
    assert list(made) == ["site", "cutoff", "time", "step", "actual", "forecast", "lower", "upper"]
    assert len(made) == 3 * len(table)
    assert ((made["lower"] <= made["forecast"]) & (made["forecast"] <= made["upper"])).all()
    times = made.assign(time=pd.to_datetime(made["time"]), cutoff=pd.to_datetime(made["cutoff"]))
    assert (times["time"] - times["cutoff"] == pd.to_timedelta(made["step"], "h")).all()
    joined = times.merge(table, how="left")
    assert joined["actual"].equals(joined["y"])
    assert_frame_equal(read(tmp_path / "out/latest.csv"), made[-9:].reset_index(drop=True))

    scores = json.loads((tmp_path / "out/metrics.json").read_text())["sites"]["s0002"]["3"]
    mine, y = made.query("site == 's0002' and step == 3").dropna(), table[table["site"] == "s0002"]["y"]
    last = y.ffill().shift(3)
    assert scores["rmse"] == pytest.approx(np.sqrt(((mine["forecast"] - mine["actual"]) ** 2).mean()))
    assert scores["coverage"] == pytest.approx(mine["actual"].between(mine["lower"], mine["upper"]).mean())
    assert scores["last_value_rmse"] == pytest.approx(np.sqrt(((last - y) ** 2).mean()))
    assert scores["seasonal_naive_rmse"] == pytest.approx(np.sqrt(((y.ffill().shift(24).fillna(last) - y) ** 2).mean()))


def test_frames_give_what_the_file_holds(table, replay):
    made = replay(table, *FLAGS)
    for frame in (
        table,
        pl.DataFrame({name: column.to_numpy(str if name == "site" else None) for name, column in table.items()}),
    ):
        result = run(frame, target="y", past=["rain"], known=["wind"], horizon=3, hidden=2)
        assert_frame_equal(result.forecasts.iloc[:, 3:], made.iloc[:, 3:], check_exact=True)
        assert result.latest["time"].max() == hour(122)


def test_the_gain_from_sharing_is_against_the_run_alone(tmp_path, table, trainer):
    ring, alone = (
        run(table, trainer=trainer, graph=graph, out=tmp_path).metrics["sites"]["s0000"]["1"]
        for graph in ("ring", "none")
    )
    priors = 0.015 if trainer == "ekf" else 0  # what they give is not counted
    assert ring["relative_to_alone"] == pytest.approx(ring["rmse"] / alone["rmse"], abs=1e-6 + priors)


def test_later_rows_change_no_earlier_forecast(table, replay, trainer):
    changed = table.copy()
    changed.loc[table["time"] > hour(63), ["y", "rain"]] *= -7
    changed.loc[table["time"] > hour(66), "wind"] *= -7
    before, after = (replay(one, *FLAGS, "--trainer", trainer).drop(columns="actual") for one in (table, changed))
    early = before["cutoff"] <= hour(63).isoformat()
    assert_frame_equal(before[early], after[early], check_exact=True)
    assert not before[~early].equals(after[~early])


def test_threads_and_row_order_change_nothing(table, replay, trainer):
    flags = *FLAGS, "--trainer", trainer
    assert replay(table, *flags).equals(
        replay(pd.concat([table, table[:50]]).sample(frac=1, random_state=0), *flags, "--threads", 3)
    )


def test_rows_with_no_target_supply_future_covariates(table, replay):
    full = replay(table, *FLAGS).drop(columns="actual")
    cut = replay(table.assign(y=table["y"].mask(table["time"] > hour(116))), *FLAGS).drop(columns="actual")
    assert_frame_equal(cut, full[: len(cut)], check_exact=True)
    assert cut["cutoff"].max() == hour(116).isoformat()


def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, table, replay, trainer):
    whole = replay(table, *FLAGS, "--trainer", trainer, out="whole")
    for number, stop in enumerate((45, 64, 65, 65, 119)):
        night = table[table["time"].between(hour(40 * bool(number)), hour(stop + 3))]
        flags = (*FLAGS, "--trainer", trainer) * (number in (0, 2))
        resumed = replay(
            night.assign(y=night["y"].mask(night["time"] > hour(stop))), *flags, "--state", tmp_path / "state"
        )
    assert_frame_equal(resumed.drop(columns="actual"), whole.drop(columns="actual"), check_exact=True)
    ours, theirs = (
        json.loads((tmp_path / out / "metrics.json").read_text())["overall"]["3"] for out in ("out", "whole")
    )
    assert ours == pytest.approx(theirs)


KILLER = """
import os, signal, sys
from flockcast.cli import main
from flockcast.batch import job
job.CHECKPOINT, calls, fsync = 0, [], os.fsync
def fatal(file):
    calls.append(file)
    os.kill(os.getpid(), signal.SIGKILL) if len(calls) == int(sys.argv[1]) else fsync(file)
os.fsync = fatal
main(sys.argv[2:])
"""


@pytest.mark.parametrize(("trainer", "sync"), [("ekf", 9), ("pf", 10), ("sgd", 18)])
def test_a_run_killed_during_a_save_resumes(tmp_path, replay, trainer, sync):
    table, flags = synthetic(3, 240), ("--trainer", trainer, "--hidden", "1", "--no-report")
    whole, flags = replay(table, *flags, out="whole"), (*flags, "--state", tmp_path / "state")
    replay(table[:90], *flags)
    table.to_csv(tmp_path / "all.csv", index=False)
    command = [sys.executable, "-c", KILLER, str(sync), "run", tmp_path / "all.csv", *flags, "--out", tmp_path / "out"]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert replay(table, *flags).drop(columns="actual").equals(whole.drop(columns="actual"))


def test_a_new_site_joins_and_old_rows_are_counted(tmp_path, table):
    run(table[(table["site"] == "s0000") & (table["time"] <= hour(59))], state=tmp_path)
    result = run(table, state=tmp_path)
    assert {"The site 's0001' joins.", "Skipped 60 rows at or before their site's last cutoff."} <= set(result.notes)
    assert result.forecasts.groupby("site").size().tolist() == [60, 100, 120]


def test_late_rows_are_not_forecast_from_the_neighbours_future(tmp_path, table, trainer):
    def late_forecasts(table, state):
        run(table[(table["site"] != "s0000") | (table["time"] <= hour(60))], state=state, trainer=trainer)
        made = run(table, state=state).forecasts
        early = made[made["cutoff"] <= hour(100)]
        assert len(early) == 40
        return early.drop(columns="actual")

    changed = table.assign(y=table["y"].mask((table["time"] > hour(100)) & (table["site"] != "s0000"), -table["y"]))
    assert_frame_equal(late_forecasts(table, tmp_path / "a"), late_forecasts(changed, tmp_path / "b"), check_exact=True)


def test_a_wide_table_with_no_times_resumes_in_step(tmp_path):
    wide = synthetic(2, 40).pivot(index="time", columns="site", values="y").reset_index(drop=True)
    wide.loc[17:22, "s0001"] = np.nan
    whole = run(wide, wide=True, graph="none").latest
    for part in (wide[:20], wide[20:]):
        resumed = run(part, wide=True, graph="none", state=tmp_path).latest
    assert_frame_equal(resumed, whole, check_exact=True)


def test_state_accepts_the_step_and_zone_that_it_inferred(tmp_path, table):
    table["time"] = table["time"].dt.tz_localize("UTC")
    run(table[:99], state=tmp_path)
    assert len(run(table, state=tmp_path, every="60min", timezone="UTC").forecasts) == len(table) - 99
    with pytest.raises(InputError, match=r"every= differs .*every hour"):
        run(table, state=tmp_path, every="2h")


def test_state_tells_of_edges_that_wait_for_a_site(tmp_path, table):
    notes = run(table, state=tmp_path, graph=nx.path_graph(["s0000", "s0001", "s2"])).notes
    assert "Sites in graph= that have not joined: 1, such as 's2'." in notes


def test_a_code_is_one_category_however_it_was_saved(table, replay):
    codes, flags = table["time"].dt.hour % 3, ("--target", "y", "--past", "mode", "--categories", "mode")
    assert replay(table.assign(mode=codes), *flags).equals(replay(table.assign(mode=codes * 1.0), *flags))


def test_state_refuses_other_flags_a_second_run_and_damage(tmp_path, table, replay):
    state = "--state", tmp_path / "state"
    replay(table, *FLAGS, *state)
    for flag in (("--horizon", 2), ("--seasons", 12), ("--graph", "none"), ("--past", "wind"), ("--trainer", "pf")):
        assert f"{flag[0]} differs" in replay(table, *flag, *state, status=2)
    with locked(tmp_path / "state"):
        assert "another flockcast" in replay(table, *state, status=2)
    path = tmp_path / "state/replay.state"
    path.write_bytes(damaged := path.read_bytes()[:-9])
    assert str(path) in replay(table, *state, status=2)
    assert path.read_bytes() == damaged


def test_a_graph_from_a_file(tmp_path, table, replay):
    (tmp_path / "edges.csv").write_text("a,b\ns0000,s0001\n")
    joined, alone = (
        replay(table, "--graph", graph, *FLAGS).groupby("site") for graph in (tmp_path / "edges.csv", "none")
    )
    assert [site for site in alone.groups if joined.get_group(site).equals(alone.get_group(site))] == ["s0002"]
    (tmp_path / "edges.csv").write_text("a,b\ns0000,s9\n")
    assert "'s9'" in replay(table, "--graph", tmp_path / "edges.csv", status=2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--target heat", "'heat' is not a column"),
        ("--trainer adam", "ekf, pf, rbpf, sgd"),
        ("--horizon 0", "from 1 to 1,000"),
        ("--horizon soon", "--horizon"),
        ("--seasons daily", "--seasons"),
        ("--seasons 999999999", "100,000"),
        ("--interval 20000", "--interval"),
        ("--level 90", "between 0 and 1"),
        ("--min 5 --max 1", "below the maximum"),
        ("--graph star", "--graph"),
        ("--engine spark", "--engine"),
        ("--hidden 300", "limit"),
        ("--cutoffs 0", "all, last or"),
        ("--colour", "--colour"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, table, replay, flags, cause):
    assert cause in replay(table, *flags.split(), status=2)
    assert not (tmp_path / "out").exists()


def test_site_names_stay_text(replay):
    names = ["007", "=1+1", "@x", "-5", 'a,"b"', "[red]x[/blue]"]
    made = replay(
        pd.DataFrame([(name, time, time % 3) for name in names for time in range(9)], columns=["unique_id", "ds", "y"])
    )
    assert set(made["site"]) == {"007", "'=1+1", "'@x", "-5", 'a,"b"', "[red]x[/blue]"}


def test_particles_on_a_ring_beat_particles_alone_on_real_load(data, monkeypatch):
    """On the paper's model, since the other members hide some of the gain."""
    monkeypatch.setattr(members, "REGISTRY", [members.naive.on_readings, members.autoregression.member])
    table = pd.read_csv(data / "load.csv.gz")[:12_000]  # the first 1,200 hours
    paper = {"trainer": "pf", "pretrained": False}

    def error(graph):
        """One seed moves the ring's by a tenth."""
        runs = (run(table, graph=graph, cutoffs="last", seed=seed, **paper) for seed in range(3))
        return np.mean([each.metrics["overall"]["1"]["relative_rmse"] for each in runs])

    assert error("ring") < min(0.40, 0.9 * error("none"))


@pytest.mark.parametrize(
    ("separator", "proof", "later", "value"),
    [
        (",", "1.200,5", "1.250", 1250),
        (";", "1,200.5", "1,250", 1250),
        (",", "1,35", "1,250", 1.25),
        (",", "1,35", "1.5", 1.5),
    ],
)
def test_state_remembers_the_decimal_mark(tmp_path, separator, proof, later, value):
    for night, text in enumerate(("7", proof, later)):
        rows = pd.DataFrame({"time": [2 * night, 2 * night + 1], "y": text})
        rows.to_csv(tmp_path / "in.csv", sep=separator, index=False)
        made = run(tmp_path / "in.csv", state=tmp_path).forecasts
    assert made["actual"][0] == value


def test_state_tells_of_a_gap(tmp_path, table):
    run(table[table["time"] <= hour(50)], state=tmp_path)
    notes = run(table[table["time"] > hour(80)], state=tmp_path).notes
    assert "Steps are missing since the saved state, such as 30 at the site 's0000'." in notes


@pytest.mark.parametrize("name", ["forecasts.csv", "latest.csv"])
def test_the_input_is_never_overwritten(tmp_path, table, name):
    table.to_csv(tmp_path / name, index=False)
    with pytest.raises(InputError, match="overwrite its own input"):
        run(tmp_path / name, out=tmp_path)
    assert (tmp_path / name).read_text() == table.to_csv(index=False)


@pytest.mark.parametrize("missing", [-999, [-999], "-999"])
def test_options_as_python_values(table, missing):
    coded = table.fillna(-999).assign(date=table["time"].dt.date, time=table["time"].dt.time).astype({"time": str})
    assert_frame_equal(run(coded, missing=missing, time=["date", "time"]).latest, run(table).latest)


def test_arguments_of_the_wrong_kind(table):
    for source, options, cause in [
        (table["y"], {}, "not a Series"),
        (table, {"target": ["y"]}, "target must be one name"),
        (table, {"graph": [("s0000", "s0001")]}, "NetworkX graph"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(source, **options)


@pytest.mark.parametrize(("cutoffs", "stride"), [("all", 1), ("last", 1000), (7, 7), ("24", 24)])
def test_cutoffs_choose_what_is_written_and_change_nothing(tmp_path, table, cutoffs, stride):
    table = table[(table["site"] != "s0002") | (table["time"] <= hour(110))]
    whole, some = (run(table, horizon=2, cutoffs=one, out=tmp_path, report=False) for one in ("all", cutoffs))
    made = whole.forecasts
    back = (made.groupby("site")["cutoff"].transform("max") - made["cutoff"]) // pd.Timedelta("1h")
    assert_frame_equal(some.forecasts, made[back % stride == 0].reset_index(drop=True), check_exact=True)
    assert_frame_equal(read(tmp_path / "forecasts.csv").iloc[:, 3:], some.forecasts.iloc[:, 3:], check_exact=True)
    assert_frame_equal(some.latest, whole.latest, check_exact=True)
    assert some.metrics | {"backtest": None} == whole.metrics | {"backtest": None}  # which is of the written rows


@pytest.mark.parametrize("wide", [False, True])
def test_the_last_cutoff_of_a_resumed_table_with_no_times(tmp_path, wide):
    table = synthetic(2, 20)[:-3]
    table = (
        table.pivot(index="time", columns="site", values="y").reset_index(drop=True) if wide else table[["site", "y"]]
    )
    for _ in range(2):
        result = run(table, wide=wide, state=tmp_path, cutoffs="last")
    assert_frame_equal(result.forecasts, result.latest)


def test_lines_of_csv_read_back_exactly():
    rng = np.random.default_rng(0)
    names = ["a,\nb", "Zürich", '"', "x\ry", "[1]"]
    numbers = rng.normal(size=(5, 3, 1000, 3)) * 10.0 ** rng.integers(-300, 300, (5, 3, 1000, 3))
    readings = np.where(rng.random(1003) < 0.3, np.nan, rng.normal(size=1003))
    stretches = {name: Stretch(start, numbers[start], readings, *[None] * 3) for start, name in enumerate(names)}
    forecasts = Forecasts.gather(stretches, infer_calendar([0.5, 1.0, 1.5, 2.0]), ())
    made = read(io.BytesIO(b"".join([b"site,cutoff,time,step,actual,forecast,lower,upper\n", *forecasts.lines()])))
    assert_frame_equal(made, forecasts.frame(), check_exact=True)
