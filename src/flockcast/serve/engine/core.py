"""Live sites, with no I/O: rows of any site come in, in any order, and forecasts and alerts go out.

Admitting a row is quick. The model catches up in short steps, so that a question never waits behind many rows.
A row that fills or corrects the past winds the site back to its anchor, and the rows since are played again.
"""

import logging
import time
from collections.abc import Hashable, Iterable, MutableMapping, Sequence
from itertools import islice

import numpy as np

from flockcast import limits
from flockcast.calendar import Calendar
from flockcast.core.scores import Scores
from flockcast.core.sites import Alert, Rows, Sites
from flockcast.layout import Layout
from flockcast.options import Options
from flockcast.serve.engine.checkpoint import Checkpoint
from flockcast.serve.engine.neighbours import Membership, Neighbours
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.site import Site
from flockcast.serve.engine.snapshots import Snapshots
from flockcast.serve.engine.timeline import REFUSED, Fate, Rules

STEP = 64  # rows that one step runs, about
WORTH_AN_ANCHOR = 24  # rows played again, which take as long as an anchor does
TOGETHER = 32  # sites with rows to run, up to which all go through each round at once, just as in a replay
PACE = 8  # neighbours that keep pace with a site that is hurried
JOINING = 500  # sites that one step makes room for
log = logging.getLogger(__name__)


