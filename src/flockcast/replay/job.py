"""One run from start to end: read the table, replay it, write the results, save the state."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from msgspec.structs import replace

from flockcast import report, storage, tables
from flockcast.configure import configure
from flockcast.errors import InputError, require, whole
from flockcast.replay import output
from flockcast.replay.actors import actors
from flockcast.replay.flock import Flock, Launcher
from flockcast.replay.site import Stretch
from flockcast.replay.store import Store
from flockcast.runtimes import lockstep
from flockcast.storage import locked

CHECKPOINT = 60.0  # seconds of work that a crash may cost a run with saved state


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

    def run(
        self,
        note: Callable[[str], object] = lambda text: None,
        progress: Callable[[float, dict[str, Stretch]], object] = lambda share, stretches: None,
    ) -> Flock:
        launch, shards = self._launcher()
        self._check_out()
        store = Store(self.state) if self.state else None
        with ExitStack() as stack:
            if self.state:
                stack.enter_context(locked(self.state))
            flock = self._open(store, note)
            file = stack.enter_context(self._forecasts(flock, store)) if self.out else None
            span, saved = flock.span(), time.monotonic()
            for tick, stretches, fetch in flock.replay(launch, shards):
                if file and stretches:
                    output.append(file, stretches, flock.calendar, shards)
                progress((tick + 1 - span.start) / len(span), stretches)
                if tick == span[-1]:
                    fetch()
                elif store and flock.layout.time and time.monotonic() > saved + CHECKPOINT:
                    fetch()
                    self._save(flock, store, file)
                    saved = time.monotonic()
                    if file:
                        store.begin(flock, Path(file.name))
            if self.out:
                self._summarise(flock, self.out)
            if store:
                self._save(flock, store, file)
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
            for path in (self.out / "forecasts.csv", self.out / "latest.csv"):
                if path.exists() and path.samefile(self.source):
                    raise InputError(f"the run would overwrite its own input, {path}; give another --out")

    def _open(self, store: Store | None, note: Callable[[str], object]) -> Flock:
        flock = store.load() if store else None
        layout, options = configure(self.flags, (flock.layout, flock.options, flock.calendar) if flock else None)
        table = tables.read(self.source, layout, flock.calendar if flock else None)
        if flock is None:
            options = replace(options, seasons=table.calendar.seasons() if options.seasons is None else options.seasons)
            flock = Flock(table.layout, options, table.calendar, compare=self.report and self.out is not None)
        flock.options = options
        # A short file tomorrow may not show how its dates and numbers are spelt.
        flock.layout = replace(flock.layout, dates=table.layout.dates, usual_decimal=table.layout.usual_decimal)
        notes = flock.feed(table, open_to_more=store is not None)
        seasons = ", ".join(map(str, options.seasons or ["none"]))
        graph = options.graph if isinstance(options.graph, str) else f"{len(options.graph):,} edges"
        for text in (
            *table.notes,
            f"Seasons: {seasons}. Horizon: {options.horizon}. Trainer: {options.trainer}. Graph: {graph}.",
            *notes,
        ):
            note(text)
        return flock

    @contextmanager
    def _forecasts(self, flock: Flock, store: Store | None) -> Iterator[BinaryIO]:
        """Without saved state, the last run's file stays until this one's is whole."""
        assert self.out
        self.out.mkdir(parents=True, exist_ok=True)
        path = self.out / "forecasts.csv"
        draft = path if store else path.with_name("forecasts.csv.partial")
        if store:
            store.roll_back(flock)
        with draft.open("ab" if flock.saves else "wb") as file:
            if store:
                store.begin(flock, path)
            if not file.tell():
                file.write(output.HEADER)
            yield file
        draft.replace(path)

    def _save(self, flock: Flock, store: Store, file: BinaryIO | None) -> None:
        if file:
            file.flush()
            os.fsync(file.fileno())
        store.commit(flock)

    def _summarise(self, flock: Flock, out: Path) -> None:
        with (out / "latest.csv.partial").open("wb") as file:
            file.write(output.HEADER)
            output.append(file, latest(flock), flock.calendar)
        Path(file.name).replace(out / "latest.csv")
        metrics = flock.metrics()
        storage.write(out / "metrics.json", json.dumps(metrics, indent=1).encode() + b"\n")
        if self.report:
            storage.write(out / "report.html", report.render(flock, metrics).encode())


def latest(flock: Flock) -> dict[str, Stretch]:
    unknown = np.full(flock.options.horizon + 1, np.nan)
    return {
        name: (site.model.tick, site.latest[:, None], unknown)
        for name, site in flock.sites.items()
        if site.model.tick is not None
    }
