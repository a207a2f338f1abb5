"""A fleet that is cut into blocks. Here a block has three sites."""

import gc
import json
import multiprocessing
import os
import pickle
import select
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from flockcast import InputError, load, run
from flockcast.batch.blocks import dealing, lessons, manifest, resuming
from flockcast.batch.blocks.blockwise import Blockwise
from flockcast.batch.replay import slabs
from flockcast.errors import RunError
from flockcast.model.common import PEERS
from flockcast.options import memory
from flockcast.readings.tables import portions

START, DAY, DAYS = pd.Timestamp("2023-01-02"), pd.Timedelta("1D"), 60
OPTIONS = {"target": "y", "known": ["promo"], "horizon": 4, "seasons": [7], "quantiles": [0.1, 0.9], "lateness": 5}
EVERYTHING = OPTIONS | {"group": "brand", "total": True, "sum_over": [2, 4]}
SITES = [*(f"a{number}" for number in range(7)), "b0", "b1"]
FRAMES = "forecasts", "latest", "sums", "alerts", "episodes"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(dealing, "SITES", 3)


def sales(sites=SITES):
    """With promotions to come, a wild reading, a site that starts late and one that stops."""
    rng, days = np.random.default_rng(0), np.arange(DAYS + 4)
    parts = []
    for number, name in enumerate(sites):
        promo = (rng.random(len(days)) < 0.2).astype(float)
        y = 20 * (1 + number) * (1 + 0.2 * np.sin(days * 2 * np.pi / 7) + 0.3 * promo + rng.normal(0, 0.03, len(days)))
        y[DAYS:], y[40] = np.nan, y[40] * (30 if name == "a2" else 1)
        own = pd.DataFrame({"time": START + DAY * days, "site": name, "brand": name[0], "promo": promo, "y": y})
        parts.append(own[20:] if name == "a5" else own[:45] if name == "a6" else own)
    return pd.concat(parts, ignore_index=True)


def night(table, first, stop):
    """The readings of these days, with the promotions to come."""
    rows = table[table["time"].between(START + first * DAY, START + (stop + 3) * DAY)]
    return rows.assign(y=rows["y"].where(rows["time"] < START + stop * DAY))


def in_one_block(monkeypatch, table, **options):
    with monkeypatch.context() as patch:
        patch.setattr(dealing, "SITES", 1_000)
        return run(table, **options)


def check_same(ours, theirs, **tolerance):
    def ordered(frame):
        return frame.sort_values(list(frame.columns[:4]), ignore_index=True)

    assert_frame_equal(ordered(ours), ordered(theirs), check_exact=not tolerance, **tolerance)


