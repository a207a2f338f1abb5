"""Run `flockcast run` on small made-up series whose truth is known, and print each figure beside its limit.

    python benchmarks/cases.py [--only payday,closed] [--seed 0] [--write DIR]

Each case is a kind of series that users of other forecasters have reported as going wrong. Lower figures are better.
An event is judged only once it has been seen several times, and errors are taken against the truth without its noise.
Least squares with the right terms, fitted on the rows up to each cutoff, stays well under every limit.
`one_glitch` and `stuck_sensor` are controls: what mends the others must not break them.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import holidays
import numpy as np
import pandas as pd
from common import command


class Outputs(NamedTuple):
    made: pd.DataFrame  # forecasts.csv, with the `row` of the table that each forecast is for
    alerts: pd.DataFrame
    metrics: dict


class Case(NamedTuple):
    table: pd.DataFrame
    flags: str
    judge: Callable[[Outputs], float]
    limit: float


# Making a series


def table(time, y, **columns):
    return pd.DataFrame({"time": time, "y": np.asarray(y), **columns})


def noisy(rng, truth, share):
    return truth * np.exp(rng.normal(-(share**2) / 2, share, len(truth)))


def week(time):
    return np.array([0.95, 0.92, 0.95, 1.0, 1.06, 1.1, 1.02])[time.day_of_week]


def wave(rows, period):
    return np.sin(2 * np.pi * np.arange(len(rows)) / period)


def since(rows, first):
    return np.arange(len(rows)) >= first


def spells(rows, starts, lengths):
    flag = np.zeros(len(rows), bool)
    for start, length in zip(starts, np.broadcast_to(lengths, len(starts)), strict=True):
        flag[start : start + length] = True
    return flag


def just_after(flag, count):
    return np.any([np.roll(flag, lag) for lag in range(1, count + 1)], axis=0) & ~flag


# Judging the outputs


def miss(truth, scale, groups, cutoffs):
    """The mean error over `scale`, in the worst of the `groups` of rows, of the forecasts made at `cutoffs`."""

    def judge(outputs):
        made = outputs.made[cutoffs[outputs.made["row"] - outputs.made["step"]]]
        rows = made["row"].to_numpy()
        error = np.abs(made["forecast"].to_numpy() - truth[rows]) / np.broadcast_to(scale, len(truth))[rows]
        return np.max([error[group[rows]].mean() for group in groups])

    return judge


def event_miss(truth, scale, event, cutoffs):
    """On the event, just after it, and on the other rows."""
    return miss(truth, scale, [event, just_after(event, 2), ~event], cutoffs)


def band_miss(groups):
    """How far from 90% the band's coverage is, in the worst of the groups of rows."""

    def judge(outputs):
        made = outputs.made
        inside = made["actual"].between(made["lower"], made["upper"])
        return np.max([abs(inside[group[made["row"]]].mean() - 0.9) for group in groups])

    return judge


def share_negative(outputs):
    return (outputs.made[["forecast", "lower"]] < 0).any(axis=1).mean()


def largest_forecast(site):
    return lambda outputs: np.abs(outputs.made.loc[outputs.made["site"] == site, "forecast"].to_numpy()).max()


def score_swell(y, faulty):
    """The worst factor between a score of step 1 in metrics.json and the same score without the faulty rows."""

    def judge(outputs):
        made = outputs.made[(outputs.made["step"] == 1) & ~faulty[outputs.made["row"]]]
        error, change = made["forecast"] - made["actual"], pd.Series(y).mask(faulty).diff()
        right = {
            "rmse": (error**2).mean() ** 0.5,
            "mae": error.abs().mean(),
            "last_value_rmse": (change**2).mean() ** 0.5,
        }
        ratios = np.array([outputs.metrics["sites"]["all"]["1"][name] / value for name, value in right.items()])
        return np.max([ratios, 1 / ratios])

    return judge


def alerted(kind, judge):
    """The judge's figure if there was an alert of this kind, and otherwise infinity."""
    return lambda outputs: judge(outputs) if kind in set(outputs.alerts["kind"]) else np.inf


