"""The sum of the next steps, as a planner needs for a lead time, with its quantiles.

Errors of nearby steps go together, so a sum's band is neither the sum of the steps' bands nor their root sum of
squares. It starts between the two, and the calibrator then learns it from the sum's own errors. While a site has had
few of those, its quantiles are averaged with the flock's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flockcast.kernels.compiler import allocating, helper, inline, kernel
from flockcast.kernels.levels import LEVELS, MEAN_ERROR, NORMAL
from flockcast.kernels.records import Record, finite, floats, one_record
from flockcast.model.outputs import wanted_by
from flockcast.model.panels import FORECAST, LOWER, UPPER, Issued, Panel, spanned
from flockcast.model.stages import calibration, censoring
from flockcast.model.stages.calibration import Calibration, Rates
from flockcast.options.model import Outputs
from flockcast.storage import Tree, arrays

CORRELATION = 0.3  # of the steps' errors, until a site's own sums say otherwise
FLOCK_WEIGHT = 10.0  # the most that the flock counts for, in sums that do not overlap
RATES = Rates(size=0.01, hour=0.0, nudge=0.01, confidence=5.0)

_NO_TICK = -(2**62)

ISSUED = floats("forecast", "deviation", "minimum", "actual", "missing")  # the last two add up as rows come
LAST = np.dtype([("tick", "i8"), ("forecast", "f8"), ("deviation", "f8")])  # a site's last row, and its first step
ERROR = np.dtype([("reading", "f8"), ("width", "f8"), ("hour", "i8"), ("shape", "f8", (len(LEVELS),))])


class State(NamedTuple):
    """By site, and then by sum."""

    calibration: Calibration
    standard: np.ndarray  # the quantiles of the error, over its expected deviation
    evidence: np.ndarray  # the errors learnt from, counted as if they did not overlap
    issued: np.ndarray  # ISSUED, in a ring by cutoff
    last: np.ndarray  # LAST, by site alone


class Rules(NamedTuple):
    lengths: np.ndarray
    positions: np.ndarray  # of the quantiles that are wanted
    deviations: float  # from a step's forecast to an end of its interval
    rates: Rates


class Cutoffs(NamedTuple):
    """Runs of rows, with the forecasts made from them. Every array is indexed by the runs' `out`."""

    runs: np.ndarray
    readings: np.ndarray  # NaN where missing or suspect
    censored: np.ndarray
    bands: np.ndarray


class Sums:
    """The monitor that learns each site's sums where the site runs."""

    every_step = True

    def __init__(self, outputs: Outputs) -> None:
        self.outputs, self.rules = outputs, _rules(outputs)
        lengths = outputs.sum_over
        self.blank = State(
            calibration=calibration.blank(lengths),
            standard=np.tile(NORMAL, (1, len(lengths), 1)),
            evidence=np.zeros((1, len(lengths))),
            issued=np.zeros((1, len(lengths), max(lengths)), ISSUED),
            last=np.array([(_NO_TICK, np.nan, np.nan)], LAST),
        )

    def observe(self, state: State, panel: Panel, issued: Issued) -> None:
        runs, rows = panel.runs, np.zeros(len(issued.verdicts), np.int64)
        rows[spanned(runs, "out")] = spanned(runs, "row")
        readings = np.where(issued.verdicts["suspect"], np.nan, panel.readings[rows])
        _learn(state, self.rules, Cutoffs(runs, readings, panel.censored[rows], issued.bands))

    def restore(self, site: State, tree: Tree) -> None:
        """A sum of a length that was not saved starts anew."""
        lengths = tuple(int(length) for length in tree["calibration"]["sizes"]["step"][0])
        saved = Sums(replace(self.outputs, sum_over=lengths)).blank
        arrays.restore(saved, tree)
        site.last[:] = saved.last
        site.issued["forecast"] = np.nan
        for slot, length in enumerate(self.outputs.sum_over):
            if length in lengths:
                was = lengths.index(length)
                site.issued[0, slot, :length] = saved.issued[0, was, :length]
                for own, old in zip(_by_sum(site), _by_sum(saved), strict=True):
                    own[0, slot] = old[0, was]

    def ask(
        self, state: State, place: int, bands: np.ndarray, flock: np.ndarray, levels: Sequence[float] | None = None
    ) -> np.ndarray:
        """The bands of the sums of `bands`, by sum. `flock` has the places of the sites to lean on."""
        rules = self.rules if levels is None else _rules(replace(self.outputs, quantiles=tuple(levels)))
        sums = np.empty((1 + len(rules.positions), 1, len(rules.lengths)))
        _ask(state, rules, place, np.ascontiguousarray(bands[:, None], float), flock, sums)
        return sums[:, 0]


