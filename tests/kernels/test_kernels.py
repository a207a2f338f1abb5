"""Each kernel against its twin, or against an exact answer."""

from collections import namedtuple
from functools import partial

import numba
import numpy as np
import pytest
import twins
from numpy.testing import assert_allclose, assert_array_equal

from flockcast import SGD, ExtendedKalmanFilter, ParticleFilter, RaoBlackwellisedFilter
from flockcast.kernels import blend, kalman, noise, resampling, surprise, swarm
from flockcast.kernels.bundles import Bundle
from flockcast.sharing.relay import relay
from flockcast.trainers import Architecture, Samples, build
from flockcast.trainers.base import POOLINGS, key

INPUTS, LINEAR = 3, 2
each_pooling = pytest.mark.parametrize("pooling", POOLINGS)
carried_or_not = pytest.mark.parametrize("carry", [False, True])


def learner(trainer, hidden=2, pooling="mean", carry=False, name=""):
    return build(trainer, Architecture(INPUTS, hidden, pooling, carry, np.zeros(LINEAR), np.ones(LINEAR)), 0, name)


def samples(count):
    rng = np.random.default_rng(0)
    normal = [rng.normal(size=shape) for shape in ((count, 5, INPUTS), (count, 1, LINEAR), (count, 1))]
    return Samples(normal[0], rng.integers(2, 6, count), *normal[1:], np.arange(count))


def each(block):
    for sequence, length, linear, label, _ in zip(*block, strict=True):
        yield sequence[:length], linear[0], label[0]


@each_pooling
@carried_or_not
def test_sgd_follows_finite_differences(pooling, carry):
    sgd, block = learner(SGD(0.1), 3, pooling, carry), samples(6)
    weights, state, expected = sgd.weights.copy(), None, []
    for sequence, linear, label in each(block):
        predict = partial(twins.predict, sequence=sequence, linear=linear, hidden=3, pooling=pooling, state=state)
        expected.append(predict(weights))
        state = twins.lstm(weights, sequence, 3, pooling, state) if carry else None
        weights = weights + 0.1 * (label - expected[-1]) * twins.gradient(predict, weights)
    assert_allclose(sgd.learn(block)[:, 0], expected, atol=1e-6)
    assert_allclose(sgd.weights, weights, atol=1e-6)


@each_pooling
@pytest.mark.parametrize(("hidden", "tolerance"), [(0, 1e-8), (2, 1e-5)])
def test_kalman_is_the_textbook_filter(pooling, hidden, tolerance):
    ekf, block = (
        learner(ExtendedKalmanFilter(state_noise=0.01, observation_noise=0.5, prior_variance=2), hidden, pooling),
        samples(12),
    )
    mean, identity = ekf.weights[0].copy(), np.eye(ekf.architecture.size)
    covariance = 2 * identity
    for sequence, linear, label in each(block):
        predict = partial(twins.predict, sequence=sequence, linear=linear, hidden=hidden, pooling=pooling)
        mean, covariance = twins.kalman_update(
            mean, covariance, twins.gradient(predict, mean), label - predict(mean), 0.5
        )
        covariance += 0.01 * identity
    ekf.learn(block)
    assert_allclose(ekf.weights[0], mean, atol=tolerance)
    assert_allclose(ekf.unpack(ekf.covariance)[0], covariance, atol=tolerance)


@each_pooling
@carried_or_not
def test_particle_filter_step(pooling, carry):
    pf, block = learner(ParticleFilter(50, state_noise=0.01, observation_noise=0.2), 2, pooling, carry), samples(3)
    pf.learn(block.take(slice(2)))
    size, before, (sequence, linear, label) = pf.architecture.size, pf.particles.astype(float), list(each(block))[2]
    pooled = np.array(
        [
            twins.lstm(p[:size], sequence, 2, pooling, p[size:][:4].reshape(2, 2) if carry else None).ravel()
            for p in before.T
        ]
    ).T
    pooled += before[size + 4 :] if carry else 0
    guesses = (before[size - 4 : size - 2] * pooled[:2]).sum(axis=0) + linear @ before[size - 2 : size]
    stream = twins.branch(pf.key, 2)
    ancestors, effective = twins.resample(-((label - guesses) ** 2) / 0.4, twins.uniform(stream, -1), 50)
    ancestors, draws = twins.in_place(ancestors), twins.table_normals(noise.normal_table(), stream, *before.shape)

    assert pf.learn(block.take(slice(2, 3)))[0, 0] == pytest.approx(guesses.mean(), abs=1e-5)
    assert pf.effective_size == pytest.approx(effective, rel=1e-4)
    assert_allclose(pf.particles[:size], before[:size, ancestors] + 0.1 * draws[:size], atol=1e-4)
    if carry:
        assert_allclose(pf.particles[size:], [*pooled[:, ancestors], *(0.1 * draws[size + 4 :])], atol=1e-4)


