"""The filters predict each sample, and learn those with labels: the site's own at once, the shared ones later."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import filters
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.filters import OLDER, Filters
from flockcast.kernels.noise import uniform
from flockcast.kernels.records import Record, clip, finite
from flockcast.kernels.vectors import copy
from flockcast.model.batch import Arguments, Batch
from flockcast.model.members.autoregression.features.view import LARGEST
from flockcast.model.members.autoregression.state import Log, Plan, Workspace

GRAIN = np.float32(4 * LARGEST / 32_000)  # of a logged feature, which has 16 bits. None is over 4 · LARGEST
NO_BAND = -1
OLD_IN_CROWD = 1000  # the age at which a site in a crowd has rows enough for filters of its own to add anything


class BandFilters(NamedTuple):
    """The filters for one band of steps."""

    number: int
    own: Filters
    shared: Filters
    slot: int  # in those
    prior: np.ndarray  # the own covariance
    drift: np.ndarray
    space: filters.Workspace
    width: int  # of the features


@kernel
def learn(args: Arguments) -> None:
    """Fill in the own and the shared column."""
    batch, plan, work = args.batch, args.plan, args.workspace
    rows, start = batch.rows[: batch.size[0].rows], 0
    while start < len(rows):
        end = start
        while end < len(rows) and rows[end].site == rows[start].site:
            end += 1
        for band in range(len(batch.bands)):  # outermost, so that one covariance stays in the cache
            _pass(batch, rows[start:end], _filters_of(args, band), plan, work, args.column)
        start = end
    for row in rows[: len(rows) if args.log.ticks.shape[1] else 0]:
        if row.fresh and finite(row.reading):
            _log(args.log, batch, work, row)


@inline
def _filters_of(args: Arguments, band: int) -> BandFilters:
    plan, own, shared, drifts, work = args.plan, args.learnt, args.common, args.plan.own_drifts, args.workspace
    if band:
        return BandFilters(
            band, own.later, shared.later, band - 1, plan.later_prior, drifts.later, work.later, plan.later_width
        )
    return BandFilters(
        band, own.first, shared.first, band, plan.first_prior, drifts.first, work.first, plan.first_width
    )


@helper
def _pass(batch: Batch, rows: np.ndarray, band: BandFilters, plan: Plan, work: Workspace, column: int) -> None:
    """Take the band's label and then its questions, for each of one site's rows."""
    steps, site = batch.bands[band.number], rows[0].site
    for row in rows:
        if row.fresh and row.age >= (OLD_IN_CROWD if row.in_crowd else plan.patience):
            _begin(band, site)
        for at in range(row.labels, row.questions):
            if batch.queries[at].band == band.number:
                _answer(batch, row, at, band, work, column)
                _learn(band, site, at, work)
        for at in range(row.questions + steps.first - 1, min(row.questions + steps.last, row.end)):
            _answer(batch, row, at, band, work, column)
        if row.fresh and band.number:
            filters.age(band.own, site, band.slot, row.tick, steps.last)
    if _has_begun(band, site):
        filters.finish(band.own, site, band.slot, band.drift, band.space)


@inline
def _has_begun(band: BandFilters, site: int) -> bool:
    """Until then its covariance is all zeros, which take no memory. Another trainer's first step has no filter here."""
    return band.own.weights.shape[1] > 0 and band.own.covariance[site, band.slot, 0] != 0


@inline
def _begin(band: BandFilters, site: int) -> None:
    if band.own.weights.shape[1] and not _has_begun(band, site):
        copy(band.prior[band.slot], band.own.covariance[site, band.slot])


@helper
def _learn(band: BandFilters, site: int, at: int, work: Workspace) -> None:
    if finite(work.samples[at].label) and _has_begun(band, site):
        sample = work.sequences[at], work.features[at, : band.width], work.samples[at].label
        filters.learn(band.own, site, band.slot, band.drift, sample, band.space)


