"""What the pre-trained voice remembers of each site, and the scratch that it works in."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from flockcast.kernels.compiler import helper, kernel

PLAIN, SEASONAL = 12, 18  # the guesses that need no season, and those that each season adds
MOST_SEASONS = 4
SHOWN = PLAIN + 2 * SEASONAL  # the network sees two seasons

# Scoring the guesses at every step would cost horizon² in memory. A step borrows the scores of an anchor near it.
ANCHORS = (1, 3, 9, 27)
FIRST_STEPS = (1, 2, 6, 18)  # the first step that each anchor serves

# The network's sizes. It has four kinds of input, from that of each reading to that of each step ahead.
UNITS, WIDE, NARROW, OUTPUTS = 48, 160, 96, 128
CONTEXT = 16
READING_INPUTS = 16
CUTOFF_INPUTS = SHOWN + CONTEXT
ANCHOR_INPUTS = 2 * SHOWN + CONTEXT
STEP_INPUTS = SHOWN + CONTEXT
BATCH = 6  # steps decoded at once

_BORROWED = 10  # scores that borrowed skills count for
_PER_ANCHOR = (len(ANCHORS),)

SERIES = np.dtype(
    [
        ("steps", "i8"),  # since the first reading, which is step 1
        ("gap", "i8"),  # since the latest reading
        ("moves", "i8"),  # readings that differed from the one before
        ("reading", "f8"),  # the latest
        ("lowest", "f8"),
        ("highest", "f8"),
        ("strays", "i8"),  # readings in a row that lie far outside the range that came before them
        ("settled_lowest", "f8"),  # that range
        ("settled_highest", "f8"),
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
        ("scored", "i8", (*_PER_ANCHOR, 1 + MOST_SEASONS)),  # how often each block of guesses has been
        ("scale", "f8", _PER_ANCHOR),  # the root mean square error of the best guess
        ("mass", "f8", _PER_ANCHOR),  # the sum of the consensus's weights
        # The consensus's errors over the scale: mean squares, mean sizes and means.
        ("power", "f8", _PER_ANCHOR),
        ("size", "f8", _PER_ANCHOR),
        ("recent_size", "f8", _PER_ANCHOR),
        ("bias", "f8", _PER_ANCHOR),
        ("output", "f4", (UNITS,)),  # the LSTM's
        ("cell", "f4", (UNITS,)),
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

# Of each guess at each anchor: its mean square error; the best guess's over that; and, of its distance from the
# consensus, the mean square and the mean product with the consensus's error.
ERROR, MERIT, DISSENT, FORESIGHT = range(4)

WORK = np.dtype(
    [
        ("guesses", "f8", (PLAIN + MOST_SEASONS * SEASONAL,)),
        ("consensus", "f8", (BATCH,)),
        ("scale", "f8", (BATCH,)),
        ("reading", "f4", (1, READING_INPUTS + UNITS)),
        ("gates", "f4", (1, 4 * UNITS)),
        ("cutoff", "f4", (1, CUTOFF_INPUTS + UNITS)),
        ("anchor", "f4", (1, ANCHOR_INPUTS)),
        ("step", "f4", (BATCH, STEP_INPUTS)),
        ("distances", "f4", (BATCH, SHOWN)),
        ("of_cutoff", "f4", (1, WIDE)),
        ("of_anchor", "f4", (1, WIDE)),
        ("given", "f4", (BATCH, WIDE)),
        ("priors", "f4", (BATCH, SHOWN)),
        ("wide", "f4", (BATCH, WIDE)),
        ("narrow", "f4", (BATCH, NARROW)),
        ("outputs", "f4", (BATCH, OUTPUTS)),
    ]
)


class Memory(NamedTuple):
    """Sites lie along the first axis of each array. A new site is all zeros."""

    series: np.ndarray  # SERIES
    cycles: np.ndarray  # a CYCLE for each season
    phases: np.ndarray  # a PHASE for each step of each season
    skills: np.ndarray  # by anchor, then ERROR to FORESIGHT, then guess
    pending: np.ndarray  # for each anchor, a ring of the guesses that await their reading, with their consensus last


class Site(NamedTuple):
    """A view of one site's memory."""

    seasons: np.ndarray
    series: np.void
    cycles: np.ndarray
    phases: np.ndarray
    skills: np.ndarray
    pending: np.ndarray


def blank(sites: int, horizon: int, seasons: Sequence[int] | np.ndarray) -> Memory:
    if len(seasons) > MOST_SEASONS:
        raise ValueError(f"the pre-trained network takes at most {MOST_SEASONS} seasons, not {len(seasons)}")
    anchors = [anchor for anchor, first in zip(ANCHORS, FIRST_STEPS, strict=True) if first <= horizon]
    guesses = PLAIN + SEASONAL * len(seasons)
    return Memory(
        series=np.zeros(sites, SERIES),
        cycles=np.zeros((sites, len(seasons)), CYCLE),
        phases=np.zeros((sites, sum(seasons)), PHASE),
        skills=np.zeros((sites, len(anchors), 4, guesses)),
        pending=np.zeros((sites, sum(anchors), guesses + 1)),
    )


def lengthen(short: Memory, long: Memory) -> None:
    """Copy a memory into one for a horizon that is no shorter. A new anchor starts from the last one's skills."""
    anchors = short.skills.shape[1]
    long.series[:] = short.series
    long.cycles[:] = short.cycles
    long.phases[:] = short.phases
    long.skills[:] = short.skills[:, -1:]
    long.skills[:, :anchors] = short.skills
    long.pending[:] = np.nan  # no guess was made
    long.pending[:, : short.pending.shape[1]] = short.pending
    new = slice(anchors, long.skills.shape[1])
    for field in ("scored", "scale", "mass", "power", "size", "recent_size", "bias"):
        long.series[field][:, new] = short.series[field][:, anchors - 1, None]
    long.series["scored"][:, new] = long.series["scored"][:, new].clip(max=_BORROWED)


@kernel
def workspace(horizon: int) -> np.ndarray:
    """Scratch for one thread. Steps are decoded a batch at a time, so every horizon needs the same."""
    return np.zeros(1, WORK)


@numba.njit(inline="always")  # Numba cannot return a tuple that holds a record
def site_view(memory: Memory, site: int, seasons: np.ndarray) -> Site:
    return Site(
        seasons,
        memory.series[site],
        memory.cycles[site],
        memory.phases[site],
        memory.skills[site],
        memory.pending[site],
    )


@helper
def forget(memory: Memory, site: int) -> None:
    """Make the site new again."""
    _clear(memory.series[site : site + 1].view(np.uint8))
    _clear(memory.cycles[site].view(np.uint8))
    _clear(memory.phases[site].view(np.uint8))
    _clear(memory.skills[site].view(np.uint8))
    _clear(memory.pending[site].view(np.uint8))


@helper
def _clear(array: np.ndarray) -> None:
    for i in range(array.size):
        array.flat[i] = 0
