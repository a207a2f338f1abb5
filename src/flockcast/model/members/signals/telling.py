"""Making a site's signal from its row, and putting signals in the neighbours' inboxes."""

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.records import Record, clip, finite, towards, winsorised
from flockcast.model.members.signals.state import AHEAD, BIAS, ERROR, KEPT, LEVEL, LIMIT, MOVE, VALUES, Links, State
from flockcast.readings.fleet_clock import NEVER

RATE = 0.002  # of the scales
RECENT = 0.3  # the rate of the bias


@inline
def scaled(unit: Record, error: float) -> float:
    return error / np.sqrt(unit.square) if unit.square > 0 else 0.0


@inline
def rescale(unit: Record, error: float) -> None:
    error = winsorised(error, unit.square, 2 * LIMIT, unit.rows)
    unit.rows += 1
    unit.square = towards(unit.square, error * error, RATE, unit.rows)


@helper
def tell(state: State, site: int, tick: int, reading: float, error: float) -> None:
    """Make the signal of `tick`. `error` is the first step's, scaled and uncorrected. NaN is no reading."""
    teller, signal = state.tellers[site], state.said[site, tick % KEPT]
    teller.tick = tick
    signal.tick = tick
    error = clip(error, LIMIT) if finite(reading) else 0.0
    teller.bias += RECENT * (error - teller.bias)
    if not finite(reading):
        for value in range(VALUES):
            signal.values[value] = np.nan
        return
    signal.values[ERROR] = error
    signal.values[BIAS] = clip(teller.bias * np.sqrt(2 / RECENT - 1), LIMIT)  # so that its variance is 1 too
    signal.values[LEVEL] = _level(teller, reading)
    signal.values[MOVE] = 0.0


@inline
def expect(state: State, site: int, tick: int, move: float) -> None:
    """Complete the signal of `tick`, with the change that the site expects next, in usual moves."""
    signal = state.said[site, tick % KEPT]
    if finite(move) and finite(signal.values[ERROR]):
        signal.values[MOVE] = clip(move, LIMIT)


@helper
def start_afresh(state: State, site: int) -> None:
    """The site's scales belong to a past that is over. The weights are free of scale, so they still hold."""
    state.tellers[site].readings = 0
    for unit in state.units[site]:
        unit.rows = 0


@kernel
def deliver(state: State, links: Links, sites: np.ndarray, edges: np.ndarray, signals: np.ndarray) -> None:
    """Each signal comes along one of the edges, to one of the sites. They may be repeated, out of order or wild."""
    for number, signal in enumerate(signals):
        edge, kept = links.edges[edges[number]], links.inboxes[edges[number], signal.tick % KEPT]
        now = state.tellers[sites[number]].tick
        if signal.tick > edge.latest or edge.latest > now + AHEAD:
            edge.latest = signal.tick
        if now == NEVER or signal.tick > now + AHEAD or signal.tick <= kept.tick <= now + AHEAD:
            continue
        kept.tick = signal.tick
        sound = True
        for value in range(VALUES):
            sound &= abs(signal.values[value]) <= LIMIT  # no site in working order sends more
        for value in range(VALUES):
            kept.values[value] = signal.values[value] if sound else np.nan


@inline
def _level(teller: Record, reading: float) -> float:
    """In standard deviations from the long-run mean."""
    if teller.readings:
        reading = teller.mean + winsorised(reading - teller.mean, teller.variance, 2 * LIMIT, teller.readings)
    teller.readings += 1
    teller.mean = towards(teller.mean, reading, RATE, teller.readings) if teller.readings > 1 else reading
    square = (reading - teller.mean) ** 2
    teller.variance = towards(teller.variance, square, RATE, teller.readings) if teller.readings > 1 else 0.0
    return clip((reading - teller.mean) / np.sqrt(teller.variance), LIMIT) if teller.variance > 0 else 0.0
