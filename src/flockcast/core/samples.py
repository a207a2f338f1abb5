"""The first stage: record each row in its site's past, and make its samples."""

from typing import NamedTuple

import numpy as np

from flockcast.core import calibration as quantiles
from flockcast.core import clock, covariates, features, history, voices
from flockcast.core import screening as suspects
from flockcast.core.blocks import Samples, Task
from flockcast.core.features import sequence
from flockcast.core.features.view import LARGEST, View
from flockcast.core.history import History, bridged, phase_at, target_at
from flockcast.core.state import Bound, Learnt, Past, Plan
from flockcast.core.voices import Room, issue_at
from flockcast.kernels import blend
from flockcast.kernels.compiler import allocating, helper, inline, kernel
from flockcast.kernels.records import Record, clip, finite
from flockcast.members import effects
from flockcast.members.effects import spikes

WARM_UP = 5  # readings before the scales mean anything
SPARSE = 0.25  # of the readings


class Site(NamedTuple):
    """What making one site's samples needs at hand."""

    number: int
    history: History
    issued: np.ndarray
    tallies: np.ndarray  # of the effects against the network, by step
    trust: blend.Trust
    bridges: bool  # whether the voices can be left to forecast through a gap


@kernel
def record(task: Task) -> None:
    """Two samples for each row: the one that brings its label, and then its question."""
    plan, (past, learnt, shared), block, samples = task.bound.plan, task.bound.state, task.block, task.samples
    room, dates, sample = voices.room(plan), np.empty(1 + plan.horizon, block.dates.dtype), 0
    for run in block.runs:
        site = _site(plan, past, learnt, run.site)
        for number in range(run.count):
            tick, row = run.tick + number, run.row + number
            header = _header(samples, sample, run, number)
            header.fresh = block.fresh[row]
            header.actual = block.readings[row] if finite(block.readings[row]) else np.nan

            reading = _vet(plan, past, learnt, site, header, block.dates[run.date + number])
            _own_dates(past.clock[run.site], tick, block.dates[run.date + number :], dates)
            _record_row(plan, past, learnt, room, site, header, dates[0], reading, block.covariates[row])
            _label(plan, learnt, room, site, samples, sample, dates[0], block.covariates[row][: plan.known])
            _listen(plan, past, learnt, room, site, header, dates[0], reading)
            if shared.effects.size and tick >= shared.since[run.site]:
                pool = shared.effects[run.site]
                effects.borrow(plan.terms, learnt.effects, past.effects, room.effects, run.site, tick, pool)
            _issue(plan, past, room, site, tick, dates)

            _header(samples, sample + 1, run, number).asks = True
            _ask(plan, past, learnt, room, site, samples, sample + 1, dates, block.covariates[row + 1 :])
            sample += 2


@kernel
def ask(task: Task) -> None:
    """The question of each run's tick, again. It changes nothing."""
    plan, (past, learnt, _), block, samples = task.bound.plan, task.bound.state, task.block, task.samples
    room, dates = voices.room(plan), np.empty(1 + plan.horizon, block.dates.dtype)
    for sample, run in enumerate(block.runs):
        site = _site(plan, past, learnt, run.site)
        _header(samples, sample, run, 0).asks = True
        _own_dates(past.clock[run.site], run.tick, block.dates[run.date :], dates)
        _ask(plan, past, learnt, room, site, samples, sample, dates, block.covariates[run.row + 1 :])


@kernel
def resume(bound: Bound, number: int, readings: np.ndarray, calendar_dates: np.ndarray) -> None:
    """For a site that was carried over from another model: let the network hear `readings`, which end at the last
    tick, and say what follows. `calendar_dates` start at that tick."""
    plan, past, learnt = bound.plan, bound.state.past, bound.state.learnt
    room, dates = voices.room(plan), np.empty(1 + plan.horizon, calendar_dates.dtype)
    site, tick = _site(plan, past, learnt, number), past.progress[number].tick
    _own_dates(past.clock[number], tick, calendar_dates, dates)
    if len(readings):
        past.progress[number].heard = dates[0].clock - len(readings)
    for age, reading in enumerate(readings):
        voices.listen(plan, past, room, number, dates[0].clock - len(readings) + 1 + age, reading, np.nan)
    _issue(plan, past, room, site, tick, dates)


