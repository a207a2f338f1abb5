"""How far a fleet has come. A few rows that are ahead of all the others do not move it.

Such rows follow a *hole*: steps in which no site has a reading. They are believed once they outnumber its steps, or
once most sites have joined them.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec
import numpy as np

NEVER = -(2**62)
SHORTEST_HOLE = 3  # steps
FAR = 48  # steps: the longest that a hole is doubted for, and how far back the fleet's usual holes are looked for


class Clock(msgspec.Struct, frozen=True, array_like=True):
    now: int = NEVER  # the fleet's last step with a reading. Totals, filling and silences go by it
    sure: int = NEVER  # the same, less any rows after a hole. The window for late rows goes by it
    held_from: int | None = None  # rows from here on wait for their time, since true rows went on before them


class Runs(NamedTuple):
    """Stretches of successive steps that have readings."""

    firsts: np.ndarray
    lasts: np.ndarray

    def have(self, ticks: np.ndarray) -> np.ndarray:
        return self.firsts.searchsorted(ticks, "right") > self.lasts.searchsorted(ticks)


class Survey(NamedTuple):
    """All that the clock needs of some sites' readings."""

    fleet: Runs  # of them all together
    spans: Runs  # each site's first and last step with a reading
    stops: Counter[int]  # by tick: the sites whose runs end there
    new: set[int]  # the steps that have only now had a reading, at any site

    @classmethod
    def of(cls, ticks: Iterable[np.ndarray], new: Iterable[np.ndarray]) -> Self:
        """`ticks` has each site's steps with a reading, in order, and `new` those of them that have only now come."""
        own = [_runs(one) for one in ticks if len(one)]
        spans = _joined(Runs(runs.firsts[:1], runs.lasts[-1:]) for runs in own)
        news = np.unique(np.concatenate([np.empty(0, np.int64), *new]))
        return cls(_union(own), spans, Counter(_joined(own).lasts.tolist()), set(news.tolist()))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        fleet, spans, stops, new = _joined([]), [], Counter[int](), set[int]()
        for part in parts:
            fleet = _union([fleet, part.fleet])
            spans.append(part.spans)
            stops.update(part.stops)
            new |= part.new
        return cls(fleet, _joined(spans), stops, new)


def advanced(clock: Clock, survey: Survey, lateness: int) -> Clock:
    fleet, (starts, ends) = survey.fleet, survey.spans
    if not len(ends):
        return Clock()
    end, hole = int(fleet.lasts[-1]), _first_doubted(fleet, clock)
    if hole is None:
        return Clock(end, end)

    before, after = int(fleet.lasts[hole]), int(fleet.firsts[hole + 1])
    count = int((fleet.lasts - fleet.firsts + 1)[hole + 1 :].sum())
    is_ahead = ends > before
    ahead, any_in_step = int(is_ahead.sum()), bool(((before - FAR < ends) & ~is_ahead).any())
    are_few = any_in_step and (ahead == 1 or 2 * ahead <= survey.stops[before])
    went_on, grew = before in survey.new, end in survey.new
    if count > FAR:  # only a wrong clock, at sites that were in step with the others, is doubted for so long
        is_wrong = are_few and went_on and (starts[is_ahead] <= before).all()
        return Clock(before, before) if is_wrong else Clock(end, end)
    is_far = after - before > max(lateness, FAR)
    is_held = (is_far and went_on and (are_few or not grew)) or (after == clock.held_from and not grew)
    return Clock(before if are_few or is_held else end, before, after if is_held else None)


def _runs(ticks: np.ndarray) -> Runs:
    breaks = np.flatnonzero(ticks[1:] - ticks[:-1] > 1)
    if not len(breaks):
        return Runs(ticks[:1], ticks[-1:])
    return Runs(ticks[np.append(0, breaks + 1)], ticks[np.append(breaks, -1)])


def _joined(own: Iterable[Runs]) -> Runs:
    return Runs(*map(np.concatenate, zip(Runs(*np.empty((2, 0), np.int64)), *own, strict=True)))


def _union(own: list[Runs]) -> Runs:
    firsts, lasts = _joined(own)
    if not len(firsts):
        return Runs(firsts, lasts)
    order = np.argsort(firsts)
    firsts, lasts = firsts[order], np.maximum.accumulate(lasts[order])
    breaks = np.flatnonzero(firsts[1:] - lasts[:-1] > 1)
    return Runs(firsts[np.append(0, breaks + 1)], lasts[np.append(breaks, -1)])


def _first_doubted(fleet: Runs, clock: Clock) -> int | None:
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
