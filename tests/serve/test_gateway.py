"""`flockcast serve`, as a real process on loopback. benchmarks/serve.py has the long forms."""

import base64
import json
import re
import resource
import signal
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest
from common import synthetic
from gateways import MOSQUITTO, Broker, Gateway, kill_over_http, kill_over_mqtt, until
from nodes import Nodes, free_addresses
from slow_line import certify

from flockcast import Forecaster, run
from flockcast.options import limits
from flockcast.serve.engine.checkpoint import Checkpoint
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Files, Service
from flockcast.serve.engine.files import GROUPS
from flockcast.serve.engine.groups import Groups
from flockcast.serve.engine.rows import Row
from flockcast.serve.flock.model import from_flags
from flockcast.serve.gateway import queue, views
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.worker import Worker
from flockcast.serve.mqtt.subscriber import site_in

NUMBERED = "--target", "y", "--every", "1", "--seasons", "24", "--graph", "none"
HOURS = pd.date_range("2024-03-01", periods=200, freq="h", tz="UTC").map(pd.Timestamp.isoformat).tolist()
Y = synthetic(2, 2400).pivot(index="time", columns="site", values="y").to_numpy()
NAMES = ["a/b", "#", "x+y z", "<script>alert(1)</script>", "%2F", "é?=&", "a/forecast"]
needs_broker = pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto")


def batch(tick):
    return [{"site": site, "time": tick, "y": y} for site, y in zip("ab", Y[tick % len(Y)].tolist(), strict=True)]


def hourly(site, count=100):
    return [{"site": site, "time": time, "load": y} for time, y in zip(HOURS[:count], Y[:, 0].tolist(), strict=False)]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    certify(folder, "127.0.0.1")
    flags = "--target", "load", "--every", "1h", "--horizon", "2", "--known", "wind", "--lateness", "10"
    flags += "--tls-cert", folder / "a/node.pem", "--tls-key", folder / "a/node.key"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(folder / "authority.pem")
    with Gateway(folder / "state", *flags, token="sesame", tls=tls) as started:
        yield started


def test_a_bad_row_costs_only_itself_and_a_batch_may_come_twice(gateway):
    good = hourly("north", 30)
    bad = [5, {}, {"site": "north", "time": HOURS[0]}, {"time": HOURS[0], "load": 1}]
    changes = {"load": "a"}, {"load": 1e300}, {"load": float("inf")}, {"wind": []}, {"time": "soon"}, {"time": "\ud800"}
    changes += {"time": "2300-01-01"}, {"site": ""}, {"site": "a\nb"}, {"site": "x" * 201}, {"site": ["a"]}
    bad += [good[0] | change for change in changes]
    answer = gateway.post([*bad, *reversed(good)])
    assert (answer["accepted"], [one["index"] for one in answer["rejected"]]) == (30, list(range(len(bad))))
    made = gateway.forecast("north", "?quantiles=0.1,0.9")
    assert (made["site"], made["cutoff"], made["forecasts"][1]["time"]) == ("north", HOURS[29], HOURS[31])
    assert list(made["forecasts"][0]) == ["time", "step", "forecast", "lower", "upper", "q0.1", "q0.9"]

    again = gateway.post("\n".join([*map(json.dumps, good), "", "{"]).encode())
    assert again["accepted"] == 11
    assert "--lateness 10" in again["rejected"][0]["error"]
    assert again["rejected"][-1]["index"] == 30
    assert gateway.forecast("north", "?quantiles=0.1,0.9") == made
    assert gateway.before_ready == {503, 200}


def test_without_the_token_or_past_a_limit_a_request_changes_nothing(gateway):
    gateway.post(hourly("kept", 3))
    rows, before, token = hourly("stranger", 3), gateway.last_times(), {"Authorization": "Bearer sesame"}
    for headers in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": "Basic ?"}):
        for request in (("POST", "/rows", rows), ("DELETE", "/sites/kept", None), ("GET", "/metrics", None)):
            assert gateway.request(*request, headers)[0] == 401
    assert gateway.request("POST", "/rows", rows, token | {"Origin": "https://elsewhere.example"})[0] == 403
    assert gateway.request("POST", "/rows", rows + [0] * limits.BATCH_ROWS)[0] == 413
    assert gateway.request("POST", "/rows", None, token | {"Content-Length": limits.BODY_BYTES + 1})[0] == 413
    assert gateway.request("POST", "/rows", json.dumps(rows)[:-1])[0] == 400
    for path in ("/sites?limit=0", "/alerts?since=soon", "/sites/kept/forecast?quantiles=2"):
        status, answer = gateway.request("GET", path)
        assert (status, list(answer)) == (400, ["error"])
    assert gateway.last_times() == before
    password = {"Authorization": f"Basic {base64.b64encode(b'anyone:sesame').decode()}"}
    assert (
        gateway.request("GET", "/sites", headers=password)[0] == gateway.request("GET", "/health", headers={})[0] == 200
    )


