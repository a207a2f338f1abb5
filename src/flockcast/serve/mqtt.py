"""Rows in from a broker, and forecasts and alerts out. A message is acknowledged only once its rows are on the disk."""

import json
import logging
import ssl
import sys
import threading
from collections import deque
from collections.abc import Iterable
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from flockcast import limits
from flockcast.core.sites import Alert
from flockcast.errors import InputError
from flockcast.serve.engine import answers
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.rows import Reader, Row, split
from flockcast.serve.flock.config import host
from flockcast.serve.gateway import intake, views
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.desk import Desk, Unavailable
from flockcast.serve.gateway.metrics import Metrics

BATCH = 1_000  # rows for one flush, about
HELD = 20_000  # messages of QoS 0 that may wait. The broker's window holds back the others
PUBLISHED = 16  # forecasts in one question
NOTICES = 10_000  # alerts and refusals kept while the broker is away
log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    message: paho.MQTTMessage
    connection: int  # a message's number means nothing on a later one


class Notice(NamedTuple):
    topic: str
    payload: answers.Json
    retained: bool


def site_in(topic: str, filter: str) -> str | None:
    """What the wildcards stand for, with %XX decoded."""
    levels, pattern = topic.split("/"), filter.split("/")
    named = [level for level, wanted in zip(levels, pattern, strict=False) if wanted == "+"]
    named += levels[len(pattern) - 1 :] if pattern[-1] == "#" else []
    return unquote("/".join(named)) or None


