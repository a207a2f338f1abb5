"""A gateway with more sites than its memory holds, and the model that they share. A roomy one is the oracle."""

import shutil
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from gateways import Gateway
from numpy.testing import assert_allclose, assert_array_equal
from test_devices import row
from test_service import WINDOW, answer, bands, finish, new_core

from flockcast import run
from flockcast.serve.engine import core as engine
from flockcast.serve.engine import paging, restoring, site, spill
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.files import GROUPS, Files
from flockcast.serve.engine.journal import NotKept
from flockcast.serve.engine.paging import Room
from flockcast.serve.gateway import capacity, page, queue, silence, views, worker
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.serving import Serving

NAMES = "abcdefghij"
MODELS = 4


@pytest.fixture
def small(monkeypatch):
    """So that a step needs two models, and snapshots are renewed soon."""
    for module, name, value in [(paging, "IN_USE", 2), (engine, "STEP", 2), (engine, "TOGETHER", 2)]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(engine, "ADMITTED", 3)
    monkeypatch.setattr(site, "SPAN", 16)


def crowded(store=None, **flags):
    core = new_core(store, **flags)
    core.paging.room = Room(MODELS)
    return core


def feed(service, ticks, names=NAMES):
    for tick in ticks:
        service.submit([row(name, tick) for name in names])
        finish(service.core)


def test_leaving_memory_changes_nothing_that_a_site_says(small, tmp_path):
    rng, roomy = np.random.default_rng(0), new_core()
    with closing(spill.SpillFile(tmp_path)) as store:
        core = crowded(store)
        for tick in range(50):
            batch = [row(name, tick, 99.0 * (tick == 40)) for name in NAMES if name != "j" or tick < 20]
            batch += [row(rng.choice(list("abc")).item(), tick - 3, 0.5)] if tick > 3 else []
            assert core.admit(batch, 6) == roomy.admit(batch, 6)
            for one in (core, roomy):
                finish(one)
                if tick == 25:
                    one.forget("d")
            assert len(core.models.index) == len(core.scores.store.index) <= MODELS
            assert sum("timeline" in vars(one) for one in core.sites.values()) <= MODELS
        assert all(core.sites[name].timeline == roomy.sites[name].timeline for name in NAMES)

        resident = list(core.paging.resident)
        assert answer(views.sites(core, 0, 99)) == answer(views.sites(roomy, 0, 99))
        assert silence.silent(core) == silence.silent(roomy) == {"j": 22}
        assert answer(views.episodes(core)) == answer(views.episodes(roomy)) != []
        assert list(core.paging.resident) == resident
        assert str(answer(views.alerts(core))) == str(answer(views.alerts(roomy))) != "[]"
        for name in NAMES:
            assert_array_equal(bands(core, name), bands(roomy, name))
            assert answer(views.history(core, name)) == answer(views.history(roomy, name))
            core.forget(name)
        assert not store


def test_sites_that_send_in_turn_do_not_all_miss(small):
    core = crowded()
    core.paging.room = Room(8)
    for tick in range(12):
        core.admit([row(name, tick) for name in NAMES], WINDOW)
        finish(core)
    assert 0 < core.paging._evictions < 55  # of 110


def test_sites_out_of_memory_gain_from_the_shared_model(small):
    cores = {"crowded": crowded(graph="complete"), "roomy": new_core(graph="complete"), "alone": new_core()}
    for core in cores.values():
        for tick in range(0, 72, 8):
            core.admit([row(name, at) for name in NAMES for at in range(tick, tick + 8)], WINDOW)
            finish(core)
    made = {kind: np.array([bands(core, name) for name in NAMES]) for kind, core in cores.items()}
    assert abs(made["crowded"] - made["roomy"]).mean() < abs(made["alone"] - made["roomy"]).mean()


def test_a_start_reads_only_as_many_models_as_fit_and_a_crash_loses_no_row(small, tmp_path, monkeypatch):
    monkeypatch.setattr(restoring, "LOADED", 0)
    (live := tmp_path / "live").mkdir()
    with closing(Service(Files(live), crowded(), WINDOW)) as service:
        feed(service, range(6))
        service.save_all()
        feed(service, range(6, 9))
        shutil.copytree(live, tmp_path / "killed")
        listed, before = answer(views.sites(service.core, 0, 99)), [bands(service.core, name) for name in NAMES]
    for folder in (live, tmp_path / "killed"):
        with closing(Service(Files(folder), core := crowded(), WINDOW)) as service:
            service.restorer.load_some(60)
            assert answer(views.sites(finish(core), 0, 99)) == listed
            assert (len(core.models.index), len(core.paging.unread)) == (MODELS, 6 * (folder == live))
            assert_array_equal([bands(core, name) for name in NAMES], before)


