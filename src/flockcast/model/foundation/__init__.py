"""Mixes a foundation model's quantiles into a finished forecast. Nothing learns from it."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flockcast.kernels.levels import masses
from flockcast.model.driver.sites import Sites
from flockcast.model.foundation.model import MOST_SERIES, interpolation, load
from flockcast.model.foundation.questions import Question, latest_question
from flockcast.model.panels import QUANTILES
from flockcast.options.model import Outputs

WEIGHT = 0.7  # of the foundation model
MOVES = 20  # that show a series to take only whole steps of one size


class Pending(NamedTuple):
    """A site's own forecast and its question, both copies: `mixed` is slow, and may run while the site goes on."""

    outputs: Outputs
    bands: np.ndarray
    question: Question
    bounds: np.ndarray | None = None  # as `Sites.bounds` gives them

    def mixed(self) -> np.ndarray:
        return mix([self])[0]


def ask(sites: Sites, name: str, known: np.ndarray | None = None, levels: Sequence[float] | None = None) -> Pending:
    """As `Sites.forecast`, with the same arguments, up to the point where the model is needed."""
    outputs = sites.outputs if levels is None else replace(sites.outputs, quantiles=tuple(levels))
    bands, question = sites.forecast(name, known, levels), latest_question(sites, name, known)
    return Pending(outputs, bands, question, sites.bounds(name, known))


def forecast(
    sites: Sites, name: str, known: np.ndarray | None = None, levels: Sequence[float] | None = None
) -> np.ndarray:
    """`Sites.forecast`, mixed with the model that the outputs name, if any."""
    return ask(sites, name, known, levels).mixed() if sites.outputs.foundation else sites.forecast(name, known, levels)


def groups(sites: Sites, cutoffs: Iterable[tuple[int, str]], sharing: Collection[str]) -> list[list[tuple[int, str]]]:
    """Sort these cutoffs, each with its site, into those that the model reads together.

    They have one tick, so that none shows another its future. A site that is not `sharing` is by itself.
    """
    most = max(MOST_SERIES // (1 + len(sites.spec.design.covariates)), 1)
    found = []
    for _, of_tick in groupby(sorted(cutoffs), key=lambda cutoff: cutoff[0]):
        shared = []
        for tick, name in of_tick:
            if name in sharing:
                shared.append((tick, name))
            else:
                found.append([(tick, name)])
        found += [shared[start : start + most] for start in range(0, len(shared), most)]
    return found


def mix(group: Sequence[Pending]) -> list[np.ndarray]:
    """For each, the weighted mean of its bands and the model's, level by level."""
    outputs, mixed = group[0].outputs, [pending.bands for pending in group]
    asked = {place: pending.question for place, pending in enumerate(group) if len(pending.question.readings)}
    if not asked:
        return mixed
    assert outputs.foundation
    model = load(outputs.foundation)
    levels = np.array([(1 - outputs.level) / 2, (1 + outputs.level) / 2, *outputs.quantiles])
    to_bands = np.vstack([masses(model.levels), interpolation(model.levels, levels)])  # the mean comes first
    for (place, question), quantiles in zip(asked.items(), model.quantiles(list(asked.values())), strict=True):
        usual_floor = 0.0 if np.nanmin(question.readings) >= 0 else -np.inf
        least, greatest = (-np.inf, np.inf) if (own := group[place].bounds) is None else own
        floor = np.where(np.isfinite(least), least, usual_floor)
        ours, theirs = mixed[place], (to_bands @ quantiles.clip(floor, greatest)).clip(floor, greatest)
        mixed[place] = np.where(np.isfinite(theirs), ours + WEIGHT * (theirs - ours), ours)
        mixed[place][QUANTILES:] = _possible(mixed[place][QUANTILES:], question.readings).clip(floor, greatest)
    return mixed


def _possible(quantiles: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """The nearest values that the series can take. The quantile of a count is a count, in whatever unit."""
    readings = readings[~np.isnan(readings)]
    if np.count_nonzero(np.diff(readings)) < MOVES:
        return quantiles
    values = np.unique(readings)
    step = np.diff(values).min()
    steps = (values - values[0]) / step
    if abs(steps - steps.round()).max() > 1e-6:
        return quantiles
    return values[0] + step * ((quantiles - values[0]) / step).round()
