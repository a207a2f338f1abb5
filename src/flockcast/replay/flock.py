"""The sites of a replay, and the loop that takes them through time together."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from flockcast import limits, memory
from flockcast.calendar import Calendar
from flockcast.forecasting.sites import Alert, Rows, Sites
from flockcast.layout import Layout
from flockcast.options import Options
from flockcast.replay.alerts import Alerts
from flockcast.replay.sites import Drained, Replay, Stretch
from flockcast.sharing.messages import NEVER
from flockcast.storage import Storable, Tree, arrays
from flockcast.tables import Series, Table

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
    replay: Replay = field(init=False)

    def __post_init__(self) -> None:
        spec = self.options.spec(self.layout, self.calendar)
        self.replay = Replay.new(spec, self.options.outputs(), self.compare)
        self._rows: dict[str, Rows] = {}

    @property
    def sites(self) -> Sites:
        return self.replay.shard.sites

    @property
    def names(self) -> list[str]:
        return list(self.replay.shard.places)

    def cutoffs(self) -> dict[str, int]:
        """Each site's last one."""
        return {name: tick for name in self.names if (tick := self.sites.tick(name)) is not None}

    def final_cutoffs(self) -> dict[str, int]:
        """The same, once what was fed has been replayed."""
        return self.cutoffs() | {name: rows.start + len(rows.readings) - 1 for name, rows in self._rows.items()}

    def revise(self, options: Options) -> None:
        """Take on options that differ only in what may change: the outputs, the edges, and a longer horizon."""
        before, self.options = self.options, options
        if options.horizon != before.horizon:
            self.replay = Replay.from_tree(self.replay.to_tree(), options.spec(self.layout, self.calendar))
        if options.horizon != before.horizon or options.outputs() != before.outputs():
            self.sites.outputs = options.outputs()
            self.outlooks = {name: Outlook(outlook.future) for name, outlook in self.outlooks.items()}

    def feed(self, table: Table, saved: bool) -> list[str]:
        """Give each site its new rows, and let new sites join. Returns notes for the user."""
        old = set(self.names)
        fresh = [name for name in table.sites if name not in old]
        empty = {name for name in fresh if np.isnan(table.sites[name].y).all()}
        notes = [f"Skipped the site {name!r}, which has no readings." for name in sorted(empty)]
        notes += [f"The site {name!r} joins." for name in fresh if old and name not in empty]
        names = sorted({*old, *fresh} - empty)
        places = self.options.places(names, strict=not saved)
        if absent := self.options.absent(names):
            notes.append(f"Sites in --graph that have not joined: {len(absent):,}, such as {min(absent)!r}.")
        self._check_memory(len(names), any(place.neighbours for place in places.values()), saved)
        self.replay.join(places)

        skipped, gaps, revised = 0, {}, 0
        for name in names:
            if series := table.sites.get(name):
                series, last = self._placed(name, series), self.sites.tick(name)
                skipped += 0 if last is None else int(np.isfinite(series.y[: max(last + 1 - series.start, 0)]).sum())
                revised += self._take(name, series)
                if last is not None and name in self._rows and series.start > last + 1:
                    gaps[name] = series.start - last - 1
        if gaps:
            name = max(gaps, key=gaps.__getitem__)
            notes.append(f"Steps missing since the saved state: up to {gaps[name]:,}, at the site {name!r}.")
        if skipped:
            notes.append(f"Skipped {skipped:,} rows at or before their site's last cutoff.")
        if revised:
            notes.append(f"Sites whose latest forecast is made again, from new --known values: {revised:,}.")
        return notes + self._unknown_futures()

    def span(self) -> range:
        """The ticks that are left to replay."""
        rows = self._rows.values()
        return range(
            min((own.start for own in rows), default=0), max((own.start + len(own.readings) for own in rows), default=0)
        )

    def run(self, launch: Launcher) -> Iterator[tuple[int, Drained, Callable[[], None]]]:
        """Yields, now and then, the tick reached, what was made, and a function that brings `replay` up to date."""
        if not (span := self.span()):
            return
        interval = self.replay.shard.interval
        chunk = min(self._chunk(len(self.names)), 1 + len(span) // 20 + 100)
        with launch(self.replay, self._rows) as engine:

            def gather() -> None:
                self.replay = engine.gather()

            for first in span[::chunk]:
                through = min(first + chunk, span.stop) - 1
                for round in exchange_ticks(first if self.clock == NEVER else self.clock + 1, through, interval):
                    engine.learn(round)
                    engine.exchange(round)
                drained = engine.drain(through)
                self.clock = max(self.clock, through)
                for name, stretch in drained.stretches.items():
                    self._keep_outlook(name, stretch)
                yield through, drained._replace(alerts=self.alerts.raised(drained.alerts)), gather
        self._rows = {}

    def latest(self) -> dict[str, Stretch]:
        unknown, latest = np.full(self.options.horizon + 1, np.nan), {}
        for name, tick in self.cutoffs().items():
            future, bands = self.outlooks.get(name) or Outlook(self._no_future())
            if bands is None:
                bands = self.sites.forecast(name, future)
                self.outlooks[name] = Outlook(future, bands)
            latest[name] = Stretch(tick, bands[:, None], unknown)
        return latest

    def stopped(self) -> list[Alert]:
        """Alerts about the sites that the others have left behind."""
        behind = {name: latest for name, latest in self.latest().items() if latest.start < self.clock}
        return self.alerts.stopped(self.sites, behind, self.clock)

    def metrics(self) -> dict[str, Any]:
        sites, overall = self.replay.scores.figures(self.names)
        graph = self.options.graph if isinstance(self.options.graph, str) else "edges"
        options = msgspec.to_builtins(replace(self.options, graph=graph))
        return {"target": self.layout.target, "options": options, "overall": overall, "sites": sites}

    def to_tree(self) -> Tree:
        head = self.layout, self.options, self.calendar, self.compare, self.clock, self.saves
        return {"head": head, "replay": self.replay.to_tree(), "outlooks": self.outlooks, "alerts": self.alerts}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        flock = cls(*msgspec.convert(tree["head"], tuple[Layout, Options, Calendar, bool, int, int]))
        if tree["replay"]:
            flock.replay = Replay.from_tree(tree["replay"], flock.sites.spec)
        flock.outlooks = {name: Outlook(*outlook) for name, outlook in tree["outlooks"].items()}
        flock.alerts = msgspec.convert(tree["alerts"], Alerts)
        return flock

    @classmethod
    def from_version_1(cls, tree: Tree) -> Tree:
        from flockcast import migrations

        return migrations.replay(tree)

    def _placed(self, name: str, series: Series) -> Series:
        """With no times, new rows follow the old."""
        if self.layout.time is not None or self.clock == NEVER:
            return series
        tick = self.sites.tick(name)
        last = self.clock if self.layout.wide or tick is None else tick
        return Series(last + 1 + series.start, series.y, series.covariates)

    def _take(self, name: str, series: Series) -> bool:
        """Take the rows from after the last cutoff to the last reading. Where there is none, the rows may still revise
        the future. Returns whether they did."""
        last, horizon = self.sites.tick(name), self.options.horizon
        readings = series.start + np.flatnonzero(~np.isnan(series.y))
        start = int(readings[0]) if last is None else last + 1
        count = max(int(readings[-1]) + 1 - start, 0) if len(readings) else 0
        if count:
            limits.check("the gap in steps since the saved state", series.start - start, limits.GAP)
        values = _window(
            self.options.covariates(self.layout).table(series.y, series.covariates),
            start - series.start,
            count + horizon,
        )
        if count:
            self._rows[name] = Rows(start, values[:count, 0], values[:, 1:])
            return False
        before = self._padded((self.outlooks.get(name) or Outlook(self._no_future())).future)
        future = values[:, 1 : 1 + before.shape[1]]
        future = np.where(np.isnan(future), before, future)
        if np.array_equal(future, before, equal_nan=True):
            return False
        self.outlooks[name] = Outlook(future)
        return True

    def _keep_outlook(self, name: str, stretch: Stretch) -> None:
        rows = self._rows[name]
        following = stretch.start + stretch.bands.shape[1] - rows.start
        future = rows.covariates[following : following + self.options.horizon, : self.sites.plan.known]
        self.outlooks[name] = Outlook(future.copy(), stretch.bands[:, -1].copy())

    def _no_future(self) -> np.ndarray:
        return np.empty((0, self.sites.plan.known))

    def _padded(self, future: np.ndarray) -> np.ndarray:
        return _window(future, 0, self.options.horizon)

    def _unknown_futures(self) -> list[str]:
        notes, column = [], 0
        for covariate in self.sites.spec.design.covariates:
            lacking = [
                name
                for name, rows in self._rows.items()
                if np.isnan(rows.covariates[len(rows.readings) :, column]).all()
            ]
            if covariate.known and lacking:
                notes.append(
                    f"--known {covariate.name!r} has no future rows at {len(lacking):,} of the sites, "
                    "so the latest forecast takes it to stay as it was. Add rows with an empty target to give them."
                )
            column += covariate.width
        return notes

    def _chunk(self, sites: int) -> int:
        """Ticks between two writes."""
        return max(CHUNK // (sites * self.options.horizon), 8 if self.options.horizon < 100 else 1)

    def _check_memory(self, sites: int, shares: bool, saved: bool) -> None:
        horizon = self.options.horizon
        state = self.sites.bytes_each(self.options.sharing().log if shares else None)
        state += sum(array.nbytes for array in arrays.leaves(self.replay.scores.store.blank))
        copies = 3 if saved else 1  # in the arrays, as bytes, and as the tree between them
        each = copies * state + horizon * (FIGURES_BYTES + self._chunk(max(sites, 1)) * FORECAST_BYTES)
        cure = "use fewer sites at a time, a shorter --horizon or shorter --seasons" + ", or --graph none" * shares
        memory.check(sites * each, f"{sites:,} sites of {each / 1e6:,.1f} MB each", cure)


def exchange_ticks(first: int, last: int, interval: int | None) -> range:
    """The multiples of `interval` from `first` to `last`."""
    return range(first + -first % interval, last + 1, interval) if interval else range(0)


def _window(rows: np.ndarray, start: int, count: int) -> np.ndarray:
    """`count` rows from `start` on, with NaN for those that lie beyond either end."""
    window, inside = np.full((count, rows.shape[1]), np.nan), rows[max(start, 0) : max(start + count, 0)]
    window[max(-start, 0) :][: len(inside)] = inside
    return window
