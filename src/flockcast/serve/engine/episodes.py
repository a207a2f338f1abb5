"""A service's episodes. Rows that are played again may raise an incident at another tick, and it keeps its first id."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from flockcast.model.alerts import Alert
from flockcast.model.driver.monitored import open_episodes, take_episodes
from flockcast.model.driver.sites import Sites
from flockcast.model.monitors.episodes import Episode, of_silence
from flockcast.model.monitors.log import EpisodeLog
from flockcast.serve.engine.neighbours import Neighbours
from flockcast.serve.engine.site import Site

SLACK = 2  # ticks by which two spans may miss each other, and still be one incident


class Episodes:
    def __init__(self, models: Sites, neighbours: Neighbours, sites: dict[str, Site]) -> None:
        self.log = EpisodeLog()
        self.listener: Callable[[list[Episode]], None] = lambda episodes: None  # told before any checkpoint has them
        self._models, self._neighbours, self._sites = models, neighbours, sites
        self._unsure: set[str] = set()  # sites whose open episodes their models may not bear out

    def restore(self, site: str, episodes: list[Episode]) -> None:
        self.log.restore(episodes)
        if any(episode.ended is None for episode in episodes):
            self._unsure.add(site)

    def forget(self, site: str) -> None:
        self.log.forget(site)
        self._unsure.discard(site)

    def note_silences(self, alerts: list[Alert]) -> None:
        """Of sites that the clock finds overdue. Their buffers may yet show that there was no gap."""
        self._unsure.update(alert.site for alert in alerts)
        self._announce(list(map(of_silence, alerts)))

    def collect(self) -> None:
        """After rows have been run for the first time."""
        self._announce(self._taken())

    def collect_replayed(self, site: Site) -> None:
        """After some of the site's rows have been played again."""
        taken, known = self._taken(), self.log.of(site.name)
        ids = {old.id for old in known}
        site.aliases = {new: old for new, old in site.aliases.items() if old in ids}
        for new in {episode.id: episode for episode in taken if episode.id not in ids}.values():
            if old := next((old for old in reversed(known) if _is_one_incident(old, new)), None):
                site.aliases[new.id] = old.id
        self._unsure.add(site.name)
        self._announce(list(map(self._as_first_known, taken)))

    def review(self, site: Site) -> None:
        """Once the site has learnt all its rows: end the episodes that those have undone."""
        if site.name in self._unsure and (tick := site.timeline.reached) is not None:
            still = open_episodes(self._models, self._neighbours.key(site.name), site.name)
            self._announce(self.log.withdrawn(site.name, map(self._as_first_known, still), tick))
            if not any(old.ended is None and old.raised > tick for old in self.log.of(site.name)):
                self._unsure.discard(site.name)

    def _taken(self) -> list[Episode]:
        return list(map(self._as_first_known, take_episodes(self._models, self._neighbours.name)))

    def _as_first_known(self, episode: Episode) -> Episode:
        first = self._sites[episode.site].aliases.get(episode.id)
        return replace(episode, id=first) if first else episode

    def _announce(self, episodes: list[Episode]) -> None:
        if episodes and (news := self.log.note(episodes, len(self._sites))):
            self.log.take_changed()  # which only a replay has a use for
            self.listener(news)


def _is_one_incident(a: Episode, b: Episode) -> bool:
    first_end = min(math.inf if episode.ended is None else episode.ended for episode in (a, b))
    return (a.kind == "expected") == (b.kind == "expected") and max(a.raised, b.raised) <= first_end + SLACK
