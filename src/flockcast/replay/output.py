"""Forecasts as a table, and that table as CSV."""

import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import numpy as np
import pandas as pd

from flockcast.calendar import Calendar
from flockcast.replay.site import Stretch

HEADER = b"site,cutoff,time,step,actual,forecast,lower,upper\n"


def tabulate(stretches: Mapping[str, Stretch], spell: Callable[[np.ndarray], Any]) -> pd.DataFrame:
    """A row for each cutoff, site and step, in that order. `spell` turns ticks into times."""
    starts, bands, readings = zip(*stretches.values(), strict=True)
    counts, horizon = np.array([band.shape[1] for band in bands]), bands[0].shape[2]
    site = np.repeat(np.arange(len(counts)), counts)
    row = np.arange(len(site)) - (counts.cumsum() - counts)[site]
    cutoff = np.array(starts)[site] + row
    order, steps = np.argsort(cutoff, kind="stable"), np.arange(1, horizon + 1)
    place = np.arange(len(site)) + horizon * site  # each site's readings go on for a horizon past its cutoffs
    ticks = np.unique(np.unique(cutoff)[:, None] + np.arange(horizon + 1))
    times, at = spell(ticks), ticks.searchsorted(cutoff[order])
    forecast, lower, upper = np.concatenate(bands, axis=1)[:, order].reshape(3, -1)
    columns = {
        "site": pd.Categorical.from_codes(np.repeat(site[order], horizon), list(stretches)),
        "cutoff": times[np.repeat(at, horizon)],
        "time": times[(at[:, None] + steps).ravel()],
        "step": np.tile(steps, len(site)),
        "actual": np.concatenate(readings)[(place[order, None] + steps).ravel()],
    }
    return pd.DataFrame(columns | {"forecast": forecast, "lower": lower, "upper": upper}, copy=False)


def append(file: BinaryIO, stretches: Mapping[str, Stretch], calendar: Calendar, threads: int = 1) -> None:
    """Numbers are written in the shortest form that reads back exactly."""

    def spell(ticks: np.ndarray) -> Any:
        labels = calendar.labels(ticks)
        return pd.Categorical(labels) if labels.dtype == object else labels

    table = tabulate(stretches, spell)
    table["site"] = table["site"].cat.rename_categories(_inert)
    config: Any = {"threads": threads, "autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=config) as database:
        part = Path(folder, "part.csv")
        database.from_df(table).write_csv(str(part), header=False)
        with part.open("rb") as rows:
            shutil.copyfileobj(rows, file)


def _inert(name: str) -> str:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    return "'" + name if re.match(r"'*\s*[=+\-@]|'*[\t\r]", name) and not re.fullmatch(r"[-+]?[\d.]+", name) else name
