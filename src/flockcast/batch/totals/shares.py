"""What some sites add to a total. Every field is a sum over sites, so the shares of several blocks can be added."""

from functools import cache

import numpy as np

from flockcast.batch.replay.stretch import Completed, Stretch
from flockcast.batch.totals.total_bands import SUM, Spreader
from flockcast.model.panels import VERDICT
from flockcast.options.model import Outputs

QUORUM = 0.8  # of the sites that count, which must have a reading for a total to have an `actual`, and to learn from it
TOGETHER = 0.5  # the correlation of the sites' errors that the band starts from

_OF_A_TICK = (
    "sites",  # that count,
    "read",  # those of them that have a reading,
    "actual",  # and the sum of those. Only these three go on for a horizon past the last cutoff
    "trusted",  # sites whose reading is not suspect,
    "usable",  # nor censored
    "completed",  # the readings, with what was likely in place of the others
)
_OF_A_STEP = (
    "forecast",
    "deviation",
    "variance",
    "negative",  # sites whose band goes below zero
    "least",  # the sums of the bounds, if there are any
    "greatest",
    "scored",  # usable sites that counted in the forecast of this tick from so many steps before,
    "outcome",  # the completed readings of all that counted then,
    "their_error",  # and the compared forecast's error there
)


def blank(ticks: int, horizon: int) -> np.ndarray:
    return np.zeros(ticks, _dtype(horizon))


def as_floats(share: np.ndarray) -> np.ndarray:
    """A view by tick and number, to add or to store."""
    return share.view(float).reshape(len(share), -1)


def from_floats(floats: np.ndarray, horizon: int) -> np.ndarray:
    return floats.view(_dtype(horizon)).reshape(len(floats))


def total(share: np.ndarray, through: int, spreader: Spreader, outputs: Outputs) -> Stretch:
    """Of all its sites' share, whose last cutoff is `through`. The spreader learns from it."""
    own = share[: len(share) - share["forecast"].shape[1]]
    start, count = through + 1 - len(own), len(own)
    learnt = np.where(_has_quorum(own["trusted"], own), own["completed"], np.nan)
    summed = sums(own, outputs)
    bands = spreader.observe(start, learnt, summed, outputs)
    bands[:, own["sites"] == 0] = np.nan
    return Stretch(
        start=start,
        bands=bands,
        readings=np.where(_has_quorum(share["read"], share), share["actual"], np.nan),
        censored=np.zeros(count, bool),
        verdicts=np.zeros(count, VERDICT),
        alone=np.full(count, np.nan),
        completed=Completed(
            readings=np.where(own["usable"] > 0, own["completed"], np.nan),
            by_step=np.where(own["scored"] > 0, own["outcome"], np.nan),
            their_errors=own["their_error"].copy(),
        ),
        bounds=bounds(summed, outputs),
    )


def sums(share: np.ndarray, outputs: Outputs) -> np.ndarray:
    """SUM, by cutoff and step."""
    found = np.empty(share["forecast"].shape, SUM)
    found["forecast"] = share["forecast"]
    found["deviation"] = np.sqrt(TOGETHER * share["deviation"] ** 2 + (1 - TOGETHER) * share["variance"])
    found["minimum"], found["maximum"] = np.where(share["negative"] > 0, -np.inf, 0.0), np.inf
    if outputs.is_bounded:
        found["minimum"] = np.where(np.isfinite(share["least"]), share["least"], found["minimum"])
        found["maximum"] = share["greatest"]
    return found


def bounds(summed: np.ndarray, outputs: Outputs) -> np.ndarray | None:
    return np.stack([summed["minimum"], summed["maximum"]]) if outputs.is_bounded else None


def _has_quorum(present: np.ndarray, share: np.ndarray) -> np.ndarray:
    return present >= np.maximum(QUORUM * share["sites"], 1)


@cache
def _dtype(horizon: int) -> np.dtype:
    return np.dtype([*((name, float) for name in _OF_A_TICK), *((name, float, (horizon,)) for name in _OF_A_STEP)])
