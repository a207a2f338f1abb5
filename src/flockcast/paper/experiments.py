"""The experiments behind Figures 2 and 3, and Table 1."""

import time
from dataclasses import dataclass

import networkx as nx
import numpy as np

from flockcast.api.fleet import Fleet
from flockcast.api.regressor import Regressor
from flockcast.options.trainers import SGD, ExtendedKalmanFilter, ParticleFilter, Trainer
from flockcast.paper.data import Stream

NODES = 4
NAMES = {
    "dpf": "distributed particles",
    "pf": "particles",
    "sgd": "SGD",
    "ekf": "EKF from I",
    "ekf_small": "EKF from 0.01·I",
    "control": "one-node control",
    "naive": "naive",
}


@dataclass(frozen=True)
class Setup:
    particles: int
    state_noise: float
    rate: float
    carry: bool
    deal: bool  # shuffle the samples and deal them out to the nodes, or else show every node all of them
    observation_noise: float = 0.01


def squared_errors(stream: Stream, setup: Setup, seed: int) -> dict[str, np.ndarray]:
    """Each method's, before each label. A lone trainer is run on each node's share in turn, and averaged."""
    xs, ys = stream
    order = np.random.default_rng(seed).permutation(len(ys))[: len(ys) // NODES * NODES]
    shares = order.reshape(NODES, -1) if setup.deal else np.tile(np.arange(len(ys)), (NODES, 1))
    noise = {"state_noise": setup.state_noise, "observation_noise": setup.observation_noise}
    trainers: dict[str, Trainer] = {
        "pf": ParticleFilter(setup.particles, **noise),
        "sgd": SGD(setup.rate),
        "ekf": ExtendedKalmanFilter(prior_variance=1.0, **noise),
        "ekf_small": ExtendedKalmanFilter(prior_variance=0.01, **noise),
        "control": ParticleFilter(
            NODES * setup.particles, **noise | {"observation_noise": setup.observation_noise / NODES}
        ),
    }

    def model(trainer: Trainer, node: int = 0) -> Regressor:
        return Regressor(trainer, hidden=2, scale=False, linear=False, carry=setup.carry, seed=NODES * seed + node)

    fleet, walked = Fleet(model(trainers["pf"]), nx.cycle_graph(NODES), exact=True), []
    for rows in shares.T:
        walked.append([fleet[node].predict_one(xs[row]) for node, row in enumerate(rows)])
        fleet.learn_one({node: (xs[row], ys[row]) for node, row in enumerate(rows)})
    predictions = {"dpf": np.transpose(walked)}
    for name, trainer in trainers.items():
        runs = [
            model(trainer, node).learn_many([xs[row] for row in share], ys[share]) for node, share in enumerate(shares)
        ]
        predictions[name] = np.array(runs)
    if setup.deal:  # the mean of the labels so far
        predictions["naive"] = (ys[shares].cumsum(axis=1) - ys[shares] + 0.5) / np.arange(1, shares.shape[1] + 1)
    else:  # yesterday's rate
        predictions["naive"] = np.array([[x[0, -1] for x in xs]])
    return {name: ((made - ys[shares]) ** 2).mean(axis=0) for name, made in predictions.items()}


def growth() -> dict[str, float]:
    """Table 1: the power of the number of weights that the time for a sample grows with."""
    rng, powers = np.random.default_rng(0), {}
    for name in ("pf", "sgd", "ekf"):
        sizes, seconds = [], []
        for width in (12, 24, 48, 96) if name == "sgd" else (6, 8, 12, 16):  # large enough to outweigh Python
            model = Regressor(name, hidden=width, scale=False, linear=False)
            xs, ys, times = rng.normal(size=(64, 8, width)), rng.normal(size=64), []
            for _ in range(5):
                began = time.perf_counter()
                model.learn_many(xs, ys)
                times.append(time.perf_counter() - began)
            assert model.learner
            sizes.append(model.learner.architecture.size)
            seconds.append(min(times))
        powers[name] = float(np.polyfit(np.log(sizes), np.log(seconds), 1)[0])
    return powers
