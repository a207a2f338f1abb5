"""flockcast, untuned, against peers tuned in hindsight.

python benchmarks/accuracy.py [default] [trainers] [parts] [ett] [newcomers] [noise]
"""

import json
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import cache, partial

import networkx as nx
import numpy as np
import pandas as pd
import scoring
from common import data_folder, run_sections, show

import flockcast

TASKS = scoring.tasks()
PEERS = json.loads((scoring.HERE / "peers.json").read_text())
BATCH_PEER = "lightgbm"
FIRST = [(name, 1) for name in TASKS]
LAST = [(name, task["horizon"]) for name, task in TASKS.items() if task["horizon"] > 1]


@cache
def table(name):
    return scoring.read(TASKS[name], data_folder())


def forecasts(name, frame, **options):
    flags = {flag: TASKS[name][flag] for flag in ("target", "past", "known", "seasons", "horizon")}
    return flockcast.run(frame, time="time", site="site", **flags | options).forecasts


def score_task(options, name):
    made = forecasts(name, table(name), **dict(options))
    return {(name, step): scoring.score(TASKS[name], table(name), made, step) for step in {1, made["step"].max()}}


def over_tasks(function, names=tuple(TASKS)):
    with ProcessPoolExecutor(2) as pool:
        return list(pool.map(function, names))


@cache
def scores(**options):
    return {
        key: value for part in over_tasks(partial(score_task, tuple(options.items()))) for key, value in part.items()
    }


def errors(**options):
    return {key: score["rmse"] for key, score in scores(**options).items()}


def best_peer(name, step):
    return min(result["rmse"] for peer, result in PEERS[name][str(step)].items() if peer != BATCH_PEER)


def show_columns(title, columns):
    """A row for each task and step, and the geometric means."""
    rows = []
    for keys, label in ((FIRST, "step 1"), (LAST, "step H")):
        rows += [
            [f"{name}, {step}", *(column.get((name, step), "") for column in columns.values())] for name, step in keys
        ]
        means = [
            scoring.geomean(column[key] for key in keys) if keys[0] in column else "" for column in columns.values()
        ]
        rows.append([f"**mean, {label}**", *(mean and f"**{mean:.4f}**" for mean in means)])
    show(title, ["task, step", *columns], rows)


def default():
    ring, alone = errors(), errors(graph="none")
    columns = {
        "over the best online peer": {key: ring[key] / best_peer(*key) for key in ring},
        "over LightGBM": {
            (name, step): ring[name, step] / PEERS[name][str(step)][BATCH_PEER]["rmse"] for name, step in ring
        },
        "ring over alone": {key: ring[key] / alone[key] for key in ring},
        "coverage of the 90% interval": {key: score["coverage"] for key, score in scores().items()},
    }
    show_columns("The default", columns)


def trainers():
    """The later steps are the same linear filters whatever the trainer, so the others run one step only."""
    columns = {"ekf": errors()} | {trainer: errors(trainer=trainer, horizon=1) for trainer in ("rbpf", "pf", "sgd")}
    for peer in PEERS["air"]["1"]:
        columns[peer] = {(name, step): PEERS[name][str(step)][peer]["rmse"] for name, step in FIRST + LAST}
    show_columns("RMSE over the last value's", columns)


