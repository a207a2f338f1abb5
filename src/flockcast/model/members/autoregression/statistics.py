"""A site's past, as rings of running statistics with a record for each tick.

Each record holds the statistics *as they stood at its tick*. So the features of any recent cutoff can be made again
when their label arrives, and cannot see anything later than that cutoff.

Everything is fed from `level`, the running sum of clipped changes, so no spike or shift can ruin a scale.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import allocating, helper, inline
from flockcast.kernels.records import Record, clear, floats, towards, winsorised
from flockcast.model.bands import bands, drawn
from flockcast.model.design import Design
from flockcast.model.rings import as_of, carried_to, ring_length, slot
from flockcast.model.stages.covariates import COVARIATE

TARGET = floats(
    "readings",  # since the statistics started
    "moves",  # changes that have gone into `variance`
    "gap",  # ticks since the last reading
    "shift",  # the site's clock less the tick
    "last",  # the last reading, and
    "last_level",  # the level then
    "level",
    "change",
    "variance",  # of the changes,
    "recent",  # the same over a few ticks,
    "lagged",  # and their covariance with the change before
    "fast",  # three moving averages of the level,
    "medium",
    "slow",
    "mean",  # and its long-run mean and variance
    "spread",
    "surprise",  # the recent changes less the first season's usual ones,
    "agreement",  # and the sums of their recent and long-run regressions on those
    "usual",
    "long_agreement",
    "long_usual",
    "still",  # successive changes that were zero
    "miss",  # the reading less what the earlier members said of it a step before
)
TRAIL = floats("readings", "shift", "level", "change")  # what is kept of TARGET for a season and more
PHASE = floats("visits", "level", "change", "square", "total")  # averages at this phase, and the sum of `change`

WINDOW = 3  # ticks that the online LSTM reads
RATE, PHASE_RATE = 0.002, 0.1
CLIP = 15.0  # running scales, for one change
PATIENCE = 100  # ticks of stillness before they are taken for a new state of affairs


class Rings(NamedTuple):
    """Of all sites."""

    target: np.ndarray  # TARGET, by site and tick
    trail: np.ndarray  # TRAIL, by site and tick
    phases: np.ndarray  # PHASE, by site, tick and season: of the longest one,
    shorter_phases: np.ndarray  # and of the others, whose ring need not be so long
    covariates: np.ndarray  # COVARIATE, by site, tick and column
    variances: np.ndarray  # of the change over a band's steps, by site, tick and band


class History(NamedTuple):
    """One site's rings."""

    target: np.ndarray
    trail: np.ndarray
    phases: np.ndarray
    shorter_phases: np.ndarray
    covariates: np.ndarray
    variances: np.ndarray
    seasons: np.ndarray


def blank(design: Design) -> Rings:
    def reach(seasons: Sequence[int]) -> int:
        """A label's cutoff is a horizon ago, and looks a season and a horizon further back; clocks change, too."""
        return 2 * design.horizon + 9 * max(seasons, default=0) // 8 + 8

    ticks, shorter = ring_length(reach(design.seasons)), design.seasons[:-1]
    return Rings(
        target=np.zeros((1, design.horizon + 7), TARGET),  # a feature looks six ticks before its cutoff
        trail=np.zeros((1, ticks), TRAIL),
        phases=np.zeros((1, ticks, len(design.seasons) - len(shorter)), PHASE),
        shorter_phases=np.zeros((1, reach(shorter), len(shorter)), PHASE),
        covariates=np.zeros((1, ring_length(design.horizon + WINDOW + 1), len(design.columns)), COVARIATE),
        variances=np.zeros((1, ring_length(design.horizon + 1), len(bands(design.horizon)))),
    )


@allocating
def of(rings: Rings, site: int, seasons: np.ndarray) -> History:
    return History(
        rings.target[site],
        rings.trail[site],
        rings.phases[site],
        rings.shorter_phases[site],
        rings.covariates[site],
        rings.variances[site],
        seasons,
    )


@inline
def target_at(history: History, tick: int) -> Record:
    return as_of(history.target, tick)


@inline
def trail_at(history: History, tick: int) -> Record:
    return as_of(history.trail, tick)


@inline
def phase_at(history: History, tick: int, season: int) -> Record:
    if season < history.shorter_phases.shape[1]:
        return history.shorter_phases[slot(tick, len(history.shorter_phases)), season]
    return history.phases[slot(tick, len(history.phases)), 0]


@inline
def covariate_at(history: History, tick: int, column: int) -> Record:
    return history.covariates[slot(tick, len(history.covariates)), column]


@inline
def bridged(now: Record) -> float:
    """The last reading, carried along with the level through any gap since."""
    return now.last + (now.level - now.last_level)


@inline
def band_scale(history: History, tick: int, band: int) -> float:
    """The running size of a change over the band's steps, as it stood at `tick`."""
    variances = history.variances[slot(tick, len(history.variances))]
    return np.sqrt(max(variances[band], 0.1 * variances[0]))


