"""A real gateway on loopback, against what real devices send and real tools read. The payloads are the manual's."""

import gzip
import json
import re
import resource
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

import jsonschema
import numpy as np
import pytest
from gateways import Broker, Gateway, until
from influxdb_client import InfluxDBClient, Point
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException
from nodes import free_addresses
from prometheus_client.parser import text_string_to_metric_families
from test_gateway import HOURS, NAMES, NUMBERED, batch, hourly, needs_broker

from flockcast.errors import InputError
from flockcast.serve.engine.parsing import Reader
from flockcast.serve.flock.model import from_flags

MANUAL = (Path(__file__).parents[2] / "docs/devices.md").read_text()
DEVICES = re.findall(r"^\$ flockcast serve \w+ (.*) &\n\$ mosquitto_pub -q 1 -t (\S+) -m '(.*)'$", MANUAL, re.MULTILINE)
TOKEN = {"Authorization": "Bearer sesame"}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def webhook():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.heard = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, webhook):
    flags = "--target", "load", "--every", "1h", "--horizon", "3", "--sum-over", "3", "--quantiles", "0.9"
    flags += "--graph", "none", "--alert-above", "rating", "--censored", "out"
    flags += "--webhook", f"http://127.0.0.1:{webhook.server_port}/secret"
    with Gateway(tmp_path_factory.mktemp("gateway") / "state", *flags, token="sesame") as started:
        rows = hourly("north", 150)
        rows[120]["load"] = 1e6
        started.post([*rows, *hourly("hot", 100)[:-1], hourly("hot", 100)[-1] | {"rating": -100}])
        yield started


@needs_broker
@pytest.mark.parametrize(("flags", "topic", "payload"), DEVICES, ids=[topic for _, topic, _ in DEVICES])
def test_the_manuals_devices(tmp_path, flags, topic, payload):
    assert len(DEVICES) == 5
    with (
        Broker(tmp_path / "broker") as broker,
        Gateway(tmp_path / "state", *shlex.split(flags.replace("localhost:1883", broker.address))) as gateway,
    ):
        until(lambda: gateway.metrics()["mqtt_connected"])
        broker.client().publish(topic, payload, qos=1)
        metrics = until(lambda: (m := gateway.metrics())["rows_accepted_total"] + m["rows_rejected_total"] and m)
        assert (metrics["rows_accepted_total"], list(gateway.last_times())) == (1, ["boiler"])


def test_the_manuals_point_is_of_our_time(gateway):
    point = re.search(r"`(meters,site=north .*?)`", MANUAL)[1].replace("north", "point")
    assert gateway.request("POST", "/api/v2/write", point)[0] == 204
    assert gateway.last_times()["point"].startswith("2024-03-01T12:00")
    gateway.request("DELETE", "/sites/point")


