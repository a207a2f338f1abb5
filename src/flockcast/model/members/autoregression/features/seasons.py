"""What happened at the same phase of each season, and waves that go round with it."""

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.model.design import Design
from flockcast.model.members.autoregression.features.view import (
    Viewpoint,
    put,
    put_wave,
    same_phase,
    standard,
    turn,
    wave_names,
)
from flockcast.model.members.autoregression.statistics import History, phase_at, target_at, trail_at

FIRST_HARMONICS, LATER_HARMONICS = 5, 3


def names(design: Design, first: bool) -> list[str]:
    found = []
    for season in design.seasons:
        own = ["last change", "usual change", "usual level"]
        for harmonic in range(1, min(FIRST_HARMONICS if first else LATER_HARMONICS, (season - 1) // 2) + 1):
            own += wave_names(f"wave {harmonic}")
        if first:
            own += [
                "last level",
                "last change before",
                "usual change before",
                "last change after",
                "usual change after",
            ]
        found += [f"season {season}: {name}" for name in own]
    if first and design.seasons:
        found += ["cycle's strength", "surprise", "change by usual unrest"]
        for harmonic in (1, 2):
            for name in ("change", "height", "medium gap"):
                found += wave_names(f"{name} by wave {harmonic}")
    return found


@inline
def write(history: History, view: Viewpoint, out: np.ndarray, n: int) -> int:
    now, per = target_at(history, view.cutoff), 1 / view.scale
    first = view.step == 1
    for number, season in enumerate(history.seasons):
        same = same_phase(history, view.cutoff, view.step, view.shift, season)
        phase, start = phase_at(history, same, number), phase_at(history, same - view.step, number)
        seen = per if start.visits and phase.visits else 0.0
        n = put(out, n, 1.0, (trail_at(history, same).level - trail_at(history, same - view.step).level) * seen)
        n = put(out, n, 4.0, (phase.total - start.total) * seen)
        n = put(out, n, 2.0, (phase.level - now.level) * seen)
        wave = fundamental = turn(view.cutoff + view.step, view.shift, season)
        for harmonic in range(1, min(FIRST_HARMONICS if first else LATER_HARMONICS, (season - 1) // 2) + 1):
            n = put_wave(out, n, 1 / np.sqrt(harmonic) if first else 1.0, wave)
            wave *= fundamental
        if first:
            n = put(out, n, 1.0, (trail_at(history, same).level - now.level) * per if phase.visits else 0.0)
            for tick in (same - 1, min(same + 1, view.cutoff)):
                n = put(out, n, 1.0, trail_at(history, tick).change * per)
                n = put(out, n, 1.0, phase_at(history, tick, number).change * per)
    return _products(history, view, out, n) if first and len(history.seasons) else n


@inline
def _products(history: History, view: Viewpoint, out: np.ndarray, n: int) -> int:
    """They let a weight vary with the phase of the first season."""
    now, per = target_at(history, view.cutoff), 1 / view.scale
    phase = phase_at(history, same_phase(history, view.cutoff, 1, view.shift, history.seasons[0]), 0)
    change = now.change * per
    strength = now.agreement / (now.usual + 0.1 * now.variance)
    long_strength = now.long_agreement / (now.long_usual + 0.1 * now.variance)
    n = put(out, n, 1.0, (strength - long_strength) * phase.change * per)
    n = put(out, n, 1.0, 3 * now.surprise * per)
    n = put(out, n, 1.0, np.sqrt(phase.square) * per * change)
    fundamental = turn(view.cutoff + 1, view.shift, history.seasons[0])
    for wave in (fundamental, fundamental * fundamental):
        for value in (change, standard(now.level - now.mean, now.spread), (now.medium - now.level) * per):
            n = put_wave(out, n, 1.0, value * wave)
    return n
