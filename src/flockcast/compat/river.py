"""flockcast's models as River estimators. The first row fixes the features; later, an absent one is missing."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import msgspec
import pandas as pd

from flockcast.api import forecaster, regressor
from flockcast.errors import require, whole
from flockcast.model.columns import Covariates

require("river", "river", "flockcast.compat.river")
from river import base, time_series  # noqa: E402


class Regressor(base.Regressor):
    """`flockcast.Regressor` on a dictionary of features, as a sequence of one. Text is a category, and a date is
    its distance from 1970."""

    def __init__(self, trainer: str = "ekf", hidden: int = 8, seed: int = 0) -> None:
        self.trainer, self.hidden, self.seed = trainer, hidden, seed
        self._model = regressor.Regressor(trainer, hidden, seed=seed or 0)
        self._features: Covariates | None = None

    def learn_one(self, x: Mapping[Any, Any], y: float) -> None:
        x = _dates_as_days(x)
        if features := self._features or (Covariates.of(x) if x else None):
            self._model.learn_one([features.row(x, features.past)], y)
            self._features = features

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        x = _dates_as_days(x)
        return self._model.predict_one([self._features.row(x, self._features.past)]) if self._features else 0.0

    def __getstate__(self) -> dict[str, Any]:
        """The features go as plain values, so that a pickle does not name their class."""
        return vars(self) | {"_features": msgspec.to_builtins(self._features)}

    def __setstate__(self, values: dict[str, Any]) -> None:
        self.__dict__.update(values, _features=msgspec.convert(values["_features"], Covariates | None))


class Forecaster(time_series.base.Forecaster):
    """`flockcast.Forecaster`. As everywhere in River, `x` holds covariates whose future values are known.

    Near and far steps are learnt apart, so the furthest `horizon` is set here. River's rows are consecutive steps, so a
    date in `x` is left out, and it is `seasons` that tells the model of a year or a week.
    """

    def __init__(
        self,
        horizon: int = 24,
        seasons: Sequence[int] | None = None,
        trainer: str = "ekf",
        hidden: int = 4,
        seed: int = 0,
    ) -> None:
        self.horizon, self.seasons, self.trainer, self.hidden, self.seed = horizon, seasons, trainer, hidden, seed
        self._model = self._new(())

    def learn_one(self, y: float, x: Mapping[Any, Any] | None = None) -> None:
        x = _undated(x)
        model = self._model if self._model.tick is not None else self._new(sorted(map(str, x or ())))
        model.learn_one(y, x)
        self._model = model

    def forecast(self, horizon: int, xs: Iterable[Mapping[Any, Any] | None] | None = None) -> list[float]:
        whole("the horizon, for a Forecaster made with this one,", horizon, 1, self.horizon)
        known = None if xs is None else [_undated(x) or {} for x in xs]
        return self._model.forecast(known).mean[:horizon].tolist()

    def _new(self, known: Sequence[str]) -> forecaster.Forecaster:
        return forecaster.Forecaster(
            self.horizon, self.seasons, trainer=self.trainer, hidden=self.hidden, known=known, seed=self.seed or 0
        )


def _undated(x: Mapping[Any, Any] | None) -> dict[Any, Any] | None:
    return {name: value for name, value in (x or {}).items() if not isinstance(value, date)} or None


def _dates_as_days(x: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: _days(value) if isinstance(value, date) else value for name, value in x.items()}


def _days(value: date) -> float:
    return math.nan if value is pd.NaT else pd.Timestamp(value).timestamp() / 86_400