def flat(tree, path=()):
    if not isinstance(tree, dict | list | tuple):
        return {path: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {key: leaf for name, branch in branches for key, leaf in flat(branch, (*path, name)).items()}


def check_metrics(ours, theirs):
    expected = {
        key: pytest.approx(leaf, rel=1e-4) if isinstance(leaf, float) else leaf for key, leaf in flat(theirs).items()
    }
    assert flat(ours).keys() == expected.keys()
    assert not {key: (leaf, expected[key]) for key, leaf in flat(ours).items() if leaf != expected[key]}


def block_files(state):
    return {
        name: state / "blocks" / block.file
        for block in manifest.load(state / "replay.state").blocks
        for name in block.sites
    }


def test_sites_that_share_nothing_have_the_results_of_one_flock(monkeypatch, tmp_path):
    new_item = pd.DataFrame({"time": START + DAY * np.arange(DAYS, DAYS + 4), "site": "b2", "brand": "b", "promo": 0.0})
    table = pd.concat([sales().assign(theirs=lambda rows: rows["y"] * 1.1), new_item])
    options = EVERYTHING | {"graph": "none", "paths": 5, "compare": "theirs"}
    ours, whole = (
        run(table, out=tmp_path / "cut", **options),
        in_one_block(monkeypatch, table, out=tmp_path / "one", **options),
    )
    assert "Working on 10 sites in 3 blocks." in ours.notes and set(whole.notes) <= set(ours.notes)
    assert len(ours.alerts) and len(ours.episodes)
    for name in (*FRAMES, "paths"):
        check_same(getattr(ours, name), getattr(whole, name), rtol=1e-6)
        check_same(*(pd.read_csv(tmp_path / out / f"{name}.csv") for out in ("cut", "one")), rtol=1e-4)
    assert_frame_equal(ours.forecasts, whole.forecasts)
    check_metrics(ours.metrics, whole.metrics)
    check_metrics(json.loads((tmp_path / "cut/metrics.json").read_text()), ours.metrics)
    for site in ("a3", "b2", "total", "total/brand=b"):
        assert_frame_equal(ours.explain(site), whole.explain(site))
    assert all(f'"{site}"' in (tmp_path / "cut/report.html").read_text() for site in (*SITES, "total"))


def test_a_saved_state_answers_as_one_flock_does(monkeypatch, tmp_path):
    options = EVERYTHING | {"graph": "none"}
    (
        run(sales(), state=tmp_path / "cut", **options),
        in_one_block(monkeypatch, sales(), state=tmp_path / "one", **options),
    )
    ours, whole = load(tmp_path / "cut"), load(tmp_path / "one")
    assert ours.sites == whole.sites and repr(ours).startswith("<Saved: y at 9 sites and their total")
    for name in ("latest", "sums", "alerts", "episodes"):
        check_same(getattr(ours, name), getattr(whole, name), rtol=1e-6)
    plan = sales().set_index(["site", "time"])[["promo"]] * 0 + 1
    check_same(ours.what_if(plan, [0.3]), whole.what_if(plan, [0.3]), rtol=1e-6)
    check_same(ours.paths(3), whole.paths(3), rtol=1e-6)
    for site in ("a4", "total", "total/brand=a"):
        for asked in ({}, {"known": {"promo": [1, 1, 1, 1]}}, {"quantiles": [0.3]}):
            assert_frame_equal(ours.forecast(site, **asked), whole.forecast(site, **asked))
    with pytest.raises(InputError, match="there is no site 'c'"):
        ours.forecast("c")


def test_one_site_is_read_alone_and_forecasts_as_in_its_flock(monkeypatch, tmp_path):
    """One of these nights ends with an exchange, where `a5` is a newcomer."""
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1)
    table, restored, restore = sales(), [], slabs._restore
    monkeypatch.setattr(slabs, "_restore", lambda *given: restored.extend(given[2]["names"]) or restore(*given))
    table = table[(table["site"] != "a5") | (table["time"] >= START + 40 * DAY)]
    for first, stop in pairwise([0, *range(48, 56)]):
        latest = run(night(table, first, stop), state=tmp_path, **OPTIONS | {"group": "brand"}).latest
        for site in ("a0", "a5", "b1"):
            restored.clear()
            made = load(tmp_path).forecast(site)
            assert restored == [site]
            np.testing.assert_array_equal(made, latest.loc[latest["site"] == site, made.columns])


def test_later_blocks_learn_from_their_groups_first(monkeypatch, tmp_path):
    table, options = sales(), OPTIONS | {"cutoffs": "last"}
    latest = run(table, state=tmp_path, **options).latest.set_index("site")["forecast"]
    first, _, last = (block.sites for block in manifest.load(tmp_path / "replay.state").blocks)

    def with_other_readings_at(site):
        changed = table.assign(y=table["y"].where(table["site"] != site, table["y"] * (1 + table["promo"])))
        return run(changed, **options).latest.set_index("site")["forecast"]

    assert (with_other_readings_at(first[0])[last] != latest[last]).any()
    assert with_other_readings_at(last[0])[first].equals(latest[first])


def test_a_later_blocks_newcomers_teach_their_cohort(tmp_path):
    table = sales(SITES[:5])
    table = table[(table["site"] < "a3") | (table["time"] >= START + 40 * DAY)]
    run(table, state=tmp_path, **OPTIONS)
    state = manifest.load(tmp_path / "replay.state")
    old, new = (state.present(block).sites.commons.arrays["stack"].sums[0, :PEERS] for block in state.blocks)
    assert new.any()
    assert not old.any()


@pytest.mark.parametrize("cutoff", [10, 33])
def test_no_block_sees_past_its_cutoff(cutoff):
    table, last = sales(), START + cutoff * DAY
    other = table.assign(y=table["y"].where(table["time"] <= last, table["y"][::-1].to_numpy() * 3 + 1))
    other["y"] = other["y"].where(table["y"].notna())
    ours, theirs = (run(own, **EVERYTHING).forecasts.drop(columns="actual") for own in (table, other))
    check_same(*(own[own["cutoff"] <= last] for own in (ours, theirs)))
    assert not ours.equals(theirs)


