"""Algorithm 1, and Theorem 1 against the exact Kalman filter."""

import networkx as nx
import numpy as np
import pytest
import twins
from msgspec.structs import replace

from flockcast import Fleet, InputError, ParticleFilter, RaoBlackwellisedFilter, Regressor
from flockcast.sharing import Sharing
from flockcast.sharing.graph import places
from flockcast.sharing.post import ask, deliver
from flockcast.trainers import Swarm

XS, YS, HOPS = np.array([[1.0, 0], [0, 1], [0, 1], [1, 0]]), [1, 1, 0.5, -1], 64
GRAPHS = [nx.cycle_graph(4), nx.Graph([(0, 1), (0, 2), (0, 3), (1, 2)])]
NOISES = {"state_noise": 0.01, "observation_noise": 1.0, "prior_variance": 1.0}


def posterior(steps):
    mean, covariance = np.zeros(2), 0.99 * np.eye(2)
    for _ in range(steps):
        covariance = covariance + 0.01 * np.eye(2)
        for x, y in zip(XS, YS, strict=True):
            mean, covariance = twins.kalman_update(mean, covariance, x, y - mean @ x, 1.0)
    return mean, np.diag(covariance)


def theorem_holds(monkeypatch, graph, exponent=None, **sharing):
    model = Regressor(ParticleFilter(4000, **NOISES), hidden=0, scale=False)
    fleet, estimates, renew = Fleet(model, graph, hops=HOPS, exact=True, **sharing), [], Swarm.renew
    for node, model in fleet.items() if exponent else ():
        model.join(replace(model.place, exponent=exponent(model.place.exponent, graph.degree(node))))

    def note_estimate(self, held, pooled, log_weights):
        weights = np.exp(log_weights - log_weights.max())
        estimates.append((np.average(held, 1, weights), np.diag(np.cov(held, aweights=weights, ddof=0))))
        renew(self, held, pooled, log_weights)

    with monkeypatch.context() as patch:
        patch.setattr(Swarm, "renew", note_estimate)
        for _ in range(3):
            fleet.learn_one({node: ([XS[node]], YS[node]) for node in graph})
    (means, variances), (mean, variance) = np.swapaxes(estimates[-4:], 0, 1), posterior(3)
    return (abs(means - mean) / np.sqrt(variance)).max() < 0.25 and 0.85 <= np.mean(variances / variance) <= 1.2


@pytest.mark.parametrize("graph", GRAPHS)
def test_theorem_1(monkeypatch, graph):
    assert theorem_holds(monkeypatch, graph)


def test_theorem_1_with_another_transition_matrix(monkeypatch):
    matrix = [[0.2, 0.6, 0, 0.2], [0.3, 0, 0.7, 0], [0, 0.2, 0.3, 0.5], [0.5, 0, 0.5, 0]]
    assert theorem_holds(monkeypatch, GRAPHS[0], transition=matrix)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda right, degree: right / 2,
        lambda right, degree: right * 2,
        lambda right, degree: 1 / HOPS,
        lambda right, degree: 1.0,
        lambda right, degree: right * degree / (degree + 1),
        lambda right, degree: 4 / HOPS,
    ],
)
def test_theorem_1_fails_with_a_wrong_exponent(monkeypatch, wrong):
    assert not all(theorem_holds(monkeypatch, graph, wrong) for graph in GRAPHS)


def test_rao_blackwellised_particles_reach_the_same_posterior():
    fleet = Fleet(
        Regressor(RaoBlackwellisedFilter(200, **NOISES), hidden=0, scale=False), GRAPHS[1], hops=HOPS, exact=True
    )
    for _ in range(3):
        fleet.learn_one({node: ([XS[node]], YS[node]) for node in fleet})
    mean, variance = posterior(3)
    for model in fleet.values():
        assert (abs([model.predict_one([x]) for x in np.eye(2)] - mean) < 0.25 * np.sqrt(variance)).all()


