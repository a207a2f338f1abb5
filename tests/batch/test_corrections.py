"""A nightly job whose rows come late, early, corrected or in parts. One run on the true rows is the oracle."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import flockcast
from flockcast import run
from flockcast.batch import saved

DAYS = pd.date_range("2024-01-01", periods=130)
TILL = {"duplicates": "sum", "fill": 0, "graph": "none", "horizon": 2}


def shops(names="abc", times=DAYS):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"time": times.repeat(len(names)), "site": [*names] * len(times)})
    return table.assign(y=(100 + 20 * np.sin(table["time"].dt.day_of_week) + rng.normal(0, 3, len(table))).round(1))


def until(table, day, since=0):
    return table[table["time"].between(DAYS[since], DAYS[day])]


def but_a(table):
    return table[table["site"] != "a"].reset_index(drop=True)


def assert_same(result, whole):
    assert_frame_equal(result.latest, whole.latest, check_exact=True)
    assert result.metrics["sites"] == whole.metrics["sites"]
    ours, theirs = (own.episodes.query("kind != 'silent'").reset_index(drop=True) for own in (result, whole))
    assert_frame_equal(ours, theirs, check_dtype=False)  # but a silence that was told stays, ended


@pytest.mark.parametrize("flags", [{"graph": "none"}, {"graph": "ring"}, {"trainer": "pf", "hidden": 1}, {}])
def test_a_corrected_week_is_learnt_in_its_place(tmp_path, flags):
    true, flags = shops(), flags | {"horizon": 3, "total": True, "sum_over": 3}
    wrong = true.assign(y=true["y"].mask(true["time"].between(DAYS[113], DAYS[119]) & (true["site"] == "a"), 300))
    first = run(until(wrong, 119), state=tmp_path / "s", out=tmp_path, **flags)
    assert len(first.episodes)
    written = (tmp_path / "forecasts.csv").read_bytes()
    second, whole = (
        run(until(true, 122, 113), state=tmp_path / "s", out=tmp_path),
        run(until(true, 122), out=tmp_path / "w", **flags),
    )
    assert_same(second, whole)
    assert "Readings that correct a step or fill a gap, learnt in their place: 7." in second.notes
    assert (tmp_path / "forecasts.csv").read_bytes().startswith(written)
    for ours, theirs in ((second.forecasts, whole.forecasts), (second.sums, whole.sums)):
        assert_frame_equal(ours, theirs[theirs["cutoff"] > DAYS[119]].reset_index(drop=True))
    assert_frame_equal(flockcast.load(tmp_path / "s").latest, whole.latest, check_exact=True)


def test_a_night_that_is_run_twice_changes_nothing(tmp_path):
    table = shops()
    table.loc[len(table) - 9, "y"] = -9999
    flags = {
        "state": tmp_path / "s",
        "out": tmp_path / "o",
        "total": True,
        "sum_over": 2,
        "horizon": 2,
        "score_from": "last",
    }
    run(until(table, 100), **flags)
    seen = []
    for _ in range(2):
        run(until(table, 129, 95).query("site != 'b' or time < '2024-04-20'"), **flags)
        seen.append({path.name: path.read_bytes() for path in (tmp_path / "o").glob("*.*") if path.is_file()})
    assert seen[0] == seen[1]
    assert b"glitch" in seen[0]["alerts.csv"] and b"silent" in seen[0]["alerts.csv"]


@pytest.mark.parametrize("lateness", [0, 5, 48])
def test_rows_older_than_the_lateness_are_skipped(tmp_path, lateness):
    table = shops("a")
    run(table, state=tmp_path, lateness=lateness)
    result = run(table.assign(y=table["y"] + 1), state=tmp_path)
    assert f"Skipped {129 - lateness} rows at or before their site's last cutoff." in result.notes
    assert_same(result, run(table.assign(y=table["y"] + (table.index >= 129 - lateness))))


def test_a_site_that_is_far_behind_has_its_own_window(tmp_path):
    table, flags = shops(), {"graph": "none", "lateness": 5, "horizon": 2, "sum_over": 2}
    for night in (60, 63, 75, 76, 90):
        true = pd.concat([until(table.query("site != 'b'"), night + 30), until(table.query("site == 'b'"), night)])
        wrong = true.assign(y=true["y"].mask((true["site"] == "b") & (true["time"] == DAYS[night - 2]), 150))
        run(wrong, state=tmp_path, **flags)
        assert_same(run(true, state=tmp_path), run(true, **flags))
    assert list(saved.opened(tmp_path).backups) == ["b"]
    assert_same(run(table, state=tmp_path), run(table, **flags))
    assert not saved.opened(tmp_path).backups


def test_an_early_sale_touches_only_its_site(tmp_path):
    table, early = shops(), pd.DataFrame({"time": [DAYS[108]], "site": "a", "y": 1.0})
    run(until(table, 99), state=tmp_path, **TILL)
    ours = run(pd.concat([until(table, 100, 100), early]), state=tmp_path).latest
    assert_frame_equal(but_a(ours), but_a(run(until(table, 100), **TILL).latest))
    assert_same(run(until(table, 110, 101), state=tmp_path), run(until(table, 110), **TILL))


def test_a_file_that_comes_a_night_late_replaces_the_zero(tmp_path):
    table = shops()
    first = run(until(table, 100).query("site != 'b' or time < @DAYS[100]"), state=tmp_path, **TILL)
    assert first.forecasts.query("site == 'b' and time == @DAYS[100]")["actual"].eq(0).all()
    assert_same(run(until(table, 101, 100), state=tmp_path), run(until(table, 101), **TILL))


@pytest.mark.parametrize("alone", [False, True])
def test_rows_of_next_year_move_neither_the_total_nor_their_sites_next_rows(tmp_path, alone):
    table, flags = shops(), {"total": True, "graph": "none", "horizon": 2}
    wrong = pd.DataFrame({"time": pd.to_datetime(["2025-04-11", "2025-04-12"]), "site": "a", "y": 100.0})
    run(until(table, 99 + alone), state=tmp_path, **flags)
    ours = run(wrong if alone else pd.concat([until(table, 100, 100), wrong]), state=tmp_path).latest
    assert_frame_equal(but_a(ours), but_a(run(until(table, 100), **flags).latest))
    result = run(until(table, 102, 101), state=tmp_path)
    assert_same(result, run(until(table, 102), **flags))
    assert result.forecasts.groupby("site").size().tolist() == [4] * 4
    assert any("'a' from 2025-04-11" in note for note in result.notes)


def test_forget_undoes_what_a_site_did_to_the_total(tmp_path):
    table, flags = shops(), {"total": True, "graph": "none"}
    run(until(table, 60), state=tmp_path, **flags)
    run(shops("a", pd.date_range("2025-01-01", periods=120)), state=tmp_path)
    flockcast.load(tmp_path).forget("a")
    result = run(until(table, 65, 61).query("site != 'a'"), state=tmp_path)
    made = result.latest.set_index("site")
    assert (made["cutoff"] == DAYS[65]).all() and (result.forecasts["site"] == "total").sum() == 5
    assert made["forecast"]["total"] == pytest.approx(made["forecast"][["b", "c"]].sum())


@pytest.mark.parametrize("step", ["1h", "15min"])
def test_a_row_that_is_a_day_early_costs_no_real_row(tmp_path, step):
    table = shops("a", pd.date_range("2024-01-01", periods=300, freq=step))
    early = table[table["time"] == table["time"][150] + pd.Timedelta(days=1)].assign(y=50.0)
    for night in (table[:150], pd.concat([table[150:151], early]), table[151:160], table[160:]):
        result = run(night, state=tmp_path)
    assert_same(result, run(table))


@pytest.mark.parametrize("flags", [{}, {"fill": 0}])
def test_part_of_a_month_is_an_open_step(tmp_path, flags):
    table, flags = shops("ab", pd.date_range("2022-01-01", "2024-03-31")), flags | {"every": "1mo", "duplicates": "sum"}
    first = run(table[table["time"] <= "2024-03-10"], state=tmp_path, **flags)
    assert (first.latest["cutoff"] == "2024-02-01").all() and any("still open" in note for note in first.notes)
    second = run(table[table["time"] > "2024-03-10"], state=tmp_path)
    assert (second.forecasts["cutoff"] == "2024-03-01").all()
    assert_same(second, run(table, **flags))


def test_a_first_file_may_have_no_whole_step(tmp_path):
    table, flags = shops("a"), {"every": "1mo", "duplicates": "sum"}
    assert run(table[:10], state=tmp_path / "s", out=tmp_path, **flags).latest.empty
    assert_same(run(table[10:], state=tmp_path / "s"), run(table, **flags))


def test_later_sales_add_to_a_files_last_day(tmp_path):
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(np.random.default_rng(0).uniform(0, 30, 400)), "D")
    table = pd.DataFrame({"time": times.round("s"), "y": 1.0})
    first = run(table[:-3], state=tmp_path, every="1d", **TILL)
    assert first.latest["cutoff"][0] == DAYS[29]
    assert_same(run(table[-3:], state=tmp_path), run(table, every="1d", **TILL))


def test_a_week_has_six_days_at_a_shop_that_shuts_on_sundays():
    table = shops("a").assign(y=100.0)
    result = run(table[table["time"].dt.day_of_week < 6], horizon=7, sum_over=7, cutoffs="last")
    assert result.sums["forecast"][0] == pytest.approx(600, rel=0.02)
    assert any("1 of 7 steps" in note for note in result.notes)


def test_sundays_are_found_over_nights_that_keep_few_rows(tmp_path):
    table = shops("a").assign(y=100.0).query("time.dt.day_of_week < 6")
    for first in range(0, 70, 7):
        result = run(until(table, first + 6, first), state=tmp_path, horizon=7, sum_over=7, lateness=5, every="1d")
    assert result.sums["forecast"].iloc[-1] == pytest.approx(600, rel=0.03)


@pytest.mark.parametrize(("graph", "first"), [(None, 20), (None, 110), ("ring", 20)])
def test_a_site_that_joins_on_a_later_night_changes_nothing(tmp_path, graph, first):
    table = shops("abcde").query("site != 'c' or time >= @DAYS[@first]")
    for night in (until(table, first - 1), until(table, 129, first)):
        result = run(night, state=tmp_path, graph=graph)
    assert_same(result, run(table, graph=graph))


def receipts():
    """With dates alone, and six sales a day."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"time": DAYS[:40].repeat(6), "y": rng.integers(1, 400, 240)})
    return table.assign(revenue=table["y"] * 3, paid=rng.choice(["cash", "card"], 240), receipt=range(1, 241))


