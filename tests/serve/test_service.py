"""The service's core and its files, in this process. `run` is the oracle."""

import os
import shutil
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from common import synthetic
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal

from flockcast import run
from flockcast.errors import InputError
from flockcast.serve.engine.checkpoint import Checkpoint
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Files, Service
from flockcast.serve.engine.parsing import Reader
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.spill import PAGE, SpillFile
from flockcast.serve.engine.timeline import REFUSED, Outcome, Rules, Timeline
from flockcast.serve.flock.model import from_flags
from flockcast.serve.gateway import page, silence, views

FLAGS = {"target": "y", "time": "time", "site": "site", "every": "1", "seasons": "24", "horizon": 3, "graph": "none"}
WINDOW = 49


def new_core(store=None, **flags):
    return Core(*from_flags(FLAGS | flags), store=store)


def rows_of(table, **flags):
    model = from_flags(FLAGS | flags)
    return Reader(model.columns, model.calendar).batch(table.to_dict("records"))


def bands(core, site):
    return np.array(
        [[step[key] for key in ("forecast", "lower", "upper")] for step in views.forecast(core, site)["forecasts"]]
    )


def latest(result, site):
    return result.latest.query("site == @site")[["forecast", "lower", "upper"]].to_numpy()


def answer(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def finish(core):
    while core.behind:
        core.step()
    return core


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_rows_in_order_give_the_forecasts_of_run(size):
    table = synthetic(2, 400).assign(x=lambda rows: np.sin(rows["time"] / 5))
    table["y"] = (table["y"] + table["x"]).where(table["time"] < 397)
    table = table[~table["time"].isin([5, 6, 7, *range(100, 170)])]  # the second gap is longer than the lateness
    core, rows = new_core(known="x"), rows_of(table, known="x")
    core.admit(rows_of(table.assign(y=np.nan), known="x"), WINDOW)  # the plan, which `run` sees from the start
    for first in range(0, len(rows), size):
        assert not {*core.admit(rows[first : first + size], WINDOW)} & {*REFUSED}
        core.step()
    expected = run(table, **FLAGS, known="x")
    for site in ("s0000", "s0001"):
        assert_allclose(bands(core, site), latest(expected, site), rtol=1e-9)
    assert core.scores.figures(["s0000"])[0]["s0000"]["1"]["rmse"] == pytest.approx(
        expected.metrics["sites"]["s0000"]["1"]["rmse"]
    )


def test_sites_share_as_in_run(trainer):
    table, flags = synthetic(12 if trainer == "ekf" else 4, 60), {"graph": "ring", "trainer": trainer, "horizon": 2}
    core = new_core(**flags)
    core.admit(rows_of(table), WINDOW)
    assert_allclose(bands(core, "s0001"), latest(run(table, **FLAGS | flags), "s0001"), rtol=1e-6)


def test_among_many_sites_a_forecast_waits_only_for_its_neighbours():
    core = new_core(graph="ring")
    core.admit(rows_of(synthetic(40, 20)), WINDOW)
    assert views.forecast(core, "s0005")["cutoff"] == 19
    assert {name for name, site in core.sites.items() if site.timeline.reached} == {"s0004", "s0005", "s0006"}


def test_beliefs_pass_through_silent_sites():
    core, table = new_core(graph="ring"), synthetic(4, 120)
    table = table[(table["time"] < 4) | table["site"].isin(["s0000", "s0002"])]
    for _, part in table.groupby("time"):
        core.admit(rows_of(part), WINDOW)
        finish(core)
    assert core.neighbours.shard.beliefs.marks_of("s0000")["s0002"].passed > 60
    assert silence.silent(core) == {"s0001": 6, "s0003": 6}
    assert silence.alerts(core, unheard_since=core.sites["s0001"].heard_at) == []
    assert [alert.site for alert in silence.alerts(core, core.sites["s0000"].heard_at)] == ["s0001", "s0003"]


@pytest.mark.parametrize("graph", ["ring", "complete"])
def test_sites_pass_signals_as_in_run(graph):
    table, flags = synthetic(6, 80), {"graph": graph, "share": "signals"}
    core = new_core(**flags)
    core.admit(rows_of(table), WINDOW)
    made = bands(core, "s0001")
    assert_allclose(made, latest(run(table, **FLAGS | flags), "s0001"), rtol=1e-6)
    assert not np.allclose(made, latest(run(table, **FLAGS | {"graph": graph}), "s0001"), rtol=1e-4)


def test_a_forecast_uses_the_signals_that_have_come_when_it_is_asked():
    """The site b reads what a read a step before."""
    y, core = 10 + np.random.default_rng(0).normal(size=301), new_core(graph="ring", share="signals")
    core.admit([Row(site, t, y[t - lag], (), True) for t in range(1, 300) for lag, site in enumerate("ab")], WINDOW)
    core.admit([Row("b", 300, y[299], (), True)], WINDOW)
    before = bands(finish(core), "b")[0, 0]
    core.updated.clear()
    core.admit([Row("a", 300, 13.0, (), True)], WINDOW)  # accepted, and not yet learnt
    assert abs(bands(core, "b")[0, 0] - 13) < 0.5 * abs(before - 13)
    assert core.updated == {"a", "b"}
    assert list(page.reported(core, "b").helpers) == ["a"]


def disordered(rows, rng):
    """Batches by time, in which a tenth of the rows are late, repeated, or wrong at first and then corrected."""
    batches = [[] for _ in range(rows[-1].tick + 50)]
    for row in rows:
        fault, later = rng.choice(["late", "repeated", "corrected", None], p=[1 / 30] * 3 + [0.9]), rng.integers(1, 40)
        if fault != "late":
            wrong = replace(row, reading=row.reading + rng.normal(0, 0.2))
            batches[row.tick].append(wrong if fault == "corrected" else row)
        if fault:
            batches[row.tick + later].append(row)
    return batches


def in_and_out_of_order(count, **flags):
    """Both cores, and the RMSE of the one that had its rows out of order over the other's."""
    table = synthetic(2, count)
    rows, truth = rows_of(table), table.pivot(index="time", columns="site", values="y")
    core, clean, errors = new_core(**flags), new_core(**flags), []
    for tick, batch in enumerate(disordered(rows, np.random.default_rng(0))):
        assert not {*core.admit(batch, WINDOW)} & {*REFUSED}
        clean.admit(rows[2 * tick : 2 * tick + 2], WINDOW)
        for site in truth if 50 < tick < count - 1 else ():
            if core.sites[site].timeline.latest == tick:
                errors.append([bands(one, site)[0, 0] - truth[site][tick + 1] for one in (core, clean)])
    ours, theirs = np.sqrt(np.mean(np.square(errors), axis=0))
    return finish(core), finish(clean), ours / theirs


def test_late_repeated_and_corrected_rows_cost_little_and_leave_no_trace():
    core, clean, ratio = in_and_out_of_order(700)
    assert ratio < 1.02
    for site in core.sites:
        assert_array_equal(bands(core, site), bands(clean, site))
        assert len(core.sites[site].timeline.rows) < 400
    assert core.scores.figures(core.sites) == clean.scores.figures(core.sites)


@pytest.mark.parametrize("flags", [{"graph": "ring"}, {"graph": "ring", "share": "signals"}, {"trainer": "sgd"}])
def test_what_cannot_be_wound_back_counts_no_row_twice(flags):
    core, clean, ratio = in_and_out_of_order(300, **flags)
    assert ratio < 1.03
    made, expected = bands(core, "s0000"), bands(clean, "s0000")
    assert (abs(made - expected)[:, 0] < 0.05 * (expected[:, 2] - expected[:, 1])).all()
    if "graph" in flags:
        assert all(250 < mark.passed <= 300 for mark in core.neighbours.shard.beliefs.marks_of("s0000").values())


@pytest.mark.parametrize(("error", "alerts"), [(1e6, [(290, "glitch")]), (3.0, [(290, "outside")])])
def test_a_corrected_reading_is_as_if_it_had_never_been_wrong(error, alerts):
    table = synthetic(1, 300).assign(x=lambda rows: np.cos(rows["time"]))
    rows, core, clean = rows_of(table, known="x"), new_core(known="x"), new_core(known="x")
    core.admit([*rows[:290], replace(rows[290], reading=rows[290].reading + error), *rows[291:]], WINDOW)
    assert [(alert.tick, alert.kind) for alert in finish(core).raised][:1] == alerts
    assert core.admit([rows[290], rows[290], rows[250]], WINDOW) == [Outcome.LATE, Outcome.REPEATED, Outcome.TOO_OLD]
    clean.admit(rows, WINDOW)
    assert_array_equal(bands(core, "s0000"), bands(clean, "s0000"))


def test_a_spill_file_reuses_its_slots_and_keeps_in_memory_what_the_disk_refuses(tmp_path):
    with closing(SpillFile(tmp_path)) as spill, closing(SpillFile(tmp_path / "absent")) as diskless:
        for one in (spill, diskless):
            for number in range(50):
                one[number % 3] = bytes([number]) * 1000
            del one[0]
            assert dict(one) == {1: bytes([49]) * 1000, 2: bytes([47]) * 1000}
        assert os.fstat(spill._file.fileno()).st_size == 2 * PAGE + 1000
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(4))
def test_rows_at_random_times_with_restarts_and_deletions_break_nothing(monkeypatch, seed):
    monkeypatch.setattr("flockcast.serve.engine.site.SPAN", 24)
    flags = [{"graph": "ring", "trainer": "pf"}, {"graph": "complete", "share": "signals"}][seed % 2] | {"hidden": 1}
    rng, core, ticks = np.random.default_rng(seed), new_core(**flags), dict.fromkeys("abc", 0)
    for name in rng.choice(list(ticks), 150).tolist():
        times = ticks[name] + rng.choice([1, 2, -3, -9, 20, 300], 3, p=[0.5, 0.25, 0.1, 0.1, 0.04, 0.01])
        ticks[name] += 2
        core.admit([Row(name, tick, rng.normal(), (), True) for tick in times.tolist()], window=12)
        if (action := rng.random()) < 0.5:
            assert np.isfinite(bands(core, name)).all()
        elif action < 0.52:
            core.forget(name)
        elif action < 0.56:
            saved = [Checkpoint.from_bytes(core.checkpoint(name, 1).to_bytes()) for name in core.sites]
            core = new_core(**flags)
            for one in saved:
                core.restore(one.summary(), lambda one=one: one)
            for one in saved:
                core.load(one.name)


