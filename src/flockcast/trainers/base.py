"""What every learner is given, and what it offers."""

import hashlib
from dataclasses import dataclass

import numpy as np

from flockcast.kernels.noise import normals
from flockcast.kernels.samples import Samples
from flockcast.options import limits
from flockcast.storage import Stateful

POOLINGS = ("mean", "max", "last")  # in the order of the kernels' codes
SPREAD = 0.3  # the standard deviation of an LSTM's first weights


@dataclass(frozen=True)
class Architecture:
    """The model to be learnt: an LSTM, and beside it a linear path whose weights have the given prior."""

    inputs: int
    hidden: int
    pooling: str
    carry: bool
    linear_mean: np.ndarray
    linear_variance: np.ndarray
    overlaps: tuple[int, ...] = (1,)  # for each output, how many successive labels share their noise
    gate_variance: float = 0.3  # of a gate's weight, for a Kalman filter

    def __post_init__(self) -> None:
        limits.check("the number of weights", self.size, limits.WEIGHTS)

    @property
    def gates(self) -> int:
        return 4 * self.hidden * (self.inputs + self.hidden + 1)

    @property
    def size(self) -> int:
        return self.gates + self.hidden + len(self.linear_mean)

    def each(self, gates: float, readout: float, linear: float | np.ndarray) -> np.ndarray:
        """A value for every weight."""
        path = np.broadcast_to(linear, len(self.linear_mean))
        return np.concatenate([np.full(self.gates, gates), np.full(self.hidden, readout), path], dtype=float)

    def first_weights(self, *seed: object) -> np.ndarray:
        return self.each(0, 0, self.linear_mean) + self.each(SPREAD, SPREAD, 0) * normals(key(*seed), self.size)

    def no_samples(self) -> Samples:
        outputs, whole = len(self.overlaps), np.empty(0, np.int64)
        linear = np.empty((0, outputs, len(self.linear_mean)))
        return Samples(np.empty((0, 0, self.inputs)), whole, linear, np.empty((0, outputs)), whole)


class Learner(Stateful):
    architecture: Architecture

    def learn(self, samples: Samples) -> np.ndarray:
        """Predict each sample and then, if its label is finite, learn it. Returns the predictions, (rows, outputs)."""
        raise NotImplementedError


def key(*parts: object) -> int:
    """A key for the kernels' random numbers, the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())
