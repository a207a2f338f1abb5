"""One site's errors, gathered as its forecasts stream past, in memory that does not grow with them."""

from typing import Any

import numpy as np

from flockcast.storage import Stateful

TAIL = 360  # last ticks kept to be drawn
CURVE = 64  # points of the learning curve, two to each doubling of the rows
_SUMS = ("count", "squares", "absolutes", "covered", "widths", "last_squares", "last_absolutes", "seasonal_squares")


class Scores(Stateful):
    saved = ("rows", "sums", "alone", "curve", "tail", "readings", "issued")

    def __init__(self, horizon: int, season: int) -> None:
        """With no season, pass 1: the seasonal-naive forecast is then the last value."""
        self.rows = 0
        self.steps = np.arange(1, horizon + 1)
        self.lags = -(-self.steps // season) * season
        self.sums = np.zeros((len(_SUMS), horizon))
        self.alone = np.zeros(2)  # squared errors at step 1: in the flock, and alone
        self.curve = np.zeros((2, CURVE))  # the same: ours, and the last value's
        self.tail = np.full((TAIL, 7), np.nan)  # the reading, and the bands made one step and a horizon before it
        self.readings = np.full(self.lags[-1], np.nan)  # the last ones, carried through gaps
        self.issued = np.full((horizon, 4, horizon), np.nan)  # the last cutoffs' bands, and forecasts made alone

    def add(self, y: np.ndarray, bands: np.ndarray, alone: np.ndarray) -> None:
        """Score the readings `y`, and keep the forecasts made at them: `bands` as the model gives them."""
        count, horizon, kept = len(y), len(self.steps), len(self.readings)
        issued = np.concatenate([self.issued, np.empty((count, 4, horizon))])
        issued[horizon:, :3], issued[horizon:, 3] = bands.transpose(1, 0, 2), alone[:, None]
        readings = np.concatenate([self.readings, y])
        readings = readings[np.maximum.accumulate(np.where(np.isfinite(readings), np.arange(len(readings)), 0))]

        rows, actual = np.arange(count)[:, None], y[:, None]
        forecast, lower, upper, lonely = np.moveaxis(issued[horizon + rows - self.steps, :, self.steps - 1], 2, 0)
        last, seasonal = readings[kept + rows - self.steps], readings[kept + rows - self.lags]
        seasonal = np.where(np.isnan(seasonal), last, seasonal)
        error, naive, scored = forecast - actual, last - actual, np.isfinite(forecast - actual)
        covered = (lower <= actual) & (actual <= upper)
        terms = np.array(
            [scored, error**2, abs(error), covered, upper - lower, naive**2, abs(naive), (seasonal - actual) ** 2]
        )
        terms = np.where(scored, terms, 0.0)
        self.sums += terms.sum(axis=1)
        compared = np.isfinite(lonely[:, 0] - y)
        self.alone += [np.sum(error[compared, 0] ** 2), np.sum((lonely[compared, 0] - y[compared]) ** 2)]
        points = (2 * np.log2(self.rows + 1 + rows[:, 0])).astype(int).clip(max=CURVE - 1)
        self.curve += [
            np.bincount(points, terms[_SUMS.index(name), :, 0], CURVE) for name in ("squares", "last_squares")
        ]

        drawn = np.column_stack([y, *(band[:, step] for step in (0, -1) for band in (forecast, lower, upper))])
        self.tail = np.concatenate([self.tail, drawn])[-TAIL:].copy()
        self.rows, self.readings, self.issued = self.rows + count, readings[-kept:].copy(), issued[-horizon:].copy()

    def summary(self) -> dict[str, dict[str, Any]]:
        """For each step. A figure that cannot be had, such as a ratio to no error at all, is None."""
        count, squares, absolutes, covered, widths, last_squares, last_absolutes, seasonal_squares = self.sums
        with np.errstate(all="ignore"):
            columns = {
                "rmse": np.sqrt(squares / count),
                "mae": absolutes / count,
                "coverage": covered / count,
                "width": widths / count,
                "last_value_rmse": np.sqrt(last_squares / count),
                "last_value_mae": last_absolutes / count,
                "seasonal_naive_rmse": np.sqrt(seasonal_squares / count),
                "relative_rmse": np.sqrt(squares / last_squares),
                "seasonal_naive_relative_rmse": np.sqrt(seasonal_squares / last_squares),
            }
            shared = np.sqrt(self.alone[0] / self.alone[1])
        steps = {
            str(step): {"count": int(count[step - 1])}
            | {name: _plain(values[step - 1]) for name, values in columns.items()}
            for step in self.steps
        }
        steps["1"]["relative_to_alone"] = _plain(shared)
        return steps


def overall(sites: list[dict[str, dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    """Sites differ in size, so only ratios are combined, by their geometric mean."""

    def combined(step: str, name: str) -> float | None:
        values = [site[step][name] for site in sites if site[step][name] is not None]
        if not values:
            return None
        with np.errstate(divide="ignore"):
            return _plain(np.mean(values) if name == "coverage" else np.exp(np.log(values).mean()))

    return {
        step: {name: combined(step, name) for name in figures if "relative" in name or name == "coverage"}
        for step, figures in sites[0].items()
    }


def _plain(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
