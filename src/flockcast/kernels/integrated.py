"""The Kalman filters of Rao-Blackwellised particles, all at once: each array has a column for each particle."""

import numpy as np

from flockcast.kernels.compiler import helper


@helper
def multiply(triangle: np.ndarray, regressors: np.ndarray, gain: np.ndarray, uncertainty: np.ndarray) -> None:
    """For each particle's own covariance P: gain = P · regressors, and uncertainty = regressors · gain."""
    count, row = len(uncertainty), 0
    for i in range(len(regressors)):
        mine, own, diagonal = gain[i], regressors[i], triangle[row + i]
        for n in range(count):
            mine[n] = diagonal[n] * own[n]
        for j in range(i):
            entry, theirs, other = triangle[row + j], gain[j], regressors[j]
            for n in range(count):
                mine[n] += entry[n] * other[n]
                theirs[n] += entry[n] * own[n]
        row += i + 1
    for i in range(len(regressors)):
        for n in range(count):
            uncertainty[n] += regressors[i, n] * gain[i, n]


@helper
def condition(
    means: np.ndarray, triangle: np.ndarray, gain: np.ndarray, errors: np.ndarray, precision: np.ndarray
) -> None:
    """The Kalman update of every particle's read-out and linear path."""
    count, row = len(errors), 0
    for i in range(len(gain)):
        mine = gain[i]
        for n in range(count):
            means[i, n] += mine[n] * precision[n] * errors[n]
        for j in range(i + 1):
            entry, theirs = triangle[row + j], gain[j]
            for n in range(count):
                entry[n] -= mine[n] * precision[n] * theirs[n]
        row += i + 1
