"""`flockcast regress` as a function on data frames."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec
import pandas as pd

from flockcast.batch.results import Watcher
from flockcast.pickling import public
from flockcast.readings.tables.sources import Input
from flockcast.regression.job import RegressionJob


@public
class Predictions(NamedTuple):
    """What `regress` made."""

    predictions: pd.DataFrame  # this run's rows of predictions.csv
    metrics: dict
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Predictions: {len(self.predictions):,} examples; {self.metrics['overall']}>"


def regress(
    table: Input,
    *,
    out: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    in_order: bool = False,
    report: bool = True,
    engine: str = "local",
    threads: int | None = None,
    address: str | None = None,
    query: str | None = None,
    **options: object,
) -> Predictions:
    """Learn and predict the sequences of a pandas or Polars frame, a file or a database's `query`.

    Each option is the flag of `flockcast regress` with that name. Files are written only where `out` is given.
    """
    job = RegressionJob(
        table,
        options,
        out=Path(out) if out else None,
        state=Path(state) if state else None,
        in_order=in_order,
        report=report,
        engine=engine,
        threads=threads,
        address=address,
        query=query,
    )
    listener = _Listener()
    predictions, metrics = job.run(listener)
    return Predictions(predictions, msgspec.to_builtins(metrics), listener.notes)


class _Listener(Watcher):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)
