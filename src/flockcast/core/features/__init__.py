"""The heads' inputs, in units of the running scale of a change, so that unlike sites can share their weights.

A block is a module with `names`, and a `write` that puts as many values in that order. A feature is multiplied by the
size that its weight is expected to have, so that one prior serves for all. To add one, add its name and its line to a
block: saved models gain it at its prior.
"""

import numpy as np

from flockcast.core.design import Design
from flockcast.core.features import covariates, levels, seasons, voices
from flockcast.core.features.view import View
from flockcast.core.history import History
from flockcast.kernels.compiler import helper


def names(design: Design, first: bool) -> tuple[str, ...]:
    """Of the first step's features, or of a later step's."""
    return tuple(name for block in (voices, levels, seasons, covariates) for name in block.names(design, first))


@helper
def write(history: History, view: View, known: np.ndarray, out: np.ndarray) -> int:
    """`known` holds the known covariates at the time being forecast."""
    n = voices.write(history, view, out, 0)
    n = levels.write(history, view, out, n)
    n = seasons.write(history, view, out, n)
    return covariates.write(history, view, known, out, n)
