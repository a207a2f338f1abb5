"""What the pre-trained network and the effects say. A head starts by repeating their blend, and learns corrections."""

import numpy as np

from flockcast.forecasting.design import Design
from flockcast.forecasting.features.view import View, put, same_phase
from flockcast.forecasting.history import History, bridged, target_at
from flockcast.kernels.compiler import inline

VOICE = "voice"  # the feature whose weight starts at 1


def names(design: Design, first: bool) -> list[str]:
    found = [VOICE, "effect and forecast remainder", "effect", "effect and remainder", "effect and recent remainder"]
    found += [f"effect and remainder {season} ago" for season in design.seasons]
    if first:
        found += [f"miss {lag} ago" for lag in range(3)]
    return found


@inline
def write(history: History, view: View, out: np.ndarray, n: int) -> int:
    now, per = target_at(history, view.cutoff), 1 / view.scale
    n = put(out, n, 1.0, (view.voice - bridged(now)) * per)
    n = put(out, n, 2.0, (view.effect + view.remainder - view.direct) * per)
    for remainder in (0.0, now.remainder, now.recent_remainder):
        n = put(out, n, 2.0, (view.effect + remainder - view.voice) * per)
    for season in history.seasons:
        then = target_at(history, same_phase(history, view.cutoff, view.step, view.shift, season))
        n = put(out, n, 2.0, (view.effect + then.remainder - view.voice) * per if then.readings else 0.0)
    if view.step == 1:
        for lag in range(3):
            n = put(out, n, 1.0, target_at(history, view.cutoff - lag).miss * per)
    return n
