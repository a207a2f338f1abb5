"""The common parts of some sites: which one each site has, and how they learn. See `model.common`.

A site's own common part goes by its name, and `sharing.beliefs` moves it. A group's goes by the group's name.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import kernel
from flockcast.kernels.noise import uniform
from flockcast.model.common import LINK, NEVER_TAUGHT, NONE, PEERS, VISIT
from flockcast.model.driver import threads
from flockcast.model.driver.ensemble import Ensemble, Pipeline
from flockcast.model.spec import Spec
from flockcast.model.stages import queries
from flockcast.storage import Tree, arrays
from flockcast.trainers.base import key

SAMPLE = 64  # sites of a group that teach it in one round, about. So its cost does not grow with its size
PASSED = 8  # sites whose rows a travelling belief is taken to hold

Census = dict[str, int]  # by group: the sites that have rows to teach it


class Common(NamedTuple):
    stages: dict[str, tuple]


class Memberships(NamedTuple):
    links: np.ndarray  # LINK, by site


class Commons:
    """It is also the holder that `sharing.beliefs` asks for. `moved` is called when its arrays have been replaced."""

    def __init__(
        self,
        ensemble: Ensemble,
        sites: arrays.SiteArrays,
        pipelines: Callable[[], Sequence[Pipeline]],
        moved: Callable[[], None],
    ) -> None:
        self._stages, self._pipelines, self._moved = ensemble.stages, pipelines, moved
        self.store = arrays.SiteArrays(Common(ensemble.blank_common()))
        self.links = sites.beside(Memberships(np.array([(NONE, 0, 0)], LINK)))
        self.groups: dict[str, set[str]] = {}  # each one's sites
        self._group_of: dict[str, str] = {}
        self._owners: dict[int, int] = {}  # by the place of a site's own common part: that of the site
        self._orders: dict[str, np.ndarray] = {}  # by group: its sites' places, in the order of their names
        self._unreported: dict[int, int] = {}  # by place: the rounds' rows that a group's marks have yet to count
        self._adopted: set[int] = set()  # the places of groups that have just taken a neighbour's belief

    @property
    def arrays(self) -> dict[str, tuple]:
        """By stage."""
        return self.store.arrays[0]

    @property
    def flocks(self) -> np.ndarray:
        return queries.Common(*self.arrays["intake"]).flocks

    def link_of(self, site: str) -> np.ndarray:
        """A view of one LINK."""
        return self.links.site(site)[0]

    def link(self, site: str, group: str | None) -> None:
        """Give the site its group's common part, or with None one of its own."""
        link = self.link_of(site)
        if link["common"][0] != NONE and self._group_of.get(site) == group:
            return
        self.unlink(site)
        self._add(site if group is None else group)
        link[0] = self.index[site if group is None else group], -NEVER_TAUGHT, key(site)
        if group is None:
            self._owners[self.index[site]] = self.links.index[site]
        else:
            self._group_of[site] = group
            self.groups.setdefault(group, set()).add(site)
            self._orders.pop(group, None)

    def unlink(self, site: str) -> None:
        """A group keeps what it has learnt."""
        if (group := self._group_of.pop(site, None)) is not None:
            self.groups[group].remove(site)
            self._orders.pop(group, None)
        elif self.link_of(site)["common"][0] != NONE:
            self.store.remove(site)
        self.link_of(site)["common"] = NONE

    def drop_all(self) -> None:
        for site in self.links.index:
            self.unlink(site)
        for group in self.groups:
            self.store.remove(group)
        self.groups = {}

    def reserve(self, count: int) -> None:
        before = self.store.arrays
        self.store.reserve(count)
        if self.store.arrays is not before:
            self._moved()

    def add_group(self, group: str) -> None:
        self._add(group)
        self.groups.setdefault(group, set())

    def name_of(self, site: str) -> str | None:
        """Of the site's common part."""
        return self._group_of.get(site, None if self.link_of(site)["common"][0] == NONE else site)

    def has_own(self, site: str) -> bool:
        return site not in self._group_of and self.name_of(site) is not None

    def is_taught(self, name: str) -> bool:
        return bool(self.flocks["since"][self.index[name]] != NEVER_TAUGHT)

    def copy_for(self, site: str, other: "Commons") -> None:
        """Give the site a copy of the group that it has among other sites, if it has one."""
        if (group := other._group_of.get(site)) is not None:
            self.link(site, group)
            arrays.put(self.store.arrays, self.index[group], other.store.site(group))

    @contextmanager
    def withheld(self, site: str) -> Iterator[None]:
        """Inside this, the site's common part is as one that has learnt nothing, so no row reads it."""
        place = int(self.link_of(site)["common"][0])
        since = self.flocks["since"][place : place + 1] if place != NONE else np.zeros(1, int)
        last, since[0] = since[0], NEVER_TAUGHT
        try:
            yield
        finally:
            since[0] = last

    # Learning.

    def due(self, round: int, interval: int) -> list[str]:
        """The groups that have not had this round."""
        since = self.flocks["since"]
        last = {group: since[self.index[group]] for group in self.groups}
        return [group for group, tick in last.items() if tick == NEVER_TAUGHT or tick // interval < round // interval]

    def census(self, groups: Iterable[str], round: int, interval: int) -> Census:
        return {group: len(self._visits(group, round, interval)) for group in groups}

    def teach(self, census: Census, round: int, interval: int) -> None:
        """A sample of each group's sites teach it their latest rows. The census may count sites that are elsewhere."""
        samples = []
        for group, sites in census.items():
            visits = self._visits(group, round, interval)
            self.links.arrays[0]["taught"][visits["site"]] = round
            samples.append(self._sample(visits, sites, round))
            place = self.index[group]
            if (flock := self.flocks[place : place + 1])["since"] != round:
                flock[0] = round, flock["rows"][0] + interval, sites
                self._unreported[place] = self._unreported.get(place, 0) + interval
        self._absorb(samples)

    def follow(self, group: str, tree: Tree, round: int, interval: int) -> None:
        """Take the group's common part as other sites have taught it up to that round.

        Those may all be old. So the newcomers here teach their cohorts, and of each cohort the fuller tallies are kept.
        """
        visits = self._visits(group, round, interval)
        self.links.arrays[0]["taught"][visits["site"]] = round
        newcomers = visits[visits["cohort"] != PEERS]
        self._absorb([self._sample(newcomers, len(visits), round)])
        own = [sums.copy() for sums in self._cohorts(group)]
        self.restore(group, tree, None)
        for ours, theirs in zip(own, self._cohorts(group), strict=True):
            if np.abs(ours).sum() > np.abs(theirs).sum():
                theirs[:] = ours

    def absorb(self, places: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Teach each common part its logged rows later than `after`. Returns how many, and the latest."""
        if self.groups:
            return self._catch_up_group(int(places[0]), int(after[0])) if len(places) else (places, after)
        sites = [self._owners[place] for place in places.tolist()]
        visits = np.zeros(len(places), VISIT)
        visits["site"], visits["common"], visits["after"], visits["through"] = sites, places, after, NEVER_TAUGHT
        visits["sites"] = PASSED
        self._pipelines()[0].count(visits)
        due = visits[visits["count"] > 0]
        self._absorb([due[part.start : part.stop] for part in threads.shrinking(len(due), self.threads)])
        return visits["count"], visits["latest"]

    def adopted(self, places: np.ndarray, rounds: np.ndarray, ages: np.ndarray) -> None:
        """These have come from elsewhere, and know of rows up to those rounds."""
        since = self.flocks["since"][places]
        self.flocks["rows"][places] = ages
        self.flocks["since"][places] = np.where(since == NEVER_TAUGHT, rounds, np.maximum(since, rounds))
        self._adopted.update(places.tolist() if self.groups else ())

    # What travels.

    @property
    def threads(self) -> int:
        return len(self._pipelines())

    @property
    def index(self) -> Mapping[str, int]:
        return self.store.index

    @property
    def shared_weights(self) -> list[np.ndarray]:
        return [weights for weights, _ in self._beliefs()]

    @property
    def shared_covariances(self) -> list[np.ndarray]:
        return [covariances for _, covariances in self._beliefs()]

    @property
    def shared_pools(self) -> list[np.ndarray]:
        return [pool for name, stage in self._stages.items() for pool in stage.pools(self.arrays[name])]

    def in_threads(self, work: Callable[[int], None], parts: Iterable[int]) -> None:
        threads.each(work, parts)

    # Saving.

    def tree(self, name: str) -> Tree:
        """Its arrays are views, so pack it before the next exchange."""
        return arrays.to_tree(self.store.site(name)[0])

    def restore(self, name: str, tree: Tree, spec: Spec | None) -> None:
        """`spec` is the one that it was saved under, if that is not the present one."""
        arrays.put(self.store.arrays, self.index[name], self.store.blank)
        (common,) = self.store.site(name)
        if spec is None:
            arrays.restore(common, tree)
            return
        for stage in self._stages.values():
            if stage.name in tree:
                stage.carry_common(common[stage.name], tree[stage.name], spec.stages.get(stage.name, {}))

    def _add(self, name: str) -> None:
        before = self.store.arrays
        self.store.add([name])
        if self.store.arrays is not before:
            self._moved()

    def _beliefs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [pair for name, stage in self._stages.items() for pair in stage.beliefs(self.arrays[name])]

    def _cohorts(self, group: str) -> list[np.ndarray]:
        """Views of the newcomers' tallies."""
        stages, place = self._stages.items(), self.index[group]
        found = (array for name, stage in stages for array in stage.cohorts(self.arrays[name]))
        return [sums for array in found for sums in array[place, :PEERS]]

    def _visits(self, group: str, round: int, interval: int, after: int | None = None) -> np.ndarray:
        """To the group's sites that have rows for it. Those of live sites may be a round late."""
        if group not in self._orders:
            self._orders[group] = np.array([self.links.index[site] for site in sorted(self.groups[group])], np.int64)
        visits = np.zeros(len(self._orders[group]), VISIT)
        visits["site"], visits["common"], visits["through"] = self._orders[group], self.index[group], round
        untaught = np.maximum(self.links.arrays[0]["taught"][visits["site"]], round - 2 * interval)
        visits["after"], visits["stays"] = untaught if after is None else after, True
        if after is None:  # a site that has gone beyond the round would teach the others their future
            visits["through"] = NEVER_TAUGHT
        self._pipelines()[0].count(visits)
        visits["through"] = round
        return visits[(visits["count"] > 0) & (visits["latest"] <= round)]

    def _sample(self, visits: np.ndarray, sites: int, round: int) -> np.ndarray:
        visits["sites"] = min(sites, SAMPLE)
        return visits[_draws(self.links.arrays[0]["key"][visits["site"]], round) * sites < SAMPLE]

    def _absorb(self, parts: Sequence[np.ndarray]) -> None:
        """No two parts visit the same common part."""
        threads.share(Pipeline.absorb, self._pipelines(), [part for part in parts if len(part)])

    def _catch_up_group(self, place: int, after: int) -> tuple[np.ndarray, np.ndarray]:
        """A gateway's group has learnt its rows already, unless it has just given them up for a neighbour's belief."""
        since, (group,) = int(self.flocks["since"][place]), self.groups
        if place in self._adopted and since > after:
            self._adopted.remove(place)
            visits = self._visits(group, since, 0, after)
            visits["stays"] = False  # what stays has had these rows
            self._absorb([self._sample(visits, len(visits), since)])
            self._unreported[place] = int(visits["count"].max(initial=0))
        count = self._unreported.pop(place, 0)
        return np.array([count]), np.array([since if count else after])


@kernel
def _draws(keys: np.ndarray, round: int) -> np.ndarray:
    draws = np.empty(len(keys))
    for number, own in enumerate(keys):
        draws[number] = uniform(own, round)
    return draws
