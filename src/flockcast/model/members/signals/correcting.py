"""The neighbours' column of the ensemble: from their signals, each site predicts the error of its other members.

Each band of steps has a linear Kalman filter, whose weights belong to the site and do not travel.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import filters, kalman
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.levels import LEVELS, MASS
from flockcast.kernels.records import SETTLED, Record, clip, finite, towards
from flockcast.kernels.surprise import COUNT, observation_variance
from flockcast.model.batch import Arguments, Batch
from flockcast.model.members.signals import hearing, telling
from flockcast.model.members.signals.state import ERROR, FIRST_SEAT, LIMIT, MEAN, NONE, PRIOR, VALUES, Links, State
from flockcast.model.rings import slot
from flockcast.model.stages import stacking
from flockcast.model.stages.queries import WARM_UP
from flockcast.readings.fleet_clock import NEVER

RATE = 0.002  # of what is known of each neighbour's worth
DRIFT = 1e-4  # of a weight's prior variance, at each label
GROWTH = 0.005  # of its square, while the site is young: a few neighbours matter far more than the prior allows
YOUTH = 100  # labels
ALARM_RATE = 0.2
PATIENCE = 0.3  # the mean square of useless corrections, against that of the errors, which halves them at once
REVIEW = 32  # ticks between two looks at who has the seats


class Workspace(NamedTuple):
    work: kalman.Work
    drift: np.ndarray
    heard: np.ndarray  # by neighbour and value
    features: np.ndarray
    forecasts: np.ndarray
    uncorrected: np.ndarray  # what the stack makes of the other members, at a row's labels and its first question


@kernel
def correct(args: Arguments) -> None:
    """Fill the column, and learn from the labels."""
    batch, column = args.batch, args.column
    state, links, spans = args.attached.state, args.attached.links, args.attached.spans
    rows, degree = batch.rows[: batch.size[0].rows], 0
    for row in rows:
        degree = max(degree, spans[row.site].end - spans[row.site].first)
    space = Workspace(
        work=kalman.workspace(state.filters.weights),
        drift=np.empty((2, state.features.shape[2]), np.float32),
        heard=np.empty((degree, VALUES), np.float32),
        features=np.empty(state.features.shape[2], np.float32),
        forecasts=np.empty(len(batch.priors)),
        uncorrected=np.empty(len(batch.bands) + 1),
    )
    for row in rows:
        span = spans[row.site]
        if span.first == span.end:
            continue
        if row.fresh:
            for at in range(row.labels, row.questions + 1):
                query = batch.queries[at]
                stacking.gather(batch.priors, batch.forecasts[at], query, space.forecasts)
                # The width is not known yet, so this is the plain mean.
                forecast = stacking.combine(batch.priors, args.stacks, row.site, query.band, space.forecasts, np.inf)
                space.uncorrected[at - row.labels] = forecast
            _take_row(state, links, span, row, batch, column, space)
            move = (space.uncorrected[row.questions - row.labels] - row.reading) / row.scale
            telling.expect(state, span.site, row.tick, move if row.age >= WARM_UP else np.nan)
        if hearing.hear(state, links, span, row.tick, space.heard, space.features) and row.age >= WARM_UP:
            for at in range(row.questions, row.end):
                band, width = batch.queries[at].band, state.hearers[span.site].width
                prediction = _predict(state.filters.weights[span.site, band], space.features, width)
                batch.forecasts[at, column] = _correction(state, span.site, band, prediction)


@helper
def _take_row(
    state: State, links: Links, span: Record, row: Record, batch: Batch, column: int, space: Workspace
) -> None:
    """The row closes the cutoff before it, whose signals have had until now to come."""
    site, tick, horizon = span.site, row.tick, state.cutoffs.shape[1]
    place = slot(tick - 1, horizon)
    any_heard = hearing.hear(state, links, span, tick - 1, space.heard, state.features[site, place])
    state.cutoffs[site, place] = tick - 1 if any_heard else NEVER
    if row.restart:
        telling.start_afresh(state, site)

    for at in range(row.labels, row.questions):
        query = batch.queries[at]
        band, unit = query.band, state.units[site, query.band]
        error = query.reading - space.uncorrected[at - row.labels]
        if state.cutoffs[site, slot(query.cutoff, horizon)] == query.cutoff and query.age >= WARM_UP:
            features = state.features[site, slot(query.cutoff, horizon)]
            # A later step is judged by weights that have seen no label which overlaps this one.
            weights = state.filters.earlier[site, band, filters.OLDER] if band else state.filters.weights[site, band]
            prediction = _predict(weights, features, state.hearers[site].width)
            batch.forecasts[at, column] = _correction(state, site, band, prediction)
            if finite(error) and unit.rows > SETTLED and unit.square > 0:
                label = clip(telling.scaled(unit, error), 2 * LIMIT)
                if band == 0:
                    _credit(state, links, span, prediction, label, space.heard)
                _learn(state, site, query, features, label, _spread(unit, batch, at), space)
        if finite(error):
            telling.rescale(unit, error)
    for band in range(len(batch.bands)):
        filters.age(state.filters, site, band, tick, batch.bands[band].last)

    reading = batch.queries[row.labels].reading
    telling.tell(state, site, tick, reading, telling.scaled(state.units[site, 0], reading - space.uncorrected[0]))
    if tick % REVIEW == 0:
        hearing.reseat(state, links, span)


@helper
def _predict(weights: np.ndarray, features: np.ndarray, width: int) -> float:
    """Over the site's own width, so that the rounding does not depend on which sites it is kept with."""
    return filters.predict_linear(weights[:width], features)


