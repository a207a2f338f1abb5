"""The webhook, against a server of the test's own on loopback."""

import json
import logging
import stat
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import networkx as nx
import pytest
from incidents import clean
from msgspec.structs import replace

from flockcast import Fleet, Forecaster, InputError
from flockcast.model.monitors import webhook
from flockcast.model.monitors.episodes import Episode
from flockcast.model.monitors.webhook import Webhook

SECRET = "s3cr3t"
EPISODES = [Episode("north", "unusual", tick, None, tick, 2.0, 5.0, 1.0, f"id{tick}", "Odd.") for tick in range(6)]


class Receiver(ThreadingHTTPServer):
    """It is bound from the start, so that its port is the test's own even while it refuses connections."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}"
        self.statuses, self.taken, self.logins, self.is_up = [], [], [], False
        self.answering = threading.Event()
        self.answering.set()

    def start(self):
        self.server_activate()
        self.is_up = True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    @property
    def ids(self):
        return [message["id"] for message in self.taken]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.answering.wait(10)
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200:
            self.server.taken.append(message)
            self.server.logins.append(self.headers["Authorization"])
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(webhook, "FIRST_WAIT", 0.001)
    with Receiver() as server:
        yield server
        server.answering.set()
        if server.is_up:
            server.shutdown()


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_failures_lose_nothing_and_keep_the_order(receiver, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.start().statuses += [500, 302, 429, 200, 503]
    hook = Webhook(receiver.url.replace("//", f"//me:{SECRET}@"))
    hook.post([*EPISODES[:2], replace(EPISODES[0], ended=9)], None)
    assert hook.close(10) == 0
    assert [(message["id"], message["ended"]) for message in receiver.taken] == [
        ("id0", None),
        ("id1", None),
        ("id0", 9),
    ]
    assert receiver.logins[0] == "Basic bWU6czNjcjN0"
    assert (hook.sent, hook.failures, hook.failure) == (3, 4, None)
    assert "answered 500" in caplog.text
    assert SECRET not in caplog.text


def test_the_queue_outlasts_a_restart_and_repeats_nothing(receiver, tmp_path, caplog):
    hook = Webhook.open(receiver.url, tmp_path)
    hook.post(EPISODES[:3], None)
    until(lambda: hook.failure)
    assert hook.close() == 3
    assert SECRET not in caplog.text + hook.failure
    (secret,) = [path for path in tmp_path.iterdir() if SECRET.encode() in path.read_bytes()]
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600

    until(lambda: all(thread.name != "webhook" for thread in threading.enumerate()))  # its last try may be under way
    receiver.start()
    for _ in range(2):
        hook = Webhook.open(None, tmp_path)
        hook.post(EPISODES[2:], None)
        assert hook.close(10) == 0
    assert receiver.ids == [episode.id for episode in EPISODES]
    assert Webhook.open("none", tmp_path) is None
    assert Webhook.open(None, tmp_path) is None


def test_rows_go_on_while_the_receiver_is_slow(receiver):
    receiver.start().answering.clear()
    readings = clean(0, 700, weather=False)["y"].to_numpy(copy=True)
    readings[[300, 600, 695]] = -9999
    model = Forecaster(seasons=[24], webhook=receiver.url)
    model.learn_many(readings[:500])
    for reading in readings[500:]:
        model.learn_one(reading)
    assert not receiver.taken
    assert SECRET.encode() not in model.to_bytes() + repr(model).encode()
    receiver.answering.set()
    model.post_to(None)
    glitches = [(message["raised"], message["ended"]) for message in receiver.taken if message["kind"] == "glitch"]
    assert glitches == [(600, None), (600, 624), (695, None)]


def test_a_fleet_goes_on_posting_once_its_model_has_stopped(receiver):
    readings = clean(0, 100, weather=False)["y"].to_numpy(copy=True)
    readings[95] = -9999
    model = Forecaster(seasons=[24], webhook=receiver.start().url)
    fleet = Fleet(model, nx.empty_graph(["north"]))
    model.post_to(None)
    for reading in readings:
        fleet.learn_one({"north": reading})
    fleet.post_to(None)
    posted = [(message["site"], message["kind"], message["raised"]) for message in receiver.taken]
    assert posted == [("north", "glitch", 95)]


def test_a_slow_answer_is_tried_again(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT", 0.05)
    receiver.start().answering.clear()
    hook = Webhook(receiver.url)
    hook.post(EPISODES[:1], None)
    until(lambda: hook.failures)
    receiver.answering.set()
    assert hook.close(10) == 0
    assert set(receiver.ids) == {"id0"}


def test_a_full_queue_drops_the_oldest(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "QUEUE", 4)
    hook = Webhook(receiver.url)
    hook.post(EPISODES, None)
    assert (hook.waiting, hook.dropped) == (4, 2)
    receiver.start()
    assert hook.close(10) == 0
    assert receiver.ids == ["id2", "id3", "id4", "id5"]


def test_a_message_that_is_refused_does_not_hold_up_the_rest(receiver):
    receiver.start().statuses += [400] * webhook.REFUSED_TRIES
    hook = Webhook(receiver.url)
    hook.post(EPISODES[:2], None)
    assert hook.close(10) == 0
    assert (receiver.ids, hook.dropped) == (["id1"], 1)


def test_a_name_stays_text_in_a_chat():
    name = "<!channel> @here `*x*` & [a](b)\n# c"
    message = webhook.payload(replace(EPISODES[0], site=name), None)
    assert message["site"] == name
    assert not any(part in message["text"] for part in ("<", ">", "@here", "\n"))
    assert message["text"].count("`") == 2
    assert "[a](b)" in message["text"].split("`")[1]


@pytest.mark.parametrize("url", [SECRET, f"ftp://127.0.0.1/{SECRET}", f"http://127.0.0.1:{SECRET}/", "http://", "", 5])
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="must be an http") as error:
        Forecaster(webhook=url)
    assert SECRET not in str(error.value)
