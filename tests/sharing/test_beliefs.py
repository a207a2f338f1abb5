"""The belief protocol, wired together in memory over a network that misbehaves.

Each row has a weight of its own, so the variance of that weight tells how often a belief has absorbed the row.
"""

import networkx as nx
import numpy as np
import pytest
from msgspec.structs import replace

from flockcast import ExtendedKalmanFilter, storage
from flockcast.sharing import Sharing, Travelling
from flockcast.sharing.beliefs import Beliefs
from flockcast.sharing.graph import places
from flockcast.sharing.post import ask, deliver
from flockcast.trainers import Architecture, Kalman, Samples

TRAINER = ExtendedKalmanFilter(state_noise=0.0, observation_noise=1.0, prior_variance=1.0)


class Network:
    def __init__(self, graph, weights, seed=0, interval=2, log=16):
        self.places = {place.name: place for place in places(graph, Sharing(interval=interval, log=log)).values()}
        self.architecture = Architecture(1, 0, "last", False, np.zeros(weights), np.ones(weights))
        self.nodes = {name: self.new(name) for name in self.places}
        self.rng, self.flying = np.random.default_rng(seed), []

    def new(self, name, life=0):
        return Travelling(Kalman(TRAINER, self.architecture, 0), replace(self.places[name], life=life))

    def teach(self, name, time, weight):
        linear = np.eye(1, self.architecture.size, weight)[None]
        self.nodes[name].learn(Samples(np.zeros((1, 1, 1)), np.ones(1, int), linear, np.ones((1, 1)), np.array([time])))

    def exchange(self, round, loss=0.0, cut=()):
        """With `loss`, envelopes are also repeated, shuffled and held back."""
        self.flying += [
            envelope for node in self.nodes.values() for envelope in ask([node], lambda lane: lane.open(round))
        ]
        for _ in range(3):
            envelopes, self.flying, inboxes = self.flying, [], {}
            for number in self.rng.permutation(len(envelopes)):
                envelope = envelopes[number]
                if self.rng.random() < loss:
                    self.flying.append(envelope)
                if self.rng.random() >= loss and (envelope.sender in cut) == (envelope.receiver in cut):
                    inboxes.setdefault(envelope.receiver, []).append(envelope)
            for name, inbox in inboxes.items():
                self.flying += deliver([self.nodes[name]], inbox)

    def marks(self, name):
        return self.nodes[name].beliefs.marks_of(name)

    def absorbed(self, name):
        shared = self.nodes[name].shared
        return np.round(1 / np.diag(shared.unpack(shared.covariance)[0]) - 1).astype(int)


@pytest.mark.parametrize("marks", [3, 128])
@pytest.mark.parametrize("seed", range(6))
def test_no_row_is_counted_twice(monkeypatch, seed, marks):
    monkeypatch.setattr("flockcast.sharing.marks.MARKS", marks)
    rounds, graph = 36, [nx.cycle_graph, nx.path_graph, nx.complete_graph][seed % 3](5)
    network, saved = Network(graph, 5 * rounds, seed), {}
    for round in range(rounds):
        for number, name in enumerate(network.nodes):
            first = round
            if network.rng.random() < 0.06:  # a crash, with or without its disk; its rows since are given again
                network.nodes[name], first = network.new(name), max(round - 9, 0)
                if name in saved and network.rng.random() < 0.5:
                    network.nodes[name].restore(storage.unpack(saved[name][0], dict))
                    first = saved[name][1] + 1
                network.exchange(round, 0.3)
            for time in range(first, round + 1):
                network.teach(name, time, 5 * time + number)
            if round % 7 == 0:
                saved[name] = storage.pack(network.nodes[name].state()), round
        network.exchange(round, 0.3, cut={"0", "1"} if 10 < round < 20 else ())
        assert all(network.absorbed(name).max() <= 1 and len(network.marks(name)) <= marks for name in network.nodes)
    assert max(network.absorbed(name).sum() for name in network.nodes) > 2 * rounds


@pytest.mark.parametrize("seed", range(3))
def test_the_flock_converges_once_healed(seed):
    network = Network(nx.cycle_graph(6), 6, seed)
    for round in range(100):
        for name in network.nodes if round < 60 else ():
            network.teach(name, round, int(name))
        network.exchange(round, *((0.4, {"0", "1"}) if round < 50 else ()))
    for node in network.nodes:
        assert {name: mark.passed for name, mark in network.marks(node).items()} == dict.fromkeys(network.nodes, 60)


