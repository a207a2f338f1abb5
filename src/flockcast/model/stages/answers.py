"""The last stage: turn the stack's forecasts into quantiles and alerts, and learn from each label how wide to be."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.levels import LEVELS, MASS, MEDIAN, NORMAL
from flockcast.kernels.records import Record, clip, finite
from flockcast.model import common
from flockcast.model.batch import Arguments
from flockcast.model.design import Design
from flockcast.model.panels import FORECAST, GREATEST, LEAST, LOWER, UPPER, Issued, Wanted
from flockcast.model.stage import Own, SavedStage, Stage
from flockcast.model.stages import calibration, widths
from flockcast.model.stages.calibration import Calibration, Rates
from flockcast.model.stages.screening import GLITCH, OUTSIDE, SOUND
from flockcast.model.stages.widths import Widths
from flockcast.storage import arrays

WITH_NETWORK = Rates(size=0.002, hour=0.008, nudge=0.0035, confidence=60.0)
WITHOUT_NETWORK = Rates(size=0.04, hour=0.03, nudge=0.005, confidence=5.0)  # the widths have all to find
FAR = 2.5  # times the distance to the outermost quantile, for a reading to be far outside its band
SETTLED = 30  # labels before a band is trusted to say so
NETWORK_LABELS = 20.0  # that the network's width counts for, against what a cohort's errors say
LEAP_SPREAD = 0.15  # of a leap's height: the deviation of the readings while it lasts

# A tally's sums, for a regression of an error's size, over the site's own width, on the forecast's level in widths.
LABELS, ERRORS, LEVEL, SQUARE, PRODUCT = range(SUMS := 5)


class Plan(NamedTuple):
    rates: Rates
    seasons: np.ndarray


class Learnt(NamedTuple):
    quantiles: Calibration
    widths: Widths


class Tallies(NamedTuple):
    sums: np.ndarray  # by site, or by common part and cohort; then by band, and LABELS to PRODUCT


class Destination(NamedTuple):
    """Where the answers go."""

    wanted: Wanted
    issued: Issued
    grid: np.ndarray  # one query's quantiles
    spare: np.ndarray
    work: widths.Workspace


def scratch() -> tuple[np.ndarray, np.ndarray, widths.Workspace]:
    """The last three fields of a `Destination`."""
    return np.empty(len(LEVELS)), np.empty(len(LEVELS)), widths.workspace()


class Calibrator(Stage):
    def __init__(self, design: Design, bands: np.ndarray) -> None:
        plan = Plan(WITH_NETWORK if design.pretrained else WITHOUT_NETWORK, np.array(design.seasons, np.int64))
        learnt = Learnt(calibration.blank(bands["middle"].tolist()), widths.blank(len(bands)))
        sums = Tallies(np.zeros((1, common.COHORTS, len(bands), SUMS), np.float32))
        super().__init__("calibration", [answer], plan=plan, learnt=learnt, common=sums, absorb=absorb)
        self._bands = len(bands)

    def log(self, length: int) -> Tallies:
        return Tallies(np.zeros((1, self._bands if length else 0, SUMS), np.float32))

    def pools(self, common: tuple) -> list[np.ndarray]:
        return [Tallies(*common).sums]

    cohorts = pools

    def carry(self, site: Own, saved: SavedStage) -> None:
        """A new band starts afresh."""
        (own, own_widths), slots = Learnt(*site.learnt), saved.learnt["quantiles"]["nudges"].shape[1]
        steps = own.sizes["step"].copy()
        arrays.restore(
            own._replace(sizes=own.sizes[:, :slots], nudges=own.nudges[:, :slots]), saved.learnt["quantiles"]
        )
        own.sizes["step"] = steps
        arrays.restore(arrays.each(lambda array: array[:, :slots], own_widths), saved.learnt.get("widths", {}))


@kernel
def answer(args: Arguments) -> None:
    batch, plan, learnt, own_widths = args.batch, args.plan, args.learnt.quantiles, args.learnt.widths
    usual, issued = args.workspace.wanted, args.workspace.issued
    grid, spare, work = args.workspace.grid, args.workspace.spare, args.workspace.work
    for row in batch.rows[: batch.size[0].rows]:
        site = row.site
        for number in range(row.labels, row.end):
            query = batch.queries[number]
            if not (number >= row.questions or query.step == 1 or finite(query.reading)):
                continue
            wanted = _for_step(usual, issued.bounds, row.out, query.step if number >= row.questions else 0)
            widths.adjust(own_widths, site, query, work)
            own_width, level_in_widths = query.width, widths.level(query)
            if query.shares:
                labels = learnt.sizes[site, query.band].rows / plan.rates.confidence
                query.width *= _flock_factor(
                    args.common.sums[row.common, row.cohort, query.band], level_in_widths, labels
                )
            forecast = _quantiles(learnt, site, query, wanted, grid, spare)
            if number >= row.questions:
                _write(issued.bands[:, row.out, query.step - 1], forecast, grid, query, wanted, row.whole)
                if query.step == 1:
                    issued.alone[row.out] = _bounded(_held(query.alone, query), query, wanted)
                continue

            if query.step == 1:
                verdict = issued.verdicts[row.out]
                _judge(verdict, row, forecast, grid, query, wanted)
                if (
                    verdict.alert == SOUND
                    and not query.hold  # the end of a standstill is no news
                    and learnt.sizes[site, 0].rows > SETTLED
                    and _is_far(row, query, forecast, grid)
                ):
                    verdict.alert = OUTSIDE
            if finite(query.reading) and query.varies and query.width > 0 and not query.hold:
                widths.learn(
                    own_widths, site, query, calibration.surprise(learnt, site, query.band, query, forecast), work
                )
                for level in range(len(grid)):
                    grid[level] = _bounded(grid[level], query, wanted)
                if args.log.sums.size:
                    factor = learnt.sizes[site, query.band].factor * query.width / own_width
                    size = factor * _over_expected(query.reading, forecast, grid)
                    _tally(args.log.sums[site, query.band], size, level_in_widths, query.step)
                calibration.learn(learnt, plan.rates, site, query.band, query, forecast, grid)
                rate = calibration.hour_rate(plan.rates, plan.seasons, learnt.sizes[site], query.band)
                calibration.learn_hour(learnt, rate, site, query.band, query, forecast, grid)
        for band in range(len(issued.bands)):
            for step in range(row.end - row.questions, issued.bands.shape[2]):
                issued.bands[band, row.out, step] = np.nan


@kernel
def absorb(args: Arguments, visits: np.ndarray) -> None:
    for visit in visits:
        common.gather(args.common.sums[visit.common, visit.cohort], args.log.sums[visit.site], visit)


@inline
def _over_expected(reading: float, forecast: float, grid: np.ndarray) -> float:
    """The size of an error over the one that the quantiles expect, once a floor has cut them off."""
    expected = 0.0
    for level in range(len(grid)):
        expected += MASS[level] * abs(grid[level] - forecast)
    return min(abs(reading - forecast) / expected, calibration.WILDEST) if expected else 1.0


@inline
def _tally(sums: np.ndarray, size: float, level: float, step: int) -> None:
    for place, value in enumerate((1.0, size, level, level * level, size * level)):
        sums[place] += value / np.sqrt(step) - common.TALLY_RATE * sums[place]


@inline
def _flock_factor(sums: np.ndarray, level: float, own_evidence: float) -> float:
    """How much wider the errors of the site's cohort have been. It gives way as the site learns its own factor.

    A few rows tell a width poorly. So where errors have gone with the level, the width leans towards that.
    """
    labels = max(sums[LABELS], 0.0)
    factor = (max(sums[ERRORS], 0.0) + NETWORK_LABELS) / (labels + NETWORK_LABELS)
    if labels and sums[ERRORS] > 0:
        mean = sums[LEVEL] / labels
        variance = max(sums[SQUARE] / labels - mean * mean, 0.0) + 1 / labels
        slope = min(max((sums[PRODUCT] / sums[ERRORS] - mean) / variance, 0.0), 1.0)
        factor *= np.exp(slope * clip(level - mean - slope * variance / 2, widths.LARGEST))
    return 1 + (calibration.bounded(factor) - 1) / (1 + own_evidence)


@helper
def _quantiles(
    learnt: Calibration, site: int, query: Record, wanted: Wanted, grid: np.ndarray, spare: np.ndarray
) -> float:
    """Fill `grid`, and return the forecast."""
    calibration.spread(learnt, site, query.band, query, _bounded(query.forecast, query, wanted), grid)
    if query.hold:
        _mix_with_held(query, grid, spare)
    return _bounded(_held(query.forecast, query), query, wanted)


@inline
def _mix_with_held(query: Record, grid: np.ndarray, usual: np.ndarray) -> None:
    """Either a leap or a standstill lasts, or the members are right. Each story has its share of the levels."""
    height = query.held - query.forecast
    lower_share = query.hold if height < 0 else 1 - query.hold
    for level in range(len(grid)):
        usual[level] = grid[level]
    for level, share in enumerate(LEVELS):
        is_lower = share < lower_share
        position = calibration.position(share / lower_share if is_lower else (share - lower_share) / (1 - lower_share))
        grid[level] = calibration.interpolate(usual, position)
        if is_lower == (height < 0):
            spread = (
                grid[level] - query.forecast + LEAP_SPREAD * abs(height) * calibration.interpolate(NORMAL, position)
            )
            grid[level] = query.held + spread * query.held_moves
    calibration.sort(grid)


@inline
def _held(forecast: float, query: Record) -> float:
    return forecast + query.hold * (query.held - forecast)


@inline
def _for_step(wanted: Wanted, bounds: np.ndarray, row: int, step: int) -> Wanted:
    if not bounds.size:  # a copy, since a bundle's part is not of a tuple's type
        return Wanted(wanted.positions, wanted.one_sided, wanted.minimum, wanted.maximum)
    return Wanted(wanted.positions, wanted.one_sided, bounds[LEAST, row, step], bounds[GREATEST, row, step])


@inline
def _bounded(value: float, query: Record, wanted: Wanted) -> float:
    floor = query.floor if wanted.minimum == -np.inf else wanted.minimum
    return min(max(value, floor), wanted.maximum)


@inline
def _interval(forecast: float, grid: np.ndarray, query: Record, wanted: Wanted) -> tuple[float, float]:
    """It always holds the forecast, which in a very skewed distribution may lie outside the two quantiles.

    Where most readings lie on the floor, as sales of spare parts do, all that it may miss is above it.
    """
    floor = _bounded(-np.inf, query, wanted)
    top = wanted.one_sided if query.sparse and grid[MEDIAN] <= floor else wanted.positions[1]
    lower = _bounded(calibration.interpolate(grid, wanted.positions[0]), query, wanted)
    upper = _bounded(calibration.interpolate(grid, top), query, wanted)
    return min(lower, forecast), max(upper, forecast)


@inline
def _write(out: np.ndarray, forecast: float, grid: np.ndarray, query: Record, wanted: Wanted, whole: bool) -> None:
    """The quantiles of counts are counts. Low ones are rounded further down, or small counts would too often miss."""
    out[FORECAST] = forecast
    out[LOWER], out[UPPER] = _interval(forecast, grid, query, wanted)
    for number in range(2, len(wanted.positions)):
        out[1 + number] = _bounded(calibration.interpolate(grid, wanted.positions[number]), query, wanted)
    for number in range(LOWER, len(out) if whole else 0):
        level = calibration.interpolate(LEVELS, max(wanted.positions[number - LOWER], 0.0))
        out[number] = _bounded(np.floor(out[number] + min(level, 0.5)), query, wanted)
    if out[LOWER] > forecast or out[UPPER] < forecast:
        out[LOWER] = min(out[LOWER], _bounded(np.floor(forecast), query, wanted))
        out[UPPER] = max(out[UPPER], _bounded(np.ceil(forecast), query, wanted))


@inline
def _judge(verdict: Record, row: Record, forecast: float, grid: np.ndarray, label: Record, wanted: Wanted) -> None:
    verdict.alert = row.alert
    verdict.actual = row.actual
    verdict.suspect = row.suspect
    verdict.cleared = row.cleared
    verdict.forecast = forecast
    verdict.lower, verdict.upper = _interval(forecast, grid, label, wanted)
    is_on_bound = forecast == wanted.minimum or forecast == wanted.maximum
    if row.alert == GLITCH and is_on_bound and verdict.lower <= row.actual <= verdict.upper:
        verdict.alert = SOUND  # a planned cut is far outside the site's range, and yet just as it was forecast
        verdict.suspect = 0


@inline
def _is_far(row: Record, label: Record, forecast: float, grid: np.ndarray) -> bool:
    """In a calm hour the band is very narrow, so the error must also be large for the series as a whole."""
    error = label.reading - forecast
    reach = grid[-1] - forecast if error > 0 else forecast - grid[0]
    return abs(error) > FAR * max(reach, row.scale)
