"""Each trainer's settings. Noises and priors are variances; None leaves one to flockcast."""

import msgspec

from flockcast.errors import InputError, positive, whole
from flockcast.pickling import public


@public
class SGD(msgspec.Struct, frozen=True, tag="sgd"):
    """Stochastic gradient descent. With no `rate`, each step is normalised, which suits any input."""

    rate: float | None = None

    def __post_init__(self) -> None:
        positive("rate", self.rate)


class _Filter(msgspec.Struct, frozen=True, kw_only=True):
    state_noise: float | None = None  # the drift of each weight from one sample to the next
    observation_noise: float | None = None  # None tracks it from the errors, and discounts outliers
    prior_variance: float | None = None  # of each weight, before the first sample

    def __post_init__(self) -> None:
        positive("state_noise", self.state_noise, zero=True)
        positive("observation_noise", self.observation_noise)
        positive("prior_variance", self.prior_variance)
        whole("particles", getattr(self, "particles", 1), 1, 1_000_000)


@public
class ExtendedKalmanFilter(_Filter, frozen=True, tag="ekf"):
    """A Gaussian belief over all the weights."""


@public
class ParticleFilter(_Filter, frozen=True, tag="pf"):
    """The paper's filter, equations (13)-(16)."""

    particles: int = 80


@public
class RaoBlackwellisedFilter(_Filter, frozen=True, tag="rbpf"):
    """Particles for the gates, each with an exact Kalman filter for the read-out and the linear path."""

    particles: int = 32


Trainer = SGD | ExtendedKalmanFilter | ParticleFilter | RaoBlackwellisedFilter
_BY_NAME = {"ekf": ExtendedKalmanFilter, "pf": ParticleFilter, "rbpf": RaoBlackwellisedFilter, "sgd": SGD}


def name_of(trainer: str | Trainer) -> str:
    return str(resolve(trainer).__struct_config__.tag)


def resolve(trainer: str | Trainer) -> Trainer:
    if isinstance(trainer, Trainer):
        return trainer
    if not isinstance(trainer, str) or trainer not in _BY_NAME:
        raise InputError(f"there is no trainer {trainer!r}; choose from {', '.join(_BY_NAME)}")
    return _BY_NAME[trainer]()
