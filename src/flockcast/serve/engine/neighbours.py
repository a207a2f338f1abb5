"""Sharing among a service's sites, and with neighbours elsewhere.

A node's one site is itself a member of the flock, and so is the common part of a gateway's complete graph.

A gateway with another graph has two more sites, with no rows, for the purpose. The *outbound* one bears its name, and
offers the other gateways the best belief of a few of its sites, the *border* sites. The *inbound* one offers those the
best belief of the other gateways. One site for both would always prefer the fresher local belief.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from flockcast import storage
from flockcast.model.common import NEVER_TAUGHT
from flockcast.model.driver.sites import Sites
from flockcast.model.spec import Spec
from flockcast.options.model import Options
from flockcast.serve.engine.endpoint import DEADLINE, Endpoint, Received
from flockcast.serve.engine.rounds import Rounds
from flockcast.sharing import Place
from flockcast.sharing.beliefs import parts_of
from flockcast.sharing.graph import site_places, uniform
from flockcast.sharing.messages import Envelope, Request
from flockcast.storage import Tree
from flockcast.transport.shard import Shard

BORDER = 4  # sites, at most
RELAYS = 8  # silent sites that pass beliefs on in one round, at the least
SMALL = 16  # sites, among which a whole graph is laid quickly


class Membership(NamedTuple):
    """A service's place in a flock."""

    place: Place
    is_gateway: bool
    deadline: float = DEADLINE


class Neighbours(Endpoint):
    def __init__(self, sites: Sites, options: Options, member: Membership | None) -> None:
        super().__init__(member.deadline if member else DEADLINE)
        self._options, self.member = options, member
        is_gateway = member is not None and member.is_gateway
        self._hub = member.place if member and is_gateway and options.has_groups else None
        self._outbound = member.place.name if member and is_gateway and not self._hub else None
        # Another gateway may have a site of the same name, and a belief's marks go by name.
        self._prefix = f"{self._outbound}/" if self._outbound else ""
        self._inbound = self._prefix  # no site has an empty name
        self.is_grouped = options.has_groups and (is_gateway or not member)
        self.has_edges = not self.is_grouped and bool(member or options.graph != "none")
        self.group = self._hub.name if self._hub else ""  # that new sites join
        self.shard = Shard(sites, {})
        self._rounds: dict[int, list[str]] = defaultdict(list)  # still to be opened, with their sites' keys
        self.group_rounds = Rounds(options.interval)  # in their place, where the sites have a model in common
        if is_gateway:
            self.join({})

    def key(self, name: str) -> str:
        """A site's name in the shard."""
        return self._prefix + name

    def name(self, key: str) -> str:
        return key.removeprefix(self._prefix)

    def join(self, lives: Mapping[str, int]) -> None:
        """Make these the sites."""
        self.share()
        if self.member and not self.member.is_gateway:
            self.shard.join({name: replace(self.member.place, life=life) for name, life in lives.items()})
            return
        places = self._places(lives)
        if self.member and self._outbound:
            stride = max(math.ceil(len(places) / BORDER), 1)
            border = list(places)[::stride]
            places |= {key: _linked(places[key], [self._inbound]) for key in border}
            places[self._outbound] = _linked(self.member.place, border)
            places[self._inbound] = replace(self.member.place, name=self._inbound)
        self.shard.join(places, self._hub)

    def add(self, name: str, group: str | None) -> None:
        """In a graph with no edges. A site stays in the group that it had in a saved run, if that is still there."""
        group = group if group in self.shard.sites.commons.groups else self.group
        self.shard.add(site_places(self._options, [name], group=group)[name])

    def remove(self, name: str) -> None:
        self.shard.remove(name)

    def restore_groups(self, trees: Tree, usual: str, spec: Spec) -> None:
        """A flock is one group."""
        self.group = self._hub.name if self._hub else usual
        self.shard.restore_groups({self.group: trees[usual]} if self._hub else trees, spec)

    def last_round(self, name: str) -> int | None:
        """Of the site's group, if it has one."""
        commons, group = self.shard.sites.commons, self.shard.places[self.key(name)].group
        if group is None or (since := int(commons.flocks["since"][commons.index[group]])) == NEVER_TAUGHT:
            return None
        return since

    def reached(self, name: str, first: int, last: int) -> None:
        """The site has learnt its rows of these ticks. If that brings a round, `share` opens it."""
        interval = self.shard.interval
        has_round = interval and last // interval != (first - 1) // interval
        if self.is_grouped:
            self.group_rounds.move(name, last)
            if has_round:
                self.group_rounds.begin(last)
        elif has_round:
            self._rounds[last].append(self.key(name))

    def share(self, going_on: Iterable[str] = ()) -> None:
        """`going_on` are the sites that are about to run more rows."""
        if (due := self.group_rounds.take_due(going_on)) is not None:
            self._rounds[due] = []
        for round in sorted(self._rounds):
            keys = self._rounds.pop(round)
            self._post(self.shard.exchange(round, [*keys, *self._relays(round, keys)]))
            if self.shard.learners:
                self._opened.add(round)

    def meet(self, alive: frozenset[str]) -> None:
        assert self.member
        super().meet(alive)
        self._post(self.shard.meet(self.member.place.name, alive))

    def receive(self, messages: Received) -> None:
        envelopes: list[Envelope] = []
        self._take_each(messages, lambda sender, data: envelopes.append(self._unseal(sender, data)))
        if envelopes:
            self._post(self.shard.receive(envelopes))

    def _unseal(self, sender: str, data: bytes) -> Envelope:
        envelope = self.shard.unseal(data, sender)
        is_inbound = self._outbound and not isinstance(envelope.message, Request)
        return replace(envelope, receiver=self._inbound) if is_inbound else envelope

    def _expire(self, round: int) -> None:
        self._post(self.shard.expire(round))

    def _model_bytes(self) -> int:
        assert self.member
        sites = self.shard.sites
        belief = sum(array[0].nbytes for array in parts_of(sites.commons))
        return max(belief, 0 if self._hub else len(storage.pack(sites.site_tree(self.member.place.name)["learner"])))

    def _places(self, lives: Mapping[str, int]) -> dict[str, Place]:
        """By key. In a large ring, or with no graph, each site's place is like any other's, and is made from one."""
        names, graph = sorted(lives), self._options.graph
        if len(names) <= SMALL or graph not in ("ring", "none"):
            return {
                self.key(name): replace(
                    place, name=self.key(name), neighbours=tuple(map(self.key, place.neighbours)), life=lives[name]
                )
                for name, place in site_places(self._options, names, strict=False).items()
            }
        keys, like = [self._prefix + name for name in names], site_places(self._options, names[:SMALL])[names[0]]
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

    def _post(self, envelopes: list[Envelope]) -> None:
        for envelope in envelopes:
            if envelope.receiver == self._inbound:  # a border site's signal, which stays within the gateway
                continue
            signed = replace(envelope, sender=self._outbound) if self._outbound else envelope
            self.outbox.append((envelope.receiver, self.shard.seal(signed)))


def _linked(place: Place, others: list[str]) -> Place:
    neighbours = tuple(sorted([*place.neighbours, *others]))
    return replace(place, neighbours=neighbours, chances=uniform(len(neighbours)))
