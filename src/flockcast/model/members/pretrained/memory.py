"""What the pre-trained network remembers of each site."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from flockcast.kernels.compiler import helper
from flockcast.kernels.records import clear, floats
from flockcast.model.members.pretrained import growth

LINEAR = 12  # guesses from averages and lines
PLAIN, SEASONAL = LINEAR + growth.GUESSES, 18  # the guesses that need no season, and those that each season adds
MOST_SEASONS = 4
SHOWN = PLAIN + 2 * SEASONAL  # the network sees two seasons

# Scoring the guesses at every step would cost horizon² in memory. So they are scored at these lead times,
# and a step takes the scores of one near it.
LEADS = (1, 3, 9, 27)
FIRST_STEPS = (1, 2, 6, 18)  # the first step that each lead serves

# The network has three kinds of input: of the cutoff, of a lead time, and of a step ahead.
CONTEXT = 16
LATEST = 16  # inputs that describe the latest reading
MARKS = 8  # running quantiles and extremes of the readings, and zero
TRAITS = 4  # inputs that say how steadily the series grows
CUTOFF_INPUTS = SHOWN + CONTEXT + LATEST + TRAITS
LEAD_INPUTS = 2 * SHOWN + CONTEXT
STEP_INPUTS = SHOWN + CONTEXT + MARKS

_INHERITED = 10  # scores that the skills of a shorter lead count for
_PER_LEAD = (len(LEADS),)

SERIES = np.dtype(
    [
        ("steps", "i8"),  # since the first reading, which is step 1
        ("gap", "i8"),  # since the latest reading
        ("moves", "i8"),  # readings that differed from the one before
        ("reading", "f8"),  # the latest
        ("lowest", "f8"),
        ("highest", "f8"),
        ("last", "f8"),  # the latest value: a reading, or the stand-in for a missing one
        ("previous", "f8"),
        ("levels", "f8", (5,)),  # moving averages, fast to slow
        ("trends", "f8", (3,)),  # moving averages of the change
        ("intercepts", "f8", (2,)),  # lines through the recent values
        ("slopes", "f8", (2,)),
        ("motion", "f8"),  # the mean square of the moves, which a flat stretch leaves alone
        ("variance", "f8"),
        ("zeros", "f8"),  # the share of readings that are zero
        ("repeats", "f8"),
        ("absences", "f8"),
        ("scored", "i8", (*_PER_LEAD, 1 + MOST_SEASONS)),  # how often each block of guesses has been
        ("scale", "f8", _PER_LEAD),  # the root mean square error of the best guess
        ("mass", "f8", _PER_LEAD),  # the sum of the consensus's weights
        # The consensus's errors over the scale: mean squares, mean sizes and means.
        ("power", "f8", _PER_LEAD),
        ("size", "f8", _PER_LEAD),
        ("recent_size", "f8", _PER_LEAD),
        ("bias", "f8", _PER_LEAD),
        ("marks", "f8", (MARKS,)),  # see `guesses.mark`
        ("scatter", "f8"),  # the usual distance from the running median
        ("latest", "f4", (LATEST,)),  # see `inputs.take_reading`
    ]
)

CYCLE = np.dtype(
    [
        ("start", "i8"),  # of its phases
        ("phase", "i8"),  # of the latest value
        ("change", "f8"),  # since a season ago
        ("drift", "f8"),  # moving averages of that change
        ("slow_drift", "f8"),
        ("level", "f8"),  # moving averages of the values
        ("slow_level", "f8"),
        ("over_fast", "f8"),  # moving averages of the values less a profile
        ("over_slow", "f8"),
        ("slow_over_slow", "f8"),
        ("fast_origin", "f8"),  # where the paths stood a season ago
        ("slow_origin", "f8"),
        ("surprise", "f8"),  # the part of the latest change that neither this season nor a shorter one explains
        ("excess", "f8"),  # the seasonally adjusted value less its moving averages
        ("slow_excess", "f8"),
        ("spread", "f8"),  # the means of these two fields over the phases
        ("miss", "f8"),
    ]
)

PHASE = np.dtype(
    [
        ("latest", "f8"),  # the values of the last three seasons
        ("second", "f8"),
        ("third", "f8"),
        ("fast", "f8"),  # profiles: moving averages over the seasons
        ("slow", "f8"),
        ("fast_path", "f8"),  # running sums of the mean change at each phase, which a trend does not bias
        ("slow_path", "f8"),
        ("spread", "f8"),  # the mean distance from the fast profile
        ("miss", "f8"),  # the mean size of the consensus's error at step 1
    ]
)

# Of each guess at each lead: its mean square error; the best guess's over that; and, of its distance from the
# consensus, the mean square and the mean product with the consensus's error.
ERROR, MERIT, DISTANCE, PRODUCT = range(4)

AGREED = floats("consensus", "unit")


class Memory(NamedTuple):
    """Sites lie along the first axis of each array."""

    seasons: np.ndarray
    series: np.ndarray  # SERIES
    cycles: np.ndarray  # a CYCLE for each season
    phases: np.ndarray  # a PHASE for each step of each season
    skills: np.ndarray  # by lead, then ERROR to PRODUCT, then guess
    growth: np.ndarray  # growth.GROWTH
    agreed: np.ndarray  # AGREED: for each lead, a ring of the forecasts that await their reading,
    distances: np.ndarray  # and of each guess's distance from those, in their unit. So fewer digits will do


class SiteMemory(NamedTuple):
    """A view of one site's memory."""

    seasons: np.ndarray
    series: np.void
    cycles: np.ndarray
    phases: np.ndarray
    skills: np.ndarray
    growth: np.void
    agreed: np.ndarray
    distances: np.ndarray


