"""All that a run knows of its sites, and saves for the next."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from flockcast.batch.blocks.fleetwide import Fleetwide
from flockcast.batch.replay import issued, slabs
from flockcast.batch.replay.alerts import Alerts
from flockcast.batch.replay.newcomers import Newcomer
from flockcast.batch.replay.sites import Replay
from flockcast.batch.replay.told import Told
from flockcast.batch.replay.windows import window
from flockcast.batch.totals.summed import totals_from_tree
from flockcast.batch.totals.total import TOTAL, Totals
from flockcast.batch.writing.metrics import Metrics, laid_out
from flockcast.errors import InputError, first_few
from flockcast.model.driver import signals
from flockcast.model.driver.ensemble import spec_for
from flockcast.model.driver.sites import Sites
from flockcast.model.excerpts import Excerpts
from flockcast.model.monitors.episodes import Episode
from flockcast.model.monitors.sum_table import SumTable
from flockcast.model.scores import Scores
from flockcast.options import memory
from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.readings.calendar import Calendar
from flockcast.readings.fleet_clock import NEVER
from flockcast.readings.recent import Recent
from flockcast.sharing import Place, Sharing
from flockcast.sharing.graph import site_places
from flockcast.storage import Storable, Tree, arrays, codec

CHUNK = 750_000  # forecasts held before they are written out
FORECAST_BYTES = 200  # of each, while it is
FIGURES_BYTES = 1_200  # of one site's metrics at one step


class Outlook(NamedTuple):
    """A site's latest forecast. Each part is None until it has been made."""

    future: np.ndarray  # the known covariates that it is made with, by step
    bands: np.ndarray | None = None
    sums: np.ndarray | None = None
    mixed: np.ndarray | None = None  # the bands, with a foundation model's mixed in


