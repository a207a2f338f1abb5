"""Content for the report, built by hand, so that a test knows every value on the page."""

import numpy as np

from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import HOUR
from flockcast.report.content import Alert, Band, Content, Past, Run, Scores, Site

HOURLY = Calendar("elapsed", HOUR, zone="Europe/Paris")
NOW = HOURLY.tick("2024-03-12T23:00")
NAMES = ["Harbour", "North substation, feeder twelve", "Old town", "West"]


def site(name, number=0, horizon=24, tick=NOW, past=360):
    """A daily wave. Each site is larger than the one before, and forecast worse."""
    rng, size = np.random.default_rng(number), 500.0 + 100 * number
    hours = np.arange(1 - past, horizon + 1)
    wave = -0.2 * size * np.cos((hours - 4) * np.pi / 12)
    weather = 0.08 * size * np.sin(hours / 9)
    expected = size + wave + weather
    steps = np.linspace(0, 1, horizon)

    def band(forecast, width):
        return Band(forecast, forecast - width, forecast + width)

    width = 20 + 25 * np.sqrt(steps)
    coming = band(expected[past:], width)
    actual = expected[:past] + rng.normal(0, 12, past)
    relative = (1.2 - 0.8 / (1 + number)) * (1 - 0.2 * steps)
    coverage = 0.9 - 0.041 * steps
    return Site(
        name=name,
        tick=tick,
        past=Past(actual, band(expected[:past], 20), band(expected[:past] + 10, 45)),
        coming=coming,
        scores=Scores(
            count=np.full(horizon, 2000),
            mae=10 + number + 9 * steps,
            rmse=12 + number + 11 * steps,
            coverage=coverage,
            relative_rmse=relative,
            seasonal_naive_relative_rmse=1.3 - 0.3 * steps,
            recent_rmse=13 + number + 11 * steps,
            recent_relative_rmse=1.15 * relative,
            recent_coverage=coverage - 0.01,
        ),
        scored=(tick - 1999, tick),
        quantiles={0.25: coming.forecast - 0.4 * width, 0.5: coming.forecast, 0.75: coming.forecast + 0.4 * width},
        parts={
            "level": np.full(horizon, size - 5),
            "seasons": wave[past:],
            "temperature": weather[past:],
            "rest": np.full(horizon, 5.0),
        },
        relative_to_alone=0.96 + 0.015 * (number % 4),
        curve=relative[0] + 1.5 / (1 + np.arange(22)),
        helpers={"West": 0.034} if number == 0 else {},
    )


def content(names=NAMES, horizon=24, calendar=HOURLY, tick=NOW, target="load"):
    """The first site has a glitch and an unusual reading, the second is stuck, and the last is silent."""
    sites = [site(name, number, horizon, tick) for number, name in enumerate(names)]
    actual = sites[0].past.actual
    actual[-201], actual[-11] = 4.29e8, 700.0
    actual[-31:-27] = np.nan
    alerts = [
        Alert(names[0], tick - 200, "glitch", 4.29e8, *(values[-201] for values in sites[0].past.near)),
        Alert(names[0], tick - 10, "outside", 700.0, *(values[-11] for values in sites[0].past.near)),
        Alert(names[1], tick - 50, "stuck", 612.0, 640.0, 620.0, 660.0),
        Alert(names[-1], tick - 3, "silent", np.nan, np.nan, np.nan, np.nan),
    ]
    edges = list(zip(names, [*names[1:], names[0]], strict=True))
    return Content(Run(target, calendar, 0.9, horizon, (24, 168), "ekf", "ring", edges), sites, alerts)
