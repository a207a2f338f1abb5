"""Bytes to and from a node's neighbours, over Zenoh with mutual TLS. It dials only the addresses that it is given."""

import json
import logging
import os
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from cryptography import x509

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.transport.diagnosis import Credentials, obstacle, warn_if_unreachable

# With Zenoh's few default threads, one frozen neighbour can stall the links to healthy ones. Read at import.
os.environ.setdefault("ZENOH_RUNTIME", "(net:(worker_threads:8),rx:(worker_threads:8))")
import zenoh

QUEUE = 32  # messages for each neighbour and direction; beyond that the oldest is lost, which the protocols allow
PIECE = 32_768  # bytes; Zenoh gives a whole message one deadline, which no size would suit on every line
GRACE, RECHECK = 3.0, 30.0  # seconds before the first look at why a neighbour is absent, and between looks
_BLOCK = zenoh.CongestionControl.BLOCK
_LABEL = struct.Struct("<QQ")  # of a piece: where it starts, and the length of its message
log = logging.getLogger(__name__)


def cut(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A message as labelled pieces."""
    for start in range(0, len(data), PIECE):
        yield _LABEL.pack(start, len(data)), data[start : start + PIECE]


class Pieces:
    """Joins what one neighbour has `cut`. A message that has lost a piece is lost whole."""

    def __init__(self, largest: int) -> None:
        self._largest, self._joined = largest, bytearray()

    def add(self, label: bytes, piece: bytes) -> list[bytes | None]:
        """The message that this piece completes, if any. None stands for one too large. No label means whole."""
        start, length = _LABEL.unpack(label) if len(label) == _LABEL.size else (0, len(piece))
        if start == 0:
            self._joined.clear()
        if length > self._largest:
            return [None] if start == 0 else []
        if start != len(self._joined) or start + len(piece) > length:
            self._joined.clear()
            return []
        self._joined += piece
        return [bytes(self._joined)] if len(self._joined) == length else []


def topic(sender: str, receiver: str | None = None) -> str:
    """The key of one node's messages to another, or of its liveliness token. In hex, no name is a wildcard."""
    return f"flockcast/{sender.encode().hex()}/{'alive' if receiver is None else receiver.encode().hex()}"


def settings(name: str, listen: str, neighbours: Mapping[str, str], credentials: Credentials) -> dict[str, object]:
    authority, certificate, key = map(str, credentials)
    tls = {"root_ca_certificate": authority, "enable_mtls": True, "close_link_on_expiration": True}
    for side in ("listen", "connect"):
        tls |= {f"{side}_certificate": certificate, f"{side}_private_key": key}
    return {
        "mode": "peer",  # peers do not forward, so the links are the graph
        "scouting/multicast/enabled": False,
        "scouting/multicast/listen": False,
        "scouting/multicast/autoconnect": [],
        "scouting/gossip/enabled": False,
        "scouting/gossip/autoconnect": [],
        "open/return_conditions": {"connect_scouted": False, "declares": False},
        "listen/endpoints": [f"tls/{listen}"],
        # Both ends dial, which makes rejoining quicker. Zenoh would take an IPv6 address's brackets for a host name.
        "connect/endpoints": [f"tls/{address.replace('[', '').replace(']', '')}" for address in neighbours.values()],
        "connect/retry": {"period_init_ms": 100, "period_max_ms": 500, "period_increase_factor": 2},
        "transport/link/protocols": ["tls"],
        "transport/link/tls": tls,
        "transport/link/tx/lease": 2000,
        "transport/link/tx/batch_size": 8192,  # only a whole batch renews the lease
        "transport/link/tx/queue/congestion_control/block/wait_before_close": 5_000_000,
        "transport/link/rx/max_message_size": 2 * limits.MESSAGE_BYTES,
        "transport/shared_memory/enabled": False,
        "adminspace/enabled": False,
        "plugins_loading/enabled": False,
        "access_control": _access_control(name, list(neighbours)),
    }


def _access_control(name: str, neighbours: list[str]) -> dict[str, object]:
    """TLS alone would let any member write under any name, and the dialling side also trusts the web's authorities."""
    rules, subjects, policies = [], [], []
    data = ["put", "liveliness_token"]
    interest = ["declare_subscriber", "declare_liveliness_subscriber", "liveliness_query"]
    for number, other in enumerate(neighbours):
        allowed = [
            {"messages": data, "flows": ["ingress"], "key_exprs": [topic(other, name), topic(other)]},
            {"messages": data, "flows": ["egress"], "key_exprs": [topic(name, other), topic(name)]},
            {"messages": interest, "flows": ["ingress", "egress"], "key_exprs": ["flockcast/**"]},
        ]
        ids = [f"{number}-{rule}" for rule in range(len(allowed))]
        rules += [rule | {"id": id, "permission": "allow"} for id, rule in zip(ids, allowed, strict=True)]
        subjects.append({"id": str(number), "cert_common_names": [other]})
        policies.append({"rules": ids, "subjects": [str(number)]})
    return {"enabled": True, "default_permission": "deny", "rules": rules, "subjects": subjects, "policies": policies}


def open_session(values: Mapping[str, object]) -> zenoh.Session:
    config = zenoh.Config()
    for key, value in values.items():
        config.insert_json5(key, json.dumps(value))
    return zenoh.open(config)


class Link:
    """No method waits for a neighbour. `wake` is called, from another thread, when there is news."""

    def __init__(
        self,
        name: str,
        listen: str,
        neighbours: Mapping[str, str],
        credentials: Credentials,
        largest: int,
        wake: Callable[[], None],
    ) -> None:
        self.alive: frozenset[str] = frozenset()
        self._name, self._credentials, self._wake = name, credentials, wake
        self._closed = False
        self._inboxes: dict[str, deque[bytes | None]] = {other: deque(maxlen=QUEUE) for other in neighbours}
        self._outboxes: dict[str, deque[bytes]] = {other: deque(maxlen=QUEUE) for other in neighbours}
        self._pieces = {other: Pieces(largest) for other in neighbours}
        self._changed = threading.Condition()
        try:
            self._session = session = open_session(settings(name, listen, neighbours, credentials))
        except zenoh.ZError as error:
            cause = "the address is in use" if "in use" in str(error) else str(error).split(" at /")[0]
            raise InputError(f"cannot listen on {listen}: {cause}; check `listen` in node.toml, and the key") from None
        warn_if_unreachable(listen, neighbours.values())
        self._declared: list[Any] = []  # Zenoh undeclares what is not referred to
        for other, address in neighbours.items():
            self._declared += [
                session.declare_subscriber(topic(other, name), partial(self._on_message, other)),
                session.liveliness().declare_subscriber(
                    topic(other), partial(self._on_liveliness, other), history=True
                ),
            ]
            threading.Thread(target=self._send_to, args=(other,), daemon=True).start()
            threading.Thread(target=self._watch, args=(other, address), daemon=True).start()
        self._declared.append(session.liveliness().declare_token(topic(name)))
        expiry = x509.load_pem_x509_certificate(credentials.certificate.read_bytes()).not_valid_after_utc
        threading.Thread(target=self._withdraw_at, args=(expiry.timestamp(),), daemon=True).start()

    def send(self, neighbour: str, data: bytes) -> None:
        with self._changed:
            if neighbour in self.alive:
                self._outboxes[neighbour].append(data)
                self._changed.notify_all()

    def received(self) -> list[tuple[str, bytes | None]]:
        """What has come, by sender. None stands for a message that was too large to keep."""
        return [(other, inbox.popleft()) for other, inbox in self._inboxes.items() for _ in range(len(inbox))]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        try:
            self._session.close()
        except zenoh.ZError as error:  # a frozen neighbour cannot be told
            log.warning("the links did not close cleanly: %s", error)

    def _on_message(self, sender: str, sample: zenoh.Sample) -> None:
        label = sample.attachment.to_bytes() if sample.attachment else b""
        if whole := self._pieces[sender].add(label, sample.payload.to_bytes()):
            self._inboxes[sender].extend(whole)
            self._wake()

    def _on_liveliness(self, neighbour: str, sample: zenoh.Sample) -> None:
        with self._changed:
            self.alive = self.alive | {neighbour} if sample.kind == zenoh.SampleKind.PUT else self.alive - {neighbour}
            self._changed.notify_all()
        self._wake()

    def _watch(self, neighbour: str, address: str) -> None:
        """Zenoh does not say why a link is down. Find out, and log each cause once."""
        told, wait = None, GRACE
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._closed or neighbour in self.alive, wait):
                    self._changed.wait_for(lambda: self._closed or neighbour not in self.alive)
                    if self._closed:
                        return
                    told, wait = None, GRACE
                    continue
            cause = obstacle(neighbour, address, self._credentials)
            if cause != told and neighbour not in self.alive:
                log.warning("no link to the neighbour %s at %s: %s", neighbour, address, cause)
            told, wait = cause, RECHECK

    def _withdraw_at(self, expiry: float) -> None:
        """Zenoh closes a link when a certificate expires, but may miss one that is dialled again within that second."""
        with self._changed:
            while (seconds_left := expiry - time.time()) > 0:
                if self._changed.wait_for(lambda: self._closed, min(seconds_left, RECHECK)):
                    return
        with suppress(zenoh.ZError):  # the session may be closing
            for declaration in self._declared:
                declaration.undeclare()
        with self._changed:
            self.alive = frozenset()
            self._changed.notify_all()
        self._wake()

    def _send_to(self, neighbour: str) -> None:
        """A thread for each neighbour, so that a slow one holds up only its own messages."""
        outbox, key = self._outboxes[neighbour], topic(self._name, neighbour)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: outbox or self._closed)
                if self._closed:
                    return
                data = outbox.popleft()
            try:
                for label, piece in cut(data):
                    if neighbour not in self.alive:
                        break
                    self._session.put(key, piece, attachment=label, congestion_control=_BLOCK, express=True)
            except zenoh.ZError as error:
                log.debug("a message to %s was lost: %s", neighbour, error)
