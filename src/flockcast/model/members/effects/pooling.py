"""Partial pooling: a flock learns the prior of each weight, and its sites take that for their own.

The common part holds each weight's mean over the sites, and its variance between them, by empirical Bayes (MacKay,
1992). A term that matters at no site gets a small variance, and so stops fitting noise. A site remembers the prior
that it has taken, so that it can move to a newer one just as if it had started from that.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.records import Record, clip
from flockcast.model.batch import Arguments
from flockcast.model.members.effects.spans import entry
from flockcast.model.members.effects.state import (
    BINARY,
    BUMP,
    LEVEL,
    LINEAR,
    LOGARITHM,
    NO_COLUMN,
    OFF,
    PRECISION,
    SHIFT,
    UNKNOWN,
    Belief,
    Terms,
)

SITES, SUM, SQUARES = range(3)  # of a pool. A site counts as far as it has learnt the weight
STATED = 6.0  # sites that the logarithm of a term's stated variance counts for
TIGHTEST = 1e-3  # of that variance
INDEPENDENT = 2.0  # sites that a flock is worth to its mean, since they all meet the same chance events
CHANCE = 1.5  # squared standard errors, within which a mean is taken for zero
TIGHTER = 1.5  # times as precise as a site's prior that the flock's must be, to be worth an update
FOLLOWED = 0.7  # of a change in the mean, at most, once a site has its first prior
HEAVIEST = 5.0  # of a weight that is pooled,
HEAVIEST_IN_UNITS = 1e6  # and of one for each unit of a covariate
SLIGHT = 0.01  # of a weight's variance: a site that has removed less knows nothing of it


class Prior(NamedTuple):
    shift: float  # from the stated mean
    precision: float


@kernel
def contribute(args: Arguments, visits: np.ndarray) -> None:
    terms, learnt = args.plan, args.learnt
    for visit in visits:
        site, pool, kept = visit.site, args.common.pool[visit.common], 1 - 1 / (visit.sites + 1)
        for number, term in enumerate(terms.products):
            unit = _unit(terms, number, learnt.spans[site], learnt.units[site])
            precision = 1 / term.variance + learnt.prior[site, PRECISION, number]
            certainty = 1 - entry(learnt.covariance[site], number, number) * precision
            if not (unit and certainty > SLIGHT):
                continue
            weight = clip(clip(learnt.weights[site, number] - term.mean, HEAVIEST) / unit, HEAVIEST_IN_UNITS)
            pool[SITES, number] = kept * max(pool[SITES, number], 0.0) + certainty
            pool[SUM, number] = kept * pool[SUM, number] + certainty * weight * (term.role != BUMP)
            deviation = weight - pool[SUM, number] / pool[SITES, number]
            pool[SQUARES, number] = kept * pool[SQUARES, number] + deviation * deviation


@helper
def lean(terms: Terms, belief: Belief, spans: np.ndarray, pool: np.ndarray, units: Record, work: kalman.Work) -> None:
    """Take the flock's prior. A tighter one is a reading of the weight itself, and a new mean moves all the weights."""
    weights, covariance, taken = belief
    _fade(terms, taken, units.readings - units.leant)
    work.gradient[:] = 0
    for number in range(LEVEL + 1, len(weights)):
        term = terms.products[number]
        precision = _held_precision(terms, belief, number)
        wanted = _prior(term, _unit(terms, number, spans, units), pool[:, number]).precision
        if wanted > TIGHTER * max(precision, 1 / term.variance):
            work.gradient[number] = 1
            uncertainty = kalman.project(covariance, terms.no_drift, work)
            error = term.mean + taken[SHIFT, number] - weights[number]
            kalman.correct(weights, work, error, uncertainty + 1 / (wanted - precision))
            work.gradient[number] = 0
            taken[PRECISION, number] = wanted - 1 / term.variance
    kalman.finish(covariance, terms.no_drift, work)

    for number in range(LEVEL + 1, len(weights)):
        shift = _prior(terms.products[number], _unit(terms, number, spans, units), pool[:, number]).shift
        work.gradient[number] = _held_precision(terms, belief, number) * (shift - taken[SHIFT, number])
        taken[SHIFT, number] = shift
    along, length = kalman.project(covariance, terms.no_drift, work), 0.0
    for number in range(LEVEL + 1, len(weights)):
        length += _held_precision(terms, belief, number) * work.gain[number] ** 2
    # The mean is made of the sites' weights. If those moved further than it, each would push the other on for ever.
    damping = min(1.0, (FOLLOWED if units.leant else 1.0) * along / length) if along > 0 and length > 0 else 0.0
    for number in range(len(weights) if damping else 0):
        weights[number] += damping * work.gain[number]
    for number in range(LEVEL + 1, len(weights)):  # a flag that has never been on pushes nothing
        is_unlearnt = entry(covariance, number, number) * _held_precision(terms, belief, number) > 1 - SLIGHT
        if is_unlearnt and _is_off(terms, number, spans):
            weights[number] = terms.products[number].mean + taken[SHIFT, number]
    units.leant = units.readings


@inline
def _is_off(terms: Terms, number: int, spans: np.ndarray) -> bool:
    column = terms.products[number].column
    return column != NO_COLUMN and spans[column].kind == OFF


@inline
def _fade(terms: Terms, taken: np.ndarray, readings: float) -> None:
    """Drift widens a prior as it does a belief."""
    for number, term in enumerate(terms.products):
        variance = 1 / (1 / term.variance + taken[PRECISION, number]) + readings * terms.drift[kalman.RATE, number]
        taken[PRECISION, number] = max(1 / variance - 1 / term.variance, 0.0)


@inline
def _held_precision(terms: Terms, belief: Belief, number: int) -> float:
    """Of a weight's prior. A change of its covariate's units may have left the belief wider than that."""
    _, covariance, taken = belief
    return min(1 / terms.products[number].variance + taken[PRECISION, number], 1 / entry(covariance, number, number))


@inline
def _prior(term: Record, unit: float, pool: np.ndarray) -> Prior:
    if not (unit and pool[SITES] > 0):
        return Prior(0.0, 0.0)
    found = max(pool[SQUARES] * unit * unit / pool[SITES], TIGHTEST * term.variance)
    variance = term.variance * (found / term.variance) ** (pool[SITES] / (pool[SITES] + STATED))
    sites = min(pool[SITES], INDEPENDENT)
    mean = clip(pool[SUM] / pool[SITES] * unit, HEAVIEST)
    mean *= max(1 - CHANCE * found / pool[SITES] / (mean * mean), 0.0) if mean else 0.0  # as James and Stein shrink
    return Prior(mean * sites / (sites + variance / (term.variance + mean * mean)), 1 / variance)


@inline
def _unit(terms: Terms, number: int, spans: np.ndarray, units: Record) -> float:
    """What the pool's weight is multiplied by at this site, or 0 if it has no meaning here yet.

    A line is pooled for each unit of its covariate. A curve's bumps lie elsewhere at each site, so only their
    variance is. What a flag adds is pooled as a share of the mean, since a site that has had none has a smaller scale.
    """
    term, form = terms.products[number], terms.form[0]
    if term.column == NO_COLUMN or term.role == LOGARITHM:
        return 1.0
    span = spans[term.column]
    if span.kind == UNKNOWN:
        return 0.0
    unit = span.unit if term.role == LINEAR and span.kind != OFF and span.unit else 1.0
    adds = span.kind in (BINARY, OFF) and not form.logarithm and number < form.rest
    return unit * units.mean / units.scale if adds and units.mean > units.scale > 0 else unit
