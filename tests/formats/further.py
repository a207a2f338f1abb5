"""Go on from a version's saved files for 200 rows. It uses only public names, so that each release can run it.

python tests/formats/further.py v1    # with the release that wrote v1, to record what it forecast
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from flockcast import Fleet, Forecaster, Regressor, run

ROWS = 200
TIMES = pd.date_range("2024-03-30", periods=40 + ROWS, freq="h", tz="Europe/Paris")
Y = np.random.default_rng(0).normal(size=(len(TIMES), 2)).cumsum(axis=0).round(2)  # the files hold the first 40 rows
LATER = range(40, len(TIMES))


def regressor(folder):
    return (
        Regressor.load(folder / "regressor").learn_many([[[wind, y / 2]] for y, wind in Y[40:]], Y[40:, 0]) - Y[40:, 0]
    )


def forecaster(folder):
    model, errors = Forecaster.load(folder / "forecaster"), []
    for row in LATER[:-1]:
        errors.append(model.forecast({"wind": Y[row : row + 2, 1]}).mean - Y[row : row + 2, 0])
        model.learn_one(Y[row, 0], {"wind": Y[row, 1]}, TIMES[row])
    return errors


def fleet(folder, trainer):
    flock, errors = Fleet.load(folder / f"fleet-{trainer}"), []
    for row in LATER:
        errors.append([flock[node].forecast().mean[0] for node in "ab"] - Y[row])
        flock.learn_one(dict(zip("ab", Y[row], strict=True)))
    return errors


def replay(folder):
    made = run(pd.DataFrame({"time": TIMES, "a": Y[:, 0], "b": Y[:, 1]}), state=folder / "replay").forecasts.dropna()
    return made["forecast"] - made["actual"]


def errors(folder):
    """Of each forecast, by file. It changes the folder's replay."""
    made = {go_on.__name__: go_on(folder) for go_on in (regressor, forecaster, replay)}
    made |= {f"fleet-{trainer}": fleet(folder, trainer) for trainer in ("ekf", "sgd", "pf", "rbpf")}
    return {name: np.ravel(values).round(5).tolist() for name, values in made.items()}


if __name__ == "__main__":
    version = Path(__file__).parent / sys.argv[1]
    with tempfile.TemporaryDirectory() as work:
        (version / "further.json").write_text(json.dumps(errors(shutil.copytree(version, Path(work, "copy")))) + "\n")