def test_nights_with_a_correction_equal_one_run_and_threads_change_nothing(tmp_path):
    table = sales()
    whole, wrong = run(table, **EVERYTHING), table.assign(y=table["y"].mask(table["time"] == START + 50 * DAY, 7.0))
    run(night(wrong, 0, 30), state=tmp_path, **EVERYTHING)
    second = run(night(wrong, 30, 49), state=tmp_path, threads=2)
    expected = whole.forecasts[whole.forecasts["cutoff"].between(START + 30 * DAY, START + 48 * DAY)]
    is_running = expected["site"] != "a6"  # whose last promotions come with these rows
    check_same(
        second.forecasts[second.forecasts["site"] != "a6"].drop(columns="actual"),
        expected[is_running].drop(columns="actual"),
    )
    run(night(wrong, 49, 52), state=tmp_path)
    last = run(night(table, 50, DAYS), state=tmp_path, threads=3)
    assert "Readings that correct a step or fill a gap, learnt in their place: 8." in last.notes
    check_same(last.latest, whole.latest)
    saved = load(tmp_path)
    check_same(saved.latest, whole.latest)
    check_same(saved.what_if(), whole.latest)
    assert len(list((tmp_path / "blocks").iterdir())) == 13  # three for each block and the totals, and the manifest


def test_a_night_replays_the_late_window_only_if_it_must(monkeypatch, tmp_path):
    """With a late file, a correction, a promotion at short notice, and new sites, of which one is in a new group."""
    monkeypatch.setattr(resuming, "REPLAYED", 3)
    table, resumed, ages, lay_out = sales([*SITES[:5], "b0"]), [], [], Blockwise.lay_out
    table = table[table["time"] >= START + DAY * table["site"].map({"a4": 39, "b0": 40}).fillna(0)]
    files = [night(table, 0, 30), *(night(table, day, day + 1) for day in range(30, 44))]
    files = [file[file["site"].isin(file.dropna()["site"])] for file in files]
    files[2], files[3] = files[2].query("site != 'a1'"), night(table, 31, 33)
    files[5] = pd.concat([files[5], night(table, 30, 31)[:1].assign(y=9.0)])
    files[6] = files[6].assign(promo=1.0)

    def nights(name):
        for file in files:
            result = run(file, state=tmp_path / name, **EVERYTHING)
            for site in {"a0", "a4", "b0"} & {*file["site"]}:
                made, latest = load(tmp_path / name).forecast(site), result.latest.query("site == @site")
                np.testing.assert_array_equal(made, latest[made.columns])
            yield result

    def noted(self, *arguments):
        lay_out(self, *arguments)
        resumed.append(self._order.resumes)
        ages.append(self._order.fleet.now - self._order.fleet.later)

    monkeypatch.setattr(Blockwise, "lay_out", noted)
    ours = list(nights("ours"))
    assert [night for night, resumes in enumerate(resumed) if not resumes] == [0, 5, 6, 7, 13]
    assert ages == [1, 2, 3, 1, 2, 1, 1, 1, 2, 3, 1, 2, 3, 1, 2]  # of the later snapshot
    monkeypatch.setattr(resuming, "only_adds", lambda *_: False)
    for own, replayed in zip(ours, nights("replayed"), strict=True):
        for name in FRAMES:
            check_same(getattr(own, name), getattr(replayed, name))
        check_metrics(own.metrics, replayed.metrics)
    check_same(load(tmp_path / "ours").what_if(), replayed.latest)


def test_a_site_that_no_snapshot_has_can_be_forgotten(tmp_path):
    table = sales(SITES[:5])
    run(night(table, 0, 30).query("site != 'a4'"), state=tmp_path, **EVERYTHING)
    assert "The site 'a4' joins." in run(night(table, 30, 31), state=tmp_path).notes
    assert not any("joins" in note for note in run(night(table, 31, 32), state=tmp_path).notes)
    load(tmp_path).forget("a4")
    assert load(tmp_path).sites == SITES[:4]
    assert "a4" not in {*run(night(table, 32, 33).query("site != 'a4'"), state=tmp_path).latest["site"]}


