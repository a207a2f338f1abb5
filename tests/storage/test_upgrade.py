"""A saved model whose spec is not today's is carried over, by the names of its features."""

from pathlib import Path

import networkx as nx
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import flockcast
from flockcast import Fleet, Forecaster, storage
from flockcast.kernels import kalman
from flockcast.model.members.autoregression import WITH_NETWORK
from flockcast.model.members.autoregression.carrying import CAUTION

Y = 2 * np.sin(np.arange(200) * np.pi / 6)[:, None] + 0.3 * np.random.default_rng(0).normal(size=(200, 2))
FEATURE = "slow gap"  # of every step


def fed(fleet, rows):
    for row in rows:
        fleet.learn_one({node: (Y[row, node], {"wind": Y[row, 1 - node]}) for node in fleet})
    return fleet


def trained(trainer="ekf"):
    return fed(Fleet(Forecaster(3, (12,), trainer=trainer, hidden=1, known=["wind"]), nx.path_graph(2)), range(65))


def tree_of(fleet):
    return storage.unpack(fleet.to_bytes(), tuple[str, dict])[1]


def forecasts(fleet):
    return np.array([fleet[node].forecast() for node in fleet])


def filters(site, part, kind):
    own = site["arrays"][part]["autoregression"]
    return own.get("filters", own)[kind]


def test_a_feature_is_named_in_one_file():
    """Apart from the frozen list of what format 1 had."""
    home = Path(flockcast.__file__).parent
    naming = {path.name for path in home.rglob("*.py") if f'"{FEATURE}"' in path.read_text()}
    assert naming == {"levels.py", "format_1.py"}


def test_a_state_saved_before_a_feature_was_added_gains_it():
    fleet = trained()
    spec, old = fleet[0]._group.sites.spec, tree_of(fleet)
    names, first = spec.stages["autoregression"], filters(old["shard"]["sites"]["0"], "learnt", "first")
    places = {kind: names[kind].index(FEATURE) for kind in ("first", "later")}
    places["first"] += first["weights"].shape[-1] - len(names["first"])  # the LSTM's weights come first
    for kind, place in places.items():
        old["shard"]["spec"]["stages"]["autoregression"][kind].remove(FEATURE)
        for site in old["shard"]["sites"].values():
            for saved in (filters(site, part, kind) for part in ("learnt", "common")):
                matrices = kalman.unpacked(saved["covariance"], saved["weights"].shape[-1])
                saved["covariance"] = kalman.packed(np.delete(np.delete(matrices, place, -1), place, -2))
                saved["weights"], saved["earlier"] = (
                    np.delete(saved[key], place, -1) for key in ("weights", "earlier")
                )
    loaded = Fleet.from_tree(old)

    assert loaded[0]._group.sites.spec == spec
    for kind, place in places.items():
        for part in ("learnt", "common"):
            ours, theirs = (filters(tree["shard"]["sites"]["0"], part, kind) for tree in (tree_of(loaded), old))
            assert_array_equal(ours["weights"], np.insert(theirs["weights"], place, 0, -1))
            matrices = kalman.unpacked(ours["covariance"], ours["weights"].shape[-1])
            assert_array_equal(
                kalman.packed(np.delete(np.delete(matrices, place, -1), place, -2)), theirs["covariance"]
            )
            prior = CAUTION * getattr(WITH_NETWORK, kind) * (WITH_NETWORK.caution if part == "common" else 1)
            assert_allclose(matrices[0, 0, place], prior * np.eye(matrices.shape[-1])[place], rtol=1e-6)
    assert_allclose(forecasts(fed(loaded, range(65, 130))), forecasts(fed(fleet, range(65, 130))), atol=0.1)


def test_carrying_over_what_has_not_changed_loses_nothing(trainer):
    fleet = trained(trainer)
    tree = tree_of(fleet)
    tree["shard"]["spec"] |= {"network": "another", "priors": {"first": 0.1}}
    loaded = Fleet.from_tree(tree)
    assert_allclose(forecasts(loaded), forecasts(fleet), atol=1e-6)
    assert_allclose(forecasts(fed(loaded, range(65, 80))), forecasts(fed(fleet, range(65, 80))), atol=0.01)


def test_a_member_that_is_new_catches_up_with_the_history():
    fleet = trained()
    tree = tree_of(fleet)
    del tree["shard"]["spec"]["stages"]["pretrained"]
    for site in tree["shard"]["sites"].values():
        del site["arrays"]["past"]["pretrained"]
    assert_allclose(forecasts(Fleet.from_tree(tree))[:, 0], forecasts(fleet)[:, 0], atol=1e-4)