@dataclass
class Flock(Storable):
    """As it is loaded, it is `--lateness` steps behind: see `snapshots`. A run, or `caught_up`, brings it on."""

    kind = "replay"

    layout: Layout
    options: Options
    calendar: Calendar
    compare: bool  # whether to show what sharing gives, even where that takes a twin for each site
    saves: int = 0
    clock: int = NEVER  # the fleet's last cutoff
    caught_up: bool = False  # whether a run has ended, so that further episodes are news and not history
    scored_from: int = NEVER  # the first cutoff that was scored
    outlooks: dict[str, Outlook] = field(default_factory=dict)
    alerts: Alerts = field(default_factory=Alerts)
    episodes: dict[str, Episode] = field(default_factory=dict)  # all that there have been, by id
    excerpts: Excerpts = field(default_factory=Excerpts)
    groups: dict[str, dict[str, str]] = field(default_factory=dict)  # by site and column
    newcomers: dict[str, Newcomer] = field(default_factory=dict)
    issues: dict[str, issued.Vintages] = field(default_factory=dict)
    issued: tuple[str, ...] = ()  # the known covariates that come as forecasts
    recent: Recent = field(default_factory=Recent)
    told: Told = field(default_factory=Told)
    backups: dict[str, bytes] = field(default_factory=dict)  # of the sites that are behind
    closures: dict[str, np.ndarray] = field(default_factory=dict)  # by site: at which steps of the week it is shut,
    first_ticks: dict[str, np.ndarray] = field(default_factory=dict)  # and until that is known, those with readings
    backtest: Metrics | None = None  # of the last run that had any
    totals: Totals | None = None
    fleet: Fleetwide | None = None  # where these sites are one block of several
    has_earlier: bool = False  # whether this is a block's later snapshot: see `resuming`
    sums: SumTable | None = field(init=False)
    scores: Scores = field(init=False)  # of the sites and the totals
    replay: Replay = field(init=False)
    _metrics: Metrics | None = field(default=None, init=False)
    _snapshot: Tree | None = field(default=None, init=False)  # saved in place of the present models

    def __post_init__(self) -> None:
        spec, outputs = spec_for(self.options, self.layout, self.calendar), self.options.outputs()
        self.replay = Replay.new(spec, outputs, self.compare)
        self.scores = Scores(spec.design.horizon, spec.design.seasons)
        self.sums = SumTable(outputs) if outputs.sum_over else None

    @property
    def sites(self) -> Sites:
        return self.replay.shard.sites

    @property
    def names(self) -> list[str]:
        return list(self.replay.shard.places)

    @property
    def members(self) -> dict[str, list[str]]:
        """The sites of each total, new items among them. A block has only shares of totals."""
        return self.totals.members if self.totals and not self.fleet else {}

    @property
    def sharing(self) -> list[str]:
        """The sites that have a neighbour."""
        return [name for name, place in self.replay.shard.places.items() if place.shares]

    def cutoffs(self) -> dict[str, int]:
        """Each site's last one."""
        return {name: tick for name in self.names if (tick := self.sites.tick(name)) is not None}

    def revise(self, options: Options) -> None:
        """Take on options that differ only in what may change: the outputs, the edges, and a longer horizon."""
        before, self.options = self.options, options
        if options.horizon != before.horizon:
            old, spec = self.replay, spec_for(options, self.layout, self.calendar)
            self.replay = Replay.new(spec, options.outputs(), self.compare)
            scores, self.scores = self._scores_tree(), Scores(spec.design.horizon, spec.design.seasons)
            self._check_memory(old.shard.places, saved=True)
            self.replay = Replay.from_tree(old.to_tree(), spec)
            self._restore_scores(scores)
            self.totals = self.totals and totals_from_tree(self.totals.to_tree(), spec.design)
        if options.horizon != before.horizon or options.outputs() != before.outputs():
            self.replay.report(options.outputs())
            sums = self.sums.to_tree() if self.sums else None
            self.sums = SumTable(options.outputs(), sums) if options.sum_over else None
            self.told.mixed = {}
            self._drop_latest()

    def keep_total(self, wanted: bool) -> None:
        """A total that is new starts from the last tick replayed."""
        if self.totals and not wanted:
            for total in self.totals.members:
                self._drop_figures(total)
            self.totals = None
        elif wanted and not self.totals:
            self.totals = Totals(self.sites.spec.design)
            self.totals.tick = self.clock
            self._drop_latest()

    def join(self, names: Sequence[str], saved: bool) -> None:
        """Make these the sites. Where the flock is `saved`, an edge may wait for a site of a later night."""
        places = self._places(names, strict=not saved)
        self._check_memory(places, saved)
        self.replay.join(places)
        self.scores.store.add(names)
        self.count_members()
        if self.totals and (clashes := self.totals.members.keys() & {*names, *self.newcomers}):
            raise InputError(
                f"--total adds the site {min(clashes)!r}, and there is one already; rename it, or use --no-total"
            )

    def count_members(self) -> None:
        if self.totals:
            self.totals.count_members(sorted([*self.names, *self.newcomers]), self.groups)
            for total in self.totals.spreaders.keys() - self.members.keys():
                del self.totals.spreaders[total]
                self._drop_figures(total)

    def forget(self, names: Iterable[str]) -> None:
        """Drop all that these sites have learnt. One whose rows come again joins as a new site."""
        gone = {self.checked(name, [*self.names, *self.newcomers]) for name in names}
        self.replay.join(self._places(sorted(set(self.names) - gone), strict=False))
        self.alerts.recent = [alert for alert in self.alerts.recent if alert.site not in gone]
        self.episodes = {id: episode for id, episode in self.episodes.items() if episode.site not in gone}
        held = self.totals.held if self.totals else {}
        for name in gone:
            self._drop_figures(name)
            self.excerpts.pop(name, None)
            self.told.forget(name)
            for by_site in (self.outlooks, self.alerts.silent, self.groups, self.newcomers, self.issues, held):
                by_site.pop(name, None)
            for kept in (self.backups, self.closures, self.first_ticks):
                kept.pop(name, None)
        if not self.names:
            self.newcomers = {}
        self.count_members()
        self.recent = self.recent.without(gone)
        self.stop_at(self.fleet.last if self.fleet else max(self.cutoffs().values(), default=NEVER))

    def stop_at(self, last: int) -> None:
        """Put the clock back, if only sites that were forgotten had come further."""
        if self.clock > last:
            self.clock = last
            if self.totals:
                self.totals.tick, self.totals.held = last, {}
                self._drop_latest()

    def hold_snapshot(self) -> None:
        """Have the models saved as they now are, however much more they learn."""
        self._snapshot = codec.frozen(self.snapshot())

    def drop_snapshot(self) -> None:
        """Free that copy, once it is on the disk."""
        self._snapshot = None

    def back_up(self, models: Mapping[str, Tree]) -> None:
        """`models` are from `Replay.copies`."""
        for name, model in models.items():
            sums = self.sums.site_tree(name) if self.sums else None
            self.backups[name] = codec.pack({"model": model, "scores": self.scores.site_tree(name), "sums": sums})

    def take_figures(self, other: "Flock", totals: Iterable[str]) -> None:
        """Move what the other flock has scored and told of these totals into this one."""
        self.told.clock, self.scored_from = other.told.clock, other.scored_from
        for name in totals:
            if name in other.scores.store.index:
                self.scores.restore(name, other.scores.site_tree(name))
            if self.sums and other.sums and (sums := other.sums.site_tree(name)):
                self.sums.restore(name, sums)
            self.told.take(other.told, name)

    def rewind(self, name: str) -> None:
        """Put the site back to its backup, or else to before its first row."""
        self._drop_figures(name)
        self.outlooks.pop(name, None)
        saved = codec.unpack(self.backups[name], Tree) if name in self.backups else None
        self.replay.put_back(name, saved and saved["model"])
        self._restore_scores({name: saved["scores"]} if saved else {})
        self.scores.store.add([name])
        if self.sums and saved and saved["sums"]:
            self.sums.restore(name, saved["sums"])
        tick = NEVER if (learnt := self.sites.tick(name)) is None else learnt
        self.alerts.recent = [alert for alert in self.alerts.recent if alert.site != name or alert.tick <= tick]
        for id, episode in [pair for pair in self.episodes.items() if pair[1].site == name]:
            if episode.raised > tick:
                del self.episodes[id]
            elif episode.ended is not None and episode.ended > tick:
                self.episodes[id] = replace(episode, ended=None)

    @staticmethod
    def checked(name: object, names: Sequence[str]) -> str:
        if str(name) not in names:
            raise InputError(f"there is no site {name!r:.40}; the sites are {first_few(names, 3) or 'none yet'}")
        return str(name)

    def future(self, name: str, revised: np.ndarray | None = None) -> np.ndarray:
        """The site's known covariates after its last cutoff, by step, with any values that are `revised`."""
        horizon, known = self.options.horizon, self.sites.plan.known
        future = window(self.outlooks[name].future if name in self.outlooks else np.empty((0, known)), 0, horizon)
        if revised is None:
            return future
        revised = window(revised[:, :known], 0, horizon)
        return np.where(np.isnan(revised), future, revised)

    def sums_of(self, name: str, bands: np.ndarray, levels: Sequence[float] | None = None) -> np.ndarray | None:
        """The bands of the sums of one forecast, if sums are wanted."""
        return self.sums.ask(name, bands, self.sharing, levels) if self.sums else None

    def chunk(self, sites: int) -> int:
        """Ticks between two writes."""
        return max(CHUNK // (max(sites, 1) * self.options.horizon), 8 if self.options.horizon < 100 else 1)

    def bytes_each(self, sites: int, saved: bool, shares: bool, degree: int = 0) -> int:
        """The most memory that one of so many sites takes in a replay. `degree` is the most neighbours that any has."""
        horizon, sharing = self.options.horizon, Sharing.of(self.options)
        state = self.sites.bytes_each(sharing.log if shares else None, self.options.has_groups)
        state += sum(array.nbytes for array in arrays.leaves(self.scores.store.blank))
        state += signals.bytes_each(horizon, degree) if degree and sharing.signals else 0
        copies = 2 if saved else 1  # in the arrays, and compressed on its way to the disk
        return copies * state + horizon * (FIGURES_BYTES + self.chunk(sites) * FORECAST_BYTES)

    def metrics(self) -> Metrics:
        """They are worked out once, so ask only when the rows have been replayed."""
        self._metrics = self._metrics or self._find_metrics()
        return self._metrics

    def to_tree(self) -> Tree:
        return self.records() | (self._snapshot or self.snapshot())

    def records(self) -> Tree:
        """What the flock was given, and what it has told."""
        bases = {name: own.base for name, own in self.recent.windows.items()}
        return {
            "head": (self.layout, self.options, self.calendar, self.compare, self.saves),
            "progress": (self.caught_up, self.scored_from),
            "groups": self.groups,
            "newcomers": self.newcomers,
            "issues": issued.pending(self.issues, bases),
            "issued": self.issued,
            "recent": self.recent.to_tree(),
            "told": self.told.to_tree(bases, max(bases.values(), default=NEVER)),
            "backups": self.backups,
            "closures": self.closures,
            "first_ticks": self.first_ticks,
            "backtest": self.backtest,
            "fleet": self.fleet,
        }

    def snapshot(self) -> Tree:
        """All that follows from the rows."""
        return {
            "clock": self.clock,
            "replay": slabs.to_tree(self.replay, self.scores),
            "outlooks": self.outlooks,
            "alerts": self.alerts,
            "episodes": list(self.episodes.values()),
            "excerpts": self.excerpts.to_tree(),
            "total": self.totals and self.totals.to_tree(),
            "sums": self.sums and self.sums.to_tree(),
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        flock = cls(*msgspec.convert(tree["head"], tuple[Layout, Options, Calendar, bool, int]))
        flock.clock = msgspec.convert(tree["clock"], int)
        flock.caught_up, flock.scored_from = msgspec.convert(tree.get("progress", (True, NEVER)), tuple[bool, int])
        if tree["replay"]:
            flock.replay = slabs.from_tree(tree["replay"], flock.sites.spec, flock.scores)
        flock.outlooks = {name: Outlook(*outlook) for name, outlook in tree["outlooks"].items()}
        flock.alerts = msgspec.convert(tree["alerts"], Alerts)
        flock.episodes = {episode.id: episode for episode in msgspec.convert(tree.get("episodes", []), list[Episode])}
        flock.excerpts = Excerpts.from_tree(tree.get("excerpts", {}))
        flock.groups = msgspec.convert(tree.get("groups", {}), dict[str, dict[str, str]])
        flock.newcomers = {name: Newcomer(*own) for name, own in tree.get("newcomers", {}).items()}
        flock.issues = {name: issued.Vintages(*own) for name, own in tree.get("issues", {}).items()}
        flock.backtest, flock.fleet = tree.get("backtest"), msgspec.convert(tree.get("fleet"), Fleetwide | None)
        if total := tree.get("total"):
            flock.totals = totals_from_tree(total, flock.sites.spec.design)
            flock._restore_scores({TOTAL: total["scores"]} if "scores" in total else {})  # as format 2 has them
            flock.count_members()
        if flock.sums:
            flock.sums = SumTable(flock.sites.outputs, tree.get("sums"))
        flock.issued = msgspec.convert(tree["issued"], tuple[str, ...])
        flock.backups = msgspec.convert(tree["backups"], dict[str, bytes])
        flock.closures, flock.first_ticks = tree["closures"], tree["first_ticks"]
        if tree["recent"]:
            flock.recent, flock.told = Recent.from_tree(tree["recent"]), Told.from_tree(tree["told"])
        else:  # an earlier release kept no rows, so the window for late ones begins here
            flock.recent = Recent.beginning(flock.cutoffs(), tree["standing"])
            flock.told = Told(flock.clock, flock.cutoffs())
        return flock

    def _find_metrics(self) -> Metrics:
        sites, overall = self.scores.compact_figures(self.names)
        if self.totals:
            self.scores.store.add(self.members)
            sites |= self.scores.compact_figures(self.members)[0]
        return laid_out(self.layout, self.options, overall, sites, self.backtest)

    def _places(self, names: Sequence[str], strict: bool) -> dict[str, Place]:
        """With groups, a ring or a complete graph is laid within each."""
        if len(names) == 1 and self.options.has_groups and not self.fleet:  # it is quicker with nothing to share
            return site_places(replace(self.options, graph="none"), names)
        if not (self.layout.group and isinstance(self.options.graph, str)):
            return site_places(self.options, names, strict)
        by_group: dict[str, list[str]] = {}
        for name in names:
            by_group.setdefault(self.groups[name][self.layout.group[0]], []).append(name)
        places = {
            name: place
            for group, own in by_group.items()
            for name, place in site_places(self.options, own, group=group).items()
        }
        return {name: places[name] for name in names}

    def _scores_tree(self) -> Tree:
        return {name: self.scores.site_tree(name) for name in self.scores.store.index}

    def _restore_scores(self, tree: Tree) -> None:
        self.scores.store.add(tree)
        for name, saved in tree.items():
            self.scores.restore(name, saved)

    def _drop_figures(self, name: str) -> None:
        if name in self.scores.store.index:
            self.scores.store.remove(name)
        if self.sums:
            self.sums.forget(name)

    def _drop_latest(self) -> None:
        self.outlooks = {name: Outlook(outlook.future) for name, outlook in self.outlooks.items()}

    def _check_memory(self, places: dict[str, Place], saved: bool) -> None:
        degree = max((len(place.neighbours) for place in places.values()), default=0)
        sites, shares = len(places), any(place.shares for place in places.values())
        each = self.bytes_each(sites, saved, shares, degree)
        cure = "use fewer sites at a time, a shorter --horizon or shorter --seasons"
        if degree:
            cure += ", or --graph none"
        memory.check(sites * each, f"{sites:,} sites of {each / 1e6:,.1f} MB each", cure)