def test_a_job_outgrows_its_one_flock(monkeypatch, tmp_path):
    table, options = sales(), EVERYTHING | {"graph": "none"}
    table = table[table["site"].isin(["a0", "a1", "b0"]) | (table["time"] >= START + 30 * DAY)]
    run(night(table, 0, 30).query("site in ['a0', 'a1', 'b0']"), state=tmp_path, **options)
    assert not (tmp_path / "blocks").exists()
    grown = run(night(table, 30, DAYS), state=tmp_path)
    assert len(set(block_files(tmp_path).values())) > 1 and "The site 'a2' joins." in grown.notes
    check_same(grown.latest, in_one_block(monkeypatch, table, **options).latest, rtol=1e-6)


def test_forgetting_a_site_leaves_the_other_blocks_alone(tmp_path):
    before = run(sales(), state=tmp_path, graph="none", **OPTIONS).latest
    files, saved = block_files(tmp_path), load(tmp_path)
    saved.forget("a1")
    check_same(load(tmp_path).latest, before[before["site"] != "a1"])
    assert all((path == files[name]) == (files[name] != files["a1"]) for name, path in block_files(tmp_path).items())


def test_forgetting_a_site_takes_it_out_of_the_totals(flockcast, tmp_path):
    run(sales(), state=tmp_path, **EVERYTHING)
    assert "8." in flockcast("forget", "a1", "--state", tmp_path)
    wide = load(tmp_path).latest.query("site != 'a6'").pivot(index="step", columns="site", values="forecast")
    np.testing.assert_allclose(wide.filter(regex="^[ab]").sum(axis=1), wide["total"])
    assert "a1" not in wide


def test_a_damaged_file_costs_only_its_own_block(tmp_path):
    table = sales()
    first = run(night(table, 0, 50), state=tmp_path, graph="none", **OPTIONS)
    files, whole = block_files(tmp_path), run(table, graph="none", **OPTIONS).latest
    lost = [name for name, path in files.items() if path == files["a1"]]
    kept, data = [name for name in SITES if name not in lost], files["a1"].read_bytes()
    files["a1"].write_bytes(data[:-99] + bytes([data[-99] ^ 1]) + data[-98:])
    (tmp_path / "replay.state").write_bytes(b"the manifest has a copy")

    saved = load(tmp_path)
    np.testing.assert_array_equal(
        saved.forecast(kept[0])["forecast"], first.latest.set_index("site")["forecast"][kept[0]]
    )
    for use in (lambda: saved.forecast("a1"), lambda: run(night(table, 50, DAYS), state=tmp_path)):
        with pytest.raises(InputError, match=f"{files['a1'].name}.*only its 3 sites start afresh"):
            use()
    files["a1"].unlink()
    result = run(night(table, 50, DAYS), state=tmp_path)
    check_same(*(own[own["site"].isin(kept)] for own in (result.latest, whole)))
    assert "3 sites start afresh" in result.notes[0] and "a1" in set(result.latest["site"])


class Killed(BaseException):
    pass


@pytest.mark.parametrize("failure", [Killed(), OSError(28, "No space left on device")], ids=["kill", "full disk"])
def test_a_night_that_is_stopped_at_any_moment_loses_nothing(failure, monkeypatch, tmp_path):
    """A kill is a copy of the folders as they are at that moment, so that nothing is cleared up."""
    table, options = sales(SITES[:4]), {"state": Path("job/state"), "out": Path("job/out"), "report": False}
    monkeypatch.chdir(tmp_path)
    run(night(table, 0, 10), **OPTIONS, **options)
    shutil.copytree("job", "before")
    calls, fsync, stop = [], os.fsync, None

    def counted(file):
        calls.append(file)
        if isinstance(failure, Killed):
            shutil.copytree("job", f"killed-{len(calls)}")
        elif len(calls) == stop:
            raise failure
        fsync(file)

    def tonight(start):
        shutil.rmtree("job"), shutil.copytree(start, "job")
        return run(night(table, 10, 12), **options)

    def written():
        return [(options["out"] / name).read_bytes() for name in ("forecasts.csv", "latest.csv")]

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", counted)
        tonight("before")
    expected, moments = written(), len(calls)
    assert moments > 10
    for stop in range(1, moments + 1, 1 if isinstance(failure, Killed) else 3):
        if isinstance(failure, OSError):
            calls.clear()
            with monkeypatch.context() as patch, suppress(OSError):
                patch.setattr(os, "fsync", counted)
                tonight("before")
            shutil.copytree("job", f"killed-{stop}")
        tonight(f"killed-{stop}")
        assert written() == expected, stop
        assert len(list((options["state"] / "blocks").iterdir())) == 7


