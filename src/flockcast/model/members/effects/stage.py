"""For each row: make its labels again, learn it, and answer its questions.

It fills two columns: the effect, in the reading's unit, and what pooling adds to it. An effect depends on the future
covariates that happened to be given. So a label is made from the covariates that came, by the weights of its cutoff.
"""

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.records import Record, clip, finite
from flockcast.model.batch import Batch, Work
from flockcast.model.members.effects import learning, pooling, recurrence, spans
from flockcast.model.members.effects.basis import Expansion, combine, expand, weigh
from flockcast.model.members.effects.recurrence import Events
from flockcast.model.members.effects.state import LEVEL, NEVER, SLOPE, UNKNOWN, Learnt, Memory, Shared, Terms

POOL_EVERY = 8  # ticks between two looks at the pool
LEAST = 0.25  # of the readings' mean: an event is a share of no less


@kernel
def forecast(job: Work) -> None:
    batch, terms, memory, learnt, shared, work = job.batch, job.plan, job.past, job.learnt, job.shared, job.workspace
    form, length = terms.form[0], memory.units.shape[1]
    for number in range(batch.size[0].rows):
        row, statistics = batch.rows[number], batch.covariates[number]
        site = row.site
        if form.logarithm and row.negative:
            continue
        for at in range(row.labels, row.questions):
            slot = batch.queries[at].cutoff % length
            changed = _arrive(form, memory.seen[site, (row.tick - 1) % length], statistics, batch.known[at], work)
            for column in range(len(terms.columns)):
                changed |= _take_units(work.coming[column], memory.seen[site, slot, column])
            if changed or at == row.labels:
                expand(terms, batch.dates[at], work)
            _answer(terms, memory, shared, work, site, batch.queries[at], batch.forecasts[at, job.column :])
            _expect(form, learnt.events, site, batch.dates[at], batch.queries[at])

        if row.new:
            if form.span or form.week:
                _take_event(form, learnt, row, batch.dates[row.labels], batch.forecasts[row.labels, job.column])
            batch.fitted[number, job.column] = _observe(terms, learnt, memory, shared, work, batch, number)

        for column in range(len(terms.columns)):
            work.coming[column] = memory.seen[site, row.tick % length, column]
        for at in range(row.questions, row.end):
            for column in range(len(terms.columns)):
                advance(form, work.coming[column], batch.known[at, column])
            expand(terms, batch.dates[at], work)
            _answer(terms, memory, shared, work, site, batch.queries[at], batch.forecasts[at, job.column :])
            _expect(form, learnt.events, site, batch.dates[at], batch.queries[at])


@helper
def _observe(
    terms: Terms, learnt: Learnt, memory: Memory, shared: Shared, work: Expansion, batch: Batch, number: int
) -> float:
    """Learn the row, and remember how things stand. Returns its effect."""
    row, statistics, form = batch.rows[number], batch.covariates[number], terms.form[0]
    site, slot, before = row.site, row.tick % memory.units.shape[1], (row.tick - 1) % memory.units.shape[1]
    weights, covariance, units = learnt.weights[site], learnt.covariance[site], learnt.units[site]
    belief = weights, covariance
    if row.restart and row.fresh and units.readings:
        learning.restart(terms, belief, units)
    for column in range(len(terms.columns)):
        work.coming[column] = memory.seen[site, before, column]
        _begin(work.coming[column], statistics[column])
        advance(form, work.coming[column], statistics[column].value)
        if row.fresh:
            spans.follow(
                terms, terms.columns[column], statistics[column], learnt.spans[site, column], belief, work.spare
            )
        _take_units(work.coming[column], learnt.spans[site, column])
        memory.seen[site, slot, column] = work.coming[column]
    expand(terms, batch.dates[row.labels], work)

    variance = np.inf
    if row.fresh and form.years and units.scale:
        spans.mix(belief, LEVEL, 1.0, SLOPE, form.years)
    if row.fresh and finite(row.reading) and form.logarithm:
        variance = learning.multiply(terms, belief, units, learnt.dispersion[site], work, row.reading)
    elif row.fresh and finite(row.reading):
        variance = learning.add(terms, belief, units, work, row.reading)
    elif row.fresh and covariance[LEVEL] < terms.drift[kalman.CEILING, LEVEL]:
        covariance[LEVEL] += terms.drift[kalman.RATE, LEVEL]  # the level wanders unseen
    for term in range(len(weights)):
        memory.weights[site, slot, term] = weights[term]
    memory.units[site, slot] = units

    pools = shared.pool.size > 0 and batch.queries[row.questions].shares
    follows = pools and shared.made[site, before] == row.tick - 1 and row.tick % POOL_EVERY > 0
    if follows:
        pooling.follow(shared.pooled[site, before], work.filter, variance, shared.pooled[site, slot])
    kalman.finish(covariance, terms.drift, work.filter)
    if pools and not follows:
        pooling.lean(terms, covariance, learnt.spans[site], shared.pool[site], work.filter, shared.pooled[site, slot])
    shared.made[site, slot] = row.tick if pools else NEVER
    return effect(terms, weights, units, 0, work)


