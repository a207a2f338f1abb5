"""`flockcast run` as a function on data frames."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from flockcast.api.views import View
from flockcast.batch.alerts import AlertRows
from flockcast.batch.episodes import EpisodeRows
from flockcast.batch.flock import Flock, Metrics
from flockcast.batch.job import ForecastJob
from flockcast.batch.results import Sheet, Watcher, latest_forecasts, latest_sums
from flockcast.batch.selection import Cutoffs, Steps, Time
from flockcast.pickling import public
from flockcast.readings.tables.sources import Input
from flockcast.report.wording import counted


class _Tables(NamedTuple):
    forecasts: pd.DataFrame
    latest: pd.DataFrame
    metrics: Metrics
    notes: list[str]


@public
class Result(_Tables, View):
    """What `run` made. It unpacks as those four, and also has `sums`, `alerts`, `episodes`, `plot` and `explain`."""

    sums: pd.DataFrame
    alerts: pd.DataFrame
    episodes: pd.DataFrame

    @classmethod
    def of(cls, flock: Flock, collector: "_Collector") -> Self:
        last = latest_forecasts(flock).frame()
        result = cls(collector.joined("forecasts", last), last, flock.plain_metrics(), collector.notes)
        result.sums = collector.joined("sums", latest_sums(flock).frame())
        result.alerts = collector.joined("alerts", AlertRows([], flock.calendar).frame())
        result.episodes = EpisodeRows.of(flock).frame()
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
    table: Input,
    *,
    out: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    report: bool = True,
    engine: str = "local",
    threads: int | None = None,
    address: str | None = None,
    cutoffs: Cutoffs = "all",
    total: bool | None = None,
    steps: Steps | None = None,
    score_from: Time | None = None,
    known_file: "Input | None" = None,
    query: str | None = None,
    write_to: str | None = None,
    webhook: str | None = None,
    webhook_format: str | None = None,
    format: str | None = None,
    **options: object,
) -> Result:
    """Replay a pandas or Polars frame, a file or a database's `query`.

    Each option is the flag of `flockcast run` with that name. Lists may be lists, `known_file` may be a frame,
    and `graph` may be a NetworkX graph. Files are written only where `out` is given.
    """
    job = ForecastJob(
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
        steps=steps,
        score_from=score_from,
        known_file=known_file,
        query=query,
        write_to=write_to,
        webhook=webhook,
        webhook_format=webhook_format,
        format=format,
    )
    collector = _Collector()
    return Result.of(job.run(collector), collector)


class _Collector(Watcher):
    def __init__(self) -> None:
        self.notes: list[str] = []
        self._frames: dict[str, list[pd.DataFrame]] = {}

    def note(self, text: str) -> None:
        self.notes.append(text)

    def rows(self, name: str, sheet: Sheet) -> None:
        self._frames.setdefault(name, []).append(sheet.frame())

    def joined(self, name: str, like: pd.DataFrame) -> pd.DataFrame:
        """All the rows of one result. With none, it has the columns of `like`."""
        return pd.concat(self._frames.get(name, [like[:0]]), ignore_index=True)
