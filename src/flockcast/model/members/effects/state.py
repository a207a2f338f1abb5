"""The arrays of the effects. Those that change have sites along their first axis."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.records import floats
from flockcast.kernels.surprise import tracker

LEVEL, SLOPE = np.arange(2)  # the first weights

# A term is the product of two factors. These are the places of the factors that every model has.
ONE, ZERO = range(2)
HOLIDAY, BEFORE, AFTER, BRIDGE = range(2, 6)
WEEKDAYS = 6  # seven of them, and then the weekend
WEEKEND = WEEKDAYS + 7
TO_SUNDAY = 8  # so many places on, each of those eight has what it would gain if the day were a Sunday
MONTH_WAVES = WEEKDAYS + 2 * TO_SUNDAY  # the cosine and sine of two harmonics
YEAR_WAVES = MONTH_WAVES + 4
YEAR_KNOTS, KNOTS = YEAR_WAVES + 4, 24
WORKING_DAYS = YEAR_KNOTS + KNOTS
FIXED = WORKING_DAYS + 1  # the seasons' waves follow, and then the covariates' views

# A covariate has up to three views: its value and two moving averages. These are the factors of one.
LINEAR, FLAG, LOGARITHM, BUMP, BUMPS = 0, 1, 2, 3, 6
VIEW = BUMP + BUMPS

# What a column of covariates has proved to be. One that has always been 0, or 1, may be a flag that is OFF, or on.
UNKNOWN, BINARY, NUMBER, CODE, OFF = range(5)
NO_COLUMN = -1

SHIFT, PRECISION = range(2)  # what the prior that a site has from its flock adds to the stated one
Belief = tuple[np.ndarray, np.ndarray, np.ndarray]  # the weights, their covariance, and that

FORM = np.dtype(
    [
        ("shape", np.int64),  # the first term of each sum after `added`. The shape's weekly terms are its last
        ("weekly", np.int64),
        ("gain", np.int64),
        ("rest", np.int64),
        ("factors", np.int64),
        ("day", np.int64),  # ticks in a day, where there is a week but no dates to tell the weekday; else 0
        ("years", float),  # in a tick, if the model has a slope and follows the month and the year; else 0
        ("logarithm", np.int64),  # 1 where the terms add up to the logarithm of the effect
        ("for_newcomers", np.int64),  # 1 where only a flock's new sites have a use for it
        ("noise", float),  # the least variance of a reading about its effect, over that of the readings
        ("rate", float),  # of the moving averages: the readings' moments,
        ("fast", float),  # and a covariate's two
        ("slow", float),
    ]
)
TERM = np.dtype(
    [
        ("left", np.uint16),  # factors. A covariate's or a weekday's is on the left
        ("right", np.uint16),
        ("partner", np.int64),  # the term of the same sum with ONE on the left, or -1
        ("column", np.int64),  # of the covariate on the left, or NO_COLUMN
        ("role", np.int64),  # of that factor in its view: LINEAR, FLAG, LOGARITHM or BUMP
        ("mean", np.float32),  # the prior
        ("variance", np.float32),
    ],
    align=True,
)
SEASON = np.dtype([("period", np.int64), ("harmonics", np.int64), ("factor", np.int64)])
COLUMN = np.dtype([("views", np.int64), ("category", np.int64), ("factor", np.int64)])

UNITS = np.dtype(
    [
        (name, float)
        for name in (
            "readings",
            "level",  # in the reading's unit, as are the next three
            "mean",
            "scale",  # the readings' deviation, which is the unit of the weights of `added` and `shape`
            "noise",  # the deviation of a reading about its effect
            "leant",  # the readings that there had been when it last took its flock's prior
        )
    ]
)
# A covariate's units. Its logarithm is of its value over the reference, which is positive where it has a logarithm.
SPAN = floats("kind", "origin", "unit", "reference", "restarts")
SEEN = floats("kind", "origin", "unit", "reference", "value", "fast", "slow")


class Terms(NamedTuple):
    """What a model of effects is. It never changes."""

    form: np.ndarray  # one FORM
    products: np.ndarray  # a TERM for each weight
    drift: np.ndarray  # as kernels.kalman takes it
    no_drift: np.ndarray
    seasons: np.ndarray  # SEASON
    columns: np.ndarray  # COLUMN


class Learnt(NamedTuple):
    """What is learnt, from each row once."""

    weights: np.ndarray
    covariance: np.ndarray  # packed
    prior: np.ndarray  # by SHIFT or PRECISION, and by weight
    units: np.ndarray  # UNITS
    spans: np.ndarray  # SPAN, for each column
    dispersion: np.ndarray  # the tracker of `kernels.surprise`, for a logarithm


class Snapshots(NamedTuple):
    """Rings of how things stood at each of the last ticks. Forecasts are made from these alone."""

    weights: np.ndarray
    units: np.ndarray  # UNITS
    seen: np.ndarray  # SEEN, for each column


class Common(NamedTuple):
    pool: np.ndarray  # see `pooling`


def prior(terms: Terms) -> Learnt:
    """Of one new site."""
    return Learnt(
        weights=terms.products["mean"][None].copy(),
        covariance=kalman.packed(np.diag(terms.products["variance"]))[None],
        prior=np.zeros((1, 2, len(terms.products)), np.float32),
        units=np.zeros(1, UNITS),
        spans=np.zeros((1, len(terms.columns)), SPAN),
        dispersion=tracker(None, terms.form["noise"][0])[None],
    )


def blank(horizon: int, terms: Terms) -> Snapshots:
    ticks = horizon + 1
    return Snapshots(
        weights=np.zeros((1, ticks, len(terms.products)), np.float32),
        units=np.zeros((1, ticks), UNITS),
        seen=np.zeros((1, ticks, len(terms.columns)), SEEN),
    )
