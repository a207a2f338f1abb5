"""Which clock a site keeps. People follow the local one through a change; the sun does not.

At a change, a site does what it did at the last one, or at first follows the clock. For one season it then compares
each reading's change with the usual one under both clocks, and switches if the other is clearly better.
"""

import numpy as np

from flockcast.core.history import History, phase_at, target_at
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, floats

CLOCK = floats(
    "local",  # the local clock less the tick, at the last row
    "shift",  # the same for the site's own clock
    "sun",  # 1 if it ignores changes
    "change",  # the size of the last change
    "trial",  # ticks left in which to judge it
    "error",  # sums of squares since: under the clock that the site keeps,
    "other_error",  # and under the other
)
PROOF = 3.0  # how much smaller the other sum must be, in variances of a change


@inline
def shift_at(clock: Record, local: float) -> float:
    """The site's shift at a coming time, when the local one is `local`."""
    return clock.shift if clock.sun else clock.shift + local - clock.local


@helper
def follow(clock: Record, history: History, tick: int, local: float, reading: float) -> None:
    """Settle the site's shift at `tick`, before that tick is recorded."""
    before = target_at(history, tick - 1)
    if local != clock.local:
        clock.shift = shift_at(clock, local)
        clock.change = local - clock.local
        clock.local = local
        judged = before.readings and len(history.seasons) and 8 * abs(clock.change) <= history.seasons[0]
        clock.trial = history.seasons[0] - abs(clock.change) - 1 if judged else 0
        clock.error = 0.0
        clock.other_error = 0.0
    if clock.trial <= 0:
        return
    clock.trial -= 1
    if np.isnan(reading) or before.gap:
        return

    by_sun = tick - history.seasons[0]
    by_clock = by_sun + int(clock.change)
    kept, other = (by_sun, by_clock) if clock.sun else (by_clock, by_sun)
    clock.error += (reading - before.last - phase_at(history, kept, 0).change) ** 2
    clock.other_error += (reading - before.last - phase_at(history, other, 0).change) ** 2
    if clock.error > max(2 * clock.other_error, clock.other_error + PROOF * before.variance):
        clock.shift += clock.change if clock.sun else -clock.change
        clock.sun = not clock.sun
        clock.trial = 0
