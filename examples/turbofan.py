"""Predict a turbofan's remaining life from its sensor history, a sequence of any length.

    python examples/turbofan.py DATA_FOLDER

The folder holds NASA's C-MAPSS FD001 (Saxena et al., 2008) as cmapss_fd001_train.csv.gz and cmapss_fd001_test.csv.gz,
with the columns time, site (the engine), rul and s1 to s21.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from flockcast import Regressor

CAP = 125  # cycles: until wear shows, the sensors cannot tell how much more is left
WINDOW = 50  # the most cycles that a sequence holds


def samples(path):
    """For each engine, a sequence and a label for each cycle."""
    for _, engine in pd.read_csv(path).sort_values("time").groupby("site"):
        sensors = engine.filter(regex=r"^s\d+$").to_numpy()
        yield [(sensors[max(0, end - WINDOW) : end], min(life, CAP)) for end, life in enumerate(engine["rul"], 1)]


folder = Path(sys.argv[1])
train = [sample for engine in samples(folder / "cmapss_fd001_train.csv.gz") for sample in engine]
sequences, labels = zip(*(train[row] for row in np.random.default_rng(0).permutation(len(train))), strict=True)
# On sequences this long, much depends on a model's first weights, so several small ones vote.
models = [Regressor(hidden=2, pooling="last", seed=seed) for seed in range(5)]
for model in models:
    model.learn_many(sequences, labels)

last_cycles = [engine[-1] for engine in samples(folder / "cmapss_fd001_test.csv.gz")]
errors = np.array([[model.predict_one(sequence) - life for model in models] for sequence, life in last_cycles])
print("RMSE of each model, in cycles:", np.sqrt(np.mean(errors**2, axis=0)).round(1))
print(f"RMSE of their mean, over {len(errors)} test engines: {np.sqrt(np.mean(errors.mean(axis=1) ** 2)):.1f}")