@inline
def _begin(seen: Record, now: Record) -> None:
    if now.readings <= 1 or seen.kind == UNKNOWN:
        seen.fast = seen.slow = now.mean


@inline
def advance(form: Record, seen: Record, value: float) -> None:
    seen.value = value
    seen.fast += form.fast * (value - seen.fast)
    seen.slow += form.slow * (value - seen.slow)


@inline
def _arrive(form: Record, before: np.ndarray, statistics: np.ndarray, values: np.ndarray, work: Expansion) -> bool:
    """Make `work.coming` these values, after those of the tick before. Returns whether they are other than it held."""
    changed = False
    for column in range(len(before)):
        seen = work.coming[column]
        changed |= seen.value != values[column]
        seen.fast = before[column].fast
        seen.slow = before[column].slow
        if statistics[column].readings <= 1 or before[column].kind == UNKNOWN:
            seen.fast = seen.slow = statistics[column].mean
        advance(form, seen, values[column])
    return changed


@inline
def _take_units(seen: Record, source: Record) -> bool:
    changed = seen.kind != source.kind or seen.origin != source.origin or seen.unit != source.unit
    seen.kind = source.kind
    seen.origin = source.origin
    seen.unit = source.unit
    return changed


@helper
def _answer(
    terms: Terms, memory: Memory, shared: Shared, work: Expansion, site: int, query: Record, out: np.ndarray
) -> None:
    slot = query.cutoff % memory.units.shape[1]
    weights, units = memory.weights[site, slot], memory.units[site, slot]
    out[0] = effect(terms, weights, units, query.step, work)
    if query.shares and shared.made[site, slot] == query.cutoff:
        for term in range(len(weights)):
            work.pooled[term] = weights[term] + shared.pooled[site, slot, term]
        added = effect(terms, work.pooled, units, query.step, work) - out[0]
        # A young site's near steps rest on its last readings, and need no mending.
        out[1] = added / (1 + (terms.form[0].warm_up / max(query.age * query.step, 1)) ** 2)


@helper
def effect(terms: Terms, weights: np.ndarray, units: Record, steps: int, work: Expansion) -> float:
    form = terms.form[0]
    if not (units.scale if form.logarithm else units.readings):
        return np.nan
    sums = combine(weigh(terms, weights, work)) + weights[SLOPE] * steps * form.years
    if form.logarithm:
        return units.mean * np.exp(clip(units.level + sums - np.log(units.mean), 12.0))
    return units.level + units.scale * sums


@inline
def _expect(form: Record, events: Events, site: int, date: Record, query: Record) -> None:
    """Tell the stack of any event, which it puts back on every member's forecast."""
    event = recurrence.expected(events, site, date, query.cutoff, query.step, form.week)
    if event.share or event.amount:
        query.factor = max(1 + event.share, 0.0)
        query.offset = event.amount


@helper
def _take_event(form: Record, learnt: Learnt, row: Record, date: Record, usual: float) -> None:
    """Learn of the date's event, and take that off the reading that members learn, if it came.

    A doubted reading counts here too: the median passes over it unless it recurs.
    """
    units = learnt.units[row.site]
    base = 0.0 if row.negative else max(usual, LEAST * units.mean)
    if row.fresh and row.restart:
        recurrence.forget(learnt.events, row.site)
    elif row.fresh:
        error = np.nan if row.held else row.actual - usual
        recurrence.visit(learnt.events, row, date, form.span, error, base, units.noise)

    event = recurrence.expected(learnt.events, row.site, date, row.tick, 0, form.week)
    without = row.reading - event.amount
    without = (
        without / (1 + event.share) if event.share > 0 else without - event.share * base
    )  # a rise scales the noise
    if abs(without - usual) < abs(row.reading - usual):
        row.reading = without if row.negative else max(without, 0.0)
