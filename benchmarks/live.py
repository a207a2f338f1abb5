"""Live nodes on loopback: accuracy, latency, crashes and rejoining.

python benchmarks/live.py [crashes] [stops] [frozen] [partition] [traffic] [accuracy] [signals]
"""

import itertools
import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, redirect_stdout

import numpy as np
import pandas as pd
import scoring
from common import data_folder, run_sections, show, synthetic
from nodes import Nodes, crash_repeatedly, stop_repeatedly

import flockcast
from flockcast.serve.flock import config
from flockcast.serve.node.node import Node

Y = synthetic(1, 2400)["y"].tolist()
FLAGS = "--target", "y", "--time", "time", "--every", "1", "--seasons", "24"


@contextmanager
def ring(names, *flags, wait=0):
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr), Nodes(folder, names, *flags) as nodes:
        nodes.start(*names, flags=["--wait", wait])
        nodes.await_links(names, 2)
        yield nodes


def row(tick):
    return {"time": tick, "y": Y[tick % len(Y)]}


def opened(folder):
    return closing(Node(folder, config.read(folder / "node.toml", config.NodeConfig)))


def unbroken(rows):
    model = flockcast.Forecaster(1, (24,))
    for tick in range(rows):
        model.learn_one(row(tick)["y"])
    return model


def crashes():
    with ring("abc", *FLAGS) as nodes:
        nodes.stop("a")
        rows, _ = crash_repeatedly(nodes, "a", row, 100, lambda tick: tick % 4 or nodes.ask("b", row(tick)))
        nodes.stop("a")
        with opened(nodes.folder / "a") as node:
            own = node.core.models.site_tree("a")["arrays"]["learnt"]["filters"]["first"]["weights"]
    (clean,) = unbroken(rows).to_tree()["sites"]["sites"].values()
    same = np.array_equal(own, clean["arrays"]["learnt"]["filters"]["first"]["weights"])
    show("100 kills at random moments", ["rows", "own weights equal an unbroken run's"], [[rows, same]])


def stops():
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr), Nodes(folder, "a", *FLAGS) as nodes:
        answers = stop_repeatedly(nodes, "a", [row(tick) for tick in range(3000)], stops=10)
    once = [answer["rows"] for answer in answers] == list(range(1, 3001))
    same = answers[-1]["forecasts"][0]["forecast"] == unbroken(3000).forecast().mean[0]
    headings = ["each answered once", "the forecast equals an unbroken run's"]
    show("3,000 rows through a pipe, with SIGTERM ten times", headings, [[once, same]])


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
    """Eight nodes in this process, whose letters are handed over at once."""
    names, rows = "abcdefgh", []
    for trainer, horizon in (("ekf", 1), ("ekf", 24), ("pf", 1), ("rbpf", 1), ("sgd", 1)):
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr), ExitStack() as stack:
            flock, sent = Nodes(folder, names, *FLAGS, "--trainer", trainer, "--horizon", horizon).folder, 0
            nodes = {name: stack.enter_context(opened(flock / name)) for name in names}
            posts = {name: node.core.neighbours for name, node in nodes.items()}
            for name, post in posts.items():
                post.meet(frozenset(nodes[name].config.neighbours))
            for tick in range(256):
                for name, node in nodes.items():
                    node.answer(json.dumps(row(tick)).encode())
                    posts[name].share()
                while sender := next((name for name in names if posts[name].outbox), None):
                    receiver, data = posts[sender].outbox.pop(0)
                    posts[receiver].receive([(sender, data)])
                    sent += len(data)
        rows.append([trainer, horizon, f"{sent / 256 / 8 / 1000:.1f}"])
    show("What a node of a ring sends, with one season and no covariates", ["trainer", "horizon", "kB a row"], rows)


def live_and_replayed(name, sites, wait=0, **options):
    """The RMSE at step 1 over the last value's: of live nodes whose rows arrive together, a replay, and each alone."""
    task = scoring.tasks()[name]
    table = scoring.read(task, data_folder())
    table = table[table["site"].isin(table["site"].unique()[:sites])].groupby("site").head(1000)
    options |= {"target": task["target"], "time": "time", "past": ",".join(task["past"])}
    options["seasons"] = ",".join(map(str, task["seasons"]))
    flags, made = [word for flag, value in options.items() for word in (f"--{flag}", value)], []
    with ring(list(table["site"].unique()), *flags, "--every", "1h", wait=wait) as nodes:
        for _, part in table.groupby("time"):
            lines = part.to_json(orient="records", lines=True, date_format="iso").splitlines()
            for site, line in zip(part["site"], lines, strict=True):
                nodes.send(site, line.encode())
            made += [nodes.answer(site)["forecasts"][0] | {"site": site} for site in part["site"]]
            time.sleep(0.03 if options.get("trainer") == "pf" else 0.002)  # a walk goes on after the answers
    replays = (flockcast.run(table, **options | other).forecasts for other in ({}, {"graph": "none"}))
    return [f"{scoring.score(task, table, one, 1)['rmse']:.4f}" for one in (pd.DataFrame(made), *replays)]


def accuracy():
    rows = [
        [name, sites, trainer, *live_and_replayed(name, sites, trainer=trainer)]
        for name, sites, trainer in (("air", 12, "ekf"), ("load", 4, "pf"))
    ]
    show("RMSE over the last value's, on 1,000 rows", ["task", "nodes", "trainer", "live", "replay", "alone"], rows)


def signals():
    rows = [[wait, *live_and_replayed("air", 12, wait, share="signals")] for wait in (2, 0)]
    show("The same for a ring of twelve on air, with signals", ["--wait", "live", "replay", "alone"], rows)


if __name__ == "__main__":
    run_sections([crashes, stops, frozen, partition, traffic, accuracy, signals])
