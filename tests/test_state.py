"""Saved state and messages: they come back whole, and anything else is refused."""

import zlib
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from flockcast import Fleet, Forecaster, InputError, Regressor, storage
from flockcast.errors import PeerError
from flockcast.sharing.messages import Belief, Mark, Particles, Request, Weights
from flockcast.sharing.post import Letter, ask, deliver, unseal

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


def resealed(data):
    """With a checksum that fits, so that the damage gets past it."""
    return data[:10] + zlib.crc32(data[14:]).to_bytes(4, "little") + data[14:]


def mutations(data, count):
    rng = np.random.default_rng(0)
    structure = [at for at in range(14, len(data)) if data[max(at - 6, 0) : at].isascii()]
    for number in range(count):
        at = rng.choice(structure) if number % 2 else rng.integers(14, len(data))
        yield resealed(data[:at] + rng.bytes(rng.integers(3)) + data[at + rng.choice([0, 1, 1, 2, len(data)]) :])


def small_fleet(trainer, kind=Forecaster):
    fleet = Fleet(kind(trainer=trainer, hidden=1), nx.path_graph("ab"), log=2)
    for row in range(12):
        fleet.learn_one(dict.fromkeys(fleet, Y[row, 0] if kind is Forecaster else regressor_row(row, 0)))
    return fleet


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "checksum"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum"),
        (lambda data: data[:8] + b"\x02" + data[9:], "version 2"),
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
    for data in mutations(path.read_bytes(), 300):
        path.write_bytes(data)
        try:
            Fleet.load(path)
        except InputError:
            refused += 1
    assert refused > 150


def letter_for_b(fleet):
    lanes = fleet["a"].lanes
    if fleet["a"].settings.trainer.__struct_config__.tag == "ekf":
        return deliver(lanes, [Letter("b", "a", 0, Request())])[0]
    return ask(lanes, lambda lane: lane.open(12))[0]


def test_fuzzed_letters_are_delivered_or_dropped(trainer):
    fleet = small_fleet(trainer)
    dropped, lanes = 0, fleet["b"].lanes
    for data in mutations(storage.pack(letter_for_b(fleet)), 500):
        try:
            deliver(lanes, [unseal(data, "a", lanes)])
        except PeerError:
            dropped += 1
    assert dropped > 250
    fleet["b"].learn_one(1.0)
    assert np.isfinite(fleet["b"].forecast()).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda belief: replace(belief, weights=belief.weights * np.nan), "not finite"),
        (lambda belief: replace(belief, covariance=-belief.covariance), "not positive definite"),
        (lambda belief: replace(belief, weights=belief.weights[:, 1:]), "another model's shape"),
        (lambda belief: replace(belief, weights=[1.0]), "Expected"),
        (lambda belief: replace(belief, marks={str(n): Mark(0, 1) for n in range(999)}), "too many"),
        (lambda belief: Weights(belief.weights), "another trainer"),
        (lambda belief: Particles(0, 1, belief.weights, belief.weights), "another trainer"),
    ],
)
def test_a_bad_belief_is_refused(change, cause):
    letter = letter_for_b(fleet := small_fleet("ekf"))
    assert isinstance(unseal(storage.pack(letter), "a", fleet["b"].lanes).message, Belief)
    with pytest.raises(PeerError, match=cause):
        unseal(storage.pack(replace(letter, message=change(letter.message))), "a", fleet["b"].lanes)


def test_a_letter_under_another_name_is_refused():
    letter = letter_for_b(fleet := small_fleet("ekf"))
    with pytest.raises(PeerError, match="another node"):
        unseal(storage.pack(replace(letter, sender="c")), "a", fleet["b"].lanes)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    Regressor(hidden=1).save(tmp_path / "model")
    monkeypatch.setattr(Path, "replace", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Regressor(hidden=2).save(tmp_path / "model")
    assert Regressor.load(tmp_path / "model").settings.hidden == 1
    assert len(list(tmp_path.iterdir())) == 1
