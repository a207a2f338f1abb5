"""`flockcast run` as a function on data frames."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from flockcast.api.views import View
from flockcast.batch import alerts
from flockcast.batch.flock import Flock
from flockcast.batch.job import Job, Watcher, latest
from flockcast.batch.output import Forecasts
from flockcast.core.sites import Alert
from flockcast.report.wording import counted


class _Tables(NamedTuple):
    forecasts: pd.DataFrame
    latest: pd.DataFrame
    metrics: dict[str, Any]
    notes: list[str]


class Result(_Tables, View):
    """What `run` made. It unpacks as those four, and also has the run's `alerts`, `plot` and `explain`."""

    alerts: pd.DataFrame

    @classmethod
    def of(cls, flock: Flock, collector: "_Collector") -> Self:
        last = latest(flock).frame()
        forecasts = pd.concat(collector.frames or [last[:0]], ignore_index=True)
        result = cls(forecasts, last, flock.metrics(), collector.notes)
        result.alerts = alerts.frame(collector.raised, flock.calendar)
        result._flock = flock
        return result

    def _replace(self, **fields: Any) -> Self:
        result = super()._replace(**fields)
        vars(result).update(vars(self))
        return result

    __replace__ = _replace

    def __repr__(self) -> str:
        return f"<Result: {self._brief()}; {len(self.forecasts):,} forecasts, {counted(len(self.alerts), 'alert')}>"


def run(
    table: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    report: bool = True,
    engine: str = "local",
    threads: int | None = None,
    address: str | None = None,
    cutoffs: str | int = "all",
    total: bool | None = None,
    **options: Any,
) -> Result:
    """Replay a pandas or Polars frame, or a file. Each option is the flag of `flockcast run` with that name.

    Lists may be lists, and `graph` may be a NetworkX graph. Files are written only where `out` is given.
    """
    job = Job(
        table,
        options,
        out=Path(out) if out else None,
        state=Path(state) if state else None,
        report=report,
        engine=engine,
        threads=threads,
        address=address,
        cutoffs=cutoffs,
        total=total,
    )
    collector = _Collector()
    return Result.of(job.run(collector), collector)


class _Collector(Watcher):
    def __init__(self) -> None:
        self.notes: list[str] = []
        self.frames: list[pd.DataFrame] = []
        self.raised: list[Alert] = []

    def note(self, text: str) -> None:
        self.notes.append(text)

    def forecasts(self, forecasts: Forecasts) -> None:
        self.frames.append(forecasts.frame())

    def alerts(self, alerts: list[Alert]) -> None:
        self.raised += alerts
