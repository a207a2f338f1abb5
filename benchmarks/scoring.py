"""The scoring rule of the forecasting suite, the same for flockcast and for every peer.

A forecast table has the columns site, time, step, forecast (and optionally lower, upper):
the forecast for `time`, made `step` rows earlier. A site's error is divided by that of
repeating the last value seen at the same cutoff; a task's score is the geometric mean over
sites. Lower is better and 1.0 is no skill. Only each site's first WARM_UP rows go unscored.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

WARM_UP = 100
HERE = Path(__file__).parent


def tasks(path=HERE / "tasks.json"):
    return json.loads(Path(path).read_text())


def as_time(column):
    return column if pd.api.types.is_numeric_dtype(column) else pd.to_datetime(column, utc=True).dt.as_unit("s")


def read(task, folder):
    """The task's table, with its time and site columns named so."""
    table = pd.read_csv(Path(folder) / task["file"]).rename(columns={task["time"]: "time"})
    site = table[task["site"]].astype(str) if task["site"] else "all"
    return table.assign(time=as_time(table["time"]), site=site).sort_values(["site", "time"])


def geomean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def score(task, table, forecasts, step, rows=slice(WARM_UP, None)):
    """Relative RMSE and MAE at one step ahead, and interval coverage where bounds are given."""
    made = forecasts[forecasts["step"] == step].drop(columns="actual", errors="ignore")
    made = made.assign(time=as_time(made["time"]), site=made["site"].astype(str) if task["site"] else "all")
    rmse, mae, covered = [], [], []
    for site, group in table.groupby("site"):
        y = group[task["target"]]
        truth = pd.DataFrame({"time": group["time"], "y": y, "naive": y.ffill().shift(step)}).iloc[rows].dropna()
        both = truth.merge(made[made["site"] == site], on="time", how="left", validate="one_to_one")
        if not np.isfinite(both["forecast"]).all():
            raise ValueError(f"site {site}: forecasts at step {step} are missing or not finite")
        error, naive = both["forecast"] - both["y"], both["naive"] - both["y"]
        rmse.append(np.sqrt((error**2).mean() / (naive**2).mean()))
        mae.append(error.abs().mean() / naive.abs().mean())
        if "lower" in both:
            covered.append(both["y"].between(both["lower"], both["upper"]).mean())
    result = {"rmse": geomean(rmse), "mae": geomean(mae)}
    return result | ({"coverage": float(np.mean(covered))} if covered else {})
