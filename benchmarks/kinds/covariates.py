"""Covariates, and shops and plants that say what is coming."""

import numpy as np
import pandas as pd
from cases import noisy, since, table, wave, week

from kinds.tools import (
    at,
    band_top,
    between,
    bump,
    by_day,
    daylight,
    dummies,
    hour,
    in_proportion,
    judged,
    least_squares,
    same_phase,
    smooth,
    until,
)

# Covariates


def still_covariate(rng):
    """A rate that has hardly moved, and does not matter, is set to jump. Error as a share of the truth."""
    time = pd.date_range("2023-01-01", periods=460)
    rate = np.where(since(time, 400), 2.5, 1.5) + rng.normal(0, 0.001, len(time))
    truth = 300 * week(time)
    frame = table(time, noisy(rng, truth, 0.04), rate=rate.round(4))
    return judged(
        frame, "--known rate --horizon 14", truth, truth, [since(time, 400)], since(time, 386), 0.04, same_phase(7)
    )


def first_discounts(rng):
    """A price stood still for a year, and is now cut for a week each month.

    Error as a share of the truth, on cheap days and others, after two such weeks.
    """
    time = pd.date_range("2023-01-01", periods=560)
    starts = np.arange(365, 540, 30) + rng.integers(0, 10, 6)
    cost = np.full(len(time), 9.99)
    for start, cut in zip(starts, [7.99, 7.49, 7.99, 6.99, 8.49, 7.49], strict=True):
        cost[start : start + 7] = cut
    truth = 200 * week(time) * (cost / 9.99) ** -2
    simple = least_squares(np.log(cost), dummies(time.day_of_week), log=True)
    frame = table(time, noisy(rng, truth, 0.04), price=cost)
    return judged(
        frame, "--known price --horizon 7", truth, truth, [cost < 9, cost > 9], since(time, starts[1] + 7), 0.08, simple
    )


def cold_snap(rng):
    """A heat pump's first frost is 15 degrees below any day that it has seen. Share of the truth, in that frost."""
    time = pd.date_range("2024-10-01", periods=66 * 24, freq="h")
    frost = 18 * bump(np.arange(len(time)), 62 * 24, 24)
    degrees = 8 + 2 * smooth(rng, len(time), 48) - 2 * np.cos(2 * np.pi * (hour(time) - 3) / 24) - frost
    truth = 0.3 + 0.12 * np.clip(16 - degrees, 0, None)
    simple = least_squares(np.clip(16 - degrees, 0, None))
    frame = table(time, noisy(rng, truth, 0.05), temperature=degrees.round(1))
    return judged(
        frame, "--known temperature --horizon 24", truth, truth, [frost > 9], since(time, 58 * 24), 0.08, simple
    )


def collinear(rng):
    """One temperature comes as Celsius, Fahrenheit and "feels like", beside a flag for each weekday.

    Error as a multiple of the noise, in the second year.
    """
    time = pd.date_range("2022-01-01", periods=730)
    degrees = 12 + 8 * wave(time, 365.25) + 3 * smooth(rng, len(time), 3)
    known = {"c": degrees, "f": 32 + 1.8 * degrees, "feels": degrees + rng.normal(0, 0.3, len(time))}
    known |= {f"day{day}": (time.day_of_week == day) * 1 for day in range(7)}
    truth = 300 * week(time) + 6 * degrees
    frame, flags = table(time, rng.normal(truth, 8), **known), f"--known {','.join(known)} --horizon 7"
    return judged(frame, flags, truth, 8, None, since(time, 365), 0.6, least_squares(*known.values()))


# Shops and plants that say what is coming


