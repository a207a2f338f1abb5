"""The particle filter. A swarm is a float32 matrix with a column for each particle, so every inner loop runs
over particles and is vectorised.

Its rows are the weights, laid out as in `lstm`; then, if the state is carried, the pooled output and cell, and the
noise that their next values will get; then, if the read-out and linear path are integrated rather than sampled, the
triangle of their covariance. A swarm at rest is already the prior for the next sample: one pass gives both the
prediction and the likelihood.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import float32, int32

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.integrated import condition, multiply
from flockcast.kernels.lstm import OUTPUT, gate_count, pool, sigmoid, tanh
from flockcast.kernels.noise import branch, jitter, uniform
from flockcast.kernels.resampling import SOURCE, TARGET, list_moves, resample
from flockcast.kernels.samples import Samples
from flockcast.kernels.surprise import observation_variance
from flockcast.kernels.vectors import DOUBLES, SINGLES, aligned_zeros, load, store

BATCH = 4096  # values renewed at once: few enough for the first cache
GROUP = 4  # vectors of particles gathered at once, so that each visit to a row's page of memory takes several
LARGEST_ERROR = 1e18  # the square of a larger one would overflow float32


class Form(NamedTuple):
    hidden: int
    pooling: int
    carry: bool
    integrated: bool
    weights: int  # how many rows they take


class Motion(NamedTuple):
    """How each row moves from one sample to the next."""

    spread: np.ndarray  # the standard deviation of its noise
    drift: np.ndarray  # or else what is added to it, on the diagonal of a covariance
    ceiling: np.ndarray  # the value at which that drift stops
    table: np.ndarray  # `noise.normal_table`
    key: int


class Sample(NamedTuple):
    sequence: np.ndarray
    linear: np.ndarray
    label: float


class Verdict(NamedTuple):
    """What a sample says of each particle."""

    pooled: np.ndarray  # its output and cell
    log_weights: np.ndarray  # up to a constant


class _Weighing(NamedTuple):
    """Scratch, made once for a block of samples."""

    verdict: Verdict
    vectors: np.ndarray
    guesses: np.ndarray
    regressors: np.ndarray
    gain: np.ndarray
    precision: np.ndarray


class _Renewal(NamedTuple):
    weights: np.ndarray
    ancestors: np.ndarray
    vacant: np.ndarray
    moves: np.ndarray


@register_jitable
def _weighing(form: Form, inputs: int, count: int) -> _Weighing:
    q, gates = form.hidden, gate_count(inputs, form.hidden)
    integrated = (form.weights - gates) * form.integrated
    return _Weighing(
        Verdict(np.empty((2, q, count), float32), np.empty(count)),
        aligned_zeros((GROUP * gates + 8 * q) * DOUBLES).view(float32),
        np.empty(count, float32),
        np.empty((integrated, count), float32),
        np.empty((integrated, count), float32),
        np.empty(count, float32),
    )


@register_jitable
def _renewal(held: int, count: int) -> _Renewal:
    return _Renewal(np.empty(held), np.empty(count, int32), np.empty(count + 1, int32), np.empty((2, count), np.uint32))


@inline
def _get(block: np.ndarray, row: int) -> Any:
    return load(block, row * SINGLES, SINGLES)


@inline
def _set(block: np.ndarray, row: int, values: Any) -> None:
    store(block, row * SINGLES, SINGLES, values)


@inline
def _gates(unit: np.ndarray, k: int) -> tuple[Any, Any, Any, Any]:
    return _get(unit, 4 * k), _get(unit, 4 * k + 1), _get(unit, 4 * k + 2), _get(unit, 4 * k + 3)


@inline
def _run_lstm(block: np.ndarray, form: Form, sequence: np.ndarray, sums: np.ndarray, state: np.ndarray) -> None:
    """One vector of particles, whose rows are in `block`. `state` starts with their output and cell, and ends with
    the pooled ones after those. `sums` is scratch for the gates' sums."""
    q, inputs = form.hidden, sequence.shape[1]
    for step in range(len(sequence) if q else 0):
        for j in range(q):
            unit = block[4 * j * (inputs + q + 1) * SINGLES :]
            new, write, keep, show = _gates(unit, inputs + q)  # the biases
            for k in range(inputs + q if step or form.carry else inputs):  # else the outputs are still zero
                value = load(sums, 0, 0) + sequence[step, k] if k < inputs else _get(state, k - inputs)
                z, i, f, o = _gates(unit, k)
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


