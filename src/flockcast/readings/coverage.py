"""Whether a site's last step is covered by its readings, or is still open. An open step is no cutoff."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY, HOUR
from flockcast.readings.placing import phase
from flockcast.readings.steps import Readings, Rule

STEPS = 12  # the latest, which show a site's habits
TIMES = 17  # the latest among those, which show its usual spacing
JITTER = 0.1  # of that spacing
REGULAR = 0.6  # the share of intervals that are within the jitter of it, where rows are not transactions
MISSED = 10  # usual intervals by which transactions must end sooner than in every earlier step, to be cut short
FEWEST_STEPS = 3  # that show how late transactions usually go on

Position = tuple[int, int]  # a tick and a moment


class Tail(NamedTuple):
    """Where a site's readings lie in its last `STEPS` steps, oldest first."""

    times: Sequence[Position]  # the last `TIMES` distinct ones
    ends: Sequence[Position]  # the last of each step that has one

    @classmethod
    def of(cls, measured: Readings) -> Self:
        rows = measured.after(int(measured.ticks[-1]) - STEPS)
        times = np.flatnonzero(np.diff(rows.times(), append=-1))[-TIMES:]
        ends = np.flatnonzero(np.diff(rows.ticks, append=rows.ticks[-1] + 1))
        return cls(
            *(list(zip(rows.ticks[at].tolist(), rows.moments[at].tolist(), strict=True)) for at in (times, ends))
        )


class Pace(NamedTuple):
    """Lengths are in steps."""

    spacing: float | None  # the usual interval, if there have been two readings
    is_regular: bool
    has_bare_dates: bool
    left: float  # of the last step, after its last reading
    usually_left: float  # of earlier steps, as when a shop shuts at six or on Sundays
    is_cut_short: bool  # whether the last step's readings end far sooner than any earlier step's

    @classmethod
    def of(cls, tail: Tail, calendar: Calendar) -> Self:
        last = tail.times[-1][0]
        positions = [tick - last + phase(calendar, tick, moment) for tick, moment in tail.times]
        intervals = sorted(after - before for before, after in pairwise(positions))
        spacing = intervals[(len(intervals) - 1) // 2] if intervals else None
        alike = sum(abs(interval / spacing - 1) <= JITTER for interval in intervals) if spacing else 0
        is_regular = alike >= max(REGULAR * len(intervals), 2)
        has_bare_dates = _have_no_time_of_day(tail.times, calendar)
        if has_bare_dates and not is_regular:
            spacing = phase(calendar, last, DAY) - phase(calendar, last, 0)
        left, earlier = 1 - positions[-1], sorted(1 - phase(calendar, *end) for end in tail.ends[:-1])
        usually_left = earlier[max(len(earlier) - 2, 0)] if earlier else 0.0  # the most may have been an outage
        is_cut_short = len(earlier) >= FEWEST_STEPS and left > earlier[-1] + MISSED * (spacing or 1.0)
        return cls(spacing, is_regular, has_bare_dates, left, usually_left, is_cut_short)

    def of_transactions(self, rule: Rule) -> bool:
        return rule.duplicates == "sum" and not rule.counter and not self.is_regular

    def covers(self, rule: Rule, unknown: bool) -> bool:
        """Whether the next reading would fall in a later step. Where nothing shows that, it is `unknown`."""
        if self.spacing is None or (self.of_transactions(rule) and not self.has_bare_dates):
            return unknown and not self.is_cut_short
        if not (self.is_regular or self.has_bare_dates):  # as when a device reports on change
            return self.spacing >= 1 - JITTER and rule.fill != "last"
        return self.left <= max(self.spacing, self.usually_left) + JITTER * min(self.spacing, 1.0)


def is_irregular(intervals: np.ndarray) -> bool:
    """Whether a site's many intervals show that it has no usual spacing."""
    return len(intervals) >= TIMES and np.mean(np.abs(intervals / np.median(intervals) - 1) <= JITTER) < REGULAR


def _have_no_time_of_day(times: Sequence[Position], calendar: Calendar) -> bool:
    """A change of the clocks within a step moves its later midnights by an hour."""
    if calendar.unit == "number" or calendar.length < DAY:
        return False
    slips = (0,) if calendar.length == DAY or not calendar.zone else (0, HOUR, DAY - HOUR)
    return all(moment % DAY in slips for _, moment in times)
