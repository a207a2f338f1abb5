"""Mixing a node's own prediction with the shared one, by how each has done lately at this node."""

import numpy as np

from flockcast.kernels.compiler import kernel
from flockcast.kernels.surprise import OVERLAP

# A head's tally: the sums of a regression of the own error on the gap between the two, its recent error, its rows.
_PRODUCT, _SQUARE, _ERROR, _ROWS = range(4)
TALLY = 4
RATE = 0.003
CONFIDENCE = 10.0  # in the first guess at the mix, as a number of telling rows
YOUTH = 300.0  # rows over which that guess moves from the shared prediction to halfway


@kernel
def blend(trust: np.ndarray, noise: np.ndarray, own: np.ndarray, shared: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each head, the least-squares mix from the labels before each row. It stays between the two."""
    mixed = np.empty(own.shape)
    for row in range(len(own)):
        for head in range(len(trust)):
            tally, gap = trust[head], shared[row, head] - own[row, head]
            gap = gap if abs(gap) < 1e100 else 0.0
            guess = 0.5 + 0.5 / (1 + tally[_ROWS] / YOUTH)
            share = (tally[_PRODUCT] + CONFIDENCE * guess) / (tally[_SQUARE] + CONFIDENCE)
            mixed[row, head] = own[row, head] + min(max(share, 0.0), 1.0) * gap
            error = labels[row, head] - mixed[row, head]
            if abs(error) < 1e100:  # weigh the row by the recent errors, so that calm and wild stretches count alike
                tally[_ROWS] += 1
                tally[_ERROR] += max(0.02, 1 / tally[_ROWS]) * (error * error - tally[_ERROR])
                weight = 1 / (noise[head, OVERLAP] * (tally[_ERROR] + (error * error + gap * gap) / 16) + 1e-300)
                tally[_PRODUCT] += weight * gap * (labels[row, head] - own[row, head]) - RATE * tally[_PRODUCT]
                tally[_SQUARE] += weight * gap * gap - RATE * tally[_SQUARE]
    return mixed