def test_paths_and_times():
    model = from_flags({"target": "a.b.c", "time": "arrival", "site": "on.0", "every": "1h"})
    items = [{"a.b.c": 1, "a": {"b": {"c": 9}}}, {"a": {"b.c": 2}}, {"a": {"b": {"c": 3}}, "arrival": 1709294400_000}]
    items += [{"a": {"b": 4}}, {"a": {"b": {"c": {}}}}]
    first, second, third, *bad = Reader(model.columns, model.calendar).batch([item | {"on": ["s"]} for item in items])
    assert (first.reading, second.reading, third.reading, third.site) == (1, 2, 3, "s")
    assert abs(first.tick - time.time() / 3600) < 1
    assert (first.moment < second.moment, third.tick) == (True, 1709294400 // 3600)
    assert all(isinstance(error, InputError) and "a.b.c" in str(error) for error in bad)


@pytest.mark.parametrize("precision", ["s", "ms", "us", "ns"])
def test_influxdbs_own_client(gateway, precision):
    site, rows = f'{precision} a,b=c "d"', hourly("", 30)
    points = [
        Point("my meters").tag("site", site).field("load", row["load"]).field("note", 'a "b"\nload=1,\\').field("n", 3)
        for row in rows
    ]
    points = [point.time(row["time"], precision) for point, row in zip(points, rows, strict=True)]
    with InfluxDBClient(f"http://{gateway.address}", token="sesame", org="any", enable_gzip=precision == "s") as client:
        writer = client.write_api(SYNCHRONOUS)
        writer.write("any", record=[*points, Point("cpu").field("idle", 1.0).time(HOURS[0], precision)])
        with pytest.raises(ApiException, match="line 2: it is not line protocol") as refusal:
            writer.write(
                "any", record=f'm,site={precision} load=5i\nm,site=x load="\nm,site={precision}2 load=1u,a="b"'
            )
    gateway.post([row | {"site": "twin"} for row in rows])
    assert gateway.forecast(site)["forecasts"] == gateway.forecast("twin")["forecasts"]
    assert (refusal.value.status, {precision, f"{precision}2"} <= gateway.last_times().keys()) == (400, True)


def test_fuzzed_bodies_cost_only_themselves():
    """In a process with a cap on memory and time, since one parser is compiled."""
    subprocess.run([sys.executable, Path(__file__).with_name("fuzz.py")], check=True, timeout=120)


def test_answers_are_as_openapi_describes(gateway):
    paths, zipped = gateway.get("/openapi.json")["paths"], TOKEN | {"Content-Encoding": "gzip"}
    requests = [("GET", path.replace("{site}", "north"), None, TOKEN, 200) for path in paths if "get" in paths[path]]
    requests += [
        ("GET", "/sites/north/forecast?quantiles=0.1", None, TOKEN, 200),
        ("GET", "/sites/none/history", None, TOKEN, 404),
        ("GET", "/forecasts?limit=0", None, TOKEN, 400),
        ("GET", "/metrics/sites?steps=4", None, TOKEN, 400),
        ("GET", "/episodes", None, {}, 401),
        ("POST", "/rows", [*hourly("gone", 1), {}], TOKEN, 200),
        ("POST", "/rows?strict=1", [{}], TOKEN, 422),
        ("POST", "/rows?strict=1", gzip.compress(json.dumps(hourly("gone", 2)).encode()), zipped, 200),
        ("POST", "/rows", gzip.compress(bytes(20_000_000), 1), zipped, 413),
        ("POST", "/rows", b"plain", zipped, 400),
        ("POST", "/rows", b"", TOKEN | {"Content-Encoding": "br"}, 415),
        ("POST", "/api/v2/write", b"m,site=gone load=1 1709294400000000000", TOKEN, 204),
        ("POST", "/api/v2/write", b"m,site=north load=1 1", TOKEN, 422),
        ("POST", "/api/v2/write", b"m,site=north lode=1", TOKEN, 422),
        ("POST", "/api/v2/write?precision=h", b"", TOKEN, 400),
        ("DELETE", "/sites/gone", None, TOKEN, 200),
    ]
    for method, path, body, headers, expected in requests:
        status, answer = gateway.request(method, path, body, headers)
        assert status == expected, (path, answer)
        operation = paths[re.sub(r"^/sites/\w+", "/sites/{site}", path.partition("?")[0])][method.lower()]
        described = operation["responses"][str(status)].get("content", {})
        assert list(described)[:1] == ["application/json"] or isinstance(answer, str)
        for content in described.values():
            jsonschema.validate(answer, content["schema"])
        assert {*re.findall(r"[?&](\w+)=", path)} <= {one["name"] for one in operation.get("parameters", [])}
    jsonschema.validate(hourly("a", 2), paths["/rows"]["post"]["requestBody"]["content"]["application/json"]["schema"])
    assert gateway.request("HEAD", "/health", headers={}) == (200, "")
    assert "every row of a batch of 1 was rejected" in gateway.log()


def test_paths_agree_with_a_sites_quantiles(gateway):
    gateway.post(hourly("drawn", 100))
    made, answer = gateway.forecast("drawn", "?quantiles=0.2"), gateway.get("/sites/drawn/paths?n=200")
    assert (answer["cutoff"], len(answer["paths"])) == (made["cutoff"], 200 * len(made["forecasts"]))
    for step in made["forecasts"]:
        values = [row["value"] for row in answer["paths"] if row["time"] == step["time"]]
        assert sum(value < step["q0.2"] for value in values) == pytest.approx(40, abs=1)
    assert gateway.get("/sites/drawn/paths?n=200") == answer
    for path, status in {"drawn/paths?n=0": 400, "drawn/paths?n=20000": 400, "none/paths": 404}.items():
        assert gateway.request("GET", f"/sites/{path}")[0] == status


def test_a_gateway_keeps_within_the_bounds_of_future_rows(tmp_path):
    with Gateway(tmp_path, *NUMBERED, "--horizon", "3", "--max", "cap", "--sum-over", "3") as gateway:
        gateway.post([row | {"cap": 50} for tick in range(60) for row in batch(tick)])
        gateway.post([{"site": "a", "time": 61, "cap": 2}])
        made = gateway.forecast("a")
        first, *later = (step["upper"] for step in made["forecasts"])
        assert (first > 5, later, made["sums"][0]["upper"] <= 54) == (True, [2, 2], True)
        assert max(row["value"] for row in gateway.get("/sites/a/paths")["paths"] if row["step"] > 1) == 2


def test_every_view_agrees_with_a_sites_forecast(gateway):
    rows = hourly(name := NAMES[3] + '"\\', 20)
    gateway.post(rows[:-1])
    (first, *_), path = gateway.forecast(name)["forecasts"], f"/sites/{quote(name, safe='')}/history"
    gateway.post([*rows[-1:], rows[-1] | {"time": HOURS[19].replace(":00:00", ":10:00")}])
    assert (gateway.metrics()["rows_replaced_total"], gateway.log().count("--duplicates mean")) == (1, 1)
    assert [step["actual"] for step in gateway.get(path)["history"]] == [row["load"] for row in rows]
    (last,) = gateway.get(f"{path}?since={HOURS[18]}&offset=1")["history"]
    assert last == pytest.approx({"actual": rows[-1]["load"]} | {key: first[key] for key in last if key != "actual"})

    made, pages = gateway.forecast(name), [gateway.get("/forecasts?limit=2")]
    pages.append(gateway.get(f"/forecasts?offset={pages[0]['next']}"))
    listed = {one["site"]: one for page in pages for one in page["forecasts"]}
    assert (listed[name], list(listed)) == (made, list(gateway.last_times()))
    assert made["sums"][0]["forecast"] == pytest.approx(sum(step["forecast"] for step in made["forecasts"]))
    families = {family.name: family.samples for family in text_string_to_metric_families(gateway.get("/metrics/sites"))}
    gauges = [sample.value for sample in families["flockcast_forecast"] if sample.labels["site"] == name]
    assert gauges == [step["forecast"] for step in made["forecasts"]]


def test_episodes_reach_the_route_prometheus_and_the_webhook(gateway, webhook):
    (glitch,) = gateway.get(f"/episodes?site=north&since={HOURS[120]}&open=0")["episodes"]
    still_open = gateway.get("/episodes?site=hot&open=1&since=" + HOURS[99])["episodes"]
    (warning,) = (one for one in still_open if one["kind"] != "silent")  # which it is found to be after some seconds
    assert (glitch["kind"], glitch["raised"], warning["kind"]) == ("glitch", HOURS[120], "expected")
    until(lambda: [one["ended"] for one in webhook.heard if one["id"] == glitch["id"]] == [None, glitch["ended"]])
    assert 'flockcast_episode_open{kind="expected",site="hot"} 1' in gateway.get("/metrics/sites?site=hot")
    assert gateway.metrics()["episodes_total glitch"] == 1
    assert "secret" not in gateway.log() + (gateway.folder / "service.toml").read_text()


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus")
def test_prometheus_fires_the_manuals_rule(gateway, tmp_path):
    settings, rules = re.findall(
        r"```yaml\n(.*?)```", Path(__file__).parents[2].joinpath("docs/serve.md").read_text(), re.S
    )
    settings = settings.replace("localhost:8750", gateway.address).replace("/etc/flockcast/token", "token")
    for name, text in {
        "prometheus.yml": settings.replace("1m", "200ms"),
        "rules.yml": rules,
        "token": "sesame",
    }.items():
        (tmp_path / name).write_text(text)
    gateway.post([row | {"load": 1000 + row["load"]} for row in hourly("plant", 30)])
    (address,) = free_addresses(1)

    def firing():
        with suppress(OSError), urlopen(f"http://{address}/api/v1/alerts") as answer:
            return [one["labels"]["site"] for one in json.load(answer)["data"]["alerts"] if one["state"] == "firing"]

    command = "prometheus", "--config.file=prometheus.yml", f"--web.listen-address={address}", "--storage.tsdb.path=."
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            assert until(lambda: server.poll() is not None or firing()) == ["plant"]
        finally:
            server.kill()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_chromium_logs_in_with_the_token_as_its_password(gateway):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_context(http_credentials={"username": "", "password": "sesame"}).new_page()
        assert page.goto(f"http://{gateway.address}/").status == 200
        assert "north" in page.content()


def test_a_token_is_dropped_only_on_purpose(tmp_path, flockcast, monkeypatch):
    monkeypatch.delenv("FLOCKCAST_TOKEN", raising=False)
    with Gateway(tmp_path / "state", *NUMBERED, token="sesame"):
        pass
    assert "--token-file none" in flockcast("serve", tmp_path / "state", status=2)
    with Gateway(tmp_path / "state", "--token-file", "none") as gateway:
        gateway.post(batch(0))
        gateway.stop(signal.SIGKILL)
    limited = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (0, 0)); from flockcast.cli import main; main()"
    said = subprocess.run([sys.executable, "-c", limited, "serve", gateway.folder], capture_output=True, text=True)
    assert "the disk is full" in said.stderr
    assert "move" not in said.stderr


