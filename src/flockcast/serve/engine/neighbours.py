"""Sharing among a service's sites, and with neighbours elsewhere. Envelopes come and go as bytes, with no I/O here.

A node's one site is itself a member of the flock. A gateway has two more sites, with no rows, for the purpose. The
*outbound* one bears its name, and offers the other gateways the best belief of a few of its sites, the *border* sites.
The *inbound* one offers those the best belief of the other gateways. One site for both would always prefer the fresher
local belief.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from flockcast import limits, storage
from flockcast.driver.beliefs import SharedBeliefs
from flockcast.driver.sites import Sites
from flockcast.errors import OtherVersionError, PeerError
from flockcast.options import Options
from flockcast.sharing import Place
from flockcast.sharing.beliefs import parts_of
from flockcast.sharing.graph import uniform
from flockcast.sharing.messages import Envelope, Request
from flockcast.transport.shard import Shard

DEADLINE = 2.0  # seconds that a round of particles may take
BORDER = 4  # sites
RELAYS = 8  # silent sites that pass beliefs on in one round, at the least
SMALL = 16  # sites, among which a whole graph is laid quickly
log = logging.getLogger(__name__)


class Membership(NamedTuple):
    """A service's place in a flock."""

    place: Place
    is_gateway: bool
    deadline: float = DEADLINE


