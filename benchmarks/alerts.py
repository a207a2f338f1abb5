"""How well episodes find incidents, how often they are false, and what they cost.

python benchmarks/alerts.py [nab] [false_alarms] [incidents] [cost]

`nab` scores the series in $FLOCKCAST_DATA/nab by the standard profile of the Numenta Anomaly Benchmark. Only the first
detection in a labelled window counts: 1 at the window's start, and nearly 0 at its end. A missed window costs 1. A
detection outside every window costs 0.11, or less soon after one. The first 15% of a series, at most 750 rows, is not
scored. Saying nothing scores 0, and the best possible 100. A detection is an episode's `raised`; `silent` is none.
"""

import json
import time

import numpy as np
import pandas as pd
from common import data_folder, run_sections, show
from incidents import INCIDENTS, KNOWN, clean, with_incident

import flockcast
from flockcast.model.design import Covariate, Design
from flockcast.model.driver.ensemble import resolve
from flockcast.model.driver.sites import Sites
from flockcast.model.monitors.tracker import Tracker
from flockcast.model.rows import Rows
from flockcast.options.checks import SENSITIVITIES
from flockcast.options.model import Outputs
from flockcast.readings.calendar.dates import Dates

FALSE_COST = 0.11
SEEDS = 20


def tally(count, windows, detections):
    """One series' points and counts. A window is its first and last row, and a detection is a row."""
    rows = np.unique(np.asarray(detections, int))
    rows = rows[rows >= min(count * 15 // 100, 750)]
    points, found, costs, false = 0.0, 0, np.full(len(rows), FALSE_COST), np.ones(len(rows), bool)
    for first, last in sorted(windows):
        inside, after = (first <= rows) & (rows <= last), rows > last
        if inside.any():
            points += np.tanh(2.5 * (last + 1 - rows[inside][0]) / (last + 1 - first)) / np.tanh(2.5)
            found += 1
        else:
            points -= 1
        late = (rows[after] - last) / (last - first)
        costs[after] = FALSE_COST * np.where(late > 3, 1, np.tanh(2.5 * late))
        false &= ~inside
    return {"points": points - costs[false].sum(), "found": found, "windows": len(windows), "false": false.sum()}


def tally_of(path, windows, sensitivity):
    result = flockcast.run(path, duplicates="mean", cutoffs="last", sensitivity=sensitivity)
    times = pd.read_csv(path, parse_dates=["timestamp"])["timestamp"]
    step = (result.latest["time"] - result.latest["cutoff"]).min()
    raised = result.episodes.loc[result.episodes["kind"] != "silent", "raised"]
    # A step may hold several rows, and its last may be the cause.
    rows = [max(np.argmax(times >= at), np.flatnonzero(times < at + step)[-1]) for at in raised]
    return tally(len(times), [[np.argmax(times == pd.Timestamp(edge)) for edge in pair] for pair in windows], rows)


def nab():
    folder, rows = data_folder() / "nab", []
    windows = json.loads((folder / "windows.json").read_text())
    for level in SENSITIVITIES:
        tallies = pd.DataFrame([tally_of(folder / f"{name}.csv.gz", windows[name], level) for name in windows])
        whole, odd, even = (50 * (own["points"].sum() / own["windows"].sum() + 1) for own in halves(tallies))
        rows.append([f"flockcast, {level}", whole, *tallies[["found", "false"]].sum(), f"{odd:.1f}, {even:.1f}"])
    for name, theirs in json.loads((folder / "published.json").read_text()).items():
        rows.append([name, theirs["score"], theirs["found"], theirs["false"], ""])
    show(
        f"The Numenta Anomaly Benchmark: {len(windows)} series, {sum(map(len, windows.values()))} incidents",
        ["detector", "score", "found", "false alarms", "score on every other series"],
        [[name, f"{score:.1f}", *rest] for name, score, *rest in sorted(rows, key=lambda row: -row[1])],
    )


def halves(table):
    return table, table[::2], table[1::2]


def raised(table, sensitivity):
    """The rows at which one site raises its episodes."""
    model = flockcast.Forecaster(known=[name for name in KNOWN if name in table], sensitivity=sensitivity)
    model.learn_many(table.drop(columns="noise", errors="ignore"))
    return table["time"].searchsorted(model.episodes["raised"])


def false_alarms():
    def plain(seed, y):
        table = clean(seed, weather=False)
        return table.assign(y=y(table, np.random.default_rng(SEEDS + seed)))

    kinds = {
        "Hourly, with weather and holidays": clean,
        "Daily, with weather and holidays": lambda seed: clean(seed, 1500, "D"),
        "Hourly, with seasons alone": lambda seed: clean(seed, weather=False),
        "The same on a steady trend": lambda seed: plain(seed, lambda table, _: table["y"] + 0.05 * table.index),
        "The same on a random walk": lambda seed: plain(
            seed, lambda table, rng: table["y"] + rng.normal(size=len(table)).cumsum()
        ),
        "Noise alone": lambda seed: plain(seed, lambda table, _: 100 + table["noise"]),
        "Small counts, with seasons": lambda seed: plain(seed, lambda table, rng: rng.poisson((table["y"] - 50) / 10)),
    }
    rows = []
    for kind, make in kinds.items():
        tables = [make(seed) for seed in range(SEEDS)]
        counts = [sum(len(raised(table, level)) for table in tables) for level in SENSITIVITIES]
        rows.append([kind, *(f"{10_000 * count / sum(map(len, tables)):.1f}" for count in counts)])
    show("Episodes in 10,000 clean rows", ["series", *SENSITIVITIES], rows)


def incidents():
    rows = []
    for kind, (description, patience) in INCIDENTS.items():
        for weather in (False, True):
            cases = [with_incident(clean(seed, 2600, weather=weather), kind, 1000 + 40 * seed) for seed in range(SEEDS)]
            cells = []
            for level in SENSITIVITIES:
                delays = [raised(table[: start + patience + 1], level) - start for table, start in cases]
                found = [own[own >= 0][0] for own in delays if (own >= 0).any()]
                cells.append(f"{len(found)}, after {np.median(found):.0f}" if found else "0")
            rows.append([f"{kind}: {description}" * (not weather), "with" if weather else "without", *cells])
    show(f"Incidents found of {SEEDS}, and the median delay in rows", ["incident", "weather", *SENSITIVITIES], rows)


def cost():
    table = clean(0, 20_000)
    design = Design(1, (24, 168), tuple(Covariate(name, known=True) for name in KNOWN))
    sites, tracker = Sites(resolve(design), Outputs()), Tracker(design, Outputs())
    sites.add(["a"])
    times = []
    for turn in range(4):
        panel = sites.lay_out({"a": Rows(turn * len(table), table["y"].to_numpy(), table[KNOWN].to_numpy(float))})
        began = time.process_time()
        issued = sites.observe_panel(panel, panel.runs)
        middle = time.process_time()
        dated = panel._replace(dates=Dates(None).span(turn * len(table), len(table) + 1))
        tracker.observe(tracker.blank, dated, issued)
        times.append([middle - began, time.process_time() - middle])
    row, detector = 1e6 * np.min(times, axis=0) / len(table)
    show(
        "A row at horizon 1, with two covariates",
        ["µs", "of which episodes", "share"],
        [[row, detector, detector / row]],
    )


if __name__ == "__main__":
    run_sections([nab, false_alarms, incidents, cost])
