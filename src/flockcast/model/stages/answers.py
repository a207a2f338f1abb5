"""The last stage: turn the stack's forecasts into quantiles and alerts, and learn from each label how wide to be."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.levels import LEVELS, MEDIAN, NORMAL
from flockcast.kernels.records import Record, finite
from flockcast.model.batch import Work
from flockcast.model.blocks import FORECAST, LOWER, UPPER, Issued, Wanted
from flockcast.model.design import Design
from flockcast.model.stage import Own, Saved, Stage
from flockcast.model.stages import calibration, widths
from flockcast.model.stages.calibration import Calibration, Rates
from flockcast.model.stages.screening import OUTSIDE, SOUND
from flockcast.model.stages.widths import Widths
from flockcast.storage import arrays

WITH_NETWORK = Rates(size=0.005, hour=0.008, nudge=0.0035, confidence=60.0)
WITHOUT_NETWORK = Rates(size=0.04, hour=0.03, nudge=0.005, confidence=5.0)  # the widths have all to find
FAR = 2.5  # times the distance to the outermost quantile, for a reading to be far outside its band
SETTLED = 30  # labels before a band is trusted to say so


class Plan(NamedTuple):
    rates: Rates
    seasons: np.ndarray


class Learnt(NamedTuple):
    quantiles: Calibration
    widths: Widths


class Sheet(NamedTuple):
    """Where the answers go."""

    wanted: Wanted
    issued: Issued
    grid: np.ndarray  # one query's quantiles
    work: widths.Workspace


def scratch() -> tuple[np.ndarray, widths.Workspace]:
    """The last two fields of a sheet."""
    return np.empty(len(LEVELS)), widths.workspace()


class Calibrator(Stage):
    def __init__(self, design: Design, bands: np.ndarray) -> None:
        plan = Plan(WITH_NETWORK if design.pretrained else WITHOUT_NETWORK, np.array(design.seasons, np.int64))
        learnt = Learnt(calibration.blank(bands["middle"].tolist()), widths.blank(len(bands)))
        super().__init__("calibration", [answer], plan=plan, learnt=learnt)

    def carry(self, site: Own, saved: Saved) -> None:
        """A new band starts afresh."""
        (own, own_widths), slots = Learnt(*site.learnt), saved.learnt["quantiles"]["nudges"].shape[1]
        steps = own.sizes["step"].copy()
        arrays.restore(
            own._replace(sizes=own.sizes[:, :slots], nudges=own.nudges[:, :slots]), saved.learnt["quantiles"]
        )
        own.sizes["step"] = steps
        arrays.restore(arrays.each(lambda array: array[:, :slots], own_widths), saved.learnt.get("widths", {}))


@kernel
def answer(job: Work) -> None:
    batch, plan, (learnt, own_widths), (wanted, issued, grid, work) = job.batch, job.plan, job.learnt, job.workspace
    for row in batch.rows[: batch.size[0].rows]:
        site = row.site
        for number in range(row.labels, row.end):
            query = batch.queries[number]
            if not (number >= row.questions or query.step == 1 or finite(query.reading)):
                continue
            widths.adjust(own_widths, site, query, work)
            forecast = _quantiles(learnt, site, query, wanted, grid)
            if number >= row.questions:
                _write(issued.bands[:, row.out, query.step - 1], forecast, grid, query, wanted)
                if query.step == 1:
                    issued.alone[row.out] = _bounded(_held(query.alone, query), query, wanted)
                continue

            if query.step == 1:
                verdict = issued.verdicts[row.out]
                _judge(verdict, row, forecast, grid, query, wanted)
                if (
                    verdict.alert == SOUND
                    and learnt.sizes[site, 0].rows > SETTLED
                    and _is_far(row, query, forecast, grid)
                ):
                    verdict.alert = OUTSIDE
            if finite(query.reading) and query.varies and query.width > 0 and not query.hold:
                surprise = calibration.surprise(learnt, site, query.band, query, forecast)
                widths.learn(own_widths, site, query, surprise, work)
                for level in range(len(grid)):
                    grid[level] = _bounded(grid[level], query, wanted)
                calibration.learn(learnt, plan.rates, site, query.band, query, forecast, grid)
                rate = calibration.hour_rate(plan.rates, plan.seasons, learnt.sizes[site], query.band)
                calibration.learn_hour(learnt, rate, site, query.band, query, forecast, grid)
        for band in range(len(issued.bands)):
            for step in range(row.end - row.questions, issued.bands.shape[2]):
                issued.bands[band, row.out, step] = np.nan


@helper
def _quantiles(learnt: Calibration, site: int, query: Record, wanted: Wanted, grid: np.ndarray) -> float:
    """Fill `grid`, and return the forecast. While a leap or a standstill may end, the band reaches back towards it."""
    forecast = _bounded(_held(query.forecast, query), query, wanted)
    calibration.spread(learnt, site, query.band, query, forecast, grid)
    if query.hold:
        doubt = abs(query.held - query.forecast) * min(query.hold, 1 - query.hold)
        for level in range(len(grid)):
            grid[level] += doubt * NORMAL[level]
    return forecast


@inline
def _held(forecast: float, query: Record) -> float:
    return forecast + query.hold * (query.held - forecast)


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
def _write(out: np.ndarray, forecast: float, grid: np.ndarray, query: Record, wanted: Wanted) -> None:
    out[FORECAST] = forecast
    out[LOWER], out[UPPER] = _interval(forecast, grid, query, wanted)
    for number in range(2, len(wanted.positions)):
        out[1 + number] = _bounded(calibration.interpolate(grid, wanted.positions[number]), query, wanted)


@inline
def _judge(verdict: Record, row: Record, forecast: float, grid: np.ndarray, label: Record, wanted: Wanted) -> None:
    verdict.alert = row.alert
    verdict.actual = row.actual
    verdict.suspect = row.suspect
    verdict.cleared = row.cleared
    verdict.forecast = forecast
    verdict.lower, verdict.upper = _interval(forecast, grid, label, wanted)


@inline
def _is_far(row: Record, label: Record, forecast: float, grid: np.ndarray) -> bool:
    """In a calm hour the band is very narrow, so the error must also be large for the series as a whole."""
    error = label.reading - forecast
    reach = grid[-1] - forecast if error > 0 else forecast - grid[0]
    return abs(error) > FAR * max(reach, row.scale)
