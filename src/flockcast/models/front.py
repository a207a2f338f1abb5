"""A forecaster's front end, on ticks and columns of numbers: the history, the lanes it feeds, and the intervals."""

from collections.abc import Sequence

import numpy as np

from flockcast.kernels import features, forecast
from flockcast.kernels.history import COVARIATE, PHASE, TARGET
from flockcast.learners import Architecture, Learner, Samples
from flockcast.learners.trainers import ExtendedKalmanFilter, Trainer
from flockcast.storage import Stateful

NEAR_VARIANCE, FAR_VARIANCE = 0.005, 0.02  # the prior of a linear weight, at the first step and at a later one
NEAR_PULL, FAR_PULL = 0.0, 0.5  # the prior mean of the weight on the pull towards the long-run mean


class Front(Stateful):
    saved = ("target", "phases", "covariates", "variances", "calibration", "tick", "started")

    def __init__(
        self, horizon: int, seasons: tuple[int, ...], covariates: int, known: int, options: tuple[float, ...]
    ) -> None:
        self.horizon, self.seasons, self.options = horizon, np.array(seasons, np.int64), options
        self.widths = known, *features.widths(seasons, covariates, known)
        # A lesson's cutoff is a horizon ago, and looks a season and a horizon further back; clocks change, too.
        ticks = _ring(2 * horizon + 9 * max(seasons, default=0) // 8 + 8)
        self.target = np.zeros((ticks, 1, TARGET.itemsize // 8))
        self.phases = np.zeros((ticks, len(seasons), PHASE.itemsize // 8))
        self.covariates = np.zeros((_ring(horizon + features.WINDOW + 1), covariates, COVARIATE.itemsize // 8))
        self.variances, self.calibration = np.zeros(horizon), forecast.calibration(horizon, options[1])
        self.tick, self.started = -1, False
        self.block = 1 + 1_000 // horizon  # rows to run at once, so that their samples stay in the cache
        self._blank = np.full((1 + horizon, 2 + covariates), np.nan)
        self._blank[:, 0] = 0

    def lanes(self, trainer: Trainer, hidden: int) -> list[tuple[Trainer, Architecture]]:
        """The first step has the LSTM and the chosen trainer. Each later one has an exact linear filter."""
        _, inputs, near, far = self.widths
        lanes = [(trainer, Architecture(inputs, hidden, "last", False, *_prior(near, NEAR_PULL, NEAR_VARIANCE)))]
        if steps := tuple(range(2, self.horizon + 1)):
            heads = Architecture(inputs, 0, "last", False, *_prior(far, FAR_PULL, FAR_VARIANCE), steps)
            lanes.append((ExtendedKalmanFilter(), heads))
        return lanes

    def blank(self, count: int) -> np.ndarray:
        """Rows for `run` with everything missing: `count` of them, and a horizon more."""
        return self._blank.copy() if count == 1 else np.tile(self._blank[0], (count + self.horizon, 1))

    def forget(self) -> None:
        """Start the history afresh at the next row."""
        self.target[:], self.covariates[:], self.started = 0.0, 0.0, False

    def run(self, lanes: Sequence[Learner], start: int, rows: np.ndarray, count: int) -> np.ndarray:
        """Learn `count` rows from the tick `start` on. Returns the forecast, lower and upper bound from each.

        A count of 0 changes nothing, and forecasts again from `start`, the last tick.
        """
        *near, far, far_labels, frames = forecast.stage(
            self.target, self.phases, self.covariates, self.variances, self.seasons, self.widths, start, rows, count
        )
        samples = Samples(*near)
        first = lanes[0].learn(samples)
        later = lanes[1].learn(samples._replace(linear=far, labels=far_labels)) if len(lanes) > 1 else far_labels
        if count:
            self.tick, self.started = start + count - 1, True
        return forecast.settle(self.calibration, self.options, self.widths[0], start, count > 0, frames, first, later)


def _prior(width: int, pull: float, variance: float) -> tuple[np.ndarray, np.ndarray]:
    return np.eye(1, width)[0] * pull / features.PULL, np.full(width, variance)


def _ring(least: int) -> int:
    return 1 << (least - 1).bit_length()
