"""One run from start to end: read the table, replay it, write the results, save the state."""

import json
import os
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from flockcast import report, tables
from flockcast.configure import configure
from flockcast.errors import InputError, require, whole
from flockcast.replay import output
from flockcast.replay.actors import actors
from flockcast.replay.flock import Flock, Launcher
from flockcast.replay.folders import SUMMARIES, Folders
from flockcast.replay.output import Cutoffs, Forecasts
from flockcast.replay.reporting import report_content
from flockcast.replay.site import Stretch
from flockcast.runtimes import lockstep

CHECKPOINT = 60.0  # seconds of work that a crash may cost a run with saved state

FORECASTS = "forecasts.csv"
SET_ASIDE = "set-aside.csv"


class Watcher:
    """Hears how a job goes."""

    def note(self, text: str) -> None:
        pass

    def progress(self, share: float) -> None:
        pass

    def forecasts(self, forecasts: Forecasts) -> None:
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

    def run(self, watcher: Watcher) -> Flock:
        launch, shards = self._launcher()
        stride = output.stride(self.cutoffs)
        self._check_out()
        with Folders(self.out, self.state, watcher.note) as folders:
            flock, table = self._read(folders.load())
            cutoffs = Cutoffs(stride, _last_cutoffs(flock, table))
            for text in self._feed(flock, table):
                watcher.note(text)
            set_aside = table.set_aside
            del table  # the sites have their rows
            folders.open(flock, {FORECASTS: _header(flock), SET_ASIDE: output.line(list(set_aside))})
            if self.out:
                folders.append(FORECASTS, [])

            span, saved = flock.span(), time.monotonic()
            for tick, stretches, fetch in flock.replay(launch, shards):
                if stretches and (forecasts := Forecasts.gather(stretches, flock.calendar, cutoffs)):
                    watcher.forecasts(forecasts)
                    if self.out:
                        folders.append(FORECASTS, forecasts.lines())
                watcher.progress((tick + 1 - span.start) / len(span))
                if tick == span[-1]:
                    fetch()
                elif self.state and flock.layout.time and time.monotonic() > saved + CHECKPOINT:
                    fetch()
                    folders.checkpoint(flock)
                    saved = time.monotonic()

            if self.out and len(set_aside):  # last, so that a run that is resumed lists them once
                folders.append(SET_ASIDE, map(output.line, set_aside.fillna("").astype(str).to_numpy().tolist()))
                watcher.note(f"The rows that were set aside are in {self.out / SET_ASIDE}.")
            folders.finish(flock, self._summaries(flock) if self.out else {})
        return flock

    def _launcher(self) -> tuple[Launcher, int]:
        if self.engine not in ("local", "ray"):
            raise InputError(f"--engine must be local or ray, not {self.engine!r}")
        shards = None if self.threads is None else whole("--threads", self.threads, 1, 4096)
        if self.engine == "local":
            if self.address:
                raise InputError("--address names a Ray cluster, so it needs --engine ray")
            return lockstep.threads, shards or 1
        require("ray", "ray", "--engine ray")
        return partial(actors, address=self.address), shards or os.cpu_count() or 1

    def _check_out(self) -> None:
        if self.out and isinstance(self.source, str | os.PathLike) and Path(self.source).exists():
            for path in (self.out / name for name in (FORECASTS, SET_ASIDE, *SUMMARIES)):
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
        layout, flock.options = configure(self.flags, (flock.layout, flock.options, flock.calendar))
        table = tables.read(self.source, layout, flock.calendar, _saved_cutoffs(flock))
        # A short file tomorrow may not show how its dates and numbers are spelt.
        seen = table.layout
        flock.layout = replace(flock.layout, dates=seen.dates, usual_decimal=seen.usual_decimal, memory=seen.memory)
        return flock, table

    def _feed(self, flock: Flock, table: tables.Table) -> list[str]:
        """Returns notes for the user."""
        notes = flock.feed(table, open_to_more=self.state is not None)
        options = flock.options
        seasons = ", ".join(map(str, options.seasons or ["none"]))
        graph = options.graph if isinstance(options.graph, str) else f"{len(options.graph):,} edges"
        model = f"Seasons: {seasons}. Horizon: {options.horizon}. Trainer: {options.trainer}. Graph: {graph}."
        return [*table.notes, model, *notes]

    def _summaries(self, flock: Flock) -> dict[str, bytes]:
        metrics = flock.metrics()
        files = {
            "latest.csv": b"".join([_header(flock), *Forecasts.gather(latest(flock), flock.calendar).lines()]),
            "metrics.json": json.dumps(metrics, indent=1).encode() + b"\n",
        }
        if self.report:
            files["report.html"] = report.render(report_content(flock, metrics)).encode()
        return files


def latest(flock: Flock) -> dict[str, Stretch]:
    unknown = np.full(flock.options.horizon + 1, np.nan)
    return {
        name: (site.model.tick, site.latest[:, None], unknown)
        for name, site in flock.sites.items()
        if site.model.tick is not None
    }


def _header(flock: Flock) -> bytes:
    return output.line([*output.KEYS, *output.VALUES])


def _saved_cutoffs(flock: Flock) -> dict[str, int]:
    return {name: cutoff for name, (cutoff, _, _) in latest(flock).items()}


def _last_cutoffs(flock: Flock, table: tables.Table) -> dict[str, int]:
    """Where each site will stand once the flock has been fed the table and has replayed it."""
    saved, last = _saved_cutoffs(flock), {}
    for name, series in table.sites.items():
        if len(readings := np.flatnonzero(~np.isnan(series.y))):
            last[name] = series.start + int(readings[-1])
            if saved and flock.layout.time is None:  # with no times, new rows follow the old
                last[name] += 1 + (flock.clock if flock.layout.wide else saved.get(name, flock.clock))
    return saved | {name: max(tick, saved.get(name, tick)) for name, tick in last.items()}
