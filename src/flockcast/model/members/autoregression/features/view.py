"""What every block of features is given, and how it writes."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.kernels.records import clip, finite
from flockcast.model.members.autoregression.statistics import History, earlier

LARGEST = 20.0  # of any feature or label


class Viewpoint(NamedTuple):
    """One step ahead of one cutoff."""

    cutoff: int
    step: int
    shift: float  # of the site's clock, at the time being forecast
    scale: float  # of a change over this step, as it stood at the cutoff
    prior: float  # the earlier members' forecast, by their prior weights


@inline
def put(out: np.ndarray, n: int, size: float, value: float) -> int:
    """A statistic with no data behind it yet gives 0 / 0, and counts as zero."""
    out[n] = size * clip(value, LARGEST) if finite(value) else 0.0
    return n + 1


@inline
def put_wave(out: np.ndarray, n: int, size: float, wave: complex) -> int:
    n = put(out, n, size, wave.real)
    return put(out, n, size, wave.imag)


def wave_names(name: str) -> list[str]:
    return [f"{name} cosine", f"{name} sine"]


@inline
def standard(value: float, variance: float) -> float:
    return clip(value / np.sqrt(variance), 5.0) if variance > 0 else 0.0


@inline
def turn(tick: int, shift: float, season: int) -> complex:
    """How far round the season the site's clock is."""
    angle = 2 * np.pi * ((tick + int(shift)) % season) / season
    return complex(np.cos(angle), np.sin(angle))


@inline
def same_phase(history: History, cutoff: int, step: int, shift: float, season: int) -> int:
    """The latest tick, up to the cutoff, that is at the phase of the time being forecast."""
    seasons_back = (step + season - 1) // season
    return min(earlier(history, cutoff + step, shift, seasons_back * season), cutoff)
