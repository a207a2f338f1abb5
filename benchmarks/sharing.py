"""What sharing gives: each site's RMSE over the one that it has alone, as a geometric mean over the sites.

python benchmarks/sharing.py [fleets] [roads]
"""

import networkx as nx
import pandas as pd
import scoring
from common import data_folder, run_sections, show

import flockcast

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


def fleets():
    ways = {
        f"{graph}, {share}": {"graph": graph, "share": share}
        for share in ("models", "signals")
        for graph in ("ring", "complete")
    }
    rows = {name: over_alone(task, [1], ways)[0] for name, task in scoring.tasks().items() if task["site"]}
    rows["geometric mean"] = [scoring.geomean(column) for column in zip(*rows.values(), strict=True)]
    show("Step 1", ["fleet", *ways, "coverage of the last"], [[name, *row] for name, row in rows.items()])


def roads():
    edges = pd.read_csv(data_folder() / "traffic_207_edges.csv", dtype=str)
    graph, steps = nx.from_pandas_edgelist(edges, "site_a", "site_b"), [1, 3]
    ways = {share: {"graph": graph, "share": share} for share in ("models", "signals")}
    rows = [[step, *row] for step, row in zip(steps, over_alone(ROADS, steps, ways), strict=True)]
    show("207 road sensors on their own graph", ["step", *ways, "coverage of the last"], rows)


if __name__ == "__main__":
    run_sections([fleets, roads])
