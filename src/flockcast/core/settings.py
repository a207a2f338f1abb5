"""A forecaster's arguments, checked."""

from collections.abc import Iterable
from numbers import Real

import msgspec
import numpy as np

from flockcast import limits
from flockcast.calendar import Calendar
from flockcast.core.columns import Covariates, number
from flockcast.core.design import Covariate, Design
from flockcast.core.outputs import Outputs
from flockcast.errors import InputError, whole
from flockcast.trainers.settings import Trainer


class Settings(msgspec.Struct, frozen=True):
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

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.level, self.quantiles, self.minimum, self.maximum)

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
        )


def checked_seasons(seasons: Iterable[int] | int | None) -> tuple[int, ...] | None:
    if seasons is None:
        return None
    given = seasons if isinstance(seasons, Iterable) and not isinstance(seasons, str) else [seasons]
    periods = tuple(sorted({whole("a season", season, 2, limits.SEASON) for season in given}))
    limits.check("the number of seasons", len(periods), limits.SEASONS)
    return periods


def checked_share(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 1e-9 < float(value) < 1 - 1e-9):
        raise InputError(f"{name} must lie between 0 and 1, such as 0.9, not {value!r:.40}")
    return float(value)


def checked_quantiles(levels: Iterable[float] | float) -> tuple[float, ...]:
    given = levels if isinstance(levels, Iterable) and not isinstance(levels, str) else [levels]
    checked = tuple(checked_share("a quantile", level) for level in given)
    limits.check("the number of quantiles", len(checked), limits.QUANTILES)
    return checked


def checked_bounds(minimum: float | None, maximum: float | None) -> tuple[float | None, float | None]:
    minimum, maximum = (None if bound is None else number("a bound", bound) for bound in (minimum, maximum))
    if not (-np.inf if minimum is None else minimum) < (np.inf if maximum is None else maximum):
        raise InputError(f"the minimum, {minimum}, must be below the maximum, {maximum}")
    return minimum, maximum


def checked_names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))