def test_idle_and_stalled_connections_keep_nobody_out(tmp_path):
    with Gateway(tmp_path / "state", *NUMBERED) as gateway, ExitStack() as stack:
        resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (256, 256))
        host, port = gateway.address.split(":")
        for number in range(400):
            idle = stack.enter_context(closing(socket.create_connection((host, int(port)))))
            with suppress(OSError):
                idle.sendall(b"POST /rows HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n["[: number % 3 * 40])
        assert gateway.post(batch(0))["accepted"] == 2
        assert gateway.stop() == 0
        assert "Traceback" not in gateway.log()


@needs_broker
def test_a_retained_row_that_comes_again_changes_nothing_and_a_lost_session_is_told(tmp_path):
    def retain():
        for row in batch(5):
            broker.client().publish(f"flockcast/rows/{row['site']}", json.dumps(row), 1, True).wait_for_publish()

    with Broker(tmp_path / "broker") as broker:
        retain()
        with Gateway(tmp_path / "state", *NUMBERED, "--mqtt", broker.address) as gateway:
            until(lambda: gateway.last_times() == {"a": 5, "b": 5})
            gateway.post([batch(5)[0] | {"y": 7.0}])
            gateway.request("DELETE", "/sites/b")
            assert gateway.stop() == 0
            broker.stop()
            (broker.folder / "mosquitto.db").unlink()
            broker.start()
            retain()
            gateway.start()
            until(lambda: gateway.metrics()["mqtt_connected"])
            broker.client().publish("flockcast/rows/c", json.dumps({"time": 1, "y": 1}), qos=1)
            assert until(lambda: "c" in (sites := gateway.last_times()) and sites) == {"a": 5, "c": 1}
            assert gateway.get("/sites/a/history")["history"][0]["actual"] == 7
            assert (gateway.metrics()["mqtt_sessions_lost_total"], "lost the gateway's" in gateway.log()) == (1, True)