def test_each_rao_blackwellised_particle_is_a_kalman_filter():
    rbpf, block = (
        learner(RaoBlackwellisedFilter(7, state_noise=0.0, observation_noise=0.3, prior_variance=0.5)),
        samples(5),
    )
    held, size = rbpf.particles, rbpf.architecture.size
    beliefs = [(np.zeros(4), 0.5 * np.eye(4))] * 7
    for row, (sequence, linear, label) in enumerate(each(block)):
        expected = []
        for n, (mean, covariance) in enumerate(beliefs):
            slope = np.concatenate([twins.lstm(held[:size, n], sequence, 2, "mean")[0], linear])
            error, variance = label - mean @ slope, slope @ covariance @ slope + 0.6
            expected.append(-(np.log(variance / 0.6) + error**2 / variance) / 2)
            beliefs[n] = twins.kalman_update(mean, covariance, slope, error, 0.6)
        assert_allclose(rbpf.weigh(held, block.take(slice(row, row + 1)), 0.3, 0.5)[1], expected, atol=1e-4)
    assert_allclose(
        held[size - 4 :].T, [[*mean, *covariance[np.tril_indices(4)]] for mean, covariance in beliefs], atol=1e-5
    )


@pytest.mark.parametrize("held", [5, 21, 70])
def test_any_number_of_particles_is_resampled_to_the_usual(held):
    pf, log_weights = learner(ParticleFilter(21, state_noise=0.0)), np.random.default_rng(0).normal(size=held)
    pf.renew(np.tile(np.arange(held, dtype=np.float32), (len(pf.particles), 1)), None, log_weights)
    ancestors, _ = twins.resample(log_weights, twins.uniform(twins.branch(pf.key, 0), -1), 21)
    assert_array_equal(np.sort(pf.particles), np.tile(ancestors, (len(pf.particles), 1)))


def resample(log_weights, offset, count):
    ancestors = np.empty(count, np.int32)
    return ancestors, resampling.resample(log_weights, offset, np.empty(len(log_weights)), ancestors)


def test_the_resampler_is_unbiased():
    rng = np.random.default_rng(0)
    weights, offsets = rng.dirichlet(np.ones(9)), (np.arange(2000) + 0.5) / 2000
    picks = [resample(np.log(weights) - 5000, offset, 12)[0] for offset in offsets]
    assert_array_equal(picks, [twins.resample(np.log(weights), offset, 12)[0] for offset in offsets])
    assert_allclose(np.bincount(np.ravel(picks)) / np.size(picks), weights, atol=1e-4)


@pytest.mark.parametrize("offset", [0.0, np.nextafter(1, 0)])
def test_the_resampler_stays_in_bounds_and_leaves_the_dead(offset):
    assert set(resample(np.array([-np.inf, 0, np.nan, 0, -np.inf]), offset, 8)[0]) == {1, 3}
    assert resample(np.full(3, -np.inf), offset, 3)[1] == 3


def test_noise_is_normal():
    draws = noise.normals(7, 2_000_000).astype(float)
    assert_allclose(draws[:5000], twins.normals(twins.branch(7, -1), len(draws))[:5000], atol=2e-3)
    assert_allclose([np.mean(draws**power) for power in (1, 2, 3, 4)], [0, 1, 0, 3], atol=0.02)
    assert_allclose([np.mean(abs(draws) > z) for z in (1, 2, 3, 4)], [0.3173, 0.0455, 0.0027, 6.3e-5], rtol=0.2)


def test_the_particles_noise_is_normal():
    pf = learner(ParticleFilter(40_000, state_noise=1.0))
    pf.renew(np.zeros_like(pf.particles), None, np.ones(40_000))
    draws = pf.particles.astype(float)
    assert_allclose([np.mean(draws**power) for power in (1, 2, 3, 4)], [0, 1, 0, 3], atol=0.02)
    assert_allclose([np.mean(abs(draws) > z) for z in (1, 2, 3, 4)], [0.3173, 0.0455, 0.0027, 6.3e-5], rtol=0.2)
    assert max(abs(np.mean(draws * np.roll(draws, lag, axis=1))) for lag in range(1, 17)) < 0.003


