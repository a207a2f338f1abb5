"""A sample of each site's errors, from which `model.paths` learns how they go together.

Every site keeps those of the same ticks in the same places, so they also show how the sites' errors go together.
"""

import math
from itertools import count
from typing import NamedTuple

import numpy as np

from flockcast.kernels.bundles import Bundle
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.model.design import Design
from flockcast.model.panels import FORECAST, LOWER, UPPER, Issued, Panel
from flockcast.storage import Tree, arrays

BYTES = 3_000  # of one site's vectors,
FEWEST, MOST = 4, 200  # and how many that may be
HORIZONS_APART = 2  # the sampled cutoffs. Each may cost a forecast that nobody else wants
FIRSTS = 64  # the latest errors of the first step
PARTS = 25  # of a standard deviation, in which an error is kept
LARGEST, MISSING = 127, -128  # in those parts
_USUAL_CYCLES = 2 * 3 * 7  # the primes in a day, a week and a year of months


class Kept(NamedTuple):
    """By site."""

    vectors: np.ndarray  # in a ring by sampled cutoff, and by step
    along: np.ndarray  # the part of each vector that followed its forecast's `swing`. NaN until it has all its steps
    firsts: np.ndarray  # in a ring by tick
    cutoff: np.ndarray  # the last that was sampled,
    bands: np.ndarray  # and its FORECAST, LOWER and UPPER, by step


class Errors:
    """A monitor. It needs every step forecast from each cutoff that is a multiple of its `stride`."""

    every_step = False

    def __init__(self, design: Design, deviations: float) -> None:
        horizon = design.horizon
        vectors = min(max(BYTES // horizon, FEWEST), MOST)
        self.blank = Kept(
            vectors=np.full((1, vectors, horizon), MISSING, np.int8),
            along=np.full((1, vectors), np.nan, np.float32),
            firsts=np.full((1, FIRSTS), MISSING, np.int8),
            cutoff=np.zeros(1, np.int64),
            bands=np.full((1, UPPER + 1, horizon), np.nan),
        )
        self._arguments = Bundle(stride=stride(design), deviations=deviations, swing=np.empty(horizon))
        self._bound_to: tuple[Kept | None, Panel | None, Issued | None] = None, None, None

    def observe(self, state: Kept, panel: Panel, issued: Issued) -> None:
        # Rows that come one at a time come in the same arrays, and passing those to Numba costs more than the work.
        was_state, was_panel, was_issued = self._bound_to
        if state is not was_state or panel is not was_panel or issued is not was_issued:
            self._arguments.update(
                state=state, runs=panel.runs, censored=panel.censored, verdicts=issued.verdicts, bands=issued.bands
            )
            self._keep, self._bound_to = self._arguments.bound(_keep), (state, panel, issued)
        self._keep()

    def restore(self, site: Kept, tree: Tree) -> None:
        """After a change of horizon, only the first step's errors are left."""
        arrays.restore(site, tree, strict=False)


def stride(design: Design) -> int:
    """In turn, the vectors begin at every part of a season."""
    cycles = math.prod(design.seasons) * _USUAL_CYCLES
    return next(ticks for ticks in count(HORIZONS_APART * design.horizon - 1) if math.gcd(ticks, cycles) == 1)


def standard(kept: np.ndarray) -> np.ndarray:
    """Kept errors in standard deviations, or NaN."""
    return np.where(kept == MISSING, np.nan, kept / PARTS)


@helper
def swing(forecasts: np.ndarray, out: np.ndarray) -> None:
    """The rises and falls of these steps about their mean, as a unit vector. A flat forecast has only zeros."""
    for step in range(len(out)):
        out[step] = forecasts[step] - forecasts[0]
    mean, square = out.mean(), 0.0
    for step in range(len(out)):
        out[step] -= mean
        square += out[step] ** 2
    for step in range(len(out)):
        out[step] = out[step] / np.sqrt(square) if square > 0 else 0.0


@kernel
def _keep(args: Bundle) -> None:
    state, stride, deviations = args.state, args.stride, args.deviations
    for run in args.runs:
        vectors, along, pending = state.vectors[run.site], state.along[run.site], state.bands[run.site]
        horizon = vectors.shape[1]
        for offset in range(run.count):
            tick, verdict = run.tick + offset, args.verdicts[run.out + offset]
            reading = np.nan if verdict.suspect or args.censored[run.row + offset] else verdict.actual
            first = _kept(reading, verdict.forecast, verdict.lower, verdict.upper, deviations)
            state.firsts[run.site, tick % FIRSTS] = first

            cutoff = state.cutoff[run.site]
            slot, step = cutoff // stride % len(vectors), tick - cutoff - 1
            if 0 <= step < horizon:
                forecast, lower, upper = pending[FORECAST, step], pending[LOWER, step], pending[UPPER, step]
                vectors[slot, step] = _kept(reading, forecast, lower, upper, deviations)
            if step == horizon - 1:
                swing(pending[FORECAST], args.swing)
                along[slot] = _projected(vectors[slot], args.swing)

            if tick % stride == 0:
                state.cutoff[run.site], slot = tick, tick // stride % len(vectors)
                along[slot] = np.nan
                for step in range(horizon):
                    vectors[slot, step] = MISSING
                    for band in range(UPPER + 1):
                        pending[band, step] = args.bands[band, run.out + offset, step]


@inline
def _kept(reading: float, forecast: float, lower: float, upper: float, deviations: float) -> int:
    """On each side of its forecast, an error is measured by that side of the interval."""
    error = reading - forecast
    if np.isnan(error):
        return MISSING
    side = upper - forecast if error > 0 else forecast - lower
    parts = PARTS * deviations * error / side if side > 0 else np.sign(error) * LARGEST
    return int(np.rint(min(max(parts, -LARGEST), LARGEST)))


@inline
def _projected(vector: np.ndarray, direction: np.ndarray) -> float:
    total = 0.0
    for step in range(len(vector)):
        if vector[step] != MISSING:
            total += vector[step] / PARTS * direction[step]
    return total
