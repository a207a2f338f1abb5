"""Rows in from a broker. A message is acknowledged only once its rows are on the disk.

A large message is read in a thread of its own, and other sites' messages go past it.
"""

import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
from flockcast.serve.engine.parsing import ARRIVAL, find, split
from flockcast.serve.engine.rows import Row
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.intake import Reception
from flockcast.serve.gateway.queue import RequestQueue, Unavailable
from flockcast.serve.gateway.silence import step_seconds
from flockcast.serve.mqtt.absence import Backlog, Gaps
from flockcast.serve.mqtt.client import KEEPALIVE, OWN_TOPICS, address, with_credentials
from flockcast.serve.mqtt.publisher import Publisher

BATCH = 1_000  # rows for one flush, about
HELD = 20_000  # messages of QoS 0 that may wait. The broker's window holds back the others
LARGE = 16_000  # bytes of a message
BRIEF = 0.1  # of a step: an absence after which a row's arrival is still near enough to its time
SESSION = "mqtt-session"  # a file with the broker and the filter of the last subscription, touched while it lasts
log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    message: paho.MQTTMessage
    connection: int  # a message's number means nothing on a later one
    arrived: float  # seconds since 1970
    is_old: bool  # whether it is retained, and an earlier subscription may have had it
    has_waited: bool  # at the broker, since some earlier step


