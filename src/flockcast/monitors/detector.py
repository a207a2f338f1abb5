"""Whether a site has ever done such a thing."""

import numpy as np

from flockcast.kernels.compiler import helper
from flockcast.kernels.records import Record, floats, towards

SPANS = (1, 4, 16, 64)  # rows that a mean is taken over
MEAN = floats("value", "low", "high")
WARM_UP = 100  # readings before any is unusual
MARGINS = {"low": 0.1, "normal": 0.02, "high": 0.0}


@helper
def judge(means: np.ndarray, readings: float, reading: float, margin: float, found: Record) -> bool:
    """Whether a mean passes its record by `margin` of its range. If so, `found` says which."""
    found.score = 0.0
    for number, span in enumerate(SPANS):
        mean = means[number]
        mean.value = towards(mean.value, reading, 2 / (span + 1), readings)
        if readings == 1:
            mean.low = mean.high = mean.value
        record = min(max(mean.value, mean.low), mean.high)
        excess = abs(mean.value - record) / max(mean.high - mean.low, 1e-9 * abs(record), 1e-300)
        if readings > WARM_UP and excess > max(margin, found.score):
            found.score = excess
            found.span = span
            found.value = mean.value
            found.bound = record
        mean.low = np.minimum(mean.low, mean.value)
        mean.high = np.maximum(mean.high, mean.value)
    return bool(found.score > 0)
