"""Rings by tick, by which a member recalls a label's forecast as of its cutoff.

A member keeps how things stood at each of the last ticks, and forecasts from that. One whose memory is too large for
that keeps its forecasts instead; see `bands.place`.
"""

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.kernels.records import Record


def ring_length(least: int) -> int:
    """A power of two, which spares `slot` a division."""
    return 1 << (least - 1).bit_length()


@inline
def slot(tick: int, length: int) -> int:
    return tick % length if length & (length - 1) else tick & (length - 1)


@inline
def as_of(ring: np.ndarray, tick: int) -> Record:
    return ring[slot(tick, len(ring))]


@inline
def carried_to(ring: np.ndarray, tick: int) -> Record:
    """The record of `tick`, made a copy of the one before."""
    ring[slot(tick, len(ring))] = as_of(ring, tick - 1)
    return as_of(ring, tick)