def test_revised_future_values_give_a_new_forecast_and_a_late_covariate_erases_no_reading():
    x = np.random.default_rng(0).normal(size=203)
    table = pd.DataFrame(
        {"site": "a", "time": range(203), "x": x, "y": np.where(np.arange(203) < 200, 20 + 3 * x, np.nan)}
    )
    core = new_core(known="x")
    core.admit(rows_of(table, known="x"), WINDOW)
    before = bands(core, "a")
    core.admit([Row("a", 200, None, (x[200] + 1,), False)], WINDOW)
    assert bands(core, "a")[0, 0] - before[0, 0] == pytest.approx(3, abs=0.5)
    assert core.admit([Row("a", 199, None, (9.0,), False)], WINDOW) == [Outcome.LATE]
    merged = core.sites["a"].timeline.at(199)
    assert (merged.reading, merged.covariates, views.forecast(core, "a")["cutoff"]) == (table["y"][199], (9.0,), 199)


@pytest.mark.parametrize(
    ("window", "ticks", "refused", "kept"),
    [
        (0, [1, 2, 4, 3, 4, 5], [3, 4], [1, 2, 4, 5]),
        (0, [1, 2, 25, 3, 4], [], [1, 2, 3, 4]),
        (0, [1, 2, 25, 2, 25, 24, 26], [2, 25, 24], [1, 2, 25, 26]),
        (0, [900, 1, 2], [], [1, 2]),
        (0, [0, 500_000, 500_001], [], [500_000, 500_001]),
        (0, [1, 2, 500_000, 3], [500_000], [1, 2, 3]),
        (5, [1, 2, 6, 3, 1, 2], [1], [1, 2, 3, 6]),
        (5, [1, 2, 9, 3, 4, 8, 10], [], [1, 2, 3, 4, 8, 9, 10]),  # the newest first, and then what was buffered
        (5, [1, 2, 50, 48, 3], [], [1, 2, 3, 48, 50]),
        (5, [1, 2, 50, 3, 51, 4, 52, 53], [], [1, 2, 3, 4, 50, 51, 52, 53]),  # live and buffered rows by turns
        (5, [1, 2, 19, 3, 20, *range(4, 19)], [], list(range(1, 21))),
        (5, [1, 2, 20, 21, 24, 3, 28, 4, 31, 34, 5], [5], [1, 2, 3, 4, 20, 21, 24, 28, 31, 34]),  # until it pauses
        (1, [1, 2, 50, 51, 3], [3], [1, 2, 50, 51]),
    ],
)
def test_which_times_are_kept(window, ticks, refused, kept):
    line, rules = Timeline(), Rules(window, farthest=100_000, longest_gap=10_000)
    assert [tick for tick in ticks if line.admit(Row("a", tick, 1.0, (), True), rules) in REFUSED] == refused
    assert sorted(line.rows) == kept


