"""What must hold of a saved model before room is made for it, and before a kernel, which checks no bounds, reads it."""

import numpy as np

from flockcast import limits
from flockcast.core.design import Design
from flockcast.core.state import State
from flockcast.errors import whole
from flockcast.storage import Tree

LONGEST_LOG = 100_000
WIDEST = 64  # columns of one covariate


def check_sizes(design: Design, log: int | None, sites: Tree) -> None:
    """They are within the limits, and a saved site has arrays to match, so a small file cannot ask for much memory."""
    whole("its horizon", design.horizon, 1, limits.HORIZON)
    whole("its number of units", design.hidden, 0, 1_000)
    whole("its log", 1 if log is None else log, 1, LONGEST_LOG)
    limits.check("its number of seasons", len(design.seasons), limits.SEASONS)
    limits.check("its number of covariates", len(design.covariates), limits.COVARIATES)
    for season in design.seasons:
        whole("its season", season, 2, limits.SEASON)
    for covariate in design.covariates:
        whole("a covariate's width", covariate.width, 1, WIDEST)
    if design.calendar and min(design.calendar.step, design.calendar.scale) < 1:
        raise ValueError("its calendar has no step")
    if sites and not _fits(design, next(iter(sites.values()))["arrays"]):
        raise ValueError("its arrays do not fit the model")


def check_places(site: State, seasons: np.ndarray) -> None:
    """The few saved numbers that kernels use as places in other arrays."""
    for memory in (site.past.direct, site.past.remainder):
        if memory.cycles.size and memory.series["steps"][0]:
            starts, phases = memory.cycles["start"][0], memory.cycles["phase"][0]
            if ((starts != seasons.cumsum() - seasons) | (phases < 0) | (phases >= seasons)).any():
                raise ValueError("its seasons do not fit the model")
    visits = site.learnt.spikes
    if ((visits["count"] < 0) | (visits["count"] > visits["ticks"].shape[-1])).any():
        raise ValueError("its dates do not fit the model")


def _fits(design: Design, arrays: Tree) -> bool:
    rings, weights = arrays["past"]["rings"], arrays["learnt"]["filters"]["first"]["weights"]
    _, ticks, seasons = rings["phases"]["visits"].shape
    return (
        rings["variances"].shape == (1, design.horizon)
        and rings["covariates"]["value"].shape[2] == len(design.columns)
        and seasons == len(design.seasons)
        and ticks > max(design.seasons, default=0)
        and (not design.compiled or weights.shape[-1] > 4 * design.hidden**2)
    )
