import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import flockcast
from flockcast import Fleet, Forecaster, InputError, Regressor, storage


def test_a_silent_node_learns_from_its_neighbours(trainer):
    rng, fleet = np.random.default_rng(0), Fleet(Regressor(trainer, 2, scale=False), nx.cycle_graph("abc"))
    for x in rng.normal(size=(600, 2, 1, 1)):
        fleet.learn_one({"a": (x[0], x[0].item() / 2), "b": (x[1], x[1].item() / 2)})
    assert fleet["c"].predict_one([[1.0]]) == pytest.approx(0.5, abs=0.15)


def test_an_isolated_node_is_the_model_alone():
    fleet, alone = Fleet(Regressor(), nx.empty_graph(2)), Regressor()
    for x in np.random.default_rng(0).normal(size=(20, 3, 2)):
        fleet.learn_one({0: (x, x.sum()), 1: (x, 0.0)})
        alone.learn_one(x, x.sum())
    assert fleet[0].predict_one(x) == alone.predict_one(x)


def test_sgd_averages_weights():
    fleet = Fleet(Regressor("sgd", 2, scale=False), nx.complete_graph(3))
    fleet.learn_one({node: ([[1.0]], node) for node in fleet})
    apart = [Regressor("sgd", 2, scale=False) for _ in fleet]
    for label, model in enumerate(apart):
        model.learn_one([[1.0]], label)
    assert fleet[0].learner.own.weights == pytest.approx(np.mean([model.learner.weights for model in apart], axis=0))


def test_a_broken_neighbour_does_no_harm():
    rng, errors = np.random.default_rng(0), []
    fleet, alone = Fleet(Regressor(hidden=2), nx.complete_graph(3)), Regressor(hidden=2)
    for x in rng.normal(size=(1000, 1, 2)):
        y = x.sum() + 0.3 * rng.normal()
        errors.append([fleet[0].predict_one(x) - y, alone.predict_one(x) - y])
        fleet.learn_one({0: (x, y), 1: (x, -y), 2: (x, rng.choice([np.inf, 1e9, 0]))})
        alone.learn_one(x, y)
    shared, lonely = np.std(errors[200:], axis=0)
    assert shared < 1.01 * lonely


@pytest.mark.parametrize("rounds", [0, 3])
@pytest.mark.parametrize(
    ("bad", "cause"), [({1: ([[1, 2, 3]], 1)}, "node 1: x has the shape"), ({9: ([[1, 2]], 1)}, "no node 9")]
)
def test_a_refused_round_changes_nothing(rounds, bad, cause):
    fleet = Fleet(Regressor(), nx.path_graph(2))
    for _ in range(rounds):
        fleet.learn_one({0: ([[1, 2]], 1)})
    before = storage.pack(fleet.to_tree())
    with pytest.raises(InputError, match=cause):
        fleet.learn_one({0: ([[1, 2]], 1)} | bad)
    assert storage.pack(fleet.to_tree()) == before


def test_a_fleet_equals_the_replay(trainer):
    times = pd.date_range("2024-01-01 03:00", periods=80, freq="h")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)).cumsum(axis=0), columns=list("abc"))
    fleet, made = Fleet(Forecaster(2, trainer=trainer, every="1h"), nx.cycle_graph("abc")), []
    for time, row in zip(times, table.to_dict("records"), strict=True):
        fleet.learn_one({site: (y, None, time) for site, y in row.items()})
        made += [np.transpose(fleet[site].forecast()) for site in fleet]
    replayed = flockcast.run(table.assign(time=times), wide=True, horizon=2, trainer=trainer, graph="ring").forecasts
    assert_array_equal(np.concatenate(made), replayed[["forecast", "lower", "upper"]])


@pytest.mark.parametrize("trainer", ["pf", "rbpf"])
def test_particles_walk_when_one_time_comes_in_several_calls(trainer):
    fleet = Fleet(Forecaster(trainer=trainer, hidden=1, every="1"), nx.path_graph(2))
    for time in range(30):
        for rows in ({0: (time % 3, None, time)}, {}, {1: (time % 2, None, time)}):
            fleet.learn_one(rows)
    assert [fleet[node]._first_learner().own.step for node in fleet] == [60, 60]


def test_first_rows_are_kept_where_a_node_lacks_a_covariate():
    def forecast(absent):
        fleet = Fleet(Forecaster(), nx.empty_graph(2))
        for time in range(9):
            fleet.learn_one({0: (1.0, {"wind": time}, time), 1: (time**2, absent, time)})
        return fleet[1].forecast()

    assert_array_equal(forecast({}), forecast({"wind": np.nan}))