class Core:
    def __init__(
        self,
        columns: Layout,
        options: Options,
        calendar: Calendar | None,
        member: Membership | None = None,
        shelf: MutableMapping[Hashable, bytes] | None = None,
    ) -> None:
        """`shelf` is where to keep the anchors, if not in memory."""
        spec, outputs = options.spec(columns, calendar), options.outputs()
        design = spec.design
        shares = options.graph != "none" or bool(member and member.place.neighbours)
        self.spec, self.options = spec, options
        self.models = Sites(spec, outputs, options.sharing().log if shares else None)
        self.neighbours = Neighbours(self.models, options, member)
        self.scores = Scores(design.horizon, design.seasons)
        self.sites: dict[str, Site] = {}
        self.behind: dict[str, int] = {}  # the sites with rows to run, and how many; the longest waiting first
        self.updated: set[str] = set()  # whose forecasts have changed, until someone takes them
        self.raised: list[Alert] = []  # likewise
        self._key = self.neighbours.key
        self._joined: dict[str, int] = {}  # the sites that have a model, with their lives
        self._snapshots = Snapshots(self.models, self.scores, {} if shelf is None else shelf)
        self._scratch = Sites(spec, outputs, self.models.log)
        self._columns = len(design.columns)
        self._ahead = design.horizon if design.known_columns else 0
        self._longest_gap = self.models.longest_gap
        self._farthest = limits.JUMP if design.calendar and design.calendar.unit == "number" else None

    @property
    def backlog(self) -> int:
        return sum(self.behind.values())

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
            if backlog := site.backlog:
                self.behind[row.site] = backlog
            elif site.timeline.latest is not None:
                self.updated.add(row.site)
        return fates

    def forget(self, name: str) -> None:
        site = self.sites.pop(name)
        for tick in (site.anchor, site.next_anchor):
            self._snapshots.drop(name, tick)
        self.behind.pop(name, None)
        self.updated.discard(name)
        self._forget_scores(name)
        if self._joined.pop(name, None) is not None:
            self.neighbours.join(self._joined)

    def step(self, joins: bool = True) -> bool:
        """Run some of the waiting rows, and return whether there were any. Unless `joins`, new sites go on waiting."""
        ready = self.behind if joins else (name for name in self.behind if name in self._joined)
        self._advance(names := list(islice(ready, STEP)))
        self.neighbours.share()
        return bool(names)

    def hurry(self, name: str) -> bool:
        """One step for the sake of one site's forecast. Returns whether nothing is left that it waits for."""
        count = 0
        while (names := self._needed_by(name)) and count < STEP:
            count += self._advance(names)
        return not names

    def catch_up(self, name: str) -> None:
        while not self.hurry(name):
            pass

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
        """The tick that the model has come to, and the future covariates from there."""
        site = self.sites[name]
        tick = site.timeline.reached
        assert tick is not None
        return tick, site.covariates(tick + 1, tick + self._ahead, self._columns)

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
            anchor=None if site.anchor is None else (site.anchor, self._snapshots.store[name, site.anchor]),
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
                line.future = {row.tick: row for row in saved.planned}
            snapshot = saved.anchor and saved.anchor[1]
            if snapshot and saved.spec != self.spec:
                snapshot = self._snapshots.carried_over(snapshot, saved.spec)
            if tick is not None and (not saved.timeline or (saved.anchor and not snapshot)):  # there is no way back
                line.closed = max(line.closed, tick)
                line.revised = False
                self._anchor(site, tick)
            elif saved.anchor and snapshot:
                site.anchor = saved.anchor[0]
                self._snapshots.store[saved.name, site.anchor] = snapshot
        if site.backlog:
            self.behind[saved.name] = site.backlog

    @property
    def _go_together(self) -> bool:
        return self.models.log is not None and len(self.behind) <= TOGETHER

    def _needed_by(self, name: str) -> list[str]:
        """The sites that must run for this one's forecast: itself, and any neighbour that has yet to signal its time.

        Without signals a few neighbours keep pace, so that it shares as if it had waited its turn.
        """
        shard, key, cutoff = self.neighbours.shard, self._key(name), self.sites[name].timeline.cutoff
        own = [name] if name in self.behind else []
        if own and self._go_together:
            return list(self.behind)
        if key not in shard.places or cutoff is None:
            return own
        if shard.signals:
            others = (self.neighbours.name(other) for other in shard.places[key].neighbours)
            return own + [other for other in others if other in self.behind and self.sites[other].is_short_of(cutoff)]
        others = (self.neighbours.name(other) for other in shard.places[key].neighbours[:PACE])
        return own and own + [other for other in others if other in self.behind]

    def _advance(self, names: list[str]) -> int:
        """Take each of the sites to its next round, as far as one step goes. Returns how many rows were run."""
        self.neighbours.share()
        if any(self.sites[name].timeline.reached is None for name in names):
            self._start(names)
        interval, together, count = self.neighbours.shard.interval, self._go_together, 0
        runs: dict[str, Rows] = {}
        for name in names:
            site = self.sites[name]
            if site.timeline.revised:
                count += self._replay(site)
            if site.backlog:
                runs[name] = self._next_rows(site, interval)
                count += len(runs[name].readings)
            else:
                self._settle(site)
            if count >= STEP and not together:
                break
        if runs:
            self._run(runs)
        for name, rows in runs.items():
            site, end = self.sites[name], rows.start + len(rows.readings) - 1
            site.timeline.reached = end
            if interval and end // interval != (rows.start - 1) // interval:
                self.neighbours.reached(name, end)
            self._settle(site)
        for alert in self.models.take_alerts():
            self.note(alert._replace(site=self.neighbours.name(alert.site)))
        return count

    def _run(self, runs: dict[str, Rows]) -> None:
        """Learn and score each site's rows, which start at its next tick."""
        block = self.models.lay_out({self._key(name): rows for name, rows in runs.items()})
        issued, scored = self.models.observe_block(block, block.runs), self.scores.store
        if not scored.index.keys() >= runs.keys():
            scored.add(runs)
        block.runs["site"] = [scored.index[name] for name in runs]
        self.scores.add_runs(block.runs, block.readings, issued)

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
            self._start_afresh(site.name)
        end = min(line.cutoff, start + STEP - 1)
        if interval and end > start:  # a gap needs no rounds
            first = next((tick for tick in range(start, end) if tick in line.rows), end)
            end = min(end, -(-first // interval) * interval)
        return site.rows(start, end, self._columns, self._ahead)

    def _replay(self, site: Site) -> int:
        """Wind the site back and play its rows again, taking a new anchor on the way. Returns how many were run."""
        line, count = site.timeline, 0
        assert line.reached is not None
        self._snapshots.drop(site.name, site.next_anchor)
        site.next_anchor = None
        tick, closed = site.anchor, min(line.closed, line.reached)
        with self._snapshots.wound_back(site.name, self._key(site.name), tick):
            while tick != line.reached:
                start = min(site.resume_at(tick, self._longest_gap), line.reached)
                if tick is not None and start != tick + 1:
                    self._start_afresh(site.name)
                tick = min(closed if start <= closed else line.reached, start + STEP - 1)
                self._run_again(site, site.rows(start, tick, self._columns, self._ahead))
                count += tick + 1 - start
                if tick == closed and count >= WORTH_AN_ANCHOR:
                    self._anchor(site, tick)
        line.revised = False
        line.unlearnt.clear()
        return count

    def _run_again(self, site: Site, rows: Rows) -> None:
        if self._snapshots.unlearns:
            self._run({site.name: rows})
        else:
            fresh = [tick in site.timeline.unlearnt for tick in range(rows.start, rows.start + len(rows.readings))]
            self.models.observe({self._key(site.name): rows._replace(fresh=np.array(fresh))})

    def _settle(self, site: Site) -> None:
        """After a site has run some rows."""
        line = site.timeline
        assert line.reached is not None
        if line.closed == line.cutoff:  # its rows must come in order, so it is never wound back
            line.prune(line.reached)
        elif site.wants_anchor:
            self._snapshots.take(site.name, self._key(site.name), line.reached)
            site.next_anchor = line.reached
        if site.next_anchor is not None and site.next_anchor <= line.closed:
            self._move_anchor(site, site.next_anchor)
        del self.behind[site.name]
        if backlog := site.backlog:
            self.behind[site.name] = backlog
        else:
            self.updated.add(site.name)
        if self.neighbours.shard.signals:  # their forecasts heed this site's
            others = map(self.neighbours.name, self.neighbours.shard.places[self._key(site.name)].neighbours)
            self.updated |= {
                other for other in others if other in self.sites and self.sites[other].timeline.latest == line.reached
            }

    def _anchor(self, site: Site, tick: int) -> None:
        """At the tick that its model has reached, which is closed."""
        self._snapshots.take(site.name, self._key(site.name), tick)
        self._move_anchor(site, tick)

    def _move_anchor(self, site: Site, tick: int) -> None:
        self._snapshots.drop(site.name, site.anchor)
        site.anchor = tick
        site.next_anchor = None
        site.timeline.prune(tick)

    def _start_afresh(self, name: str) -> None:
        """After a very long gap. The weights stay."""
        self.models.rewind(self._key(name))
        self._forget_scores(name)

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

    def _forget_scores(self, name: str) -> None:
        if name in self.scores.store.index:
            self.scores.store.remove(name)
