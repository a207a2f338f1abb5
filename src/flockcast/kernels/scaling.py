"""A regressor's front end: inputs and labels standardised by the rows before them."""

import numpy as np

from flockcast.kernels.compiler import inline, kernel
from flockcast.kernels.lstm import pool

_COUNT, _MEAN, _VARIANCE = range(3)
LARGEST = 8.0  # standard deviations


@inline
def _standard(moments: np.ndarray, value: float) -> float:
    """Zero for a missing value, or for a column that has not varied yet."""
    if not (np.isfinite(value) and moments[_VARIANCE] > 0):
        return 0.0
    return min(max((value - moments[_MEAN]) / np.sqrt(moments[_VARIANCE]), -LARGEST), LARGEST)


@inline
def _update(moments: np.ndarray, value: float) -> None:
    """Welford's recurrence, on values clipped so that one spike cannot flatten all the rest."""
    if not abs(value) < 1e150:
        return
    gap = value - moments[_MEAN]
    if moments[_COUNT] > 8 and moments[_VARIANCE] > 0:
        limit = max(LARGEST, np.sqrt(moments[_COUNT])) * np.sqrt(moments[_VARIANCE])
        gap = min(max(gap, -limit), limit)
    moments[_COUNT] += 1
    share = 1 / moments[_COUNT]
    moments[_MEAN] += share * gap
    moments[_VARIANCE] = (1 - share) * (moments[_VARIANCE] + share * gap * gap)


@kernel
def prepare(
    moments: np.ndarray,
    scale: bool,
    width: int,
    pooling: int,
    sequences: np.ndarray,
    lengths: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Scale sequences and labels in place. `moments` has a row for each input, and a last one for the label.

    Returns the linear path's `width` features, which are the pooled inputs and then a constant, and each row's
    centre and spread, which turn its prediction back into the label's unit.
    """
    count, _, inputs = sequences.shape
    linear, units, before = np.empty((count, 1, width)), np.empty((2, count)), np.empty(moments.shape)
    for row in range(count):
        label = labels[row, 0]
        units[0, row], units[1, row] = (moments[-1, _MEAN], np.sqrt(moments[-1, _VARIANCE])) if scale else (0.0, 1.0)
        for column in range(inputs):
            for part in range(3):
                before[column, part] = moments[column, part]
            for step in range(lengths[row]):
                value = sequences[row, step, column]
                if scale:
                    sequences[row, step, column] = _standard(before[column], value)
                    if np.isfinite(label):
                        _update(moments[column], value)
                if width:
                    linear[row, 0, column] = pool(linear[row, 0, column], sequences[row, step, column], step, pooling)
        if width > inputs:
            linear[row, 0, inputs] = 1.0
        if scale and np.isfinite(label):
            labels[row, 0] = _standard(moments[-1], label) if units[1, row] else np.inf
            _update(moments[-1], label)
    return linear, units
