"""Devices that lag, buffer, repeat, correct, jump and return, against a service in this process."""

import random
import shutil
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from msgspec import msgpack
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from test_service import FLAGS, WINDOW, answer, bands, finish, new_core

from flockcast import storage
from flockcast.errors import InputError
from flockcast.readings.calendar import Calendar
from flockcast.readings.steps import Rule
from flockcast.serve.engine import backup, durable, restoring
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.files import Files
from flockcast.serve.engine.parsing import Reader
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import REFUSED, Outcome, Rules, Timeline
from flockcast.serve.flock.model import from_flags
from flockcast.serve.gateway import page, queue, silence, views
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.worker import Worker
from flockcast.storage import arrays


def row(site, tick, error=0.0):
    noise = np.random.default_rng([ord(site[0]), tick]).normal()
    return Row(site, tick, float(20 + 5 * np.sin(tick * np.pi / 12) + 0.3 * noise + error), (), True)


def in_order(rows, **flags):
    core = new_core(**flags)
    core.admit(sorted(rows, key=lambda one: one.tick), WINDOW)
    return core


def device(site, rng, ticks):
    """The batches of one device."""
    buffer, tick = [], 0
    while tick < ticks or buffer:
        trouble = rng.choice(["lag", "repeat", "correct", "jump", "outage", "return", None], p=[0.04] * 6 + [0.76])
        batch = [row(site, tick)] if trouble != "lag" else []
        if trouble in ("lag", "repeat"):
            buffer.insert(rng.integers(len(buffer) + 1), tick)
        elif trouble == "correct":
            batch.append(row(site, max(tick - int(rng.integers(1, 20)), 0), rng.normal()))
        elif trouble == "jump":
            yield [row(site, tick + int(rng.integers(14, 90)), rng.normal())]
        elif trouble in ("outage", "return") and tick < ticks:
            missed = range(tick + 1, (tick := tick + int(rng.integers(5, 40))) + 1)
            buffer += list(missed)[:: rng.choice([1, -1])] if trouble == "outage" else []
        tick += 1
        yield batch
        if count := rng.integers(4):
            yield [row(site, late) for late in buffer[:count]]
            del buffer[:count]


@pytest.mark.parametrize("seed", range(2))
def test_forecasts_are_those_of_the_accepted_rows_in_order(tmp_path, monkeypatch, seed):
    """With kills and backups between. A row is held only while its site has not reached its time."""
    monkeypatch.setattr("flockcast.serve.engine.site.SPAN", 24)
    monkeypatch.setattr("flockcast.serve.engine.core.STEP", 2)  # so that replays and previews pause
    monkeypatch.setattr(durable, "ROWS_EACH", 16)
    monkeypatch.setattr(restoring, "LOADED", 1)
    rng, accepted, checked = np.random.default_rng(seed), {"a": {}, "b": {}}, 0
    (folder := tmp_path / "0").mkdir()
    (folder / "service.toml").touch()
    service = Service(Files(folder), new_core(), window=13)
    devices = {site: device(site, rng, 160) for site in accepted}
    for turn in range(1, 10_000):
        site = rng.choice(list(devices)).item()
        if (batch := next(devices[site], None)) is None:
            break
        for one, outcome in zip(batch, service.submit(batch), strict=True):
            accepted[site] |= {} if outcome in REFUSED else {one.tick: one}
        service.core.step()
        service.save_some()
        if (action := rng.random()) < 0.02:
            copy = tmp_path / str(turn)
            if action < 0.01:
                backup.back_up(folder, copy)
            else:  # as a kill leaves it
                service._collect(down_to=0)
                shutil.copytree(folder, copy)
            service.close()
            folder, service = copy, Service(Files(copy), new_core(), window=13)
        elif action < 0.07 and accepted[site]:
            cutoff, line = views.forecast(service.core, site)["cutoff"], service.core.sites[site].timeline
            assert all(tick <= cutoff or tick in line.held for tick in accepted[site])
            expected = in_order(one for one in accepted[site].values() if one.tick <= cutoff)
            assert_array_equal(bands(service.core, site), bands(expected, site))
            checked += 1
    service.close()
    assert checked > 3


