"""The last stage: turn the blend into quantiles and alerts."""

import numpy as np

from flockcast.core import calibration as quantiles
from flockcast.core.blocks import FORECAST, LOWER, UPPER, Task, Wanted
from flockcast.core.screening import OUTSIDE, SOUND
from flockcast.kernels.compiler import inline, kernel
from flockcast.kernels.records import Record, finite

FAR = 2.5  # times the distance to the outermost quantile, for a reading to be far outside its band
SETTLED = 30  # labels before a band is trusted to say so


@kernel
def settle(task: Task) -> None:
    """Answer each question into `issued`. From each label, learn how wide to be."""
    plan, calibration = task.bound.plan, task.bound.state.learnt.calibration
    samples, wanted, issued = task.samples, task.wanted, task.issued
    grid = np.empty(len(quantiles.LEVELS))
    for sample, header in enumerate(samples.headers):
        site = header.site
        for step in range(1, plan.horizon + 1):
            frame = samples.frames[sample, step - 1]
            labelled = finite(frame.reading)
            if not (header.asks or labelled or step == 1):
                continue
            forecast = _bounded(frame.together + frame.hint, frame, wanted)
            quantiles.spread(calibration, site, step - 1, frame, forecast, grid)

            if header.asks:
                _answer(issued.bands[:, header.out, step - 1], forecast, grid, frame, wanted)
                if step == 1:
                    issued.alone[header.out] = _bounded(frame.alone, frame, wanted)
                continue
            if step == 1:
                verdict = issued.verdicts[header.out]
                _judge(verdict, header, forecast, grid, frame, wanted)
                if labelled and calibration.sizes[site, 0].rows > SETTLED and _is_far(frame, forecast, grid):
                    verdict.alert = OUTSIDE if verdict.alert == SOUND else verdict.alert
            if labelled and frame.varies:
                for level in range(len(grid)):
                    grid[level] = _bounded(grid[level], frame, wanted)
                quantiles.learn(calibration, plan.rates, site, step - 1, frame, forecast, grid)
                rate = quantiles.hour_rate(plan.rates, plan.seasons, step, plan.horizon)
                quantiles.learn_hour(calibration, rate, site, step - 1, frame, forecast, grid)


@inline
def _bounded(value: float, frame: Record, wanted: Wanted) -> float:
    floor = frame.floor if wanted.minimum == -np.inf else wanted.minimum
    return min(max(value, floor), wanted.maximum)


@inline
def _interval(forecast: float, grid: np.ndarray, frame: Record, wanted: Wanted) -> tuple[float, float]:
    """It always holds the forecast, which in a very skewed distribution may lie outside the two quantiles.

    Where most readings lie on the floor, as sales of spare parts do, all that it may miss is above it.
    """
    floor = _bounded(-np.inf, frame, wanted)
    top = wanted.one_sided if frame.sparse and grid[quantiles.MEDIAN] <= floor else wanted.positions[1]
    lower = _bounded(quantiles.interpolate(grid, wanted.positions[0]), frame, wanted)
    upper = _bounded(quantiles.interpolate(grid, top), frame, wanted)
    return min(lower, forecast), max(upper, forecast)


@inline
def _answer(out: np.ndarray, forecast: float, grid: np.ndarray, frame: Record, wanted: Wanted) -> None:
    out[FORECAST] = forecast
    out[LOWER], out[UPPER] = _interval(forecast, grid, frame, wanted)
    for number in range(2, len(wanted.positions)):
        out[1 + number] = _bounded(quantiles.interpolate(grid, wanted.positions[number]), frame, wanted)


@inline
def _judge(verdict: Record, header: Record, forecast: float, grid: np.ndarray, frame: Record, wanted: Wanted) -> None:
    verdict.alert = header.alert
    verdict.actual = header.actual
    verdict.suspect = header.fresh and finite(header.actual) and not header.believed
    verdict.cleared = 0
    verdict.forecast = forecast
    verdict.lower, verdict.upper = _interval(forecast, grid, frame, wanted)


@inline
def _is_far(frame: Record, forecast: float, grid: np.ndarray) -> bool:
    """In a calm hour the band is very narrow, so the error must also be large for the series as a whole."""
    error = frame.reading - forecast
    reach = grid[-1] - forecast if error > 0 else forecast - grid[0]
    return abs(error) > FAR * max(reach, frame.scale)
