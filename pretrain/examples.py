"""Training examples: synthetic series, passed through the product's own kernels."""

from typing import NamedTuple

import numba
import numpy as np

from flockcast.model.members.pretrained import inputs, memory
from flockcast.model.members.pretrained.skill import lead_for
from pretrain import series

LAST = 48  # readings of a series, among which it has its cutoffs
FAST_CUTOFFS = 8
SLOW_CUTOFFS = 20  # a slow series is short, and would be outnumbered
SPACING = 55  # readings for each further cutoff, since a long series costs more to make
STEPS = 4  # for a cutoff


class Examples(NamedTuple):
    """Cutoffs lie along the first axis, then steps. Values are in scales from the consensus."""

    cutoffs: np.ndarray
    leads: np.ndarray
    steps: np.ndarray
    distances: np.ndarray
    truth: np.ndarray  # NaN where the reading is missing
    floor: np.ndarray  # where zero lies, for a series that has never been negative


def draw(rng: np.random.Generator, count: int) -> Examples:
    each = (count, STEPS)
    examples = Examples(
        cutoffs=np.zeros((count, memory.CUTOFF_INPUTS), np.float32),
        leads=np.zeros((*each, memory.LEAD_INPUTS), np.float32),
        steps=np.zeros((*each, memory.STEP_INPUTS), np.float32),
        distances=np.zeros((*each, memory.SHOWN), np.float32),
        truth=np.zeros(each, np.float32),
        floor=np.zeros(each, np.float32),
    )
    filled = 0
    while filled < count:
        plan = series.plan(rng)
        cutoffs = _cutoffs(rng, max(plan.history, LAST), plan.slow)[: count - filled]
        readings = series.draw(rng, plan, max(plan.history, LAST) + plan.horizon)
        steps = _steps(rng, plan.horizon, len(cutoffs))
        _fill(memory.blank(plan.horizon, plan.seasons), readings, cutoffs, steps, examples, filled)
        filled += len(cutoffs)
    return examples


def _cutoffs(rng: np.random.Generator, history: int, slow: bool) -> np.ndarray:
    late = history - 1 - rng.choice(LAST, SLOW_CUTOFFS if slow else FAST_CUTOFFS, replace=False)
    return np.union1d(late, rng.integers(history, size=(history - LAST) // SPACING))


def _steps(rng: np.random.Generator, horizon: int, cutoffs: int) -> np.ndarray:
    """Half are uniform up to the horizon, and half uniform in their logarithm."""
    share = rng.random((cutoffs, STEPS))
    share[:, ::2] = 1 + share[:, ::2] * horizon
    share[:, 1::2] = (horizon + 1) ** share[:, 1::2] ** 1.3
    return share.astype(np.int64)


@numba.njit(error_model="numpy")
def _fill(sites, readings, cutoffs, steps, examples, first):
    site, guesses = memory.site_view(sites, 0), np.zeros(memory.PLAIN + memory.MOST_SEASONS * memory.SEASONAL)
    taken = 0
    for number, cutoff in enumerate(cutoffs):
        for reading in readings[taken : cutoff + 1]:
            inputs.take_reading(site, reading, guesses)
        taken = cutoff + 1
        shown = inputs.shown_seasons(site)
        inputs.describe_cutoff(site, shown, examples.cutoffs[first + number])
        for i, step in enumerate(steps[number]):
            at, lead = (first + number, i), lead_for(site, step)
            inputs.describe_lead(site, shown, lead, examples.leads[at])
            consensus, scale = inputs.describe_step(
                site, shown, lead, step, guesses, examples.distances[at], examples.steps[at]
            )
            # Nothing but zeros gives no unit to forecast in.
            blind = site.series["moves"] == 0 and site.series["reading"] == 0
            truth = (readings[cutoff + step] - consensus) / scale
            examples.truth[at] = np.nan if blind or np.isnan(truth) else min(max(truth, -1e4), 1e4)
            examples.floor[at] = max(-consensus / scale, -1e6) if site.series["lowest"] >= 0 else -1e6
