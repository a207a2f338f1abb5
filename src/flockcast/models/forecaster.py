"""From a series, a row at a time, to forecasts with intervals."""

from collections.abc import Iterable, Mapping
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from flockcast import limits
from flockcast.calendar import Calendar, infer_calendar, parse_time
from flockcast.errors import InputError, whole
from flockcast.learners.trainers import Trainer, resolve
from flockcast.models.base import Model
from flockcast.models.covariates import Covariates, by_step, number
from flockcast.models.front import Front
from flockcast.storage import Tree

HELD = 4  # rows whose times show the step; nothing is learnt from so few anyway


class Forecast(NamedTuple):
    """Arrays with a value for each step."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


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


class Shape(msgspec.Struct, frozen=True):
    covariates: Covariates
    calendar: Calendar | None  # None where rows have no times


class Row(NamedTuple):
    covariates: Covariates
    values: list[float]  # the reading, then the covariates
    tick: int | None = None  # None is the next step
    time: Any = None  # in place of a tick, while the grid is not known


class Forecaster(Model):
    """Forecasts the next `horizon` steps of a series, and learns from each row.

    `seasons` are periods in steps; None takes the usual ones for the step of the times. The step is `every`, such as
    "1h", or else is found from the first four times. `known` names the covariates whose future values `forecast` will
    be given, and `categories` those that are categories though their first value is not text. Intervals hold `level`
    of the values. Nothing is forecast outside `minimum` and `maximum`; with no minimum, a series that has never been
    negative is not forecast to be.
    """

    kind, types = "Forecaster", (Settings, Shape)
    front: Front

    def __init__(
        self,
        horizon: int = 1,
        seasons: Iterable[int] | None = None,
        *,
        trainer: str | Trainer = "ekf",
        hidden: int = 4,
        known: Iterable[str] = (),
        categories: Iterable[str] = (),
        level: float = 0.9,
        minimum: float | None = None,
        maximum: float | None = None,
        every: str | None = None,
        timezone: str | None = None,
        seed: int = 0,
    ) -> None:
        if seasons is not None:
            given = seasons if isinstance(seasons, Iterable) and not isinstance(seasons, str) else [seasons]
            seasons = tuple(sorted({whole("a season", season, 2, limits.SEASON) for season in given}))
            limits.check("the number of seasons", len(seasons), limits.SEASONS)
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"level must lie between 0 and 1, such as 0.9, not {level!r}")
        minimum, maximum = (None if bound is None else number("a bound", bound) for bound in (minimum, maximum))
        bounds = -np.inf if minimum is None else minimum, np.inf if maximum is None else maximum
        if not bounds[0] < bounds[1]:
            raise InputError(f"the minimum, {minimum}, must be below the maximum, {maximum}")
        if every is not None or timezone is not None:
            infer_calendar([], every or "1h", timezone)  # so that a misspelling is found now
        settings = Settings(
            horizon=whole("horizon", horizon, 1, limits.HORIZON),
            seasons=seasons,
            trainer=resolve(trainer),
            hidden=whole("hidden", hidden, 0, 1_000),
            known=_names(known),
            categories=_names(categories),
            level=float(level),
            minimum=minimum,
            maximum=maximum,
            every=every,
            timezone=timezone,
            seed=whole("seed", seed, 0, 2**62),
        )
        super().__init__(settings)
        self._options: tuple[float, ...] = float(level), NormalDist().inv_cdf((1 + level) / 2), *bounds
        self._covariates: Covariates | None = None
        self._held: list[Row] = []
        self._latest: np.ndarray | None = None

    @property
    def tick(self) -> int | None:
        """Where the last row lies on the time grid."""
        return self.front.tick if self.shape and self.front.started else None

    @property
    def timed(self) -> bool:
        return bool(self.shape and self.shape.calendar)

    def learn_one(self, y: float | None, x: Mapping[str, Any] | None = None, time: Any = None) -> None:
        """Learn one row. `y` may be NaN, and `x` maps covariates to numbers or text. No `time` is the next step."""
        self.absorb(self.read(y, x, time))

    def forecast(self, known: Any = None) -> Forecast:
        """The forecast from the last row. It changes nothing.

        `known` gives the future covariates, as a mapping for each step or as a list of values for each name.
        """
        bands = self._latest
        if self.tick is None:
            bands = self._guess()
        elif known is not None or bands is None or self.place:
            rows, covariates = self._rows(self.front.tick, 1), self.shape.covariates
            for step, x in enumerate(by_step(() if known is None else known, self.settings.horizon), 1):
                values = covariates.row(x, covariates.known)
                rows[step, 2 : 2 + len(values)] = values
            bands = self.front.run(self.lanes, self.front.tick, rows, 0)
        bands = bands.copy()
        return Forecast(bands[0, 0], bands[1, 0], bands[2, 0])

    def rows(
        self, start: int, count: int, origin: int, y: np.ndarray, covariates: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """The input of `front.run` for `count` ticks from `start`, out of columns that begin at the tick `origin`."""
        rows = self._rows(start, count)
        span = slice(max(start - origin, 0), start + len(rows) - origin)
        values = np.column_stack([y[span], *self.shape.covariates.table(covariates, span)])
        rows[max(origin - start, 0) :][: len(values), 1:] = values
        return rows

    def read(self, y: Any, x: Any = None, time: Any = None) -> Row:
        covariates = self._covariates or Covariates.of(x, self.settings.known, self.settings.categories)
        values = [y if type(y) is float else number("y", y)]
        if x is not None or covariates.known or covariates.past:
            values += covariates.row({} if x is None else x, covariates.known + covariates.past)
        if self.shape is None:
            return Row(covariates, values, time=self._early_time(time))
        return Row(covariates, values, None if time is None else self._next_tick(time))

    def absorb(self, row: Row, round: int | None = None) -> int | None:
        if self.shape is None:
            self._covariates = row.covariates
            self._held.append(row)
            if row.time is None or self.settings.every or len(self._held) == HELD:
                calendar = None if row.time is None else self._calendar([held.time for held in self._held])
                self.prepare(Shape(row.covariates, calendar), round)
            return self.tick
        front, tick = self.front, row.tick
        if tick is None:
            tick = front.tick + 1 if round is None or (front.started and round <= front.tick) else round
        if front.started and tick - front.tick > limits.GAP:  # only a live node, whose clock vouches for the time
            front.forget()
        while front.started and (gap := min(tick - front.tick - 1, front.block)):
            front.run(self.lanes, front.tick + 1, self._rows(front.tick + 1, gap), gap)
        rows = self._rows(tick, 1)
        rows[0, 1:] = row.values
        self._latest = front.run(self.lanes, tick, rows, 1)
        return tick

    def prepare(self, shape: Shape, round: int | None = None) -> None:
        settings, calendar, covariates = self.settings, shape.calendar, shape.covariates
        limits.check("the number of covariates", len(covariates.known + covariates.past), limits.COVARIATES)
        seasons = settings.seasons if settings.seasons is not None else calendar.seasons() if calendar else ()
        widths = covariates.width(covariates.known + covariates.past), covariates.width(covariates.known)
        self.front = Front(settings.horizon, seasons, *widths, self._options)
        self._build(*self.front.lanes(settings.trainer, settings.hidden))
        self.shape, self._covariates = shape, covariates
        held, self._held = self._held, []
        for row in held:
            tick = None if calendar is None else calendar.tick(row.time)
            if tick is None or self.tick is None or tick > self.tick:  # the grid may be another node's, and coarser
                self.absorb(row._replace(tick=tick), round)

    def follow(self, other: Self) -> None:
        self._covariates = self._covariates or other._covariates
        super().follow(other)

    def state(self) -> Tree:
        held = [(row.values, str(row.time)) for row in self._held]
        return {"covariates": self._covariates, "held": held, "series": self.front.state() if self.shape else None}

    def restore(self, state: Tree) -> None:
        if not self.shape and state["covariates"] is not None:
            self._covariates = covariates = msgspec.convert(state["covariates"], Covariates)
            held = msgspec.convert(state["held"], list[tuple[list[float], str]])
            self._held = [Row(covariates, values, time=parse_time(time)) for values, time in held]
        if self.shape:
            self.front.restore(state["series"])

    def _early_time(self, time: Any) -> Any:
        """Check one of the times that the grid will be found from."""
        time = None if time is None else parse_time(time)
        times = [*(row.time for row in self._held), time]
        if self._held and (type(time) is not type(times[0]) or not time > times[-2]):
            raise InputError(f"each of the first rows needs a time later than the last, not {time}")
        gridded = time is not None and (self.settings.every or self._held)
        if gridded and (np.diff(self._calendar(times).ticks(times)) < 1).any():
            raise InputError("the first times lie on no regular grid; give the step with every=")
        return time

    def _next_tick(self, time: Any) -> int:
        if (calendar := self.shape.calendar) is None:
            raise InputError("the first row had no time, so later rows cannot have one")
        tick: int = calendar.tick(time)
        if self.tick is not None:
            if tick <= self.tick:
                raise InputError(f"the time {time!s:.40} is not a step later than the last ({calendar.describe()})")
            limits.check(f"the gap in steps before the time {time!s:.40}", tick - self.tick - 1, limits.GAP)
        return tick

    def _calendar(self, times: list[Any]) -> Calendar:
        return infer_calendar(times, self.settings.every, self.settings.timezone)

    def _rows(self, start: int, count: int) -> np.ndarray:
        rows = self.front.blank(count)
        if (calendar := self.shape.calendar) and calendar.zone not in (None, "UTC"):
            ticks = np.arange(start, start + len(rows))
            rows[:, 0] = calendar.clock(ticks) - ticks
        return rows

    def _guess(self) -> np.ndarray:
        """Before the grid is known: the last reading, give or take the range of them all."""
        readings = [row.values[0] for row in self._held if np.isfinite(row.values[0])] or [0.0]
        bands = readings[-1] + np.ptp(readings) * np.array([0.0, -1.0, 1.0])
        return np.tile(bands.clip(*self._options[2:])[:, None, None], self.settings.horizon)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))