@needs_broker
@pytest.mark.parametrize("setting", ["max_packet_size 300", "retain_available false", "acl_file {}/acl"])
def test_rows_go_on_when_the_broker_refuses_a_publish(tmp_path, setting):
    (tmp_path / "acl").write_text("topic readwrite flockcast/rows/#\ntopic read nothing\n")
    with (
        Broker(tmp_path / "broker", "allow_anonymous true", setting.format(tmp_path)) as broker,
        Gateway(tmp_path / "state", *NUMBERED, "--horizon", "9", "--mqtt", broker.address) as gateway,
    ):
        until(lambda: gateway.metrics()["mqtt_connected"])
        for tick in range(2):
            broker.client().publish("flockcast/rows", json.dumps(batch(tick)), qos=1)
            until(lambda tick=tick: gateway.last_times().get("b") == tick and "broker refuses" in gateway.log())
        assert "no rows come" not in gateway.log()


def test_the_gateways_own_clock_holds_an_early_row(gateway):
    now = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    times = [(now + timedelta(hours=hours)).isoformat() for hours in (-3, -2, 20, -1)]
    for number, moment in enumerate(times):
        gateway.post([{"site": "early", "time": moment, "load": np.sin(number)}])
        assert gateway.forecast("early")["cutoff"] == times[number - (number == 2)]
    assert gateway.metrics()["held_rows"] == 1
