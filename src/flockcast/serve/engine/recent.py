"""A live site's recent readings, where the flags make a step from several of them, or from those of earlier steps."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import msgspec
import numpy as np

from flockcast.model.design import Design
from flockcast.readings import coverage, steps
from flockcast.readings.coverage import Pace, Tail
from flockcast.readings.steps import Rule
from flockcast.serve.engine.combining import READING, Step, readings_of
from flockcast.serve.engine.rows import Row, finite

LONGEST_FILLED = 20_000  # steps of a gap
TOGETHER = 64  # the most steps between two that are made in one pass, where gaps are not filled


class RecentSteps(msgspec.Struct):
    """Adding a reading costs the same however many its step has. The step is made only when it is needed."""

    rule: Rule = Rule()
    codes: tuple[int, ...] = ()  # the columns of covariates that hold categories
    steps: dict[int, Step] = {}  # by tick
    stale: set[int] = set()  # the ticks whose rows are to be made again
    first_rise: int | None = None  # a counter's first step whose rise is known

    def has_reading(self, tick: int) -> bool:
        return tick in self.steps and self.steps[tick].has_reading

    def add(self, row: Row) -> None:
        if row.tick in self.steps:
            self.steps[row.tick].add(row)
        else:
            self.steps[row.tick] = Step.of(row)
        self.stale.add(row.tick)

    def covers(self, tick: int) -> bool:
        """Whether the readings of the site's last step cover it. More transactions may always come."""
        assert self.rule.calendar
        ticks = [near for near in range(tick, tick - coverage.STEPS, -1) if self.has_reading(near)]
        times = ((near, moment) for near in ticks for moment in self.steps[near].moments())
        ends = [(near, next(self.steps[near].moments())) for near in reversed(ticks)]
        tail = Tail([*islice(times, coverage.TIMES)][::-1], ends)
        return bool(ticks) and Pace.of(tail, self.rule.calendar).covers(self.rule, unknown=False)

    def remade(self, newest: int | None, held: Collection[int]) -> Iterator[Row]:
        """The rows of the steps that have changed. Those after `newest`, or `held`, have only their covariates."""
        stale, self.stale = sorted(self.stale & self.steps.keys()), set()
        in_effect = [] if newest is None else sorted(tick for tick in self.steps if tick <= newest and tick not in held)
        waiting = set(stale).difference(in_effect)
        changed, earlier = [tick for tick in stale if tick not in waiting], []
        if changed and self.rule.carries:
            first = in_effect.index(changed[0])
            changed, earlier = in_effect[first:], self._recalled(in_effect[:first])
        for ticks in _groups(changed, LONGEST_FILLED if self.rule.fill else TOGETHER):
            yield from self._rows(ticks, earlier)
            earlier = self._recalled([*earlier, *ticks]) if self.rule.carries else []
        for ticks in _groups(sorted(waiting), TOGETHER):
            yield from (msgspec.structs.replace(row, reading=None, happened=False) for row in self._rows(ticks, None))

    def close(self, through: int, cutoff: int) -> None:
        """Drop the steps up to there, but for those that later ones depend on. None of them is stale."""
        old = sorted(tick for tick in self.steps if tick <= min(through, cutoff - coverage.STEPS))
        for tick in set(old).difference(self._recalled(old)):
            del self.steps[tick]

    def _recalled(self, ticks: list[int]) -> list[int]:
        """The last of these steps with a reading, and for a counter the last in which its total was another."""
        found: list[int] = []
        for tick in filter(self.has_reading, reversed(ticks)):
            totals = self.steps[tick].records()[:, READING]
            if not len(totals := totals[~np.isnan(totals)]):
                continue
            if not found:
                found, last = [tick], totals[-1]
            if not self.rule.counter or (totals != last).any():
                return sorted({tick, *found})
        return found

    def _rows(self, ticks: list[int], earlier: list[int] | None) -> Iterator[Row]:
        """`earlier` is None for steps that are not in effect."""
        rule, is_live = self.rule, earlier is not None
        follows = rule.fill and earlier and ticks[0] - earlier[-1] <= LONGEST_FILLED
        span = range(earlier[-1] + 1 if earlier and follows else ticks[0], ticks[-1] + 1)
        readings = readings_of(self.steps, [*(earlier or ()), *ticks])
        values = steps.values(readings, rule, span) if is_live else np.full(len(span), np.nan)
        columns = [column.tolist() for column in steps.others(readings, rule, span, codes=self.codes).values()]
        if rule.counter and len(known := np.flatnonzero(~np.isnan(values))):
            first = span.start + int(known[0])
            self.first_rise = first if self.first_rise is None else min(first, self.first_rise)
        for at in range(len(span)) if rule.fill and is_live else (tick - span.start for tick in ticks):
            tick, value = span.start + at, finite(float(values[at]))
            step, covariates = self.steps.get(tick), tuple(finite(column[at]) for column in columns)
            has_begun = not rule.counter or (self.first_rise is not None and tick >= self.first_rise)
            if step:
                happened = (step.has_reading or value is not None) and has_begun
                yield Row("", tick, value, covariates, happened, None, bool(step.censored), step.limits)
            elif value is not None:
                yield Row("", tick, value, covariates, True)


def codes_of(design: Design) -> tuple[int, ...]:
    widths = [covariate.width for covariate in design.covariates]
    return tuple(column for column, width in enumerate(np.repeat(widths, widths) if widths else ()) if width > 1)


def _groups(ticks: Iterable[int], longest_gap: int) -> list[list[int]]:
    groups: list[list[int]] = []
    for tick in ticks:
        if not groups or tick - groups[-1][-1] > longest_gap:
            groups.append([])
        groups[-1].append(tick)
    return groups
