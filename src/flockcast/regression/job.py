"""One run of `regress` from start to end: read the table, learn it, write the results, save the state."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast.batch.job import Job
from flockcast.batch.store import Store, replay_store
from flockcast.batch.writing import output
from flockcast.batch.writing.aside import AsideRows
from flockcast.batch.writing.folders import Folders
from flockcast.batch.writing.results import Watcher
from flockcast.errors import InputError
from flockcast.options.flags import declared
from flockcast.options.regression import Regression
from flockcast.readings.configure import configure
from flockcast.readings.tables.sequences import Sequences, read_sequences
from flockcast.regression import examples, predicting, predictions, report, rows
from flockcast.regression.layer import RegressionDesign
from flockcast.regression.state import RegressionState
from flockcast.report.wording import counted

PREDICTIONS, METRICS, REPORT, SET_ASIDE = FILES = "predictions.csv", "metrics.json", "report.html", "set-aside.csv"

ErrorFigures = dict[str, float | None]


class RegressionMetrics(msgspec.Struct):
    """As metrics.json has them. Each figure is over the later half of a site's labelled examples."""

    level: float
    window: int | None
    in_order: bool
    overall: ErrorFigures
    sites: dict[str, ErrorFigures]


class Predicted(NamedTuple):
    predictions: pd.DataFrame  # the lines of predictions.csv that this run made
    metrics: RegressionMetrics


@dataclass
class RegressionJob(Job):
    in_order: bool = False

    def run(self, watcher: Watcher) -> Predicted:
        engine = self._engine()
        self._check()
        store = Store(self.state, "regress", _saved_at) if self.state else None
        with Folders(self.out, store, watcher.note) as folders:
            saved = folders.load()
            state, table = self._read(saved)
            times = table.keys["time"]
            if state.is_upgraded and self.out and (self.out / PREDICTIONS).exists():
                state.predictions = predictions.with_file(state.predictions, self.out / PREDICTIONS, times)
            schedule = examples.plan(table, state, self.in_order)
            for text in (*_describe(table, schedule, state), *table.notes):
                watcher.note(text)
            folders.open(state, headers={SET_ASIDE: output.line(list(table.set_aside))}, outdated={})

            made = predicting.predict(schedule, state, engine, watcher.progress, watcher.note)
            state.predictions = predictions.updated(state.predictions, made, bool(state.design.regression.window))
            listed = predictions.with_times(state.predictions, times)
            listed["is_scored"] = _later_half(listed)
            metrics = self._metrics(listed, state.design)
            if self.out and len(table.set_aside):
                aside = AsideRows(table.set_aside.fillna("").astype(str))
                folders.append(SET_ASIDE, (aside.not_in(self.out / SET_ASIDE) if self.state else aside).lines())
                watcher.note(f"The rows that were set aside are in {self.out / SET_ASIDE}.")
            folders.finish(state, self._summaries(listed, metrics, state.layout.target) if self.out else {})
        return Predicted(predictions.with_times(made.sort_values("place"), times)[predictions.COLUMNS], metrics)

    def _check(self) -> None:
        self._check_source(FILES)
        if self.state and replay_store(self.state).path.exists():
            raise InputError(f"{self.state} holds the state of flockcast run; give regress a --state of its own")

    def _read(self, saved: RegressionState | None) -> tuple[RegressionState, Sequences]:
        regression = Regression.of(self.flags, saved.design.regression if saved else None)
        flags = {name: value for name, value in self.flags.items() if name not in declared(Regression)}
        if not saved and flags.get("categories"):  # a layout's categories are among its covariates
            flags["past"] = flags["categories"]
        layout, options = configure(flags, (saved.layout, saved.design.options, None) if saved else None)
        if not (layout.target and regression.sequence):
            raise InputError(
                "name the column to predict with --target, and the one that parts the rows with --sequence"
            )
        table = read_sequences(self._input(), layout, regression.sequence, regression.inputs)
        if not saved and np.isnan(table.labels).all():
            raise InputError(f"the column {layout.target!r} has no values; name another with --target")
        inputs = table.layout.past
        design = RegressionDesign(
            options, replace(regression, inputs=inputs), rows.covariates(table.layout).width(inputs)
        )
        state = saved or RegressionState(table.layout, design)
        state.revise(table.layout, design)
        state.join(table.keys["site"].unique().tolist(), strict=not self.state)
        return state, table

    def _metrics(self, made: pd.DataFrame, design: RegressionDesign) -> RegressionMetrics:
        scored = made[made["is_scored"]]
        sites = {str(name): _figures(own) for name, own in scored.groupby("site")}
        return RegressionMetrics(design.options.level, design.regression.window, self.in_order, _figures(scored), sites)

    def _summaries(
        self, listed: pd.DataFrame, metrics: RegressionMetrics, target: str | None
    ) -> dict[str, Iterable[bytes]]:
        listed = listed.assign(time=predictions.labels(listed["time"]))
        files: dict[str, Iterable[bytes]] = {
            PREDICTIONS: predictions.lines(listed),
            METRICS: [msgspec.json.format(msgspec.json.encode(metrics), indent=1), b"\n"],
        }
        if self.report:
            files[REPORT] = [report.render(listed, msgspec.to_builtins(metrics), target or "").encode()]
        return files


def _describe(table: Sequences, schedule: examples.Schedule, state: RegressionState) -> list[str]:
    options, regression, layout = state.design.options, state.design.regression, table.layout
    sequences, sites = table.keys.groupby(rows.SEQUENCE).ngroups, table.keys["site"].nunique()
    inputs = ", ".join(f"{name:.40}" for name in layout.past[:8]) + ", ..." * (len(layout.past) > 8)
    kind = f"windows of {counted(regression.window, 'row')}" if regression.window else "whole sequences"
    graph = options.graph if isinstance(options.graph, str) else counted(len(options.graph), "edge")
    unlabelled = len(schedule.places) - schedule.labelled
    lines = [
        f"Target {layout.target!r}: {counted(len(table.keys), 'row')} in {counted(sequences, 'sequence')} "
        f"at {counted(sites, 'site')}, in the order of {repr(layout.time) if layout.time else 'the file'}.",
        f"{counted(len(layout.past), 'input')}: {inputs}",
        f"Examples are {kind}: {schedule.labelled:,} to learn, and {unlabelled:,} to predict.",
        f"Networks: {regression.networks}. Trainer: {options.trainer}." + f" Graph: {graph}." * (len(state.sites) > 1),
    ]
    if schedule.repeated:
        lines.append(f"Skipped examples that an earlier run has learnt: {schedule.repeated:,}.")
    return lines


def _later_half(made: pd.DataFrame) -> pd.Series:
    """Of each site's labelled examples, in the order in which they were learnt."""
    rounds = made.groupby("site")["round"]
    return 2 * rounds.rank() > rounds.transform("count")


def _figures(scored: pd.DataFrame) -> ErrorFigures:
    errors = scored[["prediction", "unseen", "linear", "mean"]].sub(scored["actual"], axis=0)
    rmse = (errors**2).mean() ** 0.5
    figures = {"rmse": rmse["prediction"], **{f"{name}_rmse": rmse[name] for name in ("unseen", "linear", "mean")}}
    figures["coverage"] = scored["covered"].mean()
    return {"count": len(scored)} | {name: None if np.isnan(value) else float(value) for name, value in figures.items()}


def _saved_at(path: Path) -> RegressionState | None:
    return RegressionState.load(path) if path.exists() else None
