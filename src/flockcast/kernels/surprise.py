"""How much to trust a label: the observation noise, tracked from the errors, and raised for an outlier."""

import numpy as np

from flockcast.kernels.compiler import inline, kernel

# A tracker's columns. OVERLAP is how many successive labels share their noise, as forecasts h steps ahead do.
# A COUNT of FIXED turns the tracking and the outlier rule off.
VARIANCE, KURTOSIS, OVERLAP, COUNT = range(4)
FIXED = -1.0

RATE = 0.003
TOLERANCE = 4.0  # an error beyond √(TOLERANCE · kurtosis) standard deviations is an outlier
SMALLEST = 1e-4  # labels are scaled to about 1; without a floor a noiseless one would collapse the covariance


def tracker(fixed: float | None, overlap: float = 1.0) -> np.ndarray:
    return np.array([1.0, 3.0, overlap, 1.0] if fixed is None else [fixed, 3.0, 1.0, FIXED])


@kernel
def observation_variance(noise: np.ndarray, error: float, uncertainty: float) -> float:
    """The variance to give this label, whose prediction had variance `uncertainty`. Updates the tracker `noise`."""
    return tracked_variance(noise, error, uncertainty, 1.0)


@inline
def tracked_variance(noise: np.ndarray, error: float, uncertainty: float, haste: float) -> float:
    """The same, where the first guess at the variance fades with the power `haste` of the count."""
    variance = noise[VARIANCE]
    if noise[COUNT] == FIXED:
        return variance
    # Judged against the kurtosis, the rare large values of sparse counts are not outliers, so they cause no bias.
    doubt = max(error * error / (TOLERANCE * noise[KURTOSIS] * (uncertainty + variance)), 1.0)
    ratio = min(error * error / variance, TOLERANCE * noise[KURTOSIS])
    noise[COUNT] += 1
    rate = max(RATE, haste / (noise[COUNT] + haste - 1))
    noise[VARIANCE] = max(variance * (1 + rate * (ratio - 1)), SMALLEST)
    noise[KURTOSIS] = min(max(noise[KURTOSIS] + RATE * (ratio * ratio - noise[KURTOSIS]), 3.0), 100.0)
    return variance * noise[OVERLAP] * doubt