def _rules(outputs: Outputs) -> Rules:
    return Rules(np.array(outputs.sum_over, np.int64), wanted_by(outputs).positions, outputs.deviations, RATES)


def _by_sum(site: State) -> tuple[np.ndarray, ...]:
    return site.calibration.sizes, site.calibration.nudges, site.standard, site.evidence


@kernel
def _learn(state: State, rules: Rules, cutoffs: Cutoffs) -> None:
    error, grid = one_record(ERROR), np.empty(len(LEVELS))
    for run in cutoffs.runs:
        for row in range(run.count):
            _observe(state, rules, cutoffs, run.site, run.tick + row, run.out + row, error, grid)


@kernel
def learn_and_answer(
    state: State, rules: Rules, cutoffs: Cutoffs, flock: np.ndarray, leans: np.ndarray, sums: np.ndarray
) -> None:
    """All the sites go through each tick together, so that none leans on what another has yet to see."""
    error, grid, runs = one_record(ERROR), np.empty(len(LEVELS)), cutoffs.runs
    pool, nobody, scratch = _new_pool(rules), _new_pool(rules), one_record(ISSUED)
    for tick in range(runs["tick"].min(), (runs["tick"] + runs["count"]).max()):
        for run in runs:
            if 0 <= tick - run.tick < run.count:
                _observe(state, rules, cutoffs, run.site, tick, run.out + tick - run.tick, error, grid)
        _fill_pool(state, flock, pool)
        for number, run in enumerate(runs):
            if 0 <= tick - run.tick < run.count:
                row, leant_on = run.out + tick - run.tick, pool if leans[number] else nobody
                _answer(state, rules, run.site, cutoffs.bands[:, row], leant_on, scratch, grid, sums[:, row])


@kernel
def _ask(state: State, rules: Rules, site: int, bands: np.ndarray, flock: np.ndarray, sums: np.ndarray) -> None:
    pool = _new_pool(rules)
    _fill_pool(state, flock, pool)
    _answer(state, rules, site, bands[:, 0], pool, one_record(ISSUED), np.empty(len(LEVELS)), sums[:, 0])


class Pool(NamedTuple):
    """By sum: the flock's evidence, and its sites' standard quantiles, each times its evidence."""

    evidence: np.ndarray
    weighted: np.ndarray


@allocating
def _new_pool(rules: Rules) -> Pool:
    return Pool(np.zeros(len(rules.lengths)), np.zeros((len(rules.lengths), len(LEVELS))))


@helper
def _fill_pool(state: State, flock: np.ndarray, pool: Pool) -> None:
    pool.evidence[:] = 0.0
    pool.weighted[:] = 0.0
    for site in flock:
        for slot in range(len(pool.evidence)):
            pool.evidence[slot] += state.evidence[site, slot]
            for level in range(len(LEVELS)):
                pool.weighted[slot, level] += state.evidence[site, slot] * state.standard[site, slot, level]


