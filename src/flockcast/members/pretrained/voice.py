"""The two things that the core asks of the network. Both are called from kernels."""

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.members.pretrained import inputs
from flockcast.members.pretrained.memory import BATCH, Memory, forget, site_view
from flockcast.members.pretrained.network import Network, decode, prepare_row, read_anchor, read_cutoff, remember
from flockcast.members.pretrained.skill import anchor_for

# A series starts afresh after so many changing readings in a row, each so many of its ranges outside that range.
_STRAYS, _RANGES = 5, 8
_SETTLED = 12  # the moves that it takes to have a range


@inline
def _has_moved_away(series: np.void, reading: float) -> bool:
    """Whether the past says nothing of the present, as after a change of unit. A flat outage does not count."""
    if not np.isfinite(reading) or reading == series["reading"]:
        return False
    if series["strays"] == 0:
        series["settled_lowest"] = series["lowest"]
        series["settled_highest"] = series["highest"]
    lowest, highest = series["settled_lowest"], series["settled_highest"]
    far = max(lowest - reading, reading - highest) > _RANGES * (highest - lowest)
    series["strays"] = series["strays"] + 1 if far and series["moves"] >= _SETTLED else 0
    return series["strays"] >= _STRAYS


@helper
def record(network: Network, memory: Memory, site: int, seasons: np.ndarray, reading: float, work: np.ndarray) -> None:
    """Take the site's next step. NaN is a missing reading, and the steps before the first reading are not counted."""
    state = site_view(memory, site, seasons)
    if _has_moved_away(state.series, reading):
        forget(memory, site)
    if state.series["steps"] or np.isfinite(reading):
        inputs.take_reading(state, reading, work[0]["reading"][0])
        remember(network, state.series, work[0])


@helper
def forecast(
    network: Network, memory: Memory, site: int, seasons: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """Fill a row of `out` for each step after the last recorded: the forecast, and then the quantile at each level."""
    state, scratch = site_view(memory, site, seasons), work[0]
    if state.series["steps"] == 0:
        for step in range(len(out)):
            for i in range(out.shape[1]):
                out[step, i] = 0.0
        return
    shown = inputs.shown_seasons(state)
    inputs.describe_cutoff(state, shown, scratch["cutoff"][0])
    read_cutoff(network, state.series, scratch)
    described = -1
    for done in range(0, len(out), BATCH):
        batch = out[done : done + BATCH]
        for row in range(len(batch)):
            step = done + row + 1
            anchor = anchor_for(state, step)
            if anchor != described:
                inputs.describe_anchor(state, shown, anchor, scratch["anchor"][0])
                read_anchor(network, scratch)
                described = anchor
            scratch["consensus"][row], scratch["scale"][row] = inputs.describe_step(
                state, shown, anchor, step, scratch["guesses"][:], scratch["distances"][row], scratch["step"][row]
            )
            prepare_row(scratch, row)
        decode(network, scratch, batch)