def test_a_newcomer_starts_ahead():
    """The others have learnt that each reading follows the last wind."""
    rng, errors = np.random.default_rng(0), []
    fleet, alone = Fleet(Forecaster(1, (24,)), nx.cycle_graph(4)), Forecaster(1, (24,))
    wind = rng.normal(size=(901, 4))
    y = 3 * np.sin(np.arange(901) * np.pi / 12)[:, None] + np.roll(wind, 1, axis=0) + 0.3 * rng.normal(size=(901, 4))
    for row in range(900):
        fleet.learn_one({node: (y[row, node], {"wind": wind[row, node]}) for node in fleet if node or row >= 800})
        if row >= 800:
            alone.learn_one(y[row, 0], {"wind": wind[row, 0]})
            errors.append([model.forecast().mean[0] - y[row + 1, 0] for model in (fleet[0], alone)])
    shared, lonely = np.sqrt(np.mean(np.square(errors), axis=0))
    assert shared < 0.95 * lonely


def test_a_round_must_be_a_mapping():
    with pytest.raises(InputError, match="map each node"):
        Fleet(Regressor(), nx.path_graph(2)).learn_one(5)


WAVES = 3 * np.sin(np.arange(400) * np.pi / 6)[:, None] + 0.3 * np.random.default_rng(0).normal(size=(400, 4))


def rounds(fleet, rows):
    """Each node's last forecast. The nodes are columns of WAVES."""
    if isinstance(next(iter(fleet.values())), Regressor):
        for row in rows:
            fleet.learn_one({node: ([[WAVES[row - 1, node]]], WAVES[row, node]) for node in fleet})
        return {node: fleet[node].predict_one([[1.0]]) for node in fleet}
    for row in rows:
        fleet.learn_one({node: WAVES[row, node] for node in fleet})
    return {node: np.ravel(fleet[node].forecast()).tolist() for node in fleet}


@pytest.mark.parametrize("added_after", [0, 30])
def test_a_node_that_is_added_is_one_that_had_no_rows(added_after):
    grown, whole = (Fleet(Forecaster(2, (12,)), nx.path_graph(nodes)) for nodes in (2, 3))
    rounds(grown, range(added_after))
    for row in range(added_after):
        whole.learn_one({node: WAVES[row, node] for node in (0, 1)})
    grown.add(2, [1])
    ours, theirs = (rounds(fleet, range(added_after, 60)) for fleet in (grown, whole))
    assert list(grown) == [0, 1, 2]
    assert np.ravel(list(ours.values())) == pytest.approx(np.ravel(list(theirs.values())), abs=0.05 * bool(added_after))


@pytest.mark.parametrize("kind", [Forecaster, Regressor])
def test_nodes_come_and_go_and_the_rest_keep_what_they_learnt(trainer, kind):
    fleet = Fleet(kind(trainer=trainer, hidden=1), (nx.empty_graph if kind is Forecaster else nx.path_graph)(2))
    before = rounds(fleet, range(20))
    fleet.add(2, [0, 1])
    assert rounds(fleet, []).items() >= before.items()
    before, gone = rounds(fleet, range(20, 40)), fleet[0]
    fleet.remove(0)
    fleet.add(3, [1])  # it takes the place in the arrays that 0 had
    assert list(fleet) == [1, 2, 3]
    assert {node: rounds(fleet, [])[node] for node in (1, 2)} == {node: before[node] for node in (1, 2)}
    assert rounds(Fleet.from_bytes(fleet.to_bytes()), range(40, 60)) == rounds(fleet, range(40, 60))
    assert rounds({0: gone}, []) == {0: before[0]}
    if kind is Forecaster:
        assert (gone.tick, fleet[3].tick) == (39, 59)


def test_a_new_node_starts_blank_in_a_removed_ones_place():
    fleet, alone = (Fleet(Forecaster(2, (12,)), nx.empty_graph(nodes)) for nodes in ([0, 1], [0, 2]))
    rounds(fleet, range(24))
    fleet.remove(1)
    fleet.add(2)
    for row in range(24):
        alone.learn_one({0: WAVES[row, 0]})
    assert rounds(fleet, range(24, 50)) == rounds(alone, range(24, 50))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda fleet: fleet.add(0), "already a node 0"),
        (lambda fleet: fleet.add("0"), "same name"),
        (lambda fleet: fleet.add(None), "cannot be a node"),
        (lambda fleet: fleet.add([1]), "cannot be a node"),
        (lambda fleet: fleet.add(1, [7]), "no node 7"),
        (lambda fleet: fleet.add(1, 0), "a list of nodes"),
        (lambda fleet: fleet.remove(7), "no node 7"),
        (lambda fleet: fleet.remove(0), "at least one node"),
    ],
)
def test_a_refused_change_of_nodes_changes_nothing(change, cause):
    fleet = Fleet(Forecaster(), nx.empty_graph(1))
    rounds(fleet, range(9))
    before = fleet.to_bytes()
    with pytest.raises(InputError, match=cause):
        change(fleet)
    assert fleet.to_bytes() == before
