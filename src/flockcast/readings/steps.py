"""From one site's readings to its steps: the one set of rules for tables, nodes and gateways. It does no I/O.

A step's value depends on no later step's readings, so a site's steps may be made again from any tick on.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple, Self

import msgspec
import numpy as np

from flockcast.options.layout import Layout
from flockcast.readings import counters
from flockcast.readings.calendar import Calendar
from flockcast.readings.placing import phase

# Among the other columns of a file's rows, a number that tells those of one time apart. No column has this name.
KEY = ""


class Rule(msgspec.Struct, frozen=True):
    """What the flags say that a step is."""

    calendar: Calendar | None = None  # None where rows have no times
    duplicates: str | None = None  # by default, the step's latest reading stands
    fill: str | None = None
    counter: bool = False
    snaps: bool = False  # whether rows come one to a step, a little early or late, whatever the flags allow

    @classmethod
    def of(cls, layout: Layout, calendar: Calendar | None) -> Self:
        snaps = bool(layout.memory and layout.memory.snaps)
        return cls(calendar if layout.time else None, layout.duplicates, layout.fill, layout.counter, snaps)

    @property
    def combines(self) -> bool:
        return bool(self.duplicates or self.counter)

    @property
    def containing(self) -> bool:
        """Whether a time goes to the step that it falls in, and not to the nearest."""
        return self.combines and not self.snaps and self.calendar is not None

    @property
    def carries(self) -> bool:
        """Whether a step's readings bear on later steps."""
        return bool(self.fill or self.counter)

    @property
    def gap_value(self) -> float | None:
        """What a step with no reading holds, where that is one number. A total that stood still did not rise."""
        if self.fill == "last":
            return 0.0 if self.counter else None
        return None if self.fill is None else float(self.fill)


class Readings(NamedTuple):
    """One site's rows, in the order of their ticks and moments. NaN or None is a field that a row lacks."""

    ticks: np.ndarray
    moments: np.ndarray
    values: np.ndarray  # of the target
    others: dict[Hashable, np.ndarray]  # the columns that are read beside it

    def take(self, rows: np.ndarray | slice) -> Self:
        others = {name: column[rows] for name, column in self.others.items()}
        return type(self)(self.ticks[rows], self.moments[rows], self.values[rows], others)

    def ordered(self) -> Self:
        """By value too, so that not even a sum's rounding depends on the order in which the rows came."""
        later = self.ticks[1:] - self.ticks[:-1]
        if (later > 0).all() or ((later > 0) | ((later == 0) & (np.diff(self.moments) > 0))).all():
            return self
        return self.take(np.lexsort((self.values, self.moments, self.ticks)))

    def after(self, tick: int) -> Self:
        return self.take(slice(self.ticks.searchsorted(tick, "right"), None))

    def through(self, tick: int) -> Self:
        return self.take(slice(self.ticks.searchsorted(tick, "right")))

    def measured(self) -> Self:
        """The rows that have a reading."""
        lacking = np.isnan(self.values)
        return self.take(~lacking) if lacking.any() else self

    def times(self) -> np.ndarray:
        """For each row, the number of its time among the distinct ones."""
        is_new = np.ones(len(self.ticks), bool)
        is_new[1:] = (self.ticks[1:] != self.ticks[:-1]) | (self.moments[1:] != self.moments[:-1])
        return is_new.cumsum() - 1


def values(readings: Readings, rule: Rule, span: range) -> np.ndarray:
    """The target in each step of `span`, NaN where it is missing. Gaps are filled up to the last reading."""
    steps, rows = np.full(len(span), np.nan), readings._replace(others={}).measured()
    if not len(rows.ticks):
        return steps
    rows = _one_for_each_time(rows, rule)
    if not rule.carries:
        return _laid(steps, span, *_reduced(rows.ticks, rows.values, rule.duplicates or "last"))

    ticks, last = _reduced(rows.ticks, rows.values, "last")
    gaps = np.arange(max(span.start, ticks[0]), min(span.stop, ticks[-1]))
    if rule.fill:
        standing = last[np.searchsorted(ticks, gaps, "right") - 1]
        steps[gaps - span.start] = standing if rule.gap_value is None else rule.gap_value
    if rule.counter:
        made = counters.by_step(rows.ticks, _phases(rows, rule), rows.values, stood=rule.gap_value == 0)
    elif rule.duplicates == "mean" and rule.fill == "last" and rule.containing:
        made = _means_over_time(rows, _phases(rows, rule))
    else:
        made = _reduced(rows.ticks, rows.values, rule.duplicates or "last")[1]
    return _laid(steps, span, ticks, made)


