"""Run the flockcast command on tasks of two public leaderboards, and print its scores beside the published ones.

    python benchmarks/board.py [--only hospital,epf_de] [--check] [-- further options of `flockcast run`]
    python benchmarks/board.py -- --foundation amazon/chronos-2

A task forecasts each site's last `windows` stretches of `horizon` rows, as nine quantiles. Its metric is the board's
own: scaled quantile loss (SQL) for fev-bench, weighted quantile loss (WQL) for GIFT-Eval. `score` is that over the
seasonal-naive forecast's, so lower is better. `coverage` is the share of values between the 10% and 90% quantiles.
`seconds` are those of the run, from its table to its last file. A task with `every` runs only each so-manyth site.
`--check` runs no flockcast: it sets our seasonal-naive beside the published one, to show that data and metric agree.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import NormalDist

import duckdb
import numpy as np
import pandas as pd
from common import command, data_folder, show
from scoring import HERE, geomean

LEVELS = np.arange(1, 10) / 10
QUANTILES = [f"q{level}" for level in LEVELS]
TASKS = json.loads((HERE / "board.json").read_text())
NAIVE, CHRONOS = "Seasonal naive", "Chronos-2"


def read(task, folder, every=1):
    """The task's table in order. It has a row for each step; a value that is missing is empty."""
    with duckdb.connect() as db:
        table = db.read_parquet(str(Path(folder) / task["file"])).df().sort_values(["site", "time"])
    return table[table["site"].isin(table["site"].unique()[::every])]


def naive(task, past):
    """The boards' baseline: the last season again, with normal quantiles that widen with each season ahead."""
    y, season, steps = pd.Series(past).ffill().fillna(0).to_numpy(), task["season"], np.arange(task["horizon"])
    y = y[-task.get("naive_context", len(y)) :]
    spread = np.sqrt(((y[season:] - y[:-season]) ** 2).sum() / max(len(y) - season, 1) * (steps // season + 1))
    return y[-season:][steps % season, None] + np.outer(spread, [NormalDist().inv_cdf(level) for level in LEVELS])


def questions(task, table):
    """A row for each site, window and step: the truth, the site's scale, and the seasonal-naive quantiles."""
    parts, horizon, season = [], task["horizon"], task["season"]
    for site, rows in table.groupby("site"):
        y = rows["y"].to_numpy(float)
        for window, start in enumerate(range(len(y) - task["windows"] * horizon, len(y), horizon)):
            scale = pd.Series(y[:start]).diff(season).abs().mean()
            parts.append(
                pd.DataFrame(
                    {
                        "site": site,
                        "window": window,
                        "cutoff": rows["time"].iloc[start - 1],
                        "step": np.arange(1, horizon + 1),
                        "y": y[start : start + horizon],
                        "scale": scale if scale > 0 else np.nan,
                        **dict(zip(QUANTILES, naive(task, y[:start]).T, strict=True)),
                    }
                )
            )
    return pd.concat(parts, ignore_index=True)


def metric(task, made):
    """`made` is `questions` with someone's quantiles. A site named `item/variable` is one of several targets."""
    if not np.isfinite(made[QUANTILES]).all(axis=None):
        raise ValueError(f"{task['file']}: forecasts are missing or not finite")
    error = made[["y"]].to_numpy() - made[QUANTILES].to_numpy()
    loss = pd.Series(2 * np.maximum(LEVELS * error, (LEVELS - 1) * error).mean(axis=1), made.index)
    if task["metric"] == "WQL":
        return loss.sum() / made["y"].abs().sum()
    variable = made["site"].str.partition("/")[2]
    return (loss / made["scale"]).groupby([made["window"], variable]).mean().groupby("window").mean().mean()


def ours(task, table, options=()):
    # --cutoffs counts back from a site's last reading, which is not always its last row.
    blank_ends = table.groupby("site")["y"].agg(lambda y: y.notna().to_numpy()[::-1].argmax()).astype(int)
    words = [
        "--target",
        "y",
        "--time",
        "time",
        "--site",
        "site",
        "--horizon",
        task["horizon"],
        "--no-report",
        "--quantiles",
        ",".join(map(str, LEVELS)),
        "--cutoffs",
        np.gcd.reduce([task["horizon"], *blank_ends]),
    ]
    for name in ("known", "past"):
        if task.get(name):
            words += [f"--{name}", ",".join(task[name])]
    first = table.groupby("site")["time"].nth(-task["windows"] * task["horizon"] - 1).min()
    words += ["--score-from", first.isoformat()]
    with tempfile.TemporaryDirectory() as scratch, duckdb.connect() as db:
        file, out = Path(scratch) / "table.parquet", Path(scratch) / "out"
        db.from_df(table).write_parquet(str(file))
        command("run", file, *words, "--out", out, *options)
        made = pd.read_csv(out / "forecasts.csv", usecols=["site", "cutoff", "step", *QUANTILES], dtype={"site": str})
    return made.assign(cutoff=pd.to_datetime(made["cutoff"]))


def scores(tasks, folder, options=()):
    def one(name):
        task, started = tasks[name], time.perf_counter()
        table = read(task, folder, task.get("every", 1))
        made, seconds = ours(task, table, options), round(time.perf_counter() - started)
        asked = questions(task, table)
        made = asked.drop(columns=QUANTILES).merge(
            made, on=["site", "cutoff", "step"], how="left", validate="one_to_one"
        )
        score, seen = metric(task, made) / metric(task, asked), made.dropna(subset="y")
        published = task["published"][CHRONOS] / task["published"][NAIVE]
        return {
            "task": name,
            "score": score,
            "chronos2": published,
            "over_chronos2": score / published,
            "coverage": seen["y"].between(seen["q0.1"], seen["q0.9"]).mean(),
            "seconds": seconds,
        }

    return pd.DataFrame(map(one, tasks))


def ranking(tasks, table):
    """Geometric means of flockcast, and of each model that has a published score on all these tasks."""
    published = pd.DataFrame([tasks[name]["published"] for name in table["task"]]).dropna(axis=1)
    models = published.div(published[NAIVE], axis=0).assign(flockcast=table["score"].to_numpy())
    means = models.apply(geomean).sort_values()
    return pd.DataFrame({"rank": range(1, len(means) + 1), "score": means, "over_chronos2": means / means[CHRONOS]})


def check(tasks, folder):
    rows = [
        {
            "task": name,
            "naive": metric(task, questions(task, read(task, folder))),
            "published": task["published"][NAIVE],
        }
        for name, task in tasks.items()
    ]
    return pd.DataFrame(rows).assign(percent_off=lambda table: 100 * (table["naive"] / table["published"] - 1))


def main():
    tasks, folder = TASKS, data_folder() / "board"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default=",".join(tasks))
    parser.add_argument("--check", action="store_true")
    parser.add_argument("options", nargs="*")
    args = parser.parse_args()
    if unknown := set(args.only.split(",")) - set(tasks):
        parser.error(f"no task {', '.join(sorted(unknown))}; there are {', '.join(tasks)}")
    tasks = {name: tasks[name] for name in args.only.split(",")}
    if args.check:
        print(check(tasks, folder).round(4).to_string(index=False))
        return
    table = scores(tasks, folder, args.options)
    for title, frame in {
        "Each task": table,
        "All tasks": ranking(tasks, table).rename_axis("model").reset_index(),
    }.items():
        show(title, list(frame), frame.itertuples(index=False))


if __name__ == "__main__":
    main()
