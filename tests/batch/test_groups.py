"""Groups, new items, sums and episodes in a run, over nights and on Ray."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from flockcast import InputError, load, run

START, DAY = pd.Timestamp("2023-01-02"), pd.Timedelta("1D")
OPTIONS = {"target": "y", "horizon": 4, "seasons": [7], "group": "brand,shop", "total": True, "quantiles": [0.1, 0.9]}
LEVELS = {"a1": 10, "a2": 20, "a3": 30, "b1": 100, "b2": 120, "b3": 140}


def sales(days=60):
    """The items of a brand have part of their noise in common."""
    rng, week = np.random.default_rng(0), 1 + 0.1 * np.sin(np.arange(days) * 2 * np.pi / 7)
    common = {brand: rng.normal(size=days) for brand in "ab"}
    parts = [
        pd.DataFrame({"time": START + DAY * np.arange(days), "site": name, "brand": name[0], "shop": name[1]}).assign(
            y=level * (week + 0.03 * (common[name[0]] + rng.normal(size=days)))
        )
        for name, level in LEVELS.items()
    ]
    return pd.concat(parts, ignore_index=True)


def with_new_item(table, name="a4"):
    times = table["time"].max() + DAY * np.arange(1, 5)
    return pd.concat([table, pd.DataFrame({"time": times, "site": name, "brand": name[0], "shop": "1"})])


def by_site(rows, keys=("cutoff", "step")):
    return rows.pivot(index=list(keys), columns="site", values="forecast")


def check_they_add_up(wide):
    for prefix in ("total/brand=", "total/shop=", ("a", "b")):
        np.testing.assert_allclose(wide.loc[:, wide.columns.str.startswith(prefix)].sum(axis=1), wide["total"])


def test_groups_add_up_and_their_bands_hold():
    result = run(sales(500), sum_over=[2, 4], score_from=START + 50 * DAY, **OPTIONS)
    check_they_add_up(by_site(result.forecasts))
    check_they_add_up(by_site(result.sums, ("cutoff", "steps")))
    totals = {name: own for name, own in result.metrics["backtest"]["sites"].items() if name.startswith("total")}
    assert len(totals) == 6 and all(0.85 < own["coverage"] < 0.95 for own in totals.values())


def test_a_group_that_goes_silent_leaves_every_total_at_once():
    table = sales().query("brand == 'a' or time < '2023-02-01'")
    result = run(table, **OPTIONS)
    wide = by_site(result.forecasts)
    np.testing.assert_allclose(wide[["total/brand=a", "total/brand=b"]].sum(axis=1), wide["total"])
    assert "total/brand=b" not in set(result.latest["site"])
    assert any("leaves out" in note and "'b1'" in note for note in result.notes)


def test_sites_share_only_within_their_group():
    table = sales()
    together, alone = (run(rows, **OPTIONS).forecasts for rows in (table, table.query("brand == 'a'")))
    apart = run(table, graph="none", **OPTIONS).forecasts
    ours = [rows.query("site == 'a1'").reset_index(drop=True) for rows in (together, alone, apart)]
    assert ours[0].equals(ours[1]) and not ours[0].equals(ours[2])


def test_a_new_item_is_forecast_from_its_group(tmp_path):
    table = sales()
    result = run(with_new_item(table), sum_over=[4], out=tmp_path / "out", state=tmp_path, **OPTIONS)
    new, wide = result.latest.query("site == 'a4'"), by_site(result.latest)
    np.testing.assert_allclose(new["forecast"], wide[["a1", "a2", "a3"]].mean(axis=1))
    assert (new["lower"] < wide["a1"].to_numpy()).all() and (new["upper"] > wide["a3"].to_numpy()).all()
    assert new["upper"].max() < 50 and (np.diff(new[["lower", "q0.1", "q0.9", "upper"]]) >= 0).all()
    check_they_add_up(wide)
    last = table["time"].max()
    assert_frame_equal(result.forecasts.query("cutoff == @last").reset_index(drop=True), result.latest)
    assert_frame_equal(result.sums.query("cutoff == @last").reset_index(drop=True), load(tmp_path).sums)
    np.testing.assert_allclose(result.explain("total/brand=a").sum(axis=1), wide["total/brand=a"])
    np.testing.assert_allclose(load(tmp_path).forecast("a4", quantiles=[0.9])["q0.9"], new["q0.9"])

    first_sale = pd.DataFrame({"time": last + DAY, "site": [*LEVELS, "a4"], "y": [*LEVELS.values(), 3]})
    assert run(first_sale, state=tmp_path).latest.query("site == 'a4'")["forecast"].max() < 10


def test_a_new_item_has_its_own_promotions():
    table = sales(200).assign(promo=lambda table: np.random.default_rng(1).random(len(table)) < 0.2)
    table = with_new_item(table.assign(y=table["y"] * (1 + table["promo"]), promo=table["promo"] * 1.0))
    table.loc[table["site"] == "a4", "promo"] = [0, 1, 0, 0]
    forecast = run(table, known="promo", score_from="last", **OPTIONS).latest.query("site == 'a4'")["forecast"]
    assert forecast.iloc[1] > 1.4 * forecast.iloc[[0, 2, 3]].max()


def test_a_site_keeps_its_one_group(tmp_path):
    table = sales(20)
    with pytest.raises(InputError, match="'b3' has no 'brand'"):
        run(table.assign(brand=table["brand"].mask(table["site"] == "b3")), **OPTIONS)
    run(table, state=tmp_path, **OPTIONS)
    with pytest.raises(InputError, match="'b1' would be in two groups of 'brand'"):
        run(table.assign(brand="a"), state=tmp_path)
    load(tmp_path).forget("b1", "b2", "b3")
    assert "total/brand=b" not in load(tmp_path).metrics["sites"]


def test_sums_are_those_of_the_steps(tmp_path):
    result = run(sales(40), target="y", horizon=4, sum_over="4,2", cutoffs=3, quantiles=[0.9], out=tmp_path)
    written = pd.read_csv(tmp_path / "sums.csv", parse_dates=["cutoff"])
    assert list(written) == ["site", "cutoff", "steps", "actual", "forecast", "lower", "upper", "q0.9"]
    assert_frame_equal(written, result.sums, check_dtype=False)
    for steps, sums in written.groupby("steps"):
        added = result.forecasts.query("step <= @steps").groupby(["cutoff", "site"])[["actual", "forecast"]]
        np.testing.assert_allclose(sums[["actual", "forecast"]], added.sum(min_count=steps))
    run(sales(40), target="y", out=tmp_path, report=False)
    assert not (tmp_path / "sums.csv").exists()


class Optimist:
    """Stands in for a foundation model. It forecasts twice the last reading."""

    levels = np.array([0.1, 0.5, 0.9])

    def quantiles(self, questions):
        return [np.outer([1.9, 2, 2.1], np.full(len(own.future), own.readings[-1])) for own in questions]


def test_totals_and_sums_move_with_a_foundation_model_and_nothing_learns_from_it(tmp_path, monkeypatch):
    monkeypatch.setattr("flockcast.model.foundation.load", lambda name: Optimist())
    table, options = sales(50), OPTIONS | {"sum_over": [4], "cutoffs": 2}
    plain = run(table, **options)
    mixed = run(table, foundation="optimist", state=tmp_path, **options)
    wide, last = by_site(mixed.forecasts), table.pivot(index="time", columns="site", values="y")["b1"]
    theirs = 2 * last[1::2].repeat(4).to_numpy()
    np.testing.assert_allclose(wide["b1"], 0.3 * by_site(plain.forecasts)["b1"] + 0.7 * theirs)
    check_they_add_up(wide)
    np.testing.assert_allclose(by_site(mixed.sums, ["cutoff"]), wide.groupby("cutoff").sum())
    assert_frame_equal(mixed.latest, mixed.forecasts[-len(mixed.latest) :].reset_index(drop=True))
    assert mixed.metrics["sites"]["b1"]["1"]["count"] == 24
    assert_frame_equal(load(tmp_path).latest, mixed.latest)
    assert_frame_equal(run(table, state=tmp_path, foundation="none").latest, plain.latest)
    assert any("no long history" in note for note in run(table, state=tmp_path, foundation="optimist").notes)


@pytest.fixture
def busy():
    """With a stock-out, a glitch, and a site that is silent for a while."""
    table = sales(130).assign(out=lambda table: table.index % 17 == 0, theirs=50.0)
    table.loc[(table["site"] == "a2") & (table["time"] == START + 90 * DAY), "y"] = -9999
    return table[(table["site"] != "b1") | ~table["time"].between(START + 70 * DAY, START + 100 * DAY)]


def test_nights_equal_one_run(busy, tmp_path):
    options = OPTIONS | {"sum_over": [3], "censored": "out", "graph": "none"}
    whole, nights = run(busy, **options), []
    for last in (40, 85, 90, 130):
        table = busy[busy["time"] <= START + last * DAY]
        nights.append(run(table, state=tmp_path, out=tmp_path / "out", report=False, **({} if nights else options)))
    for name in ("forecasts", "sums"):
        resumed = pd.concat(getattr(night, name) for night in nights).sort_values(["cutoff", "site"], kind="stable")
        expected = getattr(whole, name).sort_values(["cutoff", "site"], kind="stable")
        assert_frame_equal(*(rows.drop(columns="actual").reset_index(drop=True) for rows in (resumed, expected)))
    assert nights[1].episodes.query("kind == 'silent'")["ended"].isna().tolist() == [True]
    written = pd.read_csv(tmp_path / "out/episodes.csv", parse_dates=["ended"])
    assert written["id"].tolist() == whole.episodes["id"].tolist()
    assert written.query("kind == 'silent'")["ended"].tolist() == [START + 101 * DAY]


def test_a_silence_ends_when_its_rows_come_late(tmp_path):
    table = sales(40)
    first = run(table.query("site != 'a1' or time < '2023-01-25'"), target="y", state=tmp_path).episodes
    later = run(table, state=tmp_path).episodes
    assert [own.query("kind == 'silent'")["ended"].isna().tolist() for own in (first, later)] == [[True], [False]]


def test_actors_equal_one_process(busy, monkeypatch):
    """They are Ray's actors, with all that passes between them packed, but in this process."""

    @contextmanager
    def start(kind, arguments, address):
        actors = [kind(argument) for argument in arguments]
        yield lambda method, arguments: [one.call(method, data) for one, data in zip(actors, arguments, strict=True)]

    monkeypatch.setattr("flockcast.transport.cluster.start", start)
    monkeypatch.setattr("flockcast.batch.engines.require", lambda *_: None)
    table = with_new_item(busy)
    promos = pd.DataFrame({"time": START + DAY * np.arange(134), "promo": np.arange(134) % 5 == 0})
    options = OPTIONS | {"sum_over": [3], "censored": "out", "compare": "theirs", "score_from": START + 30 * DAY}
    options |= {"known": "promo", "known_file": promos.assign(made=promos["time"] - 2 * DAY), "issued": "made"}
    ours, theirs = run(table, **options), run(table, engine="ray", threads=2, **options)
    for name in ("forecasts", "latest", "sums", "alerts", "episodes"):
        assert_frame_equal(getattr(theirs, name), getattr(ours, name), check_exact=True)
    assert theirs.metrics == ours.metrics


def test_the_webhook_hears_what_is_open_after_a_first_run_and_then_each_change(busy, tmp_path):
    posts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        first = run(busy[busy["time"] <= START + 98 * DAY], target="y", state=tmp_path, webhook=url).episodes
        assert [post["id"] for post in posts] == first["id"][first["ended"].isna()].tolist()
        run(busy, state=tmp_path)
        assert [post["ended"] for post in posts if post["kind"] == "silent"] == [None, "2023-04-13"]
        posts.clear()
        history = run(busy, target="y", webhook=url).episodes
        assert len(posts) == history["ended"].isna().sum() < len(history)
        server.shutdown()
