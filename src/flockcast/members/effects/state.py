"""The arrays of the effects. Those that change have sites along their first axis."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.vectors import aligned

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
FIXED = YEAR_KNOTS + KNOTS  # the seasons' waves follow, and then the covariates' views

# A covariate has up to three views: its value and two moving averages. These are the factors of one.
LINEAR, FLAG, BUMP, BUMPS = 0, 1, 2, 6
VIEW = BUMP + BUMPS

# What a column of covariates has proved to be. One that has always been zero may be a flag that is OFF.
UNKNOWN, BINARY, NUMBER, CODE, OFF = range(5)
NO_COLUMN = -1

FORM = np.dtype(
    [
        ("shape", np.int64),  # the first term of each sum after `added`. The shape's weekly terms are its last
        ("weekly", np.int64),
        ("gain", np.int64),
        ("rest", np.int64),
        ("factors", np.int64),
        ("day", np.int64),  # ticks in a day, where there is a week but no dates to tell the weekday; else 0
        ("years", float),  # in a tick, if the model has a slope and follows the month and the year; else 0
        ("noise", float),  # the variance of a reading about its effect, over that of the readings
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
            "far",  # successive readings that were absurd in this scale
        )
    ]
)
SPAN = np.dtype([(name, float) for name in ("kind", "origin", "unit", "restarts")])  # a covariate's units
SEEN = np.dtype([(name, float) for name in ("kind", "origin", "unit", "value", "fast", "slow")])


class Terms(NamedTuple):
    """What a model of effects is. It never changes."""

    form: np.ndarray  # one FORM
    products: np.ndarray  # a TERM for each weight
    drift: np.ndarray  # as kernels.kalman takes it
    seasons: np.ndarray  # SEASON
    columns: np.ndarray  # COLUMN


class Learnt(NamedTuple):
    """What is learnt, from each row once."""

    weights: np.ndarray
    covariance: np.ndarray  # packed
    units: np.ndarray  # UNITS
    spans: np.ndarray  # SPAN, for each column


class Memory(NamedTuple):
    """Rings of how things stood at each of the last ticks. Forecasts are made from these alone."""

    weights: np.ndarray
    units: np.ndarray  # UNITS
    seen: np.ndarray  # SEEN, for each column
    has_loan: np.ndarray
    with_loan: np.ndarray  # the weights, with what `lending` adds


def prior(sites: int, terms: Terms) -> Learnt:
    covariance = kalman.packed(np.diag(terms.products["variance"]))
    return Learnt(
        weights=np.tile(terms.products["mean"], (sites, 1)),
        covariance=aligned(np.broadcast_to(covariance, (sites, len(covariance)))),
        units=np.zeros(sites, UNITS),
        spans=np.zeros((sites, len(terms.columns)), SPAN),
    )


def blank(sites: int, horizon: int, terms: Terms) -> Memory:
    """To wind a site back by n ticks without keeping a copy, ask for a horizon n longer."""
    ticks = horizon + 1
    return Memory(
        weights=np.zeros((sites, ticks, len(terms.products)), np.float32),
        units=np.zeros((sites, ticks), UNITS),
        seen=np.zeros((sites, ticks, len(terms.columns)), SEEN),
        has_loan=np.zeros((sites, ticks), bool),
        with_loan=np.zeros((sites, ticks, len(terms.products)), np.float32),
    )
