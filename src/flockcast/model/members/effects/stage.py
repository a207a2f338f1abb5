"""For each row: make its labels again, learn it, and answer its questions.

An effect depends on the future covariates that happened to be given. So a label is made from the covariates that came,
by the weights of its cutoff.
"""

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.records import Record, clip, finite
from flockcast.model.batch import Arguments, Batch
from flockcast.model.common import NONE, PEERS
from flockcast.model.members.effects import learning, pooling, spans
from flockcast.model.members.effects.basis import Expansion, combine, expand, weigh
from flockcast.model.members.effects.state import LEVEL, SLOPE, UNKNOWN, Learnt, Snapshots, Terms
from flockcast.model.rings import slot

LEANINGS = 16  # times that a site takes its flock's prior while its age doubles


@kernel
def forecast(args: Arguments) -> None:
    batch, terms, memory, learnt, work = args.batch, args.plan, args.past, args.learnt, args.workspace
    form, length = terms.form[0], memory.units.shape[1]
    for number in range(batch.size[0].rows):
        row, statistics = batch.rows[number], batch.covariates[number]
        site = row.site
        if (form.logarithm and row.negative) or (form.for_newcomers and batch.links[site].common == NONE):
            continue
        speaks = not form.for_newcomers or row.cohort != PEERS  # an old site then only learns, for its flock
        for at in range(row.labels, row.questions if speaks else 0):
            then = slot(batch.queries[at].cutoff, length)
            changed = _arrive(form, memory.seen[site, slot(row.tick - 1, length)], statistics, batch.known[at], work)
            for column in range(len(terms.columns)):
                changed |= _take_units(work.coming[column], memory.seen[site, then, column])
            if changed or at == row.labels:
                expand(terms, batch.dates[at], work)
            batch.forecasts[at, args.column] = _answer(terms, memory, work, site, batch.queries[at])

        if row.new:
            fitted = _observe(terms, learnt, memory, args.common.pool, work, batch, number)
            batch.fitted[number, args.column] = fitted if speaks else np.nan
        if not speaks:
            continue

        for column in range(len(terms.columns)):
            work.coming[column] = memory.seen[site, slot(row.tick, length), column]
        for at in range(row.questions, row.end):
            for column in range(len(terms.columns)):
                advance(form, work.coming[column], batch.known[at, column])
            expand(terms, batch.dates[at], work)
            batch.forecasts[at, args.column] = _answer(terms, memory, work, site, batch.queries[at])


@helper
def _observe(
    terms: Terms, learnt: Learnt, memory: Snapshots, pools: np.ndarray, work: Expansion, batch: Batch, number: int
) -> float:
    """Learn the row, and remember how things stand. Returns its effect."""
    row, statistics, form = batch.rows[number], batch.covariates[number], terms.form[0]
    site, now, before = row.site, slot(row.tick, memory.units.shape[1]), slot(row.tick - 1, memory.units.shape[1])
    weights, covariance, units = learnt.weights[site], learnt.covariance[site], learnt.units[site]
    belief = weights, covariance, learnt.prior[site]
    if row.restart and row.fresh and units.readings:
        learning.restart(terms, belief, units)
    for column in range(len(terms.columns)):
        span, kind = learnt.spans[site, column], learnt.spans[site, column].kind
        work.coming[column] = memory.seen[site, before, column]
        _begin(work.coming[column], statistics[column])
        advance(form, work.coming[column], statistics[column].value)
        if row.fresh:
            spans.follow(terms, terms.columns[column], statistics[column], span, belief, work.spare)
        if span.kind != kind:
            units.leant = 0
        _take_units(work.coming[column], span)
        memory.seen[site, now, column] = work.coming[column]
    expand(terms, batch.dates[row.labels], work)

    if row.fresh and row.common != NONE and units.readings >= units.leant * (1 + 1 / LEANINGS):
        pooling.lean(terms, belief, learnt.spans[site], pools[row.common], units, work.filter)
    if row.fresh and form.years and units.scale:
        spans.mix(belief, LEVEL, 1.0, SLOPE, form.years)
    if row.fresh and finite(row.reading) and form.logarithm:
        learning.multiply(terms, belief, units, learnt.dispersion[site], work, row.reading)
    elif row.fresh and finite(row.reading):
        learning.add(terms, belief, units, work, row.reading)
    elif row.fresh and covariance[LEVEL] < terms.drift[kalman.CEILING, LEVEL]:
        covariance[LEVEL] += terms.drift[kalman.RATE, LEVEL]  # the level wanders unseen
    kalman.finish(covariance, terms.drift, work.filter)

    for term in range(len(weights)):
        memory.weights[site, now, term] = weights[term]
    memory.units[site, now] = units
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
    changed |= seen.reference != source.reference
    seen.reference = source.reference
    seen.kind = source.kind
    seen.origin = source.origin
    seen.unit = source.unit
    return changed


@inline
def _answer(terms: Terms, memory: Snapshots, work: Expansion, site: int, query: Record) -> float:
    then = slot(query.cutoff, memory.units.shape[1])
    return effect(terms, memory.weights[site, then], memory.units[site, then], query.step, work)


@helper
def effect(terms: Terms, weights: np.ndarray, units: Record, steps: int, work: Expansion) -> float:
    form = terms.form[0]
    if not (units.scale if form.logarithm else units.readings):
        return np.nan
    sums = combine(weigh(terms, weights, work)) + (weights[SLOPE] * steps * form.years if form.years else 0.0)
    if form.logarithm:
        return units.mean * np.exp(clip(units.level + sums - np.log(units.mean), 12.0))
    return units.level + units.scale * sums