def test_a_wrong_time_is_answered_and_leaves_no_trace_at_the_site_or_its_neighbours():
    rows, core, clean = rows_of(synthetic(3, 120)), new_core(graph="ring"), new_core(graph="ring")
    for tick in range(120):
        if tick in (0, 60):
            core.admit([Row("s0001", tick + 5_000, 3.0, (), True)], WINDOW)
            assert views.forecast(core, "s0001")["cutoff"] == tick + 5_000
        for one in (core, clean):
            one.admit(rows[3 * tick : 3 * tick + 3], WINDOW)
            finish(one)
    assert_array_equal(bands(core, "s0000"), bands(clean, "s0000"))


def test_a_crash_at_any_moment_loses_nothing_and_the_disk_stays_flat(tmp_path):
    rng, sizes, folder = np.random.default_rng(0), [], tmp_path / "0"
    folder.mkdir()
    service, unbroken = Service(Files(folder), new_core(), WINDOW), new_core()
    rows = rows_of(synthetic(2, 900))
    for tick, late in enumerate(disordered(rows[::2], rng)[:900]):
        batch = [*late, rows[2 * tick + 1]]
        service.submit(batch)
        unbroken.admit(batch, WINDOW)
        if tick == 300:
            service.forget("s0001")
            unbroken.forget("s0001")
        finish(service.core)
        finish(unbroken)
        service.save_some()
        if tick in (3, 301, 520, 780):
            while service.is_saving:
                service.save_some()
            folder, crashed = shutil.copytree(folder, tmp_path / str(tick)), service
            service = Service(Files(folder), new_core(), WINDOW)
            sizes.append(service._journal.last - service._journal.first)
            crashed.close()
    with closing(service):
        for site in unbroken.sites:
            assert_array_equal(bands(service.core, site), bands(unbroken, site))
    assert max(sizes) < 310


