"""Episodes: what raises one, what does not, and that they are the same however the rows come."""

from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from incidents import INCIDENTS, KNOWN, clean, with_incident
from kinds import trends
from msgspec.structs import replace

import flockcast
from flockcast import Fleet, Forecaster, InputError
from flockcast.model.monitors.episodes import Episode
from flockcast.model.monitors.log import KEPT, EpisodeLog


def learnt(table, **options):
    model = Forecaster(known=[name for name in KNOWN if name in table], **options)
    model.learn_many(table.drop(columns="noise"), target="y")
    return model


def rows_of(table, column, **options):
    return table["time"].searchsorted(learnt(table, **options).episodes[column].dropna()).tolist()


def eventful():
    table = clean(3, 1300, weather=False)
    table.loc[500, "y"] = -9999
    table.loc[700:710, "y"] -= 30
    table.loc[900:910, "y"] = np.nan
    table.loc[1100:1160, "y"] = 101.0
    return table


@pytest.mark.parametrize(  # with weather, much of a forecast's error is its own, and stays when the noise falls
    ("kind", "weather"), [case for case in product(INCIDENTS, [False, True]) if case != ("less noise", True)]
)
def test_an_incident_raises_an_episode_in_time(kind, weather):
    found = 0
    for seed in range(3):
        table, start = with_incident(clean(seed, 2200, weather=weather), kind, 1200)
        found += any(row >= start for row in rows_of(table[: start + INCIDENTS[kind][1] + 1], "raised"))
    assert found >= 3 - weather


def test_clean_series_raise_under_one_episode_in_2000_rows():
    tables = [clean(seed) for seed in range(3)] + [clean(seed, 1500, "D") for seed in range(4)]
    assert sum(len(learnt(table).episodes) for table in tables) < sum(map(len, tables)) / 2000


def test_weather_that_was_never_seen_is_no_incident():
    table = clean(0, 1600)
    cold = 25 * np.exp(-(((table.index - 1400) / 12) ** 2))
    heating = 1.5 * (16 - table["temperature"] + cold).clip(0) - 1.5 * (16 - table["temperature"]).clip(0)
    assert rows_of(table.assign(temperature=table["temperature"] - cold, y=table["y"] + heating), "raised") == []