def test_names_stay_text_and_sites_can_be_listed_and_forgotten(gateway):
    gateway.post([row for name in NAMES for row in hourly(name, 12)])
    assert [gateway.forecast(name)["site"] for name in NAMES] == NAMES
    page = gateway.get("/")
    assert "alert(1)" in page
    assert NAMES[3] not in page
    assert '"parts":[["level"' in page
    assert "alert(1)" not in gateway.get("/metrics")
    first = gateway.get("/sites?limit=3")
    rest = gateway.get(f"/sites?offset={first['next']}")
    assert [site["site"] for site in first["sites"] + rest["sites"]] == sorted(gateway.last_times())
    assert rest["next"] is None
    for name in NAMES:
        path = f"/sites/{quote(name, safe='')}"
        assert [gateway.request(*request)[0] for request in [("DELETE", path)] * 2 + [("GET", f"{path}/forecast")]] == [
            200,
            404,
            404,
        ]


def test_alerts_and_metrics(gateway):
    rows, before = hourly("meter"), gateway.metrics()
    rows[80]["load"] = 1e6
    gateway.post(rows[:95] + rows[96:])
    gateway.post([rows[95], rows[0]])
    gateway.forecast("meter")
    (alert,) = gateway.get(f"/alerts?site=meter&since={HOURS[80]}")["alerts"]
    assert (alert["time"], alert["kind"], alert["actual"]) == (HOURS[80], "glitch", 1e6)
    assert gateway.get(f"/alerts?site=meter&since={quote(HOURS[81])}")["alerts"] == []
    after = gateway.metrics()
    counted = "rows_accepted_total", "rows_late_total", "rows_rejected_total", "alerts_total glitch", "sites"
    assert [after[name] - before[name] for name in counted] == [100, 1, 1, 1, 1]
    assert 0.5 < after["recent_coverage"] <= 1


def test_the_openapi_page_needs_nothing_from_elsewhere(gateway):
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", gateway.get("/docs"))
    assert len(links) > 2
    assert all(link.startswith("/") for link in links)
    assert "SwaggerUIBundle" in gateway.get(next(link for link in links if link.endswith(".js")))
    assert {"/rows", "/sites/{site}/forecast", "/alerts"} <= gateway.get("/openapi.json")["paths"].keys()


def test_a_gateway_that_is_behind_says_so():
    waiting = queue.RequestQueue()
    waiting.closed = None
    waiting.submit([Row("a", 0, 1.0, (), True)] * queue.WAITING)
    with pytest.raises(queue.Unavailable, match="behind"):
        waiting.submit([Row("a", 0, 1.0, (), True)] * 1000)
    waiting.submit([Row("b", 0, 1.0, (), True)])


@pytest.fixture
def worker(tmp_path, request):
    """With room for two sites, and turned by hand."""
    graph = getattr(request, "param", "none")
    model, front = from_flags({"target": "y", "time": "time", "every": "1", "graph": graph}), queue.RequestQueue()
    front.closed = None
    with closing(Service(Files(tmp_path), Core(*model), window=49)) as service:
        yield Worker(service, front, Metrics(), capacity=2), front, service.core


def test_a_site_past_the_limit_is_rejected_and_leaves_nothing(worker):
    turning, front, core = worker
    refusals = front.submit([Row(site, 0, 1.0, (), True) for site in "abca"])
    turning.turn()
    assert refusals.result(0) == [None, None, "the gateway has 2 sites, which is its limit", None]
    assert list(core.sites) == ["a", "b"]


@pytest.mark.parametrize("worker", ["ring"], indirect=True)
def test_among_many_sites_new_ones_join_together_unless_a_forecast_is_asked(worker, monkeypatch):
    turning, front, core = worker
    turning._capacity = 9
    monkeypatch.setattr("flockcast.serve.gateway.worker.FEW", 0)
    monkeypatch.setattr("flockcast.serve.gateway.worker.JOINS", 1e-9)
    for site in "abcd":
        front.submit([Row(site, tick, 1.0, (), True) for tick in range(3)])
        turning.turn()
    assert list(core.models.index) == ["a", "b"]
    made = front.ask(lambda service: views.forecast_in_steps(service.core, "c"))
    while not made.done():
        turning.turn()
    assert (made.result(0)["cutoff"], list(core.models.index), core.behind) == (2, list("abcd"), {})


