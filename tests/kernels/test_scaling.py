"""A regressor's front end: its moments, its defence against wild values, and its damping."""

import numpy as np
import pandas as pd
import pytest
import twins
from numpy.testing import assert_allclose, assert_array_equal

from flockcast import Regressor
from flockcast.kernels import scaling
from flockcast.regression.scaler import Scaler
from flockcast.trainers.base import POOLINGS


def standardise(sequences, labels, scaler=None):
    sequences, labels = sequences.copy(), labels[:, None].copy()
    scaler = scaler or Scaler(sequences.shape[2])
    return sequences, labels[:, 0], scaler(sequences, np.full(len(labels), sequences.shape[1]), labels)


def windows(series, length):
    return np.array([series[end - length : end] for end in range(length, len(series) + 1)])


def test_tame_values_are_standardised_by_those_before_them():
    rows = np.random.default_rng(0).uniform(-1, 1, size=(50, 3))
    rows[:3] = [[-1], [1], [0]]
    expected = twins.standardise(rows, scaling.LARGEST)
    sequences, labels, scaled = standardise(1e9 + rows[:, None, :2], 1e9 + rows[:, 2])
    assert_allclose(sequences[:, 0], expected[:, :2], atol=1e-4)
    assert_allclose(labels, [np.inf, np.inf, *expected[2:, 2]], atol=1e-4)
    assert_allclose(scaled.centre[2:] + scaled.spread[2:] * labels[2:] - 1e9, rows[2:, 2], atol=1e-4)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_the_linear_path_has_the_pooled_inputs_and_a_constant(pooling):
    sequences, lengths = np.random.default_rng(0).normal(size=(4, 4, 2)), np.arange(1, 5)
    expected = [[*twins.POOLS[pooling](x[:length]), 1] for x, length in zip(sequences, lengths, strict=True)]
    assert_allclose(scaling.pooled(sequences, lengths, POOLINGS.index(pooling), 3)[:, 0], expected, atol=1e-6)


def test_the_fence_is_a_multiple_of_the_median_deviation_of_the_distinct_values():
    values, scaler = np.random.default_rng(0).integers(0, 1000, 21) ** 2.0, Scaler(0)
    standardise(np.empty((42, 1, 0)), np.repeat(values, 2), scaler)
    column, distinct = scaler.columns.view(scaling.COLUMN)[0], np.unique(values)
    deviations = np.sort(abs(distinct - np.median(distinct)))
    assert_array_equal(column["witnesses"][: len(distinct)], distinct)
    assert column["fence"] == pytest.approx(scaling.FENCE * deviations[len(distinct) // 2])


@pytest.mark.parametrize("length", [1, 5, 40])
@pytest.mark.parametrize("wild", [300, -9999, 1e30])
def test_a_wild_input_or_label_in_the_first_rows_leaves_no_trace(length, wild):
    """The windows overlap, so one wild input is met up to `length` times. The noise is 0.1."""
    rng = np.random.default_rng(0)
    series = rng.normal(size=(799 + length, 2))
    ys = 3 + series[length - 1 :, 0] + 0.1 * rng.normal(size=800)
    for rows in (0, 1, 2, 7, 45, [0, 1], slice(3, 12)):
        inputs, labels = series.copy(), ys.copy()
        inputs[rows, 0] = labels[rows] = wild
        for xs, shown in ((inputs, ys), (series, labels)):
            made = Regressor(hidden=2, pooling="last").learn_many(windows(xs, length), shown)
            assert np.sqrt(np.mean((made - ys)[-400:] ** 2)) < 0.135, rows


@pytest.mark.parametrize("row", [0, 1, 30])
def test_a_switch_that_is_seldom_on_survives_a_sentinel(row):
    switch = (np.arange(2000) % 20 == 19).astype(float)
    shown = np.where(np.arange(2000) == row, -9999, switch)
    scaled = standardise(shown[:, None, None], switch)[0][-2:, 0, 0]
    assert scaled[1] - scaled[0] == pytest.approx(1 / switch.std(), rel=0.4)


def test_a_lasting_move_is_followed():
    values = np.random.default_rng(0).normal(size=3100) * np.repeat([1, 1000], [3000, 100])
    assert abs(standardise(values[:, None, None], values)[0][-40:]).mean() < scaling.LARGEST - 1


def test_inputs_are_damped_by_their_number_and_their_persistence():
    noise, labels = np.random.default_rng(0).normal(size=(1000, 30, 20)), np.arange(1000.0)
    few, many, steady = noise[:, :, :6], noise, np.repeat(noise[:, :1, :6], 30, axis=1)
    gains = [standardise(sequences, labels)[2].gain[-1] for sequences in (few, many, steady)]
    assert_allclose(gains, np.minimum(scaling.ENERGY / np.array([6, 20, 180]), 1) ** scaling.DAMPING, rtol=0.15)


@pytest.mark.parametrize("rows", [0, 200])
def test_moments_of_format_1_load_and_their_inputs_stay_undamped(rows):
    xs, model = np.random.default_rng(0).normal(size=(rows, 1, 40)), Regressor(hidden=1)
    model.learn_many(xs, xs[:, 0, 0])
    table = pd.DataFrame(np.column_stack([xs[:, 0], xs[:, 0, 0]]))
    moments = np.column_stack([table.count(), table.mean(), table.var(ddof=0)]) if rows else np.empty(0)
    model.restore({"moments": moments, "time": rows - 1})
    if rows:
        sequences, _, scaled = standardise(xs[:50], xs[:50, 0, 0], model.scaler)
        assert_allclose(sequences[0, 0], (xs[0, 0] - moments[:-1, 1]) / np.sqrt(moments[:-1, 2]))
        assert_array_equal(scaled.gain, 1)
    assert np.isfinite(model.predict_one(np.ones((1, 40))))


def test_a_count_of_witnesses_beyond_their_room_is_refused():
    scaler = Scaler(1)
    scaler.columns.view(scaling.COLUMN)["witnessed"] = -1
    with pytest.raises(ValueError, match="do not fit"):
        Scaler(1).restore(scaler.state())
