"""Rows in from a broker. A message is acknowledged only once its rows are on the disk."""

import logging
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple
from urllib.parse import unquote

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from flockcast import storage
from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.rows import ARRIVAL, Row, split
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.intake import Intake
from flockcast.serve.gateway.queue import RequestQueue, Unavailable
from flockcast.serve.mqtt.client import KEEPALIVE, OWN_TOPICS, address, with_credentials
from flockcast.serve.mqtt.publisher import Publisher

BATCH = 1_000  # rows for one flush, about
HELD = 20_000  # messages of QoS 0 that may wait. The broker's window holds back the others
SESSION = "mqtt-session"  # a file with the broker and the filter of the last subscription
log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    message: paho.MQTTMessage
    connection: int  # a message's number means nothing on a later one
    arrived: float  # seconds since 1970
    is_old: bool  # whether it is retained, and an earlier subscription may have had it


class Item(NamedTuple):
    row: Row | InputError
    delivery: Delivery
    index_in_message: int


def site_in(topic: str, filter: str) -> str | None:
    """What the wildcards stand for, with %XX decoded."""
    levels, pattern = topic.split("/"), filter.split("/")
    named = [level for level, wanted in zip(levels, pattern, strict=False) if wanted == "+"]
    named += levels[len(pattern) - 1 :] if pattern[-1] == "#" else []
    return unquote("/".join(named)) or None


