"""Live sites, with no I/O: rows of any site come in, in any order, and forecasts and alerts go out.

Admitting a row is quick. The model catches up in short steps, so that a question never waits behind many rows.
A row that fills or corrects the past winds the site back to its snapshot, and the rows since are played again.
"""

import time
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flockcast.model.alerts import Alert
from flockcast.model.driver.ensemble import spec_for
from flockcast.model.driver.sites import Sites
from flockcast.model.monitors.log import KEPT
from flockcast.model.rows import Rows
from flockcast.model.scores import Scores
from flockcast.options import limits
from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.readings.calendar import Calendar
from flockcast.readings.steps import Rule
from flockcast.serve.engine import requests
from flockcast.serve.engine.checkpoint import Checkpoint, Summary
from flockcast.serve.engine.episodes import Episodes
from flockcast.serve.engine.neighbours import Membership, Neighbours
from flockcast.serve.engine.paging import Paging
from flockcast.serve.engine.previews import Previews
from flockcast.serve.engine.recent import codes_of
from flockcast.serve.engine.rewinding import Rewinder
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.running import Runner
from flockcast.serve.engine.site import ALERTS, Site
from flockcast.serve.engine.snapshots import Snapshots
from flockcast.serve.engine.spill import SpillFile
from flockcast.serve.engine.timeline import Outcome, Rules, Timeline
from flockcast.sharing import Sharing

STEP = 64  # rows that one step runs, about
CHUNK = 12_000  # rows times the horizon that a replay or a preview runs between pauses, each of which copies the site
TOGETHER = 32  # sites with rows to run, up to which all go through each round at once, just as in a replay
PACE = 8  # neighbours that keep pace with a site whose forecast is awaited
AWAITED = 1_000  # ticks that a neighbour may have to run beyond the site's own, for its signal to be waited for
LOAD_COST = 8  # rows of a step that bringing one site into memory counts for
JOINING = 500  # sites that one step gives their models, where that lays a graph anew
ADMITTED = 500  # sites whose timelines one batch may have in memory at once, where not all fit


class Inputs(NamedTuple):
    """What a site's forecast is made from. It holds until the core's next call."""

    models: Sites
    key: str
    cutoff: int
    known: np.ndarray  # the future covariates