@pytest.mark.parametrize(
    "graph",
    [
        nx.cycle_graph(32),
        nx.path_graph(32),
        nx.star_graph(31),
        nx.grid_2d_graph(6, 6),
        nx.complete_graph(16),
        nx.star_graph(4),
    ],
    ids=["ring", "path", "star", "grid", "complete", "small star"],
)
def test_no_node_starves(graph):
    """Every node's rows keep reaching the others, and every node keeps getting theirs."""
    network = Network(graph, len(graph), interval=1, log=8)
    for round in range(100):
        for number, name in enumerate(network.nodes):
            network.teach(name, round, number)
        network.exchange(round)
    absorbed = np.array([network.absorbed(name) for name in network.nodes])
    np.fill_diagonal(absorbed, 0)
    assert absorbed.sum(axis=1).min() > 100
    assert (absorbed > 0).mean(axis=0).min() > 0.5


class Counting:
    """Beliefs that are no more than the time of the last row that each has absorbed of each node."""

    threads, shared_covariances, shared_pools, log = 1, (), (), 8

    def __init__(self, names, starts):
        self.index = {name: number for number, name in enumerate(names)}
        self.latest = np.full((len(names), len(names)), -1, np.int16)
        self.shared_weights, self.starts, self.now = [self.latest], starts, 0

    def absorb(self, places, after):
        first = np.maximum(np.maximum(after, self.now - self.log) + 1, self.starts[places])
        counts = np.maximum(self.now + 1 - first, 0)
        taught = places[counts > 0]
        assert (self.latest[taught, taught] < first[counts > 0]).all(), "a row was counted twice"
        self.latest[taught, taught] = self.now
        return counts, np.where(counts > 0, self.now, after)

    def adopted(self, places, rounds, ages):
        pass

    def in_threads(self, work, parts):
        work(0)


def counting(graph, starts):
    found = {place.name: place for place in places(graph, Sharing(interval=1)).values()}
    holder = Counting(found, starts)
    return holder, Beliefs(holder, found)


@pytest.mark.parametrize(
    ("graph", "window"),
    [
        (nx.cycle_graph(1000), 32),
        (nx.path_graph(1000), 32),
        (nx.convert_node_labels_to_integers(nx.grid_2d_graph(25, 40)), 32),
        (nx.star_graph(999), 1000),  # the hub can take one leaf's belief at a time
    ],
    ids=["ring", "path", "grid", "star"],
)
def test_no_node_of_a_thousand_starves(graph, window):
    """Within the window, every node's fresh rows reach all its neighbours, though a seventh of them started late."""
    settled, starts = 250, np.where(np.arange(len(graph)) % 7 == 3, 100, 0)
    holder, beliefs = counting(graph, starts)
    takers, givers = np.array(nx.DiGraph(graph).edges).T
    fresh, heard = np.zeros(len(takers), bool), np.zeros(len(graph), int)
    for holder.now in range(settled + window):
        beliefs.open(holder.now)
        beliefs.close()
        if holder.now >= settled:
            news = holder.latest[takers, givers] == holder.now
            fresh |= news
            heard[takers[news]] += 1
    assert fresh.all()
    assert heard.min() > 0.8 * window


def test_a_small_ring_takes_no_turns():
    """With room for every mark, no node ever gives up a belief for one that has passed fewer rows."""
    holder, beliefs = counting(nx.cycle_graph(12), np.arange(12) * 3)
    before = np.zeros(12)
    for holder.now in range(80):
        beliefs.open(holder.now)
        beliefs.close()
        passed = np.array([sum(mark.passed for mark in beliefs.marks_of(name).values()) for name in holder.index])
        assert (passed >= before).all()
        before = passed
    assert before.min() > 12 * 50


@pytest.mark.parametrize("timed", [True, False])
def test_a_node_that_lost_its_disk_is_heard_again(timed):
    network = Network(nx.cycle_graph(3), 4)
    for round in range(60):
        if round == 40:
            network.nodes["0"] = network.new("0", life=0 if timed else 1)
        for name in network.nodes:
            reborn = name == "0" and round >= 40
            network.teach(name, round - 40 * (reborn and not timed), 3 if reborn else int(name))
        network.exchange(round)
    assert network.absorbed("1")[3] >= 15
    assert 52 <= network.marks("1")["0"].passed <= 60