@pytest.mark.parametrize("live_rows", [1, 3])
@pytest.mark.parametrize("order", [1, -1])
def test_a_buffer_is_taken_whole_between_live_rows(order, live_rows):
    core, live, sent = new_core(), iter(range(250, 1000)), [row("a", tick) for tick in range(100)]
    core.admit(sent, WINDOW)
    for tick in range(100, 250)[::order]:
        for one in [*(row("a", next(live)) for _ in range(live_rows)), row("a", tick)]:
            assert core.admit([one], WINDOW)[0] not in REFUSED
            sent.append(one)
        if tick % 40 == 0:
            finish(core)
    assert_array_equal(bands(core, "a"), bands(in_order(sent), "a"))


def admitted(line, ticks, now):
    return [line.admit(row("a", tick), Rules(WINDOW, None, 20_000, now)) for tick in ticks]


@pytest.mark.parametrize("before", [[], [99], [97, 98, 99]])
def test_rows_ahead_of_the_clock_wait_for_their_time(before):
    line = Timeline()
    admitted(line, [*before, 120, *[121] * bool(before), 100, 101], now=101)
    assert (line.latest, min(line.held)) == (101, 120)
    for tick in range(102, 120):
        admitted(line, [tick], now=tick)
        assert line.latest == tick
    admitted(line, [122], now=122)
    assert (line.rows[120], line.held) == (row("a", 120), {})


def test_a_site_whose_clock_is_ahead_goes_on():
    always, changed = Timeline(), Timeline()
    for now in (100, 105, 130, 300, 301):
        admitted(always, [now + 9], now)
        assert always.latest == now + 9
    for now in range(100, 120):
        admitted(changed, [now + 60 * (now > 103)], now)
    assert (changed.latest, len(changed.rows)) == (179, 20)


@pytest.mark.parametrize("way", ["mean", "sum"])
def test_ten_second_rows_give_the_forecasts_of_the_rows_combined(way):
    rng, flags = np.random.default_rng(0), {"every": "1min", "past": "x", "known": "k"}
    times = pd.date_range("2024-03-01", periods=6 * 80, freq="10s", tz="UTC")
    table = pd.DataFrame({"time": times, "site": "a", "x": rng.normal(size=len(times)), "k": rng.random(len(times))})
    table["y"] = 20 + table["x"] + rng.normal(size=len(table))
    table = table.drop(range(120, 170))
    combined = table.resample("1min", on="time").agg({"y": way, "x": "mean", "k": "mean"}).dropna()
    model, core, clean = from_flags(FLAGS | flags), new_core(**flags), new_core(**flags)
    rows = Reader(model.columns, model.calendar, containing=True).batch(table.to_dict("records"))
    core.admit(rows[:5], WINDOW, duplicates=way)
    assert views.forecast(core, "a") is None
    for number in np.argsort(np.arange(len(rows)) + rng.choice([0, 30], len(rows), p=[0.9, 0.1])):
        again = [rows[max(number - 9, 0)]] * int(number % 3 == 0)
        assert not {*core.admit([rows[number], *again], WINDOW, duplicates=way)} & {*REFUSED}
        core.step()
    reader = Reader(model.columns, model.calendar)
    clean.admit(reader.batch(combined.reset_index().assign(site="a").to_dict("records")), WINDOW)
    assert views.forecast(core, "a")["cutoff"] == "2024-03-01T01:19:00+00:00"
    assert_allclose(bands(core, "a"), bands(clean, "a"), rtol=1e-6)


