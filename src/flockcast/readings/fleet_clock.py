"""How far a fleet has come. A few rows that are ahead of all the others do not move it.

Such rows follow a *hole*: steps in which no site has a reading. They are believed once they outnumber its steps, or
once most sites have joined them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

NEVER = -(2**62)
SHORTEST_HOLE = 3  # steps
FAR = 48  # steps: the longest that a hole is doubted for, and how far back the fleet's usual holes are looked for


class Clock(msgspec.Struct, frozen=True, array_like=True):
    now: int = NEVER  # the fleet's last step with a reading. Totals, filling and silences go by it
    sure: int = NEVER  # the same, less any rows after a hole. The window for late rows goes by it
    held_from: int | None = None  # rows from here on wait for their time, since true rows went on before them


class _Runs(NamedTuple):
    """Stretches of successive steps that have readings."""

    firsts: np.ndarray
    lasts: np.ndarray


def advanced(clock: Clock, ticks: Mapping[str, np.ndarray], new: Mapping[str, np.ndarray], lateness: int) -> Clock:
    """`ticks` has each site's steps with a reading, in order, and `new` those of them that have only now come."""
    own = [_runs(one) for one in ticks.values() if len(one)]
    if not own:
        return Clock()
    fleet = _union(own)
    end, hole = int(fleet.lasts[-1]), _first_doubted(fleet, clock)
    if hole is None:
        return Clock(end, end)

    before, after = int(fleet.lasts[hole]), int(fleet.firsts[hole + 1])
    count = int((fleet.lasts - fleet.firsts + 1)[hole + 1 :].sum())
    ahead = [runs for runs in own if runs.lasts[-1] > before]
    are_few = any(before - FAR < runs.lasts[-1] <= before for runs in own) and (
        len(ahead) == 1 or 2 * len(ahead) <= sum(before in runs.lasts for runs in own)
    )
    went_on, grew = (any(tick in one for one in new.values()) for tick in (before, end))
    if count > FAR:  # only a wrong clock, at sites that were in step with the others, is doubted for so long
        is_wrong = are_few and went_on and all(runs.firsts[0] <= before for runs in ahead)
        return Clock(before, before) if is_wrong else Clock(end, end)
    is_far = after - before > max(lateness, FAR)
    is_held = (is_far and went_on and (are_few or not grew)) or (after == clock.held_from and not grew)
    return Clock(before if are_few or is_held else end, before, after if is_held else None)


def _runs(ticks: np.ndarray) -> _Runs:
    breaks = np.flatnonzero(ticks[1:] - ticks[:-1] > 1)
    if not len(breaks):
        return _Runs(ticks[:1], ticks[-1:])
    return _Runs(ticks[np.append(0, breaks + 1)], ticks[np.append(breaks, -1)])


def _union(own: list[_Runs]) -> _Runs:
    firsts, lasts = map(np.concatenate, zip(*own, strict=True))
    order = np.argsort(firsts)
    firsts, lasts = firsts[order], np.maximum.accumulate(lasts[order])
    breaks = np.flatnonzero(firsts[1:] - lasts[:-1] > 1)
    return _Runs(firsts[np.append(0, breaks + 1)], lasts[np.append(breaks, -1)])


def _first_doubted(fleet: _Runs, clock: Clock) -> int | None:
    """The run before the first hole that is longer than the usual ones, and than all that follows it."""
    holes = fleet.firsts[1:] - fleet.lasts[:-1] - 1
    following = (fleet.lasts - fleet.firsts + 1)[:0:-1].cumsum()[::-1]
    is_held = fleet.firsts[1:] == clock.held_from
    is_doubted = (holes >= SHORTEST_HOLE) & (holes >= following) & (fleet.firsts[1:] > clock.sure)
    for hole in np.flatnonzero(is_doubted | is_held).tolist():
        usual = holes[:hole][fleet.lasts[:hole] > fleet.lasts[hole] - FAR]
        if is_held[hole] or holes[hole] > usual.max(initial=0):
            return int(hole)
    return None
