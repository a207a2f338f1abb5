"""Rows of the results: as a flock makes them, and as a block hands them on in a file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from flockcast.batch.replay.alerts import AlertRows
from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.latest import latest
from flockcast.batch.replay.loop import Chunk
from flockcast.batch.writing.episodes import EpisodeRows
from flockcast.batch.writing.output import Forecasts
from flockcast.storage import spool

ACTUALS = {"actuals": "forecasts", "actual sums": "sums"}  # each with the table of a database that it fills in
PIECE = 500_000  # bytes of lines in one record, about


class Sheet(Protocol):
    def __len__(self) -> int: ...

    def frame(self) -> pd.DataFrame: ...

    def lines(self) -> Iterable[bytes]: ...


class Forms(NamedTuple):
    """Those in which a run wants its rows."""

    lines: bool = False
    frames: bool = False
    actuals: bool = False


@dataclass(frozen=True)
class Made:
    """A sheet that has only the forms that were wanted. Its length is its frame's."""

    rows: pd.DataFrame | None
    text: Sequence[bytes] = ()

    def __len__(self) -> int:
        return 0 if self.rows is None else len(self.rows)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame() if self.rows is None else self.rows

    def lines(self) -> Iterable[bytes]:
        return self.text


def sheets_of(chunk: Chunk, flock: Flock, forms: Forms) -> Iterator[tuple[str, Sheet]]:
    calendar, options = flock.calendar, flock.options
    yield "forecasts", chunk.forecasts
    yield "alerts", AlertRows(chunk.alerts, calendar)
    if flock.sums:
        yield "sums", chunk.sums
    if forms.actuals:
        yield "actuals", Made(chunk.actuals.of_forecasts(calendar, options.horizon))
        if flock.sums:
            yield "actual sums", Made(chunk.actuals.of_sums(calendar, options.sum_over))


def wanted_at_end(paths: int | None) -> list[str]:
    """The tables that each run writes whole."""
    return ["latest", "episodes", *["paths"] * bool(paths)]


def latest_forecasts(flock: Flock) -> Forecasts:
    return Forecasts.gather(latest(flock), flock.calendar, flock.options.quantiles)


def latest_sums(flock: Flock) -> Forecasts:
    options = flock.options
    return Forecasts.of_sums(
        latest(flock) if flock.sums else {}, flock.calendar, options.quantiles, None, options.sum_over
    )


# What a flock shows of itself once its rows have been replayed.
SHOWN: dict[str, Callable[[Flock], Sheet]] = {
    "latest": latest_forecasts,
    "episodes": EpisodeRows.of,
    "latest sums": latest_sums,
    "last alerts": lambda flock: AlertRows(flock.alerts.recent, flock.calendar),
}


def write(file: spool.Writer, name: str, sheet: Sheet, forms: Forms) -> None:
    for piece in _pieces(sheet.lines()) if forms.lines else ():
        file.add_bytes(f"lines of {name}", piece)
    if forms.frames:
        file.add(name, {str(key): _stored(own) for key, own in sheet.frame().items()})


def read(path: Path, name: str) -> Iterator[Made]:
    for lines in spool.bodies(path, f"lines of {name}"):
        yield Made(None, [lines])
    for columns in spool.each(path, name, dict):
        yield Made(pd.DataFrame({key: _column(*own) for key, own in columns.items()}))


def _pieces(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    """At least one, so that a table with no rows still gets its header."""
    piece, size = [], 0
    for own in lines:
        piece.append(own)
        if (size := size + len(own)) > PIECE:
            yield piece
            piece, size = [], 0
    yield piece


def _stored(column: pd.Series) -> tuple[str, np.ndarray, list[Any] | None]:
    """Its type and its numbers, which for text are places among its distinct cells."""
    if column.dtype.kind == "M":
        return str(column.dtype), pd.DatetimeIndex(column).asi8, None
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "bif":
        return str(column.dtype), column.to_numpy(), None
    codes, distinct = pd.factorize(column)
    return str(column.dtype), codes.astype(np.int32), distinct.tolist()


def _column(dtype: str, numbers: np.ndarray, distinct: list[Any] | None) -> pd.Series:
    if distinct is None:
        return pd.Series(numbers).astype(dtype)
    return pd.Series([*distinct, None], dtype=dtype).take(numbers).reset_index(drop=True)
