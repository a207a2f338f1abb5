"""Predict a turbofan's remaining life from its sensor history, a sequence of any length.

    python examples/turbofan.py DATA_FOLDER

First the engines are dealt out to four nodes, as in the paper's setting, and then one model learns them all.
The folder holds NASA's C-MAPSS FD001 (Saxena et al., 2008) as cmapss_fd001_train.csv.gz and cmapss_fd001_test.csv.gz,
with the columns time, site (the engine), rul and s1 to s21.
"""

import sys
from itertools import chain, zip_longest
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from flockcast import Fleet, Regressor

CAP = 125  # cycles: until wear shows, the sensors cannot tell how much more is left
WINDOW = 50  # the most cycles that a sequence holds
NODES = 4


def read_engines(path):
    """For each engine, a sequence and a label for each cycle."""
    engines = []
    for _, engine in pd.read_csv(path).sort_values("time").groupby("site"):
        sensors = engine.filter(regex=r"^s\d+$").to_numpy()
        lives = engine["rul"].clip(upper=CAP)
        engines.append([(sensors[max(0, end - WINDOW) : end], life) for end, life in enumerate(lives, 1)])
    return engines


def shuffled(engines):
    samples = list(chain(*engines))
    return [samples[row] for row in np.random.default_rng(0).permutation(len(samples))]


def one_model(engines, seed=0):
    model = Regressor(hidden=4, pooling="last", seed=seed)
    model.learn_many(*zip(*shuffled(engines), strict=True))
    return model


def dealt_out(engines, graph, seed=0):
    """Each node sees the samples of its own engines alone, one in each round."""
    fleet = Fleet(Regressor(hidden=4, pooling="last", seed=seed), graph)
    for samples in zip_longest(*(shuffled(engines[node::NODES]) for node in graph)):
        fleet.learn_one({node: sample for node, sample in enumerate(samples) if sample})
    return fleet


def rmse(model, samples):
    return np.sqrt(np.mean([(model.predict_one(sequence) - life) ** 2 for sequence, life in samples]))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    train = read_engines(folder / "cmapss_fd001_train.csv.gz")
    test = [engine[-1] for engine in read_engines(folder / "cmapss_fd001_test.csv.gz")]
    print(f"RMSE in cycles, at the last cycle of {len(test)} test engines")
    for name, graph in (("alone", nx.empty_graph(NODES)), ("on a ring", nx.cycle_graph(NODES))):
        print(f"Four nodes {name}:", *(f"{rmse(node, test):.1f}" for node in dealt_out(train, graph).values()))
    print(f"One model with all the engines: {rmse(one_model(train), test):.1f}")