def test_a_step_ends_with_a_jump_and_goes_on_if_that_was_wrong():
    core, reading = new_core(), lambda tick, moment: replace(row("a", tick), moment=moment)
    for ticks, moment, cutoff in [(range(9), 0, 8), ([500], 0, 8), ([8], 1, 8), ([9], 0, 9)]:
        core.admit([reading(tick, moment) for tick in ticks], WINDOW, duplicates="sum")
        assert views.forecast(core, "a")["cutoff"] == cutoff
    expected = [
        *(row("a", tick) for tick in range(8)),
        replace(row("a", 8), reading=2 * row("a", 8).reading),
        row("a", 9),
    ]
    assert_array_equal(bands(core, "a"), bands(in_order(expected), "a"))


@pytest.mark.parametrize(
    ("every", "times", "steps"),
    [
        ("1d", ["2024-03-30T23:30", "2024-03-31T00:00", "2024-03-31T23:59"], ["2024-03-30", *["2024-03-31"] * 2]),
        ("1mo", ["2024-01-31T23:00", "2024-02-01T00:00"], ["2024-01-01", "2024-02-01"]),
        ("ME", ["2024-01-31T23:00", "2024-02-01T00:00"], ["2024-01-31", "2024-02-29"]),
        ("1B", ["2024-03-01T23:00", "2024-03-04T00:10"], ["2024-03-01", "2024-03-04"]),
        ("10", [-0.5, 9.9, 10, 19], [-10, 0, 10, 10]),
    ],
)
def test_a_step_takes_the_readings_from_its_start_up_to_the_next(every, times, steps):
    model = from_flags(FLAGS | {"every": every} | ({} if every == "10" else {"timezone": "Europe/Paris"}))
    items = [{"site": "a", "time": time, "y": 1} for time in times]
    rows = Reader(model.columns, model.calendar, containing=True).batch(items)
    assert model.calendar.labels([one.tick for one in rows]).tolist() == steps


def test_a_long_gap_holds_up_neither_forecasts_nor_rows_of_other_sites(tmp_path, monkeypatch):
    monkeypatch.setattr(queue, "SLICE", 0)
    requests, flags = queue.RequestQueue(), {"graph": "ring", "share": "signals"}
    requests.closed = None
    with closing(Service(Files(tmp_path), new_core(**flags), WINDOW)) as service:
        worker, core = Worker(service, requests, Metrics(), capacity=2), service.core
        service.submit([row("a", tick) for tick in range(50)] + [row("b", tick) for tick in range(5_000, 5_050)])
        finish(core)
        for number, tick in enumerate([3_000, 3_001, 2_000]):  # a preview, the gap itself, and a replay of it
            service.submit([row("a", tick)])
            slow = requests.ask(lambda _: views.forecast_in_steps(core, "a"))
            worker.turn()
            kept = requests.submit([row("b", 5_050 + number)])
            quick = requests.ask(lambda _: views.forecast_in_steps(core, "b"))
            while not (kept.done() and quick.done()):
                worker.turn()
            assert not slow.done()
            while not slow.done():
                worker.turn()
            assert slow.result()["cutoff"] == max(tick, 3_000 + bool(number))


def test_only_some_rows_of_a_backlog_have_every_step_forecast():
    core = in_order([row("a", tick) for tick in range(400)], horizon=48)
    counts = [figures["count"] for figures in finish(core).scores.figures(["a"])[0]["a"].values()]
    assert counts[0] == 399
    assert all(25 < count < 45 for count in counts[1:])
    for tick in range(400, 420):  # once it is read, each new row has
        core.forecast("a")
        core.admit([row("a", tick)], WINDOW)
    assert finish(core).scores.figures(["a"])[0]["a"]["2"]["count"] >= counts[1] + 18


def test_the_page_has_every_accepted_row_and_names_a_site_that_has_only_one():
    steps = page.gather(in_order([row("new", 0), *(row("old", tick) for tick in range(200))]), "y")
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
    assert ([site.tick for site in end.value.value.sites], end.value.value.waiting) == ([0, 199], [])


