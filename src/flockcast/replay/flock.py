"""The sites of a replay, and the loop that takes them through time together."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from flockcast.calendar import Calendar
from flockcast.options import Options
from flockcast.replay.scores import overall
from flockcast.replay.site import Site, Sites, Stretch
from flockcast.runtimes.lockstep import Engine, exchange
from flockcast.sharing import Place, Protocol
from flockcast.sharing.messages import NEVER
from flockcast.storage import Storable, Tree
from flockcast.tables import Layout, Series, Table

CHUNK = 250_000  # forecasts held before they are written out

Launcher = Callable[[list[Sites]], AbstractContextManager[Engine]]


@dataclass
class Flock(Storable):
    kind = "replay"

    layout: Layout
    options: Options
    calendar: Calendar
    compare: bool  # whether each site that shares has a twin alone, to show what sharing gives
    clock: int = NEVER  # the last tick replayed
    saves: int = 0
    sites: dict[str, Site] = field(default_factory=dict)

    def feed(self, table: Table, open_to_more: bool) -> list[str]:
        """Give each site its new rows, and let new sites join. Returns notes for the user."""
        fresh = [name for name in table.sites if name not in self.sites]
        empty = [name for name in fresh if np.isnan(table.sites[name].y).all()]
        notes = [f"Skipped the site {name!r}, which has no readings." for name in empty]
        notes += [f"The site {name!r} joins." for name in fresh if self.sites and name not in empty]
        names = sorted({*self.sites, *fresh} - {*empty})
        places = self.options.places(names, strict=not open_to_more)
        if absent := self.options.absent(names):
            notes.append(f"Sites in --graph that have not joined: {len(absent):,}, such as {min(absent)!r}.")
        self.sites = {name: self.sites.get(name) or self._new_site(places[name]) for name in names}
        skipped, gaps = 0, {}
        for name, site in self.sites.items():
            site.model.join(places[name])
            if series := table.sites.get(name):
                if self.layout.time is None and self.clock != NEVER:  # with no times, new rows follow the old
                    last = self.clock if self.layout.wide or site.model.tick is None else site.model.tick
                    series = Series(last + 1 + series.start, series.y, series.covariates)
                skipped += site.feed(series)
                if site.model.tick is not None and site.left and series.start > site.start:
                    gaps[name] = series.start - site.start
        if gaps:
            name = max(gaps, key=gaps.__getitem__)
            notes.append(f"Steps missing since the saved state: up to {gaps[name]:,}, at the site {name!r}.")
        return notes + [f"Skipped {skipped:,} rows at or before their site's last cutoff."] * bool(skipped)

    def span(self) -> range:
        """The ticks that are left to replay."""
        waiting = [site for site in self.sites.values() if site.left]
        return range(min((s.start for s in waiting), default=0), max((s.start + s.left for s in waiting), default=0))

    def replay(self, launch: Launcher, shards: int) -> Iterator[tuple[int, dict[str, Stretch], Callable[[], None]]]:
        """Yields, now and then, the tick reached, the forecasts made, and a function that brings `sites` up to date."""
        names, span = list(self.sites), self.span()
        shards = min(shards, len(names))
        # In blocks, so that a ring's neighbours stay together.
        homes = {name: number * shards // len(names) for number, name in enumerate(names)}
        parts = [Sites({name: self.sites[name] for name in names if homes[name] == shard}) for shard in range(shards)]
        lanes = [lane for site in self.sites.values() for lane in site.model.lanes if isinstance(lane, Protocol)]
        interval = min((lane.interval for lane in lanes), default=0)
        chunk = min(max(CHUNK // (len(names) * self.options.horizon), 32), 1 + len(span) // 20 + 100)

        with launch(parts) as engine:
            for first in span[::chunk]:
                through = min(first + chunk, span.stop) - 1
                opening = first if self.clock == NEVER else self.clock + 1
                for round in range(-(-opening // interval) * interval, through + 1, interval) if interval else ():
                    engine("learn", [(round,)] * shards)
                    exchange(engine, homes, shards, round)
                stretches = _merged(engine("drain", [(through,)] * shards))
                self.clock = max(self.clock, through)
                yield through, stretches, lambda: self._fetch(engine, shards)

    def metrics(self) -> dict[str, Any]:
        sites = {name: site.scores.summary() for name, site in self.sites.items()}
        graph = self.options.graph if isinstance(self.options.graph, str) else "edges"
        options = msgspec.to_builtins(replace(self.options, graph=graph))
        return {
            "target": self.layout.target,
            "options": options,
            "overall": overall(list(sites.values())),
            "sites": sites,
        }

    def to_tree(self) -> Tree:
        head = self.layout, self.options, self.calendar, self.compare, self.clock, self.saves
        return {"head": head, "sites": {name: site.to_tree() for name, site in self.sites.items()}}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        head = msgspec.convert(tree["head"], tuple[Layout, Options, Calendar, bool, int, int])
        return cls(*head, {name: Site.from_tree(site) for name, site in tree["sites"].items()})

    def _new_site(self, place: Place) -> Site:
        alone = None
        if self.compare and place.neighbours:
            apart = replace(place, neighbours=(), chances=(1.0,))
            alone = replace(self.options, horizon=1).model(self.layout, self.calendar, apart)
        return Site(self.options.model(self.layout, self.calendar, place), alone)

    def _fetch(self, engine: Engine, shards: int) -> None:
        self.sites = _merged(engine("sites", [()] * shards))


def _merged(parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: value for part in parts for name, value in part.items()}