def test_the_exponent_is_worked_out_for_each_component():
    graph = nx.disjoint_union_all([GRAPHS[1], nx.cycle_graph(6), nx.empty_graph(1)])
    exponents = [place.exponent for place in places(graph, Sharing(hops=2)).values()]
    assert exponents == pytest.approx([4 / 3, 2, 2, 4, *[3] * 6, 1 / 2])


@pytest.mark.parametrize("particles", [1, 60])
@pytest.mark.parametrize("carry", [False, True])
def test_odd_graphs_silent_nodes_and_empty_nodes(particles, carry):
    """With one particle each, some leaf of the star is left with none in most rounds."""
    graph, rng = (
        nx.disjoint_union_all([nx.star_graph(4), nx.path_graph(2), nx.empty_graph(1)]),
        np.random.default_rng(0),
    )
    fleet = Fleet(Regressor(ParticleFilter(particles), hidden=1, scale=False, carry=carry), graph)
    for _ in range(400):
        rows = {node: rng.normal() for node in graph if node != 6 and rng.random() < 0.8}
        fleet.learn_one({node: ([[x]], x / 2) for node, x in rows.items()})
    for model in fleet.values():
        assert getattr(model.learner, "own", model.learner).particles.shape[1] == particles
        assert model.predict_one([[1.0]]) == pytest.approx(0.5, abs=0.2 if particles > 1 else 2)


def test_at_the_deadline_a_node_learns_alone_and_drops_late_particles():
    fleet, alone = (Fleet(Regressor("pf", 2, scale=False), graph) for graph in (nx.path_graph(2), nx.empty_graph(2)))
    for flock in (fleet, alone):
        for model in flock.values():
            model.learn_one([[1.0]], 2.0)
    _, late = (ask([fleet[node].learner], lambda lane: lane.open(0)) for node in (0, 1))
    ask([fleet[0].learner], lambda lane: lane.expire(0))
    assert deliver([fleet[0].learner], late) == []
    assert fleet[0].predict_one([[1.0]]) == pytest.approx(alone[0].predict_one([[1.0]]))


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[0, 1, 0], [0.5, 0, 0.4], [0, 1, 0]], "sum to 1, but node 1 has 0.9"),
        ([[0, 1, 0], [2, 0, -1], [0, 1, 0]], "negative"),
        ([[0, 0, 1], [1, 0, 0], [0, 1, 0]], "no edge"),
        (np.eye(3), "reach every node"),
        (np.eye(2), "shape"),
    ],
)
def test_a_bad_transition_matrix_is_named(matrix, cause):
    with pytest.raises(InputError, match=cause):
        Fleet(Regressor("pf"), nx.path_graph(3), transition=matrix)


@pytest.mark.parametrize(("unlikeness", "bounds"), [(0.0, (0, 0.95)), (0.5, (1.05, np.inf))])
def test_walking_kalman_filters_help_alike_nodes_and_harm_unlike_ones(unlikeness, bounds):
    """Each particle is one model for every node, and a node keeps no filter that is fed its own rows alone."""
    rng = np.random.default_rng(0)
    xs, slopes = rng.normal(size=(120, 4, 20)), 0.3 * (rng.normal(size=20) + unlikeness * rng.normal(size=(4, 20)))
    ys, errors = (xs * slopes).sum(axis=2) + 0.5 * rng.normal(size=(120, 4)), []
    for graph in (nx.cycle_graph(4), nx.empty_graph(4)):
        fleet, made = Fleet(Regressor("rbpf", hidden=0, scale=False), graph), []
        for x, y in zip(xs, ys, strict=True):
            made.append([fleet[node].predict_one([x[node]]) for node in fleet])
            fleet.learn_one({node: ([x[node]], y[node]) for node in fleet})
        errors.append(np.sqrt(np.mean((made - ys)[20:] ** 2)))
    assert bounds[0] < errors[0] / errors[1] < bounds[1]
