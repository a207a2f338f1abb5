"""A site's past, as rings of running statistics with a record for each tick.

Each record holds the statistics *as they stood at its tick*. So the features of any recent cutoff can be made again
when their label arrives, and cannot see anything later than that cutoff.

Everything is fed from `level`, the running sum of clipped changes, so no spike or shift can ruin a scale.
"""

from typing import Any, NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline


def _record(*names: str) -> np.dtype:
    return np.dtype([(name, float) for name in names])


TARGET = _record(
    "readings",  # since the statistics started
    "moves",  # changes that have gone into `variance`
    "gap",  # ticks since the last reading
    "shift",  # the local clock's tick less this one
    "last",  # the last reading, and
    "anchor",  # the level then
    "negative",  # 1 once any reading has been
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
    "echo",  # and their recent and long-run regressions on those
    "usual",
    "long_echo",
    "long_usual",
    "still",  # successive changes that were zero,
    "quiet",  # and that were tiny
)
PHASE = _record("visits", "level", "change", "square", "total")  # averages at this phase, and the sum of `change`
COVARIATE = _record("readings", "value", "change", "variance", "medium", "mean", "spread")
_NO_TARGET, _NO_PHASE = np.zeros(1, TARGET), np.zeros(1, PHASE)

RATE, PHASE_RATE = 0.002, 0.1
CLIP = 15.0  # running scales, for one change
PATIENCE = 100  # ticks of stillness or quiet before they are taken for a new state of affairs


class History(NamedTuple):
    target: Any  # TARGET records, (ticks, 1)
    phases: Any  # PHASE records, (ticks, seasons)
    covariates: Any  # COVARIATE records, (fewer ticks, covariates)
    variances: np.ndarray  # of the change over each step of the horizon
    seasons: np.ndarray


@inline
def at(ring: Any, tick: int, column: int) -> Any:
    return ring[tick & (len(ring) - 1), column]  # a ring's length is a power of two


@inline
def _carry(ring: Any, source: int, tick: int, column: int) -> Any:
    """Start a tick's record as a copy of an earlier one."""
    ring[tick & (len(ring) - 1), column] = at(ring, source, column)
    return at(ring, tick, column)


@inline
def towards(average: float, value: float, rate: float, count: float) -> float:
    """A plain mean of the first values, which becomes an exponential one."""
    return average + max(rate, 1 / count) * (value - average)


@inline
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inline
def target_at(history: History, tick: int) -> Any:
    return at(history.target, tick, 0)


@inline
def earlier(history: History, tick: int, shift: float, lag: int) -> int:
    """The tick at which the local clock showed `lag` steps less."""
    then = target_at(history, tick - lag)
    return tick - lag + (int(shift - then.shift) if then.readings else 0)


@helper
def record(history: History, tick: int, shift: float, reading: float, covariates: np.ndarray) -> None:
    """Write the records of `tick`, which follows the last. A reading that is not finite is missing."""
    for column in range(len(covariates)):
        _record_covariate(_carry(history.covariates, tick - 1, tick, column), covariates[column])
    now = _carry(history.target, tick - 1, tick, 0)
    now.shift = shift
    for number, season in enumerate(history.seasons):
        _carry(history.phases, min(earlier(history, tick, shift, season), tick - 1), tick, number)
    usual = at(history.phases, tick, 0).change if len(history.seasons) else 0.0

    if not abs(reading) < 1e150:
        _bridge(history, tick, usual)
    elif now.readings == 0 or _has_gone_quiet(history, now, reading - now.last):
        _restart(history, tick, reading)
    else:
        _record_reading(history, tick, reading, usual)
    for number in range(len(history.seasons)):
        phase = at(history.phases, tick, number)
        phase.total = at(history.phases, tick - 1, number).total + phase.change


@inline
def _record_covariate(now: Any, value: float) -> None:
    now.change = 0.0
    if not abs(value) < 1e150:
        return
    if now.readings > 8 and now.spread > 0:
        value = now.mean + clip(value - now.mean, CLIP * np.sqrt(now.spread))
    now.change, now.value = value - now.value if now.readings else 0.0, value
    now.readings += 1
    now.variance = towards(now.variance, now.change**2, RATE, now.readings)
    now.medium = towards(now.medium, value, 0.1, now.readings)
    now.mean = towards(now.mean, value, RATE / 2, now.readings)
    now.spread = towards(now.spread, (value - now.mean) ** 2, RATE / 2, now.readings)


