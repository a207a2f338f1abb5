"""`flockcast run` as a function on data frames."""

from typing import Any, NamedTuple, Self, Unpack

import pandas as pd

from flockcast.api.jobs import Listener, job_of
from flockcast.api.keywords import RunKeywords
from flockcast.api.views import View
from flockcast.batch.job import ForecastJob
from flockcast.batch.shown import in_order, shown
from flockcast.batch.store import State
from flockcast.batch.writing.metrics import Metrics, plain
from flockcast.batch.writing.paths import COLUMNS as PATH_COLUMNS
from flockcast.batch.writing.sheets import Sheet
from flockcast.options.flags import declared
from flockcast.options.keywords import listing, naming_keywords
from flockcast.options.layout import Layout
from flockcast.options.model import Options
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
    """What `run` made. It unpacks as those four, and also has the frames below, `plot` and `explain`."""

    sums: pd.DataFrame
    alerts: pd.DataFrame
    episodes: pd.DataFrame
    paths: pd.DataFrame

    @classmethod
    def of(cls, flock: State, collector: "_Collector") -> Self:
        def joined(name: str, like: pd.DataFrame) -> pd.DataFrame:
            return in_order(flock, collector.joined(name, like))

        last = shown(flock, "latest")
        result = cls(joined("forecasts", last), last, plain(flock.metrics()), collector.notes)
        result.sums = joined("sums", shown(flock, "latest sums"))
        result.alerts = joined("alerts", shown(flock, "last alerts"))
        result.episodes = shown(flock, "episodes")
        result.paths = joined("paths", pd.DataFrame(columns=PATH_COLUMNS))
        result._flock = flock
        return result

    def _replace(self, **fields: Any) -> Self:
        result = super()._replace(**fields)
        vars(result).update(vars(self))
        return result

    __replace__ = _replace

    def __repr__(self) -> str:
        return f"<Result: {self._brief()}; {len(self.forecasts):,} forecasts, {counted(len(self.alerts), 'alert')}>"


@listing(RunKeywords)
@naming_keywords
def run(table: Input, **options: Unpack[RunKeywords]) -> Result:
    """Replay a pandas or Polars frame, a file or a database's `query`.

    Each option is the flag of `flockcast run` with that name. Lists may be lists, `known_file` may be a frame,
    and `graph` may be a NetworkX graph. Files are written only where `out` is given.
    """
    job = job_of(ForecastJob, table, options, declared(Layout) | declared(Options))
    collector = _Collector()
    return Result.of(job.run(collector), collector)


class _Collector(Listener):
    keeps_results = True

    def __init__(self) -> None:
        super().__init__()
        self._frames: dict[str, list[pd.DataFrame]] = {}

    def rows(self, name: str, sheet: Sheet) -> None:
        self._frames.setdefault(name, []).append(sheet.frame())

    def joined(self, name: str, like: pd.DataFrame) -> pd.DataFrame:
        """All the rows of one result. With none, it has the columns of `like`."""
        return pd.concat(self._frames.get(name, [like[:0]]), ignore_index=True)
