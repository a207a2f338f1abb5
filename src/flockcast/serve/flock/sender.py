"""A service's life in its flock: the link to its neighbours, and the certificate that it runs on."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Protocol

from flockcast.serve.flock import authority
from flockcast.serve.flock.config import NodeConfig
from flockcast.transport.link import Credentials, Link

NOTICE = timedelta(days=60)  # before a certificate expires
log = logging.getLogger(__name__)


class Neighbours(Protocol):
    """A service's side of the sharing, which does no I/O."""

    alive: frozenset[str]
    outbox: list[tuple[str, bytes]]  # with their receivers

    def largest_message(self) -> int: ...

    def meet(self, alive: frozenset[str]) -> None: ...

    def share(self) -> None: ...

    def keep_time(self, now: float) -> None: ...

    def receive(self, messages: list[tuple[str, bytes | None]]) -> None: ...


class Sender:
    """Moves messages between a service's `Neighbours` and the network."""

    def __init__(self, folder: Path, config: NodeConfig, neighbours: Neighbours, wake: Callable[[], None]) -> None:
        self._neighbours, self._expiry = neighbours, authority.expiry(folder)
        self._next_warning = self._expiry - NOTICE
        files = Credentials(folder / authority.AUTHORITY, folder / authority.CERTIFICATE, folder / authority.KEY)
        self._link = Link(config.name, config.listen, config.neighbours, files, neighbours.largest_message(), wake)

    def transfer(self) -> None:
        """Whatever waits in either direction. It waits for no neighbour."""
        neighbours, link = self._neighbours, self._link
        if (alive := link.alive) != neighbours.alive:
            neighbours.meet(alive)
        neighbours.share()
        neighbours.keep_time(time.monotonic())
        neighbours.receive(link.received())
        for receiver, data in neighbours.outbox:
            link.send(receiver, data)
        neighbours.outbox.clear()
        if (now := datetime.now(UTC)) >= self._next_warning:
            self._next_warning = now + timedelta(days=1)
            verb = "expires" if now < self._expiry else "expired"
            log.warning("the certificate %s on %s; use flockcast init --renew", verb, self._expiry.date())

    def close(self) -> None:
        self._link.close()
