"""What goes into the two verbs, what passes between their stages, and what comes out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import types
from numba.experimental import structref

from flockcast.core.calibration import LEVELS
from flockcast.core.history import WINDOW
from flockcast.core.state import Bound, Plan
from flockcast.kernels.compiler import kernel

RUN = np.dtype(  # successive ticks of one site
    [
        ("site", "i8"),
        ("tick", "i8"),  # the first
        ("count", "i8"),
        ("row", "i8"),  # the first one's place in the block's rows,
        ("date", "i8"),  # in its dates,
        ("out", "i8"),  # and in the forecasts
    ]
)


def batches(runs: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """The same runs, in the same order for each site, in groups of under twice `rows` rows."""
    pieces = -(-runs["count"] // rows)
    cut = runs.repeat(pieces)
    skipped = rows * (np.arange(len(cut)) - (pieces.cumsum() - pieces).repeat(pieces))
    for field in ("tick", "row", "date", "out"):
        cut[field] += skipped
    cut["count"] = np.minimum(cut["count"] - skipped, rows)
    groups = (cut["count"].cumsum() - 1) // rows
    return iter(np.split(cut, np.flatnonzero(np.diff(groups)) + 1) if len(cut) else ())


class Block(NamedTuple):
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


HEADER = np.dtype(
    [
        ("site", "i8"),
        ("tick", "i8"),
        ("out", "i8"),
        ("alert", "i8"),  # of `suspects`, and
        ("actual", "f8"),  # the reading that raised it
        ("asks", "?"),  # a question looks ahead from this tick; any other sample looks back from it, for a label
        ("fresh", "?"),
        ("believed", "?"),  # whether it brings a reading to learn
    ],
    align=True,
)
FRAME = np.dtype(  # one step of one sample, in the reading's unit
    [
        ("origin", "f8"),  # a head predicts the change from here,
        ("scale", "f8"),  # over this
        ("voice", "f8"),  # the blend of the pre-trained network and the effects
        ("own", "f8"),  # the heads' forecasts; NaN where they have none
        ("shared", "f8"),
        ("borrowed", "f8"),  # what the flock's effects would add to the site's own, or NaN
        ("alone", "f8"),  # the blend without the shared heads and the flock's effects,
        ("together", "f8"),  # and with them
        ("hint", "f8"),  # what the neighbours' signals add to that
        ("floor", "f8"),
        ("width", "f8"),
        ("reading", "f8"),  # what came; NaN unless it is to be learnt from
        ("label", "f8"),  # the same, as a head's prediction
        ("hour", "i8"),  # which part of the first season it is for
        ("shape", "f4", (len(LEVELS),)),
        ("sparse", "?"),  # whether many readings are zero
        ("warm", "?"),  # whether the heads' features mean anything
        ("varies", "?"),  # false at a time of day whose value is constant, where no interval can be judged
    ],
    align=True,
)


class Samples(NamedTuple):
    headers: np.ndarray  # HEADER
    frames: np.ndarray  # FRAME, by sample and step
    sequences: np.ndarray
    first: np.ndarray
    later: np.ndarray


def no_samples(plan: Plan, count: int) -> Samples:
    return Samples(
        headers=np.empty(count, HEADER),
        frames=np.empty((count, plan.horizon), FRAME),
        sequences=np.empty((count, WINDOW, plan.inputs), np.float32),
        first=np.empty((count, plan.first_width), np.float32),
        later=np.empty((count, plan.horizon - 1, plan.later_width), np.float32),
    )


class Wanted(NamedTuple):
    positions: np.ndarray  # of the interval's two ends and then each quantile; see `quantiles.positions`
    one_sided: float  # the position of the upper end, where nothing can fall below the lower
    minimum: float
    maximum: float


FORECAST, LOWER, UPPER, QUANTILES = range(4)  # along the first axis of bands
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
    alone: np.ndarray  # each row's forecast of the first step, without the shared heads
    verdicts: np.ndarray  # VERDICT, by row


def nothing_issued(plan: Plan, wanted: Wanted, rows: int) -> Issued:
    return Issued(np.empty((1 + len(wanted.positions), rows, plan.horizon)), np.empty(rows), np.empty(rows, VERDICT))


@structref.register
class _TaskType(types.StructRef):
    pass


class Task(structref.StructRefProxy):
    """All that the stages of a verb work on, as one value, so that it is unpacked once."""

    bound: Bound
    block: Block
    samples: Samples
    wanted: Wanted
    issued: Issued


structref.define_proxy(Task, _TaskType, ["bound", "block", "samples", "wanted", "issued"])


@kernel
def task(bound: Bound, block: Block, samples: Samples, wanted: Wanted, issued: Issued) -> Task:
    return Task(bound, block, samples, wanted, issued)
