"""One run from start to end: read the table, replay it, write the results, save the state."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from flockcast import report, tables
from flockcast.batch import alerts, aside, output
from flockcast.batch.actors import actors
from flockcast.batch.feeding import feed
from flockcast.batch.flock import Flock, Launcher, locally
from flockcast.batch.folders import SUMMARIES, Folders
from flockcast.batch.output import Cutoffs, Forecasts
from flockcast.batch.reporting import report_content
from flockcast.batch.store import Store
from flockcast.configure import configure
from flockcast.core.sites import Alert, Rows
from flockcast.errors import InputError, require, whole
from flockcast.options import Options

CHECKPOINT = 60.0  # seconds of work that a crash may cost a run with saved state

FORECASTS = "forecasts.csv"
ALERTS = "alerts.csv"
SET_ASIDE = "set-aside.csv"


class Watcher:
    """Hears how a job goes."""

    def note(self, text: str) -> None:
        pass

    def progress(self, share: float) -> None:
        pass

    def forecasts(self, forecasts: Forecasts) -> None:
        pass

    def alerts(self, alerts: list[Alert]) -> None:
        pass


@dataclass
class Job:
    source: Any
    flags: dict[str, Any]  # of the table and the model, None where not given
    out: Path | None = None
    state: Path | None = None
    report: bool = True
    engine: str = "local"
    threads: int | None = None
    address: str | None = None  # of a Ray cluster
    cutoffs: str | int = "all"
    total: bool | None = None  # None leaves it as the saved state has it

    def run(self, watcher: Watcher) -> Flock:
        launch = self._launcher()
        output.stride(self.cutoffs)  # so that a bad one is refused before the table is read
        self._check_out()
        with Folders(self.out, self.state, watcher.note) as folders:
            saved = folders.load()
            horizon = saved and saved.options.horizon
            flock, table = self._read(saved)
            if self.total is not None:
                flock.keep_total(self.total)
            rows, notes = feed(flock, table, saved=self.state is not None)
            for text in (*table.notes, _describe(flock.options), *notes):
                watcher.note(text)
            set_aside = table.set_aside
            del table  # the sites have their rows
            headers = {
                FORECASTS: _header(flock),
                ALERTS: output.line(alerts.COLUMNS),
                SET_ASIDE: output.line(list(set_aside)),
            }
            grown = horizon and horizon != flock.options.horizon
            folders.open(flock, headers, outdated={FORECASTS: "has a shorter horizon"} if grown else {})
            self._replay(flock, rows, launch, folders, watcher)
            if self.out and len(set_aside):  # last, so that a run that is resumed lists them once
                folders.append(SET_ASIDE, aside.lines(set_aside, listed=self.out / SET_ASIDE if self.state else None))
                watcher.note(f"The rows that were set aside are in {self.out / SET_ASIDE}.")
            folders.finish(flock, self._summaries(flock) if self.out else {})
        return flock

    def _replay(
        self, flock: Flock, rows: Mapping[str, Rows], launch: Launcher, folders: Folders, watcher: Watcher
    ) -> None:
        def tell(raised: list[Alert]) -> None:
            watcher.alerts(raised)
            if self.out:
                folders.append(ALERTS, alerts.lines(raised, flock.calendar))

        if self.out:
            folders.append(FORECASTS, [])
        cutoffs = Cutoffs(output.stride(self.cutoffs), flock.final_cutoffs(rows))
        span, saved = flock.span(rows), time.monotonic()
        for tick, (stretches, raised), gather in flock.run(rows, launch):
            if forecasts := Forecasts.gather(stretches, flock.calendar, flock.options.quantiles, cutoffs):
                watcher.forecasts(forecasts)
                if self.out:
                    folders.append(FORECASTS, forecasts.lines())
            tell(raised)
            watcher.progress((tick + 1 - span.start) / len(span))
            if tick == span[-1]:
                gather()
            elif self.state and flock.layout.time and time.monotonic() > saved + CHECKPOINT:
                gather()
                folders.checkpoint(flock)
                saved = time.monotonic()
        tell(flock.stopped())

    def _launcher(self) -> Launcher:
        if self.engine not in ("local", "ray"):
            raise InputError(f"--engine must be local or ray, not {self.engine!r}")
        shards = None if self.threads is None else whole("--threads", self.threads, 1, 4096)
        if self.engine == "local":
            if self.address:
                raise InputError("--address names a Ray cluster, so it needs --engine ray")
            return partial(locally, threads=shards or 1)
        require("ray", "ray", "--engine ray")
        return partial(actors, count=shards or os.cpu_count() or 1, address=self.address)

    def _check_out(self) -> None:
        if self.out and isinstance(self.source, str | os.PathLike) and Path(self.source).exists():
            for path in (self.out / name for name in (FORECASTS, ALERTS, SET_ASIDE, *SUMMARIES)):
                if path.exists() and path.samefile(self.source):
                    raise InputError(f"the run would overwrite its own input, {path}; give another --out")

    def _read(self, flock: Flock | None) -> tuple[Flock, tables.Table]:
        """The table, and the flock for it: the saved one, or else a new one."""
        if flock is None:
            layout, options = configure(self.flags)
            table = tables.read(self.source, layout)
            if options.seasons is None:
                options = replace(options, seasons=table.calendar.seasons())
            return Flock(table.layout, options, table.calendar, compare=self.report and self.out is not None), table
        layout, options = configure(self.flags, (flock.layout, flock.options, flock.calendar))
        flock.revise(options)
        table = tables.read(self.source, layout, flock.calendar, flock.cutoffs())
        # A short file tomorrow may not show how its dates and numbers are spelt.
        seen = table.layout
        flock.layout = replace(flock.layout, dates=seen.dates, usual_decimal=seen.usual_decimal, memory=seen.memory)
        return flock, table

    def _summaries(self, flock: Flock) -> dict[str, bytes]:
        metrics = flock.metrics()
        files = {
            "latest.csv": b"".join([_header(flock), *latest(flock).lines()]),
            "metrics.json": msgspec.json.format(msgspec.json.encode(metrics), indent=1) + b"\n",
        }
        if self.report:
            files["report.html"] = report.render(report_content(flock, metrics)).encode()
        return files


def saved_flock(state: Path) -> Flock:
    """It takes no lock, since a run replaces the file in one step."""
    return Flock.load(_state_file(state))


def forget(state: Path, names: Iterable[str]) -> Flock:
    """Drop these sites from a saved state."""
    path = _state_file(state)
    with Folders(None, state, Watcher().note) as folders:
        flock = Flock.load(path)
        folders.open(flock, headers={}, outdated={})
        flock.forget(names)
        folders.finish(flock, {})
    return flock


def latest(flock: Flock) -> Forecasts:
    return Forecasts.gather(flock.latest(), flock.calendar, flock.options.quantiles)


def _state_file(state: Path) -> Path:
    if not (path := Store(state).path).is_file():
        raise InputError(f"there is no saved state in {state}; give the folder that flockcast run --state wrote")
    return path


def _describe(options: Options) -> str:
    seasons = ", ".join(map(str, options.seasons or ["none"]))
    graph = options.graph if isinstance(options.graph, str) else f"{len(options.graph):,} edges"
    return f"Seasons: {seasons}. Horizon: {options.horizon}. Trainer: {options.trainer}. Graph: {graph}."


def _header(flock: Flock) -> bytes:
    return output.line([*output.KEYS, *output.value_columns(flock.options.quantiles)])
