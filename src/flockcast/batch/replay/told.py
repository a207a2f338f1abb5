"""What earlier nights have written and posted. Their last steps are replayed each night, and are not told again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from flockcast.model.alerts import Alert
from flockcast.model.monitors.episodes import Episode
from flockcast.readings.fleet_clock import NEVER
from flockcast.storage import Tree


@dataclass
class Told:
    """A name is a site's or a total's."""

    clock: int = NEVER  # the fleet's last cutoff, which stands for that of a name that has none
    cutoffs: dict[str, int] = field(default_factory=dict)  # the last that a run has passed
    scored: dict[str, np.ndarray] = field(default_factory=dict)  # the cutoffs that were chosen for scoring
    mixed: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)  # a foundation model's bands, by cutoff
    alerts: set[tuple[str, int, str]] = field(default_factory=set)  # by site, tick and kind
    episodes: dict[str, Episode] = field(default_factory=dict)  # by id
    withdrawn: dict[str, Episode] = field(default_factory=dict)  # silences whose rows only came late, by id
    backtest: Tree = field(default_factory=dict)  # the tallies of the rows written, and the rows that await readings

    def new_alerts(self, alerts: Iterable[Alert]) -> list[Alert]:
        news = [alert for alert in alerts if (alert.site, alert.tick, alert.kind) not in self.alerts]
        self.alerts.update((alert.site, alert.tick, alert.kind) for alert in news)
        return news

    def new_episodes(self, changes: Iterable[Episode]) -> list[Episode]:
        """Those that are raised or ended for the first time."""
        news = []
        for episode in changes:
            old = self.episodes.get(episode.id)
            if old is None or (old.ended is None and episode.ended is not None):
                news.append(episode)
                self.episodes[episode.id] = episode
        return news

    def undone(self, episodes: Mapping[str, Episode], clock: int) -> list[Episode]:
        """The ends of the open ones that late or corrected rows no longer raise."""
        gone = [old for id, old in self.episodes.items() if old.ended is None and id not in episodes]
        ends = self.new_episodes(replace(old, ended=max(clock, old.raised)) for old in gone)
        self.withdrawn |= {episode.id: episode for episode in ends if episode.kind == "silent"}
        return ends

    def take(self, other: Self, total: str) -> None:
        for name in ("cutoffs", "scored", "backtest"):
            if total in getattr(other, name):
                getattr(self, name)[total] = getattr(other, name)[total]

    def forget(self, name: str) -> None:
        for by_name in (self.cutoffs, self.scored, self.mixed, self.backtest):
            by_name.pop(name, None)
        self.alerts = {key for key in self.alerts if key[0] != name}
        self.episodes = {id: episode for id, episode in self.episodes.items() if episode.site != name}
        self.withdrawn = {id: episode for id, episode in self.withdrawn.items() if episode.site != name}

    def to_tree(self, bases: Mapping[str, int], otherwise: int) -> Tree:
        """Less what no replay can come to again. A name's next starts after its base, or else after `otherwise`."""

        def is_open(name: str, tick: int | None) -> bool:
            return tick is None or tick > bases.get(name, otherwise)

        return {
            "clock": self.clock,
            "cutoffs": self.cutoffs,
            "scored": {name: ticks[ticks > bases.get(name, otherwise)] for name, ticks in self.scored.items()},
            "mixed": {
                name: [pair for pair in own.items() if is_open(name, pair[0])] for name, own in self.mixed.items()
            },
            "alerts": sorted(key for key in self.alerts if is_open(key[0], key[1])),
            "episodes": [episode for episode in self.episodes.values() if is_open(episode.site, episode.ended)],
            "withdrawn": self.withdrawn,
            "backtest": self.backtest,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(
            clock=msgspec.convert(tree["clock"], int),
            cutoffs=msgspec.convert(tree["cutoffs"], dict[str, int]),
            scored={name: np.asarray(ticks, np.int64) for name, ticks in tree["scored"].items()},
            mixed={name: dict(pairs) for name, pairs in tree["mixed"].items()},
            alerts=msgspec.convert(tree["alerts"], set[tuple[str, int, str]]),
            episodes={episode.id: episode for episode in msgspec.convert(tree["episodes"], list[Episode])},
            withdrawn=msgspec.convert(tree["withdrawn"], dict[str, Episode]),
            backtest=tree.get("backtest", {}),
        )
