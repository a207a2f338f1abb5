"""The one driver: it gives sites their rows and asks for their forecasts. A lone forecaster has a single site."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from flockcast.model import alerts
from flockcast.model.alerts import Alert
from flockcast.model.batch import Batch
from flockcast.model.bounds import Bounds
from flockcast.model.driver import threads
from flockcast.model.driver.ensemble import Pipeline
from flockcast.model.driver.roster import Roster
from flockcast.model.outputs import wanted_by
from flockcast.model.panels import QUANTILES, Issued, Panel, Wanted, nothing_issued
from flockcast.model.rows import PanelMaker, Rows
from flockcast.model.spec import Spec
from flockcast.model.stages import censoring
from flockcast.model.stages.covariates import last_given
from flockcast.model.stages.screening import SOUND
from flockcast.options.model import Outputs
from flockcast.storage import Tree

LONG_GAP = 20_000  # steps
_ONLY_RUN = range(1)


class Lone(NamedTuple):
    """For one row or one question, in arrays that are laid out once."""

    pipeline: Pipeline
    panel: Panel
    issued: Issued
    dates: np.ndarray  # the panel's, as bytes, or NumPy would copy a field at a time


class Sites(Roster):
    def __init__(self, spec: Spec, outputs: Outputs, log: int | None = None, threads: int = 1) -> None:
        super().__init__(spec, outputs, log, threads)
        self.longest_gap = max(LONG_GAP, 10 * max(spec.design.seasons, default=0))
        self._layout = PanelMaker(spec.design)
        self._alerts: list[Alert] = []

    def lay_out(self, rows: Mapping[str, Rows]) -> Panel:
        """A run for each site."""
        return self._layout.panel({self.index[name]: own for name, own in rows.items()})

    def observe(self, rows: Mapping[str, Rows]) -> dict[str, Issued]:
        """Learn each site's rows, after any gap before them. Returns the forecasts from each."""
        for name, own in rows.items():
            self._bridge(name, own.start)
        panel = self.lay_out(rows)
        issued = self.observe_panel(panel, panel.runs)
        spans = (slice(run["out"], run["out"] + run["count"]) for run in panel.runs)
        return {
            name: Issued(issued.bands[:, span], issued.alone[span], issued.verdicts[span])
            for name, span in zip(rows, spans, strict=True)
        }

    def observe_panel(self, panel: Panel, runs: np.ndarray) -> Issued:
        """Learn these runs of the panel's rows, each from its site's next tick. It sets their `date` and `out`."""
        issued = self._to_issue(panel, runs, self._wanted)
        if not len(issued.alone):
            return issued
        panel = self._layout.dated(panel, runs)
        taken = panel._replace(asked=np.ones_like(panel.asked)) if self.monitoring.every_step else panel
        if panel.censored.any():
            self._observe_censored(taken._replace(runs=runs[runs["count"] > 0]), issued)
        else:
            self._run(taken, self._wanted, issued, new=True)
        self._alerts += alerts.raised(runs, issued.verdicts, self._names)
        self.monitoring.observe_in_threads(panel, issued, self.threads)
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
        pipeline, panel, issued, _ = self._lone(name, tick, new=True)
        panel.readings[0] = reading
        panel.censored[0] = censored
        panel.asked[0] = asked or self.monitoring.every_step
        if limits:
            panel.limits[0] = limits
        if covariates:
            panel.covariates[0] = covariates
        self._find_bounds(panel, panel.runs, issued)
        if censored:
            self._observe_censored(panel, issued)
        else:
            pipeline.run(_ONLY_RUN, new=True)
        self.monitoring.observe(panel, issued)
        if issued.verdicts.item(0)[0] != SOUND:
            self._alerts += alerts.raised(panel.runs, issued.verdicts, self._names)
        return issued

    def take_alerts(self) -> list[Alert]:
        """Those raised since the last call."""
        taken, self._alerts = self._alerts, []
        return taken

    def forecast(self, name: str, known: np.ndarray | None = None, levels: Sequence[float] | None = None) -> np.ndarray:
        """Bands from the site's last tick, by step. `known` has the future known covariates, by step and column."""
        tick = self.tick(name)
        assert tick is not None
        pipeline, panel, issued, _ = self._lone(name, tick, new=False)
        panel.covariates[:] = np.nan
        if known is not None and len(known):
            known = known[: self.plan.horizon, : self.plan.known]
            panel.covariates[1 : 1 + len(known), : self.plan.known] = known
        if levels is None:
            self._find_bounds(panel, panel.runs, issued)
            pipeline.run(_ONLY_RUN, new=False)
        else:
            wanted = wanted_by(msgspec.structs.replace(self.outputs, quantiles=levels))
            self._run(panel, wanted, issued := self._to_issue(panel, panel.runs, wanted), new=False)
        return issued.bands[:, 0].copy()

    def bounds(self, name: str, known: np.ndarray | None = None) -> np.ndarray | None:
        """Of that forecast, by LEAST and GREATEST and by step, if it has any. The site may have yet to join."""
        has_past = self._bounds.in_columns and name in self.index
        return self._bounds.ahead(known, last_given(self._past.covariates[self.index[name]]) if has_past else None)

    def last_question(self) -> Batch:
        """The batch as the last call of `forecast` left it, with each member's part."""
        return self._lones[False].pipeline.batch

    def forecast_panel(self, panel: Panel, runs: np.ndarray) -> Issued:
        """Each run is one tick: its site's last."""
        return self._ask(panel._replace(asked=np.ones_like(panel.asked)), runs, self._wanted)

    def restore(self, name: str, tree: Tree, spec: Spec) -> None:
        super().restore(name, tree, spec)
        if spec != self.spec and self.tick(name) is not None:
            self.forecast(name)  # a member that is new catches up with the history

    def _unbind(self) -> None:
        super()._unbind()
        self._wanted = wanted_by(self.outputs)
        self._bounds = Bounds(self.outputs, self.spec.design.covariates, self.plan.horizon)
        self._lones: dict[bool, Lone] = {}

    def _lone(self, name: str, tick: int, new: bool) -> Lone:
        if not (lone := self._lones.get(new)):
            pipeline = self.pipeline(rows=1)
            panel, issued = self._layout.single(), nothing_issued(self.plan.horizon, self._wanted, 1)
            issued = issued._replace(bounds=self._bounds.fixed(1))
            lone = Lone(pipeline, panel, issued, panel.dates.view(np.uint8))
            pipeline.aim(lone.panel, self._wanted, lone.issued)
            self._lones[new] = lone
        lone.panel.runs[0] = self._store.index[name], tick, 1, 0, 0, 0
        lone.dates[:] = self._layout.dates.span(tick, 1 + self.plan.horizon).view(np.uint8)
        return lone

    def _to_issue(self, panel: Panel, runs: np.ndarray, wanted: Wanted) -> Issued:
        runs["out"] = runs["count"].cumsum() - runs["count"]
        issued = nothing_issued(self.plan.horizon, wanted, rows := int(runs["count"].sum()))
        if wanted is not censoring.WANTED:
            issued = issued._replace(bounds=self._bounds.fixed(rows))
            self._find_bounds(panel, runs, issued)
        return issued

    def _find_bounds(self, panel: Panel, runs: np.ndarray, issued: Issued) -> None:
        if self._bounds.in_columns:
            self._bounds.fill(panel, runs, last_given(self._past.covariates[runs["site"]]), issued.bounds)

    def _run(self, panel: Panel, wanted: Wanted, issued: Issued, new: bool) -> None:
        panel = panel._replace(runs=panel.runs[panel.runs["count"] > 0])
        pipelines = self.pipelines()[: max(len(panel.runs), 1)]
        for pipeline in pipelines:
            pipeline.aim(panel, wanted, issued)
        threads.share(partial(Pipeline.run, new=new), pipelines, threads.shrinking(len(panel.runs), len(pipelines)))

    def _ask(self, panel: Panel, runs: np.ndarray, wanted: Wanted) -> Issued:
        issued = self._to_issue(panel, runs, wanted)
        if len(issued.alone):
            self._run(self._layout.dated(panel, runs), wanted, issued, new=False)
        return issued

    def _observe_censored(self, panel: Panel, issued: Issued) -> None:
        """A censored row must wait for its own forecast, so the runs go in pieces. It raises no alarm."""
        drawn = panel._replace(readings=panel.readings.copy())
        first_step = panel._replace(asked=np.zeros_like(panel.asked))
        for piece in censoring.pieces(panel.runs, panel.censored):
            bounded = piece[panel.censored[piece["row"]]]
            before = bounded[self._past.watch["readings"][bounded["site"]] > 0]
            before["tick"] -= 1
            before["row"] -= 1
            before["count"] = 1
            quantiles = self._ask(first_step, before, censoring.WANTED).bands[QUANTILES:, :, 0].T
            for (site, tick, row), own in zip(before[["site", "tick", "row"]].tolist(), quantiles, strict=True):
                if np.isfinite(bound := panel.readings[row + 1]):
                    drawn.readings[row + 1] = censoring.draw(own, bound, self._names[site], tick + 1)
            self._run(drawn._replace(runs=piece), self._wanted, issued, new=True)
            issued.verdicts["actual"][bounded["out"]] = panel.readings[bounded["row"]]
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
            panel = self.lay_out({name: Rows(last + 1, np.full(count, np.nan), nothing, asked=np.zeros(count, bool))})
            self.observe_panel(panel, panel.runs)