def test_noise_is_uncorrelated_across_nodes_steps_weights_and_particles():
    draws = np.empty((4, 30, 52, 200))
    for node, steps in enumerate(draws):
        pf = learner(ParticleFilter(200, state_noise=1.0), name=str(node))
        for step in steps:
            pf.renew(np.zeros_like(pf.particles), None, np.ones(200))
            step[:] = pf.particles
    for axis in range(4):
        for lag in (1, 2, draws.shape[axis] // 2):
            for values in (draws, draws**2):
                assert abs(np.corrcoef(values.ravel(), np.roll(values, lag, axis).ravel())[0, 1]) < 0.005


def test_destinations_follow_the_chances():
    chances, stream = np.array([0.2, 0.0, 0.8, 0.0]), twins.branch(twins.branch(twins.branch(key(1), 5), -2), 2)
    expected = chances.cumsum().searchsorted([twins.uniform(stream, n) for n in range(4000)], "right")
    assert_array_equal(swarm.destinations(key(1), 5, 2, chances, 4000), expected)
    assert_allclose(np.bincount(expected, minlength=4) / 4000, chances, atol=0.02)


def test_observation_variance():
    errors, tracker = np.random.default_rng(0).standard_t(2, 600), surprise.tracker(None)
    made = [surprise.observation_variance(tracker, error, 0.0) for error in errors]
    assert_allclose(made, list(twins.observation_variances(errors, surprise.TOLERANCE, surprise.RATE)))


def test_blend():
    own, shared, error = np.random.default_rng(0).normal(size=(3, 100, 1))
    labels, trust = 0.8 * own + 0.2 * shared + 0.1 * error, blend.Trust(1.0, 0.5, 300.0, 10.0)
    shared[40], labels[60] = np.nan, np.nan
    twin, expected = twins.Blend(trust, blend.RATE), []
    for first, rival, label in np.hstack([own, shared, labels]):
        expected.append(twin(first, rival))
        twin.learn(first, rival, label)
    assert_allclose(blend.blend(np.zeros(1, blend.TALLY), trust, own, shared, labels)[:, 0], expected)
    assert twin.share() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("parts", [1, 3])
def test_relay_is_an_assignment_from_a_copy(parts):
    rng = np.random.default_rng(0)
    for _ in range(200):  # chains, cycles, and trees that hang from them
        array = rng.normal(size=(7, 2, 5)).astype(np.float32)
        takers = rng.permutation(7)[: rng.integers(8)]
        givers, expected = (takers + rng.integers(1, 7, len(takers))) % 7, array.copy()
        expected[takers] = array[givers]
        for part in range(parts):
            relay(array, takers, givers, part, parts)
        assert_array_equal(array, expected)


@numba.njit
def learn_packed(weights, covariance, drift, slopes, labels):
    work = kalman.workspace(weights)
    for row in range(len(labels)):
        work.gradient[: slopes.shape[1]] = slopes[row]
        uncertainty = kalman.project(covariance, drift, work)
        kalman.correct(weights, work, labels[row] - (weights * slopes[row]).sum(), uncertainty + 0.5)
    kalman.finish(covariance, drift, work)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 16, 37])
def test_the_packed_update_is_the_textbook_one(dtype, size):
    rng, mean, matrix = np.random.default_rng(0), np.zeros(size), np.eye(size)
    slopes, labels = rng.normal(size=(20, size)), rng.normal(size=20)
    weights, covariance = mean.astype(dtype), kalman.packed(matrix.astype(dtype))
    learn_packed(weights, covariance, np.array([[0.01] * size, [np.inf] * size], dtype), slopes, labels)
    for slope, label in zip(slopes, labels, strict=True):
        mean, matrix = twins.kalman_update(mean, matrix, slope, label - mean @ slope, 0.5)
        matrix += 0.01 * np.eye(size)
    assert_allclose(weights, mean, atol=1e-5)
    assert_allclose(kalman.unpacked(covariance, size), matrix, atol=1e-5)


def test_neither_the_tables_values_nor_their_squares_are_correlated_within_a_stretch():
    table = noise.normal_table()[: noise.TABLE].astype(float)
    for values in (table, table**2):
        assert max(abs(np.corrcoef(values, np.roll(values, lag))[0, 1]) for lag in range(1, noise.STRETCH)) < 0.001


def test_a_kernel_reads_a_bundle_as_it_would_the_values_themselves():
    grid = np.arange(12.0).reshape(3, 4)
    nested = (True, (False, True), 7, (), (2.5, True), grid[::2, 1:], np.array([(1, 2.0)], "i2,f8"))
    bundle = Bundle(flag=True, nested=nested, last=-3)

    @numba.njit
    def read(bundle):
        flag, flags, whole, _, pair, strided, records = bundle.nested
        strided[1, 0] += records[0].f1
        return bundle.flag, flag, flags, whole, pair, strided.sum(), bundle.last

    assert bundle.bound(read)() == (True, True, (False, True), 7, (2.5, True), 38.0, -3)
    assert grid[2, 1] == 11
    bundle.update(last=0.5)
    assert bundle.bound(read)()[-1] == 0.5


def test_a_kernel_reads_the_named_tuples_in_a_bundle_by_field():
    inner, outer = namedtuple("Inner", "flag values"), namedtuple("Outer", "flag inner nothing count")
    bundle = Bundle(first=False, outer=outer(False, inner(True, np.arange(3.0)), (), 7))

    @numba.njit
    def read(bundle):
        return bundle.outer.flag, bundle.outer.inner.flag, bundle.outer.inner.values.sum(), bundle.outer.count

    assert bundle.bound(read)() == (False, True, 3.0, 7)
    bundle.update(outer=outer(True, inner(False, np.ones(5)), (), -1))
    assert bundle.bound(read)() == (True, False, 5.0, -1)
