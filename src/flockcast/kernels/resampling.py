"""Systematic resampling. Which particles survive cannot be foreseen, so no loop here branches on it."""

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel

SOURCE, TARGET = range(2)  # the rows of a list of moves


@inline
def _exp(x: float) -> float:
    """For x up to 0, to eight digits, as the 256th power of a short series. A library call would not be vectorised."""
    s = x / 256
    power = 1 + s * (1 + s * (1 / 2 + s * (1 / 6 + s * (1 / 24 + s * (1 / 120 + s * (1 / 720 + s / 5040))))))
    for _ in range(8):
        power *= power
    return power if x > -40 else 0.0


@kernel
def resample(log_weights: np.ndarray, offset: float, weights: np.ndarray, ancestors: np.ndarray) -> float:
    """Fill `weights`, and draw `ancestors` from them, in rising order. Returns the effective sample size."""
    largest = -np.inf
    for value in log_weights:
        largest = value if value > largest else largest
    total, squares = 0.0, 0.0
    for n in range(len(weights)):
        weights[n] = _exp(log_weights[n] - largest) if np.isfinite(largest) else 1.0  # so the best never underflows
        total += weights[n]
        squares += weights[n] * weights[n]
    last = len(weights) - 1
    while weights[last] == 0:
        last -= 1

    # Each source marks the place of its first copy. If it has none, the next source marks the same place.
    count, mass = len(ancestors), 0.0
    ancestors[:] = 0
    for source in range(last + 1):
        place = int(np.ceil(mass * count / total - offset))
        if place >= count:
            break
        ancestors[place] = source
        mass += weights[source]
    latest = ancestors[0]
    for n in range(count):
        latest = max(latest, ancestors[n])
        ancestors[n] = latest
    return total * total / squares


@helper
def list_moves(ancestors: np.ndarray, vacant: np.ndarray, moves: np.ndarray) -> int:
    """A particle that survives keeps its column, so only its further copies need be made. Returns how many.

    `vacant` is scratch, with a flag for each column, and one more.
    """
    count, moved, previous = len(ancestors), 0, -1
    vacant[:] = 1
    for source in ancestors:
        moves[SOURCE, moved] = source
        moved += (source == previous) | (source >= count)
        vacant[min(source, count)] = 0
        previous = source
    found = 0
    for column in range(count):
        moves[TARGET, found] = column
        found += vacant[column]
    return moved
