"""Panels: the rows of several sites that go into the stages, and the forecasts that come out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RUN = np.dtype(  # successive ticks of one site
    [
        ("site", "i8"),
        ("tick", "i8"),  # the first
        ("count", "i8"),
        ("row", "i8"),  # the first one's place in the panel's rows,
        ("date", "i8"),  # in its dates,
        ("out", "i8"),  # and in the forecasts
    ]
)


class Panel(NamedTuple):
    """A run's rows and dates go on for a horizon past its last tick, to give the future covariates. NaN is missing."""

    runs: np.ndarray  # RUN
    readings: np.ndarray
    covariates: np.ndarray  # by row and column, the known ones first
    fresh: np.ndarray  # whether the weights have yet to learn the row
    asked: np.ndarray  # whether every step is to be forecast from the row; otherwise only the first is
    censored: np.ndarray  # whether the reading is only a lower bound
    expected: np.ndarray  # see `Rows.expected`; it has no rows where the known covariates are known exactly
    dates: np.ndarray
    limits: np.ndarray  # see `Rows.limits`; it has no rows where none is given


class Wanted(NamedTuple):
    positions: np.ndarray  # of the interval's two ends and then each quantile; see `calibration.positions`
    one_sided: float  # the position of the upper end, where nothing can fall below the lower
    minimum: float = -np.inf  # the last stage takes these from `Issued.bounds`, for each step
    maximum: float = np.inf


FORECAST, LOWER, UPPER, QUANTILES = range(4)  # along the first axis of bands
LEAST, GREATEST = range(2)  # and of bounds
VERDICT = np.dtype(  # on one row, from what was expected of it a step before
    [
        ("alert", "i8"),
        ("actual", "f8"),
        ("forecast", "f8"),
        ("lower", "f8"),
        ("upper", "f8"),
        ("suspect", "i8"),  # 1 if the reading is doubted, as a glitch or as stuck
        ("cleared", "i8"),  # how many of the latest suspect readings this one shows to have been true
    ]
)


class Issued(NamedTuple):
    bands: np.ndarray  # by FORECAST, LOWER, UPPER and each quantile; then by row and step
    alone: np.ndarray  # each row's forecast of the first step, without what comes from other sites
    verdicts: np.ndarray  # VERDICT, by row
    # By LEAST and GREATEST, by row, and by step from 0 for the row itself. It is empty if there are none.
    bounds: np.ndarray = np.empty((2, 0, 0))


def nothing_issued(horizon: int, wanted: Wanted, rows: int) -> Issued:
    return Issued(np.empty((1 + len(wanted.positions), rows, horizon)), np.empty(rows), np.empty(rows, VERDICT))


def band_columns(quantiles: Sequence[float]) -> list[str]:
    return ["forecast", "lower", "upper", *(f"q{level}" for level in quantiles)]


def spanned(runs: np.ndarray, field: str) -> np.ndarray:
    """For each row of each run in turn: its `tick`, its `row` or its `out`."""
    counts = runs["count"]
    return np.arange(counts.sum()) + (runs[field] - counts.cumsum() + counts).repeat(counts)
