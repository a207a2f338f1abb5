"""A member's link to its neighbours, and the warning that its certificate is about to expire."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from flockcast.serve.engine.endpoint import Endpoint
from flockcast.serve.flock import authority
from flockcast.serve.flock.config import NodeConfig
from flockcast.transport.link import Credentials, Link

NOTICE = timedelta(days=60)  # before a certificate expires
log = logging.getLogger(__name__)


class Sender:
    """Moves messages between a member's endpoint and the network."""

    def __init__(self, folder: Path, config: NodeConfig, neighbours: Endpoint, wake: Callable[[], None]) -> None:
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
