"""The arrays of the effects. Those that change have sites along their first axis."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.surprise import tracker
from flockcast.model.members.effects.recurrence import Events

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
NEVER = -(2**62)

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
        ("span", np.int64),  # days in a tick, where events are looked for; else 0
        ("week", np.int64),  # shorter ticks in a week, where they are; else 0
        ("noise", float),  # the least variance of a reading about its effect, over that of the readings
        ("warm_up", float),  # the rows, times the step, after which half of what pooling adds is offered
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
    dispersion: np.ndarray  # the tracker of `kernels.surprise`, for a logarithm
    events: Events


class Memory(NamedTuple):
    """Rings of how things stood at each of the last ticks. Forecasts are made from these alone."""

    weights: np.ndarray
    units: np.ndarray  # UNITS
    seen: np.ndarray  # SEEN, for each column


class Shared(NamedTuple):
    pool: np.ndarray  # see `pooling`
    pooled: np.ndarray  # a ring of what the pool adds to the weights,
    made: np.ndarray  # and of the ticks for which that was made


def prior(terms: Terms, events: Events) -> Learnt:
    """Of one new site."""
    return Learnt(
        weights=terms.products["mean"][None].copy(),
        covariance=kalman.packed(np.diag(terms.products["variance"]))[None],
        units=np.zeros(1, UNITS),
        spans=np.zeros((1, len(terms.columns)), SPAN),
        dispersion=tracker(None, terms.form["noise"][0])[None],
        events=events,
    )


def blank(horizon: int, terms: Terms) -> Memory:
    ticks = horizon + 1
    return Memory(
        weights=np.zeros((1, ticks, len(terms.products)), np.float32),
        units=np.zeros((1, ticks), UNITS),
        seen=np.zeros((1, ticks, len(terms.columns)), SEEN),
    )


def nothing_shared(horizon: int, size: int) -> Shared:
    ticks = horizon + 1
    return Shared(
        np.zeros((1, 3, size), np.float32), np.zeros((1, ticks, size), np.float32), np.full((1, ticks), NEVER)
    )