def test_a_job_that_would_fill_the_disk_is_refused_at_once(monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(InputError, match=r"9 sites would need about .* on the disk"):
        run(sales(), state=tmp_path / "state", **OPTIONS)
    assert not (tmp_path / "state").exists()


def test_too_many_sites_are_refused(monkeypatch):
    monkeypatch.setattr("flockcast.options.limits.SITES", 8)
    with pytest.raises(InputError, match="the number of sites is 9, and the limit is 8 for a ring"):
        run(sales(), graph="ring", **OPTIONS)
    monkeypatch.setattr("flockcast.options.limits.RUN_SITES", 8)
    with pytest.raises(InputError, match="the number of sites is 9, and the limit is 8"):
        run(sales(), **OPTIONS)


def test_a_database_and_parquet_get_every_blocks_rows(tmp_path):
    table, options = sales(), {"state": tmp_path / "state", "out": tmp_path / "out"}
    options["write_to"] = f"sqlite:///{tmp_path}/results.db"
    results = [
        run(night(table, 0, 50), format="parquet", **EVERYTHING, **options),
        run(night(table, 50, DAYS), **options),
    ]
    forecasts = pd.concat([result.forecasts for result in results])
    check_same(pd.read_parquet(tmp_path / "out/forecasts.parquet"), forecasts, check_dtype=False)
    check_same(pd.read_parquet(tmp_path / "out/latest.parquet"), results[1].latest, check_dtype=False)
    with closing(sqlite3.connect(tmp_path / "results.db")) as database:
        stored = pd.read_sql("select * from forecasts", database, parse_dates=["time"])
    assert len(stored) == len(forecasts)
    assert stored[stored["site"].isin(["a0", "b1"]) & (stored["time"] < START + DAYS * DAY)]["actual"].notna().all()


def test_a_result_outlives_its_folder_in_a_pickle():
    result = run(sales(), cutoffs="last", **OPTIONS)
    parts, data, folder = result.explain("a1"), pickle.dumps(result), result._flock.folder
    del result
    gc.collect()
    assert not folder.exists()
    assert_frame_equal(pickle.loads(data).explain("a1"), parts)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_table_that_is_read_in_portions_gives_the_same(kind, monkeypatch, tmp_path):
    table, path = sales().sample(frac=1, random_state=0), tmp_path / f"sales.{kind}"
    table.loc[table["site"].isin(["a0", "b1"]) & (table["time"] == START + 9 * DAY), "time"] = pd.NaT
    getattr(table, f"to_{kind}")(path, index=False)
    options = EVERYTHING | {"cutoffs": "last", "skip_bad_rows": True}
    whole = run(path, out=tmp_path / "whole", **options)
    monkeypatch.setattr(portions, "ROWS", 150)
    monkeypatch.setattr(portions, "FEWEST_SITES", 2)
    ours = run(path, out=tmp_path / "ours", **options)
    check_same(ours.latest, whole.latest)
    check_same(*(pd.read_csv(tmp_path / out / "set-aside.csv") for out in ("ours", "whole")))
    assert [note.replace("ours", "whole") for note in ours.notes] == whole.notes


def test_forecasts_that_are_issued_in_a_table_of_several_portions_reach_every_site(monkeypatch, tmp_path):
    table = sales().assign(issued=lambda rows: rows["time"] - 9 * DAY)
    table.to_csv(path := tmp_path / "sales.csv", index=False)
    options = OPTIONS | {"cutoffs": "last", "issued": "issued"}
    whole = run(path, **options)
    monkeypatch.setattr(portions, "ROWS", 150)
    monkeypatch.setattr(portions, "FEWEST_SITES", 2)
    check_same(run(path, **options).latest, whole.latest)


def test_a_failure_in_one_of_two_blocks_that_run_together_ends_the_run(monkeypatch, tmp_path):
    """The first block fails while the second waits for its lessons."""
    give = lessons.Lessons.give

    def failing(self):
        if any(log.kind == lessons.LESSON and max(log.logged.values(), default=0) > 0 for log in self._logs):
            raise OSError(28, "No space left on device")
        give(self)

    monkeypatch.setattr(lessons.Lessons, "give", failing)
    with pytest.raises(OSError, match="No space"):
        run(sales(), state=tmp_path, threads=2, **OPTIONS)
    assert not list((tmp_path / "blocks").iterdir())


def test_a_worker_that_is_killed_ends_the_run_and_saves_nothing(monkeypatch, tmp_path):
    parent, give = os.getpid(), lessons.Lessons.give

    def killed(self):
        if os.getpid() != parent and not self._coming:
            os.kill(os.getpid(), signal.SIGKILL)
        give(self)

    monkeypatch.setattr(lessons.Lessons, "give", killed)
    with pytest.raises(RunError, match="a worker was killed"):
        run(sales(), state=tmp_path, threads=2, **OPTIONS)
    assert not list((tmp_path / "blocks").iterdir())


def test_workers_end_with_a_run_that_is_killed(monkeypatch, tmp_path):
    def stuck(self):
        if not self._coming:
            os.kill(multiprocessing.parent_process().pid, signal.SIGKILL)
        time.sleep(60)

    ended, held = os.pipe()  # every worker inherits it
    with monkeypatch.context() as patch:
        patch.setattr(lessons.Lessons, "give", stuck)
        job = multiprocessing.get_context("fork").Process(
            target=run, args=(sales(),), kwargs=OPTIONS | {"state": tmp_path, "threads": 2}
        )
        job.start()
    os.close(held)
    assert select.select([ended], [], [], 50)[0]
    os.close(ended)
    job.join()
    assert job.exitcode == -signal.SIGKILL
    check_same(run(sales(), state=tmp_path, **OPTIONS).latest, run(sales(), **OPTIONS).latest)


def test_a_fork_that_fails_leaves_no_worker_behind(monkeypatch):
    forks = iter([os.fork, Mock(side_effect=BlockingIOError(11, "Resource temporarily unavailable"))])
    others = multiprocessing.active_children()
    monkeypatch.setattr(os, "fork", lambda: next(forks)())
    with pytest.raises(BlockingIOError):
        run(sales(), threads=2, **OPTIONS)
    for worker in {*multiprocessing.active_children()} - {*others}:
        worker.join(30)
    assert multiprocessing.active_children() == others


@pytest.mark.parametrize("cause", ["memory", "thread"])
def test_blocks_take_turns_where_they_cannot_run_together(cause, monkeypatch):
    together = partial(run, sales(), threads=2, **OPTIONS)
    expected = together().forecasts
    monkeypatch.delattr(os, "fork")
    if cause == "memory":
        monkeypatch.setattr(memory, "spare", lambda threads: 0)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(together).result() if cause == "thread" else together()
    check_same(result.forecasts, expected)


def test_a_night_that_shows_when_shops_are_shut_equals_one_run(tmp_path):
    table, options = sales(SITES[:4]).query("time.dt.day_of_week < 6"), EVERYTHING | {"lateness": 48}
    for first, stop in pairwise([0, 20, 22, 23]):
        last = run(night(table, first, stop), state=tmp_path, **options)
    check_same(last.latest, run(night(table, 0, 23), **options).latest)


def test_forgetting_a_teacher_reaches_the_blocks_that_follow_it(tmp_path):
    table = sales(SITES[:5])
    run(night(table, 0, 46), state=tmp_path / "with", **OPTIONS | {"lateness": 48})
    load(tmp_path / "with").forget("a0")
    shutil.copytree(tmp_path / "with", tmp_path / "replayed")
    for block in manifest.load(tmp_path / "replayed/replay.state").blocks:
        (tmp_path / "replayed/blocks" / block.snapshots[1]).unlink()
    ours, replayed = (
        run(night(table, 46, 47).query("site != 'a0'"), state=tmp_path / name) for name in ("with", "replayed")
    )
    assert not any("afresh" in note for note in replayed.notes)
    check_same(ours.latest, replayed.latest)
