"""Real `flockcast serve` processes, and a Mosquitto broker, on loopback, for the tests and the benchmarks."""

import getpass
import http.client
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from launcher import launch
from nodes import free_addresses
from paho.mqtt import client as paho
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 600  # seconds; a first start compiles
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


def until(condition, explain=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
    return found


class Gateway:
    """The flags are given at the first start alone. On leaving, it kills its process."""

    def __init__(self, folder, *flags, token=None, tls=None, prefix=None, address=None):
        self.folder, self.token, self.tls, self.prefix = Path(folder), token, tls, prefix
        self.address = address or free_addresses(1)[0]
        self._flags, self.process = [*flags, "--listen", self.address], None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process:
            self.stop(signal.SIGKILL)

    def start(self):
        command, environment = ["serve", self.folder, *self._flags], {"FLOCKCAST_TOKEN": self.token or ""}
        with self.folder.with_suffix(".log").open("a") as log:
            self.process = launch(command, log, self.prefix, environment)
        self._flags, self.before_ready = [], set()
        try:
            until(self._is_ready, self.log)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        return self

    def stop(self, how=signal.SIGTERM):
        process, self.process = self.process, None
        process.send_signal(how)
        with process:
            return process.wait(PATIENCE)

    def log(self):
        return self.folder.with_suffix(".log").read_text()

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection(self.address, timeout=PATIENCE, context=self.tls)
        return http.client.HTTPConnection(self.address, timeout=PATIENCE)

    def request(self, method, path, body=None, headers=None, connection=None):
        """The status, and the answer: decoded, if it is JSON."""
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        used = connection or self.connect()
        try:
            used.request(method, path, json.dumps(body) if isinstance(body, list | dict) else body, headers)
            response = used.getresponse()
            data = response.read()
        finally:
            if not connection:
                used.close()
        return response.status, json.loads(data) if data and "json" in response.getheader(
            "content-type"
        ) else data.decode()

    def get(self, path, connection=None):
        status, answer = self.request("GET", path, connection=connection)
        assert status == 200, (status, answer)
        return answer

    def post(self, rows):
        status, answer = self.request("POST", "/rows", rows)
        assert status == 200, (status, answer)
        return answer

    def forecast(self, site, query="", connection=None):
        return self.get(f"/sites/{quote(site, safe='')}/forecast{query}", connection)

    def last_times(self):
        return {site["site"]: site["last_time"] for site in self.get("/sites?limit=1000")["sites"]}

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics"))
        return {
            " ".join([sample.name.removeprefix("flockcast_"), *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    def _is_ready(self):
        assert self.process.poll() is None, self.log()
        with suppress(OSError):
            self.before_ready.add(status := self.request("GET", "/health")[0])
            return status == 200


class Broker:
    """It keeps its sessions and queues across a restart."""

    def __init__(self, folder, *settings, prepare=lambda client: None):
        self._prepare = prepare
        self.folder, (self.address,) = Path(folder), free_addresses(1)
        self.port, self._clients = int(self.address.rpartition(":")[2]), []
        lines = f"user {getpass.getuser()}", "persistence true", f"persistence_location {self.folder}/"
        lines += "max_queued_messages 0", "set_tcp_nodelay true", f"listener {self.port} 127.0.0.1"
        self.folder.mkdir(exist_ok=True)
        (self.folder / "conf").write_text("\n".join([*lines, *(settings or ["allow_anonymous true"]), ""]))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.disconnect()
            client.loop_stop()
        self.stop()

    def start(self):
        self._process = subprocess.Popen([MOSQUITTO, "-c", self.folder / "conf"], stderr=subprocess.DEVNULL)
        until(self._listens)

    def stop(self):
        self._process.terminate()
        self._process.wait(PATIENCE)

    def client(self, filter=None):
        """Connected, and subscribed. Its `heard` has each topic's payloads."""
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.heard, subscribed = {}, threading.Event()
        client.on_connect = lambda *_: client.subscribe(filter or "nothing", qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, got: client.heard.setdefault(got.topic, []).append(
            json.loads(got.payload or "null")
        )
        client.reconnect_delay_set(1, 1)
        self._prepare(client)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        self._clients.append(client)
        assert subscribed.wait(PATIENCE)
        return client

    def _listens(self):
        assert self._process.poll() is None, "the broker has ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


def kill_over_http(gateway, batch, kills):
    """Post `batch(tick)`, and kill the gateway at random moments. Returns how many ticks were acknowledged."""
    rng, ticks = random.Random(0), 0
    for _ in range(kills):
        timer = threading.Timer(rng.uniform(0.0, 0.5), gateway.process.kill)
        gateway.post([])  # a process's first request is slow, and the kill should find rows on their way
        timer.start()
        with suppress(OSError, http.client.HTTPException):
            while True:
                assert not gateway.post(batch(ticks))["rejected"]
                ticks += 1
        timer.join()
        gateway.stop(signal.SIGKILL)
        kept = set(gateway.start().last_times().values())
        assert kept in ({ticks - 1} if ticks else set(), {ticks}), f"{ticks} were acknowledged, and {kept} kept"
    assert not gateway.post(batch(ticks))["rejected"]  # the one in flight, again
    return ticks + 1


def kill_over_mqtt(gateway, broker, batch, kills, restart_every=2):
    """The same, a row to a message. The publisher never stops, and now and then the broker is restarted too."""
    rng, client, done, sent = random.Random(0), broker.client(), threading.Event(), []
    until(lambda: gateway.metrics()["mqtt_connected"])

    def publish():
        while not done.wait(0.02):
            if gateway.process and len(sent) < limit[0]:
                for row in batch(len(sent)):
                    client.publish(f"flockcast/rows/{row.pop('site')}", json.dumps(row), qos=1)
                sent.append(True)

    limit, publisher = [0], threading.Thread(target=publish)
    publisher.start()
    try:
        for kill in range(kills):
            limit[0] += 60  # so that a slow start does not make the run endless
            time.sleep(rng.uniform(0.05, 0.3))
            if kill % restart_every == 0:
                broker.stop()
                broker.start()
                until(lambda: gateway.metrics()["mqtt_connected"])
            gateway.stop(signal.SIGKILL)
            gateway.start()
    finally:
        done.set()
        publisher.join()
    until(lambda: set(gateway.last_times().values()) == {len(sent) - 1}, gateway.log)
    return len(sent)
