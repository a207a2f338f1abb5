"""The trainers, behind one interface on scaled samples. They know nothing of time or graphs."""

from flockcast.options.trainers import SGD, ExtendedKalmanFilter, Trainer
from flockcast.trainers.base import Architecture, Learner, Samples
from flockcast.trainers.descent import GradientDescent, Kalman
from flockcast.trainers.swarm import Swarm

__all__ = ["Architecture", "GradientDescent", "Kalman", "Learner", "Samples", "Swarm", "build"]


def build(trainer: Trainer, architecture: Architecture, seed: int, name: str) -> Learner:
    if isinstance(trainer, ExtendedKalmanFilter):
        return Kalman(trainer, architecture, seed)
    if isinstance(trainer, SGD):
        return GradientDescent(trainer, architecture, seed)
    return Swarm(trainer, architecture, seed, name)
