"""One forecast from the earlier members, for the filters to read.

The stack comes only later, so this is a plainer mean: by prior shares, each scaled by how its member has done.
"""

import numpy as np

from flockcast.kernels.compiler import helper
from flockcast.kernels.records import finite, floats
from flockcast.model.stage import Kind, share

RECORD = floats("own", "mean")  # sums of squared errors, over the same labels: the member's, and the mean's
RATE = 0.003
EVEN = 5.0  # labels' worth that is added to both
LARGEST = 25.0  # of one squared error, in scales


@helper
def mean(priors: np.ndarray, forecasts: np.ndarray, records: np.ndarray, labels: float) -> float:
    """Of as many columns as there are `records`. NaN if all abstain."""
    found, mass, left = np.nan, 0.0, 1.0
    for column in range(len(records) - 1, -1, -1):
        prior, record = priors[column], records[column]
        if finite(forecasts[column]) and prior.kind == Kind.FORECAST and not prior.shared:
            own = left * share(prior, labels)
            left -= own
            weight = (own + 1e-9) * ((record.mean + EVEN) / (record.own + EVEN)) ** 8
            mass += weight
            found = found + weight / mass * (forecasts[column] - found) if finite(found) else forecasts[column]
    return found


@helper
def learn(forecasts: np.ndarray, records: np.ndarray, found: float, reading: float, scale: float) -> None:
    for column, record in enumerate(records):
        if finite(forecasts[column]):
            record.own += min(((forecasts[column] - reading) / scale) ** 2, LARGEST) - RATE * record.own
            record.mean += min(((found - reading) / scale) ** 2, LARGEST) - RATE * record.mean