def test_a_forecast_that_has_many_rows_to_catch_up_with_holds_up_no_other(worker, monkeypatch):
    turning, front, _ = worker
    monkeypatch.setattr(queue, "SLICE", 0)
    front.submit(
        [
            Row(site, tick, tick % 7.0, (), True)
            for site, count in zip("ab", (1500, 9), strict=True)
            for tick in range(count)
        ]
    )
    turning.turn()
    slow, quick = (front.ask(lambda service, site=site: views.forecast_in_steps(service.core, site)) for site in "ab")
    while not quick.done():
        turning.turn()
    assert (slow.done(), quick.result(0)["cutoff"]) == (False, 8)
    while not slow.done():
        turning.turn()
    assert slow.result()["cutoff"] == 1499


def same_as_one_clean_pass(gateway, ticks):
    model = Forecaster(1, (24,))
    for tick in range(ticks):
        model.learn_one(batch(tick)[0]["y"])
    return gateway.forecast("a")["forecasts"][0]["forecast"] == pytest.approx(model.forecast().mean[0], rel=1e-9)


def test_kills_and_a_full_disk_lose_no_acknowledged_row(tmp_path):
    with Gateway(tmp_path / "state", *NUMBERED) as gateway:
        assert gateway.request("GET", "/sites", headers={"Host": "elsewhere.example"})[0] == 403
        ticks = kill_over_http(gateway, batch, kills=3)
        _, most = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (2000, most))
        status, answer = gateway.request("POST", "/rows", batch(ticks))
        assert (status, "cannot be kept" in answer["error"]) == (503, True)
        assert same_as_one_clean_pass(gateway, ticks)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (most, most))
        gateway.post(batch(ticks))
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (2000, most))
        assert gateway.stop() == 0
        assert same_as_one_clean_pass(gateway.start(), ticks + 1)


@needs_broker
def test_mqtt_with_a_password_and_tls_across_a_kill_and_a_restart_of_the_broker(tmp_path):
    certify(tmp_path, "127.0.0.1")
    (tmp_path / "password").write_text("sesame\n")
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "plant", "sesame"], check=True)
    settings = f"password_file {tmp_path}/users", f"certfile {tmp_path}/a/node.pem", f"keyfile {tmp_path}/a/node.key"

    def prepare(client):
        client.username_pw_set("plant", "sesame")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(tmp_path / "authority.pem")
        client.tls_set_context(context)

    with Broker(tmp_path / "broker", *settings, prepare=prepare) as broker:
        flags = "--mqtt", broker.address, "--mqtt-user", "plant", "--mqtt-password-file", tmp_path / "password"
        with Gateway(tmp_path / "state", *NUMBERED, *flags, "--mqtt-ca", tmp_path / "authority.pem") as gateway:
            ticks = kill_over_mqtt(gateway, broker, batch, kills=3, restart_every=3)
            assert same_as_one_clean_pass(gateway, ticks)
            assert "sesame" not in (gateway.folder / "service.toml").read_text()

            client, odd = broker.client("flockcast/#"), [row | {"site": "#/+"} for row in batch(0)[:1]]
            odd += [batch(tick)[0] | {"site": "#/+"} for tick in range(1, 50)] + [{"time": 50, "y": 1e6, "site": "#/+"}]
            client.publish("flockcast/rows", json.dumps([*odd, "nonsense"]), qos=1)
            assert until(lambda: client.heard.get("flockcast/rejected"))[0]["index"] == 51
            until(lambda: {"flockcast/forecasts/%23%2F%2B", "flockcast/alerts/%23%2F%2B"} <= client.heard.keys())
            late = broker.client("flockcast/+/%23%2F%2B")
            until(lambda: len(late.heard) == 3)
            assert late.heard["flockcast/forecasts/%23%2F%2B"] == [gateway.forecast("#/+")]
            assert late.heard["flockcast/alerts/%23%2F%2B"][0]["kind"] == "glitch"
            gateway.request("DELETE", "/sites/%23%2F%2B")
            until(lambda: [payloads[-1] for payloads in late.heard.values()] == [None] * 3)