def test_an_outage_on_a_holiday_is_still_found():
    table = clean(0, 2400, weather=False)
    table["holiday"] = (table.index // 24 % 14 == 9) * 1
    table["y"] -= 10 * table["holiday"]
    assert rows_of(table, "raised") == []
    table.loc[2238:2242, "y"] -= 80
    assert rows_of(table, "raised") == [2238]


def test_each_incident_is_one_episode_with_its_kind_and_end():
    table = eventful()
    episodes = learnt(table).episodes
    assert table["time"].searchsorted(episodes["raised"])[:3].tolist() == [500, 700, 902]
    assert episodes["kind"][[0, 2]].tolist() == ["glitch", "silent"]
    assert len(episodes) == 4
    assert (episodes["ended"][:-1].to_numpy() <= episodes["raised"][1:].to_numpy()).all()
    assert episodes["ended"][2] == table["time"][911]
    assert "-9,999" in episodes["text"][0]
    assert episodes["id"].is_unique
    assert (episodes["score"] >= 1).all()


def test_an_incident_does_not_hide_the_next_like_it():
    table = clean(0, 2000, weather=False)
    for start in (800, 1500):
        table.loc[start : start + 5, "y"] -= 50
    assert rows_of(table, "raised") == [800, 1500]


def test_a_site_whose_habit_is_to_spike_soon_stops_raising():
    table = clean(0, 4000, weather=False)
    spikes = np.sort(np.random.default_rng(0).choice(4000, 40))
    table.loc[spikes, "y"] += 40
    pairs = spikes[1:][np.diff(spikes) == 1]  # two in a row are no habit
    assert not [row for row in rows_of(table, "raised") if row >= 1500 and np.abs(row - pairs).min() > 1]


def test_a_lasting_shift_ends_and_leaves_the_site_alert():
    table = clean(0, 2000, weather=False)
    table.loc[600:, "y"] += 100
    table.loc[1800:1812, "y"] -= 30
    assert rows_of(table, "raised") == [600, pytest.approx(1800, abs=2)]
    assert 700 < rows_of(table, "ended")[0] < 900


def test_a_spike_interrupts_a_slow_episode():
    table, start = with_incident(clean(1, 1400, weather=False), "less noise", 1200)
    table.loc[start + 150, "y"] += 40
    raised, ended = (rows_of(table, column) for column in ("raised", "ended"))
    assert start < raised[0] < raised[1] == ended[0] == start + 150


def test_growth_and_small_counts_are_no_incidents():
    table, rng = clean(0, 1500, "D", weather=False), np.random.default_rng(0)
    kinds = table["y"] * 2 ** (table.index / 700), rng.poisson(0.2, 1500), rng.poisson(20, 1500)
    assert sum(len(rows_of(table.assign(y=y), "raised")) for y in kinds) <= 2


@pytest.mark.parametrize("value", [0.0, 5.0, 1e12])
def test_a_constant_series_raises_nothing(value):
    assert rows_of(clean(0, 600, weather=False).assign(y=value), "raised") == []


def test_a_higher_sensitivity_finds_a_smaller_spike():
    table, least = clean(0, 1201, weather=False), []
    for level in ("low", "normal", "high"):
        before = learnt(table[:1200], sensitivity=level).to_bytes()
        for size in range(40):
            model = Forecaster.from_bytes(before)
            model.learn_one(table["y"][1200] + size)
            if (model.episodes["raised"] == table["time"][1200]).any():
                least.append(size)
                break
    assert least[0] > least[1] > least[2]


def test_cutting_the_rows_short_changes_nothing_before_the_cut():
    table = eventful()
    whole = learnt(table).episodes.drop(columns="ended")
    for cut in (501, 703, 1000):
        short = learnt(table[:cut]).episodes.drop(columns="ended")
        pd.testing.assert_frame_equal(short, whole[whole["raised"] < table["time"][cut]])


def test_they_are_the_same_in_a_run_a_row_at_a_time_and_across_a_restart():
    table, options = eventful().drop(columns="noise"), {"horizon": 3, "alert_above": 121}
    model = Forecaster(**options)
    for row, (time, y) in enumerate(table.itertuples(index=False)):
        model = Forecaster.from_bytes(model.to_bytes()) if row in (2, 505, 705, 905) else model
        model.learn_one(y, time=time)
    ran = flockcast.run(table, cutoffs="last", **options).episodes
    assert {"expected", "glitch", "silent"} <= set(ran["kind"])
    same = ["raised", "kind", "ended", "time", "score", "actual", "text"]
    ours, theirs = (own[same].sort_values(same[:2], ignore_index=True) for own in (model.episodes, ran))
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False)


def test_a_censored_reading_raises_nothing():
    table = clean(0, 900, weather=False)
    table["out"] = (table.index >= 800) & (table.index < 840)
    table.loc[table["out"], "y"] = 0.0
    many, one = Forecaster(), Forecaster()
    many.learn_many(table.drop(columns="noise"), censored="out")
    for row in table.itertuples():
        one.learn_one(row.y, time=row.time, censored=row.out)
    assert many.episodes.empty
    assert one.episodes.empty
    np.testing.assert_allclose(one.forecast(), many.forecast(), rtol=1e-6)
    with pytest.raises(InputError, match="censored must be true or false"):
        one.learn_one(1.0, censored=2)


def rising(rows=900):
    table = clean(0, rows, weather=False)
    return table.assign(y=100 + 20 * np.sin(2 * np.pi * table.index / 24) + 0.1 * table.index + table["noise"] / 4)


def test_a_limit_that_will_be_passed_tomorrow_is_warned_of_today():
    table = rising()
    passed = table["time"][np.argmax(table["y"] > 190)]
    (warning,) = learnt(table, horizon=24, alert_above=190).episodes.itertuples()
    assert (warning.kind, pd.isna(warning.ended)) == ("expected", True)
    assert pd.Timedelta(hours=12) <= passed - warning.raised <= pd.Timedelta(hours=49)
    assert warning.raised < warning.time <= warning.raised + pd.Timedelta(hours=24)
    assert warning.forecast > 190
    assert "above the limit of 190" in warning.text
    assert learnt(table, horizon=24, alert_above=260, alert_below=20, alert_chance=0.1).episodes.empty


