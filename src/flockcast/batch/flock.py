"""The sites of a replay, and the loop that takes them through time together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from flockcast import memory
from flockcast.batch.alerts import Alerts
from flockcast.batch.sites import Drained, Replay, Stretch
from flockcast.batch.total import TOTAL, Total
from flockcast.batch.windows import window
from flockcast.calendar import Calendar
from flockcast.core.scores import Figures
from flockcast.core.sites import Alert, Rows, Sites
from flockcast.errors import InputError
from flockcast.layout import Layout
from flockcast.options import Options
from flockcast.sharing.messages import NEVER
from flockcast.sharing.signals import protocol as signals
from flockcast.storage import Storable, Tree, arrays

CHUNK = 250_000  # forecasts held before they are written out
FORECAST_BYTES = 200  # of each, while it is
FIGURES_BYTES = 1_200  # of one site's metrics at one step


class Engine(Protocol):
    """Where the sites run: a `Replay` in this process, or actors on Ray."""

    def learn(self, through: int) -> None: ...

    def exchange(self, round: int) -> None: ...

    def drain(self, through: int) -> Drained: ...

    def gather(self) -> Replay: ...


Launcher = Callable[[Replay, Mapping[str, Rows]], AbstractContextManager[Engine]]


def locally(replay: Replay, rows: Mapping[str, Rows], threads: int) -> AbstractContextManager[Engine]:
    replay.shard.sites.threads = threads
    replay.feed(rows)
    return nullcontext(replay)


class Outlook(NamedTuple):
    """A site's latest forecast, and the future covariates that it was made with, by step."""

    future: np.ndarray
    bands: np.ndarray | None = None  # None until it has been made


