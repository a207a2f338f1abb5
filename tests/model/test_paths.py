"""Whole futures, against processes whose own are known."""

import sqlite3
from contextlib import closing

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from flockcast import Fleet, Forecaster, InputError, load, run
from flockcast.storage import arrays

HORIZON = 6
SMALL = {"horizon": HORIZON, "seasons": (), "hidden": 0, "report": False}


def table(rows, sites="abc"):
    """Random walks. Those of a and b have shocks with a correlation of 0.8, and the rest have their own."""
    shocks = np.random.default_rng(0).normal(size=(rows, len(sites)))
    shocks[:, 1] = 0.8 * shocks[:, 0] + 0.6 * shocks[:, 1]
    frame = pd.DataFrame(1000 + shocks.cumsum(axis=0), pd.date_range("2020-01-01", periods=rows), list(sites))
    return frame.rename_axis(index="time", columns="site").stack().rename("y").reset_index()


def by_site(paths):
    return {
        site: own.pivot(index="path", columns="step", values="value").to_numpy() for site, own in paths.groupby("site")
    }


def correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


@pytest.mark.parametrize(("rows", "slack"), [(1500, 0.15), (50, 0.35)])
def test_steps_and_sites_go_together_as_they_do_in_the_process(rows, slack):
    drawn = by_site(run(table(rows), **SMALL, score_from="last", paths=1000).paths)
    for own in drawn.values():
        assert correlation(own[:, 2], own[:, 5]) == pytest.approx(0.5**0.5, abs=slack)
    assert correlation(drawn["a"][:, 5], drawn["b"][:, 5]) == pytest.approx(0.8, abs=slack)
    assert correlation(drawn["a"][:, 5], drawn["c"][:, 5]) == pytest.approx(0.0, abs=slack + 0.1)


def test_independent_errors_stay_so():
    model = Forecaster(HORIZON, (), hidden=0)
    model.learn_many(np.random.default_rng(0).normal(100, 1, 1500))
    assert np.corrcoef(model.paths(1000).T)[np.triu_indices(HORIZON, 1)].mean() == pytest.approx(0, abs=0.1)


def test_a_swing_that_is_uncertain_moves_the_peak_and_the_trough_apart():
    """Whatever the hour at which the kept errors began."""
    hours, rng = np.arange(8 * 500), np.random.default_rng(0)
    sizes = np.interp(hours, hours[::16], rng.normal(10, 3, len(hours) // 16))
    model = Forecaster(8, [8], hidden=0)
    model.learn_many(100 + sizes * np.sin(hours * np.pi / 4) + rng.normal(0, 0.3, len(hours)))
    drawn = model.paths(500)
    assert correlation(drawn[:, 2], drawn[:, 6]) < -0.3


def test_each_step_has_its_quantiles_and_keeps_within_the_bounds():
    model, levels = Forecaster(HORIZON, (), hidden=0, maximum=3), [0.1, 0.3, 0.5, 0.9]
    model.learn_many(np.random.default_rng(0).poisson(1.2, 300).clip(0, 3))
    drawn = model.paths(500)
    for level, quantile in zip(levels, model.quantiles(levels), strict=True):
        assert ((drawn < quantile).mean(axis=0) < level + 0.015).all()
        assert ((drawn <= quantile).mean(axis=0) > level - 0.015).all()
    assert set(drawn.flat) == {0, 1, 2, 3}
    assert model.paths(1).shape == (1, HORIZON)
    assert sum(array.nbytes for array in arrays.leaves(model._group.sites.monitored("errors"))) < 10_000


def test_one_seed_gives_one_set_however_the_rows_came(tmp_path):
    rows, flags = table(200), SMALL | {"graph": "none"}
    whole = run(rows, **flags, paths=20).paths
    assert_frame_equal(run(rows, **flags, paths=20, score_from="last", threads=2).paths, whole)
    run(rows[:300], **flags, state=tmp_path, score_from="last")
    assert_frame_equal(run(rows[300:], state=tmp_path, paths=20).paths, whole)
    assert_frame_equal(load(tmp_path).paths(20), whole)
    assert not run(rows, **flags, paths=20, seed=1).paths.equals(whole)

    one, many = (Forecaster(HORIZON, (), hidden=0) for _ in range(2))
    many.learn_many(rows["y"][::3].to_numpy())
    for reading in rows["y"][::3]:
        one.learn_one(reading)
    assert_array_equal(one.paths(20), many.paths(20))


def test_a_fleets_nodes_have_their_futures_in_common():
    fleet = Fleet(Forecaster(2, (), hidden=0), nx.path_graph("ab"))
    for a, b in table(150, "ab")["y"].to_numpy().reshape(-1, 2):
        fleet.learn_one({"a": a, "b": b})
    assert correlation(*(fleet[name].paths(300)[:, 0] for name in "ab")) > 0.6


def test_a_total_is_the_sum_of_its_sites_and_every_table_has_the_same(tmp_path, flockcast):
    rows = table(60).replace({"site": {"c": "=c,1"}})
    rows[:-1].to_csv(tmp_path / "in.csv", index=False)  # so that the last site is a step behind
    words = "run", tmp_path / "in.csv", "--horizon", HORIZON, "--total", "--no-report", "--out", tmp_path / "out"
    flockcast(*words, "--paths", 7, "--state", tmp_path / "s", "--write-to", f"sqlite:///{tmp_path}/a.db")
    written = pd.read_csv(tmp_path / "out/paths.csv")
    assert list(written) == ["site", "cutoff", "time", "step", "path", "value"]
    drawn = by_site(written)
    assert drawn["total"][:, :-1] == pytest.approx((drawn["a"] + drawn["b"])[:, :-1] + drawn["'=c,1"][:, 1:])
    keys = ["site", "cutoff", "time", "step"]
    assert_frame_equal(
        written.query("path == 1")[keys].merge(pd.read_csv(tmp_path / "out/latest.csv")[keys]),
        written.query("path == 1")[keys].reset_index(drop=True),
    )
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert pd.read_sql("select * from paths", database)["value"].tolist() == pytest.approx(
            written["value"].tolist()
        )
    assert load(tmp_path / "s").paths(7)["value"].tolist() == pytest.approx(written["value"].tolist())
    assert "paths.csv is out of date" in flockcast(*words)


@pytest.mark.parametrize(("count", "cause"), [(0, "whole number"), (2.5, "whole number"), (5000, "limit is 2,500")])
def test_a_wrong_count_is_refused_before_anything_is_written(tmp_path, count, cause):
    with pytest.raises(InputError, match=cause):
        run(table(20), horizon=100, paths=count, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())
