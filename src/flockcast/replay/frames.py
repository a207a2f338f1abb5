"""`flockcast run` as a function on data frames."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from flockcast.replay.job import Job, latest
from flockcast.replay.output import tabulate
from flockcast.replay.site import Stretch


class Result(NamedTuple):
    forecasts: pd.DataFrame
    latest: pd.DataFrame
    metrics: dict[str, Any]
    notes: list[str]


def run(
    table: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    report: bool = True,
    engine: str = "local",
    threads: int | None = None,
    address: str | None = None,
    **options: Any,
) -> Result:
    """Replay a pandas or Polars frame, or a file. Each option is the flag of `flockcast run` with that name.

    Lists may be lists, and `graph` may be a NetworkX graph. Files are written only where `out` is given.
    """
    notes: list[str] = []
    chunks: list[dict[str, Stretch]] = []
    job = Job(
        table, options, Path(out) if out else None, Path(state) if state else None, report, engine, threads, address
    )
    flock = job.run(notes.append, lambda share, stretches: chunks.append(stretches))
    last, *parts = (
        tabulate(chunk, flock.calendar.times).astype({"site": str}) for chunk in (latest(flock), *chunks) if chunk
    )
    return Result(pd.concat(parts or [last[:0]], ignore_index=True), last, flock.metrics(), notes)
