"""What passes from stage to stage: a few hundred rows, and the queries that go with each.

A *query* is one step ahead of one cutoff. A row's first queries are its *labels*: for each band, the forecast of this
row from an earlier cutoff, to be learnt from. The rest are its *questions*, about the steps that follow it.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.bundles import Bundle
from flockcast.kernels.levels import LEVELS
from flockcast.model.design import Design
from flockcast.model.stages.covariates import COVARIATE
from flockcast.readings.calendar.dates import DATE

QUERIES = 768  # in a batch, unless one row has more

ROW = np.dtype(
    [
        ("site", "i8"),
        ("tick", "i8"),
        ("clock", "i8"),  # the tick, as the site's own clock counts it
        ("age", "i8"),  # ticks since the site started or restarted; -1 until it has a reading
        ("labels", "i8"),  # the places of its first label,
        ("questions", "i8"),  # of its first question,
        ("end", "i8"),  # and of the next row's queries
        ("out", "i8"),  # its place in the forecasts
        ("actual", "f8"),  # the reading as it came
        ("reading", "f8"),  # what members are to learn: NaN if it is missing or doubted, and less any recurring event
        ("scale", "f8"),  # the size of a usual move
        ("common", "i8"),  # the place of the common part that it may read, or `common.NONE`
        ("flock_rows", "f8"),  # that this has seen of each site
        ("cohort", "i8"),  # see `common.cohort`
        ("thinning", "i8"),  # one row in so many teaches each later band,
        ("key", "u8"),  # drawn by this
        ("alert", "i8"),  # see `screening`
        ("cleared", "i8"),
        ("suspect", "?"),
        ("new", "?"),  # false where the last row is only asked again, which must change nothing
        ("fresh", "?"),  # false where weights have learnt the row before, and only the past is to follow it
        ("restart", "?"),  # whether all before it is to be forgotten
        ("negative", "?"),  # whether any reading has been
        ("in_crowd", "?"),  # whether its group has `common.CROWD` sites
        ("whole", "?"),  # whether every reading has been a whole number
        ("shut", "?"),  # whether a known covariate says that it is nothing; see `closures`
        ("held", "?"),  # whether it is stuck, or goes on with a leap
        ("explained", "?"),  # whether it is a holiday, or a known covariate has an unusual value
    ],
    align=True,
)
QUERY = np.dtype(
    [
        ("cutoff", "i8"),
        ("step", "i8"),
        ("band", "i8"),
        ("age", "i8"),  # the site's, at the cutoff
        ("reading", "f8"),  # what came; NaN in a question, and in a label that is not to be learnt from
        ("factor", "f8"),  # a closure or a recurring event multiplies each member's forecast by this,
        ("offset", "f8"),  # and adds this
        ("held", "f8"),  # a leap or a standstill that members have not seen,
        ("hold", "f8"),  # the chance that it lasts until this step,
        ("held_moves", "?"),  # and whether it is a leap
        ("floor", "f8"),
        ("hour", "i8"),  # which part of the first season it is for
        ("forecast", "f8"),  # the stack's,
        ("alone", "f8"),  # and the same without what comes from other sites
        ("disagreement", "f8"),  # the members' mean distance from it
        ("spread_from", "f8"),  # the mean forecast of the members that give quantiles
        ("width", "f8"),  # the expected absolute error, and
        ("shape", "f4", (len(LEVELS),)),  # each quantile's distance from the forecast, in widths
        ("shares", "?"),  # whether the common part may answer: it may have seen other sites' later rows
        ("untried", "?"),  # whether a known covariate moves, which it never has at this site
        ("sparse", "?"),  # whether many readings are zero
        ("varies", "?"),  # false at a time of day whose value is constant, where no interval can be judged
    ],
    align=True,
)
SIZE = np.dtype(
    [
        ("rows", "i8"),
        ("run", "i8"),  # how far through the panel's runs the batches have come,
        ("done", "i8"),  # and through that run's rows
        ("stop", "i8"),  # the run before which they end
        ("most", "i8"),  # rows of one site in a batch
        ("new", "?"),  # whether the rows are to be learnt, or only asked about
    ],
    align=True,
)


class Batch(NamedTuple):
    size: np.ndarray  # one SIZE
    bands: np.ndarray
    priors: np.ndarray  # by column; see `stage.PRIOR`
    history: np.ndarray  # of all sites; see `history`
    links: np.ndarray  # `common.LINK`, of all sites
    rows: np.ndarray  # ROW
    covariates: np.ndarray  # COVARIATE, by row and covariate: the statistics as they stand after the row
    ahead: np.ndarray  # by row and step: how many ticks of the site's own clock it lies ahead
    fitted: np.ndarray  # by row and column: a member's own account of the row, for later members
    queries: np.ndarray  # QUERY
    dates: np.ndarray  # by query: of the time being forecast, by the site's clock
    known: np.ndarray  # by query and known covariate: its value at that time, as seen from the cutoff
    forecasts: np.ndarray  # by query and column. NaN abstains
    spreads: np.ndarray  # by query, column and level: a quantile less the forecast, from members that give one


def empty(
    design: Design, bands: np.ndarray, priors: np.ndarray, history: np.ndarray, links: np.ndarray, rows: int
) -> Batch:
    each = len(bands) + design.horizon
    queries = max(min(QUERIES, rows * each), each)
    return Batch(
        size=np.zeros(1, SIZE),
        bands=bands,
        priors=priors,
        history=history,
        links=links,
        rows=np.zeros(rows, ROW),
        covariates=np.zeros((rows, len(design.columns)), COVARIATE),
        ahead=np.zeros((rows, design.horizon), np.int32),
        fitted=np.zeros((rows, len(priors))),
        queries=np.zeros(queries, QUERY),
        dates=np.zeros(queries, DATE),
        known=np.zeros((queries, len(design.known_columns))),
        forecasts=np.zeros((queries, len(priors))),
        spreads=np.zeros((queries, len(priors), len(LEVELS))),
    )


class Arguments(Bundle):
    """All that one stage works on.

    Kernels read its `batch`; the stage's `plan`, `past`, `learnt`, `log`, `common` and `workspace`; and its first
    `column`. An optional stage also has the arrays that are `attached`, and may read the `stacks`.
    """
