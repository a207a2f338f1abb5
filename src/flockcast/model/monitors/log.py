"""The episodes of all the sites of a run, a fleet or a gateway, in one place."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from msgspec.structs import replace

from flockcast.model.monitors.episodes import Episode, identifier

KEPT = 50  # episodes of each site
TOGETHER = 2  # the most ticks between episodes that begin together
MANY = 3  # sites that make an event,
MANY_SHARE = 0.02  # and this share of all the sites more, since in a large flock some coincide by chance


class EpisodeLog:
    """It passes over an episode that it has had already, so rows may be run again."""

    def __init__(self, saved: Iterable[Episode] = ()) -> None:
        self._by_site: dict[str, dict[str, Episode]] = {}  # and then by id
        self._by_tick: dict[int, dict[str, str]] = defaultdict(dict)  # the site of each id raised then
        self._changed: dict[str, Episode] = {}
        self.kept = KEPT
        self.restore(saved)

    def note(self, episodes: Iterable[Episode], sites: int) -> list[Episode]:
        """Take in episodes that were raised or have ended, in a flock of so many sites. Returns those that are news."""
        news = []
        for _, together in groupby(sorted(episodes, key=_order), key=lambda episode: _order(episode)[0]):
            noted = [change for episode in together for change in self._note(episode)]
            for tick in {episode.raised for episode in noted if episode.ended is None}:
                self._find_event(tick, sites)
            news += [replace(episode, event=self._event_of(episode)) for episode in noted]
        return news

    def take_changed(self) -> list[Episode]:
        """Each episode that is new or different since the last call, as it now stands."""
        changed, self._changed = self._changed, {}
        return sorted(changed.values(), key=_beginning)

    def withdrawn(self, site: str, still_open: Iterable[Episode], tick: int) -> list[Episode]:
        """What to `note` once late rows have been run up to `tick`: the ends of the episodes that they undid."""
        ids = {episode.id for episode in still_open}
        undone = (old for old in self.of(site) if old.ended is None and old.id not in ids and old.raised <= tick)
        return [replace(episode, ended=tick) for episode in undone]

    def of(self, site: str) -> list[Episode]:
        return sorted(self._by_site.get(site, {}).values(), key=_beginning)

    def all(self) -> list[Episode]:
        return sorted((episode for own in self._by_site.values() for episode in own.values()), key=_beginning)

    def open(self) -> list[Episode]:
        still = (episode for own in self._by_site.values() for episode in own.values() if episode.ended is None)
        return sorted(still, key=_beginning)

    def restore(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            self._keep(episode)

    def forget(self, site: str) -> None:
        for episode in self.of(site):
            self._drop(episode)
            self._changed.pop(episode.id, None)
        self._by_site.pop(site, None)

    def _note(self, episode: Episode) -> list[Episode]:
        own = self._by_site.get(episode.site, {})
        if old := own.get(episode.id):
            is_news = old.ended is None and episode.ended is not None
            return [self._change(replace(old, ended=episode.ended))] if is_news else []
        displaced = []
        if episode.kind != "expected" and episode.ended is None:
            rivals = [old for old in own.values() if old.ended is None and old.kind != "expected"]
            displaced = [self._change(replace(old, ended=max(episode.raised, old.raised))) for old in rivals]
        return [*displaced, self._change(episode)]

    def _change(self, episode: Episode) -> Episode:
        self._keep(episode)
        self._changed[episode.id] = episode
        return episode

    def _keep(self, episode: Episode) -> None:
        own = self._by_site.setdefault(episode.site, {})
        own[episode.id] = episode
        self._by_tick[episode.raised][episode.id] = episode.site
        while len(own) > self.kept:
            self._drop(min(own.values(), key=lambda old: (old.ended is None, old.raised)))

    def _drop(self, episode: Episode) -> None:
        del self._by_site[episode.site][episode.id]
        del self._by_tick[episode.raised][episode.id]
        if not self._by_tick[episode.raised]:
            del self._by_tick[episode.raised]

    def _event_of(self, episode: Episode) -> str:
        return self._by_site[episode.site].get(episode.id, episode).event

    def _find_event(self, tick: int, sites: int) -> None:
        """Give one event to the episodes raised at about this tick, if they are at many sites."""
        ticks = range(tick - TOGETHER, tick + TOGETHER + 1)
        near = [self._by_site[site][id] for at in ticks for id, site in self._by_tick.get(at, {}).items()]
        for warnings in (False, True):  # a warning is about another time than an incident that is raised with it
            alike = sorted((episode for episode in near if (episode.kind == "expected") == warnings), key=_beginning)
            if len({episode.site for episode in alike}) < MANY + int(MANY_SHARE * sites):
                continue
            event = next((episode.event for episode in alike if episode.event), identifier("event", alike[0].id))
            for episode in alike:
                if not episode.event:
                    self._change(replace(episode, event=event))


def _order(episode: Episode) -> tuple[int, str, bool, int, str]:
    """As things happened. At one row, a site's old episode ends before its next is raised."""
    tick = episode.raised if episode.ended is None else episode.ended
    return tick, episode.site, episode.raised == tick, episode.ended is not None, episode.id


def _beginning(episode: Episode) -> tuple[int, str, str]:
    return episode.raised, episode.site, episode.id
