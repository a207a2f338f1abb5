"""Where a run's results go: files, a database, and whoever watches."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import msgspec
import pandas as pd

from flockcast import report
from flockcast.batch import output, parts
from flockcast.batch.alerts import COLUMNS as ALERT_COLUMNS
from flockcast.batch.alerts import AlertRows
from flockcast.batch.aside import AsideRows
from flockcast.batch.episodes import EpisodeRows
from flockcast.batch.flock import Flock
from flockcast.batch.folders import FORMATS, SUMMARIES, Folders
from flockcast.batch.latest import latest
from flockcast.batch.loop import Chunk
from flockcast.batch.output import Forecasts
from flockcast.batch.paths import COLUMNS as PATH_COLUMNS
from flockcast.batch.paths import PathRows
from flockcast.batch.reporting import report_content
from flockcast.errors import InputError
from flockcast.model.monitors.episodes import COLUMNS as EPISODE_COLUMNS
from flockcast.readings.tables.aside import COLUMNS as ASIDE_COLUMNS

if TYPE_CHECKING:
    from flockcast.batch.database import Database

HISTORIES = ("forecasts", "sums", "alerts", "set-aside")  # the files that each run with state appends to
FILES = (*(f"{name}.{format}" for name in HISTORIES for format in FORMATS), *SUMMARIES)


class Sheet(Protocol):
    """Rows of one of the results."""

    def __len__(self) -> int: ...

    def frame(self) -> pd.DataFrame: ...

    def lines(self) -> Iterable[bytes]: ...


class Watcher:
    """Is told of a job's notes, progress and rows. This one ignores them."""

    def note(self, text: str) -> None:
        pass

    def progress(self, share: float) -> None:
        pass

    def rows(self, name: str, sheet: Sheet) -> None:
        """Some more forecasts, sums, alerts or paths."""


class Results(ExitStack):
    """In a `with` block: `open`, `add` each chunk, and `finish`."""

    def __init__(self, flock: Flock, folders: Folders, out: Path | None, format: str, watcher: Watcher) -> None:
        super().__init__()
        self._format = format
        self._flock, self._folders, self._out, self._watcher = flock, folders, out, watcher
        self._database: Database | None = None
        self._paths: int | None = None  # how many are wanted
        values = output.value_columns(flock.options.quantiles)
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
            from flockcast.batch import database

            unused = {"sums": not self._flock.sums, "set-aside": not any_aside, "paths": not paths}
            tables = {name.replace("-", "_"): own for name, own in self._columns.items() if not unused.get(name)}
            self._database = self.enter_context(database.opened(url, self._flock.calendar, tables))
        headers = {self._file(name): self._header(name) for name in HISTORIES}
        outdated = {self._file("forecasts"): "has a shorter horizon"} if horizon_grew else {}
        self._folders.open(self._flock, headers, outdated)

    def add(self, chunk: Chunk) -> None:
        sheets: dict[str, Sheet] = {
            "forecasts": chunk.forecasts,
            "alerts": AlertRows(chunk.alerts, self._flock.calendar),
        }
        if self._flock.sums:
            sheets["sums"] = chunk.sums
        for name, sheet in sheets.items():
            if self._out:
                self._append(name, sheet)
            if len(sheet):
                self._watcher.rows(name, sheet)
                if self._database:
                    self._database.write(name, sheet.frame())
        if self._database:
            calendar, options = self._flock.calendar, self._flock.options
            self._database.fill_in("forecasts", chunk.actuals.of_forecasts(calendar, options.horizon))
            if self._flock.sums:
                self._database.fill_in("sums", chunk.actuals.of_sums(calendar, options.sum_over))
        self._watcher.progress(chunk.done)

    def add_aside(self, rows: pd.DataFrame, resumed: bool) -> None:
        """Call it last, so that a run that is resumed lists them once."""
        sheet = AsideRows(rows.fillna("").astype(str))
        if self._database:
            self._database.write("set_aside", sheet.frame())
        if self._out:
            path = self._out / self._file("set-aside")
            self._append("set-aside", sheet.not_in(path) if resumed else sheet)
            self._watcher.note(f"The rows that were set aside are in {path}.")

    def finish(self, with_report: bool) -> None:
        """The database commits first. If the state is then not saved, the next run writes the same rows over these."""
        flock = self._flock
        files: dict[str, Iterable[bytes]] = {}
        sheets: dict[str, Sheet] = {"latest": latest_forecasts(flock), "episodes": EpisodeRows.of(flock)}
        if self._paths:
            sheets["paths"] = PathRows(flock, self._paths)
            self._watcher.rows("paths", sheets["paths"])
        if self._out:
            metrics = flock.metrics()
            files = {self._file(name): self._whole(name, sheet) for name, sheet in sheets.items()}
            files["metrics.json"] = chain(_indented(metrics), [b"\n"])
            if with_report:
                files["report.html"] = [report.render(report_content(flock, metrics)).encode()]
        if self._database:
            for name, sheet in sheets.items():
                self._database.write(name, sheet.frame())
            self._database.commit()
        self._folders.finish(flock, files)

    def _file(self, name: str) -> str:
        return f"{name}.{self._format}"

    def _append(self, name: str, sheet: Sheet) -> None:
        self._folders.append(self._file(name), sheet.lines() if self._format == "csv" else [sheet.frame()])

    def _whole(self, name: str, sheet: Sheet) -> Iterable[bytes]:
        return chain([self._header(name)], sheet.lines()) if self._format == "csv" else [parts.encoded(sheet.frame())]

    def _header(self, name: str) -> bytes:
        return output.line(self._columns[name])


def format_in(out: Path | None, given: str | None) -> str:
    """An output folder keeps its format, unless another is given."""
    if given not in (None, *FORMATS):
        raise InputError(f"--format must be {' or '.join(FORMATS)}, not {given!r:.40}")
    return given or next((format for format in FORMATS if out and (out / f"latest.{format}").exists()), "csv")


def _indented(value: object, depth: int = 0) -> Iterator[bytes]:
    """JSON, with its two outer levels in pieces, so that no more than one site's is ever in memory."""
    newline = b"\n" + b" " * depth
    if depth < 2 and isinstance(value, dict) and value:
        for number, (key, part) in enumerate(value.items()):
            yield (b"," if number else b"{") + newline + b" " + msgspec.json.encode(key) + b": "
            yield from _indented(part, depth + 1)
        yield newline + b"}"
    else:
        yield msgspec.json.format(msgspec.json.encode(value, enc_hook=dict), indent=1).replace(b"\n", newline)


def latest_forecasts(flock: Flock) -> Forecasts:
    return Forecasts.gather(latest(flock), flock.calendar, flock.options.quantiles)


def latest_sums(flock: Flock) -> Forecasts:
    options = flock.options
    return Forecasts.of_sums(
        latest(flock) if flock.sums else {}, flock.calendar, options.quantiles, None, options.sum_over
    )