@allocating
def _site(plan: Plan, past: Past, learnt: Learnt, number: int) -> Site:
    own = history.of(past.rings, number, plan.seasons)
    return Site(number, own, past.issued[number], learnt.tallies.effects[number], plan.trusts.effects, plan.pretrained)


@inline
def _header(samples: Samples, sample: int, run: Record, number: int) -> Record:
    header = samples.headers[sample]
    header.site = run.site
    header.tick = run.tick + number
    header.out = run.out + number
    header.asks = False
    header.fresh = False
    header.believed = False
    return header


@inline
def _own_dates(own: Record, tick: int, local: np.ndarray, dates: np.ndarray) -> None:
    """The dates from `tick` on, by the site's clock."""
    for step in range(len(dates)):
        dates[step] = local[step]
        dates[step].clock = tick + step + int(clock.shift_at(own, local[step].clock - tick - step))


@helper
def _vet(plan: Plan, past: Past, learnt: Learnt, site: Site, header: Record, date: Record) -> float:
    """What the history is to record of the row: the reading less any spike of its date, or NaN."""
    tick, watch = header.tick, past.watch[site.number]
    reading = header.actual - spikes.spike(learnt.spikes, site.number, date, tick - 1)
    expected = issue_at(site.issued, tick - 1, 1).direct
    header.alert = suspects.judge(watch, target_at(site.history, tick - 1), expected, reading)
    if header.alert == suspects.GLITCH and spikes.has_precedent(learnt.spikes, site.number, date, reading - expected):
        header.alert = suspects.SOUND
    if not suspects.believes(watch):
        reading = np.nan
    header.believed = header.fresh and finite(reading)
    clock.follow(past.clock[site.number], site.history, tick, float(date.clock - tick), reading)
    return reading


@helper
def _record_row(
    plan: Plan,
    past: Past,
    learnt: Learnt,
    room: Room,
    site: Site,
    header: Record,
    date: Record,
    reading: float,
    values: np.ndarray,
) -> None:
    number, tick, progress = site.number, header.tick, past.progress[site.number]
    ring, had_readings = site.history.covariates, target_at(site.history, tick - 1).readings > 0
    covariates.record(ring, tick, values)
    if plan.has_effects:
        effects.in_hindsight(plan.terms, past.effects, ring, room.effects, number, tick, date, room.effect)
    if history.record(site.history, tick, float(date.clock - tick), reading) or not progress.started:
        suspects.restart(past.watch[number], reading)
        voices.forget(past, number, date.clock)
        if had_readings and header.fresh:
            effects.restart(plan.terms, learnt.effects, number)
            spikes.forget(learnt.spikes, number)
    progress.started = 1
    progress.tick = tick


@helper
def _label(
    plan: Plan, learnt: Learnt, room: Room, site: Site, samples: Samples, sample: int, date: Record, known: np.ndarray
) -> None:
    """Make again what each earlier cutoff said of this tick, and give it the reading."""
    header, now = samples.headers[sample], target_at(site.history, samples.headers[sample].tick)
    varies = not (len(plan.seasons) and phase_at(site.history, header.tick, 0).square < 1e-6 * now.variance)
    for step in range(1, plan.horizon + 1):
        cutoff, frame = header.tick - step, samples.frames[sample, step - 1]
        spike = spikes.spike(learnt.spikes, site.number, date, cutoff)
        view = _frame(
            site, samples, sample, _view(site, cutoff, step, now.shift, room.effect.own[step - 1]), known, spike
        )
        frame.borrowed = room.effect.borrowed[step - 1]
        then = target_at(site.history, cutoff)
        if step == 1:
            now.miss = clip(now.last - view.voice, LARGEST * view.scale) if frame.warm and not now.gap else 0.0
        if not (header.believed and then.readings >= WARM_UP and view.scale > 0):
            continue
        frame.reading = header.actual
        frame.varies = varies
        if frame.warm and not then.gap:
            frame.label = clip((now.level - then.level) / view.scale, LARGEST)
        blend.learn(site.tallies[step - 1], site.trust, view.direct, view.effect + view.remainder, now.last, step)


