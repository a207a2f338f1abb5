"""One run of `regress` from start to end: read the table, learn it, write the results, save the state."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast.batch import aside, output
from flockcast.batch.folders import Folders
from flockcast.batch.job import Job
from flockcast.batch.results import Watcher
from flockcast.batch.store import Store, replay_store
from flockcast.errors import InputError
from flockcast.options.flags import declared
from flockcast.options.regression import OF_MODEL, OF_TABLE, Regression
from flockcast.readings.configure import configure
from flockcast.readings.tables.sequences import Sequences, read_sequences
from flockcast.regression import examples, predicting, report
from flockcast.regression.layer import Design
from flockcast.regression.state import State
from flockcast.report.wording import counted

COLUMNS = ["site", "sequence", "time", "actual", "prediction", "lower", "upper"]
PREDICTIONS, METRICS, REPORT, SET_ASIDE = FILES = "predictions.csv", "metrics.json", "report.html", "set-aside.csv"

Figures = dict[str, float | None]


class Metrics(msgspec.Struct):
    """As metrics.json has them. Each figure is over the later half of a site's labelled examples in this run."""

    level: float
    window: int | None
    in_order: bool
    overall: Figures
    sites: dict[str, Figures]


class Outcome(NamedTuple):
    predictions: pd.DataFrame  # COLUMNS, in the order of the file
    metrics: Metrics


@dataclass
class RegressionJob(Job):
    in_order: bool = False

    def run(self, watcher: Watcher) -> Outcome:
        engine = self._engine()
        self._check()
        with Folders(self.out, Store(self.state, "regress", State) if self.state else None, watcher.note) as folders:
            saved = folders.load()
            state, table = self._read(saved)
            schedule = examples.plan(table, state, self.in_order)
            for text in (*_describe(table, schedule, state), *table.notes):
                watcher.note(text)
            folders.open(state, headers={SET_ASIDE: output.line(list(table.set_aside))}, outdated={})

            made = predicting.predict(schedule, state, engine, watcher.progress, watcher.note)
            made["is_scored"] = _later_half(made)
            metrics = self._metrics(made, state.design)
            made = made.sort_values("position", ignore_index=True)
            if self.out and len(table.set_aside):
                folders.append(SET_ASIDE, aside.lines(table.set_aside, self.out / SET_ASIDE if self.state else None))
            folders.finish(state, self._summaries(made, metrics, table, resumed=saved is not None) if self.out else {})
        return Outcome(made[COLUMNS], metrics)

    def _check(self) -> None:
        self._check_source(FILES)
        options = [*declared(Regression), *OF_TABLE, *OF_MODEL]
        if unknown := self.flags.keys() - set(options):
            raise InputError(f"there is no option {min(unknown)!r}; there are {', '.join(options)}")
        if self.state and replay_store(self.state).path.exists():
            raise InputError(f"{self.state} holds the state of flockcast run; give regress a --state of its own")

    def _read(self, saved: State | None) -> tuple[State, Sequences]:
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
        examples.check_lengths(table, regression.window)
        if not saved and np.isnan(table.labels).all():
            raise InputError(f"the column {layout.target!r} has no values; name another with --target")
        design = Design(options, replace(regression, inputs=table.layout.past), examples.width(table.layout))
        state = saved or State(table.layout, design)
        state.revise(table.layout, design)
        state.join(table.keys["site"].unique().tolist(), strict=not self.state)
        return state, table

    def _metrics(self, made: pd.DataFrame, design: Design) -> Metrics:
        scored = made[made["is_scored"]]
        sites = {str(name): _figures(own) for name, own in scored.groupby("site")}
        return Metrics(design.options.level, design.regression.window, self.in_order, _figures(scored), sites)

    def _summaries(
        self, made: pd.DataFrame, metrics: Metrics, table: Sequences, resumed: bool
    ) -> dict[str, list[bytes]]:
        assert self.out
        made = made.assign(time=_labels(made["time"]))
        path = self.out / PREDICTIONS
        lines = [output.line(cells) for cells in zip(*(made[name].tolist() for name in COLUMNS), strict=True)]
        files = {
            PREDICTIONS: b"".join([output.line(COLUMNS), *(_earlier(path, lines) if resumed else []), *lines]),
            METRICS: msgspec.json.format(msgspec.json.encode(metrics), indent=1) + b"\n",
        }
        if self.report:
            files[REPORT] = report.render(made, msgspec.to_builtins(metrics), table.layout.target or "").encode()
        return {name: [data] for name, data in files.items()}


def _describe(table: Sequences, schedule: examples.Schedule, state: State) -> list[str]:
    options, regression, layout = state.design.options, state.design.regression, table.layout
    sequences, sites = table.keys.groupby(examples.SEQUENCE).ngroups, table.keys["site"].nunique()
    inputs = ", ".join(f"{name:.40}" for name in layout.past[:8]) + ", ..." * (len(layout.past) > 8)
    kind = f"windows of {counted(regression.window, 'row')}" if regression.window else "whole sequences"
    graph = options.graph if isinstance(options.graph, str) else counted(len(options.graph), "edge")
    unlabelled = len(schedule.keys) - schedule.labelled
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
    labelled = made["actual"].notna().groupby(made["site"])
    return made["actual"].notna() & (2 * labelled.cumsum() > labelled.transform("sum"))


def _figures(scored: pd.DataFrame) -> Figures:
    errors = scored[["prediction", "unseen", "linear", "mean"]].sub(scored["actual"], axis=0)
    rmse = (errors**2).mean() ** 0.5
    figures = {"rmse": rmse["prediction"], **{f"{name}_rmse": rmse[name] for name in ("unseen", "linear", "mean")}}
    figures["coverage"] = scored["covered"].mean()
    return {"count": len(scored)} | {name: None if np.isnan(value) else float(value) for name, value in figures.items()}


def _labels(times: pd.Series) -> pd.Series:
    """ISO 8601, and only the day where that is all."""
    if times.dtype.kind != "M":
        return times
    whole_days = times.dt.tz is None and (times == times.dt.normalize()).all()
    return times.dt.strftime("%Y-%m-%d") if whole_days else times.map(pd.Timestamp.isoformat)


def _earlier(path: Path, lines: list[bytes]) -> list[bytes]:
    """The lines of an earlier run's file, less those of the examples that `lines` have too."""

    def key(line: bytes) -> bytes:
        return line.rsplit(b",", len(COLUMNS) - 3)[0].removesuffix(b"T00:00:00")  # see `_labels`

    if not path.exists():
        return []
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    physical, new = io.StringIO(text, newline="").readlines(), set(map(key, lines))
    reader, kept, start = csv.reader(physical), [], 0
    for cells in reader:  # a name may hold a line break
        line, start = "".join(physical[start : reader.line_num]).rstrip("\r\n").encode() + b"\n", reader.line_num
        if cells and cells != COLUMNS and key(line) not in new:
            kept.append(line)
    return kept
