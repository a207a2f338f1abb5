"""Which terms a model has, and their priors.

A variance in `added` or `shape` is in units of the readings' own. One in `gain` or `rest` is that of a plain share.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from flockcast.model.design import Design
from flockcast.model.members.effects import state
from flockcast.model.members.effects.state import Terms
from flockcast.readings.calendar.dates import is_dated
from flockcast.readings.calendar.grid import Calendar
from flockcast.readings.calendar.values import DAY

MOST_WEIGHTS = 400  # covariates get plainer terms until the model fits, but never fewer than one a column
HARMONICS = 12  # of the first season, and
FEW_HARMONICS = 4  # of a later one
DRIFT = 3e-5  # of a weight's prior variance, each hour or longer step,
COVARIATE_DRIFT = 1e-4  # and that of a covariate's: a market's answer to demand changes sooner than the calendar's does
NOISE = 0.05  # the least variance of an hourly or longer reading about its effect


class Sum(IntEnum):
    ADDED = 0
    SHAPE = 1
    WEEKLY = 2  # the part of the shape that depends on the weekday
    GAIN = 3
    REST = 4


class Detail(IntEnum):
    LINE = 0
    CURVE = 1
    FULL = 2


class Factor(NamedTuple):
    name: str
    place: int


class Term(NamedTuple):
    sum: Sum
    part: str  # "level", "seasons", "holidays" or a covariate's name
    left: Factor
    right: Factor
    variance: float
    drift: float  # of the variance
    mean: float

    @property
    def name(self) -> str:
        """Unique in a model, and the same in any other that has this term."""
        return f"{self.sum.name.lower()}: {self.left.name} × {self.right.name}"


ONE = Factor("1", state.ONE)


def terms(plan: "Plan") -> Terms:
    """As kernels read them."""
    form = np.zeros(1, state.FORM)
    for later in (Sum.SHAPE, Sum.WEEKLY, Sum.GAIN, Sum.REST):
        form[later.name.lower()] = sum(term.sum < later for term in plan.terms)
    form["factors"] = plan.factors
    form["day"] = plan.day if plan.week and not plan.named_days else 0
    form["years"] = 1 / plan.year if plan.sloped else 0
    form["noise"] = plan.noise
    form["logarithm"] = plan.logarithm
    form["for_newcomers"] = not plan.is_worthwhile
    form["rate"] = 0.001 / plan.pace
    form["fast"] = 0.45 / plan.pace if plan.hourly else 0.7
    form["slow"] = 0.08 / plan.pace if plan.hourly else 0.2

    plain = {(term.sum, term.right): number for number, term in enumerate(plan.terms) if term.left == ONE}
    columns = np.array(plan.columns, state.COLUMN)
    products = np.zeros(len(plan.terms), state.TERM)
    products["left"] = [term.left.place for term in plan.terms]
    products["right"] = [term.right.place for term in plan.terms]
    products["partner"] = [plain.get((term.sum, term.right), -1) for term in plan.terms]
    products["column"] = columns["factor"].searchsorted(products["left"], "right") - 1
    for product in products:
        if product["column"] != state.NO_COLUMN:
            product["role"] = min((product["left"] - columns["factor"][product["column"]]) % state.VIEW, state.BUMP)
    products["mean"] = [term.mean for term in plan.terms]
    products["variance"] = [term.variance for term in plan.terms]
    drift = [[term.drift / plan.pace for term in plan.terms], [term.variance for term in plan.terms]]
    return Terms(
        form=form,
        products=products,
        drift=np.array(drift, np.float32),
        no_drift=np.zeros((2, len(products)), np.float32),
        seasons=np.array(plan.seasons, state.SEASON),
        columns=columns,
    )


def _days(calendar: Calendar | None) -> float:
    """In a step, or NaN where times are not dates."""
    if calendar is None or not is_dated(calendar):
        return np.nan
    return calendar.step * {"business": 1.0, "month": 30.4}.get(calendar.unit, 1 / DAY)


def drifting(sum: Sum, part: str, left: Factor, right: Factor, variance: float, mean: float = 0.0) -> Term:
    drift = DRIFT if part in ("seasons", "holidays") else COVARIATE_DRIFT
    return Term(sum, part, left, right, variance, drift * variance, mean)


def waves_of(period: str, harmonics: int, start: int) -> list[Factor]:
    names = [f"{wave} {harmonic}/{period}" for harmonic in range(1, harmonics + 1) for wave in ("cos", "sin")]
    return [Factor(name, start + number) for number, name in enumerate(names)]


class Plan:
    """Sorts the seasons into a day, a week, a year and others, and lays out the factors and the terms."""

    logarithm = False

    def __init__(self, design: Design) -> None:
        calendar, holidays = design.calendar, design.holidays
        known = {covariate.name: covariate.width for covariate in design.covariates if covariate.known}
        days, periods = _days(calendar), sorted(design.seasons)
        business = calendar is not None and calendar.unit == "business"
        real_day = [period for period in (1, *periods) if abs(period * days - 1) < 1e-9]
        with_week = [period for period in (*periods, 1) if 7 * period in periods]
        self.day = next(iter(real_day or with_week or (periods if np.isnan(days) else [])), 1)
        self.hourly = days < 1 or self.day > 1  # or finer
        self.week = next((period for period in periods if period == (5 if business else 7) * self.day), 0)
        self.days = days if days > 0 else 1.0
        self.named_days = bool(real_day)
        self.year = (261 if business else 365) / days
        years = [period for period in periods if abs(period / self.year - 1) < 0.05]
        self.yearly = 1 <= days <= 16 and (bool(years) or days == 1)
        self.sloped = self.yearly
        self.span = int(days) if 1 <= days <= 16 else 0  # days in a tick, where events go by the date
        self.by_month = calendar is not None and calendar.unit == "month"
        # Whether the effects can know anything that a seasonal profile does not.
        self.is_worthwhile = bool(known or holidays or self.week or self.yearly)
        self.monthly = days == 1
        per_day = 1 / days if is_dated(calendar) else self.day if self.week else 1
        self.pace = min(max(per_day / 24, 1.0), 60.0)  # ticks that count as one, as they are so alike
        self.noise = NOISE * self.pace

        self.factors = state.FIXED
        self.seasons: list[tuple[int, int, int]] = []
        self.waves: dict[int, list[Factor]] = {}
        for period in periods:
            if period != self.week and not (self.yearly and period in years):
                self._add_season(period, HARMONICS if period == self.day or not self.waves else FEW_HARMONICS)
        self.hours = self.waves.get(self.day, [])

        calendar_terms = [*self._calendar_terms(), *(self._holiday_terms() if holidays else ())]
        first = self.factors
        for detail in reversed(Detail):
            self.factors = first
            self.columns: list[tuple[int, int, int]] = []
            covariate_terms = [term for name, width in known.items() for term in self._covariate(name, width, detail)]
            if len(calendar_terms) + len(covariate_terms) <= MOST_WEIGHTS:
                break
        self.terms = sorted(calendar_terms + covariate_terms, key=lambda term: term.sum)

    def _add_season(self, period: int, most: int) -> None:
        harmonics = min(most, period // 2)
        waves = waves_of(str(period), harmonics, self.factors)
        self.waves[period] = waves[: period - 1]  # the sine of half the period is zero at every tick
        self.seasons.append((period, harmonics, self.factors))
        self.factors += len(waves)

    def _by_hour(self, harmonics: int) -> list[Factor]:
        return self.hours[: 2 * harmonics]

    def _calendar_terms(self) -> Iterator[Term]:
        yield Term(Sum.ADDED, "level", ONE, ONE, 100.0, 3e-5 if self.hourly else 1e-4, 0.0)
        if self.yearly:  # or the first year's growth would be taken for a yearly shape, with a cliff at its end
            yield Term(Sum.ADDED, "level", Factor("slope", state.ZERO), ONE, 2.0, 1e-4, 0.0)
        yield Term(Sum.GAIN, "level", ONE, ONE, 0.1, 2e-5 if self.hourly else 2e-6, 0.0)
        for waves in self.waves.values():
            yield from (drifting(Sum.SHAPE, "seasons", ONE, wave, 0.3) for wave in waves)
        if self.week:
            for weekday in range(7):
                day = Factor(f"weekday {weekday}", state.WEEKDAYS + weekday)
                yield drifting(Sum.WEEKLY, "seasons", day, ONE, 0.02 if self.hours else 0.5)
                for wave in self._by_hour(3 if self.named_days else 5):
                    yield drifting(Sum.WEEKLY, "seasons", day, wave, 0.02)
        if self.week and self.named_days:
            weekend = Factor("weekend", state.WEEKEND)
            yield from (drifting(Sum.WEEKLY, "seasons", weekend, wave, 0.1) for wave in (ONE, *self.hours))
        if self.monthly:
            yield from (
                drifting(Sum.ADDED, "seasons", ONE, wave, 0.002) for wave in waves_of("month", 2, state.MONTH_WAVES)
            )
        if self.yearly:
            for wave, variance in zip(waves_of("year", 2, state.YEAR_WAVES), (0.5, 0.5, 0.1, 0.1), strict=True):
                yield drifting(Sum.ADDED, "seasons", ONE, wave, variance)
            for number in range(state.KNOTS):
                knot = Factor(f"knot {number}/year", state.YEAR_KNOTS + number)
                yield drifting(Sum.ADDED, "seasons", ONE, knot, 0.05)
                yield drifting(Sum.GAIN, "seasons", ONE, knot, 0.03)

    def _holiday_terms(self) -> Iterator[Term]:
        """A holiday starts out as most of a Sunday."""
        holiday = Factor("holiday", state.HOLIDAY)
        yield drifting(Sum.ADDED, "holidays", holiday, ONE, 0.06)
        yield drifting(Sum.GAIN, "holidays", holiday, ONE, 0.05)
        yield from (drifting(Sum.ADDED, "holidays", holiday, wave, 0.02) for wave in self._by_hour(3))
        if self.week and self.named_days:
            yield drifting(Sum.REST, "holidays", holiday, ONE, 0.5, mean=0.7)
        for name, place in (("before", state.BEFORE), ("after", state.AFTER), ("bridge", state.BRIDGE)):
            near = Factor(f"{name} a holiday", place)
            yield drifting(Sum.ADDED, "holidays", near, ONE, 0.02)
            if self.week and self.named_days:
                yield drifting(Sum.REST, "holidays", near, ONE, 0.1)

    def _covariate(self, name: str, width: int, detail: Detail) -> Iterator[Term]:
        for column in range(width):
            views = 3 if width == 1 and detail == Detail.FULL else 1
            self.columns.append((views, width > 1, self.factors))
            for view in range(views):
                if width > 1:
                    yield from self._code_terms(name, Factor(f"{name!r} code {column}", self.factors), width, detail)
                else:
                    yield from self._view_terms(name, view, detail)
                self.factors += state.VIEW

    def _code_terms(self, name: str, code: Factor, width: int, detail: Detail) -> Iterator[Term]:
        yield drifting(Sum.ADDED, name, code, ONE, 0.3 / width)
        if detail >= Detail.CURVE:
            yield drifting(Sum.GAIN, name, code, ONE, 0.05 / width)
        if detail == Detail.FULL:
            yield from (drifting(Sum.ADDED, name, code, wave, 0.02 / width) for wave in self._by_hour(1))
            if self.week and self.named_days:
                yield drifting(Sum.REST, name, code, ONE, 0.1 / width)

    def _view_factors(self, name: str, view: int) -> tuple[Factor, Factor, list[Factor]]:
        """As a line, as a flag, and as a curve."""
        label = f"{name!r} {('value', 'fast average', 'slow average')[view]}"
        bumps = [Factor(f"{label} bump {k}", self.factors + state.BUMP + k) for k in range(state.BUMPS)]
        return (
            Factor(label, self.factors + state.LINEAR),
            Factor(f"{label} as a flag", self.factors + state.FLAG),
            bumps,
        )

    def _view_terms(self, name: str, view: int, detail: Detail) -> Iterator[Term]:
        """Whether a column is a flag or a number shows only later, so it has the terms of both."""
        line, flag, bumps = self._view_factors(name, view)
        yield drifting(Sum.ADDED, name, line, ONE, 0.05 if detail >= Detail.CURVE else 0.3)
        if detail == Detail.LINE:
            return
        yield from (drifting(Sum.ADDED, name, bump, ONE, 0.8) for bump in bumps)
        harmonics = (3, 2, 1)[view] if detail == Detail.FULL else 1
        yield from (drifting(Sum.SHAPE, name, line, wave, 0.01) for wave in self._by_hour(harmonics))
        if view == 0:
            yield drifting(Sum.ADDED, name, flag, ONE, 0.1)
            yield drifting(Sum.GAIN, name, flag, ONE, 0.04)
        if view == 0 and detail == Detail.FULL:
            yield from (drifting(Sum.GAIN, name, bump, ONE, 0.08) for bump in bumps)
        if view < 2 and self.week and self.named_days:
            yield drifting(Sum.REST, name, flag, ONE, (1.0, 0.3)[view])
