"""The folder of `flockcast run --state`, opened from Python."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from flockcast.api import frames
from flockcast.api.keywords import RunKeywords
from flockcast.api.result import Result, run
from flockcast.api.views import View
from flockcast.batch import saved
from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.latest import mixed_forecasts
from flockcast.batch.replay.windows import window
from flockcast.batch.shown import in_order, shown, shown_paths
from flockcast.batch.what_if import Futures, last_cutoffs, what_if
from flockcast.batch.writing.metrics import Metrics, plain
from flockcast.batch.writing.output import Forecasts
from flockcast.errors import InputError
from flockcast.model.columns import Covariates
from flockcast.model.panels import band_columns
from flockcast.options import checks
from flockcast.pickling import public
from flockcast.readings.tables.sources import Input


@public
class Saved(View):
    """The state as it was when it was opened. Only `run` and `forget` change the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._flock = saved.opened(folder)

    def __repr__(self) -> str:
        return f"<Saved: {self._brief()}; in {self.folder}>"

    @property
    def sites(self) -> list[str]:
        return sorted(self._flock.names)

    @property
    def latest(self) -> pd.DataFrame:
        """As latest.csv has it."""
        return shown(self._flock, "latest")

    @property
    def sums(self) -> pd.DataFrame:
        """Those from each site's last cutoff, with the columns of sums.csv."""
        return shown(self._flock, "latest sums")

    @property
    def episodes(self) -> pd.DataFrame:
        """As episodes.csv has them."""
        return shown(self._flock, "episodes")

    @property
    def metrics(self) -> Metrics:
        """As metrics.json has them."""
        return plain(self._flock.metrics())

    @property
    def alerts(self) -> pd.DataFrame:
        """The last rows of alerts.csv."""
        return shown(self._flock, "last alerts")

    def forecast(
        self, site: str | None = None, known: frames.Future = None, quantiles: Iterable[float] | None = None
    ) -> pd.DataFrame:
        """From the site's last cutoff, as `Forecaster.forecast_frame` has it.

        `known` takes the place of the saved future covariates, where it has a value: for a total, at each of its
        sites. Nothing is saved.
        """
        flock, name = self._find(site)
        levels = flock.options.quantiles if quantiles is None else checks.quantiles(quantiles)
        horizon = flock.options.horizon
        revised = frames.future(Covariates.of_layout(flock.layout), known, horizon)

        def futures(own: Flock) -> dict[str, np.ndarray]:
            cutoffs = last_cutoffs(own)
            sites = own.totals.members.get(name, [name]) if own.totals else [name]
            return {site: window(revised, cutoffs[site] - own.clock, horizon) for site in sites if site in cutoffs}

        if name in flock.members or name in flock.newcomers:
            needs_all = name in flock.members and (known is not None or quantiles is not None)
            state, asked = self._flock if needs_all else flock, None if quantiles is None else levels
            last = what_if(state, None if known is None else futures, asked)[name]
            tick, bands = last.start, last.bands[:, 0]
        else:
            tick, future = flock.cutoffs()[name], flock.future(name, revised)
            if flock.options.foundation:
                bands = mixed_forecasts(flock, {name: future}, levels)[name]
            else:
                bands = flock.sites.forecast(name, future, levels)
        times = frames.coming(flock.calendar, tick, horizon)
        return pd.DataFrame(bands.T, times, band_columns(levels))

    def what_if(self, known: pd.DataFrame | None = None, quantiles: Iterable[float] | None = None) -> pd.DataFrame:
        """`latest`, for other quantiles, or with future covariates that are indexed by site and time."""
        flock = self._flock
        levels = flock.options.quantiles if quantiles is None else checks.quantiles(quantiles)
        found = what_if(flock, None if known is None else self._futures(known), None if quantiles is None else levels)
        return in_order(flock, Forecasts.gather(found, flock.calendar, levels).frame())

    def paths(self, n: int) -> pd.DataFrame:
        """So many whole futures of the fleet, as paths.csv has them."""
        return shown_paths(self._flock, n)

    def run(self, table: Input, **options: Unpack[RunKeywords]) -> Result:
        """Go on with new rows and save, as `flockcast.run` does with this folder as its `state`."""
        options["state"] = self.folder
        result = run(table, **options)
        self._flock = result._flock
        return result

    def forget(self, *sites: str) -> None:
        """Drop these sites and save. One whose rows come again starts afresh."""
        self._flock = saved.forget(self.folder, sites)

    def _futures(self, known: pd.DataFrame) -> Futures:
        if not isinstance(known, pd.DataFrame) or known.index.nlevels != 2:
            raise InputError("known must be a pandas frame indexed by site and time, as from set_index([site, time])")
        state, sites = self._flock, known.index.get_level_values(0).astype(str)
        names = list(last_cutoffs(state)) if isinstance(state, Flock) else state.all_names
        for name in set(sites) - set(names):
            Flock.checked(name, names)
        return lambda flock: _by_step(flock, known[sites.isin(last_cutoffs(flock).keys())])


def _by_step(flock: Flock, known: pd.DataFrame) -> dict[str, np.ndarray]:
    """By site, step and column. Rows at other times than a site's forecast has are left out."""
    cutoffs, horizon = last_cutoffs(flock), flock.options.horizon
    site, names = pd.factorize(known.index.get_level_values(0).astype(str))
    starts = np.array([cutoffs[name] for name in names], np.int64)
    step = flock.calendar.ticks(known.index.get_level_values(1)) - starts[site] - 1
    is_coming = (step >= 0) & (step < horizon)
    values = frames.known_columns(Covariates.of_layout(flock.layout), known[is_coming])
    futures = np.full((len(names), horizon, values.shape[1]), np.nan)
    futures[site[is_coming], step[is_coming]] = values
    return dict(zip(names, futures, strict=True))


def load(state: str | os.PathLike[str]) -> Saved:
    """Open the folder that `run` was given as its `state`, to forecast from it or to go on."""
    return Saved(Path(state))
