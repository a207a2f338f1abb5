"""A forecaster's arguments, checked. `Forecaster`, `Fleet` and every command have theirs checked here."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any, Self

import msgspec
import numpy as np

from flockcast.errors import InputError, whole
from flockcast.model.columns import Covariates, number
from flockcast.model.design import Covariate, Design
from flockcast.model.outputs import SENSITIVITIES, Limit, Outputs
from flockcast.options import limits
from flockcast.options.trainers import Trainer, resolve
from flockcast.readings.calendar import Calendar, infer_calendar
from flockcast.readings.calendar.dates import check_holidays

SUMS = 16  # the most lengths of sums


class Settings(msgspec.Struct, frozen=True):
    """A field has a default only so that files from before it still open."""

    horizon: int
    seasons: tuple[int, ...] | None
    trainer: Trainer
    hidden: int
    known: tuple[str, ...]
    categories: tuple[str, ...]
    level: float
    minimum: float | None
    maximum: float | None
    every: str | None
    timezone: str | None
    seed: int
    holidays: str | None = None
    pretrained: bool = True
    quantiles: tuple[float, ...] = ()
    sum_over: tuple[int, ...] = ()
    sensitivity: str = "normal"
    alert_above: Limit = None
    alert_below: Limit = None
    alert_chance: float = 0.5
    foundation: str | None = None
    finds_period: bool = False  # true where no seasons were given

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> Self:
        """From a user's value for each field. Other names are passed over."""
        given = {**arguments, "finds_period": arguments["seasons"] is None or arguments.get("finds_period", False)}
        fields = {name: given[name] for name in cls.__struct_fields__}
        for name, check in _CHECKS.items():
            fields[name] = check(fields[name])
        settings = cls(**fields)
        settings._check_together()
        return settings

    @property
    def outputs(self) -> Outputs:
        return Outputs(**{name: getattr(self, name) for name in Outputs.__struct_fields__})

    def design(self, covariates: Covariates, calendar: Calendar | None) -> Design:
        """The model, once the first rows have shown their covariates and their grid."""
        names = covariates.known + covariates.past
        limits.check("the number of covariates", len(names), limits.COVARIATES)
        if self.holidays and (calendar is None or calendar.unit == "number"):
            raise InputError("holidays need times that are dates; give the rows such times, or leave the holidays out")
        return Design(
            horizon=self.horizon,
            seasons=self.seasons if self.seasons is not None else calendar.seasons() if calendar else (),
            covariates=tuple(Covariate(name, name in covariates.known, covariates.width((name,))) for name in names),
            calendar=calendar,
            holidays=self.holidays,
            pretrained=self.pretrained,
            trainer=self.trainer,
            hidden=self.hidden,
            seed=self.seed,
            finds_period=self.finds_period,
        )

    def _check_together(self) -> None:
        if self.every is not None or self.timezone is not None:
            infer_calendar([], self.every or "1h", self.timezone)  # so that a misspelling is found now
        minimum = -np.inf if self.minimum is None else self.minimum
        maximum = np.inf if self.maximum is None else self.maximum
        if not minimum < maximum:
            raise InputError(f"the minimum, {self.minimum}, must be below the maximum, {self.maximum}")
        if (longest := max(self.sum_over, default=0)) > self.horizon:
            raise InputError(
                f"a sum over {longest} steps is longer than the horizon, {self.horizon}; "
                f"raise the horizon to {longest}, or shorten the sum"
            )
        above, below = self.alert_above, self.alert_below
        if isinstance(above, float) and isinstance(below, float) and below >= above:
            raise InputError(f"the limit to alert below, {below:g}, must be under the one to alert above, {above:g}")


def checked_seasons(seasons: Iterable[int] | int | None) -> tuple[int, ...] | None:
    if seasons is None:
        return None
    periods = tuple(sorted({whole("a season", season, 2, limits.SEASON) for season in _several(seasons)}))
    limits.check("the number of seasons", len(periods), limits.SEASONS)
    return periods


def checked_quantiles(levels: Iterable[float] | float) -> tuple[float, ...]:
    checked = tuple(_share("a quantile", level) for level in _several(levels))
    limits.check("the number of quantiles", len(checked), limits.QUANTILES)
    return checked


def _sums(lengths: Iterable[int] | int) -> tuple[int, ...]:
    checked = tuple(sorted({whole("the length of a sum", length, 1, limits.HORIZON) for length in _several(lengths)}))
    limits.check("the number of sums", len(checked), SUMS)
    return checked


def _several(values: object) -> Iterable[Any]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _share(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 1e-9 < float(value) < 1 - 1e-9):
        raise InputError(f"{name} must lie between 0 and 1, such as 0.9, not {value!r:.40}")
    return float(value)


def _bound(value: object) -> float | None:
    return None if value is None else number("a bound", value)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _holidays(name: str | None) -> str | None:
    if name is not None:
        check_holidays(name)
    return name


def _sensitivity(name: object) -> str:
    if not isinstance(name, str) or name not in SENSITIVITIES:
        raise InputError(f"the sensitivity must be low, normal or high, not {name!r:.40}")
    return name


def _limit(value: object) -> Limit:
    """Text that is no number names a column."""
    if value is None or (isinstance(value, str) and value == "none"):
        return None
    try:
        limit = float(value) if isinstance(value, str) else number("a limit to alert at", value)
    except ValueError:
        if isinstance(value, str) and value.strip():
            return value
        limit = np.nan
    if not abs(limit) <= limits.VALUE:
        raise InputError(f"a limit to alert at must be a number or the name of a column, not {value!r:.40}")
    return limit


def _foundation(name: object) -> str | None:
    if name is not None and not isinstance(name, str | os.PathLike):
        raise InputError(f"foundation must be a model's name or folder, such as amazon/chronos-2, not {name!r:.40}")
    return None if name in (None, "none") else str(name)


_CHECKS: dict[str, Callable[[Any], object]] = {
    "horizon": partial(whole, "horizon", least=1, most=limits.HORIZON),
    "seasons": checked_seasons,
    "trainer": resolve,
    "hidden": partial(whole, "hidden", least=0, most=1_000),
    "known": _names,
    "categories": _names,
    "level": partial(_share, "level"),
    "minimum": _bound,
    "maximum": _bound,
    "seed": partial(whole, "seed", least=0, most=2**62),
    "holidays": _holidays,
    "pretrained": bool,
    "quantiles": checked_quantiles,
    "sum_over": _sums,
    "sensitivity": _sensitivity,
    "alert_above": _limit,
    "alert_below": _limit,
    "alert_chance": partial(_share, "the chance to alert at"),
    "foundation": _foundation,
}