class Unacknowledged(NamedTuple):
    delivery: Delivery | None  # None stands for the broker's answer to a question about its backlog
    kept: Future[bool] | None = None  # of one that was passed to the other thread
    sites: frozenset[str] = frozenset()  # that such a one has rows of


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
        self, folder: Path, config: ServiceConfig, queue: RequestQueue, intake: Reception, publisher: Publisher
    ) -> None:
        self._serving, self._columns, self._queue, self._intake = config.serving, config.columns, queue, intake
        self._publisher, self._metrics = publisher, publisher.metrics
        self._deliveries: SimpleQueue[Delivery | None] = SimpleQueue()
        self._unacknowledged: deque[Unacknowledged] = deque()  # MQTT wants acknowledgements in order
        self._aside = ThreadPoolExecutor(1, "mqtt-large")
        self._backlog, self._gaps = Backlog(lasts=False), Gaps()
        self._touched = 0.0
        self._connection, self._step = 0, step_seconds(config.calendar)
        self._trouble: str | None = None  # the last one logged
        self._session_path = folder / SESSION
        self._subscribed = self._session_path.read_text("utf-8", "replace") if self._session_path.exists() else None
        self._is_first = False  # whether this subscription is

        client = paho.Client(CallbackAPIVersion.VERSION2, config.identity, clean_session=False, manual_ack=True)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_unsubscribe = self._on_answer
        client.on_disconnect = self._on_disconnect
        client.on_connect_fail = self._on_connect_fail
        client.on_message = self._on_message
        client.reconnect_delay_set(1, 10)
        self._client = with_credentials(client, self._serving)
        client.connect_async(*address(self._serving), keepalive=KEEPALIVE)

    def run(self, stopping: threading.Event) -> None:
        self._client.loop_start()
        while not stopping.is_set():
            small, large = self._gather()
            if not self._keep(_retained_first(small), stopping):
                break
            if large and large.delivery:
                kept = self._aside.submit(lambda own: self._keep(self._items(own), stopping), large.delivery)
                self._unacknowledged.append(large._replace(kept=kept))
            self._acknowledge()
        self._aside.shutdown(cancel_futures=True)  # the broker will send again what is not acknowledged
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
        self._backlog = Backlog(lasts=flags.session_present and self._columns.time == ARRIVAL and self._was_long_away())
        if self._subscribed:
            self._gaps.watch()
        client.subscribe(self._serving.mqtt_topic, qos=1)
        self._publisher.republish()  # a broker that is met again may have lost what it retained

    def _on_subscribe(self, client: paho.Client, _: object, __: int, reasons: list[ReasonCode], ___: object) -> None:
        self._on_answer()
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

    def _on_answer(self, *_: object) -> None:
        if self._backlog.answered():
            self._deliveries.put(None)

    def _on_disconnect(self, client: paho.Client, *_: object) -> None:
        self._connection += 1
        self._metrics.mqtt.set(0)
        if not self._trouble:
            self._complain("it has closed the connection")

    def _on_connect_fail(self, client: paho.Client, _: object) -> None:
        self._complain(str(sys.exception() or "it cannot be reached"))  # Paho calls this while handling the error

    def _on_message(self, client: paho.Client, _: object, message: paho.MQTTMessage) -> None:
        if message.qos or self._deliveries.qsize() + len(self._unacknowledged) < HELD:
            self._backlog.count(message.qos)
            is_old = bool(message.retain) and not self._is_first
            self._deliveries.put(Delivery(message, self._connection, time.time(), is_old, self._backlog.lasts))
        else:
            self._metrics.rejected.inc()

    def _was_long_away(self) -> bool:
        """Whether the rows that came meanwhile may be of another step than this one."""
        try:
            left, now = self._session_path.stat().st_mtime, time.time()
        except OSError:
            return True
        if now - left <= BRIEF * self._step:
            return False
        probes = [{self._columns.target: None, ARRIVAL: moment} for moment in (left, now)]
        then, this = self._intake.reader.batch(probes, site="any")
        return not (isinstance(then, Row) and isinstance(this, Row) and then.tick == this.tick)

    @property
    def _subscription(self) -> str:
        return f"{self._serving.mqtt} {self._serving.mqtt_topic}"

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("no rows come from the broker at %s: %s; trying again", self._serving.mqtt, trouble)
        self._trouble = trouble

    # Its own threads call these.

    def _gather(self) -> tuple[list[Item], Unacknowledged | None]:
        """The rows of the messages that are waiting, up to one that is for the other thread."""
        items: list[Item] = []
        busy = set[str]().union(*(one.sites for one in self._unacknowledged if one.kept and not one.kept.done()))
        with suppress(Empty):
            for count in range(BATCH):
                delivery = self._deliveries.get(block=not count, timeout=0.01 if self._unacknowledged else 0.2)
                if delivery is None:
                    self._unacknowledged.append(Unacknowledged(None))
                    break
                is_large = len(delivery.message.payload) > LARGE
                sites = self._sites_in(delivery) if is_large or busy else frozenset()
                if is_large or not busy.isdisjoint(sites):  # a site's messages keep their order
                    return items, Unacknowledged(delivery, sites=sites)
                self._unacknowledged.append(Unacknowledged(delivery))
                items += self._items(delivery)
                if len(items) >= BATCH:
                    break
        return items, None

    def _acknowledge(self) -> None:
        waiting = self._unacknowledged
        while waiting and ((kept := waiting[0].kept) is None or (kept.done() and kept.result())):
            if (delivery := waiting.popleft().delivery) is None:
                self._client.unsubscribe(f"{self._serving.mqtt_prefix}/none")  # any broker answers, and nothing changes
            elif delivery.connection == self._connection:
                self._client.ack(delivery.message.mid, delivery.message.qos)
        if self._client.is_connected() and not self._backlog.lasts and time.monotonic() > self._touched + 1:
            self._touched = time.monotonic()
            with suppress(OSError):
                os.utime(self._session_path)

    def _sites_in(self, delivery: Delivery) -> frozenset[str]:
        """Far quicker than reading its rows."""
        by_topic = site_in(delivery.message.topic, self._serving.mqtt_topic)
        try:
            named = (find(item, str(self._columns.site)) for item in self._split(delivery))
        except InputError:
            return frozenset()
        return frozenset(str(name if isinstance(name, str | int) else by_topic) for name in named)

    def _split(self, delivery: Delivery) -> Sequence[object]:
        limits.check("the size of the message in bytes", len(delivery.message.payload), limits.BODY_BYTES)
        return split(bytes(delivery.message.payload))

    def _items(self, delivery: Delivery) -> list[Item]:
        return [Item(row, delivery, index) for index, row in enumerate(self._read(delivery))]

    def _read(self, delivery: Delivery) -> list[Row | InputError]:
        message, serving, on_arrival = delivery.message, self._serving, self._columns.time == ARRIVAL
        if f"{message.topic}/".startswith(tuple(f"{serving.mqtt_prefix}/{own}/" for own in OWN_TOPICS)):
            return []  # a wide filter hears the gateway itself
        if not paho.topic_matches_sub(serving.mqtt_topic, message.topic):
            return []  # the session still has an earlier filter
        if message.retain and on_arrival:
            return []  # nothing says how old it is
        try:
            items = self._split(delivery)
        except InputError as error:
            return [error]
        if on_arrival and len(items) == 1 and type(items[0]) in (int, float):
            items = [{self._columns.target: items[0]}]
        if delivery.has_waited:
            untimed = InputError("the row has no time, and waited at the broker while the gateway was away")
            items = [item if isinstance(item, dict) and ARRIVAL in item else untimed for item in items]
        return self._intake.reader.batch(items, site_in(message.topic, serving.mqtt_topic), delivery.arrived)

    def _keep(self, items: list[Item], stopping: threading.Event) -> bool:
        """Try until the rows are kept. False if the gateway stops first."""
        while items:
            try:
                if any(item.delivery.is_old for item in items):
                    items = self._queue.ask(partial(_news, items=items)).result()
                read = [item.row for item in items]
                if rows := self._gaps.wants(row for row in read if isinstance(row, Row)):
                    self._queue.ask(partial(self._look_for_gaps, rows=rows)).result()
                for number, reason in self._intake.keep(read, in_line=True).result().items():
                    _, delivery, index = items[number]
                    self._publisher.reject({"topic": delivery.message.topic, "index": index, "error": reason})
                break
            except Unavailable:
                if stopping.wait(0.5):
                    return False
        return True

    def _look_for_gaps(self, service: Service, rows: list[Row]) -> None:
        self._gaps.look(service.core, rows)


def _retained_first(items: list[Item]) -> list[Item]:
    """Before any row that might correct them."""
    return sorted(items, key=lambda item: not item.delivery.message.retain)


def _news(service: Service, items: list[Item]) -> list[Item]:
    """A retained row that comes again must not undo a correction, or revive a site that was deleted."""

    def is_news(row: Row | InputError) -> bool:
        if isinstance(row, InputError) or row.site not in service.core.sites:
            return False
        line = service.core.sites[row.site].timeline
        waiting = line.held if row.happened else line.future
        return (line.newest is None or row.tick > line.newest) and row.tick not in waiting

    return [item for item in items if not item.delivery.is_old or is_news(item.row)]
