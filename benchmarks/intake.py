"""What it costs to make steps from rows, in processor seconds.

python benchmarks/intake.py [step] [aside] [table]
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import run_sections, show

import flockcast
from flockcast.readings.tables import Layout, read
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.parsing import Reader
from flockcast.serve.flock.model import from_flags

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)
WINDOW = 49  # steps, as under the default --lateness


def seconds(work, *arguments, **keywords):
    began = time.process_time()
    work(*arguments, **keywords)
    return time.process_time() - began


def step():
    """One day's readings at a gateway, and the forecast from that day."""
    model = from_flags({"target": "y", "time": "time", "site": "site", "every": "1d", "graph": "none"})

    def take(rows, size):
        core = Core(*model)
        for first in range(0, len(rows), size):
            core.admit(rows[first : first + size], WINDOW, duplicates="mean")
        core.forecast("a")

    def costs(count):
        times = 1_700_006_400 + np.arange(count + 1) * (86_400 / count)
        items = [{"site": "a", "time": moment, "y": 1.0} for moment in times.tolist()]
        rows = Reader(model.columns, model.calendar, containing=True).batch(items)
        return count, seconds(take, rows, len(rows)), seconds(take, rows, 1), seconds(take, rows[::-1], 1)

    costs(144)
    show("Readings in a step", ["Readings", "In one request", "One by one", "Backwards"], map(costs, (1_440, 14_400)))


def aside():
    """A night whose unreadable rows were listed by the night before, too."""

    def cost(count):
        table = pd.DataFrame({"time": range(count + 100), "y": ["1"] * 100 + ["ERR"] * count})
        table.to_csv(path := FOLDER / "bad.csv", index=False)
        flags = {"state": FOLDER / f"s{count}", "out": FOLDER / f"o{count}", "skip_bad_rows": True, "report": False}
        flockcast.run(path, **flags)
        return count, seconds(flockcast.run, path, **flags)

    show("Rows set aside", ["Rows", "Seconds"], map(cost, (2_000, 20_000, 200_000)))


def table():
    """Two million rows of CSV, read into steps."""
    rng, rows = np.random.default_rng(0), []
    for name, sites, spacing, flags in (
        ("Days of 5,000 sites", 5_000, "1D", {}),
        ("Minutes of 100 sites, as hourly means", 100, "1min", {"every": "1h", "duplicates": "mean"}),
        ("Days of 2,000 sites, as weekly sums", 2_000, "1D", {"every": "1w", "duplicates": "sum", "fill": "0"}),
    ):
        times = pd.date_range("2020-01-06", periods=2_000_000 // sites, freq=spacing)
        frame = pd.DataFrame({"time": np.tile(times, sites), "site": np.arange(sites).repeat(len(times))})
        frame.assign(y=rng.poisson(50, len(frame))).to_csv(path := FOLDER / "large.csv", index=False)
        rows.append((name, min(seconds(read, path, Layout(**flags)) for _ in range(2))))
    show("Reading a table", ["Table", "Seconds"], rows)


if __name__ == "__main__":
    run_sections([step, aside, table])
