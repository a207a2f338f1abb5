"""`flockcast demo`."""

from importlib.resources import as_file, files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flockcast.cli.flags import Out

if TYPE_CHECKING:
    import pandas as pd

    from flockcast.batch.replay.flock import Flock

ZONE = "America/New_York"
FIRST, LAST = "2013-03-01 00:00", "2013-05-14 23:00"  # a part of the year, so that it takes seconds
TABLE = {"target": "temp", "past": "dewp,humid,wind_speed"}
DAY_AHEAD = {"horizon": 24, "quantiles": "0.1,0.5,0.9", "share": "signals"}
ALERTS = 3  # that are shown
NEW_SITE, JOINS, SCORED_DAYS = "LGA", "2013-05-01", 3


def demo(
    out: Out = Path("flockcast-demo"),
    particles: Annotated[bool, typer.Option(help="Also run the paper's particle filter, alone and on a ring.")] = True,
) -> None:
    """Forecast tomorrow's temperature at New York's three airports, find a faulty reading, and compare sharing."""
    from flockcast.batch.job import ForecastJob
    from flockcast.batch.replay.flock import Flock
    from flockcast.cli import terminal

    terminal.say("Hourly temperature (°F) at New York's three airports, in the spring of 2013.")

    table = _weather()
    flock = terminal.watch(ForecastJob(table, TABLE | DAY_AHEAD, out), "Learning", quiet=True)
    assert isinstance(flock, Flock)
    overall = flock.metrics()["overall"]

    def error(**flags: object) -> float:
        other = terminal.watch(ForecastJob(table, TABLE | flags), "Comparing", quiet=True)
        return float(other.metrics()["overall"]["1"]["relative_rmse"])

    alone = error(graph="none")
    errors = {"models (the default)": (alone, error()), "models and signals": (alone, overall["1"]["relative_rmse"])}
    if particles:
        paper = {"trainer": "pf", "pretrained": False}
        errors["particles (the paper's)"] = error(**paper, graph="none"), error(**paper)

    _show_coming(flock, "JFK", every=3)
    terminal.say(
        f"A day ahead, the RMSE has been {overall['24']['relative_rmse']:.2f} of that of repeating the day before, "
        f"and the 90% band has held {overall['24']['coverage']:.0%} of the readings."
    )
    _show_alerts(flock, "Alerts. None was planted: they are in the published data")
    terminal.show_table(
        "What the flock gave: RMSE an hour ahead, as a share of repeating the last value's",
        ["the airports share", "each alone", "together", "change"],
        [[name, f"{own:.3f}", f"{shared:.3f}", f"{shared / own - 1:+.1%}"] for name, (own, shared) in errors.items()],
    )
    terminal.say(
        f"Had {NEW_SITE} opened on 1 May, the forecasts of its first {SCORED_DAYS} days would have erred by "
        f"{_newcomers_error(table, 'none'):.1f} °F alone, and {_newcomers_error(table, 'complete'):.1f} in the flock."
    )
    terminal.show_written(out, report=True)


def _weather() -> "pd.DataFrame":
    import pandas as pd

    with as_file(files("flockcast") / "data" / "weather.csv.gz") as path:
        table = pd.read_csv(path)
    table["time"] = pd.to_datetime(table["time"], utc=True).dt.tz_convert(ZONE)
    return table[table["time"].between(FIRST, LAST)]


def _newcomers_error(table: "pd.DataFrame", graph: str) -> float:
    """The mean absolute error over all steps."""
    import pandas as pd

    from flockcast.api.result import run

    joined = table[(table["site"] != NEW_SITE) | (table["time"] >= JOINS)]
    made = run(joined, target="temp", horizon=24, graph=graph, score_from=JOINS, report=False).forecasts
    end = pd.Timestamp(JOINS, tz=ZONE) + pd.Timedelta(days=SCORED_DAYS)
    made = made[(made["site"] == NEW_SITE) & (made["cutoff"] < end)]
    return float((made["forecast"] - made["actual"]).abs().mean())


def _show_coming(flock: "Flock", name: str, every: int) -> None:
    """One site's latest forecast, at every so many steps."""
    from flockcast.batch.replay.latest import latest
    from flockcast.cli.terminal import show_table
    from flockcast.model.panels import band_columns
    from flockcast.report.wording import duration, when

    cutoff, bands, *_ = latest(flock)[name]
    steps = range(every, flock.options.horizon + 1, every)
    times = when(flock.calendar, [cutoff + step for step in steps])
    rows = [
        [time, *(f"{value:.1f}" for value in bands[:, 0, step - 1])] for time, step in zip(times, steps, strict=True)
    ]
    title = f"The next {duration(flock.calendar, flock.options.horizon)} at {name}"
    show_table(title, ["time", *band_columns(flock.options.quantiles)], rows)


def _show_alerts(flock: "Flock", title: str) -> None:
    """The few whose readings were furthest from their forecasts."""
    from flockcast.cli.terminal import show_table
    from flockcast.report.wording import when

    read = [alert for alert in flock.alerts.recent if alert.kind != "silent"]
    worst = sorted(read, key=lambda alert: -abs(alert.actual - alert.forecast))[:ALERTS]
    times = when(flock.calendar, [alert.tick for alert in worst])
    rows = [
        [time, site, kind, *(f"{value:.1f}" for value in values)]
        for time, (site, _, kind, *values) in zip(times, worst, strict=True)
    ]
    show_table(title, ["time", "site", "alert", "reading", "forecast", "lower", "upper"], rows)
