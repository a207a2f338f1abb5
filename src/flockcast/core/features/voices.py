"""What the pre-trained network and the effects say.

A head starts by ignoring them. One that started from their forecast would repeat its errors, and add less to the blend.
"""

import numpy as np

from flockcast.core.design import Design
from flockcast.core.features.view import View, put
from flockcast.core.history import History, bridged, target_at
from flockcast.kernels.compiler import inline


def names(design: Design, first: bool) -> list[str]:
    found = ["voice", "effect"]
    if first:
        found += ["effects over network", *(f"miss {lag} ago" for lag in range(3))]
    return found


@inline
def write(history: History, view: View, out: np.ndarray, n: int) -> int:
    per = 1 / view.scale
    n = put(out, n, 3.0 if view.step == 1 else 1.5, (view.voice - bridged(target_at(history, view.cutoff))) * per)
    n = put(out, n, 1.0, (view.effect - view.voice) * per)
    if view.step == 1:
        n = put(out, n, 2.0, (view.effect + view.remainder - view.direct) * per)
        for lag in range(3):
            n = put(out, n, 0.7, target_at(history, view.cutoff - lag).miss * per)
    return n
