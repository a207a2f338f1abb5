"""The coming effects, split into parts that add up to them."""

from collections.abc import Mapping

import numpy as np

from flockcast.kernels.compiler import kernel
from flockcast.members.effects import state
from flockcast.members.effects.basis import workspace
from flockcast.members.effects.state import Memory, Terms
from flockcast.members.effects.step import ByStep, ahead


def parts(
    terms: Terms,
    memory: Memory,
    ring: np.ndarray,
    site: int,
    tick: int,
    dates: np.ndarray,
    known: np.ndarray,
    widths: Mapping[str, int],
) -> list[tuple[str, np.ndarray]]:
    """Split `ahead` into "level", "seasons", "holidays" and then each covariate of `widths`, by name.

    A part is what its cause adds to those before it. Without it, a number or a category is at its mean, and a flag is
    off. The names may repeat, if a covariate is called "level".
    """
    whole = Memory(*(array[site : site + 1] for array in memory))
    plain = Memory(*(array.copy() for array in whole))
    slot, columns = tick % memory.units.shape[1], len(terms.columns)
    seen = plain.seen[0, slot]
    usual = np.where(seen["kind"] == state.BINARY, seen["origin"], ring[tick % len(ring), :columns]["mean"])
    seen["value"] = seen["fast"] = seen["slow"] = usual
    coming = np.full((len(dates), columns), np.nan)
    ordinary = dates.copy()
    ordinary[["holiday", "before", "after", "bridge"]] = 0

    def effects(dates: np.ndarray) -> np.ndarray:
        return _ahead(terms, plain, ring, tick, dates, coming)

    left, right = terms.products["left"], terms.products["right"]
    plain.weights[0, slot, (right != state.ONE) | ((left >= state.WEEKDAYS) & (left <= state.WEEKEND))] = 0
    totals = [effects(ordinary)]
    plain.weights[...] = whole.weights
    totals += [effects(ordinary), effects(dates.copy())]
    stop = 0
    for width in widths.values():
        stop += width
        seen[:stop] = whole.seen[0, slot, :stop]
        coming[:, :stop] = known[: len(dates), :stop]
        totals.append(effects(dates.copy()))
    return list(zip(("level", "seasons", "holidays", *widths), np.diff(totals, axis=0, prepend=0), strict=True))


@kernel
def _ahead(
    terms: Terms, memory: Memory, ring: np.ndarray, tick: int, dates: np.ndarray, known: np.ndarray
) -> np.ndarray:
    out = ByStep(np.empty(len(dates)), np.empty(len(dates)))
    ahead(terms, memory, ring, workspace(terms), 0, tick, dates, known, out)
    return out.own
