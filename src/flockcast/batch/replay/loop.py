"""The loop that takes a flock's sites through time together, a chunk of ticks at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

import numpy as np

from flockcast.batch.replay import snapshots
from flockcast.batch.replay.backtest import Backtest, Basis
from flockcast.batch.replay.feeding import Fed
from flockcast.batch.replay.flock import Flock, Outlook
from flockcast.batch.replay.latest import complete_outlooks, items_in_blocks, latest
from flockcast.batch.replay.mixing import with_mixed
from flockcast.batch.replay.selection import Choice, Selection
from flockcast.batch.replay.sites import Drained, Replay, Task
from flockcast.batch.replay.stretch import Stretch, score
from flockcast.batch.totals.total import TOTAL
from flockcast.batch.writing.actuals import Actuals
from flockcast.batch.writing.output import Forecasts
from flockcast.batch.writing.reporting import keep_excerpts
from flockcast.model import foundation
from flockcast.model.alerts import Alert
from flockcast.model.driver.monitored import open_episodes
from flockcast.model.excerpts import Excerpt
from flockcast.model.monitors.episodes import Episode, of_silence
from flockcast.model.monitors.log import EpisodeLog
from flockcast.model.monitors.sum_table import SiteCutoffs
from flockcast.model.panels import FORECAST
from flockcast.model.rows import Rows
from flockcast.readings.fleet_clock import NEVER
from flockcast.storage import Tree

QUESTIONS = 64  # for a foundation model in one chunk. Each is large, and takes a second or so


class Runner(Protocol):
    """Where the sites run: a `Replay` in this process, or actors on Ray."""

    def learn(self, through: int) -> None: ...

    def exchange(self, round: int) -> None: ...

    def drain(self, through: int) -> Drained: ...

    def copies(self, names: Iterable[str]) -> dict[str, Tree]: ...

    def gather(self) -> Replay: ...


Launcher = Callable[[Replay, Mapping[str, Task]], AbstractContextManager[Runner]]


def locally(replay: Replay, tasks: Mapping[str, Task], threads: int) -> AbstractContextManager[Runner]:
    replay.shard.sites.threads = threads
    replay.feed(tasks)
    return nullcontext(replay)


class Chunk(NamedTuple):
    done: float  # the share of the run
    forecasts: Forecasts
    sums: Forecasts
    alerts: list[Alert]
    episodes: list[Episode]  # those that were raised or have ended
    actuals: Actuals
    shares: tuple[int, dict[str, np.ndarray]] | None = None  # a block's of the totals, with their last cutoff


class Loop:
    """Making one checks the choice, and changes nothing.

    A flock that is to be saved has `take_snapshot` called on the way, at the plan's `tick` and at its `later` one.
    """

    def __init__(self, flock: Flock, fed: Fed, choice: Choice, take_snapshot: Callable[[], None] | None) -> None:
        self._flock, self._rows, self._compared = flock, fed.rows, fed.compared
        self._plan, self._changed, self._before = fed.plan, fed.changed, flock.recent
        self._learnt, self._take_snapshot = flock.clock, take_snapshot
        saved = take_snapshot is not None
        self._awaits_first = saved
        self._awaits_later = saved and fed.plan.later > fed.plan.tick
        ends = {name: own.start + len(own.readings) - 1 for name, own in fed.rows.items()}
        self._span = _span(flock, fed.rows, ends, fed.plan.now)
        self.selection = Selection(choice, flock.calendar, flock.options.horizon, self._span, ends)
        self._log = EpisodeLog(flock.episodes.values())
        basis = Basis(flock.options.horizon, flock.options.quantiles, flock.layout.compare)
        self.backtest = Backtest(flock.names, [*flock.members, *flock.newcomers], basis, flock.told.backtest)
        # After these ticks, a forecast waits to be scored. A total's always does, until its sites have been screened.
        self._ends = (ends | dict.fromkeys(flock.newcomers, NEVER) if saved else {}) | dict.fromkeys(
            flock.members, NEVER
        )
        self._engine: Runner = flock.replay
        self._newest: dict[str, Outlook] = {}
        self._shares: tuple[int, dict[str, np.ndarray]] | None = None

    def chunks(self, launch: Launcher) -> Iterator[Chunk]:
        """The last has no forecasts, only the alerts and episodes of sites whose rows have stopped."""
        flock, span, has_news = self._flock, self._span, not self._flock.caught_up
        self._recall()
        if span and flock.totals:
            complete_outlooks(flock)
        if span and flock.told.clock == NEVER:
            flock.scored_from = min(map(self.selection.first_scored, self._rows or [TOTAL]))
        if lessons := flock.replay.lessons:
            lessons.take(flock.clock if flock.clock != NEVER or not span else span.start - 1)
            lessons.give()
        last = max(self._plan.tick, self._plan.later)
        self._keep(span.start - 1 if span else last)
        if span:
            tasks = {name: self._task(name, own) for name, own in self._rows.items()}
            with launch(flock.replay, tasks) as self._engine:
                for ticks in self._parts(tasks):
                    chunk = self._chunk(ticks)
                    self._keep(ticks[-1] if ticks.stop < span.stop else max(ticks[-1], last))
                    has_news |= len(chunk.forecasts) > 0
                    yield chunk
        if has_news or self._changed:
            flock.backtest = self.backtest.figures([*flock.names, *flock.members])
        flock.told.backtest = self.backtest.to_tree()
        flock.caught_up = True
        self._keep_latest_mixed()
        nothing = Forecasts.gather({}, flock.calendar, flock.options.quantiles)
        yield Chunk(1.0, nothing, nothing, *self._silences(), Actuals({}, {}, {}))

    def gather(self) -> None:
        """Bring the flock up to date with the last chunk, so that it may be saved."""
        self._flock.replay = self._engine.gather()
        self._flock.outlooks |= self._newest
        self._flock.told.backtest = self.backtest.to_tree()
        if self._awaits_first:
            self._flock.recent = snapshots.kept_so_far(self._flock, self._plan, self._before)

    def _recall(self) -> None:
        """Find what earlier nights have told of the steps to come. A cutoff goes back when rows ahead are held."""
        flock, told, plan = self._flock, self._flock.told, self._plan
        if told.clock > plan.now:
            told.clock = min([plan.now, *(tick - 1 for tick in self._changed.values())])
        spans = dict.fromkeys(flock.members, range(self._span.start, max(plan.now + 1, self._span.start)))
        spans |= {name: range(own.start, own.start + len(own.readings)) for name, own in self._rows.items()}
        for name, span in spans.items():
            if self._told(name) >= span.stop:
                told.cutoffs[name] = min(span.stop, self._changed.get(name, told.clock + 1)) - 1
            chosen = self.selection.written if flock.options.foundation else self.selection.scored
            ticks, earlier = span.start + np.flatnonzero(chosen(name, span.start, len(span))), told.scored.get(name)
            earlier = ticks[:0] if earlier is None else earlier[earlier <= self._told(name)]
            told.scored[name] = np.concatenate([earlier, ticks[ticks > self._told(name)]])
        if not self._awaits_first:
            flock.recent = plan.recent

    def _told(self, name: str) -> int:
        """The last cutoff that has been written, or passed over."""
        told = self._flock.told
        return told.cutoffs.get(name, NEVER if name in self._rows else told.clock)

    def _keep(self, through: int) -> None:
        """Take the snapshots and the backups that the plan wants of the ticks up to here."""
        flock, plan = self._flock, self._plan
        if not self._take_snapshot:
            return
        if self._awaits_first:
            self._back_up(through)
        if self._awaits_first and through >= plan.tick:
            self._awaits_first = False
            self.gather()
            flock.backups = {name: own for name, own in flock.backups.items() if plan.bases[name] < plan.tick}
            flock.recent = snapshots.kept(flock, plan)
            self._take_snapshot()
        if self._awaits_later and through >= plan.later:
            self._awaits_later = False
            self.gather()
            self._take_snapshot()

    def _back_up(self, through: int) -> None:
        due = [name for name, tick in self._plan.backups.items() if tick <= through]
        self._flock.back_up(self._engine.copies(due) if due else {})
        for name in due:
            del self._plan.backups[name]

    def _task(self, name: str, rows: Rows) -> Task:
        """A cutoff that is neither written nor scored is only learnt from, unless a total or a sum needs its steps."""
        flock, count = self._flock, len(rows.readings)
        asked = self._scored(name, rows.start, count)
        is_new = np.arange(rows.start, rows.start + count) > self._told(name)
        mixed = asked & is_new if flock.options.foundation else None
        asked[-1] = True  # for the latest forecast
        return Task(rows if flock.totals or flock.sums else rows._replace(asked=asked), mixed)

    def _scored(self, name: str, start: int, count: int) -> np.ndarray:
        ticks, flags = self._flock.told.scored[name], np.zeros(count, bool)
        flags[ticks[slice(*ticks.searchsorted([start, start + count]))] - start] = True
        return flags

    def _parts(self, tasks: Mapping[str, Task]) -> list[range]:
        span = self._span
        size = min(self._flock.chunk(len(self._flock.names or self._flock.members)), len(span) // 20 + 101)
        plan = self._plan
        marks = [plan.now, plan.later, *([plan.tick, *plan.backups.values()] if self._awaits_first else ())]
        stops = {*span[size::size], *(tick + 1 for tick in marks if tick in span), span.stop}
        mixed = [rows.start + np.flatnonzero(flags) for rows, flags in tasks.values() if flags is not None]
        if mixed:
            stops.update((np.sort(np.concatenate(mixed))[QUESTIONS::QUESTIONS] + 1).tolist())
        return list(map(range, [span.start, *sorted(stops)], sorted(stops)))

    def _chunk(self, ticks: range) -> Chunk:
        flock, now = self._flock, self._plan.now
        drained = self._learn(ticks)
        stretches = self._derived(drained.stretches, ticks[-1])
        for name in drained.stretches:
            self._newest[name] = _outlook(self._rows[name], stretches[name], flock.sites.plan.known)
        if flock.options.foundation:
            stretches = self._mixed(stretches, drained)
        newcomers = {}
        has_items = bool(flock.newcomers or items_in_blocks(flock))
        if ticks.stop == self._span.stop or (has_items and ticks[-1] == now):
            self.gather()
            if has_items and flock.told.clock < now == ticks[-1]:
                newcomers = self._with_newcomers(stretches)

        dropped = self._score(stretches)
        forecasts, sums = self._written(drained.stretches | newcomers | stretches)  # the sites first, the totals last
        passed = {name: self._told(name) for name in stretches}
        self.backtest.add(ticks, stretches, forecasts, passed, self._ends)
        flock.told.cutoffs |= {name: max(own.end, self._told(name)) for name, own in stretches.items()}
        flock.told.clock = max(flock.told.clock, flock.clock)
        done = (ticks.stop - self._span.start) / len(self._span)
        alerts = flock.told.new_alerts(flock.alerts.raised(drained.alerts))
        changed = dict.fromkeys(flock.members, min(self._changed.values())) | self._changed if self._changed else {}
        actuals, episodes = Actuals(stretches, passed, changed), self._note(drained.episodes)
        chunk, self._shares = Chunk(done, forecasts, sums, alerts, episodes, actuals, self._shares), None
        keep_excerpts(flock, dropped)
        return chunk

    def _learn(self, ticks: range) -> Drained:
        """Rows that come late, from before the flock's clock, are learnt with no exchange."""
        flock, engine = self._flock, self._engine
        first = ticks.start if self._learnt == NEVER else self._learnt + 1
        for round in exchange_ticks(first, ticks[-1], flock.replay.shard.interval):
            engine.learn(round)
            engine.exchange(round)
        self._learnt = max(self._learnt, ticks[-1])
        flock.clock = min(self._learnt, self._plan.now)
        return engine.drain(ticks[-1])

    def _derived(self, stretches: dict[str, Stretch], through: int) -> dict[str, Stretch]:
        """The sites' stretches, with the compared forecast, the totals and the sums."""
        flock, stretches = self._flock, dict(stretches)
        for name in self._compared.keys() & stretches.keys():
            first = stretches[name].start - self._rows[name].start
            compared = self._compared[name][first : first + len(stretches[name].readings)]
            stretches[name] = stretches[name]._replace(compared=compared)
        if flock.totals and through <= self._plan.now:
            outputs, heard = flock.sites.outputs, flock.fleet.standing.heard if flock.fleet else None
            shares = flock.totals.advance(through, stretches, self._rows, outputs, heard)
            if flock.fleet:
                self._shares = through, shares
            else:
                stretches |= flock.totals.observe(shares, outputs)
        if flock.sums:
            series = {
                name: SiteCutoffs(own.start, own.bands, own.trusted, own.censored) for name, own in stretches.items()
            }
            for name, sums in flock.sums.add(series, flock.sharing).items():
                stretches[name] = stretches[name]._replace(sums=sums).bounded(flock.options.sum_over)
        return stretches

    def _mixed(self, stretches: dict[str, Stretch], drained: Drained) -> dict[str, Stretch]:
        sites, pending = self._flock.sites, {}
        for name, tick, question in drained.questions:
            bands = stretches[name].bands[:, tick - stretches[name].start]
            pending[tick, name] = foundation.Pending(sites.outputs, bands, question, stretches[name].bounds_at(tick))
        made = self._flock.told.mixed
        for group in foundation.groups(sites, pending, set(self._flock.sharing)) if pending else ():
            for (tick, name), bands in zip(group, foundation.mix([pending[cutoff] for cutoff in group]), strict=True):
                made.setdefault(name, {})[tick] = bands
        mixed = {name: stretches[name].bands.copy() for name in made.keys() & drained.stretches.keys()}
        for name, own in mixed.items():
            start, end = stretches[name].start, stretches[name].end
            for tick in filter(made[name].__contains__, range(start, end + 1)):
                own[:, tick - start] = made[name][tick]
            if end in made[name] and ((end, name) in pending or name not in self._changed):
                self._newest[name] = self._newest[name]._replace(mixed=made[name][end])
        return with_mixed(stretches, mixed, self._flock.members, self._flock.options.sum_over)

    def _keep_latest_mixed(self) -> None:
        """So that to open the state needs no foundation model."""
        flock = self._flock
        outlooks = complete_outlooks(flock) if flock.options.foundation else {}
        for name, tick in flock.cutoffs().items():
            if name in outlooks and (bands := outlooks[name].mixed) is not None:
                flock.told.mixed.setdefault(name, {})[tick] = bands

    def _with_newcomers(self, stretches: Mapping[str, Stretch]) -> dict[str, Stretch]:
        """New items are forecast from the last cutoff alone. Add them to the totals there, and return their own."""
        flock, last = self._flock, latest(self._flock)
        totals = [total for total, sites in flock.members.items() if flock.newcomers.keys() & sites]
        totals += items_in_blocks(flock)
        for total in filter(stretches.__contains__, totals):
            stretches[total].bands[:, -1] = last[total].bands[:, 0]
            if (sums := stretches[total].sums) is not None and (added := last[total].sums) is not None:
                sums[:, -1] = added[:, 0]
        return {name: last[name] for name in (*flock.newcomers, *totals) if name not in stretches}

    def _score(self, stretches: dict[str, Stretch]) -> dict[str, Excerpt]:
        scored = {name: self._scored(name, own.start, own.cutoffs) for name, own in stretches.items()}
        return score(self._flock.scores, stretches, scored, self._flock.sites.threads)

    def _written(self, stretches: Mapping[str, Stretch]) -> tuple[Forecasts, Forecasts]:
        """The forecasts of the chosen cutoffs, and their sums."""
        calendar, options = self._flock.calendar, self._flock.options
        flags = [
            self.selection.written(name, own.start, own.cutoffs)
            & (np.arange(own.start, own.end + 1) > self._told(name))
            for name, own in stretches.items()
        ]
        written = np.concatenate(flags) if flags else None
        summed = stretches if options.sum_over else {}
        return (
            Forecasts.gather(stretches, calendar, options.quantiles, written, self.selection.steps),
            Forecasts.of_sums(summed, calendar, options.quantiles, written, options.sum_over),
        )

    def _silences(self) -> tuple[list[Alert], list[Episode]]:
        """End the silences whose rows have now come late, and raise those of the sites that are behind."""
        flock, cutoffs = self._flock, self._flock.cutoffs()
        returned = {own.site for own in self._log.open() if own.kind == "silent"} & self._rows.keys()
        changes = [
            episode
            for name in sorted(returned)
            for episode in self._log.withdrawn(name, open_episodes(flock.sites, name, name), cutoffs[name])
        ]
        behind = {name: own for name, own in latest(flock).items() if cutoffs.get(name, flock.clock) < flock.clock}
        alerts = flock.alerts.stopped(flock.sites, behind, flock.clock)
        news = self._note([*changes, *map(of_silence, alerts)])
        undone = flock.told.undone(flock.episodes, flock.clock)
        flock.episodes = flock.told.withdrawn | flock.episodes
        return flock.told.new_alerts(alerts), undone + news

    def _note(self, episodes: list[Episode]) -> list[Episode]:
        news = self._log.note(episodes, len(self._flock.names))
        self._flock.episodes |= {episode.id: episode for episode in self._log.take_changed()}
        return self._flock.told.new_episodes(news)


