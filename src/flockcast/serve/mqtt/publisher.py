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
from functools import cached_property
from itertools import islice
from pathlib import Path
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
from flockcast.serve.engine.journal import NotKept
from flockcast.serve.gateway import views
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.queue import RequestQueue, Steps, Unavailable
from flockcast.serve.mqtt.client import KEEPALIVE, address, with_credentials
from flockcast.transport.outbox import Outbox

FORECASTS = 16  # in one question
IN_FLIGHT = 10  # messages. No broker allows fewer by default
NOTICES = 10_000  # alerts and refusals kept while the broker is away
EPISODES, EPISODES_FILE = 200_000, "mqtt.sqlite"  # those are kept on the disk, until the broker has them
GATHERED = 100  # alerts, and episodes, taken for sending at once
RETRY = 1.0  # seconds between connections
CLOSURES = 3  # on one message, before it is taken for their cause
log = logging.getLogger(__name__)


class Message(NamedTuple):
    topic: str
    payload: answers.Json | None  # None clears what was retained
    retained: bool = True
    closures: int = 0  # the connections that have closed on it
    number: int | None = None  # an episode's, in the outbox


class Publisher:
    """Its own thread calls `run`, and any thread the other public methods, none of which waits for the broker."""

    def __init__(self, folder: Path, config: ServiceConfig, queue: RequestQueue, metrics: Metrics) -> None:
        self._folder = folder
        self._taken = 0  # the number of the last episode that has gone from the outbox to be sent
        self._config, self._serving, self._queue, self.metrics = config, config.serving, queue, metrics
        self._stale: dict[str, None] = {}  # sites whose retained forecast is out of date, the oldest first
        self._notices: deque[Message] = deque(maxlen=NOTICES)
        self._wants_all = False
        self._changed = threading.Condition()  # it guards those three, and the outbox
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
        """Each is published at least once, if need be after the next start."""
        calendar = self._config.calendar
        with self._changed:
            dropped = self._outbox.add(episodes, lambda episode: json.dumps(record(episode, calendar)).encode())
            self.metrics.unpublished.inc(dropped)
            self._changed.notify()

    def reject(self, refusal: answers.Json) -> None:
        self._add((), [Message(f"{self._serving.mqtt_prefix}/rejected", refusal, retained=False)])

    def republish(self) -> None:
        self._wants_all = True
        self._add((), [])

    @property
    def waiting(self) -> int:
        """Episodes that the broker has yet to take."""
        return self._outbox.waiting

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                self._publish_on(self._connected(), stopping)
            except Unavailable:
                return  # it is stopping, and publishes every forecast again at its next start
            except (OSError, InputError):
                pass  # the subscriber logs why the broker cannot be reached
            except NotKept:
                self._wants_all = True  # once the disk has room
            if not stopping.wait(RETRY):
                self._take_back()

    @cached_property
    def _outbox(self) -> Outbox:
        """It is first used once the gateway holds its folder."""
        return Outbox(self._folder / EPISODES_FILE, EPISODES)

    def _episode(self, body: bytes, number: int) -> Message:
        fields = json.loads(body)
        return Message(self._topic("episodes", fields["site"]), fields, number=number)

    def _finish(self, message: Message) -> None:
        if message.number is not None:
            with self._changed:
                self._outbox.finish(message.number)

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
                    topic, payload, retained, *_ = message = self._outgoing.popleft()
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
            if not (self._wants_all or self._stale or self._notices or self._outbox.after(self._taken, 1)):
                self._changed.wait(wait)
            episodes = self._outbox.after(self._taken, GATHERED)
            self._outgoing += [self._episode(body, number) for number, body in episodes]
            self._taken = episodes[-1][0] if episodes else self._taken
            # A deleted site's topics are cleared with its forecast, which must not pass its episodes.
            names = list(islice(self._stale, FORECASTS if len(episodes) < GATHERED else 0))
            for name in names:
                del self._stale[name]
            self._outgoing += [self._notices.popleft() for _ in range(min(len(self._notices), GATHERED))]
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
        if oldest.closures + 1 >= CLOSURES:
            self._note_refusal(oldest, self._cause or "it closes the connection, as for a message that is too large")
            self._finish(oldest)
        else:
            self._outgoing.appendleft(oldest._replace(closures=oldest.closures + 1))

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
        if message := self._in_flight.pop(number, None):
            self._finish(message)
            if reason.is_failure:
                self._note_refusal(message, str(reason).lower())

    def _on_end(self, _: paho.Client, __: object, flags: paho.DisconnectFlags, reason: ReasonCode, ___: object) -> None:
        self._cause = str(reason).lower() if flags.is_disconnect_packet_from_server and reason.is_failure else ""

    def _topic(self, kind: str, site: str) -> str:
        """One level, whatever is in the name."""
        return f"{self._serving.mqtt_prefix}/{kind}/{quote(site, safe='')}"
