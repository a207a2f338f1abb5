"""What the online LSTM reads: for each of the last ticks, its change and height, and what is known of the next."""

import numpy as np

from flockcast.kernels.compiler import helper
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
from flockcast.model.members.autoregression.statistics import WINDOW, History, covariate_at, phase_at, target_at


def names(design: Design) -> tuple[str, ...]:
    seasonal = [*wave_names("wave"), "usual change"] if design.seasons else []
    return "change", "height", *seasonal, *design.columns


@helper
def write(history: History, view: Viewpoint, known: np.ndarray, out: np.ndarray) -> int:
    per, n = 1 / view.scale, 0
    for row in range(WINDOW):
        tick, inputs = view.cutoff - WINDOW + 1 + row, out[row]
        now = target_at(history, tick)
        n = put(inputs, 0, 1.0, now.change * per)
        n = put(inputs, n, 1.0, standard(now.level - now.mean, now.spread))
        if len(history.seasons):
            season = history.seasons[0]
            n = put_wave(inputs, n, 1.0, turn(tick + 1, view.shift, season))
            n = put(inputs, n, 1.0, phase_at(history, same_phase(history, tick, 1, view.shift, season), 0).change * per)
        for column in range(history.covariates.shape[1]):
            then = covariate_at(history, tick, column)
            value = then.value
            if column < len(known):
                value = known[column] if tick == view.cutoff else covariate_at(history, tick + 1, column).value
            n = put(inputs, n, 1.0, standard(value - then.mean, then.spread))
    return n