# The cases


def payday(rng):
    """Takings are four times the usual on every second Friday. Error as a share of the truth, in the second year."""
    time = pd.date_range("2022-01-01", periods=730)
    paid = np.arange(len(time)) % 14 == 13
    truth = 500 * week(time) * np.where(paid, 4, 1)
    judge = event_miss(truth, truth, paid, since(time, 365))
    return Case(table(time, noisy(rng, truth, 0.03)), "--horizon 7", judge, 0.1)


def weekly_hour(rng):
    """A backup makes the traffic tenfold at 03:00 each Thursday. Error as a share of the truth, after eight weeks."""
    time = pd.date_range("2024-01-01", periods=12 * 168, freq="h")
    backup = (time.day_of_week == 3) & (time.hour == 3)
    truth = (200 + 40 * wave(time, 24)) * np.where(backup, 10, 1)
    judge = event_miss(truth, truth, backup, since(time, 8 * 168))
    return Case(table(time, noisy(rng, truth, 0.03)), "--horizon 24", judge, 0.1)


def black_friday_week(rng):
    """Weekly sales are fourfold in the week of Black Friday. Error as a share of the truth, after four of them."""
    time = pd.date_range("2018-01-01", "2024-01-29", freq="W-MON")
    rush = (time.month == 11) & (time.day >= 19) & (time.day <= 25)
    truth = (1000 + 80 * wave(time, 365.25 / 7)) * np.where(rush, 4, 1)
    judge = event_miss(truth, truth, rush, time >= "2022")
    return Case(table(time, noisy(rng, truth, 0.03)), "--horizon 8", judge, 0.15)


def promotion(rng):
    """A flagged promotion sells sixfold, while the level doubles. Error as a share of the truth, after 14 of them."""
    time = pd.date_range("2021-01-01", periods=1000)
    on = spells(time, np.arange(40, 980, 45) + rng.integers(0, 20, 21), 2)
    truth = np.geomspace(100, 200, len(time)) * week(time) * np.where(on, 6, 1)
    judge = event_miss(truth, truth, on, since(time, 660))
    return Case(table(time, noisy(rng, truth, 0.04), promotion=on * 1), "--known promotion --horizon 7", judge, 0.1)


def closed(rng):
    """A shop sells nothing while flagged as closed, at last for five weeks. Error as a share of an open day."""
    time = pd.date_range("2022-01-01", periods=900)
    shut = spells(time, np.arange(60, 880, 110) + rng.integers(0, 30, 8), [2, 1, 1, 2, 1, 3, 35, 2])
    usual = 300 * week(time)
    truth = usual * ~shut
    judge = miss(truth, usual, [shut, just_after(shut, 3), ~shut], since(time, 480))
    return Case(table(time, noisy(rng, truth, 0.03), closed=shut * 1), "--known closed --horizon 14", judge, 0.05)


def easter(rng):
    """Sales climb for six days before Good Friday, and halve on any holiday. Share of the truth, after five years."""
    time = pd.date_range("2017-01-01", "2023-06-30")
    off = time.isin(pd.to_datetime(list(holidays.country_holidays("DE", years=range(2017, 2024)))))
    lift = np.ones(len(time))
    for row in time.get_indexer(pd.date_range(time[0], time[-1], freq=pd.offsets.Easter())):
        lift[row - 8 : row - 2] = np.linspace(1.2, 1.9, 6)
    truth = 400 * week(time) * lift * np.where(off, 0.5, 1)
    judge = miss(truth, truth, [lift > 1, off, (lift == 1) & ~off], time >= "2022")
    return Case(table(time, noisy(rng, truth, 0.03)), "--holidays DE --horizon 14", judge, 0.1)


