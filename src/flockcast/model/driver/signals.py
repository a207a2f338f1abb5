"""The signals of any number of sites. Between those it works on arrays; to a neighbour elsewhere it sends messages."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np

from flockcast.model.driver.sites import Sites
from flockcast.model.members.signals import NAME, hearing, state, telling
from flockcast.model.members.signals.state import (
    FIRST_SEAT,
    KEPT,
    NONE,
    SEATS,
    SIGNAL,
    SPAN,
    TILE,
    VALUES,
    Links,
    State,
)
from flockcast.sharing.messages import Envelope, Signal
from flockcast.sharing.protocol import Place
from flockcast.storage import Tree, arrays
from flockcast.storage.migrations import format_2

LEAST_GAIN = 0.001  # the least share of the squared error that makes a neighbour a helper


class Signals:
    """It keeps the member's arrays. `open` sends each site's latest signal, and none is replied to."""

    def __init__(self, sites: Sites, places: Mapping[str, Place]) -> None:
        self._sites = sites
        self._store = arrays.SiteArrays(state.new_site(sites.plan.horizon, TILE))
        self._links = state.new_links(0)
        self._edges: dict[tuple[str, str], int] = {}  # by a site and its neighbour
        self.join(places)

    def join(self, places: Mapping[str, Place]) -> None:
        """Take these places, between rounds. What was learnt of a neighbour that stays is kept."""
        for name in self._store.index.keys() - places.keys():
            self._store.remove(name)
        degrees = np.array([len(place.neighbours) for place in places.values()], np.int64)
        self._widen(state.width(int(degrees.max(initial=0))))
        self._store.add(places)
        self._places = dict(places)

        pairs = [(name, other) for name, place in places.items() for other in place.neighbours]
        before = np.array([self._edges.get(pair, NONE) for pair in pairs], np.int64)
        links = state.new_links(len(pairs))
        for ours, theirs in zip(links, self._links, strict=True):
            ours[before != NONE] = theirs[before[before != NONE]]
        self._links, self._edges = links, {pair: edge for edge, pair in enumerate(pairs)}

        index, numbers = self._store.index, [self._sites.index[name] for name in places]
        self._spans = np.zeros(max(numbers, default=0) + 1, SPAN)  # by the places that `Sites` gives
        self._spans["site"][numbers] = [index[name] for name in places]
        self._spans["end"][numbers] = degrees.cumsum()
        self._spans["first"][numbers] = degrees.cumsum() - degrees
        # By edge: the site that it leads from, and, where the neighbour is here too, that and its edge back.
        self._senders = np.array([index[name] for name, _ in pairs], np.int64)
        self._receivers = np.array([index.get(other, NONE) for _, other in pairs], np.int64)
        self._returns = np.array([self._edges.get((other, name), NONE) for name, other in pairs], np.int64)
        self._pairs = pairs
        hearing.seat(self._state, self._links, self._spans)
        self._attach()

    def open(self, names: Iterable[str] | None = None) -> list[Envelope]:
        """Send the latest signal of each site, or of each of `names`, unless it has gone already."""
        if names is None:
            edges = np.arange(len(self._pairs))
        else:
            edges = np.array([edge for name in names for edge in self._edges_of(name)], np.int64)
        ticks, told = self._state.tellers["tick"], self._state.tellers["told"]
        edges = edges[ticks[self._senders[edges]] != told[self._senders[edges]]]
        senders = self._senders[edges]
        told[senders] = ticks[senders]
        signals, near = self._state.said[senders, ticks[senders] % KEPT], self._returns[edges] != NONE
        telling.deliver(
            self._state, self._links, self._receivers[edges[near]], self._returns[edges[near]], signals[near]
        )
        far = [self._pairs[edge] for edge in edges[~near]]
        return [
            Envelope(sender, receiver, Signal(int(signal["tick"]), *signal["values"].tolist()))
            for (sender, receiver), signal in zip(far, signals[~near], strict=True)
        ]

    def receive(self, envelopes: Sequence[Envelope]) -> None:
        edges = np.array([self._edges[envelope.receiver, envelope.sender] for envelope in envelopes], np.int64)
        fields = [msgspec.structs.astuple(envelope.message) for envelope in envelopes]
        with np.errstate(over="ignore"):  # a value too large for float32 becomes infinite, and so is ignored
            signals = np.array([(tick, values) for tick, *values in fields], SIGNAL)
        telling.deliver(self._state, self._links, self._senders[edges], edges, signals)

    def awaited(self, name: str, tick: int) -> list[str]:
        """The neighbours whose signal of `tick`, or a later one, has yet to come to this site."""
        latest = self._links_of(name).edges["latest"].tolist()
        return [other for other, last in zip(self._places[name].neighbours, latest, strict=True) if last < tick]

    def helpers(self, name: str) -> dict[str, float]:
        """The share of the site's recent squared error at the first step that each neighbour's signals remove."""
        square = float(self._store.site(name).hearers["square"][0])
        gains = zip(self._places[name].neighbours, self._links_of(name).edges["gain"].tolist(), strict=True)
        return {other: min(gain / square, 1.0) for other, gain in gains if gain > LEAST_GAIN * square}

    def site_tree(self, name: str) -> Tree:
        """Its arrays are views, so pack it before the site's next row."""
        return {
            "site": arrays.to_tree(self._store.site(name)),
            "neighbours": self._places[name].neighbours,
            "links": arrays.to_tree(self._links_of(name)),
        }

    def restore(self, name: str, tree: Tree) -> None:
        """The site may have had other neighbours then, or a shorter horizon."""
        horizon, features = tree["site"]["features"].shape[1:]
        neighbours = msgspec.convert(tree["neighbours"], list[str])
        if horizon > self._sites.plan.horizon or features != state.width(features // VALUES - FIRST_SEAT):
            raise ValueError("its signals do not fit the model")
        saved, links = state.new_site(horizon, features), state.new_links(len(neighbours))
        arrays.restore(saved, format_2.signals(tree["site"]) if "heads" in tree["site"] else tree["site"])
        arrays.restore(links, tree["links"])
        width, seats = int(saved.hearers["width"][0]), links.edges["seat"]
        if width not in range(0, features + 1, TILE) or (seats < NONE).any() or (seats >= _seats_in(width)).any():
            raise ValueError("its signals do not fit the model")  # kernels check no bounds

        if features > self._store.blank.features.shape[2]:
            self._widen(features)
            self._attach()
        _copy(saved, self._store.site(name))
        self._links_of(name).edges["seat"] = NONE
        stay = [number for number, other in enumerate(neighbours) if (name, other) in self._edges]
        for ours, theirs in zip(self._links, links, strict=True):
            ours[[self._edges[name, neighbours[number]] for number in stay]] = theirs[stay]
        hearing.seat(self._state, self._links, self._spans[[self._sites.index[name]]])

    @property
    def _state(self) -> State:
        return self._store.arrays

    def _attach(self) -> None:
        """The member holds the arrays by their addresses, so it must be given any that are new."""
        self._sites.attach(NAME, state.Attached(self._state, self._links, self._spans))

    def _edges_of(self, name: str) -> range:
        _, first, end = self._spans[self._sites.index[name]].item()
        return range(first, end)

    def _links_of(self, name: str) -> Links:
        edges = self._edges_of(name)
        return arrays.each(lambda array: array[edges.start : edges.stop], self._links)

    def _widen(self, features: int) -> None:
        """Every site has as many features as the one that needs most, and keeps its place."""
        store = self._store
        if features > store.blank.features.shape[2]:
            blank = state.new_site(self._sites.plan.horizon, features)
            store.blank, narrow = blank, store.arrays
            store.arrays = arrays.each(lambda array: array.repeat(len(narrow.tellers), axis=0), blank)
            _copy(narrow, store.arrays)


def bytes_each(horizon: int, degree: int) -> int:
    """Of a site, where the best connected has that many neighbours."""
    return sum(array.nbytes for array in arrays.leaves(state.new_site(horizon, state.width(degree))))


def _seats_in(width: int) -> int:
    return min(max(width // VALUES - FIRST_SEAT, 0), SEATS)


def _copy(smaller: State, larger: State) -> None:
    """Into the first steps and the first features."""
    for source, target in zip(arrays.leaves(smaller), arrays.leaves(larger), strict=True):
        target[tuple(slice(length) for length in source.shape)] = source
