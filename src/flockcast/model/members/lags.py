"""What a covariate's earlier values say of the readings, as a gauge upstream does of a river.

For each covariate whose future is not known, it finds the lag at which its changes best explain the network's errors.
It then regresses the readings' changes on the covariate's changes around that lag. The network forecasts the rest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels import filters
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.filters import Filters
from flockcast.kernels.records import Record, clip, finite, floats
from flockcast.model.batch import Arguments, Batch
from flockcast.model.design import Design
from flockcast.model.rings import as_of, ring_length, slot
from flockcast.model.stage import Column, Kind, Own, SavedStage, Stage, place
from flockcast.storage import arrays

COLUMN = Column("lags", kind=Kind.INPUT)
LONGEST = 48  # lag
SHORTEST = 3  # the autoregression has the shorter ones
EVERY = 16  # ticks between two looks at the lags
RATE = 0.001
CLEAR = 5.0  # standard errors that a correlation must exceed,
LEAST = 0.2  # and its least size
TERMS = 4  # for each covariate: at the lag, on either side of it, and the mean of the next
SPREAD = 4  # so many

LEADER = np.dtype(
    [
        ("lag", "i8"),  # 0 where the covariate leads by none
        ("origin", "f8"),  # its mean, and
        ("gain", "f8"),  # the readings' usual move over its own, when that was found
    ]
)
SITE = floats("reading", "errors", "square")  # the last row's reading; the count and the sum of the squared errors


class Plan(NamedTuple):
    network: int  # its column
    known: int  # covariates before the first that is only past
    drift: np.ndarray


class Past(NamedTuple):
    sites: np.ndarray  # SITE
    values: np.ndarray  # a ring, by covariate and tick
    changes: np.ndarray  # the latest, by covariate and lag, in their usual size
    products: np.ndarray  # of those with the errors
    leaders: np.ndarray  # LEADER, by covariate
    filters: Filters


class Workspace(NamedTuple):
    space: filters.Workspace
    terms: np.ndarray
    before: np.ndarray


class Lags(Stage):
    past: Past

    def workspace(self, batch: Batch) -> Workspace:
        terms, before = np.zeros((2, self.past.filters.weights.shape[2]), np.float32)
        return Workspace(filters.workspace(self.past.filters), terms, before)

    def check(self, sites: Own) -> None:
        if not np.isin(Past(*sites.past).leaders["lag"], range(LONGEST + 1)).all():
            raise ValueError("its lags do not fit the model")

    def carry(self, site: Own, saved: SavedStage) -> None:
        super().carry(site, saved)
        arrays.carry_ring(Past(*site.past).values.swapaxes(1, 2), saved.past["values"].swapaxes(1, 2), saved.tick)


def member(design: Design, before: Sequence[Column]) -> Stage | None:
    known, network = len(design.known_columns), place(before, "pretrained")
    if network < 0 or not (count := len(design.columns) - known):
        return None
    variances = np.tile([0.1, 1.0, 0.1, 0.1], count)
    past = Past(
        sites=np.zeros(1, SITE),
        values=np.zeros((1, count, ring_length(design.horizon + LONGEST + SPREAD + 3))),
        changes=np.zeros((1, count, LONGEST + 1), np.float32),
        products=np.zeros((1, count, LONGEST + 1), np.float32),
        leaders=np.zeros((1, count), LEADER),
        filters=filters.linear(variances, np.ones(1)),
    )
    plan = Plan(network, known, np.array([1e-5 * variances, variances], np.float32))
    return Lags(COLUMN.name, [regress], [COLUMN], plan, past)


@kernel
def regress(args: Arguments) -> None:
    batch, plan, past, work, column = args.batch, args.plan, args.past, args.workspace, args.column
    for number, row in enumerate(batch.rows[: batch.size[0].rows]):
        statistics, leaders = batch.covariates[number, plan.known :], past.leaders[row.site]
        weights, values = past.filters.weights[row.site, 0], past.values[row.site]
        if row.new:
            for covariate, now in enumerate(statistics):
                values[covariate, slot(row.tick, values.shape[1])] = now.value
        if _any_leads(leaders):  # a label has the covariate as of its cutoff, but today's lag and weights
            for at in range(row.labels, row.questions):
                _terms(values, leaders, statistics, batch.queries[at].cutoff, row.tick, row.scale, work.terms)
                batch.forecasts[at, column] = row.scale * filters.predict_linear(weights, work.terms)
        change = (row.reading - past.sites[row.site].reading) / row.scale
        if row.new:
            past.sites[row.site].reading = row.reading
            _correlate(past, row, statistics, row.reading - batch.forecasts[row.labels, plan.network])
        if not _any_leads(leaders):
            continue

        _terms(values, leaders, statistics, row.tick, row.tick, row.scale, work.terms)
        if row.new:
            _terms(values, leaders, statistics, row.tick, row.tick - 1, row.scale, work.before)
            for term in range(len(weights)):
                work.before[term] = work.terms[term] - work.before[term]
            filters.learn_linear(past.filters, row.site, 0, plan.drift, (work.before, change), work.space)
        batch.fitted[number, column] = row.scale * filters.predict_linear(weights, work.terms)
        for at in range(row.questions, row.end):
            _terms(values, leaders, statistics, row.tick, row.tick + batch.queries[at].step, row.scale, work.terms)
            batch.forecasts[at, column] = row.scale * filters.predict_linear(weights, work.terms)


@inline
def _any_leads(leaders: np.ndarray) -> bool:
    lags = 0
    for leader in leaders:
        lags += leader.lag
    return lags > 0


@helper
def _correlate(past: Past, row: Record, statistics: np.ndarray, error: float) -> None:
    site, error = past.sites[row.site], clip(error / row.scale, 5.0) if finite(error / row.scale) else 0.0
    kept = 0.0 if row.restart else 1 - RATE
    site.errors = kept * site.errors + (error != 0)
    site.square = kept * site.square + error * error
    for covariate, now in enumerate(statistics):
        changes, products = past.changes[row.site, covariate], past.products[row.site, covariate]
        for lag in range(LONGEST, 0, -1):
            changes[lag] = changes[lag - 1]
        changes[0] = clip(now.change / np.sqrt(now.variance), 5.0) if now.variance > 0 else 0.0
        for lag in range(LONGEST + 1):
            products[lag] = np.float32(kept) * products[lag] + np.float32(error) * changes[lag]

        leader, best = past.leaders[row.site, covariate], 1
        if row.restart or now.readings <= 1:
            leader.lag = 0
        if row.tick % EVERY:
            continue
        for lag in range(2, LONGEST + 1):
            best = lag if abs(products[lag]) > abs(products[best]) else best
        needed = np.sqrt(site.square) * max(CLEAR, LEAST * np.sqrt(site.errors))
        if best >= SHORTEST and abs(products[best]) > max(needed, 1.2 * abs(products[leader.lag]) * (leader.lag > 0)):
            leader.lag = best
            leader.origin = now.mean
            leader.gain = row.scale / np.sqrt(now.variance)


@helper
def _terms(
    values: np.ndarray,
    leaders: np.ndarray,
    statistics: np.ndarray,
    cutoff: int,
    tick: int,
    scale: float,
    out: np.ndarray,
) -> None:
    """The terms at `tick`, as seen from the cutoff. A later value returns to its mean as the covariate usually does."""
    for covariate, leader in enumerate(leaders):
        now, ring = statistics[covariate], values[covariate]
        for term in range(TERMS):
            out[TERMS * covariate + term] = 0.0
        for number in range(TERMS - 1 + SPREAD if leader.lag else 0):
            then = tick - leader.lag + 1 - number
            value = as_of(ring, min(then, cutoff))
            if then > cutoff and now.spread > 0:
                value = now.mean + (value - now.mean) * max(1 - now.variance / now.spread / 2, 0.0) ** (then - cutoff)
            value = (value - leader.origin) * leader.gain / scale
            out[TERMS * covariate + min(number, TERMS - 1)] += value if number < TERMS - 1 else value / SPREAD
