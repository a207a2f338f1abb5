"""One sweep of coordinate descent on the stack's problem, whose weights lie on a simplex. See `stacking`."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.kernels.records import finite
from flockcast.model.stage import Kind

SLIGHT = 1e-9  # added to a weight, for when all the members that have any abstain


class Workspace(NamedTuple):
    forecasts: np.ndarray  # of one query, with any event, and within its floor
    confidence: np.ndarray  # in each prior share
    errors: np.ndarray
    mean: np.ndarray  # the weights of the members that forecast, over their sum
    of_mean: np.ndarray  # the gradient's part from those,
    of_rest: np.ndarray  # and from the corrections and the prior


@inline
def solve(
    priors: np.ndarray, weights: np.ndarray, shares: np.ndarray, ceilings: np.ndarray, gram: np.ndarray, work: Workspace
) -> None:
    """Move each weight in turn to its best value, from where the last label left them.

    Those of the members that abstained stay as they are, and the others' keep their sum.
    """
    size, mean, of_mean, of_rest = len(priors), work.mean, work.of_mean, work.of_rest
    left, mass = 1.0, 0.0
    for i in range(size - 1, -1, -1):
        prior = shares[i] if finite(work.forecasts[i]) else 0.0
        mean[i] = of_mean[i] = 0.0
        if priors[i].kind == Kind.FORECAST and finite(work.forecasts[i]):
            prior *= left
            left -= prior
            mean[i] = weights[i] + SLIGHT
            mass += mean[i]
        of_rest[i] = -work.confidence[i] * prior
    for i in range(size):
        if mean[i]:
            mean[i] /= mass
            _add_column(work.confidence, gram, i, mean[i], of_mean)
        elif finite(work.forecasts[i]):
            _add_column(work.confidence, gram, i, weights[i], of_rest)

    for i in range(size):
        if not finite(work.forecasts[i]):
            continue
        slope, curvature = of_mean[i] + of_rest[i], gram[i, i] + work.confidence[i]
        if priors[i].kind == Kind.CORRECTION:
            step = min(max(-slope / curvature, -weights[i]), 1 - weights[i])
            weights[i] += step
            _add_column(work.confidence, gram, i, step, of_rest)
        elif mean[i] < 1 - 1e-6:  # a forecast's weight grows at the cost of all the others, in proportion
            curvature -= 2 * of_mean[i]
            for j in range(size):
                slope -= mean[j] * (of_mean[j] + of_rest[j])
                curvature += mean[j] * of_mean[j]
            step = min(max(-slope / curvature * (1 - mean[i]), -mean[i]), ceilings[i] - mean[i]) / (1 - mean[i])
            for j in range(size):
                mean[j] *= 1 - step
                of_mean[j] *= 1 - step
            mean[i] = max(mean[i] + step, 0.0)
            _add_column(work.confidence, gram, i, step, of_mean)
    for i in range(size):
        if priors[i].kind == Kind.FORECAST and finite(work.forecasts[i]):
            weights[i] = min(mass, 1.0) * mean[i]


@inline
def _add_column(confidence: np.ndarray, gram: np.ndarray, column: int, times: float, out: np.ndarray) -> None:
    """Of the Gram matrix, with the confidences on its diagonal."""
    for i in range(len(out)):
        out[i] += times * gram[column, i]
    out[column] += times * confidence[column]