def others(
    readings: Readings, rule: Rule, span: range, flags: Collection[Hashable] = (), codes: Collection[Hashable] = ()
) -> dict[Hashable, np.ndarray]:
    """The other columns in each step of `span`. Numbers take their mean, `flags` any, and text or `codes` the latest.

    A step's rows from the times of its readings count before any others, so what came replaces what was planned.
    """
    if not readings.others:
        return {}
    rows, columns = readings.after(span.start - 1).through(span.stop - 1), {}
    is_one_a_step = (np.diff(rows.ticks) > 0).all()
    if not is_one_a_step:
        times = rows.times()
        at_a_reading = (np.bincount(times, ~np.isnan(rows.values)) > 0)[times]
    for name, column in rows.others.items():
        is_text = column.dtype == object
        steps = columns[name] = np.full(len(span), None if is_text else np.nan, column.dtype)
        if is_one_a_step:
            steps[rows.ticks - span.start] = column
            continue
        way = "max" if name in flags else "last" if is_text or name in codes or not rule.combines else "mean"
        for chosen in (is_given(column) & ~at_a_reading, is_given(column) & at_a_reading):
            ticks, given = rows.ticks[chosen], column[chosen]
            if way == "mean" and rule.duplicates != "sum":  # each time counts once, where each sale counts
                distinct, given = _reduced(times[chosen], given, way)
                ticks = rows.ticks[np.searchsorted(times, distinct)]
            _laid(steps, span, *_reduced(ticks, given, way))
    return columns


def recalled(readings: Readings, rule: Rule, closed: int) -> Readings:
    """The rows after the tick `closed`, and those few before it that later steps depend on."""
    past = readings.through(closed)
    measured = np.flatnonzero(~np.isnan(past.values))
    if not len(measured):
        return readings.after(closed)
    rows = past.take(measured)
    times = rows.times()
    needed = counters.recalled(_one_for_each_time(rows, rule).values) if rule.counter else [times[-1]]
    kept = measured[np.isin(times, needed) if rule.counter else times == needed[0]]
    return readings.take(np.concatenate([kept, np.arange(len(past.ticks), len(readings.ticks))]))


def is_given(column: np.ndarray) -> np.ndarray:
    return (column == column) & (column != None) if column.dtype == object else ~np.isnan(column)  # noqa: E711


def _laid(steps: np.ndarray, span: range, ticks: np.ndarray, made: np.ndarray) -> np.ndarray:
    inside = slice(*np.searchsorted(ticks, [span.start, span.stop]))
    steps[ticks[inside] - span.start] = made[inside]
    return steps


def _reduced(keys: np.ndarray, values: np.ndarray, way: str) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, which are in order, and one value for each."""
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    if is_new.all():
        return keys, values
    firsts = np.flatnonzero(is_new)
    counts = np.diff(firsts, append=len(keys))
    if way == "last":
        return keys[firsts], values[firsts + counts - 1]
    if way == "mean":  # about the first, so that equal values have exactly their own mean
        return keys[firsts], values[firsts] + np.add.reduceat(values - values[firsts].repeat(counts), firsts) / counts
    return keys[firsts], {"sum": np.add, "min": np.minimum, "max": np.maximum}[way].reduceat(values, firsts)


def _one_for_each_time(rows: Readings, rule: Rule) -> Readings:
    if (rows.ticks[1:] > rows.ticks[:-1]).all():
        return rows
    times = rows.times()
    if times[-1] == len(times) - 1:
        return rows
    distinct, merged = _reduced(times, rows.values, rule.duplicates or "last")
    return rows.take(np.searchsorted(times, distinct))._replace(values=merged)


def _phases(rows: Readings, rule: Rule) -> np.ndarray:
    if not (rule.containing and rule.calendar):
        return np.zeros(len(rows.ticks))
    return phase(rule.calendar, rows.ticks, rows.moments)


def _means_over_time(rows: Readings, phases: np.ndarray) -> np.ndarray:
    """Each reading counts for as long as it stood. The site's first step begins at its first reading."""
    firsts = np.flatnonzero(np.diff(rows.ticks, prepend=rows.ticks[0] - 1))
    until = np.append(phases[1:], 1.0)
    until[firsts[1:] - 1] = 1.0
    opening = np.append(rows.values[0], rows.values[firsts[1:] - 1])  # what stood as each step began
    own = np.add.reduceat(rows.values * (until - phases), firsts)
    means = own + opening * phases[firsts]
    means[0] = own[0] / (1 - phases[0]) if phases[0] < 1 else rows.values[0]
    return means
