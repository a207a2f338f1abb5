import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from flockcast import InputError, ParticleFilter, Regressor, storage


def stream(count=300, seed=0):
    rng = np.random.default_rng(seed)
    xs = [rng.normal(size=(rng.integers(1, 6), 2)) for _ in range(count)]
    return xs, np.array([3 + x[:, 0].mean() + 0.05 * rng.normal() for x in xs])


def snapshot(model):
    return storage.pack(model.to_tree())


@pytest.mark.parametrize("carry", [False, True])
def test_learn_many_equals_the_loop_and_predicting_changes_nothing(trainer, carry):
    (xs, ys), model, made = stream(), Regressor(trainer, 3, carry=carry), []
    ys[[0, 40]] = np.nan, np.inf
    for x, y in zip(xs, ys, strict=True):
        before = snapshot(model), x.copy()
        made.append(model.predict_one(x))
        assert snapshot(model) == before[0]
        model.learn_one(x, y)
        assert_array_equal(x, before[1])
    batch = Regressor(trainer, 3, carry=carry)
    assert_array_equal(batch.learn_many(xs, ys), made)
    assert snapshot(batch) == snapshot(model)


def test_one_seed_gives_one_result_and_later_rows_change_nothing_earlier(trainer):
    xs, ys = stream()
    made = Regressor(trainer, seed=1).learn_many(xs, ys)
    assert_array_equal(
        Regressor(trainer, seed=1).learn_many(xs[:200] + xs[:100], [*ys[:199], *-ys[199:]])[:200], made[:200]
    )
    assert (Regressor(trainer, seed=2).learn_many(xs, ys) != made).any()


def test_it_learns(trainer):
    xs, ys = stream(1500)
    assert np.std((Regressor(trainer, 2).learn_many(xs, ys) - ys)[-300:]) < 0.25 * np.std(ys)


def test_the_papers_model_has_42_weights():
    model = Regressor(ParticleFilter(particles=80), hidden=2, scale=False, linear=False)
    model.learn_one(np.ones((1, 2)), 0.5)
    assert model.learner.particles.shape == (42, 80)
    assert 1 <= model.effective_sample_size <= 80


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("label", [np.nan, np.inf, -np.inf, None])
def test_a_label_that_is_not_finite_is_skipped(trainer, scale, label):
    (xs, ys), model = stream(30), Regressor(trainer, 2, scale=scale)
    model.learn_many(xs, ys)
    before = snapshot(model)
    model.learn_one(xs[0], label)
    assert snapshot(model) == before


@pytest.mark.parametrize("label", [1e6, 1e30])
def test_a_likelihood_that_underflows_everywhere_does_no_lasting_harm(label):
    (xs, ys), model = stream(900), Regressor(ParticleFilter(observation_noise=0.01), 2, scale=False)
    model.learn_one(xs[0], label)
    assert np.std((model.learn_many(xs, ys - 3) - ys)[-200:]) < 0.3


def test_awkward_inputs_do_not_blow_up_the_scaler():
    xs, ys = stream(800)
    xs = [
        np.column_stack([1e9 + 1e-3 * x[:, 0], np.full((len(x), 3), [7, np.nan, row == 400])])
        for row, x in enumerate(xs)
    ]
    ys[100] = 1e9
    assert np.std((Regressor(hidden=2).learn_many(xs, ys) - ys)[-200:]) < 0.15


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (np.ones(2), 1, "shape"),
        (np.ones((2, 3)), 1, "has 2 features"),
        (np.ones((0, 2)), 1, "empty"),
        ([], 1, "empty"),
        ([[1, 2], [3]], 1, "array of numbers"),
        ([[1, 10**400]], 1, "array of numbers"),
        (np.ones((1, 2)), "high", "one number"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(x, y, cause):
    (xs, ys), model = stream(5), Regressor()
    model.learn_many(xs, ys)
    before = snapshot(model)
    for learn in (lambda: model.learn_one(x, y), lambda: model.learn_many([*xs, x], [*ys, y])):
        with pytest.raises(InputError, match=cause):
            learn()
    assert snapshot(model) == before


@pytest.mark.parametrize(
    "settings", [{"trainer": "adam"}, {"pooling": "sum"}, {"hidden": -1}, {"hidden": 0, "linear": False}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Regressor(**settings)


def test_kin8nm(data):
    table = pd.read_csv(data / "kin8nm.csv.gz")
    made = Regressor(hidden=8).learn_many(table.filter(like="theta").to_numpy()[:, None], table["y"])
    assert np.sqrt(np.mean((made - table["y"]) ** 2)) <= 0.11


def test_learn_many_needs_many():
    with pytest.raises(InputError, match="call learn_one"):
        Regressor().learn_many([[[1.0]]], 1)