@helper
def _listen(
    plan: Plan, past: Past, learnt: Learnt, room: Room, site: Site, header: Record, date: Record, reading: float
) -> None:
    number, tick, remainder = site.number, header.tick, np.nan
    if plan.has_effects:
        ring, terms = site.history.covariates, plan.terms
        if header.fresh and not past.watch[number].stuck:
            noise = learnt.effects.units[number].noise
            spikes.learn(learnt.spikes, number, tick, date, header.actual - room.effect.own[0], noise)
        remainder = effects.record(
            terms, learnt.effects, past.effects, ring, room.effects, number, tick, date, reading, header.fresh
        )
        if finite(remainder):
            target_at(site.history, tick).remainder = remainder
    if plan.pretrained:
        voices.listen(plan, past, room, number, date.clock, reading, remainder)


@helper
def _issue(plan: Plan, past: Past, room: Room, site: Site, tick: int, dates: np.ndarray) -> None:
    if plan.pretrained:
        voices.speak(plan, past, room, site.number)
    remainders = room.remainder if plan.has_effects else room.direct
    for step in range(1, plan.horizon + 1):
        issue = issue_at(site.issued, tick, step)
        issue.scale = history.step_scale(site.history, step)
        if plan.pretrained:
            spoken = min(max(dates[step].clock - past.progress[site.number].heard, 1), plan.horizon) - 1
            share = blend.share(site.tallies[step - 1], site.trust)
            voices.issue_spoken(issue, room.direct[spoken], remainders[spoken], share)
        else:
            voices.issue_unspoken(issue, site.history, tick, step)


@helper
def _ask(
    plan: Plan,
    past: Past,
    learnt: Learnt,
    room: Room,
    site: Site,
    samples: Samples,
    sample: int,
    dates: np.ndarray,
    coming: np.ndarray,
) -> None:
    tick, watch, ring = samples.headers[sample].tick, past.watch[site.number], site.history.covariates
    if plan.has_effects:
        effects.ahead(plan.terms, past.effects, ring, room.effects, site.number, tick, dates[1:], coming, room.effect)
    for step in range(1, plan.horizon + 1):
        view = _view(site, tick, step, float(dates[step].clock - tick - step), room.effect.own[step - 1])
        spike = spikes.spike(learnt.spikes, site.number, dates[step], tick)
        _frame(site, samples, sample, view, coming[step - 1][: plan.known], spike)
        frame = samples.frames[sample, step - 1]
        frame.borrowed = room.effect.borrowed[step - 1]
        if suspects.will_stay(watch, step):
            frame.voice = watch.rest
            frame.borrowed = np.nan
            frame.warm = False


@inline
def _view(site: Site, cutoff: int, step: int, shift: float, effect: float) -> View:
    issue = issue_at(site.issued, cutoff, step)
    voice = blend.mix(site.tallies[step - 1], site.trust, issue.direct, effect + issue.remainder)
    return View(cutoff, step, shift, issue.scale, issue.direct, effect, issue.remainder, voice)


@helper
def _frame(site: Site, samples: Samples, sample: int, view: View, known: np.ndarray, spike: float) -> View:
    """One step of a sample, as a question: its frame and its features."""
    frame, issue = samples.frames[sample, view.step - 1], issue_at(site.issued, view.cutoff, view.step)
    then = target_at(site.history, view.cutoff)
    frame.origin = bridged(then) + spike
    frame.scale = view.scale
    frame.voice = view.voice + spike
    frame.own = np.nan
    frame.shared = np.nan
    frame.hint = 0.0
    frame.floor = -np.inf if then.negative else 0.0
    frame.sparse = then.zeros > SPARSE
    frame.width = issue.width
    frame.reading = np.nan
    frame.label = np.nan
    frame.hour = quantiles.hour(view.cutoff + view.step + int(view.shift), site.history.seasons)
    for level in range(len(issue.shape)):
        frame.shape[level] = issue.shape[level]
    frame.warm = then.readings >= WARM_UP and view.scale > 0 and not (then.gap and site.bridges)
    frame.varies = False
    if view.step == 1:
        sequence.write(site.history, view, known, samples.sequences[sample])
    features.write(
        site.history, view, known, samples.first[sample] if view.step == 1 else samples.later[sample, view.step - 2]
    )
    return view
