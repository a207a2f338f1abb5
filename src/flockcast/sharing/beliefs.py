"""Travelling beliefs: Kalman filters that go from node to node, and absorb each node's latest rows.

Beside its own belief, fed only its rows, a node has a shared one. It adopts a neighbour's shared belief when that has
passed more rows, and replays into it the logged samples later than its mark. The marks travel with the weights, so no
row is counted twice, whatever is lost, repeated or reordered.

One object serves any number of sites. Between those it works on arrays; to a neighbour elsewhere it sends messages.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Protocol

import msgspec
import numpy as np

from flockcast.errors import PeerError
from flockcast.kernels import kalman
from flockcast.readings.fleet_clock import NEVER
from flockcast.sharing import marks
from flockcast.sharing.marks import EDGE, MEMBER, NONE, Marks
from flockcast.sharing.messages import Advert, Belief, Envelope, Mark, Message, Request, Time
from flockcast.sharing.protocol import Place, vet_array
from flockcast.sharing.relay import relay
from flockcast.storage import Tree
from flockcast.trainers.base import key


class Holder(Protocol):
    """Whatever keeps the shared beliefs, in arrays with a row for each site."""

    @property
    def threads(self) -> int: ...

    @property
    def index(self) -> Mapping[str, int]: ...

    @property
    def shared_weights(self) -> Sequence[np.ndarray]: ...

    @property
    def shared_covariances(self) -> Sequence[np.ndarray]: ...

    @property
    def shared_pools(self) -> Sequence[np.ndarray]: ...

    def absorb(self, places: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Teach each its logged samples later than `after`. Returns how many there were, and the latest time."""

    def adopted(self, places: np.ndarray, rounds: np.ndarray, ages: np.ndarray) -> None:
        """These beliefs know of other sites' rows up to those rounds: so many of each site's, on average."""

    def in_threads(self, work: Callable[[int], None], parts: Iterable[int]) -> object: ...


def parts_of(holder: Holder) -> list[np.ndarray]:
    """All the arrays that travel."""
    return [*holder.shared_weights, *holder.shared_covariances, *holder.shared_pools]


