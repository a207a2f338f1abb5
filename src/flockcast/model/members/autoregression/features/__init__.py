"""The filters' inputs, in units of the running scale of a change, so that unlike sites can share their weights.

A block is a module with `names`, and a `write` that puts as many values in that order. A feature is multiplied by the
size that its weight is expected to have, so that one prior serves for all. To add one, add its name and its line to a
block: saved models gain it at its prior.
"""

from collections.abc import Sequence

import numpy as np

from flockcast.kernels.compiler import helper
from flockcast.model.design import Design
from flockcast.model.members.autoregression.features import covariates, levels, members, seasons
from flockcast.model.members.autoregression.features.view import Viewpoint
from flockcast.model.members.autoregression.statistics import History


def names(design: Design, before: Sequence[str], first: bool) -> tuple[str, ...]:
    """Of the first step's features, or of a later step's. `before` names the members that they read."""
    own = (name for block in (levels, seasons, covariates) for name in block.names(design, first))
    return *members.names(before, first), *own


@helper
def write(
    history: History, view: Viewpoint, forecasts: np.ndarray, read: np.ndarray, known: np.ndarray, out: np.ndarray
) -> int:
    """`read` are the columns of `forecasts` to use. `known` holds the known covariates at the time being forecast."""
    n = members.write(history, view, forecasts, read, out)
    n = levels.write(history, view, out, n)
    n = seasons.write(history, view, out, n)
    return covariates.write(history, view, known, out, n)
