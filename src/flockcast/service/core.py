"""Live sites, with no I/O: rows of any site come in, in any order, and forecasts and alerts go out.

Admitting a row is quick. The model catches up in short steps, so that a question never waits behind many rows.
A row that fills or corrects the past winds the site back to its anchor. Weights cannot unlearn, so in playing the
rows again they learn only those that they have not seen.
"""

import logging
import time
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from flockcast import limits
from flockcast.calendar import Calendar
from flockcast.forecasting.sites import Alert, Rows, Sites
from flockcast.layout import Layout
from flockcast.options import Options
from flockcast.scores import Scores
from flockcast.service.checkpoint import Checkpoint
from flockcast.service.neighbours import Membership, Neighbours
from flockcast.service.rows import Row
from flockcast.service.site import Anchor, Site
from flockcast.service.timeline import REFUSED, Fate, Rules
from flockcast.storage import arrays

STEP = 256  # rows that one step runs, about
JOINING = 500  # sites that one step makes room for
log = logging.getLogger(__name__)


class Core:
    def __init__(
        self, columns: Layout, options: Options, calendar: Calendar | None, member: Membership | None = None
    ) -> None:
        spec, outputs = options.spec(columns, calendar), options.outputs()
        design = spec.design
        shares = options.graph != "none" or bool(member and member.place.neighbours)
        self.spec, self.options = spec, options
        self.models = Sites(spec, outputs, options.sharing().log if shares else None)
        self.neighbours = Neighbours(self.models, options, member)
        self.scores = Scores(design.horizon, design.seasons)
        self.sites: dict[str, Site] = {}
        self.behind: dict[str, None] = {}  # the sites with rows to run, the longest waiting first
        self.updated: set[str] = set()  # whose forecasts have changed, until someone takes them
        self.raised: list[Alert] = []  # likewise
        self._key = self.neighbours.key
        self._joined: dict[str, int] = {}  # the sites that have a model, with their lives
        self._scratch = Sites(spec, outputs, self.models.log)
        self._columns = len(design.columns)
        self._ahead = design.horizon if design.known_columns else 0
        self._longest_gap = self.models.longest_gap
        self._farthest = limits.JUMP if design.calendar and design.calendar.unit == "number" else None

    @property
    def backlog(self) -> int:
        return sum(self.sites[name].backlog for name in self.behind)

    def add(self, name: str, life: int) -> None:
        """A site that has its model before any row, so as to pass beliefs on."""
        self.sites[name] = Site(name, life)
        self._join([name])

    def admit(self, rows: Sequence[Row], window: int) -> list[Fate]:
        """Each row's fate. A site's rows are taken in the order of their times, whatever their order here."""
        rules, now = Rules(window, self._farthest, self._longest_gap), time.monotonic()
        fates = [Fate.NEW] * len(rows)
        for number in sorted(range(len(rows)), key=lambda number: rows[number].tick):
            row = rows[number]
            site = self.sites.get(row.site) or self.sites.setdefault(row.site, Site(row.site))
            fate = fates[number] = site.timeline.admit(row, rules)
            if fate in REFUSED or fate is Fate.REPEATED:
                continue
            if fate is Fate.WENT_BACK:
                log.warning("the site %.60r had a row at a wrong time, which is taken back", row.site)
            if row.happened:
                site.heard_at = now
            if site.backlog:
                self.behind[row.site] = None
            elif site.timeline.latest is not None:
                self.updated.add(row.site)
        return fates

    def forget(self, name: str) -> None:
        del self.sites[name]
        self.behind.pop(name, None)
        self.updated.discard(name)
        self._forget_scores(name)
        if self._joined.pop(name, None) is not None:
            self.neighbours.join(self._joined)

    def step(self) -> None:
        """Run some of the waiting rows."""
        self._advance(list(islice(self.behind, STEP)))
        self.neighbours.share()

    def catch_up(self, name: str) -> None:
        """Run all of one site's rows. Its neighbours keep pace, so that it shares as if it had waited its turn."""
        while name in self.behind:
            place = self.neighbours.shard.places.get(self._key(name))
            others = map(self.neighbours.name, place.neighbours[:8] if place else ())
            self._advance([name, *(other for other in others if other in self.behind)])

    def forecast(
        self, name: str, levels: Sequence[float] | None = None, known: np.ndarray | None = None
    ) -> tuple[int, np.ndarray]:
        """The cutoff, and the bands from it. `known` stands in for the future covariates that rows have given."""
        self.catch_up(name)
        site, key = self.sites[name], self._key(name)
        cutoff = site.timeline.latest
        assert cutoff is not None
        if known is None:
            known = site.covariates(cutoff + 1, cutoff + self._ahead, self._columns)
        models = self._with_doubtful(site, site.timeline.doubtful) if site.timeline.doubtful else self.models
        return cutoff, models.forecast(key, known, levels)

    def as_learnt(self, name: str) -> tuple[int, np.ndarray]:
        """The same from as far as the model has come, which takes no time."""
        site = self.sites[name]
        tick = site.timeline.reached
        assert tick is not None
        return tick, self.models.forecast(self._key(name), site.covariates(tick + 1, tick + self._ahead, self._columns))

    def note(self, alert: Alert) -> None:
        if self.sites[alert.site].note(alert):
            self.raised.append(alert)

    def checkpoint(self, name: str, number: int) -> Checkpoint:
        site = self.sites[name]
        return Checkpoint(
            name=name,
            spec=self.spec,
            model=self.neighbours.shard.site_tree(self._key(name)) if name in self._joined else None,
            life=site.life,
            scores=self.scores.site_tree(name) if name in self.scores.store.index else None,
            timeline=site.timeline,
            anchor=(site.anchor.tick, arrays.to_tree(site.anchor.past)) if site.anchor else None,
            alerts=list(site.alerts),
            number=number,
        )

    def expect(self, lives: dict[str, int]) -> None:
        """Make room, at one go, for the models that `restore` will bring."""
        self._joined |= lives
        self.neighbours.join(self._joined)

    def restore(self, saved: Checkpoint) -> None:
        site = self.sites[saved.name] = Site(saved.name, saved.life)
        site.alerts += saved.alerts
        line = site.timeline = saved.timeline or site.timeline
        if saved.scores:
            self.scores.restore(saved.name, saved.scores)
        if saved.model:
            key = self._key(saved.name)
            self.neighbours.shard.restore(key, saved.model, saved.spec)
            tick = self.models.tick(key)
            if not saved.timeline:
                line.cutoff = line.reached = tick
                line.begun = tick is not None
                line.accepted = saved.accepted
            if tick is not None and (not saved.timeline or saved.spec != self.spec):  # there is no way back
                site.anchor_at(Anchor(tick, self.models.past(key)))
                line.closed = max(line.closed, tick)
                line.revised = False
            elif saved.anchor:
                site.anchor = Anchor(saved.anchor[0], self.models.past(key))
                arrays.restore(site.anchor.past, saved.anchor[1])
        if site.backlog:
            self.behind[saved.name] = None

    def _advance(self, names: list[str]) -> None:
        """Take each of the sites to its next round, as far as one step goes."""
        self.neighbours.share()
        if any(self.sites[name].timeline.reached is None for name in names):
            self._start(names)
        interval, budget = self.neighbours.shard.interval, STEP
        runs: dict[str, Rows] = {}
        for name in names:
            site = self.sites[name]
            if site.timeline.revised:
                budget -= self._replay(site)
            if site.backlog:
                runs[name] = self._next_rows(site, interval)
                budget -= len(runs[name].readings)
            else:
                self._settle(site)
            if budget <= 0:
                break
        issued = self.models.observe({self._key(name): rows for name, rows in runs.items()}) if runs else {}
        for name, rows in runs.items():
            site, end = self.sites[name], rows.start + len(rows.readings) - 1
            self.scores.add(name, rows.readings, issued[self._key(name)])
            site.timeline.reached = end
            if interval and end // interval != (rows.start - 1) // interval:
                self.neighbours.reached(name, end)
            self._settle(site)
        self._take_alerts()

    def _start(self, names: list[str]) -> None:
        """Give new sites their models. Rows that are fed again from the same first time are not counted twice."""
        starting: dict[str, Site] = {}
        for name in [*names, *self.behind]:
            site = self.sites[name]
            if site.timeline.reached is None and not site.timeline.begun and len(starting) < JOINING:
                starting[name] = site
        for site in starting.values():
            site.life = (site.life + site.resume_at(None, self._longest_gap)) % 2**60
            site.timeline.begun = True
        if starting:
            self._join(starting)

    def _join(self, names: Iterable[str]) -> None:
        self.expect({name: self.sites[name].life for name in names})

    def _next_rows(self, site: Site, interval: int | None) -> Rows:
        line = site.timeline
        assert line.cutoff is not None
        start = site.resume_at(line.reached, self._longest_gap)
        if line.reached is not None and start != line.reached + 1:
            self.models.rewind(self._key(site.name))
            self._forget_scores(site.name)
        end = min(line.cutoff, start + STEP - 1)
        if interval and end > start:  # a gap needs no rounds
            first = next((tick for tick in range(start, end) if tick in line.rows), end)
            end = min(end, -(-first // interval) * interval)
        return site.rows(start, end, self._columns, self._ahead)

    def _replay(self, site: Site) -> int:
        """Wind the site back and play its rows again, taking a new anchor on the way. Returns how many were run."""
        line, key, count = site.timeline, self._key(site.name), 0
        assert line.reached is not None
        self.models.rewind(key, site.anchor.past if site.anchor else None)
        site.next_anchor = None
        tick, closed = site.anchor.tick if site.anchor else None, min(line.closed, line.reached)
        while tick != line.reached:
            start = site.resume_at(tick, self._longest_gap)
            if start > line.reached:
                start = line.reached
            if tick is not None and start != tick + 1:
                self.models.rewind(key)
            tick = min(closed if start <= closed else line.reached, start + STEP - 1)
            self.models.observe({key: site.rows(start, tick, self._columns, 0)})
            count += tick + 1 - start
            if tick == closed:
                site.anchor_at(Anchor(tick, self.models.past(key)))
        self._take_alerts(only=line.unlearnt)
        line.revised = False
        line.unlearnt.clear()
        return count

    def _settle(self, site: Site) -> None:
        """After a site has run some rows."""
        line = site.timeline
        assert line.reached is not None
        if site.wants_anchor:
            site.next_anchor = Anchor(line.reached, self.models.past(self._key(site.name)))
        if site.next_anchor and site.next_anchor.tick <= line.closed:
            site.anchor_at(site.next_anchor)
        del self.behind[site.name]
        if site.backlog:
            self.behind[site.name] = None
        else:
            self.updated.add(site.name)

    def _with_doubtful(self, site: Site, row: Row) -> Sites:
        """A copy of the site that has learnt the row. The site and its neighbours never see a wrong time."""
        scratch, key, last = self._scratch, self._key(site.name), site.timeline.reached
        for other in list(scratch.index):
            scratch.remove(other)
        scratch.add([key])
        if site.name in self._joined:
            scratch.restore(key, self.models.site_tree(key), self.spec)
        if last is None or row.tick - last > self._longest_gap:
            scratch.rewind(key)
            last = row.tick - 1
        rows = site.rows(last + 1, row.tick, self._columns, 0)
        rows.readings[-1] = np.nan if row.reading is None else row.reading
        rows.covariates[-1:] = np.array(row.over(site.timeline.at(row.tick)).covariates, float)
        scratch.observe({key: rows})
        scratch.take_alerts()
        return scratch

    def _take_alerts(self, only: set[int] | None = None) -> None:
        for alert in self.models.take_alerts():
            if only is None or alert.tick in only:
                self.note(alert._replace(site=self.neighbours.name(alert.site)))

    def _forget_scores(self, name: str) -> None:
        if name in self.scores.store.index:
            self.scores.store.remove(name)