class Beliefs:
    """A round is `open`, then `receive` while envelopes come, then `close`, where beliefs change hands."""

    def __init__(self, holder: Holder, places: Mapping[str, Place]) -> None:
        self._holder = holder
        self._sites: dict[str, int] = {}
        self._names: dict[int, str] = {}  # of every node heard of, by key
        self._stores = [*marks.blank(0), np.empty(0, np.int64)]  # the marks and the rounds, with places to spare
        self._alive: dict[str, frozenset[str]] = {}
        self.join(places)

    def join(self, places: Mapping[str, Place]) -> None:
        """Take these places, between rounds. A site that stays keeps its marks."""
        self._renumber(places)
        sites, ordered = self._sites, [places[name] for name in self._sites]
        self._places = np.array([self._holder.index[name] for name in sites], np.int64)

        others = [other for place in ordered for other in place.neighbours]
        self._edges = np.zeros(len(others), EDGE)
        self._edges["node"] = list(map(self._key, others))
        self._edges["site"] = [sites.get(other, NONE) for other in others]
        self._members = np.zeros(len(sites), MEMBER)
        self._members["node"] = list(map(self._key, sites))
        self._members["life"] = [place.life for place in ordered]
        self._members["interval"] = [place.sharing.interval for place in ordered]
        degrees = np.array([len(place.neighbours) for place in ordered], np.int64)
        names, owners = list(sites), np.arange(len(sites)).repeat(degrees)
        far = np.flatnonzero(self._edges["site"] == NONE).tolist()
        self._far = {(names[owners[edge]], others[edge]): edge for edge in far}
        self._members["end"] = degrees.cumsum()
        self._members["first"] = self._members["end"] - degrees
        self._chosen = np.full(len(sites), NONE)
        self._arrived: list[tuple[int, int, Belief]] = []  # each with its site and edge

    def open(self, round: int, names: Iterable[str] | None = None) -> list[Envelope]:
        """Exchange at each multiple of the interval or, where a gap has swallowed that, in the first round after.

        Live sites are not in step, so a round may be for some of them only.
        """
        sites = np.arange(len(self._sites)) if names is None else np.array([self._sites[name] for name in names], int)
        last = np.where(self._rounds[sites] == NEVER, round - 1, self._rounds[sites])
        self._rounds[sites] = round
        intervals = self._members["interval"][sites]
        if not len(due := sites[round // intervals != last // intervals]):
            return []
        self._catch_up(due)
        marks.offer(self._marks, self._members, self._edges, due)
        self._chosen[due] = marks.choose(self._marks, self._members, self._edges, due, round)
        advertising = set(due.tolist()) if self._far else set()
        return [self._advert(name, other) for name, other in self._far if self._sites[name] in advertising]

    def receive(self, envelopes: Sequence[Envelope]) -> list[Envelope]:
        replies = []
        offered: dict[str, dict[int, str]] = {}  # by receiver and edge, the sender
        for envelope in envelopes:
            name, site = envelope.receiver, self._sites[envelope.receiver]
            match envelope.message:
                case Request():
                    replies.append(Envelope(name, envelope.sender, self._belief(site)))
                case Belief():
                    self._arrived.append((site, self._far[name, envelope.sender], envelope.message))
                case Advert(others):
                    edge = self._far[name, envelope.sender]
                    if others > self._edges["offer"][edge]:  # an advert that comes again is not answered again
                        self._edges["offer"][edge] = others
                        offered.setdefault(name, {})[edge] = envelope.sender
        for name, senders in offered.items():
            site = self._sites[name]
            (edge,) = marks.choose(self._marks, self._members, self._edges, np.array([site]), int(self._rounds[site]))
            if edge in senders:
                self._chosen[site] = edge
                replies.append(Envelope(name, senders[edge], Request()))
        return replies

    def close(self) -> None:
        """Adopt what was chosen. Each belief goes as it stood when the round opened."""
        chosen = np.flatnonzero(self._chosen != NONE)
        if not len(chosen) and not self._arrived:
            return
        givers = self._edges["site"][self._chosen[chosen]]
        takers, givers = chosen[givers != NONE], givers[givers != NONE]
        self._chosen[:] = NONE
        self._edges["offer"][self._edges["site"] != NONE] = 0
        arrived, self._arrived = self._arrived, []

        passed = marks.own(self._marks, self._members, takers)["passed"]
        self._relay(takers, givers)
        self._after_adoption(takers, passed)
        for site, edge, belief in arrived:
            self._consider(site, edge, belief)

    def meet(self, name: str, alive: frozenset[str]) -> list[Envelope]:
        """On a live network: tell the neighbours that have come back what they have missed."""
        returned = alive - self._alive.get(name, frozenset())
        self._alive[name] = alive
        return [self._advert(name, other) for other in sorted(returned) if (name, other) in self._far]

    def vet(self, message: Message) -> None:
        """Raise PeerError unless a message from outside this program is safe to `receive`."""
        if not isinstance(message, Belief):
            return
        if len(message.marks) > marks.MARKS or sum(mark.passed for mark in message.marks.values()) > 2**60:
            raise PeerError("its marks are too many or too large")
        weights, covariances = self._holder.shared_weights, self._holder.shared_covariances
        if not len(message.weights) == len(message.covariances) == len(weights):
            raise PeerError("its weights are of another model's shape")
        if len(message.pools) != len(self._holder.shared_pools):
            raise PeerError("its pools are of another model's shape")
        for ours, theirs in zip(self._holder.shared_pools, message.pools, strict=True):
            vet_array("pools", ours[0], theirs)
        for number, (mean, covariance) in enumerate(zip(message.weights, message.covariances, strict=True)):
            vet_array("weights", weights[number][0], mean)
            vet_array("covariances", covariances[number][0], covariance)
            matrices = kalman.unpacked(covariance, mean.shape[-1]).astype(float)
            rounding = 1 + 1000 * np.finfo(covariance.dtype).eps * np.eye(mean.shape[-1])
            try:
                np.linalg.cholesky(matrices * rounding)
            except np.linalg.LinAlgError:
                raise PeerError("its covariance is not positive definite") from None

    def marks_of(self, name: str) -> dict[str, Mark]:
        """How far the belief at this site has come through each node's rows."""
        return self._export(self._sites[name])[0]

    def own_marks(self, sites: np.ndarray) -> np.ndarray:
        return marks.own(self._marks, self._members, sites)

    def advance(self, sites: np.ndarray, counts: np.ndarray, latest: np.ndarray, passed: np.ndarray | int = 0) -> None:
        """Note that each belief has absorbed `counts` more of its site's rows, and has passed at least `passed`."""
        moved = self.own_marks(sites)
        moved["time"] = latest
        moved["passed"] = np.maximum(moved["passed"] + counts, passed)
        marks.move(self._marks, sites[moved["passed"] > 0], moved[moved["passed"] > 0])

    def site_tree(self, name: str) -> Tree:
        site = self._sites[name]
        return {"marks": self._export(site), "round": int(self._rounds[site])}

    def restore(self, name: str, tree: Tree) -> None:
        site = self._sites[name]
        self._rounds[site] = msgspec.convert(tree["round"], Time)
        self._import(self._marks, site, *msgspec.convert(tree["marks"], tuple[dict[str, Mark], Time]))

    def _renumber(self, places: Mapping[str, Place]) -> None:
        """The last site takes the number of one that leaves, and new ones come last, so few marks are copied."""
        sites, names = self._sites, list(self._sites)
        for gone in [name for name in names if name not in places]:
            number, last = sites.pop(gone), names.pop()
            if last != gone:
                names[number], sites[last] = last, number
                for store in self._stores:
                    store[number] = store[len(names)]
        staying = len(names)
        names += [name for name in places if name not in sites]
        if len(names) > len(self._stores[0]):
            larger = [*marks.blank(len(names) + staying), np.empty(len(names) + staying, np.int64)]
            for store, old in zip(larger, self._stores, strict=True):
                store[:staying] = old[:staying]
            self._stores = larger
        entries, ledgers, self._rounds = (store[: len(names)] for store in self._stores)  # the last round at each site
        ledgers[staying:], self._rounds[staying:] = marks.blank(1).ledgers, NEVER
        self._sites, self._marks = {name: number for number, name in enumerate(names)}, Marks(entries, ledgers)

    def _catch_up(self, sites: np.ndarray) -> None:
        counts, latest = self._holder.absorb(self._places[sites], self.own_marks(sites)["time"].copy())
        self.advance(sites[counts > 0], counts[counts > 0], latest[counts > 0])

    def _after_adoption(self, sites: np.ndarray, passed: np.ndarray) -> None:
        """Replay the sites' logs. Rows too old for the log count as `passed`, or hubs would starve the rest."""
        ledgers = self._marks.ledgers[sites]
        self._holder.adopted(self._places[sites], self._rounds[sites], ledgers["total"] / ledgers["count"].clip(1))
        counts, latest = self._holder.absorb(self._places[sites], self.own_marks(sites)["time"].copy())
        self.advance(sites, counts, latest, passed)

    def _relay(self, takers: np.ndarray, givers: np.ndarray) -> None:
        holder = self._holder

        def relay_part(part: int) -> None:
            for array in parts_of(holder):
                relay(array, self._places[takers], self._places[givers], part, holder.threads)

        if len(takers):
            holder.in_threads(relay_part, range(holder.threads))
            for array in self._marks:
                relay(array, takers, givers)

    def _consider(self, site: int, edge: int, belief: Belief) -> None:
        node, theirs, sites = self._members["node"][site], marks.blank(1), np.array([site])
        self._import(theirs, 0, belief.marks, belief.floor)
        offer = marks.others(theirs, 0, node)
        if not marks.accepts(self._marks, self._members, site, edge, offer, int(self._rounds[site])):
            return  # a better one has come since it was asked for
        self._catch_up(sites)
        passed = self.own_marks(sites)["passed"]
        parts = *belief.weights, *belief.covariances, *belief.pools
        for array, values in zip(parts_of(self._holder), parts, strict=True):
            array[self._places[site]] = values
        for ours, values in zip(self._marks, theirs, strict=True):
            ours[site] = values[0]
        self._after_adoption(sites, passed)

    def _advert(self, name: str, other: str) -> Envelope:
        return Envelope(name, other, Advert(int(marks.others(self._marks, self._sites[name], self._key(other)))))

    def _belief(self, site: int) -> Belief:
        place = self._places[site]
        weights = [array[place].copy() for array in self._holder.shared_weights]
        covariances = [array[place].copy() for array in self._holder.shared_covariances]
        pools = [array[place].copy() for array in self._holder.shared_pools]
        return Belief(weights, covariances, *self._export(site), pools)

    def _export(self, site: int) -> tuple[dict[str, Mark], int]:
        count, _, floor = self._marks.ledgers[site].item()
        return {self._names[node]: Mark(*rest) for node, *rest in self._marks.entries[site, :count].tolist()}, floor

    def _import(self, into: Marks, site: int, by_name: dict[str, Mark], floor: int) -> None:
        total = sum(mark.passed for mark in by_name.values())
        if len(by_name) > into.entries.shape[1] or total > 2**62:
            raise ValueError("its marks are too many or too large")
        into.ledgers[site] = len(by_name), total, floor
        entries = [(self._key(name), mark.time, mark.passed, mark.life) for name, mark in by_name.items()]
        into.entries[site, : len(entries)] = np.array(entries, marks.MARK)

    def _key(self, name: str) -> int:
        node = _key(name)
        self._names[node] = name
        return node


_key = lru_cache(maxsize=2**15)(key)
