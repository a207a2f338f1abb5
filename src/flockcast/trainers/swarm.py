"""The particle filters: the paper's, and the Rao-Blackwellised one."""

import numpy as np

from flockcast.kernels import surprise, swarm
from flockcast.kernels.noise import normal_table, normals
from flockcast.kernels.vectors import aligned
from flockcast.options import limits
from flockcast.options.trainers import ParticleFilter, RaoBlackwellisedFilter
from flockcast.trainers.base import POOLINGS, SPREAD, Architecture, Learner, Samples, key

# The drift at each sample, as a share of the prior variance. Sampled weights can only learn by drifting.
SAMPLED_DRIFT, GATE_DRIFT, INTEGRATED_DRIFT = 1e-3, 1e-4, 3e-5
# Of each row of the particles: its first mean and variance, the variance of its noise, its drift, and where that stops.
_MEAN, _VARIANCE, _NOISE, _DRIFT, _CEILING = _PRIORS = range(5)


class Swarm(Learner):
    """`particles` has a column for each particle; `kernels.swarm` says what its rows are."""

    saved = ("particles", "noise", "step", "effective_size")

    def __init__(
        self, trainer: ParticleFilter | RaoBlackwellisedFilter, architecture: Architecture, seed: int, name: str
    ) -> None:
        self.architecture, self.key = architecture, key(seed, name)
        self.noise = surprise.tracker(trainer.observation_noise)
        self.step, self.effective_size = 0, float(trainer.particles)
        size, integrated = architecture.size, isinstance(trainer, RaoBlackwellisedFilter)
        sampled = architecture.gates if integrated else size
        limits.check("particles × their size", trainer.particles * (size + (size - sampled) ** 2 // 2), limits.MATRIX)
        self.form = swarm.Form(
            architecture.hidden, POOLINGS.index(architecture.pooling), architecture.carry, integrated, size
        )

        mean, variance, noise, drift, ceiling = _row_priors(trainer, architecture, sampled)
        draws = normals(self.key, len(mean) * trainer.particles).reshape(len(mean), -1)
        self.particles = aligned(mean[:, None] + np.sqrt(variance)[:, None] * draws)
        self._motion = swarm.Motion(np.sqrt(noise), drift, ceiling, normal_table(), self.key)

    def learn(self, samples: Samples) -> np.ndarray:
        predictions, step, effective = swarm.particle_filter(
            self.particles, self.form, self._motion, self.step, self.noise, samples
        )
        if step > self.step:
            self.step, self.effective_size = step, effective
        return predictions

    def weigh(self, held: np.ndarray, sample: Samples, variance: float, exponent: float) -> swarm.Verdict:
        """The pooled states of any particles after a block of one sample, and their tempered log-likelihoods."""
        one = swarm.Sample(sample.sequences[0, : sample.lengths[0]], sample.linear[0, 0], sample.labels[0, 0])
        noise = surprise.tracker(variance / exponent)  # a tempered Gaussian is a wider one
        return swarm.weigh(held, self.form, noise, one)

    def renew(self, held: np.ndarray, pooled: np.ndarray | None, log_weights: np.ndarray) -> None:
        """Replace the particles by a resample of `held`. With no `pooled`, they keep the state that they had."""
        motion = self._motion
        if pooled is None:
            hidden, start = self.form.hidden * self.form.carry, self.form.weights
            pooled = held[start : start + 2 * hidden].reshape(2, hidden, held.shape[1]).copy()
            if not log_weights.any():  # they met no label, and drifting through a long gap would erase what they know
                motion = motion._replace(spread=np.zeros_like(motion.spread), drift=np.zeros_like(motion.drift))
        verdict = swarm.Verdict(pooled, log_weights)
        self.effective_size = swarm.renew(self.particles, self.form, motion, self.step, held, verdict)
        self.step += 1


def _row_priors(
    trainer: ParticleFilter | RaoBlackwellisedFilter, architecture: Architecture, sampled: int
) -> np.ndarray:
    """By `_PRIORS` and row. The first `sampled` weights are drawn, and the others have a covariance."""
    prior = architecture.each(SPREAD**2, SPREAD**2, architecture.linear_variance)
    if trainer.prior_variance is not None:
        prior[:] = trainer.prior_variance
    drift, ceiling = prior * SAMPLED_DRIFT, 2 * prior
    if isinstance(trainer, RaoBlackwellisedFilter):
        drift = prior * architecture.each(GATE_DRIFT, INTEGRATED_DRIFT, INTEGRATED_DRIFT)
    if trainer.state_noise is not None:
        drift[:], ceiling[:] = trainer.state_noise, np.inf

    size, carried = architecture.size, 2 * architecture.hidden * architecture.carry
    weights = np.zeros((size + 2 * carried, len(_PRIORS)))
    weights[:size, _MEAN] = architecture.each(0, 0, architecture.linear_mean)
    weights[:sampled, _VARIANCE] = prior[:sampled]
    weights[:sampled, _NOISE] = drift[:sampled]
    weights[size + carried :, [_VARIANCE, _NOISE]] = drift[0]

    triangles = np.transpose([_triangle(part[sampled:]) for part in (prior, drift, ceiling)])
    covariance = np.zeros((len(triangles), len(_PRIORS)))
    covariance[:, [_MEAN, _DRIFT, _CEILING]] = triangles
    return np.concatenate([weights, covariance], dtype=np.float32).T.copy()


def _triangle(variances: np.ndarray) -> np.ndarray:
    """The lower triangle of a diagonal covariance, row after row."""
    return np.diag(variances)[np.tril_indices(len(variances))]