def shut_for_weeks(rng):
    """A shop that sells nothing whenever it is closed will be shut for six weeks.

    Forecast as a share of a day's sales.
    """
    time = pd.date_range("2013-01-07", periods=742)
    is_open = (time.day_of_week < 6) & (rng.random(len(time)) > 0.03) & ~since(time, 700)
    promo = (np.arange(len(time)) // 7 % 2 == 0) & (time.day_of_week < 5)
    truth = is_open * (1000.0 + 400 * promo)
    frame = table(time, until(noisy(rng, truth, 0.08), 699), open=is_open * 1, promo=promo * 1)
    return judged(
        frame, "--known open,promo --horizon 42", truth, 1000, None, at(time, 699), 0.005, in_proportion(truth, 28)
    )


def shut_at_month_end(rng):
    """It sells more on a month's last day, unless that is a Sunday.

    The band's top on one, as a share of a day's sales.
    """
    time = pd.date_range("2013-01-01", "2014-12-05")
    is_open = time.day_of_week < 6
    promo = ((np.arange(len(time)) + 1) // 7 % 2 == 0) & (time.day_of_week < 5)
    truth = is_open * (1000.0 + 600 * promo + 500 * time.is_month_end)
    frame, simple = (
        table(time, truth * rng.normal(1, 0.04, len(time)), open=is_open * 1, promo=promo * 1),
        in_proportion(truth, 28),
    )
    case = judged(
        frame, "--known open,promo --horizon 14", truth, 1000, [time == "2014-11-30"], time >= "2014-11-16", 0, simple
    )
    return band_top(case, 0.02, simple)


def open_days(rng):
    """Weekly sales follow the days open and on promotion, and climb to Christmas.

    Share of the truth, in its second year.
    """
    time = pd.date_range("2021-01-10", periods=104, freq="W")
    days = rng.choice([4, 5, 6], len(time), p=[0.05, 0.15, 0.8])
    promo = np.where(np.arange(len(time)) % 2 == (np.arange(len(time)) // 17 % 2), np.minimum(days, 5), 0)
    advent = np.clip(1 - (pd.to_datetime(time.year.astype(str) + "-12-26") - time).days / 35, 0, 1) * (
        (time.month < 12) | (time.day <= 26)
    )
    truth = np.asarray(5000 * days * np.exp(0.06 * promo + 0.4 * advent))
    frame, simple = (
        table(time, noisy(rng, truth, 0.02), open=days, promo=promo),
        least_squares(np.log(days), promo, advent, log=True),
    )
    return judged(
        frame,
        "--known open,promo --horizon 13",
        truth,
        truth,
        [days < 6, days == 6],
        between(time, 52, 80),
        0.045,
        simple,
    )


def more_panels(rng):
    """A solar park has grown twice, and doubles tomorrow. Error by day and by night, as a share of its new capacity."""
    time = pd.date_range("2023-01-01", periods=151 * 24, freq="h")
    sun = daylight(time) * by_day(time, np.r_[rng.uniform(0.3, 1, 150), 0.8])
    capacity = by_day(time, np.repeat([10.0, 15, 20, 40], [50, 50, 50, 1]))
    truth, last = sun * capacity, 150 * 24 - 1
    frame = table(time, until(noisy(rng, truth, 0.03), last), sun=sun, capacity=capacity)
    return judged(
        frame,
        "--known sun,capacity --horizon 24",
        truth,
        40,
        [sun > 0, sun == 0],
        at(time, last),
        0.05,
        in_proportion(truth, 168),
    )


def holidays_seen_once(rng):
    """Twenty shops have all seen one Thanksgiving and one Christmas.

    Error as a share of the truth, in those weeks and the others.
    """
    time = pd.date_range("2010-02-05", "2012-01-27", freq="W-FRI")
    truth = np.select(
        [
            time.isin(pd.to_datetime(["2010-11-26", "2011-11-25"])),
            time.isin(pd.to_datetime(["2010-12-24", "2011-12-23"])),
        ],
        [300.0, 200],
        100,
    )
    frame = pd.concat(table(time, until(noisy(rng, truth, 0.05), 90), site=f"shop {number}") for number in range(20))
    return judged(
        frame,
        "--holidays US --horizon 13",
        truth,
        truth,
        [truth > 100, truth == 100],
        at(time, 90),
        0.2,
        same_phase(52),
    )