@pytest.mark.parametrize("key", ["receipt", "till"])
def test_a_late_sale_adds_to_its_day_and_a_corrected_one_replaces_itself(tmp_path, key):
    true, flags = receipts(), TILL | {"target": "y"}
    true = true if key == "receipt" else true.drop(columns="receipt").assign(till=[*"ABCDEF"] * 40)
    wrong = true.drop([200, 236, 237, 238, 239])
    wrong.loc[210, ["y", "revenue"]] = 1000, 3000
    assert any(f"go by '{key}'," in note for note in run(wrong, state=tmp_path, **flags).notes)
    for _ in range(2):
        assert_same(run(true.loc[[200, 210, 235, 236, 237, 238, 239]], state=tmp_path), run(true, **flags))


@pytest.mark.parametrize("numbered", [False, True])
def test_a_day_whose_sales_have_no_keys_is_replaced_whole(tmp_path, numbered):
    def export(rows):
        return rows.assign(row=range(len(rows))) if numbered else rows

    first, flags = receipts().drop(columns="receipt"), TILL | {"target": "y"}
    run(export(first), state=tmp_path, **flags)
    result = run(export(first[228:-1]), state=tmp_path)
    assert_same(result, run(first[:-1], **flags))
    assert any("replaced by fewer: 1." in note for note in result.notes)
