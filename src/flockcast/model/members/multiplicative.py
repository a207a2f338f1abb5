"""Effects that multiply: a price, a promotion or a closure changes sales by a share, whatever their level.

It is `effects` on the logarithm of a series that is never negative, zeros and sparse counts included. The logarithm of
a covariate is a term too, so that days open or a capacity can scale the whole. In a flock it is also what gives a new
site its group's seasons, whatever its size.
"""

from collections.abc import Iterator, Sequence

from flockcast.model.design import Design
from flockcast.model.members.effects import Effects, state
from flockcast.model.members.effects.design import ONE, Detail, Factor, Plan, Sum, Term, drifting, waves_of
from flockcast.model.stage import Column, Kind, Stage

COLUMN = Column("multiplicative", kind=Kind.INPUT)  # its level is so steady that the network on it does better
WITHOUT_NETWORK = Column(COLUMN.name, share=0.4, young=0.1, confidence=1)
LEVEL_DRIFT = 2e-5  # each day
COVARIATE_DRIFT = 1e-5  # of a weight's prior variance
OVERLAP = 3.0  # hourly readings that share their noise
ELASTICITY = 1.0  # the variance of a logarithm's weight


class Factors(Plan):
    """The terms' variances are those of logarithms."""

    logarithm = True

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.noise = OVERLAP * self.pace if self.hourly else 1.0
        self.sloped = self.yearly or self.by_month

    def _calendar_terms(self) -> Iterator[Term]:
        yield Term(Sum.ADDED, "level", ONE, ONE, 1.0, LEVEL_DRIFT / (3 if self.hourly else 1) * max(self.days, 1), 0.0)
        if self.yearly or self.by_month:
            yield Term(
                Sum.ADDED, "level", Factor("slope", state.ZERO), ONE, 0.004, 2e-6 * (1 + 30 * self.by_month), 0.0
            )
        if self.by_month:
            yield drifting(Sum.ADDED, "seasons", Factor("working days", state.WORKING_DAYS), ONE, ELASTICITY)
        for waves in self.waves.values():
            for number, wave in enumerate(waves):
                yield drifting(Sum.SHAPE, "seasons", ONE, wave, 0.1 / (1 + number // 2))
        if self.week:
            for weekday in range(7):
                day = Factor(f"weekday {weekday}", state.WEEKDAYS + weekday)
                yield drifting(Sum.WEEKLY, "seasons", day, ONE, 0.01 if self.hours else 0.1)
        if self.week and self.named_days:
            weekend = Factor("weekend", state.WEEKEND)
            yield from (drifting(Sum.WEEKLY, "seasons", weekend, wave, 0.05) for wave in (ONE, *self._by_hour(5)))
        if self.yearly:
            for wave, variance in zip(waves_of("year", 2, state.YEAR_WAVES), (0.03, 0.03, 0.01, 0.01), strict=True):
                yield drifting(Sum.ADDED, "seasons", ONE, wave, variance)
            for number in range(state.KNOTS):
                yield drifting(
                    Sum.ADDED, "seasons", ONE, Factor(f"knot {number}/year", state.YEAR_KNOTS + number), 0.01
                )

    def _holiday_terms(self) -> Iterator[Term]:
        holiday = Factor("holiday", state.HOLIDAY)
        yield drifting(Sum.ADDED, "holidays", holiday, ONE, 0.5)
        yield from (drifting(Sum.ADDED, "holidays", holiday, wave, 0.03) for wave in self._by_hour(3))
        for name, near in (("before", state.BEFORE), ("after", state.AFTER), ("bridge", state.BRIDGE)):
            yield drifting(Sum.ADDED, "holidays", Factor(f"{name} a holiday", near), ONE, 0.02)

    def _view_terms(self, name: str, view: int, detail: Detail) -> Iterator[Term]:
        """A flag's averages tell how long it has been on, or off."""
        line, flag, bumps = self._view_factors(name, view)
        yield _steady(name, line, 0.5 if detail == Detail.LINE else 0.01 if view else 0.05)
        if not view:
            logarithm = Factor(f"{name!r} logarithm", self.factors + state.LOGARITHM)
            yield _steady(name, logarithm, ELASTICITY)
        if detail >= Detail.CURVE:
            yield _steady(name, flag, 0.05 if view else 2.0)
        if detail >= Detail.CURVE and not view:
            yield from (_steady(name, bump, 0.1) for bump in bumps)

    def _code_terms(self, name: str, code: Factor, width: int, detail: Detail) -> Iterator[Term]:
        yield _steady(name, code, 0.5 / width)


def _steady(name: str, factor: Factor, variance: float) -> Term:
    """What a covariate does as a share lasts longer than what it does as an amount, which must follow the level."""
    return Term(Sum.ADDED, name, factor, ONE, variance, COVARIATE_DRIFT * variance, 0.0)


def member(design: Design, before: Sequence[Column]) -> Stage | None:
    plan, column = Factors(design), COLUMN if design.pretrained else WITHOUT_NETWORK
    return Effects(design, plan, column) if plan.is_worthwhile or design.seasons else None
