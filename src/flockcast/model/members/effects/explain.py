"""The coming effects, split into parts that add up to them."""

from collections.abc import Mapping

import numpy as np

from flockcast.kernels.compiler import kernel
from flockcast.model.members.effects import state
from flockcast.model.members.effects.basis import Expansion, expand, workspace
from flockcast.model.members.effects.stage import advance, effect
from flockcast.model.members.effects.state import Snapshots, Terms
from flockcast.model.stage import Future, Own


def parts(terms: Terms, site: Own, question: Future, widths: Mapping[str, int]) -> np.ndarray:
    """By part and step: the level, the seasons, the holidays, and then each covariate of `widths`.

    A part is what its cause adds to those before it. Without it, a number or a category is at its mean, and a flag is
    off.
    """
    memory, work = Snapshots(*site.past), workspace(terms)
    slot = question.tick % memory.units.shape[1]
    weights, units, seen = memory.weights[0, slot], memory.units[0, slot : slot + 1], memory.seen[0, slot].copy()
    usual = np.where(seen["kind"] == state.BINARY, seen["origin"], question.means)
    seen["value"] = seen["fast"] = seen["slow"] = usual
    known = np.tile(usual, (len(question.dates), 1))
    ordinary = question.dates.copy()
    ordinary[["holiday", "before", "after", "bridge"]] = 0

    def effects(weights: np.ndarray, dates: np.ndarray) -> np.ndarray:
        work.coming[:] = seen
        return _ahead(terms, weights, units, dates, known, work)

    left, right = terms.products["left"], terms.products["right"]
    seasonal = (right != state.ONE) | ((left >= state.WEEKDAYS) & (left <= state.WEEKEND))
    totals = [effects(weights * ~seasonal, ordinary), effects(weights, ordinary), effects(weights, question.dates)]
    stop = 0
    for width in widths.values():
        stop += width
        seen[:stop] = memory.seen[0, slot, :stop]
        known[:, :stop] = question.known[:, :stop]
        totals.append(effects(weights, question.dates))
    return np.diff(totals, axis=0, prepend=0)


@kernel
def _ahead(
    terms: Terms, weights: np.ndarray, units: np.ndarray, dates: np.ndarray, known: np.ndarray, work: Expansion
) -> np.ndarray:
    out = np.empty(len(dates))
    for step in range(len(dates)):
        for column in range(len(terms.columns)):
            advance(terms.form[0], work.coming[column], known[step, column])
        expand(terms, dates[step], work)
        out[step] = effect(terms, weights, units[0], step + 1, work)
    return out
