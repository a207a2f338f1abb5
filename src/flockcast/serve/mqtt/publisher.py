"""Forecasts, alerts and episodes out to a broker.

A broker may refuse a message by closing the connection. Each connection therefore starts clean, and the message is
tried once more and then dropped. MQTT 5 is used where the broker has it, since only that says why.
"""

import json
import logging
import struct
import threading
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from flockcast.errors import InputError
from flockcast.model.alerts import Alert
from flockcast.model.monitors.episodes import Episode, record
from flockcast.serve.engine import answers
from flockcast.serve.engine.core import Core
from flockcast.serve.gateway import views
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.queue import RequestQueue, Steps, Unavailable
from flockcast.serve.mqtt.client import KEEPALIVE, address, with_credentials

FORECASTS = 16  # in one question
IN_FLIGHT = 10  # messages. No broker allows fewer by default
NOTICES = 10_000  # alerts, episodes and refusals kept while the broker is away
RETRY = 1.0  # seconds between connections
log = logging.getLogger(__name__)


class Message(NamedTuple):
    topic: str
    payload: answers.Json | None  # None clears what was retained
    retained: bool = True
    is_suspect: bool = False  # whether a connection has closed on it


class Publisher:
    """Its own thread calls `run`, and any thread the other public methods, none of which waits for the broker."""

    def __init__(self, config: ServiceConfig, queue: RequestQueue, metrics: Metrics) -> None:
        self._config, self._serving, self._queue, self.metrics = config, config.serving, queue, metrics
        self._stale: dict[str, None] = {}  # sites whose retained forecast is out of date, the oldest first
        self._notices: deque[Message] = deque(maxlen=NOTICES)
        self._wants_all = False
        self._changed = threading.Condition()  # it guards those three
        self._outgoing: deque[Message] = deque()
        self._in_flight: dict[int, Message] = {}  # by their numbers, the oldest first
        self._protocols = [MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311]  # the first is tried next
        self._is_understood = False  # whether the broker has answered in it
        self._can_retain = True
        self._cause = ""  # of the last connection's end
        self._logged: set[str] = set()

    def tell(self, sites: Iterable[str], alerts: Iterable[Alert] = ()) -> None:
        """These sites have new forecasts, or are gone."""
        calendar = self._config.calendar
        self._add(sites, [Message(self._topic("alerts", one.site), answers.alert(calendar, one)) for one in alerts])

    def announce(self, episodes: Iterable[Episode]) -> None:
        calendar = self._config.calendar
        self._add((), [Message(self._topic("episodes", one.site), record(one, calendar)) for one in episodes])

    def reject(self, refusal: answers.Json) -> None:
        self._add((), [Message(f"{self._serving.mqtt_prefix}/rejected", refusal, retained=False)])

    def republish(self) -> None:
        self._wants_all = True
        self._add((), [])

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                self._publish_on(self._connected(), stopping)
            except Unavailable:
                return  # it is stopping, and publishes every forecast again at its next start
            except (OSError, InputError):
                pass  # the subscriber logs why the broker cannot be reached
            self._take_back()
            stopping.wait(RETRY)

    def _add(self, sites: Iterable[str], notices: list[Message]) -> None:
        with self._changed:
            self._stale |= dict.fromkeys(sites)
            self._notices += notices
            self._changed.notify()

    def _connected(self) -> paho.Client:
        identity = f"{self._config.identity}o"  # a broker need only take 23 characters
        protocol = self._protocols[0]
        client = paho.Client(CallbackAPIVersion.VERSION2, identity, protocol=protocol, reconnect_on_failure=False)
        client.on_connect, client.on_publish, client.on_disconnect = self._on_connect, self._on_publish, self._on_end
        with_credentials(client, self._serving).connect(*address(self._serving), keepalive=KEEPALIVE)
        return client

    def _publish_on(self, client: paho.Client, stopping: threading.Event) -> None:
        """Until the connection ends."""
        wait, self._is_understood = 0.2, False
        try:
            while client.loop(wait) == paho.MQTT_ERR_SUCCESS and not stopping.is_set():
                if not client.is_connected():
                    continue
                if not self._outgoing:
                    self._gather(wait=0 if self._in_flight else 0.2)
                while self._outgoing and len(self._in_flight) < IN_FLIGHT:
                    topic, payload, retained, _ = message = self._outgoing.popleft()
                    text = "" if payload is None else json.dumps(payload)
                    self._in_flight[client.publish(topic, text, 1, retained and self._can_retain).mid] = message
                wait = 0.2 if self._in_flight else 0
        except (IndexError, struct.error):  # Paho, reading an older broker's answer as MQTT 5
            self._is_understood = False
        finally:
            if not self._is_understood:
                self._protocols.reverse()
            client.on_disconnect = None
            client.disconnect()

    def _gather(self, wait: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._wants_all or self._stale or self._notices, wait)
            names = list(islice(self._stale, FORECASTS))
            for name in names:
                del self._stale[name]
            self._outgoing += [self._notices.popleft() for _ in range(min(len(self._notices), 100))]
        if self._wants_all:
            self._wants_all = False
            self.tell(self._queue.ask(lambda service: list(service.core.sites)).result())
        if names:
            self._outgoing += self._queue.ask(lambda service: self._forecasts(service.core, names)).result()

    def _forecasts(self, core: Core, names: list[str]) -> Steps[list[Message]]:
        """In the service's thread. A site that is behind will be told of again."""
        messages = []
        for name in names:
            yield None
            if name not in core.sites:
                messages += [Message(self._topic(kind, name), None) for kind in ("forecasts", "alerts", "episodes")]
            elif name in core.behind:
                continue
            elif not core.step_for(name):
                self.tell([name])
            elif made := views.forecast(core, name):
                messages.append(Message(self._topic("forecasts", name), made))
        return messages

    def _take_back(self) -> None:
        """What a connection left unanswered. If a message ended it, that was the oldest."""
        if not self._in_flight:
            return
        oldest, *others = self._in_flight.values()
        self._in_flight.clear()
        self._outgoing.extendleft(reversed(others))
        if oldest.is_suspect:
            self._note_refusal(oldest, self._cause or "it closes the connection, as for a message that is too large")
        else:
            self._outgoing.appendleft(oldest._replace(is_suspect=True))

    def _note_refusal(self, message: Message, cause: str) -> None:
        self.metrics.unpublished.inc()
        self._log_once(f"the broker refuses to publish on {message.topic}: {cause}. Rows go on", key=cause)

    def _log_once(self, text: str, key: str) -> None:
        if key not in self._logged:
            self._logged.add(key)
            log.warning("%s", text)

    def _on_connect(
        self, _: paho.Client, __: object, ___: object, reason: ReasonCode, given: Properties | None
    ) -> None:
        self._cause, self._is_understood = "", reason != "Unsupported protocol version"
        if reason.is_failure and self._is_understood:
            self._log_once(f"the broker refuses the connection for forecasts: {str(reason).lower()}", str(reason))
        self._can_retain = bool(getattr(given, "RetainAvailable", True))
        if not self._can_retain:
            self._log_once("the broker refuses to retain messages, so forecasts are published without", "retain")

    def _on_publish(self, _: paho.Client, __: object, number: int, reason: ReasonCode, ___: object) -> None:
        if (message := self._in_flight.pop(number, None)) and reason.is_failure:
            self._note_refusal(message, str(reason).lower())

    def _on_end(self, _: paho.Client, __: object, flags: paho.DisconnectFlags, reason: ReasonCode, ___: object) -> None:
        self._cause = str(reason).lower() if flags.is_disconnect_packet_from_server and reason.is_failure else ""

    def _topic(self, kind: str, site: str) -> str:
        """One level, whatever is in the name."""
        return f"{self._serving.mqtt_prefix}/{kind}/{quote(site, safe='')}"