def pooled_task(name):
    """What a centre could do: after each step, one filter learns every site's row and becomes their shared belief."""
    task, frame = TASKS[name], table(name)
    sites = {site: part.to_dict("records") for site, part in frame.groupby("site")}
    if len(sites) == 1:
        return {key: score["rmse"] for key, score in score_task((), name).items()}
    model = flockcast.Forecaster(task["horizon"], task["seasons"], known=task["known"])
    fleet = flockcast.Fleet(model, nx.complete_graph(sites), interval=100_000)  # so they exchange nothing themselves
    columns, steps, centres, made = task["known"] + task["past"], {1, task["horizon"]}, [], []
    for tick in range(len(frame) // len(sites) - 1):
        now = {site: rows[tick] for site, rows in sites.items()}
        fleet.learn_one({site: (row[task["target"]], {c: row[c] for c in columns}) for site, row in now.items()})
        centres = centres or [deepcopy(lane.shared) for lane in fleet[min(sites)].lanes]
        for centre, *lanes in zip(centres, *(site.lanes for site in fleet.values()), strict=True):
            for lane in lanes:
                centre.learn(lane.log.take(lane.log.times == tick))
            for lane in lanes:
                np.copyto(lane.shared.weights, centre.weights)
        for site, rows in sites.items():
            ahead = rows[tick + 1 : tick + 1 + task["horizon"]]
            mean = fleet[site].forecast([{c: row[c] for c in task["known"]} for row in ahead]).mean
            made += [(site, ahead[step - 1]["time"], step, mean[step - 1]) for step in steps if step <= len(ahead)]
    made = pd.DataFrame(made, columns=["site", "time", "step", "forecast"])
    return {(name, step): scoring.score(task, frame, made, step)["rmse"] for step in steps}


def parts():
    pooled = {key: value for part in over_tasks(pooled_task) for key, value in part.items()}
    columns = {
        "default": errors(),
        "no LSTM": errors(hidden=0),
        "no sharing": errors(graph="none"),
        "`--interval 1`": errors(interval=1),
        "all rows pooled": pooled,
    }
    columns |= {
        f"{trainer}, no sharing": errors(trainer=trainer, horizon=1, graph="none") for trainer in ("rbpf", "pf", "sgd")
    }
    show_columns("What each part earns", columns)


def ett():
    wide = pd.read_csv(data_folder() / "ETTh2.csv.gz", index_col="date").iloc[:14_400].reset_index(drop=True)
    wide = (wide - wide[:2880].mean()) / wide[:2880].std(ddof=0)
    frame = wide.reset_index(names="time")
    made = flockcast.run(frame, time="time", wide=True, seasons=(24, 168), horizon=24).forecasts
    made = made[made["cutoff"] >= 3599].dropna()
    last = wide.to_numpy()[made["cutoff"], wide.columns.get_indexer(made["site"])]
    squares = {"flockcast": (made["forecast"] - made["actual"]) ** 2, "last value": (last - made["actual"]) ** 2}
    rows = [[name, float(square[made["step"] == 1].mean()), float(square.mean())] for name, square in squares.items()]
    show("ETTh2, mean squared error", ["", "step 1", "steps 1-24"], rows)


def newcomer_task(name):
    """Each of three sites in turn joins halfway."""
    frame, ratios = table(name), []
    times = frame["time"].unique()
    joins, ends = times[len(times) // 2], times[len(times) // 2 + 100]
    for site in frame["site"].unique()[:3]:
        part = frame[(frame["time"] <= ends) & ((frame["site"] != site) | (frame["time"] >= joins))]
        runs = (forecasts(name, rows, horizon=1) for rows in (part, part[part["site"] == site]))
        ring, alone = (((run["forecast"] - run["actual"])[run["site"] == site] ** 2).mean() for run in runs)
        ratios.append(np.sqrt(ring / alone))
    return scoring.geomean(ratios)


def noise_task(name):
    task, frame = TASKS[name], table(name)
    noise = frame[frame["site"] == frame["site"].iloc[0]].assign(site="noise")
    columns = [task["target"], *task["past"], *task["known"]]
    noise[columns] = np.random.default_rng(0).normal(size=(len(noise), len(columns)))
    clean, noisy = (forecasts(name, rows, horizon=1) for rows in (frame, pd.concat([frame, noise])))
    return scoring.score(task, frame, noisy, 1)["rmse"] / scoring.score(task, frame, clean, 1)["rmse"]


def show_fleets(title, function):
    names = [name for name, task in TASKS.items() if task["site"]]
    ratios = over_tasks(function, names)
    show(title, [*names, "mean"], [[*ratios, scoring.geomean(ratios)]])


def newcomers():
    show_fleets("A newcomer's RMSE over its first 100 rows, over its own alone", newcomer_task)


def noise():
    show_fleets("The others' RMSE with a site of pure noise in the ring, over that without", noise_task)


if __name__ == "__main__":
    data_folder()
    run_sections([default, trainers, parts, ett, newcomers, noise])
