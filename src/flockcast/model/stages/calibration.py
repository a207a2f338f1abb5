"""From a forecast to its quantiles.

Their shape and width come from the pre-trained network. Three things are then learnt from the site's own errors: how
much wider or narrower each step must be; the same for each time of day; and a nudge for each level at each step, which
moves until that level holds.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.levels import LEVELS, normal
from flockcast.kernels.records import Record, floats

_BAND = LEVELS.tolist().index(0.05)

FRAME = np.dtype(  # the fields of a query that are read here, for a caller that has none
    [("width", "f8"), ("reading", "f8"), ("hour", "i8"), ("shape", "f4", (len(LEVELS),))], align=True
)
SIZE = floats("factor", "rows", "step")  # the step that the slot stands for
EARLY, YOUTH = 1.5, 200.0  # a young site's nudges move faster: by the first over the second plus its rows
EARLY_HOUR, YOUNG_CYCLES = 7.0, 200.0  # likewise its hours, by the seasons that it has seen
WILDEST = 6.0  # expected errors that one counts for, at most
HOURS = 24  # the most parts that the first season is cut into
SPANS = 3  # of steps that share their hours: the first, the next few, and the rest


class Calibration(NamedTuple):
    sizes: np.ndarray  # SIZE, by site and step
    hours: np.ndarray  # a factor, by site, span of steps and part of the first season
    nudges: np.ndarray  # by site, step and level


class Rates(NamedTuple):
    """At the first step. The errors of a far step overlap, so each says less."""

    size: float
    hour: float
    nudge: float
    confidence: float  # in the network's width, as a number of rows


def blank(steps: Sequence[int]) -> Calibration:
    """One site's, with a slot for each of these steps ahead."""
    sizes = np.zeros((1, len(steps)), SIZE)
    sizes["factor"] = 1.0
    sizes["step"] = steps
    return Calibration(sizes, np.ones((1, SPANS, HOURS)), np.zeros((1, len(steps), len(LEVELS))))


def positions(levels: Iterable[float], given: np.ndarray = LEVELS) -> np.ndarray:
    """Where levels lie among the `given` ones, on the scale of a normal distribution. They may lie beyond the ends."""
    knots, wanted = normal(given), normal(levels)
    below = (knots.searchsorted(wanted) - 1).clip(0, len(knots) - 2)
    return below + (wanted - knots[below]) / (knots[below + 1] - knots[below])


@inline
def position(level: float) -> float:
    """Where a level lies among LEVELS, roughly, and no further out than they go."""
    below = 0
    while below < len(LEVELS) - 2 and LEVELS[below + 1] < level:
        below += 1
    return below + min(max((level - LEVELS[below]) / (LEVELS[below + 1] - LEVELS[below]), 0.0), 1.0)


@inline
def hour(clock: int, seasons: np.ndarray) -> int:
    """The part of the first season that a tick of the site's clock is in."""
    return clock % seasons[0] * min(seasons[0], HOURS) // seasons[0] if len(seasons) else 0


@inline
def interpolate(grid: np.ndarray, position: float) -> float:
    below = min(max(int(position), 0), len(grid) - 2)
    return grid[below] + (position - below) * (grid[below + 1] - grid[below])


@helper
def spread(calibration: Calibration, site: int, slot: int, frame: Record, forecast: float, grid: np.ndarray) -> None:
    """Write the quantile for each of LEVELS into `grid`. They never cross."""
    unit = _unit(calibration, site, slot, frame)
    for level in range(len(LEVELS)):
        grid[level] = forecast + unit * (frame.shape[level] + calibration.nudges[site, slot, level])
    sort(grid)


@inline
def sort(grid: np.ndarray) -> None:
    """An insertion sort, which seldom has anything to move."""
    for level in range(1, len(grid)):
        at = level
        while at and grid[at] < grid[at - 1]:
            grid[at], grid[at - 1] = grid[at - 1], grid[at]
            at -= 1


@helper
def learn(
    calibration: Calibration, rates: Rates, site: int, slot: int, frame: Record, forecast: float, grid: np.ndarray
) -> None:
    """Learn from the frame's reading, where `grid` holds the quantiles for it, within the bounds."""
    unit = _unit(calibration, site, slot, frame)
    if not unit > 0:
        return
    slow = 1 / np.sqrt(calibration.sizes[site, slot].step)
    surprise = _surprise(frame, forecast, unit)
    size = calibration.sizes[site, slot]
    size.rows += slow
    size.factor = bounded(size.factor * (1 + slow * max(rates.size, 1 / (rates.confidence + size.rows)) * surprise))

    nudges, rate = calibration.nudges[site, slot], slow**1.2 * max(rates.nudge, EARLY / (YOUTH + size.rows))
    for level, share in enumerate(LEVELS):
        if frame.reading != grid[level]:  # a tie, as at a bound, says nothing
            below = frame.reading < grid[level]
            nudges[level] += rate * (share - below) / np.sqrt(share * (1 - share))


@inline
def hour_rate(rates: Rates, seasons: np.ndarray, sizes: np.ndarray, slot: int) -> float:
    """Only the last slot of a span teaches its hours, or the rest would meet a factor that knew the reading."""
    step = sizes[slot].step
    if not len(seasons) or (slot + 1 < len(sizes) and _span(step) == _span(sizes[slot + 1].step)):
        return 0.0
    season = seasons[0]
    cycles = sizes[slot].rows * np.sqrt(step) / season
    rate = max(rates.hour, EARLY_HOUR / (YOUNG_CYCLES + cycles))
    overlap = min(step, season / HOURS) if season > HOURS else 1.0  # successive labels of one hour
    return rate * min(season / HOURS, 1.0) / overlap  # the days of a week differ less than the hours of a day


@helper
def learn_hour(
    calibration: Calibration, rate: float, site: int, slot: int, frame: Record, forecast: float, grid: np.ndarray
) -> None:
    """The size of the error tells soonest, but only the misses of the 90% band tell of an hour with long tails."""
    unit = _unit(calibration, site, slot, frame)
    if rate and unit > 0:
        missed = frame.reading < grid[_BAND] or frame.reading > grid[-1 - _BAND]
        news = _surprise(frame, forecast, unit) / 2 + 2 * (missed - 2 * LEVELS[_BAND])
        hours = calibration.hours[site, _span(calibration.sizes[site, slot].step)]
        hours[frame.hour] = bounded(hours[frame.hour] * (1 + rate * news))


@inline
def surprise(calibration: Calibration, site: int, slot: int, frame: Record, forecast: float) -> float:
    """The size of the frame's error over the one expected, less one."""
    return _surprise(frame, forecast, _unit(calibration, site, slot, frame))


@inline
def _surprise(frame: Record, forecast: float, unit: float) -> float:
    return min(abs(frame.reading - forecast) / unit, WILDEST) - 1


@inline
def _unit(calibration: Calibration, site: int, slot: int, frame: Record) -> float:
    return (
        frame.width
        * calibration.sizes[site, slot].factor
        * calibration.hours[site, _span(calibration.sizes[site, slot].step), frame.hour]
    )


@inline
def _span(step: int) -> int:
    return 0 if step == 1 else 1 if step < 6 else 2


@inline
def bounded(factor: float) -> float:
    return min(max(factor, 0.05), 20.0)