@helper
def _observe(
    state: State, rules: Rules, cutoffs: Cutoffs, site: int, tick: int, row: int, error: np.ndarray, grid: np.ndarray
) -> None:
    """Add the reading to the sums that it is part of, learn from those that it completes, and issue new ones."""
    last, bands = state.last[site], cutoffs.bands[:, row]
    follows = last.tick == tick - 1
    missing = not finite(cutoffs.readings[row])
    reading = _completed(cutoffs.readings[row], cutoffs.censored[row], last, tick)
    for slot, length in enumerate(rules.lengths):
        ring = state.issued[site, slot]
        for cutoff in range(length):
            ring[cutoff].actual += reading if follows else np.nan
            ring[cutoff].missing += missing
        oldest = ring[tick % length]
        if finite(oldest.actual - oldest.forecast) and oldest.deviation > 0 and oldest.missing <= length / 2:
            _calibrate(state, rules, site, slot, oldest, error[0], grid)
        _add_up(rules, bands, length, oldest)
    last.tick = tick
    last.forecast = bands[FORECAST, 0]
    last.deviation = (bands[UPPER, 0] - bands[LOWER, 0]) / (2 * rules.deviations)


@inline
def _completed(reading: float, censored: bool, last: Record, tick: int) -> float:
    """For a reading that is missing or only a lower bound, a draw from its forecast, above that bound.

    The forecast itself would make the sum's errors look smaller than they are.
    """
    if finite(reading) and not (censored and last.deviation > 0):
        return reading
    if not last.deviation > 0:
        return last.forecast
    bound = reading if finite(reading) else -np.inf
    return censoring.above(last.forecast, last.deviation, bound, censoring.share_at(tick))


@helper
def _calibrate(
    state: State, rules: Rules, site: int, slot: int, total: Record, error: Record, grid: np.ndarray
) -> None:
    standard = state.standard[site, slot]
    for level in range(len(LEVELS)):
        error.shape[level] = NORMAL[level] / MEAN_ERROR
        grid[level] = _bounded(total.forecast + total.deviation * standard[level], total)
    error.reading = total.actual
    error.width = MEAN_ERROR * total.deviation
    calibration.learn(state.calibration, rules.rates, site, slot, error, total.forecast, grid)
    error.width = MEAN_ERROR
    calibration.spread(state.calibration, site, slot, error, 0.0, standard)
    state.evidence[site, slot] += 1 / rules.lengths[slot]


@helper
def _add_up(rules: Rules, bands: np.ndarray, length: int, total: Record) -> None:
    """The sum of the first steps of one cutoff's bands."""
    forecast, together, apart, least = 0.0, 0.0, 0.0, 0.0
    for step in range(length):
        deviation = (bands[UPPER, step] - bands[LOWER, step]) / (2 * rules.deviations)
        forecast += bands[FORECAST, step]
        together += deviation
        apart += deviation**2
        least = min(least, bands[LOWER, step])
    total.forecast = forecast
    total.deviation = np.sqrt(CORRELATION * together**2 + (1 - CORRELATION) * apart)
    total.minimum = 0.0 if least == 0 else -np.inf
    total.actual = 0.0
    total.missing = 0.0


@helper
def _answer(
    state: State,
    rules: Rules,
    site: int,
    bands: np.ndarray,
    pool: Pool,
    scratch: np.ndarray,
    grid: np.ndarray,
    sums: np.ndarray,
) -> None:
    total = scratch[0]
    for slot, length in enumerate(rules.lengths):
        _add_up(rules, bands, length, total)
        own = state.evidence[site, slot]
        pooled = min(pool.evidence[slot] - own, FLOCK_WEIGHT)
        for level in range(len(LEVELS)):
            standard = state.standard[site, slot, level]
            if pooled > 0:
                standard += pooled / (own + pooled) * (pool.weighted[slot, level] / pool.evidence[slot] - standard)
            grid[level] = total.forecast + total.deviation * standard
        for number, position in enumerate(rules.positions):
            sums[1 + number, slot] = _bounded(calibration.interpolate(grid, position), total)
        sums[FORECAST, slot] = total.forecast
        sums[LOWER, slot] = min(sums[LOWER, slot], total.forecast)
        sums[UPPER, slot] = max(sums[UPPER, slot], total.forecast)


@inline
def _bounded(value: float, total: Record) -> float:
    """Bounds that the user gave are applied afterwards, since a total's differ from a site's."""
    return max(value, total.minimum)
