"""Saved state and messages: they come back whole, and anything else is refused."""

import copy
import pickle
import tracemalloc
import zlib
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from formats.make import apart, envelopes
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from flockcast import Fleet, Forecaster, InputError, Regressor, storage
from flockcast.errors import PeerError
from flockcast.sharing.messages import Belief, Mark, Particles, Weights

Y = np.random.default_rng(0).normal(size=(60, 4)).cumsum(axis=0)
GRID = nx.grid_2d_graph(2, 2)


def forecaster_row(row, column):
    return Y[row, column], {"wind": Y[row, 0], "sky": "ab"[row % 2]}, f"2024-01-{row // 24 + 1:02}T{row % 24:02}:00"


def regressor_row(row, column):
    return Y[row : row + 1 + row % 3, :2], Y[row, column]


def feed(model, make, rows):
    for row in rows:
        if isinstance(model, Fleet):
            model.learn_one({node: make(row, column) for column, node in enumerate(model)})
        else:
            model.learn_one(*make(row, 0))
    members = model.values() if isinstance(model, Fleet) else [model]
    return [one.forecast() if isinstance(one, Forecaster) else one.predict_one(Y[:2, :2]) for one in members]


@pytest.mark.parametrize("saved_after", [0, 2, 30])
@pytest.mark.parametrize("in_fleet", [False, True])
@pytest.mark.parametrize(("kind", "make"), [(Forecaster, forecaster_row), (Regressor, regressor_row)])
def test_a_loaded_model_goes_on_as_the_saved_one(tmp_path, trainer, kind, make, in_fleet, saved_after):
    model = Forecaster(2, trainer=trainer, hidden=2) if kind is Forecaster else Regressor(trainer, 2, carry=True)
    model = Fleet(model, GRID) if in_fleet else model
    feed(model, make, range(saved_after))
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert_array_equal(feed(loaded, make, range(saved_after, 50)), feed(model, make, range(saved_after, 50)))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize("in_fleet", [False, True])
@pytest.mark.parametrize(("kind", "make"), [(Forecaster, forecaster_row), (Regressor, regressor_row)])
def test_a_copy_goes_on_as_the_original_and_apart_from_it(duplicate, in_fleet, kind, make):
    model = Fleet(kind(), GRID) if in_fleet else kind()
    feed(model, make, range(20))
    assert_array_equal(feed(duplicate(model), make, range(20, 30)), feed(model, make, range(20, 30)))


def test_a_node_saved_from_a_fleet_forecasts_as_it_did_there(tmp_path, trainer):
    fleet = Fleet(Forecaster(2, trainer=trainer, hidden=2), GRID)
    expected = feed(fleet, forecaster_row, range(30))[0]
    fleet[0, 0].save(tmp_path / "node")
    assert_array_equal((node := Forecaster.load(tmp_path / "node")).forecast(), expected)
    assert np.isfinite(feed(node, forecaster_row, range(30, 40))).all()


def resealed(data):
    """With a checksum that fits, so that the damage gets past it."""
    return data[:10] + zlib.crc32(data[14:]).to_bytes(4, "little") + data[14:]


def mutations(data, count):
    rng = np.random.default_rng(0)
    structure = [at for at in range(14, len(data)) if data[max(at - 6, 0) : at].isascii()]
    for number in range(count):
        at = rng.choice(structure) if number % 2 else rng.integers(14, len(data))
        yield resealed(data[:at] + rng.bytes(rng.integers(3)) + data[at + rng.choice([0, 1, 1, 2, len(data)]) :])


def small_fleet(trainer, kind=Forecaster, **settings):
    fleet = Fleet(kind(trainer=trainer, hidden=1, **settings), nx.path_graph("ab"), log=2)
    for row in range(12):
        fleet.learn_one(dict.fromkeys(fleet, Y[row, 0] if kind is Forecaster else regressor_row(row, 0)))
    return fleet


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "checksum"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum"),
        (lambda data: data[:8] + b"\x63" + data[9:], "version 99"),
        (lambda data: b"\x80\x04K\x01.", "not in flockcast's format"),
        (lambda data: storage.pack(("Fleet", {})), "holds a Fleet"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, cause):
    Regressor().save(path := tmp_path / "model")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{path}.*{cause}"):
        Regressor.load(path)


@pytest.mark.parametrize("kind", [Forecaster, Regressor])
def test_fuzzed_files_load_or_are_refused(tmp_path, trainer, kind):
    small_fleet(trainer, kind).save(path := tmp_path / "fleet")
    refused = 0
    for data in mutations(path.read_bytes(), 160):
        path.write_bytes(data)
        try:
            Fleet.load(path)
        except InputError:
            refused += 1
    assert refused > 80


