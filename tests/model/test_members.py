"""The members for factors, periods and lags, against series whose truth is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from watching import Watched

from flockcast.model.design import Covariate, Design
from flockcast.model.members import multiplicative, period
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY

PROMOTED = Design(1, (7,), (Covariate("promotion", known=True),), Calendar("wall", DAY))
UNNAMED = Design(horizon=1, finds_period=True)
UPSTREAM = Design(horizon=4, covariates=(Covariate("upstream", known=False), Covariate("noise", known=False)))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def cycle(length, rows):
    return np.resize(3 * noise(length, seed=1), rows) + noise(rows)


@pytest.mark.parametrize("usual", [0.4, 5, 5000])
def test_a_promotions_factor_is_learnt_at_any_size_of_count(usual):
    on = np.arange(1501) % 11 < 3
    truth = usual * np.where(on, 4, 1)
    site = Watched(PROMOTED, [multiplicative.member])
    said = site.ahead(site.run(np.random.default_rng(0).poisson(truth)[:-1], on[:, None] * 1.0), "multiplicative")
    ratios, promoted = (said[:, 0] / truth[1:])[-700:], on[-700:]
    assert [ratios[promoted].mean(), ratios[~promoted].mean()] == pytest.approx([1, 1], abs=0.15 / usual**0.25 + 0.01)


def test_factors_abstain_once_a_reading_is_negative():
    y = 3 + 0.5 * noise(60)
    y[40] = -0.5
    site = Watched(PROMOTED, [multiplicative.member])
    said = site.ahead(site.run(y, np.zeros((61, 1))), "multiplicative")[:, 0]
    assert np.isfinite(said[:40]).all() and np.isnan(said[40:]).all()


def test_the_differences_by_lag_against_numpy():
    y, site = cycle(9, 160), Watched(UNNAMED, [period.member])
    site.run(y)
    squares, counts = np.zeros((2, period.LONGEST_PERIOD))
    for end in range(period.EVERY, len(y) + 1, period.EVERY):
        values = (y[:end] - y[:end].mean()) / y[:end].std()
        squares, counts = (sums * (1 - period.EVERY / period.MEMORY) for sums in (squares, counts))
        for tick in range(end - period.EVERY, end):
            squares[: tick + 1] += (values[tick] - values[tick::-1]) ** 2
            counts[: tick + 1] += 1
    past = site.stage("period").past
    assert_allclose([past.squares[0], past.counts[0]], [squares, counts], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("length", [5, 37, 360])
def test_a_period_is_found_and_not_before_it_has_come_twice(length):
    found = Watched(UNNAMED, [period.member]).run(cycle(length, 4 * length + 200)).fitted[:, 0]
    assert np.isnan(found[: 2 * length]).all()
    assert found[-1] == length


def test_a_period_that_has_ended_is_dropped():
    found = Watched(UNNAMED, [period.member]).run([*cycle(17, 200), *3 * noise(2000, seed=2)]).fitted[:, 0]
    assert found[199] == 17
    assert np.isnan(found[-1])


@pytest.mark.parametrize("seed", range(4))
def test_noise_and_a_random_walk_have_no_period(seed):
    for y in (noise(3000, seed=seed), noise(3000, seed=seed).cumsum()):
        assert np.isnan(Watched(UNNAMED, [period.member]).run(y).fitted[:, 0]).mean() > 0.9


@pytest.mark.parametrize("lag", [5, 40])
def test_the_lag_of_a_leading_covariate_is_found_and_that_of_noise_is_not(lag):
    x = noise(1200, 2)
    y = 3 * np.roll(x[:, 0], lag) + 0.5 * noise(1200, seed=1)
    site = Watched(UPSTREAM)
    made = site.run(y, x)
    assert site.stage("lags").past.leaders["lag"].tolist() == [[lag, 0]]
    assert np.std(made.bands[0, -304:-4, 3] - y[-300:]) < 0.7