def stored(folder, sites="abc", ticks=60):
    """As a kill leaves it: with checkpoints, a trimmed journal, and later rows."""
    (live := folder.with_name("live")).mkdir()
    (live / "service.toml").touch()
    with closing(Service(Files(live), new_core(), WINDOW)) as service:
        for tick in range(ticks):
            service.submit([row(site, tick) for site in sites])
            if tick == ticks // 2:
                finish(service.core)
                service.save_all()
                service.save_some()
        return shutil.copytree(live, folder)


@pytest.mark.parametrize(("damage", "loaded"), [("flip", 9), ("flip", 0), ("cut", 0), ("empty", 9), ("lose", 9)])
def test_a_damaged_checkpoint_costs_only_its_site(tmp_path, caplog, monkeypatch, damage, loaded):
    monkeypatch.setattr(restoring, "LOADED", loaded)
    path = Files(folder := stored(tmp_path / "killed")).of("b")
    data = path.read_bytes()
    damaged = {"flip": data[:9999] + bytes([data[9999] ^ 1]) + data[10_000:], "cut": data[:999], "empty": b""}.get(
        damage
    )
    path.unlink() if damaged is None else path.write_bytes(damaged)
    for count in (1, 0):
        with closing(Service(Files(folder), new_core(), WINDOW)) as service:
            service.restorer.load_some(60)
            assert service.restorer.damaged == count
            assert_array_equal(bands(service.core, "a"), bands(in_order(row("a", tick) for tick in range(60)), "a"))
            assert views.forecast(service.core, "b")["cutoff"] == 59
    assert path.name in caplog.text
    assert "'b'" in caplog.text
    assert damaged is None or path.with_suffix(".damaged").read_bytes() == damaged


def test_a_stop_that_runs_out_of_time_leaves_its_rows_in_the_journal(tmp_path, monkeypatch):
    monkeypatch.setattr(durable, "SAVED_AT_STOP", -1)
    Service(Files(folder := stored(tmp_path / "killed")), new_core(), WINDOW).close()
    with closing(Service(Files(folder), new_core(), WINDOW)) as service:
        assert service.core.behind
        assert_array_equal(bands(service.core, "c"), bands(in_order(row("c", tick) for tick in range(60)), "c"))


def test_a_later_releases_checkpoint_is_not_taken_for_damage(tmp_path):
    path = Files(folder := stored(tmp_path / "killed")).of("b")
    path.write_bytes(data := path.read_bytes()[:8] + b"\x63\0" + path.read_bytes()[10:])
    with pytest.raises(InputError, match="format version 99"):
        Service(Files(folder), new_core(), WINDOW)
    assert path.read_bytes() == data


def test_a_slow_backup_has_every_row_up_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(durable, "ROWS_EACH", 2)
    copy_file, sent = backup._copy, [60]

    def slowly(path, target):
        copy_file(path, target)
        if path.suffix == ".state":
            for tick in range(sent[0], sent[0] + 10):
                service.submit([row(site, tick) for site in "abcd"])
                service.save_all()
                service.save_some()
            sent[0] += 10

    monkeypatch.setattr(backup, "_copy", slowly)
    with closing(Service(Files(folder := stored(tmp_path / "state")), new_core(), WINDOW)) as service:
        backup.back_up(folder, tmp_path / "copy")
        with closing(Service(Files(tmp_path / "copy"), new_core(), WINDOW)) as restored:
            assert (sent, restored.restorer.damaged) == ([90], 0)
            for site in "abcd":
                assert_array_equal(bands(restored.core, site), bands(service.core, site))


def test_mistakes_in_a_backup(tmp_path, flockcast):
    folder = stored(tmp_path / "state")
    assert "MB" in flockcast("backup", folder, tmp_path / "copy")
    assert "exists" in flockcast("backup", folder, tmp_path / "copy", status=2)
    assert "inside" in flockcast("backup", folder, folder / "copy", status=2)
    assert "not the folder" in flockcast("backup", tmp_path / "none", tmp_path / "other", status=2)