def test_on_a_full_disk_rows_are_refused_until_models_can_leave_memory(small, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "REFUSED", 100_000)
    requests, batch = queue.RequestQueue(), [row(name, tick) for name in NAMES for tick in range(3)]
    requests.closed = None
    with (
        closing(spill.SpillFile(tmp_path / "disk")) as store,
        closing(Service(Files(tmp_path), crowded(store), 9)) as its,
    ):
        loop, taken = worker.Worker(its, requests, Metrics(), capacity=99), requests.submit(batch)
        for _ in range(20):
            loop.turn()
        refused = requests.submit([row("a", 3)])
        loop.turn()
        assert not any(taken.result())
        assert "no room" in str(refused.exception())
        with pytest.raises(NotKept):
            bands(its.core, "j")
        (tmp_path / "disk").mkdir()
        (roomy := new_core()).admit(batch, 9)
        assert_array_equal([bands(its.core, name) for name in NAMES], [bands(roomy, name) for name in NAMES])


def test_a_crowded_page_leads_with_open_episodes_and_counts_the_rest(small, monkeypatch):
    monkeypatch.setattr(page, "LISTED", 3)
    core = crowded()
    core.admit([row(name, tick) for name in NAMES for tick in range(5 if name == "b" else 12)], WINDOW)
    core.episodes.note_silences(silence.alerts(finish(core), np.inf))
    content = answer(page.gather(core, "y", asked_for="c"))
    assert ({"b", "c"} < {one.name for one in content.sites}, content.unlisted) == (True, 7)


@pytest.mark.parametrize(("graph", "fewest", "most"), [("complete", 100_000, 100_000), ("ring", 1_000, 10_000)])
def test_the_sites_that_3_gb_hold(monkeypatch, graph, fewest, most):
    monkeypatch.setattr(capacity.memory, "spare", lambda threads: 3e9)
    core = new_core(graph=graph, every="1h", horizon=24)
    sites = capacity.reserve(core, each := capacity.bytes_each(core, Serving()))
    room = core.paging.room
    assert fewest <= sites <= most
    assert room.models * each + room.news * capacity.NEWS + (sites - room.models) * capacity.OUTLINE < 3e9


def test_a_restart_changes_no_forecast_of_sites_that_share_a_model(tmp_path):
    made = {}
    for folder, stops in (("unbroken", [60]), ("stopped", [21, 40, 60])):
        (tmp_path / folder).mkdir()
        for first, end in zip([0, *stops], stops, strict=False):
            with closing(Service(Files(tmp_path / folder), new_core(graph="complete"), WINDOW)) as service:
                feed(service, range(first, end), "abc")
                made[folder] = [bands(service.core, name) for name in "abc"]
    assert_array_equal(made["stopped"], made["unbroken"])


@pytest.mark.parametrize("damage", [None, "cut", "lose"])
def test_the_shared_model_outlasts_a_crash_and_its_loss_is_told(tmp_path, caplog, damage):
    (live := tmp_path / "live").mkdir()
    with closing(Service(Files(live), new_core(graph="complete"), WINDOW)) as service:
        feed(service, range(20), "abc")
        service.save_all()
        feed(service, range(20, 30), "abc")
        service._groups._due = 0
        service.save_some()
        path, shared = shutil.copytree(live, tmp_path / "killed") / GROUPS, (live / GROUPS).read_bytes()
    if damage:
        path.unlink() if damage == "lose" else path.write_bytes(shared[:999])
    with closing(Service(Files(path.parent), new_core(graph="complete"), WINDOW)) as service:
        assert views.forecast(finish(service.core), "a")["cutoff"] == 29
    assert (path.read_bytes() == shared, GROUPS in caplog.text) == (not damage, bool(damage))


@pytest.mark.parametrize("block", [500, 2])
def test_a_gateway_takes_over_a_runs_groups(tmp_path, monkeypatch, block):
    monkeypatch.setattr("flockcast.batch.blocks.dealing.SITES", block)
    rows = [(name, tick, row(name, tick).reading, name < "d") for tick in range(90) for name in "abcde"]
    table = pd.DataFrame(rows, columns=["site", "time", "y", "kind"]).astype({"kind": str})
    latest = run(table, target="y", site="site", group="kind", seasons=24, state=tmp_path / "run").latest
    with Gateway(tmp_path / "state", "--state", tmp_path / "run") as gateway:
        for _ in range(2):
            made = [gateway.forecast(name)["forecasts"][0]["forecast"] for name in "abcde"]
            assert_allclose(made, latest.query("step == 1").set_index("site")["forecast"][[*"abcde"]], rtol=1e-9)
            gateway.post([{"site": "new", "time": tick, "y": 20} for tick in (0, 1)])
            gateway.stop()
            gateway.start()
