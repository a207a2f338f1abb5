"""Training examples: synthetic series, passed through the product's own kernels."""

from typing import NamedTuple

import numba
import numpy as np

from flockcast.members.pretrained import inputs, memory
from flockcast.members.pretrained.skill import anchor_for
from pretrain import series

WINDOW = 48  # the readings that the LSTM is run over
SETTLING = 12  # of those, how many pass before the first cutoff, in a window that opens in mid-series
CUTOFFS = 8  # in a window
STEPS = 4  # for a cutoff


class Examples(NamedTuple):
    """Windows lie along the first axis, then cutoffs, then steps. Values are in scales from the consensus."""

    readings: np.ndarray
    opening: np.ndarray  # whether the window opens its series
    places: np.ndarray  # of the cutoffs in the window
    cutoffs: np.ndarray
    anchors: np.ndarray
    steps: np.ndarray
    distances: np.ndarray
    truth: np.ndarray  # NaN where the reading is missing
    floor: np.ndarray  # where zero lies, for a series that has never been negative


def draw(rng: np.random.Generator, windows: int) -> Examples:
    each = (windows, CUTOFFS, STEPS)
    examples = Examples(
        readings=np.zeros((windows, WINDOW, memory.READING_INPUTS), np.float32),
        opening=np.zeros(windows, bool),
        places=np.zeros((windows, CUTOFFS), np.int64),
        cutoffs=np.zeros((windows, CUTOFFS, memory.CUTOFF_INPUTS), np.float32),
        anchors=np.zeros((*each, memory.ANCHOR_INPUTS), np.float32),
        steps=np.zeros((*each, memory.STEP_INPUTS), np.float32),
        distances=np.zeros((*each, memory.SHOWN), np.float32),
        truth=np.zeros(each, np.float32),
        floor=np.zeros(each, np.float32),
    )
    work, filled = memory.workspace(1), 0
    while filled < windows:
        plan = series.plan(rng)
        starts = _starts(rng, plan.history)[: windows - filled]
        readings = series.draw(rng, plan, starts[-1] + WINDOW + plan.horizon)
        count = len(starts)
        order = rng.random((count, WINDOW))
        order[starts > 0, :SETTLING] = 1
        examples.places[filled : filled + count] = np.sort(np.argsort(order)[:, :CUTOFFS])
        examples.opening[filled] = starts[0] == 0
        steps = _steps(rng, plan.horizon, count)
        site = memory.blank(1, plan.horizon, plan.seasons)
        _fill(site, np.array(plan.seasons, np.int64), readings, starts, steps, work, examples, filled)
        filled += count
    return examples


def _starts(rng: np.random.Generator, history: int) -> np.ndarray:
    """A long series costs more to make, so it gives several windows."""
    last = max(history - WINDOW, 0)
    count = 1 + history // 250
    return last - WINDOW * np.sort(np.append(0, 1 + rng.permutation(max(last // WINDOW - 1, 0))[: count - 1]))[::-1]


def _steps(rng: np.random.Generator, horizon: int, windows: int) -> np.ndarray:
    """Half are uniform up to the horizon, and half uniform in their logarithm."""
    share = rng.random((windows, CUTOFFS, STEPS))
    share[..., ::2] = 1 + share[..., ::2] * horizon
    share[..., 1::2] = (horizon + 1) ** share[..., 1::2] ** 1.3
    return share.astype(np.int64)


@numba.njit(error_model="numpy")
def _fill(sites, seasons, readings, starts, steps, work, examples, first):
    site, scratch = memory.site_view(sites, 0, seasons), work[0]
    now = 0
    for window in range(len(starts)):
        row, cutoff = first + window, 0
        for place in range(now - starts[window], WINDOW):
            inputs.take_reading(site, readings[now], examples.readings[row, max(place, 0)])
            if cutoff < CUTOFFS and examples.places[row, cutoff] == place:
                shown = inputs.shown_seasons(site)
                inputs.describe_cutoff(site, shown, examples.cutoffs[row, cutoff])
                for i in range(STEPS):
                    at, step = (row, cutoff, i), steps[window, cutoff, i]
                    anchor = anchor_for(site, step)
                    inputs.describe_anchor(site, shown, anchor, examples.anchors[at])
                    consensus, scale = inputs.describe_step(
                        site, shown, anchor, step, scratch["guesses"][:], examples.distances[at], examples.steps[at]
                    )
                    # Nothing but zeros gives no unit to forecast in.
                    blind = site.series["moves"] == 0 and site.series["reading"] == 0
                    truth = (readings[now + step] - consensus) / scale
                    examples.truth[at] = np.nan if blind or np.isnan(truth) else min(max(truth, -1e4), 1e4)
                    examples.floor[at] = max(-consensus / scale, -1e6) if site.series["lowest"] >= 0 else -1e6
                cutoff += 1
            now += 1
