"""flockcast, untuned, against peers tuned in hindsight.

python benchmarks/accuracy.py [default] [trainers] [parts] [ett]
"""

import json
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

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
    return flockcast.run(frame, time="time", site="site", report=False, **flags | options).forecasts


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
    ours, alone = errors(), errors(graph="none")
    columns = {
        "over the best online peer": {key: ours[key] / best_peer(*key) for key in ours},
        "over LightGBM": {
            (name, step): ours[name, step] / PEERS[name][str(step)][BATCH_PEER]["rmse"] for name, step in ours
        },
        "over alone": {key: ours[key] / alone[key] for key in ours},
        "coverage of the 90% interval": {key: score["coverage"] for key, score in scores().items()},
    }
    show_columns("The default", columns)


def trainers():
    """Each on its own. The later steps are the same filters whatever the trainer, so the others run one step only."""
    columns = {"ekf": errors(pretrained=False)}
    columns |= {trainer: errors(trainer=trainer, horizon=1, pretrained=False) for trainer in ("rbpf", "pf", "sgd")}
    for peer in PEERS["air"]["1"]:
        columns[peer] = {(name, step): PEERS[name][str(step)][peer]["rmse"] for name, step in FIRST + LAST}
    show_columns("RMSE over the last value's", columns)


def parts():
    columns = {
        "default": errors(),
        "`--no-pretrained`": errors(pretrained=False),
        "`--hidden 0`": errors(hidden=0),
        "`--graph none`": errors(graph="none"),
    }
    show_columns("What each part earns", columns)


def ett_errors():
    """Mean squared errors at step 1, and over steps 1 to 24."""
    wide = pd.read_csv(data_folder() / "ETTh2.csv.gz", index_col="date").iloc[:14_400].reset_index(drop=True)
    wide = (wide - wide[:2880].mean()) / wide[:2880].std(ddof=0)
    frame = wide.reset_index(names="time")
    made = flockcast.run(frame, time="time", wide=True, seasons=(24, 168), horizon=24, report=False).forecasts
    made = made[made["cutoff"] >= 3599].dropna()
    last = wide.to_numpy()[made["cutoff"], wide.columns.get_indexer(made["site"])]
    squares = {"flockcast": (made["forecast"] - made["actual"]) ** 2, "last value": (last - made["actual"]) ** 2}
    return {name: (float(square[made["step"] == 1].mean()), float(square.mean())) for name, square in squares.items()}


def ett():
    rows = [[name, *errors] for name, errors in ett_errors().items()]
    show("ETTh2, mean squared error", ["", "step 1", "steps 1-24"], rows)


if __name__ == "__main__":
    data_folder()
    run_sections([default, trainers, parts, ett])
