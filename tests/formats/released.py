"""What the release 97e146f stores of a fuller model: daily shops with a promotion, holidays and a week's horizon.

    python tests/formats/released.py    # with that release alone, and once; it also records how the release went on

The folder is kept as 97e146f.tar.xz.
The functions that go on from the files use only public names, so that each later release can run them.
"""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import flockcast
from flockcast import Fleet, Forecaster, ParticleFilter, Regressor

FOLDER = Path(__file__).parent / "97e146f"
HORIZON, SAVED, FURTHER = 7, 320, 200
LATE = SAVED - 8  # the row that the gateway's site a still lacks
TIMES = pd.date_range("2022-01-03", periods=SAVED + FURTHER + HORIZON)
FLAGS = {"target": "y", "time": "time", "site": "site", "known": "promotion", "horizon": HORIZON, "holidays": "DE"}


def shop(name, seed):
    rng, rows = np.random.default_rng(seed), len(TIMES)
    promotion = (rng.random(rows) < 0.1) * 1.0
    week = np.array([0, -4, -2, 0, 8, 14, -16])[TIMES.day_of_week]
    y = 100 + rng.normal(0, 1, rows).cumsum() + week + 20 * promotion + rng.normal(0, 3, rows)
    return pd.DataFrame({"site": name, "time": TIMES, "y": y.round(1), "promotion": promotion})


SHOPS = {"a": shop("a", 1), "b": shop("b", 2)}


def table(rows):
    """So many readings of each shop, and the promotions of a horizon more."""
    return pd.concat(own[: rows + HORIZON].assign(y=own["y"][:rows]) for own in SHOPS.values())


def arguments(name, row):
    own = SHOPS[name]
    return own["y"][row], {"promotion": own["promotion"][row]}, TIMES[row]


def error(model, name, row):
    """Of the forecast whose first step is `row`."""
    coming = SHOPS[name][row : row + HORIZON]
    return model.forecast({"promotion": coming["promotion"]}).mean - coming["y"].to_numpy()


def further_errors(folder):
    """By file, over the next rows. It changes the folder's replay."""
    model, fleet = Forecaster.load(folder / "forecaster"), Fleet.load(folder / "fleet")
    errors = {"forecaster": [], "fleet": []}
    for row in range(SAVED, SAVED + FURTHER):
        errors["forecaster"].append(error(model, "a", row))
        errors["fleet"].append([error(fleet[name], name, row) for name in SHOPS])
        model.learn_one(*arguments("a", row))
        fleet.learn_one({name: arguments(name, row) for name in SHOPS})
    made = flockcast.run(table(SAVED + FURTHER), state=folder / "replay").forecasts.dropna()
    errors["replay"] = made["forecast"] - made["actual"]
    return {name: float(np.sqrt(np.mean(np.square(values)))) for name, values in errors.items()}


def write_models():
    model = Forecaster(HORIZON, known=["promotion"], holidays="DE")
    fleet = Fleet(model, nx.path_graph("ab"), log=16)
    for row in range(SAVED):
        model.learn_one(*arguments("a", row))
        fleet.learn_one({name: arguments(name, row) for name in SHOPS})
    model.save(FOLDER / "forecaster")
    fleet.save(FOLDER / "fleet")
    flockcast.run(table(SAVED), state=FOLDER / "replay", total=True, **FLAGS)
    (FOLDER / "replay/lock").unlink(missing_ok=True)
    return {"forecaster": model.forecast().mean.tolist()}


def write_pickles():
    from flockcast.compat import river, sklearn

    model, regressor = Forecaster(2, hidden=0, pretrained=False), Regressor(ParticleFilter(4), hidden=1)
    fleet = Fleet(Regressor(hidden=1), nx.path_graph("ab"), log=2)
    streaming, fitted = river.Forecaster(), sklearn.Regressor(hidden=1)
    y = SHOPS["a"]["y"][:40].to_numpy()
    for value in y:
        model.learn_one(value)
        streaming.learn_one(value)
        regressor.learn_one([[value]], value)
        fleet.learn_one(dict.fromkeys("ab", ([[value]], value)))
    model.learn_one(1e9)
    fitted.fit(y[:, None], y)
    objects = {"forecaster": model, "regressor": regressor, "fleet": fleet, "river": streaming, "sklearn": fitted}
    objects |= {"forecast": model.forecast(), "alerts": model.alerts, "trainer": ParticleFilter(4)}
    (FOLDER / "objects.pickle").write_bytes(pickle.dumps(objects))
    return {
        "regressor": regressor.predict_one([[100.0]]),
        "fleet": fleet["a"].predict_one([[100.0]]),
        "sklearn": fitted.predict([[100.0]])[0],
        "river": streaming.forecast(1)[0],
    }


def write_live(work):
    """A gateway and a node, as a crash leaves them: checkpoints, and later rows in the journal."""
    import live

    from flockcast.cli import main

    flags = {name: value for name, value in FLAGS.items() if name != "site"} | {"every": "1d"}

    def rows(numbers):
        pairs = [(name, row) for row in numbers for name in SHOPS if (name, row) != ("a", LATE)]
        return [
            live.Row(name, calendar.tick(TIMES[row]), float(y), (float(x["promotion"]),), True)
            for name, row in pairs
            for y, x, _ in [arguments(name, row)]
        ]

    (work / "gateway").mkdir()
    with live.service(work / "gateway", flags | {"lateness": 30}) as service:
        calendar = service.core.spec.design.calendar
        for row in range(SAVED - 3):
            service.core.admit(rows([row]), service.window)
            live.forecasts(service.core)
        for name in SHOPS:
            service.touch(name)
        service.save_all()
        service.submit(rows(range(SAVED - 3, SAVED)))
        shutil.copytree(work / "gateway", FOLDER / "gateway", ignore=live.PRIVATE)
        expected = {"gateway": live.forecasts(service.core)}

    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    main(["init", str(work / "flock"), "--nodes", "a=127.0.0.1:7447,b=127.0.0.1:7448", *words])
    lines = SHOPS["a"].drop(columns="site").to_json(orient="records", lines=True, date_format="iso").splitlines()
    for part in lines[: SAVED - 3], lines[SAVED - 3 : SAVED]:
        with live.node(work / "flock/a") as node:
            for line in part:
                node.answer(line.encode())
            shutil.copytree(work / "flock/a", FOLDER / "node", ignore=live.PRIVATE, dirs_exist_ok=True)
            expected["node"] = live.forecasts(node.core)
    return expected


if __name__ == "__main__":
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        expected = write_models() | write_live(Path(scratch)) | {"pickles": write_pickles()}
        expected["further"] = further_errors(shutil.copytree(FOLDER, Path(scratch, "copy")))
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