def test_an_episode_keeps_its_id_through_late_rows_and_a_restart(tmp_path):
    rows, told = [row("a", tick, 30.0 * (400 <= tick < 412)) for tick in range(520)], []

    def opened():
        core = new_core()
        core.episodes.listener = told.extend
        return closing(Service(Files(tmp_path), core, WINDOW))

    with opened() as service:
        for batch in (rows[:400] + rows[402:406], rows[400:402]):
            service.submit(batch)
            finish(service.core)
    with opened() as service:
        service.submit(rows[406:])
        finish(service.core)
    raised, ended = (one for one in told if 398 <= one.raised <= 404)
    assert (raised.id, raised.ended, ended.ended > 404) == (ended.id, None, True)


def test_a_buffer_ends_the_silence_that_the_clock_found():
    core = finish(in_order([row("a", tick) for tick in range(50)] + [row(s, t) for s in "bc" for t in range(70)]))
    (alert,) = silence.alerts(core, unheard_since=np.inf)
    core.episodes.note_silences([alert])
    assert [(one.site, one.kind) for one in core.episodes.log.open()] == [("a", "silent")]
    assert core.admit([row("a", tick) for tick in range(50, 70)], WINDOW) == [Outcome.NEW] * 20
    assert finish(core).episodes.log.open() == []


@pytest.mark.parametrize("duplicates", [None, "sum"])
def test_no_order_of_times_loses_an_accepted_row(duplicates):
    for seed in range(50):
        rng, line, sent, now = random.Random(seed), Timeline(), {}, 1_000
        window, step = rng.choice([1, 2, 5, 20]), duplicates and Rule(Calendar("number", 1), duplicates)
        for _ in range(100):
            now += rng.choice([0, 1, 1, 1, 30])
            tick = now + rng.choice([0, 0, 0, 0, -1, -3, -10, -40, 4, 25, rng.randint(-60, 60)])
            one = Row("a", tick, float(rng.randint(1, 3)), (), True, rng.randint(0, 2) if duplicates else None)
            if line.admit(one, Rules(window, None, 20_000, now if seed % 2 else None, step)) not in REFUSED:
                sent.setdefault(tick, {})[one.moment] = one.reading
            line.make_steps()
            kept = line.rows | ({line.doubtful.tick: line.doubtful} if line.doubtful else {})
            expected = {tick: sum(own.values()) for tick, own in sent.items() if tick not in line.held}
            assert {tick: one.reading for tick, one in kept.items()} == expected
            assert line.held.keys() <= sent.keys()
            assert all(tick > line.newest for tick in line.held) or line.doubtful, seed
            if duplicates and line.cutoff is not None:
                assert line.complete == max((tick for tick in line.rows if tick < line.cutoff), default=None)


def test_records_are_stored_whole_and_read_by_their_fields():
    kind = np.dtype([("flag", "?"), ("band", [("low", "f8"), ("high", "f4", (2,))])], align=True)
    ours, theirs = np.zeros((1, 600), kind), np.ones((1, 600), kind)
    ours["band"]["high"][0, 5] = 1, 2
    tree = storage.unpack(storage.pack(arrays.to_tree({"all": ours, "some": ours[:, ::5]})), storage.Tree)
    assert tree["some"]["band"]["high"][0, 1].tolist() == [1, 2]
    arrays.restore({"all": theirs}, tree)
    assert_array_equal(theirs, ours)
    for field in (["x", "|O", [], 0], ["x", "<f8", [], 4], ["x", "<f8", [2**40], 0]):
        records = msgpack.Ext(2, msgpack.encode((msgpack.encode((8, [field])), [1], bytes(8))))
        with pytest.raises(ValueError):
            storage.unpack(storage.pack(records), object)


def test_alerts_are_of_every_accepted_row():
    core = in_order([row("a", tick, 1e6 * (tick == 150)) for tick in range(200)])
    assert core.behind
    assert 150 in [alert.tick for alert in answer(views.alerts(core, "a"))]
