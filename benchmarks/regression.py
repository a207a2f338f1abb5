"""The Regressor on real data, seed by seed.

python benchmarks/regression.py [kin8nm] [folds] [turbofans] [nodes]
"""

import sys
from pathlib import Path
from unittest.mock import patch

import networkx as nx
import numpy as np
import pandas as pd
from common import data_folder, run_sections, show

from flockcast import Regressor
from flockcast.kernels import scaling

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from turbofan import NODES, dealt_out, one_model, read_engines, rmse

SEEDS = range(10)
FOLDS = 5
HEADINGS = ["", "mean", "best", "worst"]


def summary(name, errors):
    return [name, *(float(statistic(errors)) for statistic in (np.mean, np.min, np.max))]


def with_and_without_damping(title, error):
    rows = [summary("default", [error(seed) for seed in SEEDS])]
    with patch.object(scaling, "DAMPING", 0.0):
        rows.append(summary("undamped", [error(seed) for seed in SEEDS]))
    show(title, HEADINGS, rows)


def engines(part):
    return read_engines(data_folder() / f"cmapss_fd001_{part}.csv.gz")


def kin8nm():
    table = pd.read_csv(data_folder() / "kin8nm.csv.gz")
    xs, ys = table.filter(like="theta").to_numpy()[:, None], table["y"].to_numpy()
    with_and_without_damping(
        "kin8nm", lambda seed: np.sqrt(np.mean((Regressor(seed=seed).learn_many(xs, ys) - ys) ** 2))
    )


def folds():
    """Settings are chosen here: each seed holds out a fifth of the training engines, cut short as the test's are."""
    train = engines("train")

    def error(seed):
        kept = [engine for number, engine in enumerate(train) if number % FOLDS != seed % FOLDS]
        held_out = [sample for engine in train[seed % FOLDS :: FOLDS] for sample in engine[30:][-150:-6:2]]
        return rmse(one_model(kept, seed), held_out)

    with_and_without_damping("Turbofans, held-out training engines", error)


def turbofans():
    train, test = engines("train"), [engine[-1] for engine in engines("test")]
    with_and_without_damping("Turbofans, test engines", lambda seed: rmse(one_model(train, seed), test))


def nodes():
    train, test, rows = engines("train"), [engine[-1] for engine in engines("test")], []
    for name, graph in (("alone", nx.empty_graph(NODES)), ("ring", nx.cycle_graph(NODES))):
        errors = [rmse(node, test) for seed in SEEDS[:3] for node in dealt_out(train, graph, seed).values()]
        rows.append(summary(name, errors))
    show("Turbofans, test engines, four nodes by three seeds", HEADINGS, rows)


if __name__ == "__main__":
    run_sections([kin8nm, folds, turbofans, nodes])
