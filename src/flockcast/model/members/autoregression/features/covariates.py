"""Each covariate at the cutoff, and a known one at the time being forecast too."""

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.model.design import Design
from flockcast.model.members.autoregression.features.view import Viewpoint, put, standard
from flockcast.model.members.autoregression.statistics import History, covariate_at


def names(design: Design, first: bool) -> list[str]:
    found, known = [], design.known_columns
    for column in design.columns:
        own = ["height", "change", "medium gap"]
        if column in known:
            own += ["coming height", "coming square", "coming change"]
        if first:
            own += ["change 1 ago"]
        found += [f"{column}: {name}" for name in own]
    return found


@inline
def write(history: History, view: Viewpoint, known: np.ndarray, out: np.ndarray, n: int) -> int:
    for column in range(history.covariates.shape[1]):
        then = covariate_at(history, view.cutoff, column)
        n = put(out, n, 1.0 if column < len(known) else 0.5, standard(then.value - then.mean, then.spread))
        n = put(out, n, 1.0, standard(then.change, then.variance))
        n = put(out, n, 1.0, standard(then.value - then.medium, np.sqrt(then.variance * then.spread)))
        if column < len(known):
            value = known[column]
            height = standard(value - then.mean, then.spread)
            n = put(out, n, 2.0, height)
            n = put(out, n, 1.0, height * height - (then.spread > 0))
            n = put(out, n, 4.0, standard(value - then.value, min(view.step * then.variance, 2 * then.spread)))
        if view.step == 1:
            before = covariate_at(history, view.cutoff - 1, column)
            n = put(out, n, 1.0, standard(before.change, before.variance))
    return n