def changed(fleet, path, value):
    """The fleet's file, with another value at a path into its tree."""
    kind, tree = storage.unpack(fleet.to_bytes(), tuple[str, dict])
    *branches, leaf = path.split()
    branch = tree
    for name in branches:
        branch = branch[name]
    branch[leaf] = np.full_like(branch[leaf], value) if isinstance(branch[leaf], np.ndarray) else value
    return storage.pack((kind, tree))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("shard spec design horizon", 10**5),
        ("shard spec design horizon", 900),
        ("shard spec design horizon", 0),
        ("shard spec design seasons", [10**9]),
        ("shard spec design seasons", [0]),
        ("shard spec design hidden", 30),
        ("shard spec design covariates", [{"name": "x", "known": True, "width": 10**9}]),
        ("shard log", 10**9),
        ("shard outputs level", 1.5),
        ("shard sites a arrays past pretrained memory cycles start", 10**9),
        ("shard sites a arrays past pretrained memory cycles phase", -(10**9)),
        ("shard sites", {}),
        ("group covariates", None),
        ("group settings horizon", 2),
    ],
)
def test_a_file_whose_sizes_are_wrong_is_refused_before_they_are_used(tmp_path, path, value):
    (tmp_path / "fleet").write_bytes(changed(small_fleet("ekf", seasons=[4]), path, value))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="cannot load"):
            Fleet.load(tmp_path / "fleet")
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_fuzzed_letters_are_delivered_or_dropped(trainer):
    a, b = apart(small_fleet(trainer))
    dropped = 0
    for data in mutations(a.seal(envelopes(a)[-1]), 500):
        try:
            b.receive([b.unseal(data, "a")])
        except PeerError:
            dropped += 1
    assert dropped > 250
    assert np.isfinite(b.sites.observe_one("b", 12, 1.0, []).bands).all()


def each(change, arrays):
    return [change(array) for array in arrays]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda belief: replace(belief, weights=each(lambda array: array * np.nan, belief.weights)), "not finite"),
        (lambda belief: replace(belief, covariances=each(np.negative, belief.covariances)), "not positive definite"),
        (lambda belief: replace(belief, weights=each(lambda array: array[:, 1:], belief.weights)), "model's shape"),
        (lambda belief: replace(belief, weights=[]), "model's shape"),
        (lambda belief: replace(belief, weights=[1.0]), "Expected"),
        (lambda belief: replace(belief, marks={str(n): Mark(0, 1) for n in range(999)}), "too many"),
        (lambda belief: Weights(belief.weights[0]), "another trainer"),
        (lambda belief: Particles(0, 1, belief.weights[0], belief.weights[0]), "another trainer"),
    ],
)
def test_a_bad_belief_is_refused(change, cause):
    a, b = apart(small_fleet("ekf"))
    letter = envelopes(a)[-1]
    assert isinstance(b.unseal(a.seal(letter), "a").message, Belief)
    with pytest.raises(PeerError, match=cause):
        b.unseal(a.seal(replace(letter, message=change(letter.message))), "a")


def test_the_flocks_effects_go_in_a_letter_and_are_vetted():
    a, b = apart(small_fleet("ekf", seasons=[7]))
    letter = envelopes(a)[-1]
    pool, *others = b.unseal(a.seal(letter), "a").message.pools
    assert pool.any()
    assert_array_equal(pool, a.sites.commons.shared_pools[0][a.sites.commons.index["a"]])
    for pools, cause in (
        ([pool * np.nan, *others], "not finite"),
        ([pool[1:], *others], "model's shape"),
        ([], "model's shape"),
    ):
        with pytest.raises(PeerError, match=cause):
            b.unseal(a.seal(replace(letter, message=replace(letter.message, pools=pools))), "a")


def test_a_letter_under_another_name_is_refused():
    a, b = apart(small_fleet("ekf"))
    with pytest.raises(PeerError, match="another node"):
        b.unseal(a.seal(replace(envelopes(a)[-1], sender="c")), "a")


@pytest.mark.parametrize("other", [{"seasons": [168]}, {"known": ["price"]}])
def test_a_belief_of_another_model_with_the_same_shapes_is_dropped(other):
    settings = {"seasons": [25], "known": ["wind"]}
    a, b = apart(small_fleet("ekf", **settings | other))[0], apart(small_fleet("ekf", **settings))[1]
    letter = envelopes(a)[-1]
    b.beliefs.vet(letter.message)  # its shapes alone would pass
    with pytest.raises(PeerError, match="for another model"):
        b.unseal(a.seal(letter), "a")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    Regressor(hidden=1).save(tmp_path / "model")
    monkeypatch.setattr(Path, "replace", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Regressor(hidden=2).save(tmp_path / "model")
    assert Regressor.load(tmp_path / "model").settings.hidden == 1
    assert len(list(tmp_path.iterdir())) == 1