def price(rng):
    """Sales go as the price to the power -2.5, while the level doubles. Share of the truth, cheap days and dear."""
    time = pd.date_range("2022-01-01", periods=900)
    cost = np.repeat(rng.uniform(5, 12, 180).round(2), 5)
    truth = np.geomspace(100, 200, len(time)) * week(time) * (cost / 10) ** -2.5
    judge = miss(truth, truth, [cost < 6.5, cost > 10.5], since(time, 540))
    return Case(table(time, noisy(rng, truth, 0.04), price=cost), "--known price --horizon 7", judge, 0.06)


def odd_period(rng):
    """A machine's cycle takes 37 rows, and nobody says so. Error as a multiple of the noise, after 30 cycles."""
    time = np.arange(1500)
    truth = 50 + np.convolve(rng.normal(0, 4, 39), np.ones(3), "valid")[time % 37]
    judge = miss(truth, 1, [since(time, 0)], since(time, 30 * 37))
    return Case(table(time, rng.normal(truth, 1)), "--horizon 24", judge, 0.6)


def leading_covariate(rng):
    """A river follows the gauge upstream by six hours. Error as a multiple of the noise, after 1,000 rows."""
    time = pd.date_range("2024-03-01", periods=1500, freq="h")
    upstream = np.convolve(rng.normal(0, 1, len(time) + 35), 0.7 ** np.arange(30), "valid")
    truth = 100 + 6 * upstream[:-6]
    judge = miss(truth, 1, [since(time, 0)], since(time, 1000))
    return Case(table(time, rng.normal(truth, 1), upstream=20 + upstream[6:]), "--past upstream --horizon 6", judge, 1)


def never_negative(rng):
    """A slow seller has a bulk order on most firsts of the month. The share of forecasts or bounds below zero."""
    time = pd.date_range("2022-01-01", periods=730)
    bulk = (time.day == 1) & (rng.random(len(time)) < 0.85)
    return Case(table(time, rng.poisson(np.where(bulk, 25, 1.5))), "--horizon 7", share_negative, 0)


def growing_band(rng):
    """Sales grow tenfold within half a year, with noise in proportion. Coverage less 90%, at its worst."""
    time = pd.date_range("2022-01-01", periods=900)
    rows = np.arange(len(time))
    truth = 100 * 10 ** np.clip((rows - 400) / 200, 0, 1) * week(time)
    judge = band_miss([(rows >= 450) & (rows < 650), rows >= 650])
    return Case(table(time, noisy(rng, truth, 0.15)), "--horizon 14", judge, 0.08)


def seasonal_band(rng):
    """Summer sells ten times what winter does, with noise in proportion. Coverage less 90%, in the worse season."""
    time = pd.date_range("2018-01-01", periods=6 * 365)
    summer = (time.month >= 6) & (time.month <= 8)
    truth = 50 * week(time) * np.where(summer, 10, 1)
    late = time >= "2021"
    return Case(table(time, noisy(rng, truth, 0.15)), "--horizon 28", band_miss([late & summer, late & ~summer]), 0.07)


def error_code(rng):
    """A thermometer sends -9999 for five hours. Error as a multiple of the noise, of the forecasts made meanwhile."""
    time = pd.date_range("2024-01-01", periods=1000, freq="h")
    truth, faulty = 2 + 5 * wave(time, 24), spells(time, [900], 5)
    judge = miss(truth, 0.5, [since(time, 0)], faulty)
    return Case(table(time, np.where(faulty, -9999, rng.normal(truth, 0.5))), "--horizon 6", judge, 1.5)


def real_leap(rng):
    """A flood leaps far out of range, and ebbs. Error as a share of the truth, from its second reading on."""
    time = pd.date_range("2024-01-01", periods=1000, freq="h")
    age = np.arange(len(time)) - 900
    truth = 20 + 2 * wave(time, 24) + np.where(age >= 0, 200 * 0.97 ** np.abs(age), 0)
    judge = miss(truth, truth, [since(time, 0)], (age >= 1) & (age <= 6))
    return Case(table(time, rng.normal(truth, 0.5)), "--horizon 3", judge, 0.12)


