"""The filters predict each sample, and learn those with labels: the site's own at once, the shared ones later."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import filters
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.filters import OLDER, Filters
from flockcast.kernels.noise import uniform
from flockcast.kernels.records import Record, clip, finite
from flockcast.kernels.surprise import COUNT
from flockcast.model.batch import Batch, Work
from flockcast.model.members.autoregression.features.view import LARGEST
from flockcast.model.members.autoregression.state import Log, Plan, Workspace

GRAIN = np.float32(4 * LARGEST / 32_000)  # of a logged feature, which has 16 bits. None is over 4 · LARGEST


class Band(NamedTuple):
    """One site's filters for one band of steps."""

    own: Filters
    shared: Filters
    site: int
    slot: int  # in those
    drift: np.ndarray
    space: filters.Workspace
    width: int  # of the features


@kernel
def learn(job: Work) -> None:
    """Fill in the own and the shared column."""
    batch, plan, own, (shared, log), work = job.batch, job.plan, job.learnt, job.shared, job.workspace
    rows, start = batch.rows[: batch.size[0].rows], 0
    while start < len(rows):
        site, end = rows[start].site, start
        while end < len(rows) and rows[end].site == site:
            end += 1
        for number in range(len(batch.bands)):  # outermost, so that one covariance stays in the cache
            if number:
                band = Band(
                    own.later, shared.later, site, number - 1, plan.own_drifts.later, work.later, plan.later_width
                )
            else:
                band = Band(own.first, shared.first, site, 0, plan.own_drifts.first, work.first, plan.first_width)
            _pass(batch, rows[start:end], number, band, plan, work, job.column)
        for row in rows[start : end if log.ticks.shape[1] else 0]:
            if row.fresh and finite(row.reading):
                _log(log, work, row, plan.stride)
        start = end


@helper
def _pass(batch: Batch, rows: np.ndarray, number: int, band: Band, plan: Plan, work: Workspace, column: int) -> None:
    """Take the band's label and then its questions, for each row. Another trainer's first step has no filters here."""
    own, shared, site, slot, steps = band.own, band.shared, band.site, band.slot, batch.bands[number]
    for row in rows:
        questions = max(min(steps.last, row.end - row.questions) - steps.first + 1, 0)
        for turn in range(-1 if row.labels + number < row.questions else 0, questions):
            at = row.labels + number if turn < 0 else row.questions + steps.first - 1 + turn
            query, sample, is_old = batch.queries[at], work.samples[at], turn < 0 and number > 0
            if not sample.warm:
                continue
            inputs = work.sequences[at], work.features[at, : band.width]
            labels = own.noise[site, slot, COUNT] - 1 if number else query.age
            if own.weights.shape[1]:
                sample.own = _predict(own, site, slot, is_old, inputs, band.space)
                if finite(sample.label):
                    filters.learn(own, site, slot, band.drift, (*inputs, sample.label), band.space)
            forecast = _warmed(sample, sample.prior, sample.own, labels, query.step, plan.warm_up)
            batch.forecasts[at, column] = forecast
            if shared.weights.shape[1] and query.shares:
                labels = min(row.flock_rows, (shared.noise[site, slot, COUNT] - 1) * plan.stride)
                prediction = _predict(shared, site, slot, is_old, inputs, band.space)
                batch.forecasts[at, column + 1] = _warmed(
                    sample, forecast, prediction, labels, query.step, plan.warm_up
                )
        if row.fresh and number:
            filters.age(own, site, slot, row.tick, steps.last)
            if shared.weights.shape[1]:
                filters.age(shared, site, slot, row.tick, steps.last)
    if own.weights.shape[1]:
        filters.finish(own, site, slot, band.drift, band.space)


@kernel
def absorb(job: Work, visits: np.ndarray) -> None:
    """Teach each site's shared filters its logged samples that they have yet to pass."""
    drifts, (shared, log), work = job.plan.shared_drifts, job.shared, job.workspace
    length, stride, bands = log.ticks.shape[1], job.plan.stride, len(job.batch.bands)
    for visit in visits:
        site = visit.site
        first = end = log.total[site]
        while first > max(end - length, 0) and log.ticks[site, (first - 1) % length] > visit.after:
            first -= 1
        for band in range(0 if shared.first.weights.shape[1] else 1, bands):
            theirs, slot = (shared.later, band - 1) if band else (shared.first, 0)
            drift, space = (drifts.later, work.later) if band else (drifts.first, work.first)
            features = work.features[0, : job.plan.later_width if band else job.plan.first_width]
            kept, offset = divmod(band - 1, stride)
            for logged in range(first, end):
                entry = logged % length
                if band == 0 or offset == _first_logged(log.ticks[site, entry], stride):
                    _unpack(log.later[site, entry, kept] if band else log.first[site, entry], features)
                    sample = log.sequences[site, entry], features, log.labels[site, entry, 1 + kept]
                    filters.learn(theirs, site, slot, drift, sample, space)
            filters.finish(theirs, site, slot, drift, space)


@inline
def _predict(
    own: Filters, site: int, slot: int, is_old: bool, inputs: tuple[np.ndarray, np.ndarray], space: filters.Workspace
) -> float:
    weights = own.earlier[site, slot, OLDER] if is_old else own.weights[site, slot]
    return filters.predict(weights, inputs[0], inputs[1], space)


@inline
def _warmed(sample: Record, without: float, prediction: float, rows: float, step: int, warm_up: float) -> float:
    """A filter counts for more as it ages. On a short series, a few lucky labels would otherwise win it a weight."""
    if not finite(prediction):
        return np.nan
    forecast = sample.origin + sample.scale * clip(prediction, LARGEST)
    without = without if finite(without) else sample.origin
    return without + (forecast - without) * (1 + rows**2) / (1 + rows**2 + step * warm_up**2)


@inline
def _first_logged(tick: int, stride: int) -> int:
    """Of the later bands. It is drawn, so that no band is tied to some hours of the day."""
    return int(uniform(0, tick) * stride)


@helper
def _log(log: Log, work: Workspace, row: Record, stride: int) -> None:
    site = row.site
    entry = log.total[site] % log.ticks.shape[1]
    log.total[site] += 1
    log.ticks[site, entry] = row.tick
    for kept in range(log.labels.shape[2]):
        at = row.labels + (1 + _first_logged(row.tick, stride) + (kept - 1) * stride if kept else 0)
        log.labels[site, entry, kept] = work.samples[at].label if at < row.questions else np.nan
        if finite(log.labels[site, entry, kept]):
            _pack(work.features[at], log.later[site, entry, kept - 1] if kept else log.first[site, entry])
    for step in range(log.sequences.shape[2] if finite(work.samples[row.labels].label) else 0):
        _copy(work.sequences[row.labels, step], log.sequences[site, entry, step])


@inline
def _pack(features: np.ndarray, logged: np.ndarray) -> None:
    for i in range(len(logged)):
        logged[i] = np.rint(features[i] / GRAIN)


@inline
def _unpack(logged: np.ndarray, features: np.ndarray) -> None:
    for i in range(len(logged)):
        features[i] = GRAIN * logged[i]


@inline
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = source[i]
