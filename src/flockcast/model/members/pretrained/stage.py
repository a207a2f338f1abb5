"""Follow each row, and decode the steps that are asked for or drawn.

The network's memory cannot be wound back to an earlier cutoff, so a drawn forecast is kept until its reading comes.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.levels import LEVELS
from flockcast.kernels.records import Record, clear, finite
from flockcast.model.bands import drawn, is_taught, place
from flockcast.model.batch import Arguments, Batch
from flockcast.model.members.pretrained import inputs
from flockcast.model.members.pretrained.memory import Memory, forget, site_view
from flockcast.model.members.pretrained.network import Queue, decode
from flockcast.model.members.pretrained.skill import lead_for
from flockcast.model.stages import history

QUEUED = 24  # steps that are gathered before any is decoded
LONGEST_JUMP = 1000  # of the site's clock, that is followed tick by tick

PENDING = np.dtype(
    [
        ("made", "i8"),  # 1 once it holds a forecast,
        ("tick", "i8"),  # of this tick
        ("forecast", "f8"),
        ("unit", "f8"),
        ("spread", "f4", (len(LEVELS),)),  # in that unit
    ]
)


class Plan(NamedTuple):
    weights: np.ndarray
    base: int  # the column that is taken off the readings, or -1
    period: int  # the column that gives its one season, or -1
    divides: bool  # whether the readings are divided by the base. Then that scales the quantiles too


class Past(NamedTuple):
    memory: Memory
    clock: np.ndarray  # the tick of the site's own clock that the memory has reached
    pending: np.ndarray  # a ring of PENDING; see `bands.place`


@kernel
def forecast(args: Arguments) -> None:
    batch, plan, past, queue = args.batch, args.plan, args.past, args.workspace
    first = cutoffs = leads = steps = 0
    for number in range(batch.size[0].rows):
        row = batch.rows[number]
        value = row.reading
        if plan.divides:
            value /= batch.fitted[number, plan.base]
        elif plan.base >= 0:
            value -= batch.fitted[number, plan.base]
        period = batch.fitted[number, plan.period] if plan.period >= 0 else 0.0
        if _follow(past, batch.history, row, value, period, plan.base < 0, queue.guesses):
            lag = row.clock - past.clock[row.site]
            leads, steps = _enqueue(
                past.memory, queue, batch.bands, batch.ahead[number], row, lag, cutoffs, leads, steps
            )
            queue.rows[cutoffs] = number
            cutoffs += 1
        if steps >= QUEUED or number + 1 == batch.size[0].rows:
            decode(plan.weights, queue, cutoffs, leads, steps)
            _deliver(batch, past.pending, queue, first, number + 1, steps, plan, args.column)
            first, cutoffs, leads, steps = number + 1, 0, 0, 0


@helper
def _follow(
    past: Past, readings: np.ndarray, row: Record, value: float, period: float, catches_up: bool, guesses: np.ndarray
) -> bool:
    """Take the row's value. Returns whether there is anything to forecast from.

    The network counts by the site's clock, so it sees a gap where that jumps, and nothing where it repeats.
    """
    site, clocks = site_view(past.memory, row.site), past.clock
    if site.series.steps and (row.restart or (period > 0 and period != site.seasons[0])):
        forget(past.memory, row.site)
    if np.isnan(period) or row.age < 0 or not (site.series.steps or catches_up or finite(value)):
        return False

    if not site.series.steps:  # the member is new here, or its period is
        if period:
            site.seasons[0] = period
        for age in range(min(row.age, history.reach(readings)) if catches_up else 0, 0 if row.new else -1, -1):
            inputs.take_reading(site, history.reading_at(readings, row.site, row.tick - age), guesses)
        clocks[row.site] = row.clock - row.new
    if row.new:
        for clock in range(max(clocks[row.site] + 1, row.clock - LONGEST_JUMP), row.clock + 1):
            inputs.take_reading(site, value if clock == row.clock else np.nan, guesses)
        clocks[row.site] = max(clocks[row.site], row.clock)
    return site.series.moves > 0 or site.series.reading != 0  # nothing but zeros gives no unit to forecast in


@helper
def _enqueue(
    memory: Memory,
    queue: Queue,
    bands: np.ndarray,
    ahead: np.ndarray,
    row: Record,
    lag: int,
    cutoff: int,
    leads: int,
    steps: int,
) -> tuple[int, int]:
    """Describe the row's cutoff, and those of its steps that are wanted. Returns the queue's new lengths."""
    site = site_view(memory, row.site)
    shown = inputs.shown_seasons(site)
    inputs.describe_cutoff(site, shown, queue.cutoff_inputs[cutoff])
    described = -1
    for number, band in enumerate(bands):
        for step in range(band.first, band.last + 1):
            is_drawn = drawn(band, row.tick + step) == step and is_taught(band, row.tick + step, row)
            if not is_drawn and step > row.end - row.questions:
                continue
            by_clock = max(ahead[step - 1] + lag, 1)
            lead = lead_for(site, by_clock)
            if lead != described:
                inputs.describe_lead(site, shown, lead, queue.lead_inputs[leads])
                described = lead
                leads += 1
            entry = queue.steps[steps]
            entry.cutoff = cutoff
            entry.lead = leads - 1
            entry.step = step
            entry.band = number if is_drawn else -1
            entry.consensus, entry.scale = inputs.describe_step(
                site, shown, lead, by_clock, queue.guesses, queue.distances[steps], queue.step_inputs[steps]
            )
            steps += 1
    return leads, steps


@helper
def _deliver(
    batch: Batch, pending: np.ndarray, queue: Queue, first: int, end: int, steps: int, plan: Plan, column: int
) -> None:
    """Answer the queries of these rows, in their order, since a later row's labels are an earlier one's forecasts."""
    done = 0
    for number in range(first, end):
        row = batch.rows[number]
        for at in range(row.labels, row.questions):
            due = place(batch.bands[batch.queries[at].band], row.tick)
            kept = pending[row.site, due]
            if kept.made and kept.tick == row.tick:
                _answer(batch, at, column, plan, kept, kept.unit)
                clear(pending[row.site, due : due + 1])  # in a crowd most of the ring is then zeros, which compress
        while done < steps and queue.rows[queue.steps[done].cutoff] == number:
            entry = queue.steps[done]
            at = row.questions + entry.step - 1
            if at < row.end:
                _answer(batch, at, column, plan, entry, 1.0)
            if entry.band >= 0:
                kept = pending[row.site, place(batch.bands[entry.band], row.tick + entry.step)]
                kept.made = 1
                kept.tick = row.tick + entry.step
                kept.forecast = entry.forecast
                kept.unit = entry.scale
                for level in range(len(LEVELS)):
                    kept.spread[level] = entry.spread[level] / entry.scale
            done += 1


@inline
def _answer(batch: Batch, query: int, column: int, plan: Plan, made: Record, unit: float) -> None:
    base = batch.forecasts[query, plan.base] if plan.base >= 0 else 0.0
    batch.forecasts[query, column] = made.forecast * base if plan.divides else made.forecast + base
    for level in range(len(LEVELS)):
        batch.spreads[query, column, level] = unit * made.spread[level] * (base if plan.divides else 1.0)
