"""The stacker and the calibrator, with made-up members, against plain NumPy."""

from functools import cache
from itertools import combinations
from statistics import NormalDist

import numba
import numpy as np
import pytest
import twins
from numpy.testing import assert_allclose
from watching import Watched

from flockcast.kernels import kalman
from flockcast.kernels.levels import LEVELS, NORMAL
from flockcast.model.batch import QUERY
from flockcast.model.design import Design
from flockcast.model.stage import Column, Kind, Stage
from flockcast.model.stages import answers, calibration, censoring, widths

ROWS = 1500
RANDOM = np.random.default_rng(0)
Y = RANDOM.normal(0, 5, ROWS + 1)
NOISES = RANDOM.normal(size=(3, ROWS + 1))


@cache
def callable_(helper):
    """Python cannot call a helper itself."""
    return numba.njit(lambda *arguments: helper(*arguments))


def stacked(said, columns=None, y=Y):
    """Each member says its row of `said`, by the tick being forecast."""
    columns = columns or [Column(str(number), share=1 / (number + 1)) for number in range(len(said))]
    site = Watched(Design(horizon=1), [lambda design, before: Stage("given", [], columns)])

    def fill(batch, workspace):
        queries = batch.queries[: batch.rows["end"][batch.size["rows"][0] - 1]]
        batch.forecasts[: len(queries)] = np.array(said)[:, queries["cutoff"] + queries["step"]].T

    site.sites.hook("given", fill)
    return site.run(y[:ROWS]).bands[0, :, 0], site.stage("stack").learnt


def least(matrix, target):
    """The weights, none below zero and adding up to one, that minimise wᵀ M w - 2 tᵀ w. It tries every support."""
    found = []
    for size in range(1, len(target) + 1):
        for support in map(list, combinations(range(len(target)), size)):
            system = np.block([[matrix[np.ix_(support, support)], np.ones((size, 1))], [np.ones(size), 0]])
            weights = np.zeros(len(target))
            weights[support] = np.linalg.solve(system, [*target[support], 1])[:-1]
            found += [weights] * bool(weights.min() >= 0)
    return min(found, key=lambda weights: weights @ matrix @ weights - 2 * target @ weights)


@pytest.mark.parametrize(
    "errors",
    [NOISES * [[1], [2], [3]], [NOISES[0], 2 * NOISES[0], NOISES[1]]],
    ids=["apart", "one would be negative"],
)
def test_the_weights_solve_the_stated_problem(errors):
    _, stacks = stacked(Y + errors)
    confidence = Column._field_defaults["confidence"]
    expected = least(stacks.gram[0, 0] + confidence * np.eye(3), np.full(3, confidence / 3))
    assert_allclose(stacks.weights[0, 0], expected, atol=0.01)


def test_members_that_err_apart_are_weighed_by_their_precisions():
    forecasts, stacks = stacked(Y + NOISES * [[1], [2], [3]])
    precisions = 1 / np.array([1, 4, 9])
    assert_allclose(stacks.weights[0, 0], precisions / precisions.sum(), atol=0.04)
    assert np.std((forecasts - Y[1:])[100:]) < 1.04 * precisions.sum() ** -0.5


def test_a_member_that_abstains_changes_nothing():
    two = Y + NOISES[:2]
    assert_allclose(stacked([*two, np.full(len(Y), np.nan)])[0], stacked(two)[0], atol=1e-6)


def test_a_member_that_joins_late_soon_gets_its_due():
    late = np.where(np.arange(len(Y)) < 1000, np.nan, Y + 0.1 * NOISES[1])
    forecasts, _ = stacked([Y + NOISES[0], late])
    assert np.std((forecasts - Y[1:])[1100:]) < 0.15


@pytest.mark.parametrize(("times", "weight"), [(2.0, 0.5), (-1.0, 0.0), (0.5, 1.0)])
def test_a_correction_has_its_least_squares_weight_between_zero_and_one(times, weight):
    columns = [Column("first", share=1.0), Column("correction", share=0.5, kind=Kind.CORRECTION)]
    _, stacks = stacked([Y + NOISES[0] + 0.3 * NOISES[1], -times * NOISES[0]], columns)
    assert stacks.weights[0, 0] == pytest.approx([1, weight], abs=0.03)


def test_the_calibrator_against_its_twin():
    rates, steps, grid = answers.WITH_NETWORK, range(1, 8), np.empty(len(LEVELS))
    ours, twin = calibration.blank(steps), twins.Calibration(LEVELS, rates, len(steps))
    frame, random = np.zeros(1, calibration.FRAME).view(np.recarray)[0], np.random.default_rng(1)
    for row in range(300):
        for slot, step in enumerate(steps):
            frame.width, frame.reading, frame.hour, frame["shape"] = 2.0, random.gamma(2, step), row % 24, NORMAL
            callable_(calibration.spread)(ours, 0, slot, frame, 1.0, grid)
            assert_allclose(grid, twin.grid(step, frame, 1.0), atol=1e-5)
            callable_(calibration.learn)(ours, rates, 0, slot, frame, 1.0, grid)
            rate = callable_(calibration.hour_rate)(rates, np.array([24]), ours.sizes[0].view(np.recarray), slot)
            callable_(calibration.learn_hour)(ours, rate, 0, slot, frame, 1.0, grid)
            twin.learn(step, frame, 1.0, grid)


def test_the_widths_weights_are_a_kalman_filters():
    ours, work, random = widths.blank(1), widths.workspace(), np.random.default_rng(2)
    query = np.zeros(1, QUERY).view(np.recarray)[0]
    mean, covariance, seen = widths.MEANS.astype(float), np.diag(widths.VARIANCES).astype(float), []
    for _ in range(20):
        width, forecast, networks, disagreement = random.uniform(1, 3, 4)
        query.step, query.width, query.forecast = 1, width, forecast
        query.spread_from, query.disagreement = networks, disagreement
        level, networks = (value + widths.SOFTENING * width for value in (forecast, networks))
        terms = np.log([level / networks, level / width, 1 / width, 1 + disagreement / width])
        centred = terms - np.mean(seen or [terms], axis=0) * [0, 1, 1, 1]
        callable_(widths.adjust)(ours, 0, query, work)
        assert query.width == pytest.approx(width * np.exp(mean @ centred), rel=0.01)

        surprise = random.exponential() - 1
        callable_(widths.learn)(ours, 0, query, surprise, work)
        mean, covariance = twins.kalman_update(mean, covariance, centred, surprise, widths.NOISE)
        seen.append(terms)
    assert_allclose(kalman.unpacked(ours.covariance[0, 0], 4), covariance, atol=1e-3)


def test_a_censored_reading_is_drawn_from_its_forecast_above_the_bound():
    demand, bound = NormalDist(20, 4), 22.0
    quantiles = np.array([demand.inv_cdf(level) for level in (0.01, 0.5, 0.95)])
    draws = np.array([censoring.draw(quantiles, bound, "a", tick) for tick in range(2000)])
    assert draws.min() >= bound
    assert draws.mean() == pytest.approx(20 + 16 * demand.pdf(bound) / (1 - demand.cdf(bound)), abs=0.15)


def test_the_low_quantiles_of_small_counts_hold():
    """A tie counts as half."""
    y = np.random.default_rng(0).poisson(4, 3000)
    low = Watched(Design(horizon=1), quantiles=(0.1,)).run(y).bands[-1, 100:-1, 0]
    assert (np.sign(low - y[101:]).mean() + 1) / 2 < 0.12
