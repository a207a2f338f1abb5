"""`flockcast demo`."""

from importlib.resources import as_file, files
from pathlib import Path

from flockcast.cli.flags import Out

HOURS = 1_000  # six weeks, so that it takes seconds
FLAGS = {"target": "temp", "past": "dewp,humid,wind_speed"}


def demo(out: Out = Path("flockcast-demo")) -> None:
    """Forecast the temperature at New York's three airports, alone and on a ring."""
    import pandas as pd

    from flockcast.cli.terminal import figure, say, show_table, show_written, watch
    from flockcast.replay.job import Job

    say("Hourly temperature at New York's airports in the autumn of 2013. The first run compiles, which takes a while.")
    with as_file(files("flockcast") / "data" / "weather.csv.gz") as path:
        table = pd.read_csv(path).groupby("site").tail(HOURS)
    default = watch(Job(table, FLAGS | {"horizon": 24}, out), "Kalman filters").metrics()
    alone, ring = (
        watch(Job(table, FLAGS | {"trainer": "pf", "graph": graph}), f"Particles, {title}", quiet=True).metrics()
        for graph, title in (("none", "alone"), ("ring", "on a ring"))
    )

    rows = []
    for site in [*default["sites"], None]:
        ours, *particles = ((run["sites"][site] if site else run["overall"])["1"] for run in (default, alone, ring))
        ratios = [
            ours["relative_rmse"] / ours["relative_to_alone"],
            *(run["relative_rmse"] for run in (ours, *particles)),
        ]
        rows.append([site or "all sites", *(figure(ratio, ".3f") for ratio in ratios)])
    headings = [
        "site",
        "default,\nalone",
        "default,\non a ring",
        "paper's particles,\nalone",
        "paper's particles,\non a ring",
    ]
    show_table("RMSE an hour ahead, as a share of the last value's (lower is better)", headings, rows)
    show_written(out, report=True)
