"""Bands of steps: 1, 2, 3-4, 5-7, 8-12 and so on, each ending at about 1.5 times its start.

The steps of a band share all that is learnt. Each row teaches a band through one of its steps, so learning costs the
logarithm of the horizon. That step is drawn from the seed and the tick alone, whatever forecasts are asked for.
"""

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.kernels.noise import branch
from flockcast.kernels.records import Record
from flockcast.model.rings import slot

BAND = np.dtype(
    [
        ("first", "i8"),
        ("last", "i8"),
        ("middle", "i8"),
        ("start", "i8"),  # of its part of a ring; see `place`
        ("key", "u8"),  # of its draws
    ]
)


def bands(horizon: int, seed: int = 0) -> np.ndarray:
    """A longer horizon has the same bands, but for the last."""
    found: list[tuple[int, ...]] = []
    first = start = 0
    while (first := found[-1][1] + 1 if found else 1) <= horizon:
        last = min(first if first < 3 else first * 3 // 2, horizon)
        found.append((first, last, (first + last) // 2, start, (seed * 1000 + first) % 2**64))
        start += last
    return np.array(found, BAND)


def places(bands: np.ndarray) -> int:
    """How many `place` may give."""
    return int(bands["last"].sum())


@inline
def drawn(band: Record, tick: int) -> int:
    """The step through which the reading at `tick` teaches the band."""
    bits = np.int64(branch(band.key, tick) >> np.uint64(32))
    return band.first + (bits * (band.last - band.first + 1) >> 32)


@inline
def is_taught(band: Record, tick: int, row: Record) -> bool:
    """Whether the site's reading at `tick` teaches the band at all, where it thins its rows. Each teaches the first.

    Each site draws its own ticks. If all drew the same, the flock would take the chance events of those for rules.
    """
    if row.thinning == 1 or band.first == 1:
        return True
    return (np.int64(branch(band.key ^ row.key, tick)) & 0xFFFF) % row.thinning == 0


@inline
def place(band: Record, tick: int) -> int:
    """Where a ring keeps the band's drawn forecast of `tick`, from its cutoff until its reading comes."""
    return band.start + slot(tick, band.last)
