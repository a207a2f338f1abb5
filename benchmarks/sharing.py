"""What sharing gives: each site's RMSE over the one that it has alone, as a geometric mean over the sites.

python benchmarks/sharing.py [fleets] [whole_jobs] [noise] [roads]
"""

import jobs
import networkx as nx
import numpy as np
import pandas as pd
import scoring
from accuracy import TASKS, forecasts, over_tasks
from common import data_folder, run_sections, show

import flockcast

FLEETS = [name for name, task in TASKS.items() if task["site"]]
WAYS = {
    f"{graph}, {share}": {"graph": graph, "share": share}
    for share in ("models", "signals")
    for graph in ("ring", "complete")
}
ROADS = {"file": "traffic_207.csv.gz", "time": "time", "site": "site", "target": "speed", "seasons": [288]}


def errors(task, table, steps, **options):
    flags = {flag: task[flag] for flag in ("target", "past", "known", "seasons") if flag in task}
    made = flockcast.run(table, time="time", site="site", horizon=max(steps), report=False, **flags | options).forecasts
    return [scoring.score(task, table, made, step) for step in steps]


def over_alone(task, steps, ways):
    """A row for each step, with a figure for each way of sharing, and then the coverage of the last."""
    table = scoring.read(task, data_folder())
    alone = errors(task, table, steps, graph="none")
    shared = [errors(task, table, steps, **options) for options in ways.values()]
    return [
        [*(score["rmse"] / lone["rmse"] for score in scores), scores[-1]["coverage"]]
        for lone, *scores in zip(alone, *shared, strict=True)
    ]


def fleet_task(name):
    return over_alone(TASKS[name], [1], WAYS)[0]


def fleets():
    rows = dict(zip(FLEETS, over_tasks(fleet_task, FLEETS), strict=True))
    rows["geometric mean"] = [scoring.geomean(column) for column in zip(*rows.values(), strict=True)]
    show("Step 1", ["fleet", *WAYS, "coverage of the last"], [[name, *row] for name, row in rows.items()])


def whole_jobs():
    alone = jobs.over_best(jobs.scores(graph="none"))
    columns = {share: jobs.over_best(jobs.scores(share=share)) for share in ("models", "signals")}
    ratios = {title: {name: column[name] / alone[name] for name in alone} for title, column in columns.items()}
    jobs.show_jobs("All steps", ratios)


def noise_task(name):
    task, table = TASKS[name], scoring.read(TASKS[name], data_folder())
    noise = table[table["site"] == table["site"].iloc[0]].assign(site="noise")
    columns = [task["target"], *task["past"], *task["known"]]
    noise[columns] = np.random.default_rng(0).normal(size=(len(noise), len(columns)))
    clean, noisy = (forecasts(name, rows, horizon=1) for rows in (table, pd.concat([table, noise])))
    return scoring.score(task, table, noisy, 1)["rmse"] / scoring.score(task, table, clean, 1)["rmse"]


def noise():
    show(
        "The others' RMSE with a site of pure noise among them, over that without",
        FLEETS,
        [over_tasks(noise_task, FLEETS)],
    )


def roads():
    edges = pd.read_csv(data_folder() / "traffic_207_edges.csv", dtype=str)
    graph, steps = nx.from_pandas_edgelist(edges, "site_a", "site_b"), [1, 3]
    ways = {share: {"graph": graph, "share": share} for share in ("models", "signals")}
    rows = [[step, *row] for step, row in zip(steps, over_alone(ROADS, steps, ways), strict=True)]
    show("207 road sensors on their own graph", ["step", *ways, "coverage of the last"], rows)


if __name__ == "__main__":
    run_sections([fleets, whole_jobs, noise, roads])
