"""Write a small file of everything that flockcast stores or sends, in today's format version.

    python tests/formats/make.py

Run it once for each new version, as that is released.
A version's folder is never changed afterwards: test_formats.py opens them all.
"""

import json
import shutil
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from flockcast import Fleet, Forecaster, ParticleFilter, RaoBlackwellisedFilter, Regressor, run, storage
from flockcast.cli import main
from flockcast.sharing.messages import Advert, Envelope, Request
from flockcast.transport.shard import Shard

TRAINERS = {"ekf": "ekf", "sgd": "sgd", "pf": ParticleFilter(4), "rbpf": RaoBlackwellisedFilter(2)}
TIMES = pd.date_range("2024-03-30", periods=40, freq="h", tz="Europe/Paris")
Y = np.random.default_rng(0).normal(size=(len(TIMES), 2)).cumsum(axis=0).round(2)
X = [[1.0, -1.0], [0.5, 2.0]]


def models(folder):
    regressor, forecaster = Regressor(hidden=1, carry=True), Forecaster(2, (4,), hidden=1, known=["wind"])
    for time, (y, wind) in zip(TIMES, Y, strict=True):
        regressor.learn_one([[wind, y / 2]], y)
        forecaster.learn_one(y, {"wind": wind}, time)
    regressor.save(folder / "regressor")
    forecaster.save(folder / "forecaster")
    return {"regressor": regressor.predict_one(X), "forecaster": np.array(forecaster.forecast()).tolist()}


def fleet(folder, name):
    flock = Fleet(Forecaster(trainer=TRAINERS[name], hidden=1), nx.path_graph("ab"), log=2)
    for row in Y:
        flock.learn_one(dict(zip(flock, row, strict=True)))
    flock.save(folder / f"fleet-{name}")
    a, _ = apart(flock)
    for envelope in envelopes(a):
        (folder / f"letter-{name}-{type(envelope.message).__name__.lower()}").write_bytes(a.seal(envelope))
    return np.array([flock[node].forecast() for node in flock]).tolist()


def apart(flock):
    """A copy of each of a fleet's nodes, as if on a machine of its own."""
    tree = storage.unpack(flock.to_bytes(), tuple[str, dict])[1]["shard"]
    return [Shard.from_tree(tree | {"sites": {name: site}}) for name, site in tree["sites"].items()]


def envelopes(a):
    """One of each kind that the node a may send to b. The last holds a model."""
    if a.learners:
        return a.exchange(a.sites.tick("a") + 1)[:1]
    return [Envelope("a", "b", Advert(7)), Envelope("a", "b", Request()), *a.receive([Envelope("b", "a", Request())])]


def replay_and_node(folder, work):
    """The node is copied as a crash would leave it, with rows in its journal, and without its keys."""
    from flockcast.serve.flock import config
    from flockcast.serve.node.node import Node

    table = pd.DataFrame({"time": TIMES, "a": Y[:, 0], "b": Y[:, 1]})
    latest = run(table[:-3], wide=True, seasons="none", hidden=1, interval=1, state=work / "replay").latest
    shutil.copytree(work / "replay", folder / "replay", ignore=shutil.ignore_patterns("lock"))
    main(["init", str(work / "flock"), "--nodes", "a=127.0.0.1:7447,b=127.0.0.1:7448", "--state", str(work / "replay")])
    node = Node(work / "flock/a", config.read(work / "flock/a/node.toml", config.NodeConfig))
    for time, y in zip(TIMES[-3:], Y[-3:, 0], strict=True):
        answer = node.answer(json.dumps({"time": time.isoformat(), "y": y}).encode())
    shutil.copytree(work / "flock", folder / "flock", ignore=shutil.ignore_patterns("*.key", "*.pem", "b"))
    node.close()
    return {"replay": latest["forecast"].tolist(), "node": answer["forecasts"][0]["forecast"]}


def write(folder):
    with tempfile.TemporaryDirectory() as work:
        expected = models(folder) | replay_and_node(folder, Path(work))
    expected |= {f"fleet-{name}": fleet(folder, name) for name in TRAINERS}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    (Path(__file__).parent / f"v{storage.VERSION}").mkdir()
    write(Path(__file__).parent / f"v{storage.VERSION}")
