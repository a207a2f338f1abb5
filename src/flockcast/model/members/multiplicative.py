"""Effects that multiply: a price, a promotion or a closure changes sales by a share, whatever their level.

It is `effects` on the logarithm of a series that is never negative, zeros and sparse counts included. A second stage
carries the latest errors over into the forecast, as far as they have proved to last.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels import filters
from flockcast.kernels.compiler import kernel
from flockcast.kernels.filters import OLDER, Filters
from flockcast.kernels.records import clip, finite, towards
from flockcast.model.bands import bands
from flockcast.model.batch import Batch, Work
from flockcast.model.design import Design
from flockcast.model.members.effects import Effects, state
from flockcast.model.members.effects.design import (
    ONE,
    Detail,
    Factor,
    Plan,
    Sum,
    Term,
    drifting,
    is_worthwhile,
    waves_of,
)
from flockcast.model.stage import Column, Kind, Stage, place
from flockcast.model.stages.history import ring_length

COLUMNS = (
    Column("multiplicative", share=0.4, young=0.1, confidence=1),
    Column("pooled multiplicative", share=0.6, confidence=4, kind=Kind.CORRECTION, shared=True, follows=True),
)
RATES = (1.0, 0.25, 0.04)  # of the moving averages of the errors
LEVEL_DRIFT = 2e-5
OVERLAP = 3.0  # hourly readings that share their noise


class Factors(Plan):
    """The terms' variances are those of logarithms."""

    logarithm = True

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.noise = OVERLAP * self.pace if self.hourly else 1.0
        self.warm_up *= self.hourly  # yesterday says little of a promotion today

    def _calendar_terms(self) -> Iterator[Term]:
        yield Term(Sum.ADDED, "level", ONE, ONE, 1.0, LEVEL_DRIFT / (3 if self.hourly else 1) * max(self.days, 1), 0.0)
        if self.yearly:
            yield Term(Sum.ADDED, "level", Factor("slope", state.ZERO), ONE, 0.004, 2e-6, 0.0)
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
        yield drifting(Sum.ADDED, name, line, ONE, 0.5 if detail == Detail.LINE else 0.01 if view else 0.05)
        if detail >= Detail.CURVE:
            yield drifting(Sum.ADDED, name, flag, ONE, 0.05 if view else 2.0)
        if detail >= Detail.CURVE and not view:
            yield from (drifting(Sum.ADDED, name, bump, ONE, 0.1) for bump in bumps)

    def _code_terms(self, name: str, code: Factor, width: int, detail: Detail) -> Iterator[Term]:
        yield drifting(Sum.ADDED, name, code, ONE, 0.5 / width)


def member(design: Design, before: Sequence[Column]) -> Stage | None:
    return Effects(design, Factors(design), COLUMNS) if is_worthwhile(design) else None


class Lasting(NamedTuple):
    column: int  # of the effects
    added: int  # of what pooling adds to the additive effects
    drift: np.ndarray


class Past(NamedTuple):
    means: np.ndarray  # moving averages of the errors, and of the effects
    errors: np.ndarray  # a ring of the one over the other, by tick
    counts: np.ndarray


class Workspace(NamedTuple):
    space: filters.Workspace
    features: np.ndarray


class Carryover(Stage):
    learnt: Filters

    def workspace(self, batch: Batch) -> Workspace:
        return Workspace(filters.workspace(self.learnt), np.zeros(len(RATES), np.float32))


def carryover(design: Design, before: Sequence[Column]) -> Stage | None:
    if (column := place(before, COLUMNS[0].name)) < 0:
        return None
    variances = np.full(len(RATES), 0.1)
    ring = np.zeros((1, ring_length(design.horizon + 1), len(RATES)), np.float32)
    past = Past(np.zeros((1, 2, len(RATES))), ring, np.zeros(1))
    plan = Lasting(column, place(before, "pooled effects"), np.array([1e-5 * variances, variances], np.float32))
    learnt = filters.linear(variances, np.sqrt(bands(design.horizon)["middle"]))
    return Carryover("carry-over", [carry_over], plan=plan, past=past, learnt=learnt)


@kernel
def carry_over(job: Work) -> None:
    """Scale both columns by one plus a weighted sum of the recent errors, each as a share of the effect."""
    batch, (column, added, drift), past, learnt, work = job.batch, job.plan, job.past, job.learnt, job.workspace
    mask = past.errors.shape[1] - 1
    for number, row in enumerate(batch.rows[: batch.size[0].rows]):
        if row.negative:
            continue
        (errors, effects), ring, effect = past.means[row.site], past.errors[row.site], batch.fitted[number, column]
        usual = effects[-1]
        if row.new:
            past.counts[row.site] = past.counts[row.site] * (not row.restart) + finite(row.reading - effect)
            for i, rate in enumerate(RATES):
                if finite(row.reading - effect):
                    errors[i] = towards(errors[i], row.reading - effect, rate, past.counts[row.site])
                    effects[i] = towards(effects[i], effect, rate, past.counts[row.site])
                else:
                    errors[i] *= 1 - rate / 2
                share = errors[i] / (effects[i] + 0.1 * effects[-1])
                ring[row.tick & mask, i] = clip(share, 5.0) if finite(share) else 0.0

        for at in range(row.labels, row.end):
            query, forecasts, shares = batch.queries[at], batch.forecasts[at], ring[batch.queries[at].cutoff & mask]
            is_old, effect = at < row.questions and query.band > 0, forecasts[column]
            weights = learnt.earlier[row.site, query.band, OLDER] if is_old else learnt.weights[row.site, query.band]
            factor = max(1 + filters.predict_linear(weights, shares), 0.0)
            forecasts[column] *= factor
            forecasts[column + 1] *= factor
            if finite(forecasts[added]):  # the two corrections must not count one thing twice
                forecasts[column + 1] -= forecasts[added]
            if finite(query.reading) and effect > 0 and usual > 0:
                unit = np.sqrt(effect * usual)  # between the error of a count and that of an amount
                for i in range(len(RATES)):
                    work.features[i] = shares[i] * effect / unit
                sample = work.features, (row.reading - effect) / unit
                filters.learn_linear(learnt, row.site, query.band, drift, sample, work.space)
        for band in range(1, len(batch.bands) if row.fresh else 0):
            filters.age(learnt, row.site, band, row.tick, batch.bands[band].last)