@helper
def _answer(batch: Batch, row: Record, at: int, band: BandFilters, work: Workspace, column: int) -> None:
    query, sample, own, shared = batch.queries[at], work.samples[at], band.own, band.shared
    if not sample.warm:
        return
    inputs, is_old = (work.sequences[at], work.features[at, : band.width]), at < row.questions and band.number > 0
    if own.weights.shape[1] and (_has_begun(band, row.site) or not row.in_crowd):
        sample.own = _predict(own, row.site, band.slot, is_old, inputs, band.space)
    batch.forecasts[at, column] = _forecast(sample, sample.own)
    if shared.weights.shape[1] and query.shares:
        prediction = _predict(shared, row.common, band.slot, is_old, inputs, band.space)
        batch.forecasts[at, column + 1] = _forecast(sample, prediction)


@kernel
def absorb(args: Arguments, visits: np.ndarray) -> None:
    """Teach the common filters each site's logged samples."""
    plan, shared, log, work, bands = args.plan, args.common, args.log, args.workspace, args.batch.bands
    length = log.ticks.shape[1]
    for band in range(0 if shared.first.weights.shape[1] else 1, len(bands)):
        theirs, slot = (shared.later, band - 1) if band else (shared.first, 0)
        drift, space = (plan.shared_drifts.later, work.later) if band else (plan.shared_drifts.first, work.first)
        features = work.features[0, : plan.later_width if band else plan.first_width]
        for visit in visits:
            site, end = visit.site, log.total[visit.site]
            if band:
                _age(theirs, slot, visit, args.common.aged[visit.common], bands[band].last)
            for logged in range(max(end - length, 0), end):
                entry = logged % length
                for kept in range(log.bands.shape[2] if visit.after < log.ticks[site, entry] <= visit.through else 0):
                    if log.bands[site, entry, kept] == band:
                        _unpack(log.later[site, entry, kept - 1] if band else log.first[site, entry], features)
                        sample = log.sequences[site, entry], features, log.labels[site, entry, kept]
                        filters.learn(theirs, visit.common, slot, drift, sample, space)
            filters.finish(theirs, visit.common, slot, drift, space)


@inline
def _age(shared: Filters, slot: int, visit: Record, aged: np.ndarray, step: int) -> None:
    """As the own filters do every `step` ticks, but at the first visit after them."""
    if visit.latest // step > aged[slot] // step:
        filters.age(shared, visit.common, slot, 0, step)
        aged[slot] = visit.latest


@inline
def _predict(
    own: Filters, site: int, slot: int, is_old: bool, inputs: tuple[np.ndarray, np.ndarray], space: filters.Workspace
) -> float:
    weights = own.earlier[site, slot, OLDER] if is_old else own.weights[site, slot]
    return filters.predict(weights, inputs[0], inputs[1], space)


@inline
def _forecast(sample: Record, prediction: float) -> float:
    return sample.origin + sample.scale * clip(prediction, LARGEST) if finite(prediction) else np.nan


@helper
def _log(log: Log, batch: Batch, work: Workspace, row: Record) -> None:
    """The first step's label, and some of the others. Those are drawn, so that no band is tied to hours of the day."""
    site, later = row.site, row.questions - row.labels - 1
    entry, first = log.total[site] % log.ticks.shape[1], int(uniform(row.key, row.tick) * later)
    log.total[site] += 1
    log.ticks[site, entry] = row.tick
    for kept in range(log.labels.shape[2]):
        log.bands[site, entry, kept] = NO_BAND
        at = row.labels + (1 + (first + kept) % later if 0 < kept <= later else 0)
        if kept <= later and finite(work.samples[at].label):
            log.bands[site, entry, kept] = batch.queries[at].band
            log.labels[site, entry, kept] = work.samples[at].label
            _pack(work.features[at], log.later[site, entry, kept - 1] if kept else log.first[site, entry])
    if finite(work.samples[row.labels].label):
        copy(work.sequences[row.labels], log.sequences[site, entry])


@inline
def _pack(features: np.ndarray, logged: np.ndarray) -> None:
    for i in range(len(logged)):
        logged[i] = np.rint(features[i] / GRAIN)


@inline
def _unpack(logged: np.ndarray, features: np.ndarray) -> None:
    for i in range(len(logged)):
        features[i] = GRAIN * logged[i]
