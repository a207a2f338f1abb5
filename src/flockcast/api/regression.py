"""`flockcast regress` as a function on data frames."""

from typing import NamedTuple, Unpack

import msgspec
import pandas as pd

from flockcast.api.jobs import Listener, job_of
from flockcast.api.keywords import RegressKeywords
from flockcast.options.flags import declared
from flockcast.options.keywords import listing, naming_keywords
from flockcast.options.regression import OF_MODEL, OF_TABLE, Regression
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


@listing(RegressKeywords)
@naming_keywords
def regress(table: Input, **options: Unpack[RegressKeywords]) -> Predictions:
    """Learn and predict the sequences of a pandas or Polars frame, a file or a database's `query`.

    Each option is the flag of `flockcast regress` with that name. Files are written only where `out` is given.
    """
    job = job_of(RegressionJob, table, options, [*declared(Regression), *OF_TABLE, *OF_MODEL])
    listener = Listener()
    predictions, metrics = job.run(listener)
    return Predictions(predictions, msgspec.to_builtins(metrics), listener.notes)