def test_a_stop_changes_no_forecast_though_a_checkpoint_was_made_halfway(tmp_path):
    flags = {"graph": "ring", "share": "signals"}
    with closing(Service(Files(tmp_path), new_core(**flags), WINDOW)) as service:
        service.submit(rows_of(synthetic(3, 270)))
        service.core.step()
        service.save_some()
        assert service.is_saving
        before = bands(service.core, "s0000")
    with closing(Service(Files(tmp_path), new_core(**flags), WINDOW)) as service:
        assert not service.core.behind
        assert_array_equal(bands(service.core, "s0000"), before)


@pytest.mark.parametrize("damage", ["flip the log", "empty the log", "empty the database", "empty all"])
def test_damage_is_named_and_left(tmp_path, damage):
    (folder := tmp_path / "live").mkdir()
    with closing(Service(Files(folder), new_core(), WINDOW)) as service:
        for number, row in enumerate(rows_of(synthetic(1, 80))):
            service.submit([row])
            if number == 35:
                service.save_all()
                service.save_some()
        crashed = shutil.copytree(folder, tmp_path / "crashed")
    log = crashed / "journal.sqlite-wal"
    if damage == "flip the log":
        data = bytearray(log.read_bytes())
        data[len(data) * 3 // 4] ^= 1
        log.write_bytes(data)
    emptied = {"empty the log": "*-wal", "empty the database": "*.sqlite", "empty all": "journal*"}
    for path in crashed.glob(emptied.get(damage, "nothing")):
        path.write_bytes(b"")
    before = {path: path.read_bytes() for path in crashed.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=r"cannot load .*journal\.sqlite"):
        Service(Files(crashed), new_core(), WINDOW)
    assert {path: path.read_bytes() for path in crashed.rglob("*") if path.is_file()} == before

    for path in crashed.glob("journal.sqlite*"):  # as the message advises
        path.unlink()
    with closing(Service(Files(crashed), new_core(), WINDOW)) as service:
        assert [site.timeline.latest for site in service.core.sites.values()] == [35]
