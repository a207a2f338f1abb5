"""The webhook, against a server of the test's own on loopback."""

import json
import logging
import stat
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from incidents import clean
from msgspec.structs import replace

from flockcast import Fleet, Forecaster, InputError
from flockcast.cli import main
from flockcast.model.monitors.episodes import Episode
from flockcast.transport import chats, webhook
from flockcast.transport.webhook import Webhook

SECRET = "s3cr3t"
EPISODES = [Episode("north", "unusual", tick, None, tick, 2.0, 5.0, 1.0, f"id{tick}", "Odd.") for tick in range(6)]


class Receiver(ThreadingHTTPServer):
    """It is bound from the start, so that its port is the test's own even while it refuses connections."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}"
        self.statuses, self.taken, self.logins, self.is_up = [], [], [], False
        self.times, self.retry_after, self.delay, self.drips = [], "", 0.0, False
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
        self.server.times.append(time.monotonic())
        self.server.answering.wait(10)
        time.sleep(self.server.delay)
        with suppress(OSError):
            for byte in b"HTTP/1.1 200 OK\r\nServer: " + b"x" * 500 if self.server.drips else ():
                self.wfile.write(bytes([byte]))
                time.sleep(0.01)
        if self.server.drips:
            return
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200:
            self.server.taken.append(message)
            self.server.logins.append(self.headers["Authorization"])
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(webhook, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(webhook, "PACE", 0.05)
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
    hook = Webhook.open(webhook.Receiver(receiver.url), tmp_path)
    hook.post(EPISODES[:3], None)
    until(lambda: hook.failure)
    assert hook.close() == 3
    assert SECRET not in caplog.text + hook.failure
    (secret,) = [path for path in tmp_path.iterdir() if SECRET.encode() in path.read_bytes()]
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600

    until(lambda: all(thread.name != "webhook" for thread in threading.enumerate()))  # its last try may be under way
    receiver.start()
    for _ in range(2):
        hook = Webhook.open(webhook.Receiver(), tmp_path)
        hook.post(EPISODES[2:], None)
        assert hook.close(10) == 0
    assert receiver.ids == [episode.id for episode in EPISODES]
    assert Webhook.open(webhook.Receiver("none"), tmp_path) is None
    assert Webhook.open(webhook.Receiver(), tmp_path) is None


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
    message = chats.payload(replace(EPISODES[0], site=name), None)
    assert message["site"] == name
    assert not any(part in message["text"] for part in ("<", ">", "@here", "\n"))
    assert message["text"].count("`") == 2
    assert "[a](b)" in message["text"].split("`")[1]


@pytest.mark.parametrize("url", [SECRET, f"ftp://127.0.0.1/{SECRET}", f"http://127.0.0.1:{SECRET}/", "http://", "", 5])
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="must be an http") as error:
        Forecaster(webhook=url)
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("asked", [lambda: "0.3", lambda: formatdate(time.time() + 1.4, usegmt=True)])
def test_it_waits_as_long_as_it_is_asked_to_and_then_paces_its_backlog(receiver, asked):
    receiver.start().statuses, receiver.retry_after = [429], asked()
    hook = Webhook(receiver.url)
    hook.post(EPISODES, None)
    assert hook.close(10) == 0
    first, *later = np.diff(receiver.times)
    assert first >= 0.3 and len(later) == 5 and min(later) >= webhook.PACE


def test_an_answer_that_drips_is_cut_off(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT", 0.3)
    receiver.start().drips = True
    hook = Webhook(receiver.url)
    hook.post(EPISODES[:1], None)
    until(lambda: hook.failures)
    assert "TimeoutError" in hook.failure
    assert hook.close() == 1


def test_closing_waits_for_as_long_as_the_receiver_takes_messages(receiver):
    receiver.start().delay = 0.2
    hook = Webhook(receiver.url)
    hook.post(EPISODES, None)
    assert hook.close(0.8) == 0
    assert len(receiver.taken) == 6


def test_a_run_fails_if_messages_would_be_lost(receiver, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("flockcast.batch.job.WEBHOOK_WAIT", 0.1)
    readings = clean(0, 100, weather=False)["y"].to_numpy(copy=True)
    readings[95] = -9999
    pd.DataFrame({"y": readings}).to_csv(tmp_path / "rows.csv", index=False)
    command = ["run", f"{tmp_path}/rows.csv", "--seasons", "24", "--out", f"{tmp_path}/out", "--no-report"]
    assert main([*command, "--webhook", receiver.url]) == 1
    assert "has not taken: 1" in capsys.readouterr().err
    assert (tmp_path / "out/latest.csv").exists()

    command += ["--state", f"{tmp_path}/state"]
    assert main([*command, "--webhook", receiver.url, "--webhook-format", "discord"]) == 0
    until(lambda: all(thread.name != "webhook" for thread in threading.enumerate()))
    receiver.start()
    assert Webhook.open(webhook.Receiver(receiver.url), tmp_path / "state").close(10) == 0
    assert receiver.taken[0]["content"].startswith("Glitch")


@pytest.mark.parametrize(
    ("host", "format"),
    [
        ("hooks.slack.com/services/T/B/x", "slack"),
        ("discord.com/api/webhooks/1/x", "discord"),
        ("discord.com/api/webhooks/1/x/slack", "slack"),
        ("chat.googleapis.com/v1/spaces/A/messages?key=x", "google"),
        ("prod-12.westeurope.logic.azure.com:443/workflows/x", "teams"),
        ("default0.a1.environment.api.powerplatform.com/powerautomate/x", "teams"),
        ("notdiscord.com/discord.com", "json"),
    ],
)
def test_the_host_shows_the_format(host, format):
    assert chats.format_of(f"https://{host}") == format  # nothing is dialled


def test_each_chat_gets_its_own_keys_and_no_mention(receiver):
    receiver.start()
    for format in ("slack", "teams", "discord", "google"):
        hook = Webhook(receiver.url, format=format)
        hook.post([replace(EPISODES[0], site="R&D <users/all> @everyone", text="Odd." * 600)], None)
        assert hook.close(10) == 0
    slack, teams, discord, google = receiver.taken
    assert slack.keys() == google.keys() == {"text"}
    assert discord["allowed_mentions"] == {"parse": []} and len(discord["content"]) == 2000
    (attachment,) = teams["attachments"]
    assert (teams["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    (run,) = attachment["content"]["body"][0]["inlines"]
    assert "R&amp;D" in slack["text"]
    for text in (run["text"], discord["content"], google["text"]):
        assert "R&D" in text and "<users" not in text and "@everyone" not in text


def test_on_a_full_disk_messages_wait_in_memory(receiver, tmp_path):
    hook = Webhook(receiver.url, tmp_path)
    hook.post(EPISODES[:2], None)
    hook._queue._db.execute("PRAGMA query_only = true")
    hook.post(EPISODES[2:4], None)
    hook._queue._db.execute("PRAGMA query_only = false")
    hook.post(EPISODES[4:], None)
    receiver.start()
    assert (hook.close(10), hook.dropped) == (0, 0)
    assert receiver.ids == [episode.id for episode in EPISODES]
