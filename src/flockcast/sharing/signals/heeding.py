"""A stage of the forecaster: from its neighbours' signals, each site predicts the error of its own blend.

Each step has a linear Kalman filter, whose weights belong to the site and do not travel. Its prediction, the hint, is
added as far as it has proved right.
"""

from typing import NamedTuple

import numpy as np

from flockcast.core import heads
from flockcast.core.blocks import Samples
from flockcast.kernels import blend, kalman
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.records import Record, clip, finite, towards
from flockcast.kernels.surprise import observation_variance
from flockcast.sharing.messages import NEVER
from flockcast.sharing.signals import hearing, telling
from flockcast.sharing.signals.state import ERROR, FIRST_SEAT, LIMIT, MEAN, NONE, PRIOR, VALUES, Links, State

TRUST = blend.Trust(young=0.5, old=0.8, youth=300.0, confidence=10.0)  # in the hint
RATE = 0.002  # of what is known of each neighbour's worth
DRIFT = 1e-4  # of a weight's prior variance, at each label
GROWTH = 0.005  # of its square, while the site is young: a few neighbours matter far more than the prior allows
YOUTH = 100  # labels
ALARM_RATE = 0.2
PATIENCE = 0.3  # the mean square of useless hints, against that of the errors, which halves them at once
REVIEW = 32  # ticks between two looks at who has the seats


class Room(NamedTuple):
    work: kalman.Work
    drift: np.ndarray
    heard: np.ndarray  # by neighbour and value
    features: np.ndarray


@kernel
def heed(state: State, links: Links, spans: np.ndarray, samples: Samples) -> None:
    """Write each frame's `hint`, and learn from the labels. `spans` goes by the samples' sites."""
    degree = 0
    for header in samples.headers:
        degree = max(degree, spans[header.site].end - spans[header.site].first)
    room = Room(
        work=kalman.workspace(state.heads.weights),
        drift=np.empty((2, state.features.shape[2]), np.float32),
        heard=np.empty((degree, VALUES), np.float32),
        features=np.empty(state.features.shape[2], np.float32),
    )
    for sample, header in enumerate(samples.headers):
        span, frames = spans[header.site], samples.frames[sample]
        if span.first == span.end:
            continue
        if header.asks:
            if sample and samples.headers[sample - 1].fresh:  # it follows its row, and is not asked again
                telling.expect(state, span.site, header.tick, frames[0])
            _answer(state, links, span, header.tick, frames, room)
        elif header.fresh:
            _take_row(state, links, span, header, frames, room)


@helper
def _answer(state: State, links: Links, span: Record, cutoff: int, frames: np.ndarray, room: Room) -> None:
    if hearing.hear(state, links, span, cutoff, room.heard, room.features):
        for step, frame in enumerate(frames):
            prediction = _predict(state.heads.weights[span.site, step], room.features, state.hearers[span.site].width)
            _hint(state, span.site, step, prediction, frame)


@helper
def _take_row(state: State, links: Links, span: Record, header: Record, frames: np.ndarray, room: Room) -> None:
    """The row closes the cutoff before it, whose signals have had until now to come."""
    site, tick, horizon = span.site, header.tick, len(frames)
    place = (tick - 1) % horizon
    any_heard = hearing.hear(state, links, span, tick - 1, room.heard, state.features[site, place])
    state.cutoffs[site, place] = tick - 1 if any_heard else NEVER
    first = frames[0]
    if header.believed and not finite(first.reading):  # the forecaster is warming up, perhaps not for the first time
        telling.start_afresh(state, site)

    for step, frame in enumerate(frames):
        cutoff, unit, error = tick - 1 - step, state.units[site, step], frame.reading - frame.together
        if state.cutoffs[site, cutoff % horizon] == cutoff and frame.warm:
            features = state.features[site, cutoff % horizon]
            # As for the heads, a later step is judged by weights that have seen no label which overlaps this one.
            weights = state.heads.earlier[site, step, heads.OLDER] if step else state.heads.weights[site, step]
            prediction = _predict(weights, features, state.hearers[site].width)
            _hint(state, site, step, prediction, frame)
            if finite(error) and unit.rows > telling.SETTLED and unit.square > 0:
                label = clip(telling.scaled(unit, error), 2 * LIMIT)
                if step == 0:
                    _credit(state, links, span, prediction, label, room.heard)
                blend.learn(state.tallies[site, step], TRUST, 0.0, prediction, label, step + 1)
                _learn(state, site, step, features, label, _spread(unit, frame), room)
        heads.age(state.heads, site, step, tick, step + 1)
        if finite(error):
            telling.rescale(unit, error)

    telling.tell(state, site, tick, first.reading, telling.scaled(state.units[site, 0], first.reading - first.together))
    if tick % REVIEW == 0:
        hearing.reseat(state, links, span)