class Bridge:
    def __init__(self, config: ServiceConfig, desk: Desk, metrics: Metrics) -> None:
        self._config, self._serving, self._desk, self._metrics = config, config.serving, desk, metrics
        self._reader = Reader(config.columns, config.calendar)
        self._deliveries: SimpleQueue[Delivery] = SimpleQueue()
        self._connection = 0
        self._stale: dict[str, None] = {}  # sites whose retained forecast is out of date, the oldest first
        self._notices: deque[Notice] = deque(maxlen=NOTICES)
        self._wants_all = False  # a broker that is met again may have lost what it retained
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._trouble: str | None = None  # the last one logged
        self._client = self._new_client()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._take_rows, self._publish)]

    def start(self) -> None:
        self._client.loop_start()
        for thread in self._threads:
            thread.start()

    def tell(self, sites: Iterable[str], alerts: Iterable[Alert] = ()) -> None:
        """These sites have new forecasts, or are gone. It does not wait for the broker."""
        calendar = self._config.calendar
        with self._changed:
            self._stale |= dict.fromkeys(sites)
            for alert in alerts:
                self._notices.append(Notice(self._topic("alerts", alert.site), answers.alert(calendar, alert), True))
            self._changed.notify()

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self._client.disconnect()
        self._client.loop_stop()

    def _new_client(self) -> paho.Client:
        serving = self._serving
        assert serving.mqtt
        client = paho.Client(CallbackAPIVersion.VERSION2, self._config.identity, clean_session=False, manual_ack=True)
        if serving.mqtt_user:
            client.username_pw_set(serving.mqtt_user, serving.mqtt_password())
        if serving.mqtt_ca:
            try:
                authority = None if serving.mqtt_ca == "system" else serving.mqtt_ca
                client.tls_set(authority, serving.mqtt_cert, serving.mqtt_key)
            except (ssl.SSLError, OSError) as error:
                raise InputError(f"cannot use the files of --mqtt-ca, --mqtt-cert and --mqtt-key: {error}") from None
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        client.on_connect_fail = self._on_connect_fail
        client.on_message = self._on_message
        client.reconnect_delay_set(1, 10)
        client.connect_async(host(serving.mqtt), int(serving.mqtt.rpartition(":")[2]), keepalive=30)
        return client

    # Paho's thread calls these.

    def _on_connect(self, client: paho.Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        if reason.is_failure:
            self._complain(f"it refuses the gateway: {str(reason).lower()}")
            return
        client.subscribe(self._serving.mqtt_topic, qos=1)
        with self._changed:
            self._wants_all = True
            self._changed.notify()

    def _on_subscribe(self, client: paho.Client, _: Any, __: int, reasons: list[ReasonCode], ___: Any) -> None:
        if reasons[0].is_failure:
            self._complain(f"it refuses the subscription to {self._serving.mqtt_topic}")
            return
        self._trouble = None
        self._metrics.mqtt.set(1)
        log.info("subscribed to %s at %s", self._serving.mqtt_topic, self._serving.mqtt)

    def _on_disconnect(self, client: paho.Client, *_: Any) -> None:
        self._connection += 1
        self._metrics.mqtt.set(0)
        if not self._trouble and not self._stopping.is_set():
            self._complain("it has closed the connection")

    def _on_connect_fail(self, client: paho.Client, _: Any) -> None:
        self._complain(str(sys.exception() or "it cannot be reached"))  # Paho calls this while handling the error

    def _on_message(self, client: paho.Client, _: Any, message: paho.MQTTMessage) -> None:
        if message.qos or self._deliveries.qsize() < HELD:
            self._deliveries.put(Delivery(message, self._connection))
        else:
            self._metrics.rejected.inc()

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("no rows come from the broker at %s: %s; trying again", self._serving.mqtt, trouble)
        self._trouble = trouble

    # Rows in.

    def _take_rows(self) -> None:
        while not self._stopping.is_set():
            deliveries, read, sources = self._gather()
            if (refusals := self._keep(read)) is None:
                return
            with self._changed:
                for number, reason in refusals.items():
                    topic, index = sources[number]
                    payload = {"topic": topic, "index": index, "error": reason}
                    self._notices.append(Notice(f"{self._serving.mqtt_prefix}/rejected", payload, False))
                self._changed.notify()
            for message, connection in deliveries:
                if connection == self._connection:
                    self._client.ack(message.mid, message.qos)

    def _gather(self) -> tuple[list[Delivery], list[Row | InputError], list[tuple[str, int]]]:
        """The messages that are waiting, their rows, and each row's topic and place in its message."""
        deliveries: list[Delivery] = []
        read: list[Row | InputError] = []
        sources = []
        try:
            while len(read) < BATCH and len(deliveries) < BATCH:
                delivery = self._deliveries.get(block=not deliveries, timeout=0.2)
                rows = self._read(delivery.message)
                deliveries.append(delivery)
                read += rows
                sources += [(delivery.message.topic, index) for index in range(len(rows))]
        except Empty:
            pass
        return deliveries, read, sources

    def _read(self, message: paho.MQTTMessage) -> list[Row | InputError]:
        prefix = self._serving.mqtt_prefix
        if f"{message.topic}/".startswith(tuple(f"{prefix}/{own}/" for own in ("forecasts", "alerts", "rejected"))):
            return []  # a wide filter hears the gateway itself
        if not paho.topic_matches_sub(self._serving.mqtt_topic, message.topic):
            return []  # the session still has an earlier filter
        try:
            limits.check("the size of the message in bytes", len(message.payload), limits.BODY_BYTES)
            return self._reader.batch(split(bytes(message.payload)), site_in(message.topic, self._serving.mqtt_topic))
        except InputError as error:
            return [error]

    def _keep(self, read: list[Row | InputError]) -> dict[int, str] | None:
        """Try until the rows are kept. None if the gateway stops first: the broker will send them again."""
        while read:
            try:
                return intake.keep(read, self._desk, self._metrics)
            except Unavailable:
                if self._stopping.wait(0.5):
                    return None
        return {}

    # Forecasts and alerts out.

    def _publish(self) -> None:
        try:
            while not self._stopping.is_set():
                with self._changed:
                    has_news = self._changed.wait_for(self._has_news, 0.2)
                if has_news:
                    self._publish_some()
        except Unavailable:
            pass  # it is stopping, and publishes everything again at its next start

    def _has_news(self) -> bool:
        return self._client.is_connected() and bool(self._wants_all or self._stale or self._notices)

    def _publish_some(self) -> None:
        if self._wants_all:
            self._wants_all = False
            self.tell(self._desk.ask(lambda service: list(service.core.sites)).result())
        with self._changed:
            names = list(islice(self._stale, PUBLISHED))
            for name in names:
                del self._stale[name]
            notices = [self._notices.popleft() for _ in range(min(len(self._notices), 100))]

        def forecasts(service: Service) -> dict[str, answers.Json | None]:
            """A site that is behind will be told of again."""
            return {name: views.forecast(service.core, name) for name in names if name not in service.core.behind}

        sent = [self._send(topic, json.dumps(payload), retained) for topic, payload, retained in notices]
        for name, made in self._desk.ask(forecasts).result().items() if names else ():
            sent.append(self._send(self._topic("forecasts", name), json.dumps(made) if made else ""))
            if not made:  # an empty message clears what was retained
                sent.append(self._send(self._topic("alerts", name), ""))
        last = sent[-1] if sent else None
        while last and last.rc == 0 and not last.is_published() and not self._stopping.is_set():
            last.wait_for_publish(0.2)  # so that Paho's queue stays short

    def _send(self, topic: str, payload: str, retained: bool = True) -> paho.MQTTMessageInfo:
        return self._client.publish(topic, payload, qos=1, retain=retained)

    def _topic(self, kind: str, site: str) -> str:
        """One level, whatever is in the name."""
        return f"{self._serving.mqtt_prefix}/{kind}/{quote(site, safe='')}"
