"""The bands of sums."""

import numpy as np
import pandas as pd
import pytest

from flockcast import Forecaster, InputError
from flockcast.model.monitors.sum_table import SiteCutoffs, SumTable, actuals
from flockcast.model.stages.calibration import normal
from flockcast.options.model import Outputs

OUTPUTS = Outputs(quantiles=(0.1, 0.5, 0.9), sum_over=(3, 8))


def series(seed, rows, together):
    """Readings around 50 whose steps' bands are right, and whose errors have that correlation from row to row."""
    errors = np.random.default_rng(seed).normal(size=rows)
    for row in range(1, rows):
        errors[row] = together * errors[row - 1] + np.sqrt(1 - together**2) * errors[row]
    return SiteCutoffs(0, np.tile(50 + normal([0.5, 0.05, 0.95])[:, None, None], (1, rows, 8)), 50 + errors)


def held(bands, readings, rows=slice(None)):
    """By sum: the share in the band, and then those under each quantile."""
    actual = actuals(readings, len(readings), OUTPUTS.sum_over)[rows][:-8]
    _, lower, upper, *quantiles = bands[:, rows][:, :-8]
    return np.mean([(lower <= actual) & (actual <= upper), *(actual <= own for own in quantiles)], axis=1).T


@pytest.mark.parametrize("together", [-0.3, 0.0, 0.9])
def test_levels_hold_however_the_errors_go_together(together):
    own = series(0, 12_000, together)
    bands = SumTable(OUTPUTS).add({"a": own})["a"]
    np.testing.assert_allclose(held(bands, own.readings), [[0.9, 0.1, 0.5, 0.9]] * 2, atol=0.025)
    np.testing.assert_array_equal(bands[0], [[150, 400]] * 12_000)


def test_the_first_band_is_that_of_the_assumed_correlation():
    deviations = np.arange(1.0, 9.0)
    bands = SumTable(OUTPUTS).ask("a", 50 + normal([0.5, 0.05, 0.95])[:, None] * deviations)
    covariance = np.outer(deviations, deviations) * (0.3 + 0.7 * np.eye(8))
    expected = [50 * n + normal([0.5, 0.05, 0.95, 0.1, 0.5, 0.9]) * covariance[:n, :n].sum() ** 0.5 for n in (3, 8)]
    np.testing.assert_allclose(bands.T, expected)


@pytest.mark.parametrize("fault", ["suspect", "censored"])
def test_bands_stay_those_of_the_true_values(fault):
    true, rng = series(1, 12_000, 0.0), np.random.default_rng(2)
    stock = 50 + rng.uniform(-1.5, 2.5, 12_000)
    seen = true._replace(readings=np.where(rng.random(12_000) < 0.2, np.nan, true.readings))
    if fault == "censored":
        seen = true._replace(readings=np.minimum(true.readings, stock), censored=true.readings > stock)
    bands = SumTable(OUTPUTS).add({"a": seen})["a"]
    np.testing.assert_allclose(held(bands, true.readings), [[0.9, 0.1, 0.5, 0.9]] * 2, atol=0.03)


def test_a_new_site_leans_on_the_flock():
    flock = {f"old{seed}": series(seed, 640, 0.0) for seed in range(5)}
    flock["new"] = series(9, 40, 0.0)._replace(start=600)
    right = 2 * 1.645 * 8**0.5
    alone, pooled = (SumTable(OUTPUTS).add(flock, names)["new"][:, :, 1] for names in ((), flock))
    assert np.mean(pooled[2] - pooled[1]) == pytest.approx(right, rel=0.15)
    assert np.mean(alone[2] - alone[1]) > 1.4 * right


def test_neither_chunks_nor_the_order_of_sites_nor_a_restart_change_a_digit():
    flock = {name: series(seed, 300, 0.5) for seed, name in enumerate("abc")}
    whole, table = SumTable(OUTPUTS).add(flock, flock), SumTable(OUTPUTS)
    for first in range(0, 300, 75):
        rows = slice(first, first + 75)
        chunk = {name: SiteCutoffs(first, flock[name].bands[:, rows], flock[name].readings[rows]) for name in "cab"}
        table = SumTable(OUTPUTS, table.to_tree())
        for name, bands in table.add(chunk, flock).items():
            np.testing.assert_array_equal(bands, whole[name][:, rows])
    longer = SumTable(Outputs(sum_over=(5, 8)), table.to_tree())
    np.testing.assert_array_equal(longer.ask("a", flock["a"].bands[:, -1], flock)[:, 1], whole["a"][:3, -1, 1])


def test_actuals_are_what_pandas_sums():
    readings = np.where(np.arange(40) == 20, np.nan, np.arange(40.0))
    expected = [pd.Series(readings).rolling(n).sum().shift(-n)[:35] for n in (3, 8)]
    np.testing.assert_array_equal(actuals(readings, 35, (3, 8)), np.transpose(expected))


def test_sums_in_python():
    sales = np.random.default_rng(0).poisson(20, 500).astype(float)
    many, one = (Forecaster(7, [7], sum_over=[7, 2], quantiles=[0.95]) for _ in range(2))
    assert one.sums().shape == (2, 4)
    many.learn_many(sales)
    for row, sold in enumerate(sales):
        one = Forecaster.from_bytes(one.to_bytes()) if row == 250 else one
        one.learn_one(sold)
    sums = many.sums()
    pd.testing.assert_frame_equal(one.sums(), sums, rtol=1e-5)
    np.testing.assert_allclose(sums["forecast"], many.forecast().mean.cumsum()[[1, 6]])
    assert sums.loc[7, "upper"] - sums.loc[7, "lower"] == pytest.approx(2 * 1.645 * 140**0.5, rel=0.3)
    with pytest.raises(InputError, match="sum_over="):
        Forecaster().sums()
