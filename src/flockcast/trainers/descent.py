"""The learners that follow the gradient."""

import numpy as np

from flockcast.kernels import descent, kalman, surprise
from flockcast.kernels.vectors import aligned
from flockcast.options import limits
from flockcast.options.trainers import SGD, ExtendedKalmanFilter
from flockcast.storage import Tree
from flockcast.trainers.base import POOLINGS, Architecture, Learner, Samples

READOUT_VARIANCE = 1.5
DRIFT = 5e-5  # of a weight's prior variance, at each sample
RATE = 0.1  # SGD's, as a multiple of the prior variance


class Kalman(Learner):
    """An extended Kalman filter for each output. With no LSTM, it is exact."""

    saved = ("weights", "covariance", "noise", "carried")

    def __init__(
        self, trainer: ExtendedKalmanFilter, architecture: Architecture, seed: int, drift: float = DRIFT
    ) -> None:
        self.trainer, self.architecture, self.seed = trainer, architecture, seed
        outputs = len(architecture.overlaps)
        limits.check("the size of the covariance", outputs * architecture.size**2 // 2, limits.MATRIX)
        prior = architecture.each(architecture.gate_variance, READOUT_VARIANCE, architecture.linear_variance)
        if trainer.prior_variance is not None:
            prior[:] = trainer.prior_variance
        self.weights = np.tile(architecture.first_weights(seed), (outputs, 1))
        self.covariance = aligned(np.tile(kalman.packed(np.diag(prior)), (outputs, 1)))
        self.noise = np.array([surprise.tracker(trainer.observation_noise, steps) for steps in architecture.overlaps])
        self.carried = np.zeros((2, architecture.hidden))
        # Left to drift for ever, a weight that no input excites would get an ever larger variance.
        self.drift = np.array([drift * prior, 2 * prior])
        if trainer.state_noise is not None:
            self.drift[kalman.RATE], self.drift[kalman.CEILING] = trainer.state_noise, np.inf
        self._settings = descent.Settings(self.drift, POOLINGS.index(architecture.pooling), architecture.carry)

    def learn(self, samples: Samples) -> np.ndarray:
        belief = descent.Estimate(self.weights, self.covariance, self.noise, self.carried)
        return descent.kalman_filter(belief, self._settings, samples)

    def unpack(self, covariance: np.ndarray) -> np.ndarray:
        """Each output's full matrix, from covariances stored as this filter's are."""
        return kalman.unpacked(covariance, self.architecture.size)

    def restore(self, state: Tree) -> None:
        super().restore(state)
        self.covariance[:] = kalman.packed(self.unpack(self.covariance))  # format 1 has zeros above the diagonal


class GradientDescent(Learner):
    saved = ("weights", "carried")

    def __init__(self, trainer: SGD, architecture: Architecture, seed: int) -> None:
        self.architecture = architecture
        self.weights = architecture.first_weights(seed)
        self.carried = np.zeros((2, architecture.hidden))
        rates = RATE * architecture.each(1.0, 1.0, architecture.linear_variance)
        if trainer.rate is not None:
            rates[:] = trainer.rate
        self._steps = descent.StepSizes(
            rates, trainer.rate is None, POOLINGS.index(architecture.pooling), architecture.carry
        )

    def learn(self, samples: Samples) -> np.ndarray:
        return descent.gradient_descent(self.weights, self.carried, self._steps, samples)
