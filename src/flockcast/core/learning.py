"""The second stage: the heads predict each sample, and learn those with labels."""

import numpy as np

from flockcast.core import heads
from flockcast.core.blocks import Samples, Task
from flockcast.core.features.view import LARGEST
from flockcast.core.heads import OLDER, Heads, Room
from flockcast.core.history import WINDOW
from flockcast.core.state import Bound, Log
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.noise import uniform
from flockcast.kernels.records import Record, clip, finite
from flockcast.members import effects


@kernel
def learn(task: Task) -> None:
    """Fill in each frame's `own` and `shared`. The own heads learn at once; the shared ones from the log, later."""
    plan, (_, learnt, shared), samples = task.bound.plan, task.bound.state, task.samples
    first_room = heads.room(learnt.filters.first, WINDOW, plan.hidden)
    later_room = heads.room(learnt.filters.later, WINDOW, 0)
    start = 0
    while start < len(samples.headers):
        site, end = samples.headers[start].site, start
        while end < len(samples.headers) and samples.headers[end].site == site:
            end += 1
        span = site, start, end
        _pass_own(learnt.filters.first, 1, plan.own_drifts.first, samples, span, first_room)
        _pass_own(learnt.filters.later, 2, plan.own_drifts.later, samples, span, later_room)
        _pass_shared(shared.filters.first, 1, shared.since[site], samples, span, first_room)
        _pass_shared(shared.filters.later, 2, shared.since[site], samples, span, later_room)
        for sample in range(start, end):
            if samples.headers[sample].believed and shared.log.ticks.shape[1]:
                _log(shared.log, plan.stride, samples, sample)
        start = end


@kernel
def absorb(bound: Bound, sites: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Teach each site's shared heads its logged samples later than `after`, and lend its effects to the pool.

    Returns how many samples there were, and the latest tick.
    """
    plan, (_, learnt, shared) = bound.plan, bound.state
    filters, log = shared.filters, shared.log
    first_room = heads.room(filters.first, WINDOW, plan.hidden)
    later_room = heads.room(filters.later, WINDOW, 0)
    counts, latest, length = np.zeros(len(sites), np.int64), after.copy(), log.ticks.shape[1]
    entries, offsets = np.empty((2, length), np.int64)
    for number, site in enumerate(sites):
        count = 0
        for logged in range(max(log.total[site] - length, 0), log.total[site]):
            tick = log.ticks[site, logged % length]
            if tick > after[number]:
                entries[count] = logged % length
                offsets[count] = _first_logged(tick, plan.stride)
                latest[number] = max(latest[number], tick)
                count += 1
        counts[number] = count
        effects.lend(plan.terms, learnt.effects, site, count, shared.effects[site])

        for head in range(filters.first.weights.shape[1]):
            for entry in entries[:count]:
                sample = log.sequences[site, entry], log.first[site, entry], log.first_labels[site, entry]
                heads.learn(filters.first, site, head, plan.shared_drifts.first, sample, first_room)
            heads.finish(filters.first, site, head, plan.shared_drifts.first, first_room)
        for head in range(filters.later.weights.shape[1]):
            kept, offset = divmod(head, plan.stride)
            for n, entry in enumerate(entries[:count]):
                if offsets[n] == offset:
                    sample = (
                        log.sequences[site, entry],
                        log.later[site, entry, kept],
                        log.later_labels[site, entry, kept],
                    )
                    heads.learn(filters.later, site, head, plan.shared_drifts.later, sample, later_room)
            heads.finish(filters.later, site, head, plan.shared_drifts.later, later_room)
    return counts, latest


@inline
def forecast_of(frame: Record, prediction: float) -> float:
    return frame.origin + frame.scale * clip(prediction, LARGEST) if finite(prediction) else np.nan


@helper
def _pass_own(
    own: Heads, first_step: int, drift: np.ndarray, samples: Samples, span: tuple[int, int, int], room: Room
) -> None:
    site, start, end = span
    for head in range(own.weights.shape[1]):  # outermost, so that one covariance stays in the cache
        step = first_step + head
        for sample in range(start, end):
            header, frame = samples.headers[sample], samples.frames[sample, step - 1]
            if frame.warm:
                frame.own = _forecast(own, head, step, samples, sample, room)
            if finite(frame.label):
                features = samples.first[sample] if step == 1 else samples.later[sample, step - 2]
                labelled = samples.sequences[sample], features, frame.label
                heads.learn(own, site, head, drift, labelled, room)
            if header.fresh and not header.asks:
                heads.age(own, site, head, header.tick, step)
        heads.finish(own, site, head, drift, room)


@helper
def _pass_shared(
    shared: Heads, first_step: int, since: int, samples: Samples, span: tuple[int, int, int], room: Room
) -> None:
    site, start, end = span
    for sample in range(start, end):
        header = samples.headers[sample]
        if (header.tick if header.asks else header.tick - 1) < since:  # they have seen the neighbours' future
            continue
        for head in range(shared.weights.shape[1]):
            step = first_step + head
            frame = samples.frames[sample, step - 1]
            if frame.warm:
                frame.shared = _forecast(shared, head, step, samples, sample, room)
            if header.fresh and not header.asks:
                heads.age(shared, site, head, header.tick, step)


@helper
def _forecast(filters: Heads, head: int, step: int, samples: Samples, sample: int, room: Room) -> float:
    header = samples.headers[sample]
    newest = header.asks or step == 1
    weights = filters.weights[header.site, head] if newest else filters.earlier[header.site, head, OLDER]
    features = samples.first[sample] if step == 1 else samples.later[sample, step - 2]
    prediction = heads.predict(weights, samples.sequences[sample], features, room)
    return forecast_of(samples.frames[sample, step - 1], prediction)


@inline
def _first_logged(tick: int, stride: int) -> int:
    """At random, so that no head is tied to some hours of the day."""
    return int(uniform(0, tick) * stride)


@helper
def _log(log: Log, stride: int, samples: Samples, sample: int) -> None:
    header, frames = samples.headers[sample], samples.frames[sample]
    site = header.site
    entry = log.total[site] % log.ticks.shape[1]
    log.total[site] += 1
    log.ticks[site, entry] = header.tick
    for row in range(WINDOW):
        _copy(samples.sequences[sample, row], log.sequences[site, entry, row])
    _copy(samples.first[sample], log.first[site, entry])
    log.first_labels[site, entry] = frames[0].label
    for kept in range(log.later.shape[2]):
        head = _first_logged(header.tick, stride) + kept * stride
        log.later_labels[site, entry, kept] = np.nan
        if head < samples.later.shape[1]:
            _copy(samples.later[sample, head], log.later[site, entry, kept])
            log.later_labels[site, entry, kept] = frames[head + 1].label


@inline
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]
