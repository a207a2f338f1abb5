"""Readings that should not be believed, and silences that should not go unremarked.

A reading far outside both its forecast and all that the site has seen is a *glitch*, and counts as missing. So is
a first drop to nothing. If the next ones agree with it, it was a shift, and they are believed. A sensor is *stuck* once
it has stood still for much longer than it ever did; its readings then count as missing too, so that they leave no trace
in the seasons.
"""

import numpy as np

from flockcast import limits
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, floats

KINDS = ("glitch", "outside", "stuck", "silent")
GLITCH, OUTSIDE, STUCK, SILENT = range(len(KINDS))
SOUND = -1  # nothing to report

WATCH = floats(
    "low",  # the range of the believed readings
    "high",
    "held",  # successive glitches that agree, and
    "suspect",  # the last of them
    "rest",  # where the reading has stood,
    "still",  # for how many readings,
    "jitters",  # how many of those were near it but not equal,
    "longest_still",  # and the longest such stretch that has ended
    "stuck",  # 1 while it is
    "absent",  # successive ticks with no reading,
    "longest_absent",  # and the longest such gap that has ended
)

YOUNG = 8  # moves before any reading is doubted
LEAP = 10.0  # running scales from the forecast
SHIFT = 3  # successive readings that make a new level,
REPEATS = 20  # or at most, where they are all the same, as a logger's code for an error is
STEPWISE = 8  # readings for which a site must once have stood still, to be taken for a price or a set point
STEP = 0.5  # of its value, by which such a one may move
NEAR = 0.01  # running scales within which a reading has not moved
JITTERS = 400  # after so many, tiny moves are the series' new size


@helper
def judge(watch: Record, before: Record, expected: float, reading: float) -> int:
    """The alert that a row raises. `before` is the history's last record. Ask `believes` afterwards."""
    if np.isnan(reading):
        watch.absent += 1
        return SILENT if before.readings and watch.absent == patience(watch) else SOUND
    watch.longest_absent = _longer(watch.longest_absent, watch.absent if before.readings else 0)
    watch.absent = 0

    if abs(reading) > limits.VALUE:  # its square would overflow
        watch.held = 1
        return GLITCH
    scale = np.sqrt(before.variance)
    sticks = _sticks(watch, before, scale, reading)
    is_far = abs(reading - expected) > LEAP * scale and _is_beyond_range(watch, before, reading)
    if before.moves > YOUNG and (is_far or _is_dropout(watch, scale, reading)):
        agrees = watch.held and abs(reading - watch.suspect) < 0.5 * abs(watch.suspect - expected)
        watch.held = watch.held + 1 if agrees else 1
        watch.suspect = reading
        if watch.held < (min(_too_still(watch) + 2, REPEATS) if watch.still else SHIFT):
            return STUCK if sticks else GLITCH
    elif watch.held and _is_dropout(watch, scale, watch.suspect):
        watch.low = watch.suspect  # it may be a closing day, so the next is believed
    watch.held = 0
    watch.low = min(watch.low, reading)
    watch.high = max(watch.high, reading)
    return STUCK if sticks else SOUND


@inline
def believes(watch: Record) -> bool:
    """Whether the reading that was just judged is to be learnt."""
    return not (watch.held or watch.stuck)


@inline
def will_stay(watch: Record, step: int) -> bool:
    """A standstill that is not believed is still forecast: it is as likely to last as long again as not."""
    return (watch.stuck or watch.held >= SHIFT) and step <= watch.still


@inline
def restart(watch: Record, reading: float) -> None:
    watch.low = reading
    watch.high = reading


@inline
def patience(watch: Record) -> float:
    """The ticks without a reading that make this site silent. Its nights or weekends soon stop counting."""
    return 2 * watch.longest_absent + 3


@inline
def _is_beyond_range(watch: Record, before: Record, reading: float) -> bool:
    margin = (3 + 40 / before.moves) * (watch.high - watch.low)  # a young range says less
    if watch.longest_still > STEPWISE:  # and that of a price says nothing of its next step
        margin = max(margin, STEP * abs(before.last))
    return not watch.low - margin < reading < watch.high + margin


@inline
def _is_dropout(watch: Record, scale: float, reading: float) -> bool:
    """Next to nothing, from a site that has always been well clear of that."""
    return abs(reading) < NEAR * watch.low and watch.low > 3 * scale


@inline
def _sticks(watch: Record, before: Record, scale: float, reading: float) -> bool:
    """Follow how long the reading has stood still. Returns whether that has just become too long."""
    if abs(reading - watch.rest) > NEAR * scale:
        watch.longest_still = (
            _longer(watch.longest_still, watch.still) if watch.stuck else max(watch.longest_still, watch.still)
        )
        watch.rest = reading
        watch.still = 0
        watch.jitters = 0
        watch.stuck = False
        return False
    was_stuck = watch.stuck
    watch.still += 1
    watch.jitters += reading != watch.rest
    too_long = watch.still > _too_still(watch) and before.moves > 4 * YOUNG + watch.still * (not was_stuck)
    watch.stuck = (was_stuck or too_long) and watch.jitters < JITTERS
    return watch.stuck > was_stuck


@inline
def _too_still(watch: Record) -> float:
    return 3 * watch.longest_still + 6


@inline
def _longer(longest: float, length: float) -> float:
    """One fault must not hide the next, so the record grows by steps, and catches up only with what recurs."""
    return max(longest, min(length, 3 * longest + 6))