@helper
def _predict(weights: np.ndarray, features: np.ndarray, width: int) -> float:
    """Over the site's own width, so that the rounding does not depend on which sites it is kept with."""
    total = 0.0
    for i in range(width):
        total += weights[i] * features[i]
    return total


@inline
def _hint(state: State, site: int, step: int, prediction: float, frame: Record) -> None:
    unit = state.units[site, step]
    if frame.warm and unit.rows > telling.SETTLED:
        frame.hint = _share(state, site, step) * clip(prediction, LIMIT) * np.sqrt(unit.square)


@inline
def _share(state: State, site: int, step: int) -> float:
    """Of the prediction. Trust moves slowly, so it is overruled while a neighbour that has gone wrong is unlearnt."""
    hearer = state.hearers[site]
    most = (1.5 * hearer.agreement + PATIENCE) / (hearer.boldness + PATIENCE)
    return min(blend.share(state.tallies[site, step], TRUST), max(most, 0.0))


@inline
def _spread(unit: Record, frame: Record) -> float:
    """The variance of this label against the usual one: between what its band says, and no difference at all."""
    return min(max(telling.scaled(unit, frame.width), 0.1), 10.0)


@helper
def _learn(state: State, site: int, step: int, features: np.ndarray, label: float, spread: float, room: Room) -> None:
    width, work = state.hearers[site].width, room.work
    drift, growth = room.drift[:, :width], GROWTH / (1 + state.tallies[site, step].rows / YOUTH) / (step + 1)
    weights, covariance = state.heads.weights[site, step][:width], state.heads.covariance[site, step]
    for i in range(width):
        work.gradient[i] = features[i]
        drift[kalman.RATE, i] = DRIFT * PRIOR[i] + growth * weights[i] ** 2
        drift[kalman.CEILING, i] = 2 * PRIOR[i] + weights[i] ** 2
    error = label - _predict(weights, features, width)
    uncertainty = kalman.project(covariance, drift, work)
    if 0 <= uncertainty < np.inf:
        noise = observation_variance(state.heads.noise[site, step], error / np.sqrt(spread), uncertainty / spread)
        kalman.correct(weights, work, error, uncertainty + spread * noise)
        kalman.finish(covariance, drift, work)


@helper
def _credit(state: State, links: Links, span: Record, prediction: float, label: float, heard: np.ndarray) -> None:
    """Note what each neighbour did for this label of the first step, and what it might have done."""
    hearer, weights, degree = state.hearers[span.site], state.heads.weights[span.site, 0], span.end - span.first
    share = _share(state, span.site, 0)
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
        # A hint h removes h (2 label - h) of the squared error, which is shared out as h is.
        gain = share * (by_name + in_mean) * (2 * label - share * prediction)
        edge.rows += 1
        edge.product = towards(edge.product, error * (label - prediction + by_name), RATE, edge.rows)
        edge.square = towards(edge.square, error * error, RATE, edge.rows)
        edge.gain = towards(edge.gain, gain, RATE, edge.rows)
