"""What is usual for a site at this time of its season, given its known covariates.

The forecast follows a shift or a drift within a few rows. The baseline takes weeks, so they stand out against it.

It is a profile of the readings by phase. Each covariate, its square and the time have such a profile too, and the
reading's departure from its profile is regressed on their departures from theirs. So a steady trend is usual.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper
from flockcast.kernels.records import clip, floats, towards
from flockcast.model.design import Design

PHASES = 336  # the most in a profile: a week of half hours
REGRESSORS = 4  # the most covariates that are regressed on
MEMORY = 1000  # rows, or
SEASONS_REMEMBERED = 5  # seasons, whichever is longer
REGRESSION_MEMORY = 3000  # rows
FAR = 1.75  # standard deviations from a covariate's mean, beyond which the baseline extrapolates
RARE = 3.0  # likewise. A flag is that far while under a tenth of rows have it
LARGEST = 1e50  # a covariate whose fourth power can still be summed

COVARIATE = floats("rows", "first", "last", "mean", "variance", "low", "high")
USUAL, FAR_VALUE, RARE_VALUE, NEW_VALUE = range(4)  # of a row's covariates
VISITS, READING, FEATURES = range(3)  # the columns of a profile


class Baseline(NamedTuple):
    """By site."""

    covariates: np.ndarray  # COVARIATE, for each known column and then for the calendar's holidays
    profile: np.ndarray  # by phase and column
    departures: np.ndarray  # of the latest row's features from their profile
    gram: np.ndarray  # by feature: its products with each feature, and last with the reading
    weights: np.ndarray


class Shape(NamedTuple):
    period: int
    rate: float
    regressors: np.ndarray  # their places among the known columns


def shape(design: Design) -> Shape:
    period = max((season for season in design.seasons if season <= PHASES), default=min(design.seasons, default=1))
    widths = np.array([covariate.width for covariate in design.covariates if covariate.known], np.int64)
    numbers = (widths.cumsum() - widths)[widths == 1]
    return Shape(period, min(min(period, PHASES) / MEMORY, 1 / SEASONS_REMEMBERED), numbers[:REGRESSORS].copy())


def blank(design: Design) -> Baseline:
    period, _, regressors = shape(design)
    features = 2 * len(regressors) + 1
    return Baseline(
        covariates=np.zeros((1, len(design.known_columns) + 1), COVARIATE),
        profile=np.zeros((1, min(period, PHASES), FEATURES + features)),
        departures=np.zeros((1, features)),
        gram=np.zeros((1, features, features + 1)),
        weights=np.zeros((1, features)),
    )


@helper
def follow_covariates(baseline: Baseline, site: int, values: np.ndarray, holiday: float) -> int:
    """Take in a row's covariates, the known ones first. Returns whether they are USUAL, or one is far, rare or new."""
    covariates, verdict = baseline.covariates[site], USUAL
    for column, covariate in enumerate(covariates):
        value = values[column] if column < len(covariates) - 1 else holiday
        if not abs(value) < LARGEST:
            continue
        covariate.rows += 1
        if covariate.rows == 1:
            covariate.first = covariate.mean = covariate.low = covariate.high = value
        gap = value - covariate.mean
        if gap**2 > RARE**2 * covariate.variance:
            verdict = max(verdict, RARE_VALUE if covariate.low <= value <= covariate.high else NEW_VALUE)
        elif gap**2 > FAR**2 * covariate.variance:
            verdict = max(verdict, FAR_VALUE)
        covariate.last = value
        covariate.low, covariate.high = min(covariate.low, value), max(covariate.high, value)
        covariate.mean = towards(covariate.mean, value, 1 / MEMORY, covariate.rows)
        covariate.variance = towards(covariate.variance, gap**2, 1 / MEMORY, covariate.rows)
    return verdict


@helper
def expect(baseline: Baseline, shape: Shape, site: int, clock: int) -> float:
    """The usual reading at this tick of the local clock, with the latest covariates. NaN at a phase that is new."""
    profile, departures = baseline.profile[site, _phase(shape, clock)], baseline.departures[site]
    for number, column in enumerate(shape.regressors):
        covariate = baseline.covariates[site, column]
        value = covariate.last - covariate.first
        departures[2 * number] = value - profile[FEATURES + 2 * number]
        departures[2 * number + 1] = value**2 - profile[FEATURES + 2 * number + 1]
    departures[-1] = clock - profile[-1]
    return profile[READING] + _effect(baseline, site) if profile[VISITS] else np.nan


@helper
def learn(baseline: Baseline, shape: Shape, site: int, clock: int, reading: float, limit: float) -> None:
    """After `expect`. The reading counts as at most `limit` from what was expected, so an incident leaves no echo."""
    profile, departures = baseline.profile[site, _phase(shape, clock)], baseline.departures[site]
    departure = reading - profile[READING]
    if profile[VISITS]:
        effect = _effect(baseline, site)
        departure = effect + clip(departure - effect, limit)
        _regress(baseline.gram[site], baseline.weights[site], departures, departure)
    profile[VISITS] += 1
    rate = max(shape.rate, 1 / profile[VISITS])
    profile[READING] += rate * departure
    for feature in range(len(departures)):
        profile[FEATURES + feature] += rate * departures[feature]


@helper
def shift(baseline: Baseline, site: int, amount: float) -> None:
    """Move every phase to a new level."""
    for phase in baseline.profile[site]:
        phase[READING] += amount if phase[VISITS] else 0.0


@helper
def _regress(gram: np.ndarray, weights: np.ndarray, features: np.ndarray, label: float) -> None:
    """Least squares, by one Gauss-Seidel sweep a row. It needs no scaling, and bears features that repeat."""
    count = len(features)
    for row in range(count):
        for column in range(count + 1):
            product = features[row] * (features[column] if column < count else label)
            gram[row, column] += product - gram[row, column] / REGRESSION_MEMORY
        residual = gram[row, count]
        for column in range(count):
            residual -= gram[row, column] * weights[column]
        if gram[row, row] > 1e-200:
            weights[row] += residual / gram[row, row]


@helper
def _effect(baseline: Baseline, site: int) -> float:
    effect = 0.0
    for feature in range(baseline.weights.shape[1]):
        effect += baseline.weights[site, feature] * baseline.departures[site, feature]
    return effect


@helper
def _phase(shape: Shape, clock: int) -> int:
    return clock % shape.period * min(shape.period, PHASES) // shape.period