def all_zero(rng):
    """One of three items has never sold. Its largest forecast."""
    time = pd.date_range("2023-01-01", periods=400)
    sites = [table(time, rng.poisson(mean * week(time)), site=name) for name, mean in {"a": 30, "b": 0, "c": 5}.items()]
    return Case(pd.concat(sites), "--horizon 7", largest_forecast("b"), 0)


def glitch_in_scores(rng):
    """One -9999 is set aside. The factor by which it still moves the scores."""
    time = pd.date_range("2024-01-01", periods=1000, freq="h")
    faulty = spells(time, [700], 1)
    y = np.where(faulty, -9999, rng.normal(60 + 20 * wave(time, 24), 1))
    return Case(table(time, y), "--horizon 1", score_swell(y, faulty), 1.1)


def one_glitch(rng):
    """A control: one tenfold reading is named, and not expected a day or a week on. Error as a share of the truth."""
    time = pd.date_range("2024-01-01", periods=8 * 168, freq="h")
    truth, faulty = 200 + 40 * wave(time, 24), spells(time, [915], 1)
    groups = [just_after(faulty, 6), np.roll(faulty, 24), np.roll(faulty, 168), np.roll(faulty, 336)]
    judge = alerted("glitch", miss(truth, truth, groups, since(time, 915)))
    return Case(table(time, noisy(rng, truth, 0.03) * np.where(faulty, 10, 1)), "--horizon 24", judge, 0.05)


def stuck_sensor(rng):
    """A control: a meter repeats one reading for a week, is named, and then works. Error as a share of the truth."""
    time = pd.date_range("2024-01-01", periods=8 * 168, freq="h")
    truth, stuck = 200 + 60 * wave(time, 24), spells(time, [1000], 168)
    y = pd.Series(noisy(rng, truth, 0.03)).mask(stuck).ffill()
    judge = alerted("stuck", miss(truth, truth, [just_after(stuck, 48)], since(time, 1170)))
    return Case(table(time, y), "--horizon 24", judge, 0.05)


CASES = [
    payday,
    weekly_hour,
    black_friday_week,
    promotion,
    closed,
    easter,
    price,
    odd_period,
    leading_covariate,
    never_negative,
    growing_band,
    seasonal_band,
    error_code,
    real_leap,
    all_zero,
    glitch_in_scores,
    one_glitch,
    stuck_sensor,
]


def run(case):
    with tempfile.TemporaryDirectory() as name:
        out = Path(name)
        case.table.to_csv(out / "in.csv", index=False)
        command("run", out / "in.csv", "--target", "y", "--no-report", "--out", out, *case.flags.split())
        made, alerts = (pd.read_csv(out / file) for file in ("forecasts.csv", "alerts.csv"))
        metrics = json.loads((out / "metrics.json").read_text())
    times = pd.Index(case.table["time"].unique())
    made["row"] = times.get_indexer(made["time"].astype(times.dtype))
    return Outputs(made[made["row"] >= 0], alerts, metrics)


def results(cases=CASES, seed=0):
    """For each case's name: whether it holds, and its figure."""
    found = {}
    for make in cases:
        case = make(np.random.default_rng(seed))
        figure = float(case.judge(run(case)))
        found[make.__name__] = figure <= case.limit, figure
    return found


def main(makers=CASES, about=__doc__, beside=lambda case: ""):
    cases = {make.__name__: make for make in makers}
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default=",".join(cases))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--write", type=Path, metavar="DIR", help="save each input there as CSV")
    args = parser.parse_args()
    for name in args.only.split(","):
        case = cases[name](np.random.default_rng(args.seed))
        if args.write:
            args.write.mkdir(parents=True, exist_ok=True)
            case.table.to_csv(args.write / f"{name}.csv", index=False)
        holds, figure = results([cases[name]], args.seed)[name]
        verdict = "holds" if holds else "FAILS"
        print(
            f"{name:20} {figure:9.3g} (<= {case.limit:<5}) {verdict}  {beside(case)} --target y {case.flags}",
            flush=True,
        )


if __name__ == "__main__":
    main()
