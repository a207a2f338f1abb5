"""`flockcast.run` as an sktime forecaster. The series of a panel or a hierarchy learn from one another."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from flockcast.compat.fitted import Fitted, quantile_column, site_names
from flockcast.errors import InputError, require
from flockcast.options import limits

require("sktime", "sktime", "flockcast.compat.sktime")
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon  # noqa: E402

_FRAMES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]


class Forecaster(BaseForecaster):
    """Each argument is the keyword of `flockcast.run` with that name, and `X` holds known covariates.

    Near and far steps are learnt apart, so `predict` reaches as far as `horizon`, or the `fh` of `fit` if that is
    further. `update` always learns, since an online model has no parameters apart from its state.

    >>> from sktime.datasets import load_airline
    >>> from flockcast.compat.sktime import Forecaster
    >>> Forecaster().fit(load_airline()).predict_interval(fh=[1, 2, 3], coverage=0.8).shape
    (3, 2)
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "flockcast",
        "maintainers": "flockcast",
        "y_inner_mtype": _FRAMES,
        "X_inner_mtype": _FRAMES,
        "requires-fh-in-fit": False,
        "capability:insample": False,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:missing_values": True,
        "capability:update": True,
    }

    def __init__(
        self,
        horizon: int = 24,
        seasons: Sequence[int] | None = None,
        holidays: str | None = None,
        min: float | None = None,
        max: float | None = None,
        graph: str | None = None,
        pretrained: bool = True,
        foundation: str | None = None,
        trainer: str = "ekf",
        hidden: int = 4,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.horizon, self.seasons, self.holidays, self.min, self.max = horizon, seasons, holidays, min, max
        self.graph, self.pretrained, self.foundation, self.trainer = graph, pretrained, foundation, trainer
        self.hidden, self.seed, self.threads = hidden, seed, threads
        super().__init__()

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        return [{"horizon": 12}, {"horizon": 12, "seasons": [3], "pretrained": False, "hidden": 0}]

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: ForecastingHorizon | None) -> Self:
        self._known = {} if X is None else {name: f"X {name}" for name in X.columns}  # so that none is called y
        self._levels, self._series = y.index.names, _series(y.index)
        table = self._table(y, X)
        self._reach = max([self.horizon, *(() if fh is None else fh.to_relative(self.cutoff))])
        # sktime has one cutoff for all, so a series that ends early must be forecast for longer.
        ends = table.dropna(subset="y").groupby("site")["time"].max()
        behind = min(table["time"][table["time"] > ends.min()].nunique(), self._reach)
        horizon = min(self._reach + behind, limits.HORIZON)
        options = {"horizon": horizon, "every": _step(self.cutoff), "known": list(self._known.values())}
        self._fitted = Fitted()
        self._fitted.learn(table, self.get_params() | options)
        return self

    def _update(self, y: pd.DataFrame, X: pd.DataFrame | None = None, update_params: bool = True) -> Self:
        self._fitted.learn(self._table(y, X), {"threads": self.threads})
        self._series = self._series.union(_series(y.index), sort=False)
        return self

    def _predict(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> pd.DataFrame:
        return self._forecasts(fh, X, [])[["forecast"]].set_axis(self._get_columns("predict"), axis=1)

    def _predict_quantiles(self, fh: ForecastingHorizon, X: pd.DataFrame | None, alpha: list[float]) -> pd.DataFrame:
        quantiles = self._forecasts(fh, X, alpha)[list(map(quantile_column, alpha))]
        return quantiles.set_axis(self._get_columns("predict_quantiles", alpha=alpha), axis=1)

    def _table(self, y: pd.DataFrame, X: pd.DataFrame | None) -> pd.DataFrame:
        table = y.set_axis(["y"], axis=1).set_axis(_keys(y.index))
        known = self._covariates(X)
        return (
            (table if known is None else table.join(known)).reindex(columns=["y", *self._known.values()]).reset_index()
        )

    def _covariates(self, X: pd.DataFrame | None) -> pd.DataFrame | None:
        return None if X is None else X.filter(self._known).rename(columns=self._known).set_axis(_keys(X.index))

    def _forecasts(self, fh: ForecastingHorizon, X: pd.DataFrame | None, levels: list[float]) -> pd.DataFrame:
        """NaN for a series whose readings stopped too long before the others'."""
        if (furthest := max(fh.to_relative(self.cutoff))) > self._reach:
            raise InputError(f"fh goes to step {furthest}, past the horizon of {self._reach}; give that fh to fit")
        index = fh.to_absolute_index(self.cutoff)
        if len(self._levels) > 1:
            series = self._series.repeat(len(index))
            times = index[np.tile(np.arange(len(index)), len(self._series))]
            index = pd.MultiIndex.from_arrays([*map(series.get_level_values, range(series.nlevels)), times])
        saved, known = self._fitted.saved, self._covariates(X)
        forecasts = saved.what_if(known if known is None else known[known.index.isin(saved.sites, "site")], levels)
        return forecasts.set_index(["site", "time"]).reindex(_keys(index)).set_axis(index.set_names(self._levels))


def _series(index: pd.Index) -> pd.Index:
    return index.droplevel(-1).unique() if index.nlevels > 1 else pd.Index([])


def _keys(index: pd.Index) -> pd.MultiIndex:
    """The site and the time of each row, as `run` has them."""
    times, sites = index.get_level_values(-1), np.full(len(index), "all")
    if index.nlevels > 1:
        codes, distinct = index.droplevel(-1).factorize()
        sites = np.array(site_names(distinct), object)[codes]
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    return pd.MultiIndex.from_arrays([sites, times], names=["site", "time"])


def _step(cutoff: pd.Index) -> str | None:
    return cutoff.freqstr if isinstance(cutoff, pd.PeriodIndex | pd.DatetimeIndex) else "1"
