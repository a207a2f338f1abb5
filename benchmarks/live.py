"""Live nodes on loopback: accuracy, latency, crashes and rejoining.

python benchmarks/live.py [crashes] [frozen] [partition] [traffic] [accuracy]
"""

import itertools
import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout

import networkx as nx
import numpy as np
import pandas as pd
import scoring
from common import data_folder, run_sections, show, synthetic
from nodes import Nodes, crash_repeatedly

import flockcast
from flockcast import storage
from flockcast.live.journal import Checkpoint
from flockcast.runtimes.lockstep import Shard

Y = synthetic(1, 2400)["y"].tolist()
FLAGS = "--target", "y", "--time", "time", "--every", "1", "--seasons", "24"


@contextmanager
def ring(names, *flags):
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr), Nodes(folder, names, *flags) as nodes:
        nodes.start(*names)
        nodes.await_links(names, 2)
        yield nodes


def row(tick):
    return {"time": tick, "y": Y[tick % len(Y)]}


def crashes():
    with ring("abc", *FLAGS) as nodes:
        nodes.stop("a")
        rows, _ = crash_repeatedly(nodes, "a", row, 100, lambda tick: tick % 4 or nodes.ask("b", row(tick)))
        nodes.stop("a")
        learnt = Checkpoint.load(nodes.folder / "a/node.state").model.lanes[0]
    model = flockcast.Forecaster(1, (24,))
    for tick in range(rows):
        model.learn_one(row(tick)["y"])
    same = np.array_equal(learnt.own.weights, model.lanes[0].weights)
    show(
        "100 kills at random moments",
        ["rows", "passed by the shared belief", "own weights equal an unbroken run's"],
        [[rows, learnt.marks.by_node["a"].passed, same]],
    )


def frozen():
    ticks, rows = itertools.count(), []
    with ring("abcd", *FLAGS) as nodes:

        def feed(names, done):
            began, waits = time.monotonic(), []
            while True:
                tick, answers = next(ticks), {}
                for name in names:
                    asked = time.perf_counter()
                    answers[name] = nodes.ask(name, row(tick))
                    waits.append(1000 * (time.perf_counter() - asked))
                    time.sleep(0.003)
                if done(answers, elapsed := time.monotonic() - began) or elapsed > 60:
                    return answers, elapsed, np.quantile(waits, [0.5, 0.99]).tolist()

        before, _, waits = feed("abcd", lambda _, elapsed: elapsed > 15)
        rows.append(["all well", *waits, ""])
        nodes.processes["c"].send_signal(signal.SIGSTOP)
        *_, waits = feed("abd", lambda _, elapsed: elapsed > 15)
        nodes.processes["c"].send_signal(signal.SIGCONT)
        _, rejoin, _ = feed("abcd", lambda answers, _: answers["a"]["heard"]["c"] > before["c"]["rows"])
        rows.append(["one frozen for 15 s", *waits, rejoin])
    show("A ring of four", ["", "median answer, ms", "99th percentile, ms", "seconds to rejoin"], rows)


def partition():
    result = json.loads(subprocess.check_output(["unshare", "--net", sys.executable, scoring.HERE / "partition.py"]))
    show(
        "A partition of 10 s",
        ["99th percentile, ms", "seconds to rejoin"],
        [[1000 * result["latency"], result["rejoin"]]],
    )


def traffic():
    sent, sort, rows = [], Shard._sort, []
    Shard._sort = lambda shard, letters: (
        sent.extend(len(storage.pack(letter)) for letter in letters) or sort(shard, letters)
    )
    for trainer, horizon in (("ekf", 1), ("ekf", 24), ("pf", 1), ("rbpf", 1), ("sgd", 1)):
        fleet = flockcast.Fleet(flockcast.Forecaster(horizon, (24,), trainer=trainer), nx.cycle_graph(8))
        for y in Y[:256]:
            fleet.learn_one(dict.fromkeys(fleet, y))
        rows.append([trainer, horizon, f"{sum(sent) / 256 / 8 / 1000:.1f}"])
        sent.clear()
    Shard._sort = sort
    show("What a node of a ring sends, with one season and no covariates", ["trainer", "horizon", "kB a row"], rows)


def accuracy():
    rows = []
    for name, sites, trainer in (("air", 12, "ekf"), ("load", 4, "pf")):
        task = scoring.tasks()[name]
        table = scoring.read(task, data_folder())
        table = table[table["site"].isin(table["site"].unique()[:sites])].groupby("site").head(2500)
        seasons, past = ",".join(map(str, task["seasons"])), ",".join(task["past"])
        options = {"target": task["target"], "time": "time", "seasons": seasons, "past": past, "trainer": trainer}
        flags, made = [word for flag, value in options.items() for word in (f"--{flag}", value)], []
        with ring(list(table["site"].unique()), *flags, "--every", "1h") as nodes:
            for _, part in table.groupby("time"):
                for line in part.to_json(orient="records", lines=True, date_format="iso").splitlines():
                    site = json.loads(line)["site"]
                    made.append(nodes.ask(site, line.encode())["forecasts"][0] | {"site": site})
                time.sleep(0.02)
        runs = [pd.DataFrame(made)] + [flockcast.run(table, graph=g, **options).forecasts for g in ("ring", "none")]
        rows.append([name, sites, trainer, *(scoring.score(task, table, one, 1)["rmse"] for one in runs)])
    show("RMSE over the last value's, on 2,500 rows", ["task", "nodes", "trainer", "live", "replay", "alone"], rows)


if __name__ == "__main__":
    run_sections([crashes, frozen, partition, traffic, accuracy])
