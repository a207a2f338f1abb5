"""A regressing node's sharing.

Each network shares with the neighbours' networks of its own number, which is a message's first byte. Now and then a
node also tells the means and variances of its columns, so that all scale them alike.

Examples have no common time, so rounds are kept as a Lamport clock: a node with an example opens the round after the
latest that it knows of, and a node that particles reach opens their round, with no label, so that they can walk on.
"""

from collections.abc import Callable, Sequence

import numpy as np

from flockcast import storage
from flockcast.errors import PeerError
from flockcast.options import limits
from flockcast.regression.network import PERIOD, SCALING, Network
from flockcast.serve.engine.endpoint import Endpoint, Received
from flockcast.sharing import Place, Protocol, Travelling, Walk, post
from flockcast.sharing.exchange import Exchange
from flockcast.sharing.messages import Envelope, Particles

CLOCK = 0  # as the hop of a message with no particles, which only tells a neighbour that has come back the round
SCALES = b"\xff"  # the first byte of a message with means and variances
LAST_ROUND = 2**60


class Peers(Endpoint):
    def __init__(
        self, place: Place, networks: Sequence[Network], fingerprint: str, deadline: float, round: int
    ) -> None:
        """`deadline` is the seconds that a round of particles may take."""
        super().__init__(deadline)
        self._place, self._networks, self._fingerprint = place, networks, fingerprint
        self._protocols = [network.learner for network in networks if isinstance(network.learner, Protocol)]
        self._exchanges = [Exchange({place.name: protocol}) for protocol in self._protocols]
        self.round = round
        self.meet(self.alive)

    @property
    def walking(self) -> bool:
        return any(isinstance(protocol, Walk) and protocol.is_under_way for protocol in self._protocols)

    def heard(self, rows: int) -> dict[str, int]:
        """How many of each node's examples the shared belief has passed. Other trainers keep no such count."""
        name, first = self._place.name, self._networks[0].learner
        marks = first.beliefs.marks_of(name) if isinstance(first, Travelling) else {}
        return {other: mark.passed for other, mark in sorted(marks.items())} or {name: rows}

    def open(self, round: int) -> None:
        self.round, self._opened = round, {max(self._opened, default=round), round}
        self._each(lambda exchange: exchange.exchange(round))
        if round % PERIOD == 0:
            for network in self._networks:
                network.average(round)
        if round % SCALING == 0 and self._networks[0].count:
            scales = SCALES + storage.pack((self._fingerprint, self._networks[0].scaler.moments()), post.WIRE)
            self.outbox += [(name, scales) for name in sorted(self.alive)]

    def share(self) -> None:
        """No round waits to be opened."""

    def meet(self, alive: frozenset[str]) -> None:
        returned = alive - self.alive
        super().meet(alive)
        if isinstance(walk := self._networks[0].learner, Walk):
            clock = Particles(self.round, CLOCK, walk.own.particles[:, :0], np.empty(0))
            self._post(0, [Envelope(self._place.name, name, clock) for name in sorted(returned)])
        self._each(lambda exchange: exchange.meet(self._place.name, alive))

    def receive(self, messages: Received) -> None:
        self._take_each(messages, self._take)

    def _expire(self, round: int) -> None:
        self._each(lambda exchange: exchange.expire(round))

    def _model_bytes(self) -> int:
        learner = self._networks[0].learner
        return len(storage.pack(getattr(learner, "own", learner).state()))

    def _take(self, sender: str, data: bytes) -> None:
        if data.startswith(SCALES):
            self._take_scales(data)
            return
        number, envelope = self._unseal(sender, data)
        match envelope.message:
            case Particles(round, hop) if hop == CLOCK:
                self.round = max(self.round, round)
                return
            case Particles(round) if round > self.round:
                self.open(round)
        self._post(number, self._exchanges[number].receive([envelope]))

    def _take_scales(self, data: bytes) -> None:
        """A node that has had no example takes them as they are, so that it can predict from its neighbours' models."""
        try:
            fingerprint, moments = storage.unpack(data[len(SCALES) :], tuple[str, np.ndarray], newest=post.WIRE)
        except ValueError as error:
            raise PeerError(str(error)) from None
        if fingerprint != self._fingerprint or not storage.alike(self._networks[0].scaler.moments(), moments):
            raise PeerError("it is for another model")
        if not (np.abs(moments) <= 4 * limits.VALUE**2).all() or (moments[1] < 0).any():
            raise PeerError("its scales are not finite")
        for network in self._networks:
            if network.count:
                network.scaler.approach([moments])
            else:
                network.scaler.adopt(moments)

    def _unseal(self, sender: str, data: bytes) -> tuple[int, Envelope]:
        if not data or data[0] >= len(self._protocols):
            raise PeerError("it is for another model")
        envelope = post.unseal(data[1:], self._fingerprint)
        if (envelope.sender, envelope.receiver) != (sender, self._place.name) or sender not in self._place.neighbours:
            raise PeerError("it is addressed from or to another node")
        self._protocols[data[0]].vet(envelope.message)
        if isinstance(envelope.message, Particles) and envelope.message.round > LAST_ROUND:
            raise PeerError("its round is too large")
        return data[0], envelope

    def _each(self, action: Callable[[Exchange], list[Envelope]]) -> None:
        for number, exchange in enumerate(self._exchanges):
            self._post(number, action(exchange))

    def _post(self, number: int, envelopes: list[Envelope]) -> None:
        self.outbox += [
            (envelope.receiver, bytes([number]) + post.seal(envelope, self._fingerprint))
            for envelope in envelopes
            if envelope.receiver in self.alive
        ]