@inline
def _gather(swarm: np.ndarray, first: int, hidden: int, each: int, scratch: np.ndarray) -> None:
    """The gates of a group of particles. Side by side and in the order of use, they stay in the cache."""
    count = swarm.shape[1]
    for k in range(each):
        for j in range(hidden):
            for part in range(GROUP):
                start = first + part * SINGLES
                if start < count:
                    values = load(swarm, (k * hidden + j) * count + start, count - start)
                    _set(scratch, (part * hidden + j) * each + k, values)


@helper
def _predict(swarm: np.ndarray, form: Form, sample: Sample, work: _Weighing) -> None:
    """Every particle's pooled output and cell, and its prediction."""
    sequence, linear, scratch, pooled = sample.sequence, sample.linear, work.vectors, work.verdict.pooled
    q, count, gates = form.hidden, swarm.shape[1], gate_count(sequence.shape[1], form.hidden)
    each = 4 * (sequence.shape[1] + q + 1)  # weights of one unit
    state, sums = scratch[GROUP * gates * SINGLES :], scratch[(GROUP * gates + 4 * q) * SINGLES :]
    zero = load(swarm, 0, 0)
    for first in range(0, count, SINGLES):
        left, part = count - first, first // SINGLES % GROUP
        if not part:
            _gather(swarm, first, q, each, scratch)
        for row in range(2 * q):
            _set(state, row, load(swarm, (form.weights + row) * count + first, left) if form.carry else zero)
        _run_lstm(scratch[part * gates * SINGLES :], form, sequence, sums, state)
        for row in range(2 * q):
            noise = load(swarm, (form.weights + 2 * q + row) * count + first, left) if form.carry else zero
            store(pooled, row * count + first, left, _get(state, 2 * q + row) + noise)  # (7), (8)
        guess = zero
        for j in range(q):
            output = load(pooled, j * count + first, left)
            guess = guess + load(swarm, (gates + j) * count + first, left) * output  # (12)
        for j in range(len(linear)):
            guess = guess + load(swarm, (gates + q + j) * count + first, left) * linear[j]
        store(work.guesses, first, left, guess)


@helper
def _integrate(swarm: np.ndarray, form: Form, sample: Sample, variance: float, work: _Weighing) -> None:
    """Weigh each particle by its own Kalman filter's likelihood, and update that filter."""
    q, (size, count) = form.hidden, work.regressors.shape
    (pooled, log_weights), errors, precision = work.verdict, work.guesses, work.precision
    means, triangle = swarm[form.weights - size :], swarm[form.weights + 4 * q * form.carry :]
    for i in range(size):
        for n in range(count):
            work.regressors[i, n] = pooled[OUTPUT, i, n] if i < q else float32(sample.linear[i - q])
    precision[:] = 0
    multiply(triangle, work.regressors, work.gain, precision)
    for n in range(count):
        errors[n] = sample.label - work.guesses[n]
        precision[n] = 1 / (max(precision[n], 0) + variance)
        if not precision[n] > 0:
            log_weights[:] = 0
            return
        log_weights[n] = 0.5 * (np.log(precision[n] * variance) - precision[n] * float(errors[n]) ** 2)
    condition(means, triangle, work.gain, errors, precision)


