import numba
import numpy as np
import pandas as pd
import pytest

from flockcast.model.stages.covariates import COVARIATE, record


@numba.njit
def _run(now, values, out):
    for tick in range(len(values)):
        record(now[0], values[tick])
        out[tick] = now[0]


def statistics(values):
    out = np.zeros(len(values), COVARIATE)
    _run(np.zeros(1, COVARIATE), np.asarray(values, float), out)
    return out


def temperature(count=1500):
    return 15 + 3 * np.sin(np.arange(count) / 3.8) + np.random.default_rng(0).normal(0, 0.3, count)


def test_young_statistics_are_plain_means():
    values = temperature(400)
    made, means = statistics(values), pd.Series(values).expanding().mean()
    np.testing.assert_allclose(made["mean"], means)
    np.testing.assert_allclose(made["spread"], ((values - means) ** 2).expanding().mean())
    np.testing.assert_allclose(made["variance"][-1], np.sum(np.diff(values) ** 2) / 400)
    assert made["restarts"][-1] == 0


@pytest.mark.parametrize("rows", [[0], [1], [3], [3, 40, 41], [700], range(600, 650)])
def test_a_sentinel_leaves_no_trace(rows):
    values = temperature()
    clean = statistics(values)[-1]
    values[list(rows)] = -9999
    made = statistics(values)[-1]
    for name in ("mean", "spread", "variance"):
        assert made[name] == pytest.approx(clean[name], rel=0.05)
    assert made["low"] > 5  # a sentinel widens the range once, by a quarter


@pytest.mark.parametrize(("factor", "offset"), [(1000, 0), (0.001, 0), (1.8, 32), (1, 273.15)])
def test_a_change_of_unit_restarts_the_statistics(factor, offset):
    values = temperature()
    values[1000:] = values[1000:] * factor + offset
    made = statistics(values)[1300]
    assert made["restarts"] == 1
    assert made["mean"] == pytest.approx(values[1000:].mean(), rel=0.02)
    assert made["spread"] == pytest.approx(values[1000:].var(), rel=0.2)


def test_a_rare_flag_is_always_believed():
    values = (np.arange(30_000) % 9000 == 50).astype(float)
    made = statistics(values)
    np.testing.assert_array_equal(made["value"], values)
    assert made["restarts"][-1] == made["between"][-1] == 0


def test_a_flag_with_a_sentinel_is_still_a_flag():
    values = (np.arange(400) % 30 == 5).astype(float)
    values[300] = -99
    made = statistics(values)[-1]
    assert (made["low"], made["high"], made["between"]) == (0, 1, 0)


def test_nights_soon_stop_restarting_a_light_sensor():
    ticks = np.arange(20 * 1440)
    light = 800 * np.maximum(np.sin(2 * np.pi * ticks / 1440), 0) + np.random.default_rng(0).normal(0, 0.3, len(ticks))
    restarts = statistics(light)["restarts"]
    assert restarts[4 * 1440] == restarts[-1]
