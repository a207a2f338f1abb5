"""The particle filter. A swarm is a float32 matrix with a column for each particle, so every inner loop runs
over particles and is vectorised.

Its rows are the weights, laid out as in `lstm`; then, if the state is carried, the pooled output and cell, and the
noise that their next values will get; then, if the read-out and linear path are integrated rather than sampled, the
triangle of their covariance. A swarm at rest is already the prior for the next sample: one pass gives both the
prediction and the likelihood.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.lstm import OUTPUT, gate_count, pool, sigmoid, tanh
from flockcast.kernels.noise import branch, fill_normal, uniform
from flockcast.kernels.surprise import observation_variance
from flockcast.kernels.vectors import DOUBLES, SINGLES, aligned_zeros, load, store

BATCH = 4096  # normal draws made at once: enough to vectorise, few enough for the first cache
GROUP = 4  # vectors of particles gathered at once, so that each visit to a row's page of memory takes several
_SPREAD, _DRIFT, _CEILING = range(3)


class Form(NamedTuple):
    hidden: int
    pooling: int
    carry: bool
    integrated: bool
    weights: int  # how many rows they take


@inline
def _get(block: np.ndarray, row: int) -> Any:
    return load(block, row * SINGLES, SINGLES)


@inline
def _set(block: np.ndarray, row: int, values: Any) -> None:
    store(block, row * SINGLES, SINGLES, values)


@inline
def _gates(unit: np.ndarray, k: int) -> tuple[Any, Any, Any, Any]:
    return _get(unit, 4 * k), _get(unit, 4 * k + 1), _get(unit, 4 * k + 2), _get(unit, 4 * k + 3)


@helper
def _run_lstm(block: np.ndarray, form: Form, sequence: np.ndarray, vector: np.ndarray, state: np.ndarray) -> None:
    """One vector of particles, whose rows are in `block`. `state` starts with their output and cell, and ends with
    the pooled ones after those. `vector` is room for what the gates read, and for their sums."""
    q, inputs = form.hidden, sequence.shape[1]
    sums = vector[(inputs + q) * SINGLES :]
    for step in range(len(sequence) if q else 0):
        for k in range(inputs + q):
            _set(vector, k, load(vector, 0, 0) + sequence[step, k] if k < inputs else _get(state, k - inputs))
        for j in range(q):
            unit = block[4 * j * (inputs + q + 1) * SINGLES :]
            new, write, keep, show = _gates(unit, inputs + q)  # the biases
            for k in range(inputs + q):
                value, (z, i, f, o) = _get(vector, k), _gates(unit, k)
                new, write, keep, show = new + z * value, write + i * value, keep + f * value, show + o * value
            for gate, value in enumerate((new, write, keep, show)):
                _set(sums, 4 * j + gate, value)
        for j in range(q):  # short loops, whose turns the processor can overlap
            new, write, keep, _ = _gates(sums, j)
            _set(state, q + j, sigmoid(write) * tanh(new) + sigmoid(keep) * _get(state, q + j))  # (1)-(4)
        for j in range(q):
            cell = _get(state, q + j)
            output = sigmoid(_get(sums, 4 * j + 3)) * tanh(cell)  # (5), (6)
            for row, value in ((j, output), (q + j, cell)):
                _set(state, row, value)
                _set(state, 2 * q + row, pool(_get(state, 2 * q + row), value, step, form.pooling))


@helper
def _predict(
    swarm: np.ndarray,
    form: Form,
    sequence: np.ndarray,
    linear: np.ndarray,
    room: np.ndarray,
    pooled: np.ndarray,
    guesses: np.ndarray,
) -> None:
    """Every particle's pooled output and cell, and its prediction."""
    q, count, gates = form.hidden, swarm.shape[1], gate_count(sequence.shape[1], form.hidden)
    each = 4 * (sequence.shape[1] + q + 1)  # weights of one unit
    state, vector = room[GROUP * gates * SINGLES :], room[(GROUP * gates + 4 * q) * SINGLES :]
    for first in range(0, count, SINGLES):
        left, part = count - first, first // SINGLES % GROUP
        for k in range(0 if part else each):  # side by side and in the order of use, they stay in the cache
            for j in range(q):
                for n in range(0, min(left, GROUP * SINGLES), SINGLES):
                    values = load(swarm, (k * q + j) * count + first + n, left - n)
                    _set(room, n // SINGLES * gates + j * each + k, values)
        for row in range(2 * q):
            _set(state, row, load(swarm, (form.weights + row) * count + first, left * form.carry))
        _run_lstm(room[part * gates * SINGLES :], form, sequence, vector, state)
        for row in range(2 * q):
            noise = load(swarm, (form.weights + 2 * q + row) * count + first, left * form.carry)
            store(pooled, row * count + first, left, _get(state, 2 * q + row) + noise)  # (7), (8)
        guess = load(swarm, 0, 0)
        for j in range(q):
            output = load(pooled, j * count + first, left)
            guess = guess + load(swarm, (gates + j) * count + first, left) * output  # (12)
        for j in range(len(linear)):
            guess = guess + load(swarm, (gates + q + j) * count + first, left) * linear[j]
        store(guesses, first, left, guess)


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
    pooled, guesses, log_likelihood = np.empty((2, q, count), float32), np.empty(count, float32), np.zeros(count)
    room = aligned_zeros((GROUP * gates + 9 * q + sequence.shape[1]) * DOUBLES).view(float32)
    _predict(swarm, form, sequence, linear, room, pooled, guesses)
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

    means, triangle = swarm[gates:], swarm[form.weights + 4 * q * form.carry :]
    regressors = np.empty((size, count), float32)
    for i in range(size):
        for n in range(count):
            regressors[i, n] = pooled[OUTPUT, i, n] if i < q else float32(linear[i - q])
    gain, (errors, precision) = np.empty((size, count), float32), np.zeros((2, count), float32)
    _multiply(triangle, regressors, gain, precision)
    for n in range(count):
        errors[n], precision[n] = label - guesses[n], 1 / (max(precision[n], 0) + variance)
        if not precision[n] > 0:
            return prediction, pooled, np.zeros(count)
        log_likelihood[n] = 0.5 * (np.log(precision[n] * variance) - precision[n] * float(errors[n]) ** 2)
    _condition(means, triangle, gain, errors, precision)
    return prediction, pooled, log_likelihood


@inline
def _exp(x: float) -> float:
    """For x up to 0, to eight digits, as the 256th power of a short series. A library call would not be vectorised."""
    s = x / 256
    power = 1 + s * (1 + s * (1 / 2 + s * (1 / 6 + s * (1 / 24 + s * (1 / 120 + s * (1 / 720 + s / 5040))))))
    for _ in range(8):
        power *= power
    return power if x > -40 else 0.0


@kernel
def resample(log_weights: np.ndarray, offset: float, count: int) -> tuple[np.ndarray, float]:
    """Systematic resampling: the ancestors of `count` particles, and the effective sample size before it."""
    largest = -np.inf
    for value in log_weights:
        largest = value if value > largest else largest
    weights, total, squares = np.empty(len(log_weights)), 0.0, 0.0
    for n in range(len(weights)):
        weights[n] = _exp(log_weights[n] - largest) if np.isfinite(largest) else 1.0  # so the best never underflows
        total += weights[n]
        squares += weights[n] * weights[n]
    last = len(weights) - 1
    while weights[last] == 0:
        last -= 1
    ancestors, source, mass = np.empty(count, uint32), 0, weights[0]
    for n in range(count):
        while mass <= (n + offset) * total / count and source < last:
            source += 1
            mass += weights[source]
        ancestors[n] = source
    return ancestors, total * total / squares


@helper
def _moves(ancestors: np.ndarray, kept: np.ndarray, moves: np.ndarray) -> int:
    """A particle that survives keeps its column, so only its further copies need be made. Lists each one's source
    and column in `moves`, and returns how many there are."""
    count = 0
    for source in ancestors:
        if source < len(kept) and not kept[source]:
            kept[source] = True
        else:
            moves[0, count] = source
            count += 1
    free = 0
    for column in range(len(kept)):
        if not kept[column]:
            moves[1, free] = column
            free += 1
    return count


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
    moves, together = np.empty((2, count), uint32), min(max(BATCH // count, 1), rows)
    moved, draws = _moves(ancestors, np.zeros(count, np.bool_), moves), np.empty(together * count + 1, float32)
    for first in range(0, rows, together):
        noisy = False
        for row in range(first, min(first + together, rows)):
            if held.ctypes.data != swarm.ctypes.data:
                for n in range(0, min(count, held.shape[1]), SINGLES):
                    store(swarm, row * count + n, count - n, load(held, row * held.shape[1] + n, held.shape[1] - n))
            for move in range(moved):
                swarm[row, moves[1, move]] = held[row, moves[0, move]]
            noisy |= diffusion[row, _SPREAD] > 0
        if noisy:
            fill_normal(branch(stream, first), draws)
        for row in range(first, min(first + together, rows)):
            spread, drift, ceiling = diffusion[row, _SPREAD], diffusion[row, _DRIFT], diffusion[row, _CEILING]
            for n in range(0, count if spread or drift else 0, SINGLES):
                values = load(swarm, row * count + n, count - n)
                if spread:
                    values = values + spread * load(draws, (row - first) * count + n, count - n)  # (9), (11)
                else:
                    values = max(min(values + drift, ceiling), values)
                store(swarm, row * count + n, count - n, values)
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
