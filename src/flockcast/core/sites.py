"""Named sites that follow one spec. A lone forecaster is one of these with a single site."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self, TypeVar

import msgspec
import numpy as np

from flockcast import monitors, trainers
from flockcast.calendar.dates import Dates
from flockcast.core import learning, outside, samples, state, step, upgrade, vetting
from flockcast.core.blocks import RUN, Block, Issued, Samples, batches, no_samples, nothing_issued
from flockcast.core.outputs import Outputs
from flockcast.core.screening import KINDS, SOUND, patience
from flockcast.core.spec import Spec, resolve
from flockcast.core.state import Bound, Past
from flockcast.storage import Tree, arrays, pack
from flockcast.trainers import Learner

BATCH = 2048  # forecasts made at once, so that their samples stay in the cache
LONG_GAP = 20_000  # steps
Part = TypeVar("Part")


class Rows(NamedTuple):
    """Successive ticks of one site, later than its last. NaN is missing."""

    start: int
    readings: np.ndarray
    covariates: np.ndarray  # by row and column. It may go on past the readings, with the future known ones
    fresh: np.ndarray | None = None  # whether the weights have yet to learn each row; by default they have
    asked: np.ndarray | None = None  # whether every step is to be forecast from each row; by default it is
    censored: np.ndarray | None = None  # whether each reading is only a lower bound; by default none is
    # By row, step and known column: the row's known covariates as they were forecast that many steps before it. It goes
    # on past the readings, as `covariates` does. NaN holds the last value. By default they were known exactly.
    expected: np.ndarray | None = None
    limits: np.ndarray | None = None  # by row: the upper and the lower limit to warn of. NaN holds the last


class Alert(NamedTuple):
    """The band is the one that was made a step before."""

    site: str
    tick: int
    kind: str  # of `suspects.KINDS`
    actual: float
    forecast: float
    lower: float
    upper: float


class Sites:
    """With a `log`, each site also has shared heads, and keeps that many samples to bring a neighbour's up to date."""

    def __init__(self, spec: Spec, outputs: Outputs, log: int | None = None, threads: int = 1) -> None:
        self.spec, self.log, self.threads = spec, log, threads
        self.plan, blank = state.build(spec, log)
        self.learners: dict[str, Learner] = {}  # of the first step, for a trainer that is not compiled in
        self._store = arrays.SiteArrays(blank)
        self._alerts: list[Alert] = []
        self.monitors: dict[str, monitors.Monitor] = {}
        self._monitored: dict[str, arrays.SiteArrays] = {}
        self.outputs = outputs
        self._rebind()
        self._dates = Dates(spec.design.calendar, spec.design.holidays)
        self.stages = step.Stages(heads=[] if spec.design.compiled else [self._learn_first_step], hints=[])
        self._columns = len(spec.design.columns)
        self.longest_gap = max(LONG_GAP, 10 * max(spec.design.seasons, default=0))
        self._batch = max(BATCH // spec.design.horizon, 8)

    @property
    def outputs(self) -> Outputs:
        return self._outputs

    @outputs.setter
    def outputs(self, outputs: Outputs) -> None:
        self._outputs, self._wanted = outputs, outputs.wanted()
        self._one_row: step.Work | None = None
        saved = {name: self._monitor_trees(name) for name in self.index}
        self.monitors = monitors.build(self.spec.design, outputs)
        self._monitored = {kind: self._store.beside(monitor.blank) for kind, monitor in self.monitors.items()}
        for name, trees in saved.items():
            self._restore_monitors(name, trees)

    def monitored(self, kind: str) -> Any:
        """A monitor's arrays, by the sites' places."""
        return self._monitored[kind].arrays

    def _monitor_trees(self, name: str) -> Tree:
        return {kind: arrays.to_tree(store.site(name)) for kind, store in self._monitored.items()}

    def _restore_monitors(self, name: str, trees: Tree) -> None:
        for kind, monitor in self.monitors.items():
            arrays.put(self._monitored[kind].site(name), 0, monitor.blank)
            if kind in trees:
                monitor.restore(self._monitored[kind].site(name), trees[kind])

    def _monitor(self, block: Block, issued: Issued) -> None:
        for kind, monitor in self.monitors.items():
            monitor.observe(self._monitored[kind].arrays, block, issued)

    @property
    def state(self) -> state.State:
        return self._store.arrays

    @property
    def bound(self) -> Bound:
        """The plan and the state, as a stage's kernel takes them."""
        return self._bound

    @property
    def index(self) -> Mapping[str, int]:
        """Each site's place along the first axis of the state."""
        return self._store.index

    def bytes_each(self, log: int | None) -> int:
        """Of one site, were it to have that log."""
        size = sum(array.nbytes for array in arrays.leaves(state.build(self.spec, log)[1]))
        if not self.spec.design.compiled:
            size += len(pack(self._new_learner("").state())) * (1 if log is None else 4)  # copies on their way
        return size

    def start_sharing(self, log: int) -> None:
        """Give every site shared heads, and a log of that length."""
        old, self.log = self._store, log
        self._store = arrays.SiteArrays(state.build(self.spec, log)[1])
        self._store = old.beside(self._store.blank)
        for name, place in self.index.items():
            arrays.put(self.state.past, place, old.site(name).past)
            arrays.put(self.state.learnt, place, old.site(name).learnt)
        self._rebind()

    def reserve(self, count: int) -> None:
        """Make room for that many sites, so that no later one has to wait while the others are copied."""
        for store in (self._store, *self._monitored.values()):
            store.reserve(count)
        self._rebind()

    def add(self, names: Iterable[str]) -> None:
        names = [name for name in names if name not in self.index]
        if not self.spec.design.compiled:
            self.learners.update({name: self._new_learner(name) for name in names})
        for store in (self._store, *self._monitored.values()):
            store.add(names)
        self._rebind()

    def remove(self, name: str) -> None:
        for store in (self._store, *self._monitored.values()):
            store.remove(name)
        self.learners.pop(name, None)

    def tick(self, name: str) -> int | None:
        """Of the site's last row."""
        started, tick, _ = self._store.arrays.past.progress.item(self._store.index[name])
        return tick if started else None

    def patience(self, name: str) -> int:
        """The ticks without a reading after which the site counts as silent."""
        return int(patience.py_func(self.state.past.watch.view(np.recarray)[self.index[name]]))

    def observe(self, rows: Mapping[str, Rows]) -> dict[str, Issued]:
        """Learn each site's rows, after any gap before them. Returns the forecasts from each."""
        for name, own in rows.items():
            self._bridge(name, own.start)
        block = self.lay_out(rows)
        issued = self.observe_block(block, block.runs)
        spans = (slice(run["out"], run["out"] + run["count"]) for run in block.runs)
        return {
            name: Issued(issued.bands[:, span], issued.alone[span], issued.verdicts[span])
            for name, span in zip(rows, spans, strict=True)
        }

    def observe_block(self, block: Block, runs: np.ndarray) -> Issued:
        """Learn these runs of the block's rows, each from its site's next tick. It sets their `date` and `out`."""
        issued = self._in_batches(step.observe, block, runs, samples_each=2)
        self._note_alerts(runs, issued.verdicts)
        if not any(monitor.every_step for monitor in self.monitors.values()):
            rows = np.arange(len(issued.alone)) + (runs["row"] - runs["out"]).repeat(runs["count"])
            issued.bands[:, ~block.asked[rows], 1:] = np.nan
        if len(runs):
            self._monitor(block._replace(runs=runs, dates=self._date(runs)), issued)
        return issued

    def observe_one(
        self,
        name: str,
        tick: int,
        reading: float,
        covariates: Sequence[float],
        censored: bool = False,
        limits: Sequence[float] = (),
    ) -> Issued:
        """`observe` for a single row, in arrays that are laid out once. The next call writes over what it returns."""
        if self.tick(name) != tick - 1:
            self._bridge(name, tick)
        if self._one_row is None:
            issued = nothing_issued(self.plan, self._wanted, 1)
            self._one_row = step.work(
                self._bound, self._single(name, tick), no_samples(self.plan, 2), self._wanted, issued
            )
        block, _, issued, _ = self._one_row
        block.runs[0] = self.index[name], tick, 1, 0, 0, 0
        block.readings[0] = reading
        block.censored[0] = censored
        if limits:
            block.limits[0] = limits
        if covariates:
            block.covariates[0] = covariates
        dates = self._dates.span(tick, len(block.dates))
        block.dates.view(np.uint8)[:] = dates.view(np.uint8)  # as bytes, or NumPy would copy a field at a time
        step.observe(self._one_row, self.stages)
        self._monitor(block, issued)
        if issued.verdicts["alert"][0] != SOUND:
            self._note_alerts(block.runs, issued.verdicts)
        return issued

    def take_alerts(self) -> list[Alert]:
        """Those raised since the last call."""
        alerts, self._alerts = self._alerts, []
        return alerts

    def forecast(self, name: str, known: np.ndarray | None = None, levels: Sequence[float] | None = None) -> np.ndarray:
        """Bands from the site's last tick, by step. `known` has the future known covariates, by step and column."""
        wanted = self._wanted if levels is None else msgspec.structs.replace(self.outputs, quantiles=levels).wanted()
        block, issued = self._question(name, known), nothing_issued(self.plan, wanted, 1)
        step.forecast(step.work(self._bound, block, no_samples(self.plan, 1), wanted, issued), self.stages)
        return issued.bands[:, 0]

    def forecast_block(self, block: Block, runs: np.ndarray) -> Issued:
        """Each run is one tick: its site's last."""
        return self._in_batches(step.forecast, block, runs, samples_each=1)

    def lay_out(self, rows: Mapping[str, Rows]) -> Block:
        """A run for each site. The dates are left until it is known which runs are wanted."""
        runs = np.zeros(len(rows), RUN)
        runs["site"] = [self.index[name] for name in rows]
        runs["tick"] = [own.start for own in rows.values()]
        runs["count"] = [len(own.readings) for own in rows.values()]
        lengths = runs["count"] + self.plan.horizon
        runs["row"] = lengths.cumsum() - lengths
        readings, fresh = np.full(lengths.sum(), np.nan), np.ones(lengths.sum(), bool)
        covariates = np.full((lengths.sum(), self._columns), np.nan)
        asked, censored = np.ones(lengths.sum(), bool), np.zeros(lengths.sum(), bool)
        forecast = any(own.expected is not None for own in rows.values())
        expected = np.full((lengths.sum() * forecast, self.plan.horizon, self.plan.known), np.nan)
        limited = any(own.limits is not None for own in rows.values())
        limits = np.full((lengths.sum() * limited, 2), np.nan)
        for own, row, length in zip(rows.values(), runs["row"].tolist(), lengths.tolist(), strict=True):
            readings[row : row + len(own.readings)] = own.readings
            covariates[row : row + min(len(own.covariates), length)] = own.covariates[:length]
            for into, given in (
                (fresh, own.fresh),
                (asked, own.asked),
                (censored, own.censored),
                (expected, own.expected),
                (limits, own.limits),
            ):
                if given is not None:
                    into[row : row + min(len(given), length)] = given[:length]
        return Block(runs, readings, covariates, fresh, asked, censored, expected, self._dates.span(0, 0), limits)

    def past(self, name: str) -> Past:
        """A copy of all that the site remembers of its rows, without what it has learnt from them."""
        return arrays.each(np.copy, self._store.site(name).past)

    def rewind(self, name: str, past: Past | None = None) -> None:
        """Go back to `past`, or to before the first row. Rows that come again must not be `fresh`."""
        arrays.put(self.state.past, self.index[name], past or self._store.blank.past)

    @property
    def shared_weights(self) -> list[np.ndarray]:
        return [heads.weights for heads in self.state.shared.filters if heads.weights.size]

    @property
    def shared_covariances(self) -> list[np.ndarray]:
        return [heads.covariance for heads in self.state.shared.filters if heads.weights.size]

    @property
    def shared_effects(self) -> list[np.ndarray]:
        return [self.state.shared.effects] if self.plan.has_effects else []

    def adopted(self, places: np.ndarray, rounds: np.ndarray, ages: np.ndarray) -> None:
        """These sites' shared heads have come from elsewhere, and know of rows up to those rounds."""
        since = self.state.shared.since
        self.state.shared.ages[places] = ages
        since[places] = np.where(since[places] == state.NEVER_ADOPTED, rounds, np.maximum(since[places], rounds))

    def absorb(self, places: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `learning.absorb`."""
        parts = zip(np.array_split(places, self.threads), np.array_split(after, self.threads), strict=True)
        counts, latest = zip(*self.in_threads(lambda part: learning.absorb(self._bound, *part), parts), strict=True)
        return np.concatenate(counts), np.concatenate(latest)

    def in_threads(self, work: Callable[[Part], object], parts: Iterable[Part]) -> list:
        """The kernels release the GIL."""
        if self.threads == 1:
            return [work(part) for part in parts]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(work, parts))

    def site_tree(self, name: str) -> Tree:
        """Its arrays are views, so pack it before the site's next row."""
        learner = self.learners[name].state() if name in self.learners else {}
        return {
            "arrays": arrays.to_tree(self._store.site(name)),
            "learner": learner.get("own", learner),
            "monitors": self._monitor_trees(name),
        }

    def restore(self, name: str, tree: Tree, spec: Spec) -> None:
        """Add a site from `site_tree`. If that was saved under another `spec`, it is carried over to this one."""
        if name not in self.index:
            self.add([name])
        site, learner = self._store.site(name), self.learners.get(name)
        learner = getattr(learner, "own", learner)  # a protocol keeps its own state
        self._restore_monitors(name, tree.get("monitors", {}))
        if spec != self.spec:
            readings = upgrade.carry(tree, spec, self.spec, site, learner)
            vetting.check_places(site, self.plan.seasons)
            if (tick := self.tick(name)) is not None:
                samples.resume(self._bound, self.index[name], readings, self._dates.span(tick, 1 + self.plan.horizon))
            return
        arrays.restore(site.past, tree["arrays"]["past"])
        arrays.restore(site.learnt, tree["arrays"]["learnt"])
        vetting.check_places(site, self.plan.seasons)
        if tree["arrays"]["shared"]["log"]["ticks"].shape == site.shared.log.ticks.shape:  # it may share only now
            arrays.restore(site.shared, tree["arrays"]["shared"])
        if learner:
            learner.restore(tree["learner"])

    def to_tree(self, names: Iterable[str]) -> Tree:
        trees = {name: self.site_tree(name) for name in names}
        return {"spec": self.spec, "outputs": self.outputs, "log": self.log, "sites": trees}

    @classmethod
    def like(cls, tree: Tree, spec: Spec | None = None) -> tuple[Self, Spec]:
        """No sites yet, and the spec that those in `tree` were saved under. By default, their design stays."""
        saved, log = Spec.saved(tree["spec"]), msgspec.convert(tree["log"], int | None)
        vetting.check_sizes(saved.design, log, tree["sites"])
        return cls(spec or resolve(saved.design), msgspec.convert(tree["outputs"], Outputs), log), saved

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        sites, saved = cls.like(tree)
        sites.add(tree["sites"])
        for name, site in tree["sites"].items():
            sites.restore(name, site, saved)
        return sites

    def _new_learner(self, name: str) -> Learner:
        design = self.spec.design
        return trainers.build(design.trainer, state.architecture(self.spec, first=True), design.seed, name)

    def _rebind(self) -> None:
        self._names = {place: name for name, place in self.index.items()}
        self._bound = state.bind(self.plan, self.state)
        self._one_row = None

    def _note_alerts(self, runs: np.ndarray, verdicts: np.ndarray) -> None:
        for row in np.flatnonzero(verdicts["alert"] != SOUND):
            run = runs[runs["out"].searchsorted(row, "right") - 1]
            kind, *values = verdicts[["alert", "actual", "forecast", "lower", "upper"]][row].item()
            self._alerts.append(
                Alert(self._names[run["site"]], int(run["tick"] + row - run["out"]), KINDS[kind], *values)
            )

    def _single(self, name: str, tick: int) -> Block:
        length = 1 + self.plan.horizon
        return Block(
            runs=np.array([(self.index[name], tick, 1, 0, 0, 0)], RUN),
            readings=np.empty(length),
            covariates=np.full((length, self._columns), np.nan),
            fresh=_FRESH,
            asked=_FRESH,
            censored=np.zeros(1, bool),
            expected=np.empty((0, self.plan.horizon, self.plan.known)),
            dates=self._dates.span(tick, length).copy(),
            limits=np.full((1, 2), np.nan),
        )

    def _question(self, name: str, known: np.ndarray | None) -> Block:
        tick = self.tick(name)
        assert tick is not None
        block = self._single(name, tick)
        if known is not None and len(known):
            known = known[: self.plan.horizon, : self.plan.known]
            block.covariates[1 : 1 + len(known), : self.plan.known] = known
        return block

    def _in_batches(self, verb: step.Verb, block: Block, runs: np.ndarray, samples_each: int) -> Issued:
        runs["out"] = runs["count"].cumsum() - runs["count"]
        issued = nothing_issued(self.plan, self._wanted, int(runs["count"].sum()))
        block = block._replace(dates=self._date(runs)) if len(runs) else block

        def work(part: np.ndarray) -> None:
            for batch in batches(part, self._batch):
                room = no_samples(self.plan, samples_each * int(batch["count"].sum()))
                verb(step.work(self._bound, block._replace(runs=batch), room, self._wanted, issued), self.stages)

        self.in_threads(work, np.array_split(runs, self.threads))
        return issued

    def _date(self, runs: np.ndarray) -> np.ndarray:
        """The dates that the runs need. Each is told where its own begin."""
        lengths = runs["count"] + self.plan.horizon
        first, end = int(runs["tick"].min()), int((runs["tick"] + lengths).max())
        if end - first <= lengths.sum():
            runs["date"] = runs["tick"] - first
            return self._dates.span(first, end - first)
        runs["date"] = lengths.cumsum() - lengths  # the sites are far apart in time
        return np.concatenate(
            [self._dates.span(*span) for span in zip(runs["tick"].tolist(), lengths.tolist(), strict=True)]
        )

    def _bridge(self, name: str, start: int) -> None:
        """Give the site a missing row for each tick before `start`. After a very long gap, its past is of no use."""
        while (last := self.tick(name)) is not None and last + 1 != start:
            assert last < start, "a site's rows must come in order"
            if start - last > self.longest_gap:
                self.rewind(name)
                return
            missing = Rows(
                last + 1,
                np.full(min(start - last - 1, 10_000 // self.plan.horizon), np.nan),
                np.empty((0, self._columns)),
            )
            block = self.lay_out({name: missing})
            self.observe_block(block, block.runs)

    def _learn_first_step(self, samples: Samples) -> None:
        outside.learn(samples, lambda place: self.learners[self._names[place]])


_FRESH = np.ones(1, bool)
