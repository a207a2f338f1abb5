"""The one driver: named sites that follow one spec. A lone forecaster is one of these with a single site."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from flockcast import trainers
from flockcast.model import alerts
from flockcast.model.alerts import Alert
from flockcast.model.batch import Batch
from flockcast.model.blocks import QUANTILES, Block, Issued, Wanted, nothing_issued
from flockcast.model.bounds import Bounds
from flockcast.model.driver import saving, threads
from flockcast.model.driver.commons import Commons
from flockcast.model.driver.ensemble import Hook, Pipeline, State, ensemble_of, resolve
from flockcast.model.driver.monitoring import Monitoring
from flockcast.model.members import autoregression
from flockcast.model.members.autoregression import carrying, outside
from flockcast.model.outputs import wanted_by
from flockcast.model.rows import BlockMaker, Rows
from flockcast.model.spec import Spec
from flockcast.model.stages import censoring
from flockcast.model.stages import queries as intake
from flockcast.model.stages.covariates import last_given
from flockcast.model.stages.history import ROWS
from flockcast.model.stages.screening import SOUND, patience
from flockcast.options.model import Outputs
from flockcast.sharing.messages import Time
from flockcast.storage import Tree, arrays, migrations, pack
from flockcast.trainers import Learner

LONG_GAP = 20_000  # steps


class Lone(NamedTuple):
    """For one row or one question, in arrays that are laid out once."""

    pipeline: Pipeline
    block: Block
    issued: Issued
    dates: np.ndarray  # the block's, as bytes, or NumPy would copy a field at a time


class Sites:
    """With a `log`, each site keeps that many rows for the common part that it is given; see `Commons`."""

    def __init__(self, spec: Spec, outputs: Outputs, log: int | None = None, threads: int = 1) -> None:
        self.spec, self.log, self.threads = spec, log, threads
        self.plan = ensemble_of(spec.design)
        self.learners: dict[str, Learner] = {}  # of the first step, for a trainer that is not compiled in
        self.longest_gap = max(LONG_GAP, 10 * max(spec.design.seasons, default=0))
        self._store = arrays.SiteArrays(self.plan.blank(log))
        self.commons = Commons(self.plan, self._store, self.pipelines, self._unbind)
        self._layout = BlockMaker(spec.design)
        self._names: dict[int, str] = {}
        self._alerts: list[Alert] = []
        self._hooks: dict[str, Hook] = {} if spec.design.compiled else {autoregression.NAME: self._learn_first_step}
        self.monitoring = Monitoring(spec.design, outputs, self._store)
        self._report(outputs)

    @property
    def outputs(self) -> Outputs:
        return self._outputs

    @outputs.setter
    def outputs(self, outputs: Outputs) -> None:
        before, self.monitoring = self.monitoring, Monitoring(self.spec.design, outputs, self._store)
        for name in self.index:
            self.monitoring.restore(name, before.site_tree(name))
        self._report(outputs)

    @property
    def monitors(self) -> Mapping[str, Any]:
        return self.monitoring.monitors

    def monitored(self, kind: str) -> Any:
        """A monitor's arrays, by the sites' places."""
        return self.monitoring.stores[kind].arrays

    @property
    def state(self) -> State:
        return self._store.arrays

    @property
    def index(self) -> Mapping[str, int]:
        """Each site's place along the first axis of the state."""
        return self._store.index

    @property
    def blank(self) -> State:
        """One new site."""
        return self._store.blank

    def site(self, name: str) -> State:
        """Views of one site's arrays."""
        return self._store.site(name)

    def hook(self, stage: str, hook: Hook | None) -> Hook | None:
        """Give Python a part in a stage, or with None take it away. Returns the hook that the stage had."""
        before = self._hooks.pop(stage, None)
        if hook:
            self._hooks[stage] = hook
        if hook or before:
            self._unbind()
        return before

    def bytes_each(self, log: int | None, in_group: bool = False) -> int:
        """Of one site at most, with that log. Outside a group, a site that shares has its own common part."""
        blanks = self.plan.blank(log), *(store.blank for store in self.monitoring.stores.values())
        common = () if log is None or in_group else self.commons.store.blank
        size = sum(array.nbytes for array in arrays.leaves((blanks, common)))
        if not self.spec.design.compiled:
            size += len(pack(self._new_learner("").state())) * (1 if log is None else 4)  # copies on their way
        return size

    def start_sharing(self, log: int) -> None:
        """Give every site a log of that length."""
        old, self.log = self._store, log
        self._store = old.beside(self.plan.blank(log))
        for name, place in self.index.items():
            arrays.put(self.state[:2], place, old.site(name)[:2])
        self._unbind()

    def reserve(self, count: int) -> None:
        """Allocate for that many sites, so that no later one has to wait while the others are copied."""
        for store in self.stores:
            store.reserve(count)
        self._unbind()

    def add(self, names: Iterable[str]) -> None:
        names, state = [name for name in names if name not in self.index], self.state
        if not self.spec.design.compiled:
            self.learners.update({name: self._new_learner(name) for name in names})
        for store in self.stores:
            store.add(names)
        self._names.update({self.index[name]: name for name in names})
        if self.state is not state:
            self._unbind()

    def remove(self, name: str) -> None:
        self.commons.unlink(name)
        for store in self.stores:
            store.remove(name)
        self.learners.pop(name, None)

    def tick(self, name: str) -> int | None:
        """Of the site's last row."""
        started, tick, _ = self._past.progress.item(self._store.index[name])
        return tick if started else None

    def patiences(self) -> np.ndarray:
        """By place: the ticks without a reading after which a site counts as silent."""
        return patience.py_func(self._past.watch.view(np.recarray)).astype(int)

    def patience(self, name: str) -> int:
        return int(patience.py_func(self._past.watch.view(np.recarray)[self.index[name]]))

    def lay_out(self, rows: Mapping[str, Rows]) -> Block:
        """A run for each site."""
        return self._layout.block({self.index[name]: own for name, own in rows.items()})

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
        issued = self._to_issue(block, runs, self._wanted)
        if not len(issued.alone):
            return issued
        block = self._layout.dated(block, runs)
        taken = block._replace(asked=np.ones_like(block.asked)) if self.monitoring.every_step else block
        if block.censored.any():
            self._observe_censored(taken._replace(runs=runs[runs["count"] > 0]), issued)
        else:
            self._run(taken, self._wanted, issued, new=True)
        self._alerts += alerts.raised(runs, issued.verdicts, self._names)
        self.monitoring.observe(block, issued)
        return issued

    def observe_one(
        self,
        name: str,
        tick: int,
        reading: float,
        covariates: Sequence[float],
        censored: bool = False,
        limits: Sequence[float] = (),
        asked: bool = True,
    ) -> Issued:
        """`observe` for a single row. The next call writes over what it returns."""
        if self.tick(name) != tick - 1:
            self._bridge(name, tick)
        pipeline, block, issued, _ = self._lone(name, tick, new=True)
        block.readings[0] = reading
        block.censored[0] = censored
        block.asked[0] = asked or self.monitoring.every_step
        if limits:
            block.limits[0] = limits
        if covariates:
            block.covariates[0] = covariates
        self._find_bounds(block, block.runs, issued)
        if censored:
            self._observe_censored(block, issued)
        else:
            pipeline.run(new=True)
        self.monitoring.observe(block, issued)
        if issued.verdicts.item(0)[0] != SOUND:
            self._alerts += alerts.raised(block.runs, issued.verdicts, self._names)
        return issued

    def take_alerts(self) -> list[Alert]:
        """Those raised since the last call."""
        taken, self._alerts = self._alerts, []
        return taken

    def forecast(self, name: str, known: np.ndarray | None = None, levels: Sequence[float] | None = None) -> np.ndarray:
        """Bands from the site's last tick, by step. `known` has the future known covariates, by step and column."""
        tick = self.tick(name)
        assert tick is not None
        pipeline, block, issued, _ = self._lone(name, tick, new=False)
        block.covariates[:] = np.nan
        if known is not None and len(known):
            known = known[: self.plan.horizon, : self.plan.known]
            block.covariates[1 : 1 + len(known), : self.plan.known] = known
        if levels is None:
            self._find_bounds(block, block.runs, issued)
            pipeline.run(new=False)
        else:
            wanted = wanted_by(msgspec.structs.replace(self.outputs, quantiles=levels))
            self._run(block, wanted, issued := self._to_issue(block, block.runs, wanted), new=False)
        return issued.bands[:, 0].copy()

    def bounds(self, name: str, known: np.ndarray | None = None) -> np.ndarray | None:
        """Of that forecast, by LEAST and GREATEST and by step, if it has any. The site may have yet to join."""
        has_past = self._bounds.in_columns and name in self.index
        return self._bounds.ahead(known, last_given(self._past.covariates[self.index[name]]) if has_past else None)

    def pipeline(self, rows: int) -> Pipeline:
        """A new one, for so many rows at once."""
        return Pipeline(self.plan, self.state, self.commons.arrays, self.commons.links.arrays[0], self._hooks, rows)

    def pipelines(self) -> list[Pipeline]:
        """One for each thread."""
        while len(self._pipelines) < self.threads:
            self._pipelines.append(self.pipeline(ROWS))
        return self._pipelines[: self.threads]

    def last_question(self) -> Batch:
        """The batch as the last call of `forecast` left it, with each member's part."""
        return self._lones[False].pipeline.batch

    def forecast_block(self, block: Block, runs: np.ndarray) -> Issued:
        """Each run is one tick: its site's last."""
        return self._ask(block._replace(asked=np.ones_like(block.asked)), runs, self._wanted)

    def rewind(self, name: str) -> None:
        """Go back to before the first row, and keep what was learnt. Rows that come again must not be `fresh`."""
        arrays.put(self.state.past, self.index[name], self._store.blank.past)

    # Saving.

    def site_tree(self, name: str) -> Tree:
        """Its arrays are views, so pack it before the site's next row. A group's common part is not in it."""
        learner = self.learners[name].state() if name in self.learners else {}
        common = {"common": self.commons.tree(name)} if self.commons.has_own(name) else {}
        return {
            "arrays": arrays.to_tree(self.site(name)) | common,
            "taught": int(self.commons.link_of(name)["taught"][0]),
            "learner": learner.get("own", learner),
            "monitors": self.monitoring.site_tree(name),
        }

    def restore(self, name: str, tree: Tree, spec: Spec) -> None:
        """Add a site from `site_tree`. If that was saved under another `spec`, it is carried over to this one."""
        if name in self.index:
            arrays.put(self.state, self.index[name], self._store.blank)
        self.add([name])
        self.monitoring.restore(name, tree.get("monitors", {}))
        learner = self.learners.get(name) if tree["learner"] else None
        learner = getattr(learner, "own", learner)  # a protocol keeps its own state
        if spec == self.spec:
            saving.restore(self.plan, self.site(name), tree["arrays"])
            self._restore_common(name, tree["arrays"], None, tree.get("taught"))
            if learner:
                learner.restore(tree["learner"])
            return
        saved, named = migrations.site(tree["arrays"], msgspec.to_builtins(spec))
        spec = Spec.saved(named)
        saving.carry(self.plan, self.site(name), saved, spec)
        self._restore_common(name, saved, spec, None)
        if learner:
            names = self.spec.stages[autoregression.NAME], spec.stages[autoregression.NAME]
            carrying.carry_learner(learner, tree["learner"], carrying.first_step(spec.design.hidden, *names))
        if self.tick(name) is not None:
            self.forecast(name)  # a member that is new catches up with the history

    def to_tree(self, names: Iterable[str]) -> Tree:
        trees = {name: self.site_tree(name) for name in names}
        return {"spec": self.spec, "outputs": self.outputs, "log": self.log, "sites": trees}

    @classmethod
    def like(cls, tree: Tree, spec: Spec | None = None) -> tuple[Self, Spec]:
        """No sites yet, and the spec that those in `tree` were saved under. By default, their design stays."""
        saved, log = Spec.saved(tree["spec"]), msgspec.convert(tree["log"], int | None)
        saving.check_sizes(saved.design, log, tree["sites"])
        return cls(spec or resolve(saved.design), msgspec.convert(tree["outputs"], Outputs), log), saved

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        sites, saved = cls.like(tree)
        sites.reserve(len(tree["sites"]))
        for name, site in tree["sites"].items():
            sites.restore(name, site, saved)
        return sites

    @property
    def stores(self) -> list[arrays.SiteArrays]:
        """They all have the sites in the same places."""
        return [self._store, self.commons.links, *self.monitoring.stores.values()]

    def _restore_common(self, name: str, saved: Tree, spec: Spec | None, taught: int | None) -> None:
        """A group that has learnt nothing yet starts from the first common part that one of its sites brings."""
        commons = self.commons
        if self.log is not None and "common" in saved:
            if commons.name_of(name) is None:
                commons.link(name, None)
            common = commons.name_of(name)
            assert common is not None
            if commons.has_own(name) or not commons.is_taught(common):
                commons.restore(common, saved["common"], spec)
        if taught is not None:
            commons.link_of(name)["taught"] = msgspec.convert(taught, Time)

    def _report(self, outputs: Outputs) -> None:
        self._outputs, self._wanted = outputs, wanted_by(outputs)
        self._bounds = Bounds(outputs, self.spec.design.covariates, self.plan.horizon)
        self._unbind()

    def _new_learner(self, name: str) -> Learner:
        design, member = self.spec.design, self.plan.stages[autoregression.NAME]
        assert isinstance(member, autoregression.Autoregression)
        return trainers.build(design.trainer, member.architecture(), design.seed, name)

    def _learn_first_step(self, batch: Batch, workspace: tuple) -> None:
        width = len(self.spec.stages[autoregression.NAME]["first"])
        outside.learn(
            batch, autoregression.Workspace(*workspace), width, lambda place: self.learners[self._names[place]]
        )

    def _unbind(self) -> None:
        """The arrays or the stages have changed."""
        self._past = intake.Past(*self.state.past["intake"])
        self._pipelines: list[Pipeline] = []
        self._lones: dict[bool, Lone] = {}

    def _lone(self, name: str, tick: int, new: bool) -> Lone:
        if not (lone := self._lones.get(new)):
            pipeline = self.pipeline(rows=1)
            block, issued = self._layout.single(), nothing_issued(self.plan.horizon, self._wanted, 1)
            issued = issued._replace(bounds=self._bounds.fixed(1))
            lone = Lone(pipeline, block, issued, block.dates.view(np.uint8))
            pipeline.aim(lone.block, self._wanted, lone.issued)
            self._lones[new] = lone
        lone.block.runs[0] = self._store.index[name], tick, 1, 0, 0, 0
        lone.dates[:] = self._layout.dates.span(tick, 1 + self.plan.horizon).view(np.uint8)
        return lone

    def _to_issue(self, block: Block, runs: np.ndarray, wanted: Wanted) -> Issued:
        runs["out"] = runs["count"].cumsum() - runs["count"]
        issued = nothing_issued(self.plan.horizon, wanted, rows := int(runs["count"].sum()))
        if wanted is not censoring.WANTED:
            issued = issued._replace(bounds=self._bounds.fixed(rows))
            self._find_bounds(block, runs, issued)
        return issued

    def _find_bounds(self, block: Block, runs: np.ndarray, issued: Issued) -> None:
        if self._bounds.in_columns:
            self._bounds.fill(block, runs, last_given(self._past.covariates[runs["site"]]), issued.bounds)

    def _run(self, block: Block, wanted: Wanted, issued: Issued, new: bool) -> None:
        def work(part: tuple[Pipeline, np.ndarray]) -> None:
            pipeline, runs = part
            pipeline.aim(block._replace(runs=runs), wanted, issued)
            pipeline.run(new)

        runs = block.runs[block.runs["count"] > 0]
        threads.each(work, zip(self.pipelines(), threads.split(runs, self.threads), strict=False))

    def _ask(self, block: Block, runs: np.ndarray, wanted: Wanted) -> Issued:
        issued = self._to_issue(block, runs, wanted)
        if len(issued.alone):
            self._run(self._layout.dated(block, runs), wanted, issued, new=False)
        return issued

    def _observe_censored(self, block: Block, issued: Issued) -> None:
        """A censored row must wait for its own forecast, so the runs go in pieces. It raises no alarm."""
        drawn = block._replace(readings=block.readings.copy())
        first_step = block._replace(asked=np.zeros_like(block.asked))
        for piece in censoring.pieces(block.runs, block.censored):
            bounded = piece[block.censored[piece["row"]]]
            before = bounded[self._past.watch["readings"][bounded["site"]] > 0]
            before["tick"] -= 1
            before["row"] -= 1
            before["count"] = 1
            quantiles = self._ask(first_step, before, censoring.WANTED).bands[QUANTILES:, :, 0].T
            for (site, tick, row), own in zip(before[["site", "tick", "row"]].tolist(), quantiles, strict=True):
                if np.isfinite(bound := block.readings[row + 1]):
                    drawn.readings[row + 1] = censoring.draw(own, bound, self._names[site], tick + 1)
            self._run(drawn._replace(runs=piece), self._wanted, issued, new=True)
            issued.verdicts["actual"][bounded["out"]] = block.readings[bounded["row"]]
            issued.verdicts["alert"][bounded["out"]] = SOUND
            issued.verdicts["suspect"][bounded["out"]] = 0

    def _bridge(self, name: str, start: int) -> None:
        """Give the site a missing row for each tick before `start`. After a very long gap, its past is of no use."""
        while (last := self.tick(name)) is not None and last + 1 != start:
            assert last < start, "a site's rows must come in order"
            if start - last > self.longest_gap:
                self.rewind(name)
                return
            count = min(start - last - 1, 10_000 // self.plan.horizon)
            nothing = np.empty((0, len(self.spec.design.columns)))
            block = self.lay_out({name: Rows(last + 1, np.full(count, np.nan), nothing, asked=np.zeros(count, bool))})
            self.observe_block(block, block.runs)
