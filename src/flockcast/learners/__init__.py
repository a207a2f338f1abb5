"""The trainers, behind one interface on scaled samples. They know nothing of time or graphs."""

from flockcast.learners.base import Architecture, Learner, Samples
from flockcast.learners.descent import GradientDescent, Kalman
from flockcast.learners.swarm import Swarm
from flockcast.learners.trainers import SGD, ExtendedKalmanFilter, Trainer

__all__ = ["Architecture", "GradientDescent", "Kalman", "Learner", "Samples", "Swarm", "build"]


def build(trainer: Trainer, architecture: Architecture, seed: int, name: str) -> Learner:
    if isinstance(trainer, ExtendedKalmanFilter):
        return Kalman(trainer, architecture, seed)
    if isinstance(trainer, SGD):
        return GradientDescent(trainer, architecture, seed)
    return Swarm(trainer, architecture, seed, name)
