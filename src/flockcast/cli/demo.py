"""`flockcast demo`."""

from importlib.resources import as_file, files
from pathlib import Path
from typing import Annotated

import typer

from flockcast.cli.flags import Out

ZONE = "America/New_York"
FIRST, LAST = "2013-03-30 00:00", "2013-05-10 23:00"  # six weeks, so that it takes seconds
TABLE = {"target": "temp", "past": "dewp,humid,wind_speed"}
DAY_AHEAD = {"horizon": 24, "quantiles": "0.1,0.5,0.9"}


def demo(
    out: Out = Path("flockcast-demo"),
    particles: Annotated[bool, typer.Option(help="Also run the paper's particle filter, alone and on a ring.")] = True,
) -> None:
    """Forecast tomorrow's temperature at New York's three airports, find a faulty reading, and compare sharing."""
    import pandas as pd

    from flockcast.cli import terminal
    from flockcast.replay.job import Job

    terminal.say("Six weeks of hourly temperature (°F) at New York's airports, in the spring of 2013.")
    terminal.say("The first run compiles for a minute or two. Later ones take seconds.")
    with as_file(files("flockcast") / "data" / "weather.csv.gz") as path:
        table = pd.read_csv(path)
    table["time"] = pd.to_datetime(table["time"], utc=True).dt.tz_convert(ZONE)
    table = table[table["time"].between(FIRST, LAST)]

    flock = terminal.watch(Job(table, TABLE | DAY_AHEAD, out), "Learning", quiet=True)
    terminal.show_coming(flock, "JFK", every=3)
    terminal.show_alerts(flock, "The readings furthest from their forecasts. None was planted: they are in the data")

    metrics = flock.metrics()
    first, last = metrics["overall"]["1"], metrics["overall"]["24"]
    rows = [("the default", first["relative_rmse"] / first["relative_to_alone"], first["relative_rmse"])]
    if particles:
        runs = (Job(table, TABLE | {"trainer": "pf", "graph": graph}) for graph in ("none", "ring"))
        overall = (terminal.watch(job, "Particles", quiet=True).metrics()["overall"] for job in runs)
        alone, ring = (steps["1"]["relative_rmse"] for steps in overall)
        rows.append(("the paper's particles", alone, ring))
    terminal.show_table(
        "What the flock gave: RMSE an hour ahead, as a share of repeating the last value's",
        ["trainer", "each alone", "on a ring", "change"],
        [[name, f"{alone:.3f}", f"{ring:.3f}", f"{ring / alone - 1:+.1%}"] for name, alone, ring in rows],
    )
    terminal.say(
        f"\nA day ahead, the RMSE was {last['relative_rmse']:.2f} of that of repeating the day before, "
        f"and the 90% band held {last['coverage']:.0%} of the readings."
    )
    terminal.show_written(out, report=True)
