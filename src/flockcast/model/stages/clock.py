"""Which clock a site keeps. People follow the local one through a change; the sun does not.

At a change, a site does what it did at the last one, or at first follows the clock. For one season it then compares
each reading's change with the usual one under both clocks, and switches if the other is clearly better.
"""

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, floats, towards

CLOCK = floats(
    "local",  # the local clock less the tick, at the last row
    "shift",  # the same for the site's own clock
    "sun",  # 1 if it ignores changes
    "change",  # the size of the last change
    "trial",  # ticks left in which to judge it
    "error",  # sums of squares since: under the clock that the site keeps,
    "other_error",  # and under the other
)
USUAL = floats("visits", "change", "square")  # the mean change at one phase of the first season, and its mean square
PROOF = 3.0  # how much smaller the other sum must be, in variances of a change


@inline
def shift_at(clock: Record, local: float) -> float:
    """The site's shift at a coming time, when the local one is `local`."""
    return clock.shift if clock.sun else clock.shift + local - clock.local


@inline
def usual_change(clock: Record, usual: np.ndarray, tick: int, local: float) -> float:
    """The mean change that has led to this tick's phase."""
    return usual[(tick + int(shift_at(clock, local))) % len(usual)].change if len(usual) else 0.0


@helper
def follow(clock: Record, usual: np.ndarray, tick: int, local: float, change: float, variance: float) -> None:
    """Settle the site's shift at `tick`, and learn the change that led to it. That is NaN after a gap."""
    season = len(usual)
    if local != clock.local:
        clock.shift = shift_at(clock, local)
        clock.change = local - clock.local
        clock.local = local
        judged = variance > 0 and 8 * abs(clock.change) <= season
        clock.trial = season - abs(clock.change) - 1 if judged else 0
        clock.error = 0.0
        clock.other_error = 0.0
    clock.trial = max(clock.trial - 1, -1)
    if np.isnan(change) or not season:
        return

    kept = usual[(tick + int(clock.shift)) % season]
    if clock.trial >= 0:
        other = clock.shift + (clock.change if clock.sun else -clock.change)
        clock.error += (change - kept.change) ** 2
        clock.other_error += (change - usual[(tick + int(other)) % season].change) ** 2
        if clock.error > max(2 * clock.other_error, clock.other_error + PROOF * variance):
            clock.shift = other
            clock.sun = not clock.sun
            clock.trial = 0
        return
    kept.visits += 1
    kept.change = towards(kept.change, change, 0.1, kept.visits)
    kept.square = towards(kept.square, change * change, 0.1, kept.visits)
