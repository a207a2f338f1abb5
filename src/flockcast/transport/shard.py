"""Forecasting sites at their places in a graph."""

from collections.abc import Iterable, Mapping
from typing import Self

import msgspec

from flockcast.errors import PeerError
from flockcast.model.driver.beliefs import SharedBeliefs
from flockcast.model.driver.signals import Signals
from flockcast.model.driver.sites import Sites
from flockcast.model.members import neighbours
from flockcast.model.spec import Spec
from flockcast.sharing import Place, Protocol, post, share
from flockcast.sharing.beliefs import Beliefs
from flockcast.sharing.exchange import Exchange
from flockcast.sharing.messages import AboutBeliefs, Envelope, Signal
from flockcast.storage import Tree


class Shard(Exchange):
    """The filters share by beliefs. A first step with another trainer shares by the protocol that suits it.

    Where the places ask for them, the sites pass signals too.
    """

    signals: Signals | None

    def __init__(self, sites: Sites, places: Mapping[str, Place]) -> None:
        super().__init__(sites.learners)
        self.sites = sites
        self.join(places)

    def join(self, places: Mapping[str, Place]) -> None:
        """Make these the sites, between rounds. New ones are added, others are removed, and what was learnt stays."""
        sites, self.places = self.sites, dict(places)
        linked = [place for place in places.values() if place.neighbours]
        for name in [name for name in sites.index if name not in places]:
            sites.remove(name)
        if linked and sites.log is None:
            sites.start_sharing(linked[0].sharing.log)
        sites.add(places)
        for name, learner in sites.learners.items():
            if places[name].neighbours or isinstance(learner, Protocol):
                sites.learners[name] = share(learner, places[name])
        if self.beliefs:
            self.beliefs.join(places)
        elif sites.log is not None and (sites.spec.design.compiled or sites.spec.design.horizon > 1):
            self.beliefs = Beliefs(SharedBeliefs(sites), places)
        self._join_signals(any(place.sharing.signals for place in linked))

    @property
    def interval(self) -> int | None:
        """`open` does nothing between the multiples of this, so a replay may learn that many rows at once."""
        if self.signals or any(isinstance(learner, Protocol) for learner in self.learners.values()):
            return 1
        return next(iter(self.places.values())).sharing.interval if self.beliefs and self.places else None

    def awaited(self, name: str, tick: int) -> list[str]:
        """The neighbours whose signal of `tick` has yet to come to this site. Without signals, there are none."""
        return self.signals.awaited(name, tick) if self.signals else []

    def helpers(self, name: str) -> dict[str, float]:
        """The share of the site's recent squared error at the first step that each neighbour's signals remove."""
        return self.signals.helpers(name) if self.signals else {}

    def seal(self, envelope: Envelope) -> bytes:
        return post.seal(envelope, self.sites.spec.fingerprint)

    def unseal(self, data: bytes, sender: str) -> Envelope:
        """The envelope in these bytes from `sender`, if it is fit to `receive`. Otherwise PeerError says why not."""
        envelope = post.unseal(data, self.sites.spec.fingerprint)
        place, learner = self.places.get(envelope.receiver), self.learners.get(envelope.receiver)
        if envelope.sender != sender or sender in self.places or not place or sender not in place.neighbours:
            raise PeerError("it is addressed from or to another node")
        if isinstance(envelope.message, Signal):  # any values are safe
            if not self.signals:
                raise PeerError("it is a signal, and this node shares only models")
        elif self.beliefs and isinstance(envelope.message, AboutBeliefs):
            self.beliefs.vet(envelope.message)
        elif isinstance(learner, Protocol):
            learner.vet(envelope.message)
        else:
            raise PeerError("it is for another trainer")
        return envelope

    def site_tree(self, name: str) -> Tree:
        """All of one site. Its arrays are views, so pack it before the site's next row."""
        learner = self.learners.get(name)
        return self.sites.site_tree(name) | {
            "place": self.places[name],
            "beliefs": self.beliefs.site_tree(name) if self.beliefs else None,
            "protocol": learner.state() | {"own": None} if isinstance(learner, Protocol) else None,
            "signals": self.signals.site_tree(name) if self.signals else None,
        }

    def restore(self, name: str, tree: Tree, spec: Spec) -> None:
        """Give a site that has joined what `site_tree` saved under `spec`. It keeps its present place."""
        self.sites.restore(name, tree, spec)
        if self.beliefs and tree["beliefs"]:
            self.beliefs.restore(name, tree["beliefs"])
        if self.signals and tree.get("signals"):
            self.signals.restore(name, tree["signals"])
        learner = self.learners.get(name)
        if isinstance(learner, Protocol) and tree["protocol"]:
            behind = {} if spec == self.sites.spec else {"behind": None}
            learner.restore(tree["protocol"] | behind | {"own": learner.own.state()})

    def to_tree(self, names: Iterable[str] | None = None) -> Tree:
        trees = {name: self.site_tree(name) for name in (self.places if names is None else names)}
        return self.sites.to_tree(()) | {"sites": trees}

    @classmethod
    def from_tree(cls, tree: Tree, spec: Spec | None = None) -> Self:
        """The model becomes `spec`, or by default what its design resolves to today."""
        sites, saved = Sites.like(tree, spec)
        shard = cls(sites, {name: msgspec.convert(site["place"], Place) for name, site in tree["sites"].items()})
        for name, site in tree["sites"].items():
            shard.restore(name, site, saved)
        return shard

    def _join_signals(self, wanted: bool) -> None:
        if self.signals and wanted:
            self.signals.join(self.places)
        elif wanted:
            self.signals = Signals(self.sites, self.places)
            self.sites.hook(neighbours.COLUMN.name, self.signals.correct)
        elif self.signals:
            self.sites.hook(neighbours.COLUMN.name, None)
            self.signals = None