@inline
def earlier(history: History, tick: int, shift: float, lag: int) -> int:
    """The tick at which the site's clock showed `lag` steps less."""
    then = trail_at(history, tick - lag)
    return tick - lag + (int(shift - then.shift) if then.readings else 0)


@helper
def record(history: History, bands: np.ndarray, tick: int, shift: float, reading: float, restart: bool) -> None:
    """Write the records of `tick`, which follows the last. NaN is missing."""
    variances, length = history.variances, len(history.variances)
    for band in range(len(bands)):
        variances[slot(tick, length), band] = variances[slot(tick - 1, length), band]
    now = carried_to(history.target, tick)
    now.shift = shift
    for number, season in enumerate(history.seasons):
        then = min(earlier(history, tick, shift, season), tick - 1)
        phase, before = phase_at(history, tick, number), phase_at(history, then, number)
        phase.visits = before.visits
        phase.level = before.level
        phase.change = before.change
        phase.square = before.square
    usual = phase_at(history, tick, 0).change if len(history.seasons) else 0.0

    if np.isnan(reading):
        _bridge(history, tick, usual)
    elif now.readings == 0 or restart:
        _restart(history, tick, reading)
    else:
        moved = _record_change(history, tick, reading)
        if moved or (now.moves and now.still < PATIENCE):  # a flat stretch must not wear the scales away
            _record_scales(history, bands, tick, moved)
        _record_averages(history, tick, usual)
    for number in range(len(history.seasons)):
        phase = phase_at(history, tick, number)
        phase.total = phase_at(history, tick - 1, number).total + phase.change
    trail = trail_at(history, tick)
    trail.readings = now.readings
    trail.shift = now.shift
    trail.level = now.level
    trail.change = now.change


@inline
def _bridge(history: History, tick: int, usual: float) -> None:
    """Carry the level through a gap along the first season, as far as that has proved reliable."""
    now = target_at(history, tick)
    now.gap += 1
    now.change = usual * min(max(now.long_agreement / now.long_usual, 0.0), 1.0) if now.long_usual > 0 else 0.0
    if len(history.seasons) and now.gap > history.seasons[0]:
        now.change = trail_at(history, tick - history.seasons[0]).level - now.level
    now.level += now.change


@inline
def _restart(history: History, tick: int, reading: float) -> None:
    """Start the target's statistics afresh. What the filters know is free of scale, so it still holds."""
    now = target_at(history, tick)
    shift = now.shift
    clear(history.target)
    clear(history.trail)
    clear(history.phases)
    clear(history.shorter_phases)
    clear(history.variances)
    now.readings = 1
    now.shift = shift
    now.last = reading


@inline
def _record_change(history: History, tick: int, reading: float) -> float:
    """Returns the clipped move since the last reading, over the root of the ticks that it took."""
    now, before = target_at(history, tick), target_at(history, tick - 1)
    span = now.gap + 1
    moved = winsorised(reading - now.last, now.variance * span, CLIP, now.moves)
    now.last_level += moved
    now.level = now.last_level
    now.change = (now.level - before.level) / span if now.gap else moved
    now.readings += 1
    now.gap = 0
    now.last = reading
    now.still = 0 if moved else now.still + 1
    return moved / np.sqrt(span)


@inline
def _record_scales(history: History, bands: np.ndarray, tick: int, moved: float) -> None:
    now, before = target_at(history, tick), target_at(history, tick - 1)
    now.moves += 1
    now.variance = towards(now.variance, moved * moved, RATE, now.moves)
    now.lagged = towards(now.lagged, now.change * before.change, 0.005, now.moves)
    variances = history.variances[slot(tick, len(history.variances))]
    variances[0] = now.variance
    for band in range(1, len(bands)):
        far = now.level - target_at(history, tick - drawn(bands[band], tick)).level
        variances[band] = towards(variances[band], far * far, RATE, now.moves)


@inline
def _record_averages(history: History, tick: int, usual: float) -> None:
    now = target_at(history, tick)
    change, count = now.change, now.readings
    now.recent = towards(now.recent, change * change, 0.15, count)
    now.fast = towards(now.fast, now.level, 0.25, count)
    now.medium = towards(now.medium, now.level, 0.07, count)
    now.slow = towards(now.slow, now.level, 0.015, count)
    now.mean = towards(now.mean, now.level, RATE / 2, count)
    now.spread = towards(now.spread, (now.level - now.mean) ** 2, RATE / 2, count)
    now.surprise = towards(now.surprise, change - usual, 0.3, count)
    now.agreement = towards(now.agreement, usual * change, 0.15, count)
    now.usual = towards(now.usual, usual**2, 0.15, count)
    now.long_agreement = towards(now.long_agreement, usual * change, RATE, count)
    now.long_usual = towards(now.long_usual, usual**2, RATE, count)
    for number in range(len(history.seasons)):
        phase = phase_at(history, tick, number)
        phase.visits += 1
        phase.level = towards(phase.level, now.level, PHASE_RATE, phase.visits)
        phase.change = towards(phase.change, change, PHASE_RATE, phase.visits)
        phase.square = towards(phase.square, change * change, PHASE_RATE, phase.visits)