@inline
def _bridge(history: History, tick: int, usual: float) -> None:
    """Carry the level through a gap along the first season, as far as that has proved reliable."""
    now = target_at(history, tick)
    now.gap += 1
    now.change = usual * min(max(now.long_echo / now.long_usual, 0.0), 1.0) if now.long_usual > 0 else 0.0
    if len(history.seasons) and now.gap > history.seasons[0]:
        now.change = target_at(history, tick - history.seasons[0]).level - now.level
    now.level += now.change


@inline
def _has_gone_quiet(history: History, now: Any, change: float) -> bool:
    """Whether the scale belongs to a past that is over. A night or a weekend is not long enough to show that."""
    if change != 0 and abs(change - now.change) > 0.01 * abs(change):  # a stuck or interpolated stretch shows nothing
        now.quiet = now.quiet + 1 if 100 * change * change < now.variance else 0
    patience = PATIENCE
    for season in history.seasons:
        patience = max(patience, season)
    return now.quiet > min(patience, 4 + now.moves / 2)


@inline
def _restart(history: History, tick: int, reading: float) -> None:
    """Start the target's statistics afresh. What the learners know is free of scale, so it still holds."""
    now = target_at(history, tick)
    shift, negative = now.shift, now.negative
    for row in range(len(history.target)):
        history.target[row, 0] = _NO_TARGET[0]
        for number in range(len(history.seasons)):
            history.phases[row, number] = _NO_PHASE[0]
    for step in range(len(history.variances)):
        history.variances[step] = 0.0
    now.readings, now.shift, now.last, now.negative = 1, shift, reading, max(negative, reading < 0)


@inline
def _record_reading(history: History, tick: int, reading: float, usual: float) -> None:
    now, before = target_at(history, tick), target_at(history, tick - 1)
    span, moved = now.gap + 1, reading - now.last
    if now.moves > 8:
        moved = clip(moved, CLIP * np.sqrt(now.variance * span))
    now.level = now.anchor = now.anchor + moved
    now.change = change = (now.level - before.level) / span if now.gap else moved
    now.readings, now.gap, now.last, now.negative = now.readings + 1, 0, reading, max(now.negative, reading < 0)
    now.still = 0 if moved else now.still + 1

    if moved or (now.moves and now.still < PATIENCE):  # a stuck sensor must not wear the scale away
        now.moves += 1
        now.variance = towards(now.variance, moved * moved / span, RATE, now.moves)
        now.lagged = towards(now.lagged, change * before.change, 0.005, now.moves)
        for step in range(len(history.variances)):
            far = now.level - target_at(history, tick - step - 1).level
            history.variances[step] = towards(history.variances[step], far * far, RATE, now.moves)
        history.variances[0] = now.variance
    count = now.readings
    now.recent = towards(now.recent, change * change, 0.15, count)
    now.fast = towards(now.fast, now.level, 0.25, count)
    now.medium = towards(now.medium, now.level, 0.07, count)
    now.slow = towards(now.slow, now.level, 0.015, count)
    now.mean = towards(now.mean, now.level, RATE / 2, count)
    now.spread = towards(now.spread, (now.level - now.mean) ** 2, RATE / 2, count)
    now.surprise = towards(now.surprise, change - usual, 0.3, count)
    now.echo, now.usual = towards(now.echo, usual * change, 0.15, count), towards(now.usual, usual**2, 0.15, count)
    now.long_echo = towards(now.long_echo, usual * change, RATE, count)
    now.long_usual = towards(now.long_usual, usual**2, RATE, count)
    for number in range(len(history.seasons)):
        phase = at(history.phases, tick, number)
        phase.visits += 1
        phase.level = towards(phase.level, now.level, PHASE_RATE, phase.visits)
        phase.change = towards(phase.change, change, PHASE_RATE, phase.visits)
        phase.square = towards(phase.square, change * change, PHASE_RATE, phase.visits)
