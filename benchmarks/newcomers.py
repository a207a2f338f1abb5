"""What a flock is worth to a new site, on real fleets in which every fourth site is new.

    python benchmarks/newcomers.py [--only stores,pasta] [-- further options of `flockcast run`]

The new sites join one after another. Each is scored over the whole horizon, when it has `young` rows and twice as many.
A figure is its quantile loss over the one that it has at the same cutoff with its whole history, so 1 is the most to
hope for. `alone` is under `--graph none`, and the coverage is that of the 10% to 90% band.
"""

import argparse
import json
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from board import LEVELS, QUANTILES
from common import command, data_folder, show
from scoring import HERE, geomean

FLEETS = json.loads((HERE / "newcomers.json").read_text())
JOINS = 8  # times at which sites join


def read(task):
    """The sites that last throughout, with `tick` counted back from the last time."""
    query = f"select {task.get('columns', '*')} from '{data_folder() / task['file']}' where {task.get('where', 'true')}"
    with duckdb.connect() as db:
        table = db.sql(query).df()
    grid = pd.date_range(table["time"].min(), table["time"].max(), freq=task["step"])
    table = table.assign(tick=grid.get_indexer(table["time"]) - len(grid) + 1).sort_values(["site", "time"])
    table = table.assign(group=table[task["group"]] if "group" in task else "all")[table["tick"] > -task["rows"]]
    spans = table[table["y"].notna()].groupby("site")["tick"].agg(["min", "max"])
    return table[table["site"].isin(spans.index[(spans["max"] == 0) & (spans["min"] < 0.9 * table["tick"].min())])]


def forecasts(task, table, first, options):
    flags = (
        f"--target y --time time --site site --group group --horizon {task['horizon']} --cutoffs {task['young']} "
        f"--quantiles {','.join(map(str, LEVELS))} --score-from {first.isoformat()} --no-report {task['flags']}"
    )
    with tempfile.TemporaryDirectory() as scratch, duckdb.connect() as db:
        file, out = Path(scratch) / "table.parquet", Path(scratch) / "out"
        db.from_df(table).write_parquet(str(file))
        command("run", file, *flags.split(), "--out", out, *options)
        made = pd.read_csv(out / "forecasts.csv", parse_dates=["cutoff"], dtype={"site": str})
    made["tick"] = made["cutoff"].map(table.groupby("time")["tick"].first())
    return made.set_index(["site", "tick", "step"])


def truths(task, table, born):
    """By new site, cutoff and step."""
    y, steps = table.set_index(["site", "tick"])["y"].dropna().to_dict(), range(1, task["horizon"] + 1)
    cutoffs = [(site, tick + times * task["young"]) for site, tick in born.items() for times in (1, 2)]
    found = {
        (site, tick, step): y.get((site, tick + step)) for site, tick in cutoffs if (site, tick) in y for step in steps
    }
    return pd.Series(found, dtype=float).dropna().rename_axis(["site", "tick", "step"])


def score(task, options=()):
    table, young = read(task), task["young"]
    new = table["site"].unique()[1::4]
    born = pd.Series(-young * (-(-task["horizon"] // young) + 2 + np.arange(len(new)) % JOINS), new)
    first = table.loc[table["tick"] <= born.min() + young, "time"].max()
    joined, truth = table[~(table["tick"] <= table["site"].map(born))], truths(task, table, born)
    size = table["y"].abs().groupby(table["site"]).mean()[truth.index.get_level_values("site")].to_numpy()

    def quantiles(rows, *more):
        return forecasts(task, rows, first, (*options, *more)).loc[truth.index, QUANTILES]

    def loss(made):
        error = truth.to_numpy()[:, None] - made.to_numpy()
        return np.mean(np.maximum(LEVELS * error, (LEVELS - 1) * error).mean(axis=1) / size)

    ours, whole = quantiles(joined), loss(quantiles(table))
    alone = quantiles(joined[joined["site"].isin(new)], "--graph", "none")
    inside = (np.sign(truth - ours["q0.1"]) + np.sign(ours["q0.9"] - truth)) / 2  # an edge counts as half
    return [len(new), loss(alone) / whole, loss(ours) / whole, inside.mean(), whole]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default=",".join(FLEETS))
    parser.add_argument("options", nargs="*")
    args = parser.parse_args()
    rows = [[name, *score(FLEETS[name], args.options)] for name in args.only.split(",")]
    rows.append(["**mean**", "", *(geomean(column) for column in list(zip(*rows, strict=True))[2:])])
    show("New sites", ["fleet", "new sites", "alone", "in the flock", "coverage", "loss when old"], rows)
