"""The Kalman filter's update, for every belief in flockcast, in float32 or float64.

For each sample, write its gradient into `work.gradient`, `project`, and then `correct`. After the last, `finish`.
Reading the covariance is what costs, so its part of one update is left pending, and done in the next one's pass.

A covariance is stored as its lower triangle, with each row continued to a whole vector. It may be *decoupled*
(Puskorius and Feldkamp, 1991): each vector of its first weights then has no covariance with any other.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import allocating, helper
from flockcast.kernels.vectors import LINE, aligned_zeros, lanes, load, store, total

RATE, CEILING = range(2)  # the rows of a drift: what each update adds to a variance, and the variance where it stops


class Work(NamedTuple):
    gradient: np.ndarray  # zero beyond the last weight
    gain: np.ndarray  # P · gradient
    change: np.ndarray  # the pending update is P -= change changeᵀ, and then the drift
    sums: np.ndarray
    pending: np.ndarray  # one flag
    decoupled: int  # weights; a whole number of vectors


@allocating
def workspace(weights: np.ndarray) -> Work:
    """For beliefs with as many weights as the last axis of `weights`, and of its type."""
    lines = -(-weights.shape[-1] * weights.itemsize // LINE)
    rows = aligned_zeros(4 * lines * LINE // 8).view(weights.dtype).reshape((4, -1))
    return Work(rows[0], rows[1], rows[2], rows[3], np.zeros(1, np.bool_), 0)


@helper
def project(covariance: np.ndarray, drift: np.ndarray, work: Work) -> float:
    """Do the pending update, and find the gain. Returns the variance of the prediction: gradient · P · gradient."""
    gradient, gain, change, sums = work.gradient, work.gain, work.change, work.sums
    pending, decoupled = work.pending, work.decoupled
    size, width = drift.shape[1], lanes(covariance)
    nothing = load(gain, 0, 0)
    for j in range(0, size, width):
        store(gain, j, width, nothing)
        store(sums, j, width, nothing)
        if not pending[0]:
            store(change, j, width, nothing)
    if pending[0]:
        _drift(covariance, drift, change, decoupled)
    pending[0] = False

    start = 0
    for i in range(0, size, 2):  # two rows at once share all that is not theirs. An odd last one is its own second
        tile, k = i & -width, min(i + 1, size - 1)
        first = min(tile, decoupled)
        length = tile + width - first
        one, other = start - first, start - first + (k - i) * length
        factor, value, other_factor, other_value = change[i], gradient[i], change[k], gradient[i + 1]
        across = other_across = nothing  # the entries left of the diagonal's tile stand for their mirror images too
        for j in range(first, tile + width, width):
            moved = load(change, j, width)
            row = load(covariance, one + j, width) - factor * moved
            other_row = load(covariance, other + j, width) - other_factor * moved
            store(covariance, one + j, width, row)
            store(covariance, other + j, width, other_row)
            store(gain, j, width, load(gain, j, width) + value * row + other_value * other_row)
            if j < tile:
                slopes = load(gradient, j, width)
                across, other_across = across + row * slopes, other_across + other_row * slopes
        if first < tile:
            sums[i], sums[k] = total(across), total(other_across)
        start += 2 * length

    uncertainty = nothing
    for j in range(0, size, width):
        whole = load(gain, j, width) + load(sums, j, width)
        store(gain, j, width, whole)
        uncertainty = uncertainty + whole * load(gradient, j, width)
    return total(uncertainty)


@helper
def correct(weights: np.ndarray, work: Work, error: float, variance: float) -> None:
    """Learn from `error`, whose `variance` is that of the prediction and of the label together."""
    deviation, width = np.sqrt(variance), lanes(weights)
    for j in range(0, len(weights), width):
        left = len(weights) - j
        change = load(work.gain, j, width) * (1 / deviation)
        store(work.change, j, width, change)
        store(weights, j, left, load(weights, j, left) + change * (error / deviation))
    work.pending[0] = True


@helper
def finish(covariance: np.ndarray, drift: np.ndarray, work: Work) -> None:
    if work.pending[0]:
        project(covariance, drift, work)


@helper
def _drift(covariance: np.ndarray, drift: np.ndarray, change: np.ndarray, decoupled: int) -> None:
    start, width = 0, lanes(covariance)
    for i in range(drift.shape[1]):
        first = min(i & -width, decoupled)
        if covariance[start + i - first] - change[i] * change[i] < drift[CEILING, i]:
            covariance[start + i - first] += drift[RATE, i]
        start += (i & -width) + width - first


def packed(matrices: np.ndarray, decoupled: int = 0) -> np.ndarray:
    """Symmetric matrices, along the last two axes, as they are stored."""
    size = matrices.shape[-1]
    rows, columns = _entries(size, matrices.dtype, decoupled)
    return np.where(columns < size, matrices[..., rows, columns.clip(max=size - 1)], 0)


def unpacked(covariances: np.ndarray, size: int) -> np.ndarray:
    rows, columns = _entries(size, covariances.dtype, decoupled_in(covariances, size))
    lower = columns <= rows
    matrices = np.zeros((*covariances.shape[:-1], size, size), covariances.dtype)
    matrices[..., rows[lower], columns[lower]] = matrices[..., columns[lower], rows[lower]] = covariances[..., lower]
    return matrices


def decoupled_in(covariances: np.ndarray, size: int) -> int:
    """How many weights are, as the stored length shows."""
    for decoupled in range(0, size + 1, LINE // covariances.itemsize):
        if _lengths(size, covariances.dtype, decoupled)[1].sum() == covariances.shape[-1]:
            return decoupled
    raise ValueError("its covariance does not fit the model")


def _lengths(size: int, dtype: np.dtype, decoupled: int) -> tuple[np.ndarray, np.ndarray]:
    """The first stored column of each row, and how many there are."""
    width = LINE // dtype.itemsize
    tiles = np.arange(size) // width * width
    return np.minimum(tiles, decoupled), tiles + width - np.minimum(tiles, decoupled)


def _entries(size: int, dtype: np.dtype, decoupled: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each stored number."""
    firsts, lengths = _lengths(size, dtype, decoupled)
    rows = np.repeat(np.arange(size), lengths)
    return rows, np.arange(len(rows)) - (lengths.cumsum() - lengths - firsts)[rows]
