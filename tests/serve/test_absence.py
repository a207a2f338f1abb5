"""A gateway and its broker, while one of them is away."""

import json
import os
import re
import time
from contextlib import closing
from pathlib import Path

import filelock
import pytest
from gateways import Broker, Gateway, until
from test_gateway import NUMBERED, Y, needs_broker
from test_service import WINDOW, finish, new_core

from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.files import Files
from flockcast.serve.engine.journal import BACKUP_LOCK, Journal
from flockcast.serve.engine.rows import Row
from flockcast.serve.gateway import queue, silence, worker
from flockcast.serve.gateway.metrics import Metrics

MANUAL = (Path(__file__).parents[2] / "docs/serve.md").read_text()
SETTINGS = re.search(r"# /etc/mosquitto/conf.d/flockcast.conf\n(.*?)```", MANUAL, re.DOTALL)[1].splitlines()


def rows(site, ticks):
    return [{"site": site, "time": tick, "y": Y[tick % len(Y), 0]} for tick in ticks]


def publish(client, items, qos=1):
    sent = [client.publish(f"flockcast/rows/{item['site']}", json.dumps(item), qos) for item in items]
    client.publish("nothing", "", 1).wait_for_publish()  # the broker has had all before it
    assert all(one.is_published() for one in sent)


@needs_broker
def test_episodes_reach_a_broker_that_was_away_over_a_restart(tmp_path):
    readings = rows("a", range(200))
    readings[120]["y"] = 1e6
    with Broker(tmp_path / "broker") as broker, Gateway(tmp_path / "g", *NUMBERED, "--mqtt", broker.address) as gateway:
        client = broker.client("flockcast/episodes/a")
        gateway.post(readings[:125])
        until(lambda: any(one["kind"] == "glitch" for one in client.heard.get("flockcast/episodes/a", [])))
        broker.stop()
        gateway.post(readings[125:])
        assert gateway.stop() == 0
        broker.start()
        last = gateway.start().get("/episodes")["episodes"][-1]
        assert last["ended"] is not None
        until(lambda: client.heard["flockcast/episodes/a"][-1] == last)


@needs_broker
@pytest.mark.parametrize("settings", [SETTINGS, ["max_queued_messages 1000"]], ids=["the manual's", "the defaults"])
def test_rows_of_qos_0_are_kept_or_their_loss_is_told(tmp_path, settings):
    with (
        Broker(tmp_path / "broker", "allow_anonymous true", *settings) as broker,
        Gateway(tmp_path / "g", *NUMBERED, "--mqtt", broker.address) as gateway,
    ):
        until(lambda: gateway.metrics()["mqtt_connected"])
        publish(client := broker.client(), rows("a", range(5)), qos=0)
        until(lambda: gateway.last_times() == {"a": 4})
        gateway.stop()
        publish(client, rows("a", range(5, 1100)), qos=0)
        gateway.start()
        until(lambda: gateway.metrics()["mqtt_connected"])
        publish(client, rows("a", [1100]), qos=0)
        until(lambda: gateway.last_times() == {"a": 1100})
        is_whole = gateway.metrics()["rows_accepted_total"] == 1096
        assert (is_whole, "upgrade_outgoing_qos" in gateway.log()) == (settings is SETTINGS, settings is not SETTINGS)


@needs_broker
@pytest.mark.parametrize(("away", "accepted"), [(0, 52), (3 * 3600, 2)])
def test_rows_that_waited_since_an_earlier_step_are_not_given_this_ones_time(tmp_path, away, accepted):
    flags = "--target", "y", "--time", "arrival", "--every", "1h", "--duplicates", "sum", "--graph", "none"
    with Broker(tmp_path / "broker") as broker, Gateway(tmp_path / "g", *flags, "--mqtt", broker.address) as gateway:
        until(lambda: gateway.metrics()["mqtt_connected"])
        gateway.stop()
        os.utime(tmp_path / "g/mqtt-session", (time.time() - away,) * 2)
        publish(client := broker.client(), [{"site": "a", "y": 1}] * 50 + [{"site": "b", "y": 1, "arrival": 1.7e9}])
        gateway.start()
        until(lambda: "b" in gateway.last_times() and (tmp_path / "g/mqtt-session").stat().st_mtime > time.time() - 9)
        publish(client, [{"site": "c", "y": 1}])
        until(lambda: "c" in gateway.last_times())
        metrics = gateway.metrics()
        assert (metrics["rows_accepted_total"], metrics["rows_rejected_total"]) == (accepted, 52 - accepted)


@needs_broker
def test_other_sites_go_past_a_large_message_and_its_own_site_does_not(tmp_path):
    with Broker(tmp_path / "broker") as broker, Gateway(tmp_path / "g", *NUMBERED, "--mqtt", broker.address) as gateway:
        until(lambda: gateway.metrics()["mqtt_connected"])
        untrimmed = filelock.FileLock(tmp_path / "g" / BACKUP_LOCK).acquire()
        (client := broker.client()).publish("flockcast/rows/history", json.dumps(rows("a", range(30_000))), 1)
        publish(client, [*rows("a", [30_000, 30_001]), *rows("b", [0])])
        until(lambda: gateway.last_times() == {"a": 30_001, "b": 0})
        assert gateway.metrics()["rows_rejected_total"] == 0
    with untrimmed:
        journal = [entry for _, entry in Journal(tmp_path / "g").entries()]
    assert len(journal[0]) < 1000 < len(journal[1])


@pytest.fixture
def turning(tmp_path):
    requests = queue.RequestQueue()
    requests.closed = None
    with closing(Service(Files(tmp_path), new_core(every="1h"), WINDOW)) as service:
        yield worker.Worker(service, requests, Metrics(), capacity=9), requests, service


def test_rows_that_others_wait_behind_do_not_wait_to_be_learnt(turning):
    loop, requests, service = turning
    service.submit([Row("a", tick, 1.0, (), True) for tick in range(3_000)])
    more = [Row("a", tick, 1.0, (), True) for tick in range(3_000, 3_100)]
    over_http, over_mqtt = requests.submit(more), requests.submit(more, in_line=True)
    loop.turn()
    assert (over_http.done(), over_mqtt.done()) == (False, True)


def test_a_dead_site_is_still_silent_after_a_kill(turning, tmp_path, monkeypatch):
    loop, _, service = turning
    service.submit([Row("a", tick, 1.0, (), True) for tick in range(9)])
    finish(service.core).sites["a"].heard_at -= 9 * 3600
    monkeypatch.setattr(worker, "SWEEP", 0)
    until(lambda: loop.turn() or (Files(tmp_path).of("a").exists() and not service.is_saving))
    (killed := tmp_path / "killed").mkdir()
    (tmp_path / "sites").rename(killed / "sites")
    with closing(Service(Files(killed), new_core(every="1h"), WINDOW)) as restarted:
        assert list(silence.silent(restarted.core)) == ["a"]
        restarted.submit([Row("a", 30, 1.0, (), True)])
        assert not silence.silent(restarted.core)


def test_the_journals_count_is_binary_and_is_closed_before_it_is_removed(tmp_path):
    """As Windows needs: it would turn the tenth count's byte into a line end."""
    with closing(Journal(tmp_path)) as journal:
        journal.open(0)
        for _ in range(10):
            journal.append(b"rows")
        count = journal._count_file
        journal.clear({})
        assert ("b" in count.mode, count.closed) == (True, True)
