"""Add a gateway's folder and a node's, as a crash would leave them, to the folder of today's format version.

    python tests/formats/live.py

Each has a checkpoint, signals from a neighbour, and rows in its journal. The gateway's sites have snapshots too.
"""

import json
import shutil
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from flockcast import storage
from flockcast.cli import main
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Files, Service
from flockcast.serve.engine.rows import Row
from flockcast.serve.flock import config
from flockcast.serve.gateway import config as gateway
from flockcast.serve.gateway import views
from flockcast.serve.node.node import Node

FLAGS = {"target": "y", "time": "time", "every": "1", "seasons": "none", "hidden": 0, "interval": 1, "share": "signals"}
Y = np.random.default_rng(0).normal(size=(300, 2)).cumsum(axis=0).round(2).tolist()
LATE = 290  # the tick of the row that the gateway's site a still lacks
SAVED = 297  # the ticks in the checkpoints
PRIVATE = shutil.ignore_patterns("*.key", "*.pem", "*.partial", "lock")


@contextmanager
def service(folder, flags):
    plan = gateway.plan(folder, flags, None)
    plan.commit()
    core = Core(plan.config.columns, plan.config.model, plan.config.calendar)
    with closing(Service(Files(folder), core, plan.config.serving.lateness + 1)) as opened:
        yield opened


def node(folder):
    return closing(Node(folder, config.read(folder / "node.toml", config.NodeConfig)))


def forecasts(core):
    return [views.forecast(core, site)["forecasts"][0]["forecast"] for site in sorted(core.sites)]


def rows(ticks):
    return [Row(site, tick, y, (), True) for tick in ticks for site, y in zip("ab", Y[tick], strict=True)]


def write_service(folder, work):
    work.mkdir()
    with service(work, FLAGS | {"lateness": 12}) as made:
        for tick in range(SAVED):
            made.core.admit([row for row in rows([tick]) if (row.site, tick) != ("a", LATE)], made.window)
            forecasts(made.core)
        for site in "ab":
            made.touch(site)
        made.save_all()
        made.submit(rows(range(SAVED, len(Y))))
        shutil.copytree(work, folder, ignore=PRIVATE)
        return forecasts(made.core)


def write_node(folder, work):
    flags = [word for name, value in FLAGS.items() for word in (f"--{name}", str(value))]
    main(["init", str(work), "--nodes", "a=127.0.0.1:7447,b=127.0.0.1:7448", *flags])
    with node(work / "a") as a, node(work / "b") as b:
        for tick in range(SAVED):
            for one, y in zip((a, b), Y[tick], strict=True):
                one.answer(json.dumps({"time": tick, "y": y}).encode())
            for sender, receiver in [(a, b), (b, a)] * 3:
                sender.core.neighbours.share()
                outbox = sender.core.neighbours.outbox
                receiver.core.neighbours.receive([(sender.config.name, data) for _, data in outbox])
                outbox.clear()
    with node(work / "a") as a:
        for tick in range(SAVED, len(Y)):
            a.answer(json.dumps({"time": tick, "y": Y[tick][0]}).encode())
        shutil.copytree(work / "a", folder, ignore=PRIVATE)
        return forecasts(a.core)


def write(folder):
    with tempfile.TemporaryDirectory() as work:
        expected = {
            "service": write_service(folder / "service", Path(work, "service")),
            "node": write_node(folder / "node", Path(work, "flock")),
        }
    (folder / "live.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write(Path(__file__).parent / f"v{storage.VERSION}")
