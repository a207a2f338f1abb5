"""Made-up series with nothing wrong in them, and incidents to add to them."""

import numpy as np
import pandas as pd

KNOWN = ["temperature", "holiday"]
NOISE = 2.0  # its standard deviation
INCIDENTS = {  # what each does, in standard deviations of the noise, and the rows within which it counts as found
    "spike": ("one reading 10 up", 0),
    "shift": ("5 up, for good", 24),
    "missing peak": ("a day's rise of 10 fails to come", 12),
    "drift": ("rises by 10 over 500 rows", 500),
    "more noise": ("3 times as much", 100),
    "less noise": ("a tenth as much", 200),
}


def clean(seed, rows=4000, every="h", weather=True):
    """A load with a daily and a weekly cycle. With `weather`, heating and cooling add to it, and holidays take away."""
    rng, per_day = np.random.default_rng(seed), 24 if every == "h" else 1
    days = np.arange(rows) / per_day
    spells = pd.Series(rng.normal(size=rows)).ewm(alpha=0.25 / per_day, adjust=False).mean().to_numpy()
    spells = spells - spells[0] * (1 - 0.25 / per_day) ** np.arange(rows)
    year, day = np.sin(2 * np.pi * (days / 365 + rng.random())), np.sin(2 * np.pi * days)
    table = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=rows, freq=every)})
    table["noise"] = NOISE * rng.normal(size=rows)
    table["y"] = 100 + 20 * day - 10 * (days % 7 >= 5) + table["noise"]
    if weather:
        table["temperature"] = 12 + 10 * year + 4 * spells / spells.std() + 4 * np.sin(2 * np.pi * (days - 0.4))
        table["holiday"] = (rng.random(int(days[-1]) + 1) < 1 / 30)[days.astype(int)].astype(int)
        heating, cooling = (16 - table["temperature"]).clip(0), (table["temperature"] - 22).clip(0)
        table["y"] += 1.5 * heating + 2 * cooling - 30 * table["holiday"]
    return table


def with_incident(table, kind, after):
    """Hourly rows with an incident from the first midnight after that row that is clear of holidays, and its row."""
    start = after + -after % 24
    while "holiday" in table and table["holiday"][start - 24 : start + 48].any():
        start += 24
    since, noise = np.arange(len(table)) - start, table["noise"]
    change = {
        "spike": 10 * NOISE * (since == 0),
        "shift": 5 * NOISE,
        "missing peak": -20 * np.sin(2 * np.pi * since / 24) * (since <= 12),
        "drift": 10 * NOISE * np.minimum(since / 500, 1),
        "more noise": 2 * noise,
        "less noise": -0.9 * noise,
    }[kind]
    return table.assign(y=table["y"] + change * (since >= 0)), start
