"""The particle filter. A swarm is a float32 matrix with a column for each particle, so every inner loop runs
over particles and is vectorised.

Its rows are the weights, laid out as in `lstm`; then, if the state is carried, the pooled output and cell, and the
noise that their next values will get; then, if the read-out and linear path are integrated rather than sampled, the
triangle of their covariance. A swarm at rest is already the prior for the next sample: one pass gives both the
prediction and the likelihood.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32

from flockcast.kernels.compiler import helper, kernel
from flockcast.kernels.lstm import CELL, OUTPUT, gate_count, pool, sigmoid, tanh
from flockcast.kernels.noise import branch, fill_normal, uniform
from flockcast.kernels.surprise import observation_variance

BATCH = 4096  # normal draws made at once: enough to vectorise, few enough for the first cache


class Form(NamedTuple):
    hidden: int
    pooling: int
    carry: bool
    integrated: bool
    weights: int  # how many rows they take


@helper
def _run_lstm(swarm: np.ndarray, form: Form, sequence: np.ndarray, work: np.ndarray, pooled: np.ndarray) -> None:
    """Every particle's pooled output and cell."""
    q, state, inputs, count = form.hidden, form.weights, sequence.shape[1], swarm.shape[1]
    gates, output, cell = work[: 4 * q], work[4 * q : 5 * q], work[5 * q :]
    for j in range(q):
        for n in range(count):
            output[j, n] = swarm[state + j, n] if form.carry else 0
            cell[j, n] = swarm[state + q + j, n] if form.carry else 0
    for step in range(len(sequence)):
        for j in range(4 * q):
            total, bias = gates[j], swarm[(inputs + q) * 4 * q + j]
            for n in range(count):
                total[n] = bias[n]
        for k in range(inputs):
            value = float32(sequence[step, k])
            for j in range(4 * q):
                total, weight = gates[j], swarm[k * 4 * q + j]
                for n in range(count):
                    total[n] += weight[n] * value
        for k in range(q):
            values = output[k]
            for j in range(4 * q):
                total, weight = gates[j], swarm[(inputs + k) * 4 * q + j]
                for n in range(count):
                    total[n] += weight[n] * values[n]
        for j in range(q):
            new, write, keep, show, c, h = (
                gates[j],
                gates[q + j],
                gates[2 * q + j],
                gates[3 * q + j],
                cell[j],
                output[j],
            )
            for n in range(count):
                c[n] = sigmoid(write[n]) * tanh(new[n]) + sigmoid(keep[n]) * c[n]  # (1)-(4)
                h[n] = sigmoid(show[n]) * tanh(c[n])  # (5), (6)
            for part, values in ((pooled[OUTPUT, j], h), (pooled[CELL, j], c)):
                for n in range(count):
                    part[n] = pool(part[n], values[n], step, form.pooling)
    if form.carry:
        for j in range(2 * q):
            part, noise = pooled[j // q, j % q], swarm[state + 2 * q + j]
            for n in range(count):
                part[n] += noise[n]  # (7), (8)


@helper
def _multiply(triangle: np.ndarray, regressors: np.ndarray, gain: np.ndarray, uncertainty: np.ndarray) -> None:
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
def _condition(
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


@kernel
def weigh(
    swarm: np.ndarray,
    form: Form,
    noise: np.ndarray,
    sequence: np.ndarray,
    linear: np.ndarray,
    label: float,
    exponent: float,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Show a sample to a swarm: its mean prediction, each particle's pooled state, and `exponent` times each
    log-likelihood, up to a constant. Those are zero, and nothing changes, if the label is not finite."""
    q, count = form.hidden, swarm.shape[1]
    gates, size = gate_count(sequence.shape[1], q), q + len(linear)
    pooled, log_likelihood = np.empty((2, q, count), float32), np.zeros(count)
    _run_lstm(swarm, form, sequence, np.empty((6 * q, count), float32), pooled)

    means, guesses = swarm[gates:], np.zeros(count, float32)
    regressors = np.empty((size, count), float32)
    for i in range(size):
        for n in range(count):
            regressors[i, n] = pooled[OUTPUT, i, n] if i < q else float32(linear[i - q])
            guesses[n] += means[i, n] * regressors[i, n]  # (12)
    prediction = 0.0
    for n in range(count):
        prediction += guesses[n]
    prediction /= count
    if not abs(label - prediction) < 1e18:  # its square would overflow float32
        return prediction, pooled, log_likelihood

    variance = observation_variance(noise, label - prediction, 0.0) / exponent  # a tempered Gaussian is a wider one
    if not form.integrated:
        for n in range(count):
            log_likelihood[n] = -0.5 * (label - guesses[n]) ** 2 / variance  # (16), (17)
        return prediction, pooled, log_likelihood

    triangle = swarm[form.weights + 4 * q * form.carry :]
    gain, (errors, precision) = np.empty((size, count), float32), np.zeros((2, count), float32)
    _multiply(triangle, regressors, gain, precision)
    for n in range(count):
        errors[n], precision[n] = label - guesses[n], 1 / (max(precision[n], 0) + variance)
        if not precision[n] > 0:
            return prediction, pooled, np.zeros(count)
        log_likelihood[n] = 0.5 * (np.log(precision[n] * variance) - precision[n] * float(errors[n]) ** 2)
    _condition(means, triangle, gain, errors, precision)
    return prediction, pooled, log_likelihood


@kernel
def resample(log_weights: np.ndarray, offset: float, count: int) -> tuple[np.ndarray, float]:
    """Systematic resampling: the ancestors of `count` particles, and the effective sample size before it."""
    largest = -np.inf
    for value in log_weights:
        largest = value if value > largest else largest
    weights, total, squares, last = np.zeros(len(log_weights)), 0.0, 0.0, 0
    for n in range(len(weights)):
        weight = np.exp(log_weights[n] - largest) if np.isfinite(largest) else 1.0  # so the best never underflows
        if weight > 0:
            weights[n], last = weight, n
        total += weights[n]
        squares += weights[n] * weights[n]
    ancestors, source, mass = np.empty(count, uint32), 0, weights[0]
    for n in range(count):
        while mass <= (n + offset) * total / count and source < last:
            source += 1
            mass += weights[source]
        ancestors[n] = source
    return ancestors, total * total / squares


@kernel
def renew(
    swarm: np.ndarray,
    form: Form,
    diffusion: np.ndarray,
    key: int,
    step: int,
    held: np.ndarray,
    pooled: np.ndarray,
    log_weights: np.ndarray,
) -> float:
    """Resample `held`, which may be `swarm` itself, into `swarm`, and move it on to the next sample.

    `diffusion` has, for each row, the standard deviation of its noise, a drift to add (to the diagonal of a
    covariance), and the value at which that drift stops. Returns the effective sample size.
    """
    (rows, count), q, stream = swarm.shape, form.hidden, branch(key, step)
    ancestors, effective = resample(log_weights, uniform(stream, -1), count)
    if form.carry:
        state = held[form.weights :]
        for j in range(2 * q):
            for n in range(held.shape[1]):
                state[j, n], state[2 * q + j, n] = pooled[j // q, j % q, n], 0
    together = min(max(BATCH // count, 1), rows)
    chosen, draws, used = np.empty(count, float32), np.empty(together * count + together * count % 2, float32), together
    for row in range(rows):
        source, target, (spread, drift, ceiling) = held[row], swarm[row], diffusion[row]
        for n in range(count):
            chosen[n] = source[ancestors[n]]
        if spread == 0:
            for n in range(count):
                target[n] = chosen[n] + (drift if chosen[n] < ceiling else float32(0))
            continue
        if used == together:
            fill_normal(branch(stream, row), draws)
            used = 0
        noise = draws[used * count :]
        used += 1
        for n in range(count):
            target[n] = chosen[n] + spread * noise[n]  # (9), (11)
    return effective


@kernel
def particle_filter(
    swarm: np.ndarray,
    form: Form,
    noise: np.ndarray,
    diffusion: np.ndarray,
    key: int,
    step: int,
    sequences: np.ndarray,
    lengths: np.ndarray,
    linear: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, int, float]:
    """Filter a block of samples: the predictions, the next step's number, and the last effective sample size."""
    predictions, effective = np.empty(labels.shape), np.nan
    for row in range(len(labels)):
        sequence, label = sequences[row, : lengths[row]], labels[row, 0]
        predictions[row, 0], pooled, log_weights = weigh(swarm, form, noise, sequence, linear[row, 0], label, 1.0)
        if np.isfinite(label):
            effective = renew(swarm, form, diffusion, key, step, swarm, pooled, log_weights)
            step += 1
    return predictions, step, effective


@kernel
def destinations(key: int, step: int, hop: int, chances: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` particles, an index drawn from the probabilities `chances`."""
    stream, out = branch(branch(branch(key, step), -2), hop), np.zeros(count, np.int64)
    for n in range(count):
        left = uniform(stream, n) - chances[0]
        while left >= 0 and out[n] < len(chances) - 1:
            out[n] += 1
            left -= chances[out[n]]
    return out
