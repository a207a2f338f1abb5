"""Events that come back. This stage takes them off the readings that later members learn, and the stack puts them back.

An event is measured against the effects. `recurrence` keeps a site's own record, and `flock` that of its group.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, kernel
from flockcast.kernels.records import Record, finite, floats, mean_square, towards
from flockcast.model.batch import Arguments, Batch
from flockcast.model.design import Design
from flockcast.model.members.effects.design import Plan as EffectsPlan
from flockcast.model.members.events import recurrence
from flockcast.model.members.events.recurrence import Events
from flockcast.model.stage import Column, Own, SavedStage, Stage, place
from flockcast.model.stages import history
from flockcast.storage import arrays

NOISE_RATE, MEAN_RATE = 0.01, 0.001
WILDEST = 5.0  # usual errors that one counts for, at most
LEAST = 0.25  # of the readings' mean: an event is a share of no less

USUAL = floats("readings", "mean", "square")  # the readings' mean, and the mean square of their errors less any event


class Plan(NamedTuple):
    effects: int  # their column
    span: int  # days in a tick, or 0 where a tick is shorter
    week: int  # such shorter ticks in a week, or 0


class Learnt(NamedTuple):
    usual: np.ndarray  # USUAL
    events: Events


class Recurring(Stage):
    def check(self, sites: Own) -> None:
        for cells in Learnt(*sites.learnt).events[:3]:
            if ((cells["count"] < 0) | (cells["count"] > recurrence.VISITS)).any():
                raise ValueError("its dates do not fit the model")

    def carry(self, site: Own, saved: SavedStage) -> None:
        super().carry(site, saved)
        if (weeks := Learnt(*site.learnt).events.weeks).size and "weeks" in saved.learnt["events"]:
            arrays.carry_ring(weeks, saved.learnt["events"]["weeks"], saved.clock)


def stage(design: Design, before: Sequence[Column]) -> Stage | None:
    calendar = EffectsPlan(design)
    plan = Plan(place(before, "effects"), calendar.span, calendar.week if calendar.hourly else 0)
    if plan.effects < 0 or not (plan.span or plan.week):
        return None
    events = recurrence.blank(plan.span, design.holidays is not None, plan.week, design.horizon)
    return Recurring("events", [take_off], plan=plan, learnt=Learnt(np.zeros(1, USUAL), events))


@kernel
def take_off(args: Arguments) -> None:
    batch, plan, learnt = args.batch, args.plan, args.learnt
    for row in batch.rows[: batch.size[0].rows]:
        _expect(batch, plan, learnt.events, row.site, row.labels, row.questions)
        if row.new:
            _take(plan, learnt, row, batch.dates[row.labels], batch.forecasts[row.labels, plan.effects])
            history.keep(batch.history, row)
        _expect(batch, plan, learnt.events, row.site, row.questions, row.end)


@helper
def _expect(batch: Batch, plan: Plan, events: Events, site: int, first: int, end: int) -> None:
    """Tell the stack of any event at these queries. None comes to a site that is shut."""
    for number in range(first, end):
        query = batch.queries[number]
        event = recurrence.expected(events, site, batch.dates[number], query.cutoff, query.step, plan.week)
        if query.factor and (event.share or event.amount):
            query.factor = max(1 + event.share, 0.0)
            query.offset = event.amount


@helper
def _take(plan: Plan, learnt: Learnt, row: Record, date: Record, effect: float) -> None:
    """Learn of the date's event, and take that off the reading, if it came.

    A doubted reading counts here too: the median passes over it unless it recurs.
    """
    usual = learnt.usual[row.site]
    base = 0.0 if row.negative else max(effect, LEAST * usual.mean)
    if row.fresh and row.restart:
        recurrence.forget(learnt.events, row.site)
        usual.readings = 0
    elif row.fresh:
        error = np.nan if row.held or row.shut else row.actual - effect
        recurrence.visit(learnt.events, row, date, plan.span, error, base, np.sqrt(usual.square))

    event = recurrence.expected(learnt.events, row.site, date, row.tick, 0, plan.week)
    without = row.reading - event.amount
    without = without / (1 + event.share) if event.share > 0 else without - event.share * base  # a rise scales noise
    if abs(without - effect) < abs(row.reading - effect):
        row.reading = without if row.negative else max(without, 0.0)

    if row.fresh and finite(row.reading - effect):
        usual.readings += 1
        usual.mean = towards(usual.mean, row.reading, MEAN_RATE, usual.readings)
        usual.square = mean_square(usual.square, row.reading - effect, WILDEST, NOISE_RATE, usual.readings)
