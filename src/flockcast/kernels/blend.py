"""Mixing two predictions by how each has done lately."""

import numpy as np

from flockcast.kernels.compiler import inline, kernel
from flockcast.kernels.surprise import OVERLAP

# A tally's columns: the running sums of a regression of one number on another, its squared error, its rows.
_PRODUCT, _SQUARE, _ERROR, _ROWS = range(4)
TALLY = 4
RATE = 0.003
CONFIDENCE = 10.0  # in the first slope, as a number of telling rows
YOUTH = 300.0  # rows over which the first guess moves from the shared prediction to halfway


@inline
def slope(tally: np.ndarray, first: float) -> float:
    """Between 0 and 1, so that a mix is never far worse than its parts."""
    return min(max((tally[_PRODUCT] + CONFIDENCE * first) / (tally[_SQUARE] + CONFIDENCE), 0.0), 1.0)


@inline
def regress(tally: np.ndarray, x: float, y: float, error: float, overlap: float) -> None:
    """Weigh each row by the recent errors, so that a calm stretch and a wild one count alike."""
    tally[_ROWS] += 1
    tally[_ERROR] += max(0.02, 1 / tally[_ROWS]) * (error * error - tally[_ERROR])
    weight = 1 / (overlap * (tally[_ERROR] + (error * error + x * x) / 16) + 1e-300)
    tally[_PRODUCT] += weight * x * y - RATE * tally[_PRODUCT]
    tally[_SQUARE] += weight * x * x - RATE * tally[_SQUARE]


@kernel
def blend(trust: np.ndarray, noise: np.ndarray, own: np.ndarray, shared: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each head, the least-squares mix of two predictions, from the labels before each row."""
    mixed = np.empty(own.shape)
    for row in range(len(own)):
        for head in range(len(trust)):
            gap = shared[row, head] - own[row, head]
            gap = gap if abs(gap) < 1e100 else 0.0
            leaning = 0.5 + 0.5 / (1 + trust[head, _ROWS] / YOUTH)
            mixed[row, head] = own[row, head] + slope(trust[head], leaning) * gap
            error = labels[row, head] - mixed[row, head]
            if abs(error) < 1e100:
                regress(trust[head], gap, labels[row, head] - own[row, head], error, noise[head, OVERLAP])
    return mixed
