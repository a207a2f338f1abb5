"""`flockcast.regress` on NASA's turbofans, with its defaults and a window of 30.

python benchmarks/remaining_life.py [seeds] [plants] [trainers]

It learns the 100 training engines, and predicts each test engine's last row. Remaining life is capped at 125 cycles.
"""

import time

import numpy as np
import pandas as pd
from common import data_folder, run_sections, show

import flockcast

CAP, WINDOW, PLANTS = 125, 30, 4


def engines(part):
    table = pd.read_csv(data_folder() / f"cmapss_fd001_{part}.csv.gz").sort_values(["site", "time"])
    return table.assign(engine=part + table.pop("site").astype(str), rul=table["rul"].clip(upper=CAP))


def scores(plant_count=1, **options):
    """The training engines are dealt out to the plants, and each plant predicts every test engine."""
    train, test = engines("train"), engines("test").groupby("engine").tail(WINDOW)
    names = [f"plant {number + 1}" for number in range(plant_count)]
    train["plant"] = np.array(names)[pd.factorize(train["engine"])[0] % plant_count]
    table = pd.concat([train, *(test.assign(plant=name, rul=np.nan) for name in names)])
    started = time.process_time()
    made, metrics, _ = flockcast.regress(table, target="rul", sequence="engine", site="plant", window=WINDOW, **options)
    seconds = round(time.process_time() - started)
    last = made[made["actual"].isna()].groupby(["site", "sequence"]).tail(1)
    truth = last["sequence"].map(test.groupby("engine")["rul"].last())
    return {
        "rmse": ((last["prediction"] - truth) ** 2).groupby(last["site"]).mean() ** 0.5,
        "coverage": f"{truth.between(last['lower'], last['upper']).mean():.0%}",
        "width": f"{(last['upper'] - last['lower']).mean():.0f}",
        "printed": f"{unseen:.1f}" if (unseen := metrics["overall"]["unseen_rmse"]) else "",
        "seconds": seconds,
    }


def table(title, runs):
    headings = ["", "RMSE", "In the 90% interval", "Its mean width", "RMSE printed for unseen sequences", "CPU seconds"]
    rows = (
        [name, ", ".join(f"{error:.2f}" for error in found.pop("rmse")), *found.values()]
        for name, options in runs.items()
        for found in [scores(**options)]
    )
    show(title, headings, rows)


def seeds():
    table("One model with all the engines", {f"Seed {seed}": {"seed": seed} for seed in range(5)})
    table("The same with one network", {f"Seed {seed}": {"seed": seed, "networks": 1} for seed in range(5)})


def plants():
    graphs = {"Four plants on a ring": "ring", "Four plants alone": "none"}
    table("Each plant's error", {name: {"plant_count": PLANTS, "graph": graph} for name, graph in graphs.items()})


def trainers():
    runs = {f"`--trainer {name}`": {"trainer": name} for name in ("rbpf", "pf", "sgd")}
    table("Other choices", runs | {"`--in-order`": {"in_order": True}})


if __name__ == "__main__":
    run_sections([seeds, plants, trainers])
