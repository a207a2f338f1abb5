"""The two ends of a forecaster: `stage` turns rows into samples, and `settle` turns predictions into forecasts.

Each row gives two samples for each step: first the lesson whose label the row brings, then the question that it asks
of the future. The state never depends on the future covariates that a question was asked with.
"""

import numpy as np

from flockcast.kernels import features
from flockcast.kernels.compiler import inline, kernel
from flockcast.kernels.history import COVARIATE, PHASE, TARGET, History, clip, record, target_at

WARM_UP = 5  # readings before the scales mean anything
# A frame holds what turns a sample's prediction into a forecast, and its label.
_BASE, _SCALE, _FLOOR, _WIDENING, _WARM, _READING, _LABEL = range(7)
# A step's calibration: recent squared errors, of the forecast, of the learner and of the last value; the multiple of
# the first's root that holds the stated level; then the widths and the forecasts issued for coming ticks.
_SQUARES, _LEARNER, _LAST, _QUANTILE, _ISSUED = range(5)
RATE = 0.04


def calibration(horizon: int, quantile: float) -> np.ndarray:
    fresh = np.zeros((horizon, _ISSUED + 2 * horizon))
    fresh[:, :_QUANTILE], fresh[:, _QUANTILE] = 1.0, quantile
    return fresh


@inline
def _frame(history: History, cutoff: int, step: int, reading: float, out: np.ndarray) -> None:
    """`reading` is NaN for a question."""
    then, now, scale = target_at(history, cutoff), target_at(history, cutoff + step), features.step_scale(history, step)
    out[_BASE], out[_FLOOR] = then.last + (then.level - then.anchor), -np.inf if then.negative else 0.0
    out[_SCALE], out[_READING], out[_LABEL] = scale, reading, np.nan
    # In a gap the last reading is older than the step, but it cannot be further off than two unrelated values are.
    out[_WIDENING] = min(np.sqrt(1 + then.gap / step), max(np.sqrt(2 * then.spread) / scale, 1.0)) if scale else 1.0
    out[_WARM] = then.readings >= WARM_UP and scale > 0
    if abs(reading) < 1e150:
        usable = out[_WARM] and not then.gap
        out[_LABEL] = clip((now.level - then.level) / scale, features.LARGEST) if usable else np.inf


@kernel
def stage(
    target: np.ndarray,
    phases: np.ndarray,
    covariates: np.ndarray,
    variances: np.ndarray,
    seasons: np.ndarray,
    widths: tuple[int, int, int, int],
    start: int,
    rows: np.ndarray,
    count: int,
) -> tuple[np.ndarray, ...]:
    """Record `count` rows from the tick `start` on, and make their samples. With a count of 0, only ask again.

    A row is the clock's shift, the reading, and the covariates, the known ones first. `rows` goes on for a horizon
    beyond the last cutoff. `widths` counts the known covariates, the LSTM's inputs, and the features of the first
    step and of a later one. Returns the fields of the first step's samples, then the features and labels of the
    later steps', then the frames.
    """
    history = History(
        target.view(TARGET).reshape(target.shape[:2]),
        phases.view(PHASE).reshape(phases.shape[:2]),
        covariates.view(COVARIATE).reshape(covariates.shape[:2]),
        variances,
        seasons,
    )
    (known, inputs, near_width, far_width), horizon, size = widths, len(variances), 2 * max(count, 1)
    sequences, near = np.zeros((size, features.WINDOW, inputs)), np.zeros((size, 1, near_width))
    far, frames = np.zeros((size, horizon - 1, far_width)), np.empty((size, horizon, 7))
    near_labels, far_labels = np.empty((size, 1)), np.empty((size, horizon - 1))
    lengths, times = np.empty((2, size), np.int64)
    for sample in range(size):
        row, asking = sample // 2, sample % 2
        tick = start + row
        if count and not asking:
            record(history, tick, rows[row, 0], rows[row, 1], rows[row, 2:])
        lengths[sample], times[sample] = features.WINDOW, tick
        for step in range(1, horizon + 1):
            cutoff, goal = (tick, rows[row + step]) if asking else (tick - step, rows[row])
            frame, shift, ahead = frames[sample, step - 1], goal[0], goal[2 : 2 + known]
            _frame(history, cutoff, step, goal[1] if count and not asking else np.nan, frame)
            if step > 1:
                far_labels[sample, step - 2] = frame[_LABEL]
                features.any_step(history, cutoff, step, shift, ahead, far[sample, step - 2])
                continue
            near_labels[sample, 0] = frame[_LABEL]
            features.sequence(history, cutoff, shift, ahead, sequences[sample])
            done = features.any_step(history, cutoff, step, shift, ahead, near[sample, 0])
            features.next_step(history, cutoff, shift, near[sample, 0], done)
    return sequences, lengths, near, near_labels, times, far, far_labels, frames


@kernel
def settle(
    calibration: np.ndarray,
    options: tuple[float, float, float, float],
    known: int,
    start: int,
    issuing: bool,
    frames: np.ndarray,
    near: np.ndarray,
    far: np.ndarray,
) -> np.ndarray:
    """The forecast, lower and upper bound of each row and step, shaped (3, rows, steps).

    `options` holds the interval's level, the normal quantile for it, and the least and greatest possible value.
    """
    level, normal, least, greatest = options
    size, horizon, _ = frames.shape
    bands = np.empty((3, size // 2, horizon))
    for sample in range(size):
        row, asking = sample // 2, sample % 2
        for step in range(horizon):
            frame, mine = frames[sample, step], calibration[step]
            issued = _ISSUED + (start + row) % (step + 1)  # written at a cutoff, and read when its label comes
            raw = far[sample, step - 1] if step else near[sample, 0]
            raw = clip(raw, features.LARGEST) if np.isfinite(raw) and frame[_WARM] else 0.0
            # Fall back on the last value while that is clearly better, as when a sensor sticks.
            change = raw * min(2 * mine[_LAST] / mine[_LEARNER], 1.0)
            floor = min(frame[_FLOOR], greatest) if least == -np.inf else least
            forecast = min(max(frame[_BASE] + change * frame[_SCALE], floor), greatest)
            if asking:
                width = mine[_QUANTILE] * np.sqrt(mine[_SQUARES]) * frame[_SCALE] * frame[_WIDENING]
                bands[0, row, step] = forecast
                bands[1, row, step], bands[2, row, step] = max(forecast - width, floor), min(forecast + width, greatest)
                if issuing:
                    mine[issued], mine[issued + horizon] = width, forecast
            elif np.isfinite(frame[_LABEL]):
                rate = RATE / np.sqrt(step + 1)  # the errors of a far step overlap, so each says less
                for column, guess in ((_SQUARES, change), (_LEARNER, raw), (_LAST, 0.0)):
                    mine[column] += rate * ((frame[_LABEL] - guess) ** 2 + 1e-12 - mine[column])
                # A lesson is predicted with newer weights than its forecast had, which flatters it a little. But
                # what was issued depends on the future covariates that happened to be given, if there are any.
                hit = abs(frame[_READING] - (forecast if known else mine[issued + horizon])) <= mine[issued]
                quantile = mine[_QUANTILE] * np.exp(rate * (level - hit))
                mine[_QUANTILE] = min(max(quantile, normal / 8), normal * 8)
    return bands