@needs_broker
def test_on_a_full_disk_rows_wait_at_the_broker(tmp_path):
    with (
        Broker(tmp_path / "broker") as broker,
        Gateway(tmp_path / "state", *NUMBERED, "--mqtt", broker.address) as gateway,
    ):
        until(lambda: gateway.metrics()["mqtt_connected"])
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (2000, 2000))
        client = broker.client()
        for tick in range(30):
            client.publish("flockcast/rows", json.dumps(batch(tick)), qos=1).wait_for_publish()
        until(lambda: "rows are being refused" in gateway.log())
        gateway.stop(signal.SIGKILL)
        gateway.start()
        until(lambda: gateway.last_times().get("b") == 29)
        assert same_as_one_clean_pass(gateway, 30)


@pytest.mark.parametrize(
    ("filter", "topic", "site"),
    [
        ("rows/#", "rows/a/b", "a/b"),
        ("rows/#", "rows", None),
        ("p/+/load", "p/%23/load", "#"),
        ("+/x/+", "a/x/b", "a/b"),
    ],
)
def test_a_filters_wildcards_name_the_site(filter, topic, site):
    assert site_in(topic, filter) == site


def test_a_saved_run_warms_a_gateway_up(tmp_path, flockcast):
    table = pd.DataFrame([row for tick in range(101) for row in batch(tick)])
    run(table[:200], seasons=24, state=tmp_path / "run")
    with Gateway(tmp_path / "state", "--state", tmp_path / "run") as gateway:
        answer = gateway.post(batch(50) + batch(99) + batch(100))
        assert (answer["accepted"], "--lateness" in answer["rejected"][0]["error"]) == (4, True)
        made = gateway.forecast("a")["forecasts"][0]["forecast"]
        assert "another flockcast" in flockcast("serve", tmp_path / "state", "--listen", free_addresses(1)[0], status=2)
    assert made == pytest.approx(run(table, state=tmp_path / "run").latest["forecast"][0], rel=1e-9)
    assert "--seasons differs" in flockcast("serve", tmp_path / "state", "--seasons", "12", status=2)


def test_a_saved_run_brings_its_future_covariates(tmp_path):
    table = synthetic(1, 102).assign(x=lambda rows: rows["time"] ** 2 % 7)
    table["y"] = (table["y"] + table["x"])[:100]
    latest = run(table, known="x", horizon=2, state=tmp_path / "run").latest["forecast"]
    with Gateway(tmp_path / "state", "--state", tmp_path / "run") as gateway:
        assert [step["forecast"] for step in gateway.forecast("s0000")["forecasts"]] == pytest.approx(latest.tolist())


def test_the_example_replays_the_weather():
    example = Path(__file__).parents[2] / "examples/weather_gateway.py"
    lines = subprocess.check_output([sys.executable, example], text=True, timeout=600).splitlines()
    assert [line[:3] for line in lines] == ["EWR", "JFK", "LGA"]
    assert all(float(line.split()[-1]) < 3 for line in lines)


@pytest.mark.parametrize(
    ("graph", "names"), [("ring", ["east/a", "east/b", "west/a", "west/b"]), ("complete", ["east", "west"])]
)
def test_gateways_pass_beliefs_though_their_sites_have_the_same_names(tmp_path, graph, names):
    Nodes(tmp_path, ["east", "west"], "--site", "site", *NUMBERED[:-2])
    with Gateway(tmp_path / "east", "--graph", graph) as east, Gateway(tmp_path / "west", "--graph", graph) as west:
        until(lambda: east.metrics()["neighbours"] and west.metrics()["neighbours"])
        for first in range(0, 160, 8):
            for one in (east, west):
                one.post([row for tick in range(first, first + 8) for row in batch(tick)])
                one.forecast("a")
        assert west.metrics()["dropped_messages"] == 0
        assert west.stop(signal.SIGINT) == 0
    if graph == "ring":
        marks, _ = Checkpoint.load(Files(west.folder).of("b")).model["beliefs"]["marks"]
    else:
        marks, _ = Groups.load(west.folder / GROUPS).trees["west"]["beliefs"]["marks"]
    assert sorted(marks) == names


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "--target and --every"),
        ("--target site --every 1h", "its own name"),
        ("--target y --every 1h --lateness -1", "--lateness"),
        ("--target y --every 1h --tls-cert missing.pem", "missing.pem"),
        ("--target y --every 1h --mqtt localhost", "HOST:PORT"),
        ("--target y --every 1h --mqtt 127.0..1:1883", "HOST:PORT"),
        ("--target y --every 1h --mqtt-topic a/#/b", "--mqtt-topic"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, flockcast, monkeypatch, flags, cause):
    monkeypatch.delenv("FLOCKCAST_TOKEN", raising=False)
    assert cause in flockcast("serve", tmp_path / "state", "--listen", *free_addresses(1), *flags.split(), status=2)
    assert not list(tmp_path.iterdir())
