"""The total's quantiles. They start from a normal error, and are then learnt from its own errors, as a site's are."""

import numpy as np

from flockcast.kernels.compiler import inline, kernel
from flockcast.kernels.levels import LEVELS, MEAN_ERROR, NORMAL
from flockcast.kernels.records import Record, finite, floats
from flockcast.model.outputs import wanted_by
from flockcast.model.panels import FORECAST, LOWER, UPPER
from flockcast.model.stages import calibration
from flockcast.model.stages.calibration import FRAME, Calibration, Rates
from flockcast.options.model import Outputs
from flockcast.storage import Tree, arrays

SUM = floats("forecast", "deviation", "minimum", "maximum")  # of the sites, at one cutoff and step
RATES = Rates(size=0.02, hour=0.0, nudge=0.005, confidence=5.0)


class Spreader:
    def __init__(self, horizon: int, seasons: tuple[int, ...]) -> None:
        self._seasons = np.array(seasons, np.int64)
        self._calibration = calibration.blank(range(1, horizon + 1))
        self._issued = np.zeros(horizon * (horizon + 1) // 2, SUM)  # for each step h, a ring of the last h

    def observe(self, first: int, readings: np.ndarray, sums: np.ndarray, outputs: Outputs) -> np.ndarray:
        """At each tick from `first`, learn its reading, and then make the bands of its sums."""
        return self._run(self._issued, first, readings, sums, outputs)

    def ask(self, tick: int, sums: np.ndarray, outputs: Outputs) -> np.ndarray:
        """The bands of the last tick's sums. It changes nothing."""
        return self._run(self._issued.copy(), tick, np.full(1, np.nan), sums, outputs)[:, 0]

    def to_tree(self) -> Tree:
        return {"calibration": arrays.to_tree(self._calibration), "issued": arrays.to_tree(self._issued)}

    def restore(self, tree: Tree) -> None:
        """It may have been saved with a shorter horizon."""
        own, horizon = self._calibration, tree["calibration"]["nudges"].shape[1]
        arrays.restore(own._replace(sizes=own.sizes[:, :horizon], nudges=own.nudges[:, :horizon]), tree["calibration"])
        arrays.restore(self._issued[: horizon * (horizon + 1) // 2], tree["issued"])

    def _run(
        self, issued: np.ndarray, first: int, readings: np.ndarray, sums: np.ndarray, outputs: Outputs
    ) -> np.ndarray:
        positions, frames = wanted_by(outputs).positions, np.zeros(1, FRAME)
        frames["shape"] = NORMAL / MEAN_ERROR
        bands = np.empty((1 + len(positions), *sums.shape))
        _spread(self._calibration, RATES, self._seasons, issued, frames, first, readings, sums, positions, bands)
        return bands


@kernel
def _spread(
    calibrated: Calibration,
    rates: Rates,
    seasons: np.ndarray,
    issued: np.ndarray,
    frames: np.ndarray,
    first: int,
    readings: np.ndarray,
    sums: np.ndarray,
    positions: np.ndarray,
    bands: np.ndarray,
) -> None:
    frame, grid = frames[0], np.empty(len(LEVELS))
    for row in range(len(sums)):
        tick = first + row
        frame.reading = readings[row]
        frame.hour = calibration.hour(tick, seasons)
        for step in range(1, 1 + sums.shape[1]):
            place = step * (step - 1) // 2 + tick % step
            if finite(frame.reading):
                _grid(calibrated, step, frame, issued[place], grid)
                for level in range(len(grid)):
                    grid[level] = _bounded(grid[level], issued[place])
                calibration.learn(calibrated, rates, 0, step - 1, frame, issued[place].forecast, grid)
            issued[place] = sums[row, step - 1]

        for step in range(1, 1 + sums.shape[1]):
            now, band = sums[row, step - 1], bands[:, row, step - 1]
            frame.hour = calibration.hour(tick + step, seasons)
            _grid(calibrated, step, frame, now, grid)
            for number, position in enumerate(positions):
                band[1 + number] = _bounded(calibration.interpolate(grid, position), now)
            band[FORECAST] = now.forecast
            band[LOWER] = min(band[LOWER], now.forecast)
            band[UPPER] = max(band[UPPER], now.forecast)


@inline
def _grid(calibrated: Calibration, step: int, frame: Record, sums: Record, grid: np.ndarray) -> None:
    frame.width = MEAN_ERROR * sums.deviation
    calibration.spread(calibrated, 0, step - 1, frame, sums.forecast, grid)


@inline
def _bounded(value: float, sums: Record) -> float:
    return min(max(value, sums.minimum), sums.maximum)