@inline
def _correction(state: State, site: int, band: int, prediction: float) -> float:
    unit = state.units[site, band]
    if unit.rows <= SETTLED:
        return np.nan
    return _share(state.hearers[site]) * clip(prediction, LIMIT) * np.sqrt(unit.square)


@inline
def _share(hearer: Record) -> float:
    """Of the prediction. The stack's weight moves slowly, so this damps a neighbour that has just gone wrong."""
    return min(max((1.5 * hearer.agreement + PATIENCE) / (hearer.boldness + PATIENCE), 0.0), 1.0)


@inline
def _spread(unit: Record, batch: Batch, at: int) -> float:
    """The variance of this label against the usual one: between what a band says, and no difference at all."""
    for column in range(len(batch.priors)):
        if batch.priors[column].spread and finite(batch.forecasts[at, column]):
            width = 0.0
            for level in range(len(LEVELS)):
                width += MASS[level] * abs(batch.spreads[at, column, level])
            return min(max(telling.scaled(unit, width), 0.1), 10.0)
    return 1.0


@helper
def _learn(
    state: State, site: int, query: Record, features: np.ndarray, label: float, spread: float, space: Workspace
) -> None:
    width, work, tracker = state.hearers[site].width, space.work, state.filters.noise[site, query.band]
    drift, growth = space.drift[:, :width], GROWTH / (1 + tracker[COUNT] / YOUTH) / query.step
    weights, covariance = state.filters.weights[site, query.band][:width], state.filters.covariance[site, query.band]
    for i in range(width):
        work.gradient[i] = features[i]
        drift[kalman.RATE, i] = DRIFT * PRIOR[i] + growth * weights[i] ** 2
        drift[kalman.CEILING, i] = 2 * PRIOR[i] + weights[i] ** 2
    error = label - _predict(weights, features, width)
    uncertainty = kalman.project(covariance, drift, work)
    if 0 <= uncertainty < np.inf:
        noise = observation_variance(tracker, error / np.sqrt(spread), uncertainty / spread)
        kalman.correct(weights, work, error, uncertainty + spread * noise)
        kalman.finish(covariance, drift, work)


@helper
def _credit(state: State, links: Links, span: Record, prediction: float, label: float, heard: np.ndarray) -> None:
    """Note what each neighbour did for this label of the first step, and what it might have done."""
    hearer, weights, degree = state.hearers[span.site], state.filters.weights[span.site, 0], span.end - span.first
    share = _share(hearer)
    hearer.rows += 1
    hearer.square = towards(hearer.square, label * label, RATE, hearer.rows)
    hearer.agreement += ALARM_RATE * (prediction * label - hearer.agreement)
    hearer.boldness += ALARM_RATE * (prediction * prediction - hearer.boldness)
    for number in range(degree):
        edge, by_name, in_mean = links.edges[span.first + number], 0.0, 0.0
        for value in range(VALUES):
            in_mean += weights[MEAN * VALUES + value] * heard[number, value] / degree
            if edge.seat != NONE:
                by_name += weights[(FIRST_SEAT + edge.seat) * VALUES + value] * heard[number, value]
        error = heard[number, ERROR]
        # A correction c removes c (2 label - c) of the squared error, which is shared out as c is.
        gain = share * (by_name + in_mean) * (2 * label - share * prediction)
        edge.rows += 1
        edge.product = towards(edge.product, error * (label - prediction + by_name), RATE, edge.rows)
        edge.square = towards(edge.square, error * error, RATE, edge.rows)
        edge.gain = towards(edge.gain, gain, RATE, edge.rows)