class Core:
    def __init__(
        self,
        columns: Layout,
        options: Options,
        calendar: Calendar | None,
        member: Membership | None = None,
        store: SpillFile | None = None,
    ) -> None:
        """`store` is for the snapshots, and for the sites that do not fit in memory."""
        spec, store = spec_for(options, columns, calendar), SpillFile() if store is None else store
        shares = options.graph != "none" or bool(member and member.place.neighbours)
        self.spec, self.options = spec, options
        self.models = Sites(spec, options.outputs(), Sharing.of(options).log if shares else None)
        self.neighbours = Neighbours(self.models, options, member)
        self.scores = Scores(spec.design.horizon, spec.design.seasons)
        self.sites: dict[str, Site] = {}
        self.behind: dict[str, int] = {}  # the sites with rows to run, and how many; the longest waiting first
        self.paging = Paging(self.sites, self.neighbours, self.scores, store)
        self.updated: set[str] = set()  # whose forecasts have changed, until someone takes them
        self.raised: list[Alert] = []  # likewise
        self.episodes = Episodes(self.models, self.neighbours, self.sites)
        self._key = self.neighbours.key
        self._snapshots = Snapshots(self.models, self.scores, store)
        self._runner = Runner(self.models, self.scores, self.neighbours, self._snapshots.unlearns)
        chunk = min(max(CHUNK // spec.design.horizon, STEP), 8 * STEP)
        self._rewinder = Rewinder(self.models, self._snapshots, chunk)
        self._previews = Previews(self.models, store, chunk)
        self._farthest = limits.JUMP if calendar and calendar.unit == "number" else None
        self._columns, self._codes = columns, codes_of(spec.design)

    @property
    def backlog(self) -> int:
        return sum(self.behind.values())

    def add(self, name: str, life: int) -> None:
        """A site that has its model before any row, so as to pass beliefs on."""
        self.sites[name] = Site(name, life)
        self.paging.start([name])

    def admit(
        self,
        rows: Sequence[Row],
        window: int,
        now: int | None = None,
        duplicates: str | None = None,
        fill: str | None = None,
    ) -> list[Outcome]:
        """Each row's outcome. A site's rows are taken in the order of their times, whatever their order here."""
        calendar = self.spec.design.calendar
        rule = Rule.of(replace(self._columns, duplicates=duplicates, fill=fill), calendar)
        rule = rule if window else replace(rule, snaps=True)  # each of a node's rows is a step
        step = rule if rule.combines or rule.carries else None
        rules = Rules(window, self._farthest, self.models.longest_gap, now, step, self._codes)
        outcomes = [Outcome.NEW] * len(rows)
        for numbers in requests.by_sites(rows, ADMITTED) if self.paging.is_crowded else [range(len(rows))]:
            found, news = requests.admit([rows[number] for number in numbers], rules, calendar, self._timeline_of)
            for number, outcome in zip(numbers, found, strict=True):
                outcomes[number] = outcome
            for name, own in news.items():
                self._after_news(self.sites[name], own)
            self.paging.fold()
        return outcomes

    def _timeline_of(self, name: str) -> Timeline:
        if name not in self.sites:
            self.sites[name] = Site(name)
            self.paging.unfolded.add(name)
        return self.sites[name].timeline

    def _after_news(self, site: Site, news: requests.News) -> None:
        line = site.timeline
        line.review()
        site.heard_at = time.monotonic() if news.has_reading else site.heard_at
        if site.replayed_to is not None and news.earliest <= site.replayed_to:
            self._rewinder.restart(site)
        is_open = line.combining and news.earliest == line.newest != line.latest == news.latest_before
        if not is_open or self.spec.design.known_columns:
            self._previews.drop(site.name)
        if backlog := site.backlog:
            self.behind[site.name] = backlog
        elif line.latest is not None and not is_open:
            self.updated.add(site.name)

    def forget(self, name: str) -> None:
        self._rewinder.forget(self.sites.pop(name))
        self._previews.drop(name)
        self.episodes.forget(name)
        self.neighbours.group_rounds.forget(name)
        self.behind.pop(name, None)
        self.updated.discard(name)
        self.paging.forget(name)

    def step(self, joins: bool = True) -> bool:
        """Run some of the waiting rows, and return whether there were any. Unless `joins`, new sites go on waiting."""
        if not self.paging.place_some():
            return True
        ready = self.behind if joins else (name for name in self.behind if name in self.paging.lives)
        self._advance(names := list(islice(ready, STEP)))
        self.neighbours.share()
        self.paging.fold()
        return bool(names)

    def step_for(self, name: str) -> bool:
        """One step for the sake of one site's forecast. Returns whether nothing is left that it waits for."""
        if not self.paging.place_some():
            return False
        self.paging.fold()
        self.load(name)
        count = 0
        while (names := self._needed_by(name)) and count < STEP:
            count += self._advance(names)
        return not names and self._previews.advance(self.sites[name], self._key(name))

    def is_ready(self, name: str) -> bool:
        """Whether the site itself has nothing long to do for its forecast."""
        return name not in self.behind and self._previews.is_ready(self.sites[name])

    def catch_up(self, name: str) -> None:
        while not self.step_for(name):
            pass

    def inputs(self, name: str, known: np.ndarray | None = None) -> Inputs:
        """With every accepted row in it. `known` stands in for the future covariates that rows have given."""
        self.catch_up(name)
        site, key = self.sites[name], self._key(name)
        cutoff, site.is_read = site.timeline.latest, True
        assert cutoff is not None
        models = self._previews.finish(site, key) if site.timeline.tentative else self.models
        return Inputs(models, key, cutoff, site.known_after(cutoff, self.spec.design) if known is None else known)

    def as_learnt(self, name: str) -> Inputs | None:
        """As far as the model has come, if it has learnt a row."""
        self.load(name)
        key = self._key(name)
        if name not in self.paging.lives or (tick := self.models.tick(key)) is None:
            return None
        return Inputs(self.models, key, tick, self.sites[name].known_after(tick, self.spec.design))

    def forecast(
        self, name: str, levels: Sequence[float] | None = None, known: np.ndarray | None = None
    ) -> tuple[int, np.ndarray]:
        """The cutoff, and the bands from it."""
        models, key, cutoff, known = self.inputs(name, known)
        return cutoff, models.forecast(key, known, levels)

    def note(self, alert: Alert) -> bool:
        """Whether it is new."""
        if is_new := self.sites[alert.site].note(alert, self._kept(ALERTS)):
            self.raised.append(alert)
        return is_new

    def checkpoint(self, name: str, number: int) -> Checkpoint:
        self.load(name)
        site, (model, scores) = self.sites[name], self.paging.trees(name)
        return Checkpoint(
            name=name,
            spec=self.spec,
            model=model,
            life=site.life,
            scores=scores,
            timeline=site.timeline,
            snapshot=None if site.snapshot is None else (site.snapshot, self._snapshots.store[name, site.snapshot]),
            alerts=list(site.alerts),
            episodes=self.episodes.log.of(name),
            aliases=site.aliases,
            number=number,
            standing=self.paging.standing(name),
        )

    def restore(self, summary: Summary, read: Callable[[], Checkpoint | None]) -> None:
        """A site that takes rows at once. Its checkpoint is read when its model is first needed.

        If that gives None, the site starts again from its recent rows.
        """
        site = self.sites[summary.name] = Site(summary.name, summary.life)
        site.timeline, site.standing = summary.timeline or site.timeline, summary.standing
        for alert in summary.alerts:
            site.note(alert, ALERTS)
        self.episodes.restore(site.name, summary.episodes)
        if site.timeline.reached is not None:
            self.neighbours.group_rounds.move(site.name, site.timeline.reached)
        if summary.has_model:
            self.paging.expect(site.name, read)
        if site.backlog:
            self.behind[site.name] = site.backlog
        self.paging.unfolded.add(site.name)
        self.paging.fold()

    def load(self, name: str) -> None:
        """Have the site's model in memory, if it has one."""
        if name not in self.paging.unread:
            return self.paging.fetch(name)
        saved, site, key = self.paging.read(name), self.sites[name], self._key(name)
        if saved is None:
            site.forget_learning()
            if site.backlog:
                self.behind[name] = site.backlog
            return
        line, tick, site.aliases = site.timeline, self.models.tick(key), saved.aliases
        if not saved.timeline:
            line.cutoff, line.begun, line.accepted = tick, tick is not None, saved.accepted
            line.future = {row.tick: row for row in saved.planned}
            if tick is not None:  # its rows were learnt elsewhere, so there is no way back
                line.closed = line.reached = tick
                self._rewinder.close_at(site, key, tick)
        if saved.snapshot:
            site.snapshot, snapshot = saved.snapshot
            if saved.spec != self.spec:
                snapshot = self._snapshots.carried_over(snapshot, saved.spec)
            self._snapshots.store[name, site.snapshot] = snapshot

    @property
    def _go_together(self) -> bool:
        return self.models.log is not None and len(self.behind) <= TOGETHER

    def _neighbours_of(self, name: str) -> list[str]:
        place = self.neighbours.shard.places.get(self._key(name))
        return [self.neighbours.name(other) for other in place.neighbours] if place else []

    def _needed_by(self, name: str) -> list[str]:
        """The sites that must run for this one's forecast: itself, and any neighbour that has yet to signal its time.

        Without signals a few neighbours keep pace, so that it shares as if it had waited its turn.
        """
        site, own = self.sites[name], [name] if name in self.behind else []
        if own and self._go_together:
            return list(self.behind)
        if (tick := site.timeline.complete) is None:
            return own
        others = [self.sites[other] for other in self._neighbours_of(name) if other in self.behind]
        if self.neighbours.shard.signals:
            near = site.steps_to_go + AWAITED
            return own + [other.name for other in others if other.is_short_of(tick) and other.steps_to_go <= near]
        return own and own + [other.name for other in others[:PACE]]

    def _advance(self, names: list[str]) -> int:
        """Take each of the sites to its next round, as far as one step goes. Returns how many rows were run."""
        self.neighbours.share()
        if self.neighbours.has_edges and any(self.sites[name].timeline.reached is None for name in names):
            self._start(names)
        together, count, replayed = self._go_together, 0, 0
        runs: dict[str, Rows] = {}
        for name in names:
            site = self.sites[name]
            for needed in [name, *self._neighbours_of(name)] if self.paging.unread else [name]:
                count += LOAD_COST * (needed in self.paging.lives and needed not in self.paging.resident)
                self.load(needed)
            if not site.timeline.begun:
                count += self.paging.is_crowded * LOAD_COST
                self._start([name])
            if site.timeline.revised and replayed < STEP:
                replayed += self._replay(site)
            if site.backlog and not site.timeline.revised:
                runs[name] = self._runner.next_rows(site, STEP)
                count += len(runs[name].readings)
            elif not site.timeline.revised:
                self._after_rows(site)
            if count + replayed >= STEP and not together:
                break
        if runs:
            self.neighbours.share(going_on=runs)
            self._runner.run(runs)
            self.episodes.log.kept = self._kept(KEPT)
            self.episodes.collect()
        for name, rows in runs.items():
            site, end = self.sites[name], rows.start + len(rows.readings) - 1
            site.timeline.reached = end
            self.neighbours.reached(name, rows.start, end)
            self._after_rows(site)
        for alert in self.models.take_alerts():
            self.note(alert._replace(site=self.neighbours.name(alert.site)))
        return count + replayed

    def _start(self, names: list[str]) -> None:
        """Give new sites their models. Rows that are fed again from the same first time are not counted twice."""
        starting: dict[str, Site] = {}
        for name in [*names, *self.behind] if self.neighbours.has_edges else names:
            site = self.sites[name]
            if site.timeline.reached is None and not site.timeline.begun and len(starting) < JOINING:
                starting[name] = site
        for site in starting.values():
            self.paging.make_room()
            site.life = (site.life + site.resume_at(None, self.models.longest_gap)) % 2**60
            site.timeline.begun = True
        if starting:
            self.paging.start(starting)

    def _kept(self, most: int) -> int:
        return max(min(most * self.paging.room.news // len(self.sites), most), 1)

    def _replay(self, site: Site) -> int:
        count = self._rewinder.replay(site, self._key(site.name), self._runner.run_again)
        self.episodes.collect_replayed(site)
        self.behind[site.name] = self.behind.pop(site.name)  # the others go first
        return count

    def _after_rows(self, site: Site) -> None:
        self._rewinder.renew(site, self._key(site.name))
        del self.behind[site.name]
        if backlog := site.backlog:
            self.behind[site.name] = backlog
        else:
            site.is_read = False
            self.updated.add(site.name)
            self.episodes.review(site)
        if self.neighbours.shard.signals:  # their forecasts are corrected by this site's
            others = (self.sites.get(other) for other in self._neighbours_of(site.name))
            self.updated |= {other.name for other in others if other and other.timeline.latest == site.timeline.reached}