def exchange_ticks(first: int, last: int, interval: int | None) -> range:
    """The multiples of `interval` from `first` to `last`."""
    return range(first + -first % interval, last + 1, interval) if interval else range(0)


def _span(flock: Flock, rows: Mapping[str, Rows], ends: Mapping[str, int], now: int) -> range:
    """The ticks to replay. The totals have a row for each since their last, and a block keeps up with the fleet."""
    is_behind = NEVER < flock.clock < now
    if not (rows or is_behind):
        return range(0)
    first = min((own.start for own in rows.values()), default=flock.clock + 1)
    if flock.totals and flock.clock != NEVER:
        first = min(first, flock.clock + 1)
    return range(first, max([*ends.values(), now if flock.clock < now else NEVER]) + 1)


def _outlook(rows: Rows, stretch: Stretch, known: int) -> Outlook:
    """From the stretch's last cutoff, which may not have been asked for."""
    steps = np.arange(stretch.bands.shape[2])
    coming = stretch.end + 1 - rows.start + steps
    future = rows.covariates[coming, :known] if rows.expected is None else rows.expected[coming, steps]
    if np.isnan(stretch.bands[FORECAST, -1, -1]):
        return Outlook(future)
    return Outlook(future, stretch.bands[:, -1].copy(), None if stretch.sums is None else stretch.sums[:, -1].copy())