@helper
def _weigh(swarm: np.ndarray, form: Form, noise: np.ndarray, sample: Sample, work: _Weighing) -> float:
    """Fill the verdict, and return the mean prediction. A label that is not finite weighs all alike."""
    guesses, log_weights = work.guesses, work.verdict.log_weights
    _predict(swarm, form, sample, work)
    prediction = 0.0
    for n in range(len(guesses)):
        prediction += guesses[n]
    prediction /= len(guesses)
    if not abs(sample.label - prediction) < LARGEST_ERROR:
        log_weights[:] = 0
        return prediction
    variance = observation_variance(noise, sample.label - prediction, 0.0)
    if form.integrated:
        _integrate(swarm, form, sample, variance, work)
    else:
        for n in range(len(guesses)):
            log_weights[n] = -0.5 * (sample.label - guesses[n]) ** 2 / variance  # (16), (17)
    return prediction


@helper
def _choose(held: np.ndarray, form: Form, verdict: Verdict, stream: np.uint64, work: _Renewal) -> float:
    """Give the held particles their new state, and draw the ancestors. Returns the effective sample size."""
    q, state = form.hidden, held[form.weights :]
    for j in range(2 * q * form.carry):
        for n in range(held.shape[1]):
            state[j, n] = verdict.pooled[j // q, j % q, n]
            state[2 * q + j, n] = 0
    return resample(verdict.log_weights, uniform(stream, -1), work.weights, work.ancestors)


@helper
def _breed(swarm: np.ndarray, held: np.ndarray, motion: Motion, stream: np.uint64, work: _Renewal) -> None:
    """Copy the ancestors from `held`, which may be `swarm` itself, and move them on to the next sample."""
    rows, count = swarm.shape
    moved, together = list_moves(work.ancestors, work.vacant, work.moves), max(BATCH // count, 1)
    for first in range(0, rows, together):
        ours, theirs = swarm[first : first + together], held[first : first + together]
        for row in range(len(ours) if held.ctypes.data != swarm.ctypes.data else 0):
            for n in range(min(count, held.shape[1])):
                ours[row, n] = theirs[row, n]
        for move in range(moved):
            source, target = work.moves[SOURCE, move], work.moves[TARGET, move]
            for row in range(len(ours)):
                ours[row, target] = theirs[row, source]
        for row in range(first, first + len(ours)):
            spread, drift, ceiling = motion.spread[row], motion.drift[row], motion.ceiling[row]
            if spread:
                jitter(swarm, row * count, (row + 1) * count, spread, motion.table, stream)  # (9), (11)
            elif drift:
                for n in range(count):
                    swarm[row, n] = max(min(swarm[row, n] + drift, ceiling), swarm[row, n])


@kernel
def weigh(held: np.ndarray, form: Form, noise: np.ndarray, sample: Sample) -> Verdict:
    """Show one sample to any particles."""
    work = _weighing(form, sample.sequence.shape[1], held.shape[1])
    _weigh(held, form, noise, sample, work)
    return work.verdict


@kernel
def renew(swarm: np.ndarray, form: Form, motion: Motion, step: int, held: np.ndarray, verdict: Verdict) -> float:
    """Resample `held` into `swarm`, and move it on to the next sample. Returns the effective sample size."""
    stream, work = branch(motion.key, step), _renewal(held.shape[1], swarm.shape[1])
    effective = _choose(held, form, verdict, stream, work)
    _breed(swarm, held, motion, stream, work)
    return effective


@kernel
def particle_filter(
    swarm: np.ndarray, form: Form, motion: Motion, step: int, noise: np.ndarray, samples: Samples
) -> tuple[np.ndarray, int, float]:
    """Filter a block of samples: the predictions, the next step's number, and the last effective sample size."""
    sequences, lengths, linear, labels, _ = samples
    predictions, effective, count = np.empty(labels.shape), np.nan, swarm.shape[1]
    weighing, renewal = _weighing(form, sequences.shape[2], count), _renewal(count, count)
    for row in range(len(labels)):
        sample = Sample(sequences[row, : lengths[row]], linear[row, 0], labels[row, 0])
        predictions[row, 0] = _weigh(swarm, form, noise, sample, weighing)
        if np.isfinite(sample.label):
            stream = branch(motion.key, step)
            effective = _choose(swarm, form, weighing.verdict, stream, renewal)
            _breed(swarm, swarm, motion, stream, renewal)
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
