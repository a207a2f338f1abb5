"""The folder of `flockcast run --state`, opened from Python."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from flockcast.api import frames
from flockcast.api.result import Result, run
from flockcast.api.views import View
from flockcast.batch import job
from flockcast.batch.alerts import AlertRows
from flockcast.batch.episodes import EpisodeRows
from flockcast.batch.flock import Metrics
from flockcast.batch.latest import latest, mixed_forecasts
from flockcast.batch.results import latest_forecasts, latest_sums
from flockcast.errors import InputError
from flockcast.model.blocks import band_columns
from flockcast.model.columns import Covariates
from flockcast.options import checks
from flockcast.pickling import public
from flockcast.readings.tables.sources import Input


@public
class Saved(View):
    """The state as it was when it was opened. Only `run` and `forget` change the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._flock = job.saved_flock(folder)

    def __repr__(self) -> str:
        return f"<Saved: {self._brief()}; in {self.folder}>"

    @property
    def sites(self) -> list[str]:
        return self._flock.names

    @property
    def latest(self) -> pd.DataFrame:
        """As latest.csv has it."""
        return latest_forecasts(self._flock).frame()

    @property
    def sums(self) -> pd.DataFrame:
        """Those from each site's last cutoff, with the columns of sums.csv."""
        return latest_sums(self._flock).frame()

    @property
    def episodes(self) -> pd.DataFrame:
        """As episodes.csv has them."""
        return EpisodeRows.of(self._flock).frame()

    @property
    def metrics(self) -> Metrics:
        """As metrics.json has them."""
        return self._flock.plain_metrics()

    @property
    def alerts(self) -> pd.DataFrame:
        """The last rows of alerts.csv."""
        return AlertRows(self._flock.alerts.recent, self._flock.calendar).frame()

    def forecast(
        self, site: str | None = None, known: frames.Future = None, quantiles: Iterable[float] | None = None
    ) -> pd.DataFrame:
        """From the site's last cutoff, as `Forecaster.forecast_frame` has it.

        `known` takes the place of the saved future covariates, where it has a value. Nothing is saved.
        """
        flock, name = self._flock, self._chosen(site)
        levels = flock.options.quantiles if quantiles is None else checks.quantiles(quantiles)
        if name in flock.members or name in flock.newcomers:
            if known is not None:
                raise InputError(
                    "known values belong to a site with readings; to revise a total or a new item, give run future rows"
                )
            last = latest(flock, None if quantiles is None else levels)[name]
            tick, bands = last.start, last.bands[:, 0]
        else:
            revised = frames.future(Covariates.of_layout(flock.layout), known, flock.options.horizon)
            tick, future = flock.cutoffs()[name], flock.future(name, revised)
            if flock.options.foundation:
                bands = mixed_forecasts(flock, {name: future}, levels)[name]
            else:
                bands = flock.sites.forecast(name, future, levels)
        times = frames.coming(flock.calendar, tick, flock.options.horizon)
        return pd.DataFrame(bands.T, times, band_columns(levels))

    def run(self, table: Input, **options: Any) -> Result:
        """Go on with new rows and save, as `flockcast.run` does with this folder as its `state`."""
        result = run(table, state=self.folder, **options)
        self._flock = result._flock
        return result

    def forget(self, *sites: str) -> None:
        """Drop these sites and save. One whose rows come again starts afresh."""
        self._flock = job.forget(self.folder, sites)


def load(state: str | os.PathLike[str]) -> Saved:
    """Open the folder that `run` was given as its `state`, to forecast from it or to go on."""
    return Saved(Path(state))