class Subscriber:
    def __init__(
        self, folder: Path, config: ServiceConfig, queue: RequestQueue, intake: Intake, publisher: Publisher
    ) -> None:
        self._serving, self._columns, self._queue, self._intake = config.serving, config.columns, queue, intake
        self._publisher, self._metrics = publisher, publisher.metrics
        self._deliveries: SimpleQueue[Delivery] = SimpleQueue()
        self._connection = 0
        self._trouble: str | None = None  # the last one logged
        self._session_path = folder / SESSION
        self._subscribed = self._session_path.read_text("utf-8", "replace") if self._session_path.exists() else None
        self._is_first = False  # whether this subscription is

        client = paho.Client(CallbackAPIVersion.VERSION2, config.identity, clean_session=False, manual_ack=True)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        client.on_connect_fail = self._on_connect_fail
        client.on_message = self._on_message
        client.reconnect_delay_set(1, 10)
        self._client = with_credentials(client, self._serving)
        client.connect_async(*address(self._serving), keepalive=KEEPALIVE)

    def run(self, stopping: threading.Event) -> None:
        self._client.loop_start()
        while not stopping.is_set():
            deliveries, items = self._gather()
            if not self._keep(items, stopping):
                break  # the broker will send them again
            for message, connection, *_ in deliveries:
                if connection == self._connection:
                    self._client.ack(message.mid, message.qos)
        self._trouble = "the gateway is stopping"
        self._client.disconnect()
        self._client.loop_stop()

    # Paho's thread calls these.

    def _on_connect(
        self, client: paho.Client, _: object, flags: paho.ConnectFlags, reason: ReasonCode, __: object
    ) -> None:
        if reason.is_failure:
            self._complain(f"it refuses the gateway: {str(reason).lower()}")
            return
        broker = (self._subscribed or "").partition(" ")[0]
        if broker == self._serving.mqtt and not flags.session_present:
            self._metrics.sessions_lost.inc()
            log.warning(
                "the broker at %s has lost the gateway's session, and with it any rows sent meanwhile; "
                "make it keep its sessions, as with Mosquitto's persistence true",
                broker,
            )
        self._is_first = self._subscribed != self._subscription if self._subscribed else not flags.session_present
        client.subscribe(self._serving.mqtt_topic, qos=1)
        self._publisher.republish()  # a broker that is met again may have lost what it retained

    def _on_subscribe(self, client: paho.Client, _: object, __: int, reasons: list[ReasonCode], ___: object) -> None:
        if reasons[0].is_failure:
            self._complain(f"it refuses the subscription to {self._serving.mqtt_topic}")
            return
        if self._subscribed != self._subscription:
            self._subscribed = self._subscription
            with suppress(OSError):  # a full disk has been logged
                storage.write(self._session_path, self._subscription.encode())
        self._trouble = None
        self._metrics.mqtt.set(1)
        log.info("subscribed to %s at %s", self._serving.mqtt_topic, self._serving.mqtt)

    def _on_disconnect(self, client: paho.Client, *_: object) -> None:
        self._connection += 1
        self._metrics.mqtt.set(0)
        if not self._trouble:
            self._complain("it has closed the connection")

    def _on_connect_fail(self, client: paho.Client, _: object) -> None:
        self._complain(str(sys.exception() or "it cannot be reached"))  # Paho calls this while handling the error

    def _on_message(self, client: paho.Client, _: object, message: paho.MQTTMessage) -> None:
        if message.qos or self._deliveries.qsize() < HELD:
            is_old = bool(message.retain) and not self._is_first
            self._deliveries.put(Delivery(message, self._connection, time.time(), is_old))
        else:
            self._metrics.rejected.inc()

    @property
    def _subscription(self) -> str:
        return f"{self._serving.mqtt} {self._serving.mqtt_topic}"

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("no rows come from the broker at %s: %s; trying again", self._serving.mqtt, trouble)
        self._trouble = trouble

    # Its own thread calls these.

    def _gather(self) -> tuple[list[Delivery], list[Item]]:
        """The messages that are waiting, and their rows. A retained row goes before any that might correct it."""
        deliveries: list[Delivery] = []
        items: list[Item] = []
        with suppress(Empty):
            while len(items) < BATCH and len(deliveries) < BATCH:
                deliveries.append(delivery := self._deliveries.get(block=not deliveries, timeout=0.2))
                items += [Item(row, delivery, index) for index, row in enumerate(self._read(delivery))]
        return deliveries, sorted(items, key=lambda item: not item.delivery.message.retain)

    def _read(self, delivery: Delivery) -> list[Row | InputError]:
        message, serving, on_arrival = delivery.message, self._serving, self._columns.time == ARRIVAL
        if f"{message.topic}/".startswith(tuple(f"{serving.mqtt_prefix}/{own}/" for own in OWN_TOPICS)):
            return []  # a wide filter hears the gateway itself
        if not paho.topic_matches_sub(serving.mqtt_topic, message.topic):
            return []  # the session still has an earlier filter
        if message.retain and on_arrival:
            return []  # nothing says how old it is
        try:
            limits.check("the size of the message in bytes", len(message.payload), limits.BODY_BYTES)
            items = split(bytes(message.payload))
        except InputError as error:
            return [error]
        if on_arrival and len(items) == 1 and type(items[0]) in (int, float):
            items = [{self._columns.target: items[0]}]
        return self._intake.reader.batch(items, site_in(message.topic, serving.mqtt_topic), delivery.arrived)

    def _keep(self, items: list[Item], stopping: threading.Event) -> bool:
        """Try until the rows are kept. False if the gateway stops first."""
        while items:
            try:
                if any(item.delivery.is_old for item in items):
                    items = self._queue.ask(partial(_news, items=items)).result()
                for number, reason in self._intake.keep([item.row for item in items]).result().items():
                    _, delivery, index = items[number]
                    self._publisher.reject({"topic": delivery.message.topic, "index": index, "error": reason})
                break
            except Unavailable:
                if stopping.wait(0.5):
                    return False
        return True


def _news(service: Service, items: list[Item]) -> list[Item]:
    """A retained row that comes again must not undo a correction, or revive a site that was deleted."""

    def is_news(row: Row | InputError) -> bool:
        if isinstance(row, InputError) or row.site not in service.core.sites:
            return False
        line = service.core.sites[row.site].timeline
        waiting = line.held if row.happened else line.future
        return (line.newest is None or row.tick > line.newest) and row.tick not in waiting

    return [item for item in items if not item.delivery.is_old or is_news(item.row)]
