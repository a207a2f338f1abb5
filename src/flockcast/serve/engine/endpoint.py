"""A member's end of its links in a flock, whatever it learns. Messages come and go as bytes, with no I/O here."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from flockcast.errors import OtherVersionError, PeerError
from flockcast.options import limits

DEADLINE = 2.0  # seconds that a round of particles may take, by default
OVERHEAD = 262_144  # bytes of a message beside its model
log = logging.getLogger(__name__)

Received = list[tuple[str, bytes | None]]  # by sender. None stands for a message that was too large to keep


class Endpoint(ABC):
    def __init__(self, deadline: float) -> None:
        self.alive: frozenset[str] = frozenset()  # the neighbours that can be reached
        self.dropped = 0  # messages that were refused
        self.outbox: list[tuple[str, bytes]] = []  # with their receivers
        self._deadline = deadline
        self._opened: set[int] = set()  # rounds that have no deadline yet
        self._deadlines: deque[tuple[float, int]] = deque(maxlen=64)
        self._outdated: set[str] = set()  # neighbours whose other version has been logged

    @abstractmethod
    def share(self) -> None:
        """Open the rounds that are due."""

    @abstractmethod
    def receive(self, messages: Received) -> None: ...

    @abstractmethod
    def _expire(self, round: int) -> None: ...

    @abstractmethod
    def _model_bytes(self) -> int:
        """Of what one node sends of its model."""

    def meet(self, alive: frozenset[str]) -> None:
        for name in sorted(alive ^ self.alive):
            log.info("the neighbour %s is %s", name, "here" if name in alive else "gone")
        self.alive = alive

    def keep_time(self, now: float) -> None:
        """End the walks that have taken too long. `now` is in seconds, on any steady clock."""
        self._deadlines += [(now + self._deadline, round) for round in sorted(self._opened)]
        self._opened.clear()
        while self._deadlines and self._deadlines[0][0] <= now:
            self._expire(self._deadlines.popleft()[1])

    def largest_message(self) -> int:
        """In bytes. The particles that meet at a hub may be several times those of one node."""
        size = self._model_bytes()
        limits.check("the size of a message in bytes", size, limits.MESSAGE_BYTES)
        return min(8 * size, limits.MESSAGE_BYTES) + OVERHEAD

    def _take_each(self, messages: Received, take: Callable[[str, bytes], None]) -> None:
        """A message for which `take` raises PeerError is dropped."""
        for sender, data in messages:
            try:
                if data is None:
                    raise PeerError("it is too large for this model")
                take(sender, data)
                self._outdated.discard(sender)
            except PeerError as error:
                self._drop(sender, error)

    def _drop(self, sender: str, error: PeerError) -> None:
        self.dropped += 1
        if isinstance(error, OtherVersionError):
            if sender not in self._outdated:
                log.warning("dropping the messages from %s: %s", sender, error)
            self._outdated.add(sender)
        elif self.dropped <= 100 or self.dropped % 1000 == 0:  # a broken neighbour must not fill the disk
            log.warning("dropped a message from %s: %.200s (%d so far)", sender, error, self.dropped)
