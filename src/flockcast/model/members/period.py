"""Find a period that nobody has named, from the site's past alone.

For each lag it keeps the mean squared difference between readings that far apart, as the YIN pitch detector does. A
period is a lag where that dips well below its mean over the shorter lags, and below its value at every season.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, kernel
from flockcast.kernels.records import clip, finite
from flockcast.model.batch import Arguments, Batch
from flockcast.model.design import Design
from flockcast.model.stage import Column, Kind, Own, Stage
from flockcast.model.stages.history import LONGEST_PERIOD, reading_at

COLUMN = Column("period", kind=Kind.INPUT)  # what it fits to a row is the period, or NaN
EVERY = 16  # ticks between two looks
MEMORY = 3000  # ticks over which the differences fade
CYCLES = 2.25  # that must have been seen
DIP = 0.75  # of the difference at shorter lags and at the seasons, below which a period's must lie
ERRORS = 3.0  # standard errors, by which it must do so
ALIKE = 1.15  # a difference within this factor of a shorter lag's,
SLIGHT = 0.01  # plus so many of the readings' variances, is no better


class Plan(NamedTuple):
    seasons: np.ndarray


class Past(NamedTuple):
    period: np.ndarray  # 0 until one is found
    squares: np.ndarray  # by lag: the sum of the squared differences,
    counts: np.ndarray  # and how many there were


class Workspace(NamedTuple):
    values: np.ndarray  # the latest readings first, standardised
    present: np.ndarray
    means: np.ndarray  # by lag


class Finder(Stage):
    def workspace(self, batch: Batch) -> Workspace:
        return Workspace(*np.zeros((3, LONGEST_PERIOD + EVERY), np.float32))

    def check(self, sites: Own) -> None:
        if (((periods := Past(*sites.past).period) < 0) | (periods >= LONGEST_PERIOD)).any():
            raise ValueError("its period does not fit the model")


def member(design: Design, before: Sequence[Column]) -> Stage | None:
    if not (design.finds_period and design.pretrained):
        return None
    past = Past(np.zeros(1, np.int64), *np.zeros((2, 1, LONGEST_PERIOD), np.float32))
    return Finder(COLUMN.name, [find], [COLUMN], Plan(np.array(design.seasons, np.int64)), past)


@kernel
def find(args: Arguments) -> None:
    batch, past, work = args.batch, args.past, args.workspace
    for number, row in enumerate(batch.rows[: batch.size[0].rows]):
        squares, counts = past.squares[row.site], past.counts[row.site]
        if row.restart:
            past.period[row.site] = 0
            for lag in range(LONGEST_PERIOD):
                squares[lag] = counts[lag] = 0
        if row.new and row.age % EVERY == EVERY - 1:
            length = min(row.age + 1, len(work.values))
            _standardise(batch.history, row.site, row.tick, length, work)
            _compare(work.values[:length], work.present[:length], squares, counts)
            longest = min(int(row.age / CYCLES), LONGEST_PERIOD - 2)
            past.period[row.site] = _choose(
                squares, counts, longest, args.plan.seasons, past.period[row.site], work.means
            )
        if past.period[row.site]:
            batch.fitted[number, args.column] = past.period[row.site]


@helper
def _standardise(history: np.ndarray, site: int, tick: int, length: int, work: Workspace) -> None:
    origin, count, total, square = np.nan, 0, 0.0, 0.0
    for age in range(length):
        reading = reading_at(history, site, tick - age)
        if finite(reading):
            origin = origin if count else reading
            count += 1
            total += reading - origin
            square += (reading - origin) ** 2
    mean, per = origin + total / count, 1 / np.sqrt(square / count - (total / count) ** 2)
    for age in range(length):
        value = (reading_at(history, site, tick - age) - mean) * per
        work.present[age] = finite(value)
        work.values[age] = clip(value, 5.0) if finite(value) else 0.0


@helper
def _compare(values: np.ndarray, present: np.ndarray, squares: np.ndarray, counts: np.ndarray) -> None:
    for lag in range(len(squares)):
        squares[lag] *= np.float32(1 - EVERY / MEMORY)
        counts[lag] *= np.float32(1 - EVERY / MEMORY)
    for age in range(min(EVERY, len(values))):
        value, earlier, there = values[age], values[age:], present[age:]
        for lag in range(min(len(earlier), len(squares)) if present[age] else 0):
            squares[lag] += there[lag] * (value - earlier[lag]) * (value - earlier[lag])
            counts[lag] += there[lag]


@helper
def _choose(
    squares: np.ndarray, counts: np.ndarray, longest: int, seasons: np.ndarray, period: int, means: np.ndarray
) -> int:
    """The period that was found before stays while any lag dips, unless another is clearly better."""
    for lag in range(1, longest + 2):
        means[lag] = squares[lag] / counts[lag]
    rival = np.inf
    for season in seasons:
        rival = min(rival, means[season]) if season <= longest + 1 else rival

    best, least, total = 0, np.inf, means[1]
    for lag in range(2, longest + 1):
        doubted = means[lag] * (1 + ERRORS * np.sqrt(2 / counts[lag]))
        dips = means[lag] <= min(means[lag - 1], means[lag + 1]) and doubted < DIP * min(total / (lag - 1), rival)
        if dips and ALIKE * doubted + SLIGHT < least:
            best, least = lag, means[lag]
        total += means[lag] if finite(means[lag]) else 0.0
    return best if not (best and period) or ALIKE * least + SLIGHT < means[period] or period % best == 0 else period