def blank(horizon: int, seasons: Sequence[int]) -> Memory:
    """Of one new site."""
    if len(seasons) > MOST_SEASONS:
        raise ValueError(f"the pre-trained network takes at most {MOST_SEASONS} seasons, not {len(seasons)}")
    leads = [lead for lead, first in zip(LEADS, FIRST_STEPS, strict=True) if first <= horizon]
    guesses = PLAIN + SEASONAL * len(seasons)
    return Memory(
        seasons=np.array([seasons], np.int64),
        series=np.zeros(1, SERIES),
        cycles=np.zeros((1, len(seasons)), CYCLE),
        phases=np.zeros((1, sum(seasons)), PHASE),
        skills=np.zeros((1, len(leads), 4, guesses)),
        growth=np.zeros(1, growth.GROWTH),
        agreed=np.zeros((1, sum(leads)), AGREED),
        distances=np.zeros((1, sum(leads), guesses), np.float32),
    )


def carry(old: Memory, new: Memory) -> None:
    """Into one with no shorter a horizon and no more seasons. A new lead starts from the last one's skills."""
    leads, seasons, guesses = old.skills.shape[1], new.seasons.shape[1], new.skills.shape[-1]
    new.seasons[:] = old.seasons[:, :seasons]
    new.series[:] = old.series
    new.cycles[:] = old.cycles[:, :seasons]
    new.phases[:] = old.phases[:, : new.phases.shape[1]]
    new.growth[:] = old.growth
    new.skills[:] = old.skills[:, -1:, :, :guesses]
    new.skills[:, :leads] = old.skills[..., :guesses]
    new.agreed["consensus"] = np.nan  # no guess was made
    new.agreed[:, : old.agreed.shape[1]] = old.agreed
    new.distances[:, : old.agreed.shape[1]] = old.distances[..., :guesses]
    later = slice(leads, new.skills.shape[1])
    for field in ("scored", "scale", "mass", "power", "size", "recent_size", "bias"):
        new.series[field][:, later] = old.series[field][:, leads - 1, None]
    new.series["scored"][:, later] = new.series["scored"][:, later].clip(max=_INHERITED)


@numba.njit(inline="always")  # Numba cannot return a tuple that holds a record
def site_view(memory: Memory, site: int) -> SiteMemory:
    return SiteMemory(
        memory.seasons[site],
        memory.series[site],
        memory.cycles[site],
        memory.phases[site],
        memory.skills[site],
        memory.growth[site],
        memory.agreed[site],
        memory.distances[site],
    )


@helper
def forget(memory: Memory, site: int) -> None:
    """Make the site new again. It keeps its seasons."""
    clear(memory.series[site : site + 1])
    clear(memory.cycles[site])
    clear(memory.phases[site, : _total(memory.seasons[site])])  # the rest were never written
    clear(memory.skills[site])
    clear(memory.growth[site : site + 1])
    clear(memory.agreed[site])
    clear(memory.distances[site])


@helper
def _total(seasons: np.ndarray) -> int:
    total = 0
    for season in seasons:
        total += season
    return total