@dataclass
class Flock(Storable):
    kind = "replay"

    layout: Layout
    options: Options
    calendar: Calendar
    compare: bool  # whether to show what sharing gives, even where that takes a twin for each site
    clock: int = NEVER  # the last tick replayed
    saves: int = 0
    outlooks: dict[str, Outlook] = field(default_factory=dict)
    alerts: Alerts = field(default_factory=Alerts)
    total: Total | None = None
    replay: Replay = field(init=False)

    def __post_init__(self) -> None:
        spec = self.options.spec(self.layout, self.calendar)
        self.replay = Replay.new(spec, self.options.outputs(), self.compare)

    @property
    def sites(self) -> Sites:
        return self.replay.shard.sites

    @property
    def names(self) -> list[str]:
        return list(self.replay.shard.places)

    def cutoffs(self) -> dict[str, int]:
        """Each site's last one."""
        return {name: tick for name in self.names if (tick := self.sites.tick(name)) is not None}

    def final_cutoffs(self, rows: Mapping[str, Rows]) -> dict[str, int]:
        """The same, and the total's, once `rows` have been replayed."""
        cutoffs = self.cutoffs() | {name: own.start + len(own.readings) - 1 for name, own in rows.items()}
        return cutoffs | {TOTAL: max([self.clock, *cutoffs.values()])} if self.total else cutoffs

    def revise(self, options: Options) -> None:
        """Take on options that differ only in what may change: the outputs, the edges, and a longer horizon."""
        before, self.options = self.options, options
        if options.horizon != before.horizon:
            old, spec = self.replay, options.spec(self.layout, self.calendar)
            self.replay = Replay.new(spec, options.outputs(), self.compare)
            self._check_memory(
                len(old.shard.places),
                max((len(place.neighbours) for place in old.shard.places.values()), default=0),
                saved=True,
            )
            self.replay = Replay.from_tree(old.to_tree(), spec)
            self.total = self.total and Total.from_tree(self.total.to_tree(), spec.design)
        if options.horizon != before.horizon or options.outputs() != before.outputs():
            for sites in filter(None, (self.sites, self.replay.twins)):
                sites.outputs = options.outputs()
            self._drop_latest()

    def keep_total(self, wanted: bool) -> None:
        """A total that is new starts from the last tick replayed."""
        if not wanted:
            self.total = None
        elif not self.total:
            self.total = Total(self.sites.spec.design)
            self.total.tick = self.clock
            self._drop_latest()

    def join(self, names: Sequence[str], saved: bool) -> None:
        """Make these the sites. Where the flock is `saved`, an edge may wait for a site of a later night."""
        if self.total and TOTAL in names:
            raise InputError(f"--total adds the site {TOTAL!r}, and there is one already; rename it, or use --no-total")
        places = self.options.places(names, strict=not saved)
        self._check_memory(len(names), max((len(place.neighbours) for place in places.values()), default=0), saved)
        self.replay.join(places)

    def forget(self, names: Iterable[str]) -> None:
        """Drop all that these sites have learnt. One whose rows come again joins as a new site."""
        gone = {self.checked(name, self.names) for name in names}
        self.replay.join(self.options.places(sorted(set(self.names) - gone), strict=False))
        self.alerts.recent = [alert for alert in self.alerts.recent if alert.site not in gone]
        for name in gone:
            self.outlooks.pop(name, None)
            self.alerts.silent.pop(name, None)
            if self.total:
                self.total.held.pop(name, None)
        if left := self.layout.memory:
            kept = [reading for reading in left.readings if reading.site not in gone]
            self.layout = replace(self.layout, memory=replace(left, readings=kept))

    @staticmethod
    def checked(name: object, names: Sequence[str]) -> str:
        if str(name) not in names:
            some = ", ".join(f"{other!r:.40}" for other in names[:3]) + ", …" * (len(names) > 3)
            raise InputError(f"there is no site {name!r:.40}; the sites are {some or 'none yet'}")
        return str(name)

    def span(self, rows: Mapping[str, Rows]) -> range:
        """The ticks to replay. The total has a row for each since its last."""
        if not rows:
            return range(0)
        first = min(own.start for own in rows.values())
        if self.total and self.clock != NEVER:
            first = min(first, self.clock + 1)
        return range(first, max(own.start + len(own.readings) for own in rows.values()))

    def run(self, rows: Mapping[str, Rows], launch: Launcher) -> Iterator[tuple[int, Drained, Callable[[], None]]]:
        """Yields, now and then, the tick reached, what was made, and a function that brings `replay` up to date."""
        if not (span := self.span(rows)):
            return
        if self.total:
            self.latest()  # so that it holds each site's
        interval = self.replay.shard.interval
        chunk = min(self._chunk(len(self.names)), 1 + len(span) // 20 + 100)
        with launch(self.replay, rows) as engine:

            def gather() -> None:
                self.replay = engine.gather()

            for first in span[::chunk]:
                through = min(first + chunk, span.stop) - 1
                for round in exchange_ticks(first if self.clock == NEVER else self.clock + 1, through, interval):
                    engine.learn(round)
                    engine.exchange(round)
                stretches, alerts = engine.drain(through)
                self.clock = max(self.clock, through)
                for name, stretch in stretches.items():
                    self._keep_outlook(name, rows[name], stretch)
                if self.total and (total := self.total.add(through, stretches, rows, self.sites.outputs)):
                    stretches[TOTAL] = total
                yield through, Drained(stretches, self.alerts.raised(alerts)), gather

    def future(self, name: str, revised: np.ndarray | None = None) -> np.ndarray:
        """The site's known covariates after its last cutoff, by step, with any values that are `revised`."""
        horizon, known = self.options.horizon, self.sites.plan.known
        future = window(self.outlooks[name].future if name in self.outlooks else np.empty((0, known)), 0, horizon)
        if revised is None:
            return future
        revised = window(revised[:, :known], 0, horizon)
        return np.where(np.isnan(revised), future, revised)

    def latest(self) -> dict[str, Stretch]:
        """Each site's last forecast, and then the total's."""
        unknown, latest = np.full(self.options.horizon + 1, np.nan), {}
        for name, tick in self.cutoffs().items():
            bands = self.outlooks[name].bands if name in self.outlooks else None
            if bands is None:
                bands = self.sites.forecast(name, self.future(name))
                self.outlooks[name] = Outlook(self.future(name), bands)
                if self.total:
                    self.total.hold(name, tick, bands)
            latest[name] = Stretch(tick, bands[:, None], unknown)
        if self.total and (bands := self.total.latest(self.sites.outputs)) is not None:
            latest[TOTAL] = Stretch(self.total.tick, bands[:, None], unknown)
        return latest

    def stopped(self) -> list[Alert]:
        """Alerts about the sites that the others have left behind."""
        behind = {name: latest for name, latest in self.latest().items() if latest.start < self.clock}
        return self.alerts.stopped(self.sites, behind, self.clock)

    def metrics(self) -> dict[str, Any]:
        sites, overall = self.replay.scores.figures(self.names)
        if self.total:
            sites |= self.total.scores.figures([TOTAL])[0]
        graph = self.options.graph if isinstance(self.options.graph, str) else "edges"
        options = msgspec.to_builtins(replace(self.options, graph=graph))
        metrics = {"target": self.layout.target, "options": options, "overall": overall, "sites": sites}
        return metrics | {"worst_step": _worst_step(overall)}

    def to_tree(self) -> Tree:
        head = self.layout, self.options, self.calendar, self.compare, self.clock, self.saves
        tree = {"head": head, "replay": self.replay.to_tree(), "outlooks": self.outlooks, "alerts": self.alerts}
        return tree | {"total": self.total and self.total.to_tree()}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        flock = cls(*msgspec.convert(tree["head"], tuple[Layout, Options, Calendar, bool, int, int]))
        if tree["replay"]:
            flock.replay = Replay.from_tree(tree["replay"], flock.sites.spec)
        flock.outlooks = {name: Outlook(*outlook) for name, outlook in tree["outlooks"].items()}
        flock.alerts = msgspec.convert(tree["alerts"], Alerts)
        if tree.get("total"):
            flock.total = Total.from_tree(tree["total"], flock.sites.spec.design)
        return flock

    @classmethod
    def from_version_1(cls, tree: Tree) -> Tree:
        from flockcast import migrations

        return migrations.replay(tree)

    def _drop_latest(self) -> None:
        self.outlooks = {name: Outlook(outlook.future) for name, outlook in self.outlooks.items()}

    def _keep_outlook(self, name: str, rows: Rows, stretch: Stretch) -> None:
        following = stretch.start + stretch.bands.shape[1] - rows.start
        future = rows.covariates[following : following + self.options.horizon, : self.sites.plan.known]
        self.outlooks[name] = Outlook(future.copy(), stretch.bands[:, -1].copy())

    def _chunk(self, sites: int) -> int:
        """Ticks between two writes."""
        return max(CHUNK // (sites * self.options.horizon), 8 if self.options.horizon < 100 else 1)

    def _check_memory(self, sites: int, degree: int, saved: bool) -> None:
        horizon, shares = self.options.horizon, degree > 0
        state = self.sites.bytes_each(self.options.sharing().log if shares else None)
        state += sum(array.nbytes for array in arrays.leaves(self.replay.scores.store.blank))
        state += signals.bytes_each(horizon, degree) if shares and self.options.sharing().signals else 0
        copies = 3 if saved else 1  # in the arrays, as bytes, and as the tree between them
        each = copies * state + horizon * (FIGURES_BYTES + self._chunk(max(sites, 1)) * FORECAST_BYTES)
        cure = "use fewer sites at a time, a shorter --horizon or shorter --seasons" + ", or --graph none" * shares
        memory.check(sites * each, f"{sites:,} sites of {each / 1e6:,.1f} MB each", cure)


def exchange_ticks(first: int, last: int, interval: int | None) -> range:
    """The multiples of `interval` from `first` to `last`."""
    return range(first + -first % interval, last + 1, interval) if interval else range(0)


def _worst_step(overall: Figures) -> dict[str, float | None] | None:
    """The step whose interval held least often, over all sites."""
    scored = {step: coverage for step, figures in overall.items() if (coverage := figures["coverage"]) is not None}
    step = min(scored, key=scored.__getitem__, default=None)
    return None if step is None else {"step": int(step), "coverage": scored[step]}
