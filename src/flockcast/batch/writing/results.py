"""Where a run's results go: files, a database, and whoever watches."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from flockcast import report
from flockcast.batch.replay.alerts import COLUMNS as ALERT_COLUMNS
from flockcast.batch.store import State
from flockcast.batch.writing import output, parts
from flockcast.batch.writing.aside import AsideRows
from flockcast.batch.writing.folders import FORMATS, SUMMARIES, Folders
from flockcast.batch.writing.metrics import Metrics, indented
from flockcast.batch.writing.paths import COLUMNS as PATH_COLUMNS
from flockcast.batch.writing.sheets import ACTUALS, Forms, Sheet, wanted_at_end
from flockcast.errors import InputError
from flockcast.model.monitors.episodes import COLUMNS as EPISODE_COLUMNS
from flockcast.readings.tables.aside import COLUMNS as ASIDE_COLUMNS

if TYPE_CHECKING:
    from flockcast.batch.writing.database import Database

HISTORIES = ("forecasts", "sums", "alerts", "set-aside")  # the files that each run with state appends to
FILES = (*(f"{name}.{format}" for name in HISTORIES for format in FORMATS), *SUMMARIES)


class Watcher:
    """Is told of a job's notes, progress and rows. This one ignores them."""

    keeps_results = False  # whether it takes the rows, and may ask the models for more afterwards

    def note(self, text: str) -> None:
        pass

    def progress(self, share: float) -> None:
        pass

    def rows(self, name: str, sheet: Sheet) -> None:
        """Some more forecasts, sums, alerts or paths."""


class Results(ExitStack):
    """In a `with` block: `open`, `add` the rows, and `finish`."""

    def __init__(self, saved: State, folders: Folders, out: Path | None, format: str, watcher: Watcher) -> None:
        super().__init__()
        self._format = format
        self._saved, self._folders, self._out, self._watcher = saved, folders, out, watcher
        self._database: Database | None = None
        self._paths: int | None = None  # how many are wanted
        values = output.value_columns(saved.options.quantiles)
        self._columns = {
            "forecasts": [*output.KEYS, *values],
            "sums": [*output.SUM_KEYS, *values],
            "alerts": list(ALERT_COLUMNS),
            "set-aside": ASIDE_COLUMNS,
            "latest": [*output.KEYS, *values],
            "episodes": list(EPISODE_COLUMNS),
            "paths": PATH_COLUMNS,
        }

    def open(self, url: str | None, any_aside: bool, horizon_grew: bool, paths: int | None) -> None:
        self._paths = paths
        if url:
            from flockcast.batch.writing import database

            unused = {"sums": not self._saved.options.sum_over, "set-aside": not any_aside, "paths": not paths}
            tables = {name.replace("-", "_"): own for name, own in self._columns.items() if not unused.get(name)}
            self._database = self.enter_context(database.opened(url, self._saved.calendar, tables))
        headers = {self._file(name): self._header(name) for name in HISTORIES}
        outdated = {self._file("forecasts"): "has a shorter horizon"} if horizon_grew else {}
        self._folders.open(self._saved, headers, outdated)

    @property
    def forms(self) -> Forms:
        has_database, is_csv = self._database is not None, self._format == "csv"
        frames = has_database or self._watcher.keeps_results or (bool(self._out) and not is_csv)
        return Forms(lines=bool(self._out) and is_csv, frames=frames, actuals=has_database)

    def add(self, name: str, sheet: Sheet) -> None:
        """One of those that `sheets_of` gives."""
        if name in ACTUALS:
            assert self._database
            self._database.fill_in(ACTUALS[name], sheet.frame())
            return
        if self._out:
            self._append(name, sheet)
        if len(sheet):
            self._watcher.rows(name, sheet)
            if self._database:
                self._database.write(name, sheet.frame())

    def add_aside(self, rows: pd.DataFrame, resumed: bool) -> None:
        """Call it last, so that a run that is resumed lists them once."""
        sheet = AsideRows(rows.fillna("").astype(str))
        if self._database:
            self._database.write("set_aside", sheet.frame())
        if self._out:
            path = self._out / self._file("set-aside")
            self._append("set-aside", sheet.not_in(path) if resumed else sheet)
            self._watcher.note(f"The rows that were set aside are in {path}.")

    def finish(
        self, sheets: Callable[[str], Iterable[Sheet]], metrics: Callable[[], Metrics], content: report.Content | None
    ) -> None:
        """`sheets` gives each of the `wanted_at_end`.

        The database commits first. If the state is then not saved, the next run writes the same rows over these.
        """
        files: dict[str, Iterable[bytes]] = {}
        names = wanted_at_end(self._paths)
        for sheet in filter(len, sheets("paths") if self._paths else ()):
            self._watcher.rows("paths", sheet)
        if self._out:
            files = {self._file(name): self._whole(name, sheets(name)) for name in names}
            files["metrics.json"] = chain(indented(metrics()), [b"\n"])
            if content:
                files["report.html"] = [report.render(content).encode()]
        if self._database:
            for name in names:
                for sheet in sheets(name):
                    self._database.write(name, sheet.frame())
            self._database.commit()
        self._folders.finish(self._saved, files)

    def _file(self, name: str) -> str:
        return f"{name}.{self._format}"

    def _append(self, name: str, sheet: Sheet) -> None:
        self._folders.append(self._file(name), sheet.lines() if self._format == "csv" else [sheet.frame()])

    def _whole(self, name: str, sheets: Iterable[Sheet]) -> Iterable[bytes]:
        if self._format == "csv":
            return chain([self._header(name)], (line for sheet in sheets for line in sheet.lines()))
        return parts.encoded(sheet.frame() for sheet in sheets)

    def _header(self, name: str) -> bytes:
        return output.line(self._columns[name])


def format_in(out: Path | None, given: str | None) -> str:
    """An output folder keeps its format, unless another is given."""
    if given not in (None, *FORMATS):
        raise InputError(f"--format must be {' or '.join(FORMATS)}, not {given!r:.40}")
    return given or next((format for format in FORMATS if out and (out / f"latest.{format}").exists()), "csv")