def test_a_lower_chance_warns_sooner_and_a_lower_limit_mirrors_an_upper():
    table = rising().assign(y=lambda table: table["y"] + table["noise"])
    unlikely, likely = (rows_of(table, "raised", horizon=24, alert_above=190, alert_chance=p)[0] for p in (0.05, 0.9))
    assert unlikely < likely
    falling = table.assign(y=400 - table["y"])
    assert abs(rows_of(falling, "raised", horizon=24, alert_below=210, alert_chance=0.9)[0] - likely) <= 26


def test_a_limit_may_be_a_column_which_is_no_covariate():
    table = rising()
    limited = learnt(table.assign(capacity=np.where(table.index < 850, 190, 300)), horizon=24, alert_above="capacity")
    fixed = learnt(table, horizon=24, alert_above=190)
    assert limited.episodes["raised"].tolist() == fixed.episodes["raised"].tolist()
    assert limited.episodes["ended"].tolist() == [table["time"][850]]
    np.testing.assert_array_equal(limited.forecast(), fixed.forecast())
    limited.learn_one(200.0, {"capacity": 150})
    limited.learn_one(200.0)
    assert limited.episodes["ended"].isna().tolist()[:2] == [False, True]
    with pytest.raises(InputError, match="'capasity', which the first row"):
        learnt(table.assign(capacity=1), alert_above="capasity")


def test_one_event_at_many_sites():
    fleet = Fleet(Forecaster(seasons=[24]), nx.empty_graph(5))
    readings = np.array([clean(node, 700, weather=False)["y"] for node in fleet])
    readings[:4, 600:605] -= 50
    readings[4, 650] += 50
    for column in readings.T:
        fleet.learn_one(dict(enumerate(column)))
    episodes = Fleet.from_bytes(fleet.to_bytes()).episodes.query("raised >= 600")
    assert episodes["site"].tolist() == [0, 1, 2, 3, 4]
    assert episodes["event"].tolist() == [episodes["event"].iloc[0]] * 4 + [""]
    assert episodes["event"].iloc[0]
    assert fleet[4].episodes["raised"].iloc[-1] == 650


def episode(site, raised, ended=None, kind="unusual"):
    return Episode(site, kind, raised, ended, raised, 1.0, 1.0, 1.0, f"{site}{raised}{kind}", "")


def test_the_log_passes_over_repeats_and_keeps_one_incident_open():
    log, first = EpisodeLog(), episode("a", 1)
    assert log.note([first], 1) == [first]
    assert log.note([first], 1) == []
    assert len(log.note([episode("a", 2, kind="expected")], 1)) == 1
    assert log.note([episode("a", 5, kind="silent")], 1)[0] == replace(first, ended=5)
    assert [own.kind for own in log.open()] == ["expected", "silent"]
    assert [own.ended for own in log.take_changed()] == [5, None, None]
    log.note(log.withdrawn("a", [episode("a", 2, kind="expected")], 9), 1)
    assert [own.ended for own in log.of("a")] == [5, None, 9]


def test_the_log_is_bounded_and_keeps_what_is_open():
    log = EpisodeLog()
    log.note([episode("a", 0, kind="expected"), *(episode("a", tick, tick + 1) for tick in range(1, 400, 2))], 1)
    assert len(log.all()) == KEPT
    assert len(log.open()) == 1


def test_events_do_not_depend_on_how_the_episodes_are_batched():
    rng = np.random.default_rng(0)
    episodes = sorted(
        {episode(f"s{rng.integers(8)}", int(rng.integers(100))) for _ in range(60)}, key=lambda e: e.raised
    )
    at_once, by_tick = EpisodeLog(), EpisodeLog()
    at_once.note(episodes, 8)
    for tick in range(100):
        by_tick = EpisodeLog(saved=by_tick.all())
        by_tick.note([own for own in episodes if own.raised == tick], 8)
    assert by_tick.all() == at_once.all()
    assert len({own.event for own in at_once.all()}) > 2


@pytest.mark.parametrize("make", [trends.disk_sawtooth, trends.counter_restart, trends.midnight_counter])
def test_a_usual_clearing_or_reset_is_no_incident(make):
    table = make(np.random.default_rng(0)).table
    resets = np.flatnonzero(np.diff(table["y"]) < -0.2 * np.ptp(table["y"])) + 1
    raised = table["time"].searchsorted(flockcast.run(table, horizon=12, cutoffs="last").episodes["raised"])
    assert resets[0] in raised or make is trends.midnight_counter  # which comes before a day has been seen
    assert not [row for row in raised for reset in resets[2:] if 0 <= row - reset < 24]