class Neighbours:
    def __init__(self, sites: Sites, options: Options, member: Membership | None) -> None:
        self._options, self.member = options, member
        self._outbound = member.place.name if member and member.is_gateway else None
        # Another gateway may have a site of the same name, and a belief's marks go by name.
        self._prefix = f"{self._outbound}/" if self._outbound else ""
        self._inbound = self._prefix  # no site has an empty name
        self.shard = Shard(sites, {})
        self.alive: frozenset[str] = frozenset()
        self.dropped = 0
        self.outbox: list[tuple[str, bytes]] = []  # with their receivers
        self._rounds: dict[int, list[str]] = defaultdict(list)  # still to be opened, with their sites' keys
        self._opened: set[int] = set()  # rounds that have no deadline yet
        self._deadlines: deque[tuple[float, int]] = deque(maxlen=64)
        self._outdated: set[str] = set()  # neighbours whose other version has been logged
        if self._outbound:
            self.join({})

    def key(self, name: str) -> str:
        """A site's name in the shard."""
        return self._prefix + name

    def name(self, key: str) -> str:
        return key.removeprefix(self._prefix)

    def join(self, lives: Mapping[str, int]) -> None:
        """Make these the sites."""
        self.share()
        if self.member and not self._outbound:
            self.shard.join({name: replace(self.member.place, life=life) for name, life in lives.items()})
            return
        places = self._places(lives)
        if self.member and self._outbound:
            border = list(places)[:: max(-(-len(places) // BORDER), 1)]
            places |= {key: _linked(places[key], [self._inbound]) for key in border}
            places[self._outbound] = _linked(self.member.place, border)
            places[self._inbound] = replace(self.member.place, name=self._inbound)
        self.shard.join(places)

    def reached(self, name: str, tick: int) -> None:
        """The site has learnt its rows up to a round. `share` opens it."""
        self._rounds[tick].append(self.key(name))

    def share(self) -> None:
        for round in sorted(self._rounds):
            keys = self._rounds.pop(round)
            self._post(self.shard.exchange(round, [*keys, *self._relays(round, keys)]))
            if self.shard.learners:
                self._opened.add(round)

    def keep_time(self, now: float) -> None:
        """End the walks that have taken too long. `now` is in seconds, on any steady clock."""
        deadline = now + (self.member.deadline if self.member else DEADLINE)
        self._deadlines += [(deadline, round) for round in sorted(self._opened)]
        self._opened.clear()
        while self._deadlines and self._deadlines[0][0] <= now:
            self._post(self.shard.expire(self._deadlines.popleft()[1]))

    def meet(self, alive: frozenset[str]) -> None:
        assert self.member
        for name in sorted(alive ^ self.alive):
            log.info("the neighbour %s is %s", name, "here" if name in alive else "gone")
        self.alive = alive
        self._post(self.shard.meet(self.member.place.name, alive))

    def receive(self, messages: list[tuple[str, bytes | None]]) -> None:
        """By sender. None stands for a message that was too large to keep."""
        envelopes = []
        for sender, data in messages:
            try:
                if data is None:
                    raise PeerError("it is too large for this model")
                envelope = self.shard.unseal(data, sender)
                is_inbound = self._outbound and not isinstance(envelope.message, Request)
                envelopes.append(replace(envelope, receiver=self._inbound) if is_inbound else envelope)
                self._outdated.discard(sender)
            except PeerError as error:
                self._drop(sender, error)
        if envelopes:
            self._post(self.shard.receive(envelopes))

    def largest_message(self) -> int:
        """In bytes. The particles that meet at a hub may be several times those of one node."""
        assert self.member
        sites, name = self.shard.sites, self.member.place.name
        size = sum(array[0].nbytes for array in parts_of(SharedBeliefs(sites)))
        size = max(size, len(storage.pack(sites.site_tree(name)["learner"])))
        limits.check("the size of a message in bytes", size, limits.MESSAGE_BYTES)
        return min(8 * size + 262_144, limits.MESSAGE_BYTES + 262_144)

    def _places(self, lives: Mapping[str, int]) -> dict[str, Place]:
        """By key. In a large ring, or with no graph, each site's place is like any other's, and is made from one."""
        names, graph = sorted(lives), self._options.graph
        if len(names) <= SMALL or graph not in ("ring", "none"):
            return {
                self.key(name): replace(
                    place, name=self.key(name), neighbours=tuple(map(self.key, place.neighbours)), life=lives[name]
                )
                for name, place in self._options.places(names, strict=False).items()
            }
        keys, like = [self._prefix + name for name in names], self._options.places(names[:SMALL])[names[0]]
        sides = zip(keys[-1:] + keys[:-1], keys[1:] + keys[:1], strict=True)
        ends = [(a, b) if a < b else (b, a) for a, b in sides] if graph == "ring" else [()] * len(keys)
        exponent = like.exponent * (len(names) / SMALL if graph == "ring" else 1)
        return {
            key: Place(key, neighbours, like.chances, exponent, like.sharing, lives[name])
            for name, key, neighbours in zip(names, keys, ends, strict=True)
        }

    def _relays(self, round: int, keys: list[str]) -> list[str]:
        """The outbound site, and those that have missed a round: with no rows they open none, and cut the graph."""
        places, sites, interval = self.shard.places, self.shard.sites, self._options.interval
        found: dict[str, None] = {}
        frontier, opening = deque(keys), set(keys)
        while frontier and len(found) < RELAYS + len(keys) // 8:
            for other in places[frontier.popleft()].neighbours:
                if other in opening or other in found or other not in places or other == self._inbound:
                    continue
                if (tick := sites.tick(other)) is None or tick < round - interval:
                    found[other] = None
                    frontier.append(other)
        if self._outbound and not opening.isdisjoint(places[self._outbound].neighbours):
            found[self._outbound] = None
        return list(found)

    def _drop(self, sender: str, error: PeerError) -> None:
        self.dropped += 1
        if isinstance(error, OtherVersionError):
            if sender not in self._outdated:
                log.warning("dropping the messages from %s: %s", sender, error)
            self._outdated.add(sender)
        elif self.dropped <= 100 or self.dropped % 1000 == 0:  # a broken neighbour must not fill the disk
            log.warning("dropped a message from %s: %.200s (%d so far)", sender, error, self.dropped)

    def _post(self, envelopes: list[Envelope]) -> None:
        for envelope in envelopes:
            if envelope.receiver == self._inbound:  # a border site's signal, which stays within the gateway
                continue
            signed = replace(envelope, sender=self._outbound) if self._outbound else envelope
            self.outbox.append((envelope.receiver, self.shard.seal(signed)))


def _linked(place: Place, others: list[str]) -> Place:
    neighbours = tuple(sorted([*place.neighbours, *others]))
    return replace(place, neighbours=neighbours, chances=uniform(len(neighbours)))
