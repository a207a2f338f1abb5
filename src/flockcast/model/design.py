"""What a user chooses of a model, once the first rows have settled what was left open."""

from typing import Self

import msgspec

from flockcast.errors import InputError
from flockcast.model.columns import Covariates
from flockcast.options import limits
from flockcast.options.model import SiteOptions
from flockcast.options.trainers import ExtendedKalmanFilter, Trainer, resolve
from flockcast.readings.calendar import Calendar


class Covariate(msgspec.Struct, frozen=True):
    name: str
    known: bool  # whether its future values are
    width: int = 1  # a category takes several columns

    @property
    def columns(self) -> list[str]:
        return [f"{self.name!r}[{column}]" for column in range(self.width)]


class Design(msgspec.Struct, frozen=True):
    horizon: int
    seasons: tuple[int, ...] = ()
    covariates: tuple[Covariate, ...] = ()  # the known ones first
    calendar: Calendar | None = None  # None where rows have no times
    holidays: str | None = None
    pretrained: bool = True
    trainer: Trainer = ExtendedKalmanFilter()
    hidden: int = 4
    seed: int = 0
    finds_period: bool = False  # true where the seasons are only the usual ones for the step

    @classmethod
    def of(cls, options: SiteOptions, covariates: Covariates, calendar: Calendar | None) -> Self:
        names = covariates.known + covariates.past
        limits.check("the number of covariates", len(names), limits.COVARIATES)
        if options.holidays and (calendar is None or calendar.unit == "number"):
            raise InputError("holidays need times that are dates; give the rows such times, or leave the holidays out")
        options = options.with_usual_seasons(calendar.seasons() if calendar else ())
        return cls(
            horizon=options.horizon,
            seasons=options.seasons or (),
            covariates=tuple(Covariate(name, name in covariates.known, covariates.width((name,))) for name in names),
            calendar=calendar,
            holidays=options.holidays,
            pretrained=options.pretrained,
            trainer=resolve(options.trainer),
            hidden=options.hidden,
            seed=options.seed,
            finds_period=options.finds_period,
        )

    @property
    def columns(self) -> list[str]:
        return [column for covariate in self.covariates for column in covariate.columns]

    @property
    def known_columns(self) -> list[str]:
        return [column for covariate in self.covariates if covariate.known for column in covariate.columns]

    @property
    def compiled(self) -> bool:
        """Whether the first step is learnt in the state's arrays. Other trainers have an object for each site."""
        return isinstance(self.trainer, ExtendedKalmanFilter)
