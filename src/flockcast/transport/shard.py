"""Forecasting sites at their places in a graph."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import msgspec

from flockcast.errors import PeerError
from flockcast.model.driver.commons import Census
from flockcast.model.driver.signals import Signals
from flockcast.model.driver.sites import Sites
from flockcast.model.members import signals
from flockcast.model.spec import Spec
from flockcast.sharing import Place, Protocol, post, share
from flockcast.sharing.beliefs import Beliefs
from flockcast.sharing.exchange import Exchange, Phase
from flockcast.sharing.messages import AboutBeliefs, Envelope, Signal
from flockcast.storage import Tree


class Shard(Exchange):
    """The sites of a group have one common part. Otherwise each has its own, which travels as a belief.

    A first step with another trainer shares by the protocol that suits it. Where the places ask for them, the sites
    pass signals too.
    """

    signals: Signals | None

    def __init__(self, sites: Sites, places: Mapping[str, Place]) -> None:
        super().__init__(sites.learners)
        self.sites = sites
        self._nodes: dict[str, Place] = {}  # the places of the common parts that travel
        self.join(places)

    def join(self, places: Mapping[str, Place], hub: Place | None = None) -> None:
        """Make these the sites, between rounds. New ones are added, others are removed, and what was learnt stays.

        With a `hub`, the group of that name is itself a node, whose neighbours are elsewhere.
        """
        sites, self.places = self.sites, dict(places)
        linked = [place for place in places.values() if place.shares]
        for name in [name for name in sites.index if name not in places]:
            sites.remove(name)
        if linked and sites.log != linked[0].sharing.log:
            sites.start_sharing(linked[0].sharing.log)
        sites.add(places)
        for name, learner in sites.learners.items():
            if places[name].neighbours or isinstance(learner, Protocol):
                sites.learners[name] = share(learner, places[name])
        self._join_commons(hub)
        self._join_signals(any(place.sharing.signals for place in linked))

    def add(self, place: Place) -> None:
        """One more site that has no neighbours. Unlike `join`, it takes no longer in a large fleet."""
        assert not place.neighbours and not self.beliefs_by_site
        self.places[place.name] = place
        self.sites.add([place.name])
        if place.group is not None:
            self.sites.commons.link(place.name, place.group)

    def remove(self, name: str) -> None:
        """The same the other way."""
        assert not self.places.pop(name).neighbours and not self.beliefs_by_site
        self.sites.remove(name)

    @property
    def beliefs_by_site(self) -> Beliefs | None:
        return None if self.sites.commons.groups else self.beliefs

    @property
    def interval(self) -> int | None:
        """`open` does nothing between the multiples of this, so a replay may learn that many rows at once."""
        if self.signals or any(isinstance(learner, Protocol) for learner in self.learners.values()):
            return 1
        shares = self.beliefs or self.sites.commons.groups
        return next(iter(self.places.values())).sharing.interval if shares and self.places else None

    def open(self, round: int, names: Sequence[str] | None = None) -> Phase:
        if not (commons := self.sites.commons).groups:
            return super().open(round, names)
        if self.interval:
            self.teach(round, self.census(round, commons.due(round, self.interval)))
        return super().open(round, list(self._nodes))

    def census(self, round: int, groups: Iterable[str]) -> Census:
        assert self.interval
        return self.sites.commons.census(groups, round, self.interval)

    def follow(self, group: str, tree: Tree, round: int) -> None:
        assert self.interval
        self.sites.commons.follow(group, tree, round, self.interval)

    def teach(self, round: int, census: Census) -> None:
        """One site alone has nothing to teach its group, unless that has neighbours."""
        assert self.interval
        fewest = 1 if self._nodes else 2
        self.sites.commons.teach(
            {group: count for group, count in census.items() if count >= fewest}, round, self.interval
        )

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
        place = self._nodes.get(envelope.receiver) or self.places.get(envelope.receiver)
        learner = self.learners.get(envelope.receiver)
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
            "beliefs": self.beliefs_by_site.site_tree(name) if self.beliefs_by_site else None,
            "protocol": learner.state() | {"own": None} if isinstance(learner, Protocol) else None,
            "signals": self.signals.site_tree(name) if self.signals else None,
        }

    def restore(self, name: str, tree: Tree, spec: Spec) -> None:
        """Give a site that has joined what `site_tree` saved under `spec`. It keeps its present place."""
        self.sites.restore(name, tree, spec)
        if self.beliefs_by_site and tree["beliefs"]:
            self.beliefs_by_site.restore(name, tree["beliefs"])
        if self.signals and tree.get("signals"):
            self.signals.restore(name, tree["signals"])
        learner = self.learners.get(name)
        if isinstance(learner, Protocol) and tree["protocol"]:
            behind = {} if spec == self.sites.spec else {"behind": None}
            learner.restore(tree["protocol"] | behind | {"own": learner.own.state()})

    def groups_tree(self, groups: Iterable[str] | None = None) -> Tree:
        """The common part of each group, or of these. Its arrays are views, so pack it before the next exchange."""
        commons = self.sites.commons
        return {
            group: {
                "arrays": commons.tree(group),
                "beliefs": self.beliefs.site_tree(group) if self.beliefs and group in self._nodes else None,
            }
            for group in (commons.groups if groups is None else groups)
        }

    def restore_groups(self, trees: Tree, spec: Spec) -> None:
        """Take what `groups_tree` saved under `spec`."""
        for group, tree in trees.items():
            self.sites.commons.add_group(group)
            self.sites.commons.restore(group, tree["arrays"], None if spec == self.sites.spec else spec)
            if self.beliefs and group in self._nodes and tree["beliefs"]:
                self.beliefs.restore(group, tree["beliefs"])

    def to_tree(self, names: Iterable[str] | None = None) -> Tree:
        trees = {name: self.site_tree(name) for name in (self.places if names is None else names)}
        groups = sorted({group for name in trees if (group := self.places[name].group) is not None})
        return self.sites.to_tree(()) | {"sites": trees, "groups": self.groups_tree(groups)}

    @classmethod
    def from_tree(cls, tree: Tree, spec: Spec | None = None) -> Self:
        """The model becomes `spec`, or by default what its design resolves to today."""
        sites, saved = Sites.like(tree, spec)
        shard = cls(sites, {name: msgspec.convert(site["place"], Place) for name, site in tree["sites"].items()})
        shard.restore_groups(tree.get("groups", {}), saved)
        for name, site in tree["sites"].items():
            shard.restore(name, site, saved)
        return shard

    def _join_commons(self, hub: Place | None) -> None:
        sites, commons = self.sites, self.sites.commons
        grouped = hub is not None or any(place.group is not None for place in self.places.values())
        if bool(commons.groups) != grouped and self.places:  # the graph has changed its kind
            self.beliefs = None
            commons.drop_all()
        if sites.log is None or not (sites.spec.design.compiled or sites.spec.design.horizon > 1):
            return
        if not grouped:
            commons.reserve(len(self.places))
        for name, place in self.places.items():
            commons.link(name, place.group)
        if hub:
            commons.add_group(hub.name)
        self._nodes = {hub.name: hub} if hub else {} if commons.groups else dict(self.places)
        if self.beliefs:
            self.beliefs.join(self._nodes)
        elif self._nodes:
            self.beliefs = Beliefs(commons, self._nodes)

    def _join_signals(self, wanted: bool) -> None:
        if self.signals and wanted:
            self.signals.join(self.places)
        elif wanted:
            self.signals = Signals(self.sites, self.places)
        elif self.signals:
            self.sites.attach(signals.NAME, None)
            self.signals = None
